"""Running a LangChain tool, and reading the messages that such tools return."""

import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, cast

from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, ToolException
from langgraph.types import Command
from pydantic import BaseModel

from turnkeeper.calls.context import ToolContext
from turnkeeper.calls.signature import Arguments, Injector, Signature, hint, injector, json_schema, validated
from turnkeeper.common.image_blocks import inline_data

_MEDIA = ("image", "image_url", "audio", "video", "file")


@dataclass(frozen=True)
class Returned:
    content: Any
    artifact: Any = None


def of_langchain_tool(tool: BaseTool) -> Signature:
    schema: Any = tool.tool_call_schema
    parameters = dict(schema) if isinstance(schema, dict) else json_schema(schema)
    parameters.pop("description", None)
    async_only = getattr(tool, "coroutine", None) is not None and getattr(tool, "func", None) is None
    injectors, lax_schema = _injectors(tool), _lax(tool.args_schema)

    def invoke(args: Arguments, context: ToolContext) -> Any:
        injected = {name: inject(context) for name, inject in injectors.items()}
        call = {"type": "tool_call", "name": tool.name, "args": args | injected, "id": context._call_id}
        watched, values = _watched(tool)
        watched.args_schema = lax_schema

        async def invoke_async() -> Any:
            return _returned(tool, await watched.ainvoke(call), values)

        return invoke_async() if async_only else _returned(tool, watched.invoke(call), values)

    def parse(args: Arguments) -> Arguments:
        if isinstance(schema, dict):
            return args
        whole: Any = tool.args_schema  # It has the validators, but also any injected fields.
        usable = (
            isinstance(whole, type)
            and issubclass(whole, BaseModel)
            and set(schema.model_fields) == set(whole.model_fields)
        )
        return dict(validated(whole if usable else schema, args))

    return Signature(tool.name, tool.description, parameters, invoke, parse, return_direct=tool.return_direct)


def unpacked(value: Any) -> Returned:
    """Raises ToolException for a message that reports an error, and for a `Command` that does more than answer."""
    if isinstance(value, Command):
        update = dict(value.update) if isinstance(value.update, dict) else {"messages": value.update or []}
        messages = update.pop("messages", [])
        if update or value.goto or len(messages) != 1 or not isinstance(messages[0], ToolMessage):
            raise ToolException("It ran, but its Command was not applied. A tool's Command may hold one ToolMessage.")
        value = messages[0]
    if not isinstance(value, ToolMessage):
        return value if isinstance(value, Returned) else Returned(value)
    if value.status == "error":
        raise ToolException(_text_of_blocks(value.content, keep_images=False))
    return Returned(_text_of_blocks(value.content), value.artifact)


def _lax(schema: Any) -> Any:
    """LangChain validates the arguments again, as Python values, among which a strict model takes no date as text."""
    if not (isinstance(schema, type) and issubclass(schema, BaseModel)):
        return schema

    def model_validate(cls: type[BaseModel], args: Arguments) -> BaseModel:
        return cast(BaseModel, cls.__pydantic_validator__.validate_python(args, strict=False))

    return type(
        schema.__name__, (schema,), {"model_validate": classmethod(model_validate), "__module__": schema.__module__}
    )


def _injectors(tool: BaseTool) -> dict[str, Injector]:
    """LangChain hides these parameters, but leaves it to the caller to fill them. It passes the config itself."""
    function = getattr(tool, "func", None) or getattr(tool, "coroutine", None) or tool._run
    found = {}
    for name in inspect.signature(function).parameters:
        with suppress(NameError):
            if (kind := hint(function, name)) is not RunnableConfig and (inject := injector(kind)):
                found[name] = inject
    return found


def _watched(tool: BaseTool) -> tuple[BaseTool, list[Any]]:
    """A copy that keeps what the tool's own code returns. LangChain hands on only its `str`, which may lose data."""
    values: list[Any] = []

    def keeping(run: Callable[..., Any]) -> Callable[..., Any]:
        def keep(value: Any) -> Any:
            values.append(value)
            return value

        async def run_async(*args: Any, **kwargs: Any) -> Any:
            return keep(await run(*args, **kwargs))

        is_async = inspect.iscoroutinefunction(run)
        return functools.wraps(run)(run_async if is_async else lambda *args, **kwargs: keep(run(*args, **kwargs)))

    copy = tool.model_copy()
    vars(copy).update(_run=keeping(tool._run), _arun=keeping(tool._arun))
    return copy, values


def _returned(tool: BaseTool, message: Any, values: list[Any]) -> Any:
    if not values or not isinstance(message, ToolMessage) or message.status == "error":
        return message
    content = values[-1][0] if tool.response_format == "content_and_artifact" else values[-1]
    return message if content is message else Returned(_text_of_blocks(content), message.artifact)


def _text_of_blocks(content: Any, keep_images: bool = True) -> Any:
    """Anything but a list of LangChain's content blocks is left as it is. Images stay blocks, among the texts."""
    if not isinstance(content, list) or not content:
        return content
    lines = [_text_of_block(block) if isinstance(block, dict) else None for block in content]
    if None in lines:
        return content
    if keep_images and any(map(inline_data, content)):
        return [block if inline_data(block) else line for block, line in zip(content, lines, strict=True)]
    return "\n".join(map(str, lines))


def _text_of_block(block: dict[Any, Any]) -> str | None:
    kind = block.get("type")
    if kind == "text" and isinstance(block.get("text"), str):
        return str(block["text"])
    if kind in _MEDIA and block.keys() & {"base64", "data", "source", "image_url"}:
        return f"[Content of the type {kind}, which cannot be shown.]"
    return None
