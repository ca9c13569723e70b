"""The built-in tools, one a file and named as the file. A new file here is offered with no other change."""

import pkgutil
import sys
from importlib import import_module
from types import ModuleType
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from turnkeeper.calls.tool import Tool


class _Package(ModuleType):
    """Importing a submodule binds it to its name in the package, which would hide the tool of that name."""

    def __setattr__(self, name: str, value: object) -> None:
        if isinstance(value, ModuleType) and value.__name__ == f"{__name__}.{name}":
            value = getattr(value, name, value)
        super().__setattr__(name, value)


def __getattr__(name: str) -> "Tool":
    if name not in __dir__():
        raise AttributeError(f"There is no built-in tool {name!r}. They are: {', '.join(__dir__())}.")
    found: Tool = getattr(import_module(f"{__name__}.{name}"), name)
    return found


def __dir__() -> list[str]:
    return [found.name for found in pkgutil.iter_modules(__path__) if not found.name.startswith("_")]


sys.modules[__name__].__class__ = _Package
