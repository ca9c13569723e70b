"""Finding tools: the built-in ones, and those in a user's folder."""

import hashlib
import importlib
import inspect
import pkgutil
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from langchain_core.tools import BaseTool

from turnkeeper.common.text import one_line
from turnkeeper.errors import ConfigError
from turnkeeper.tooling.tool import Tool, ToolSource, tool


def package_tools(package: str) -> Iterator[Tool]:
    for found in pkgutil.iter_modules(importlib.import_module(package).__path__):
        if not found.name.startswith("_"):
            yield from _tools_of(importlib.import_module(f"{package}.{found.name}"))


def folder_tools(folder: str) -> Iterator[Tool]:
    path = Path(folder).expanduser().resolve()
    if not path.is_dir():
        raise ConfigError(f"AGENT_TOOLS_DIR names {path}, which is not a folder. Create it, or unset the setting.")
    # As a package of its own, its files can import each other and hide no installed module.
    package = ModuleType(f"turnkeeper_tools_{hashlib.sha256(bytes(path)).hexdigest()[:12]}")
    package.__path__ = [str(path)]
    sys.modules[package.__name__] = package
    importlib.invalidate_caches()
    for file in sorted(path.glob("[!_.]*.py")):
        name = f"{package.__name__}.{file.stem}"
        sys.modules.pop(name, None)
        try:
            module = importlib.import_module(name)
        except (Exception, SystemExit) as error:
            cause = one_line(f"{type(error).__name__}: {error}", 200)
            raise ConfigError(f"The tool file {file} does not load ({cause}). Mend it or move it away.") from error
        yield from _tools_of(module)


def _tools_of(module: ModuleType) -> list[Tool]:
    """The tools that a file defines; where it marks none, its public functions that have a docstring."""
    values = [value for name, value in vars(module).items() if not name.startswith("_")]
    marked: list[ToolSource] = [value for value in values if isinstance(value, Tool | BaseTool)]
    own: list[ToolSource] = [
        value for value in values if inspect.isfunction(value) and value.__module__ == module.__name__
    ]
    return [tool(value) for value in marked or [function for function in own if function.__doc__]]
