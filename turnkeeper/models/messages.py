"""A prompt's messages and tools as LangChain takes them, each converted once."""

import hashlib
import re
from collections.abc import Callable, Hashable, Sequence
from itertools import zip_longest
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from turnkeeper.common.caches import ENTRY_CHARS, BoundedCache, message_cache
from turnkeeper.common.images import ImageFile, fitted
from turnkeeper.common.text import to_json
from turnkeeper.exchange import Image, PromptMessage, Request, ToolSpec

ECHO = "turnkeeper_echo"
"""In `response_metadata`: `RawReply.echo`, for the chat models that put it on the wire themselves."""
GEMINI_SIGNATURES = "__gemini_function_call_thought_signatures__"
_PORTABLE_ID = re.compile(r"[A-Za-z0-9]{9}")  # Mistral takes no other.
_VALUES = ("const", "default", "enum", "examples")
_NAMED = ("properties", "$defs", "definitions")
_MESSAGES: BoundedCache[BaseMessage] = message_cache()
_SERIALIZED: BoundedCache[tuple[BaseMessage, dict[str, Any]]] = message_cache()


def to_langchain(request: Request, ids: dict[str, str]) -> list[BaseMessage]:
    """`ids` holds the call ids to send in place of the journal's.

    Many providers take no image in a tool message, so a round's images follow its results, in a user message.
    """
    messages: list[BaseMessage] = []
    blocks: list[str | dict[str, Any]] = []
    for message, following in zip_longest(request.messages, request.messages[1:]):
        images = [_image(image, request.image_data) for image in message.images if image.id in request.image_data]
        if message.role == "user" and (images or blocks):
            blocks += [*images, *_text(message.content)]
        else:
            messages.append(_cached_message(message, ids))
            blocks += [*_text(f"From the result of {message.name}:"), *images] if images else []
        if blocks and not (message.role == "tool" and following and following.role in ("tool", "user")):
            messages.append(HumanMessage(blocks))
            blocks = []
    return messages


def _image(image: Image, data: dict[str, bytes]) -> dict[str, Any]:
    media_type, encoded = fitted(ImageFile(image, data[image.id]))
    return {"type": "image", "base64": encoded, "mime_type": media_type}


def _text(text: str) -> list[dict[str, Any]]:
    return [{"type": "text", "text": text}] if text.strip() else []


def _cached_message(message: PromptMessage, ids: dict[str, str]) -> BaseMessage:
    """Most of a prompt was in the last one. The key is all that is sent, so an edit is never served stale."""
    text, calls = message.content, [(ids.get(call.id, call.id), call.name, call.args) for call in message.calls]
    extras = repr((calls, message.reasoning, message.echo)) if calls or message.reasoning or message.echo else ""
    key = message.role, text, ids.get(message.call_id, message.call_id), message.name, extras
    return _MESSAGES.get(key, lambda: _message(message, ids), ENTRY_CHARS + len(text) + len(extras))


def serialized(
    message: BaseMessage, convert: Callable[[BaseMessage], dict[str, Any]], form: Hashable
) -> dict[str, Any]:
    """`convert(message)`, which is made once for each `form`, and must not be changed."""
    if message.type == "human" and not isinstance(message.content, str):  # It holds images, and is never reused.
        return convert(message)
    # The entry holds the message, so that no other can get its id.
    key = id(message), form
    if known := _SERIALIZED.find(key):
        return known[1]
    wire = convert(message)
    return _SERIALIZED.put(key, (message, wire), ENTRY_CHARS + len(str(wire)))[1]


def _message(message: PromptMessage, ids: dict[str, str]) -> BaseMessage:
    if message.role == "tool":
        return ToolMessage(message.content, tool_call_id=ids.get(message.call_id, message.call_id), name=message.name)
    if message.role != "assistant":
        return (SystemMessage if message.role == "system" else HumanMessage)(message.content)
    echo = message.echo or {}
    calls = [{"id": ids.get(call.id, call.id), "name": call.name, "args": call.args} for call in message.calls]
    extra: dict[str, Any] = {"reasoning_content": message.reasoning} if message.reasoning else {}
    signed = zip(calls, echo.get("calls", ()), strict=False)
    if signatures := {call["id"]: own["signature"] for call, own in signed if "signature" in own}:
        extra[GEMINI_SIGNATURES] = signatures
    content = _blocks(echo["blocks"], message.content, calls) if "blocks" in echo else message.content
    metadata = echo.get("metadata", {}) | ({ECHO: echo} if echo else {})
    return AIMessage(echo.get("paused", content), tool_calls=calls, additional_kwargs=extra, response_metadata=metadata)


def _blocks(kept: list[dict[str, Any]], text: str, calls: list[dict[str, Any]]) -> list[str | dict[str, Any]]:
    """The provider's own blocks, with the text and the calls as they now stand."""
    blocks: list[str | dict[str, Any]] = []
    waiting = iter(calls)
    for block in kept:
        if block["type"] == "text":
            blocks += [block | {"text": text}] if text else []
            text = ""
        elif block["type"] != "function_call":
            blocks.append(block)
        elif call := next(waiting, None):
            blocks.append(block | {"call_id": call["id"], "name": call["name"], "arguments": to_json(call["args"])})
    return [*blocks, {"type": "text", "text": text}] if text else blocks


def call_ids(prompt: Sequence[PromptMessage], model: str) -> dict[str, str]:
    """The ids to replace: a model gets its own back as it gave them, and the others in a form that it takes."""
    ids: dict[str, str] = {}
    used: set[str] = set()
    own = (call.get("id", "") for message in prompt for call in (message.echo or {}).get("calls", ()))
    kimi = "kimi" in model.lower() or any(id.startswith("functions.") for id in own)
    for message in prompt:
        echoed = (message.echo or {}).get("calls", ())
        for index, call in enumerate(message.calls):
            sent = echoed[index].get("id", call.id) if index < len(echoed) else call.id
            if kimi:  # It stops calling tools after ids of any other form.
                number = len(ids)
                while sent in used or not sent.startswith("functions."):
                    sent, number = f"functions.{call.name}:{number}", number + 1
            elif sent in used or (message.echo is None and not _PORTABLE_ID.fullmatch(sent)):
                sent = hashlib.sha256(call.id.encode()).hexdigest()[:9]
            ids[call.id] = sent
            used.add(sent)
    return {own: sent for own, sent in ids.items() if own != sent}


def wire_tool(tool: ToolSpec) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
    return {"type": "function", "function": function}


def with_array_items(schema: Any, names: bool = False) -> Any:
    """OpenAI refuses an array without `items`, which MCP servers send. With `names`, the keys are not keywords."""
    if isinstance(schema, list):
        return [with_array_items(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if names:
        return {name: with_array_items(inner) for name, inner in schema.items()}
    whole = {k: inner if k in _VALUES else with_array_items(inner, k in _NAMED) for k, inner in schema.items()}
    return whole | {"items": {}} if "items" not in whole and "array" in (whole.get("type") or ()) else whole
