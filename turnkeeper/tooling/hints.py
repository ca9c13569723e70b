"""A function's type hints, in a form that Pydantic takes."""

import inspect
import operator
import sys
import typing
from collections.abc import Callable
from functools import reduce
from types import SimpleNamespace, UnionType
from typing import Any, get_args, get_origin, get_type_hints

import typing_extensions

from turnkeeper.tooling.context import ToolContext


def hint(function: Callable[..., Any], name: str) -> Any:
    """One hint at a time, since another may name a type that is imported only under TYPE_CHECKING.

    Raises NameError if this one does.
    """
    function = inspect.unwrap(function)
    written = getattr(function, "__annotations__", {}).get(name, Any)
    alone = SimpleNamespace(__annotations__={name: written})
    known = {"ToolContext": ToolContext}
    kind = get_type_hints(alone, getattr(function, "__globals__", {}), known, include_extras=True)[name]
    return kind if sys.version_info >= (3, 12) else _portable(kind, {})


def _portable(kind: Any, copies: dict[Any, Any]) -> Any:
    """Before Python 3.12, Pydantic takes only the `TypedDict` of typing_extensions."""
    if typing.is_typeddict(kind):
        if kind not in copies:
            copy = copies[kind] = typing_extensions.TypedDict(kind.__name__, {})  # type: ignore[operator]
            fields = get_type_hints(kind, include_extras=True)
            copy.__annotations__ = {name: _portable(field, copies) for name, field in fields.items()}
            for name in ("__doc__", "__module__", "__total__", "__required_keys__", "__optional_keys__"):
                setattr(copy, name, getattr(kind, name))
        return copies[kind]
    inner = tuple(_portable(each, copies) for each in get_args(kind))
    if inner == get_args(kind):
        return kind
    origin = get_origin(kind)
    return reduce(operator.or_, inner) if origin is UnionType else origin[inner if len(inner) > 1 else inner[0]]
