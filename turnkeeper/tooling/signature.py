"""How a tool is described to the model and called: from a function, a LangChain tool or a bare schema."""

import functools
import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import Annotated, Any, get_args, get_origin, get_type_hints

import docstring_parser
from langchain_core.messages import ToolMessage
from langchain_core.tools import BaseTool, ToolException
from pydantic import BaseModel, ConfigDict, Field, PydanticUserError, TypeAdapter, create_model
from pydantic.json_schema import GenerateJsonSchema

from turnkeeper.common.text import one_line
from turnkeeper.errors import ConfigError
from turnkeeper.tooling.context import ToolContext

Arguments = dict[str, Any]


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


class _NoTitles(GenerateJsonSchema):
    """A title repeats the name, and costs tokens in every request."""

    def field_title_should_be_set(self, schema: Any) -> bool:
        return False


def json_schema(model: type[BaseModel]) -> dict[str, Any]:
    schema = model.model_json_schema(schema_generator=_NoTitles)
    for part in (schema, *schema.get("$defs", {}).values()):
        part.pop("title", None)
    return schema


def of_function(function: Callable[..., Any]) -> Signature:
    source: Any = function
    while isinstance(source, functools.partial):
        source = source.func
    name = getattr(source, "__name__", type(source).__name__)
    try:
        return _of_function(function, source, name)
    except (NameError, PydanticUserError) as error:
        raise ConfigError(
            f"The parameters of the tool {name} cannot be described to a model ({one_line(str(error), 120)}). "
            "Use JSON-like types or Pydantic models defined at module level, and pass objects through ToolContext."
        ) from None


def _of_function(function: Callable[..., Any], source: Any, name: str) -> Signature:
    annotated = source if inspect.isroutine(source) else type(source).__call__
    hints = get_type_hints(annotated, localns={"ToolContext": ToolContext}, include_extras=True)
    doc = docstring_parser.parse(inspect.getdoc(source) or "")
    notes = {parameter.arg_name: parameter.description for parameter in doc.params}
    fixed = function.keywords if isinstance(function, functools.partial) else {}
    taken = [
        parameter
        for parameter in inspect.signature(function).parameters.values()
        if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD) and parameter.name not in fixed
    ]
    hidden = [p.name for p in taken if ToolContext in (hints.get(p.name), *get_args(hints.get(p.name)))]
    shown = [parameter for parameter in taken if parameter.name not in hidden]
    # Fields are numbered, since Pydantic reserves names that parameters may have, such as `json` or `_id`.
    fields: dict[str, Any] = {
        f"p{place}": _field(parameter, hints.get(parameter.name, Any), notes.get(parameter.name))
        for place, parameter in enumerate(shown)
    }
    model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)

    def parse(args: Arguments) -> Arguments:
        valid = model.model_validate(args)
        return {parameter.name: getattr(valid, field) for parameter, field in zip(shown, fields, strict=True)}

    def invoke(args: Arguments, context: ToolContext) -> Any:
        values = parse(args) | dict.fromkeys(hidden, context)
        return function(*[values.pop(p.name) for p in taken if p.kind is p.POSITIONAL_ONLY], **values)

    description = (doc.description or "").strip()
    return Signature(name, description, json_schema(model), invoke, parse, _checker(hints.get("return", Any)))


def _field(parameter: inspect.Parameter, kind: Any, note: str | None) -> Any:
    default = ... if parameter.default is parameter.empty else parameter.default
    if get_origin(kind) is Annotated:
        note = next((extra for extra in get_args(kind)[1:] if isinstance(extra, str)), note)
    naming = Field(alias=parameter.name, description=note) if note else Field(alias=parameter.name)
    return Annotated[kind, naming], default


def _checker(kind: Any) -> TypeAdapter[Any] | None:
    if kind is Any:
        return None
    return TypeAdapter(tuple[kind], config=ConfigDict(arbitrary_types_allowed=True))


def of_langchain_tool(tool: BaseTool) -> Signature:
    schema: Any = tool.tool_call_schema
    parameters = dict(schema) if isinstance(schema, dict) else json_schema(schema)
    parameters.pop("description", None)
    async_only = getattr(tool, "coroutine", None) is not None and getattr(tool, "func", None) is None

    async def invoke_async(call: dict[str, Any]) -> Any:
        return _content(await tool.ainvoke(call))

    def invoke(args: Arguments, context: ToolContext) -> Any:
        call = {"type": "tool_call", "name": tool.name, "args": dict(args), "id": context.idempotency_key}
        return invoke_async(call) if async_only else _content(tool.invoke(call))

    def parse(args: Arguments) -> Arguments:
        if isinstance(schema, dict):
            return args
        if isinstance(tool.args_schema, type) and set(schema.model_fields) == set(tool.args_schema.model_fields):  # type: ignore[union-attr]
            return dict(tool.args_schema.model_validate(args))  # type: ignore[union-attr]  # It has the validators.
        return dict(schema.model_validate(args))

    return Signature(tool.name, tool.description, parameters, invoke, parse)


def _content(result: Any) -> Any:
    if not isinstance(result, ToolMessage):
        return result
    content = str(result.text) or result.content
    if result.status == "error":
        raise ToolException(content)
    return content
