"""How a tool is described to the model and called: from a function's type hints, docstring and injected parameters."""

import functools
import inspect
import logging
import operator
import re
import sys
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import reduce
from types import SimpleNamespace, UnionType
from typing import Annotated, Any, Union, get_args, get_origin, get_type_hints

import docstring_parser
import typing_extensions
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import InjectedToolCallId
from langgraph.config import get_store
from langgraph.runtime import get_runtime
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, create_model
from pydantic.json_schema import GenerateJsonSchema
from pydantic_core import SchemaError, to_json

from turnkeeper.calls.context import ToolContext
from turnkeeper.common.text import one_line
from turnkeeper.errors import ConfigError

Injector = Callable[[ToolContext], Any]


def injector(kind: Any) -> Injector | None:
    """What gives the value of a parameter with this hint. None: the model does."""
    if get_origin(kind) in (Annotated, Union, UnionType):
        return next(filter(None, map(injector, get_args(kind))), None)
    if kind is ToolContext:
        return lambda context: context
    if kind is RunnableConfig:
        return lambda _: ensure_config()
    if _is(kind, InjectedToolCallId):
        return lambda context: context._call_id
    if "langgraph.prebuilt" not in sys.modules:  # It is slow to import, and whoever uses its hints has done so.
        return None
    from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime

    if _is(kind, ToolRuntime):
        return _tool_runtime
    if _is(kind, InjectedStore):
        return lambda _: get_store()
    if _is(kind, InjectedState):
        field = getattr(kind, "field", None)
        return lambda context: context._state[field] if field else context._state
    return None


def _is(kind: Any, marker: type) -> bool:
    return isinstance(kind, marker) or (get_origin(kind) or kind) is marker


def _tool_runtime(context: ToolContext) -> Any:
    from langgraph.prebuilt import ToolRuntime

    runtime: Any = get_runtime()
    return ToolRuntime(
        state=dict(context._state),
        context=runtime.context if context.deps is None else context.deps,
        config=ensure_config(),
        stream_writer=runtime.stream_writer,
        tool_call_id=context._call_id,
        store=runtime.store,
        execution_info=runtime.execution_info,
        server_info=runtime.server_info,
    )


log = logging.getLogger("turnkeeper")
Arguments = dict[str, Any]
_DECIMAL = r"^[-+]?[0-9]*\.?[0-9]+([eE][-+]?[0-9]+)?$"
_HEADING = "(?:Args|Arguments|Parameters|Params)"
_INDENTED = r"(?:\n+[ \t]+.*)*"
_PARAMETER_NOTES = re.compile(
    rf"^{_HEADING}:[ \t]*${_INDENTED}\n*"  # Google
    rf"|^{_HEADING}\n-+(?:\n+[*\w]+(?:, *\w+)*(?: *:.*)?$(?!\n-){_INDENTED})*\n*"  # NumPy
    rf"|^[:@](?:param|parameter|arg|argument|key|keyword|type) .*{_INDENTED}\n*",  # Sphinx and Epydoc
    re.MULTILINE,
)
"""The part of a docstring that describes the parameters, which the model gets in the schema."""


@dataclass(frozen=True)
class Signature:
    name: str
    description: str
    parameters: dict[str, Any]
    invoke: Callable[[Arguments, ToolContext], Any]
    """Takes the arguments as JSON values. May return an awaitable."""
    parse: Callable[[Arguments], Arguments] = dict
    """The arguments as Python values, defaults filled in. Raises if they are not valid."""
    returns: TypeAdapter[Any] | None = None
    return_direct: bool = False
    instructions: str = ""
    """For the system prompt, while the tool is offered. The tools of one MCP server share theirs."""


class _ToolSchema(GenerateJsonSchema):
    def field_title_should_be_set(self, schema: Any) -> bool:
        """A title repeats the name, and costs tokens in every request."""
        return False

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        """Servers and SDKs round a JSON number to a float. A number that is sent anyway is repaired into its digits."""
        return {"type": "string", "pattern": _DECIMAL}


def json_schema(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema(schema_generator=_ToolSchema)
    for part in (schema, *schema.get("$defs", {}).values()):
        part.pop("title", None)
    return schema


def validated(model: type[BaseModel], args: Arguments) -> BaseModel:
    """Validate as JSON, in which a strict model takes a date as text and a tuple as a list."""
    return model.model_validate_json(to_json(args))


def of_function(function: Callable[..., Any]) -> Signature:
    source: Any = function
    while isinstance(source, functools.partial):
        source = source.func
    name = getattr(source, "__name__", type(source).__name__)
    annotated = source if inspect.isroutine(source) else type(source).__call__
    description, notes = _read_docstring(inspect.getdoc(source) or "")
    taken = _parameters(function, name)
    hidden: dict[str, Injector] = {}
    # Fields are numbered, since Pydantic reserves names that parameters may have, such as `json` or `_id`.
    fields: dict[str, Any] = {}
    for parameter in taken:
        with _blaming(name, parameter.name):
            kind = hint(annotated, parameter.name)
            if inject := injector(kind):
                hidden[parameter.name] = inject
            else:
                fields[f"p{len(fields)}"] = _field(parameter, kind, notes.get(parameter.name))
    shown = dict(zip((parameter.name for parameter in taken if parameter.name not in hidden), fields, strict=True))
    try:
        model, schema = _model(name, fields)
    except PydanticUserError:
        for label, field in shown.items():
            with _blaming(name, label):
                _model(name, {field: fields[field]})
        raise

    def parse(args: Arguments) -> Arguments:
        valid = validated(model, args)
        return {label: getattr(valid, field) for label, field in shown.items()}

    def invoke(args: Arguments, context: ToolContext) -> Any:
        values = parse(args) | {label: inject(context) for label, inject in hidden.items()}
        ordered = _by_position(taken, values)
        return function(*ordered, **values)

    return Signature(name, description, schema, invoke, parse, _checker(annotated))


def _read_docstring(text: str) -> tuple[str, dict[str, str | None]]:
    """All that it says but for the parameters, and its note on each of those."""
    parameters = docstring_parser.parse(text).params
    notes = {name.strip("* "): each.description for each in parameters for name in each.arg_name.split(",")}
    # The parser drops sections that it does not know, and any text after them, so the rest is taken as written.
    return (_PARAMETER_NOTES.sub("", text) if notes else text).strip(), notes


def _parameters(function: Callable[..., Any], name: str) -> list[inspect.Parameter]:
    fixed = function.keywords if isinstance(function, functools.partial) else {}
    every = [parameter for parameter in inspect.signature(function).parameters.values() if parameter.name not in fixed]
    if every and every[-1].kind is every[-1].VAR_KEYWORD:
        log.warning(
            "The model cannot fill **%s of the tool %s. Name the parameters, or take a dict.", every.pop().name, name
        )
    return every


def _by_position(parameters: list[inspect.Parameter], values: Arguments) -> list[Any]:
    """Take from `values` those that cannot be passed by name: what stands before `/`, `*args` and what precedes it."""
    rest: list[Any] = next((values.pop(p.name) for p in parameters if p.kind is p.VAR_POSITIONAL), [])
    first = [p for p in parameters if p.kind is p.POSITIONAL_ONLY or (rest and p.kind is p.POSITIONAL_OR_KEYWORD)]
    return [*(values.pop(parameter.name) for parameter in first), *rest]


@contextmanager
def _blaming(tool: str, parameter: str) -> Iterator[None]:
    try:
        yield
    except NameError as error:
        raise ConfigError(
            f"The type of the parameter {parameter} of the tool {tool} is not known at run time ({error}). "
            "Define or import it at module level, outside TYPE_CHECKING."
        ) from None
    except PydanticUserError as error:
        cause = one_line(str(error), 120)
        raise ConfigError(
            f"The parameter {parameter} of the tool {tool} cannot be described to a model ({cause}). "
            "Use JSON-like types or Pydantic models defined at module level, and pass objects through ToolContext."
        ) from None


def _model(name: str, fields: dict[str, Any]) -> tuple[type[BaseModel], dict[str, Any]]:
    model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
    return model, json_schema(model)


def _field(parameter: inspect.Parameter, kind: Any, note: str | None) -> Any:
    default = ... if parameter.default is parameter.empty else parameter.default
    if get_origin(kind) is Annotated:
        note = next((extra for extra in get_args(kind)[1:] if isinstance(extra, str)), note)
    if parameter.kind is parameter.VAR_POSITIONAL:
        kind, default = list[kind], []
    naming = Field(alias=parameter.name, description=note) if note else Field(alias=parameter.name)
    return Annotated[kind, naming], default


def _checker(function: Callable[..., Any]) -> TypeAdapter[Any] | None:
    """The model is not told the return type, so one that cannot be checked is no reason to refuse the tool."""
    try:
        kind = hint(function, "return")
        checker = TypeAdapter(tuple[kind], config=ConfigDict(arbitrary_types_allowed=True))  # type: ignore[valid-type]
    except (NameError, AttributeError, TypeError, PydanticUserError, SchemaError):
        return None
    return checker if kind is not Any and checker.pydantic_complete else None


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
