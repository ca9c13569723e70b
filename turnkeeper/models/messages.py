"""A prompt as LangChain messages, with what `echo.py` kept of each."""

import hashlib
import re
from collections.abc import Sequence
from functools import lru_cache
from itertools import zip_longest
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage, HumanMessage, SystemMessage, ToolMessage

from turnkeeper.common.images import ImageFile, fitted
from turnkeeper.common.text import to_json
from turnkeeper.exchange import Image, PromptMessage, Request, Role
from turnkeeper.models.echo import GEMINI_SIGNATURES

ECHO = "turnkeeper_echo"
"""In `response_metadata`, for the subclasses that put an echo on the wire themselves."""
_CLASSES: dict[str, type[BaseMessage]] = {"system": SystemMessage, "user": HumanMessage, "assistant": AIMessage}
_PORTABLE_ID = re.compile(r"[A-Za-z0-9]{9}")  # Mistral takes no other.


def to_langchain(request: Request, model: str) -> list[BaseMessage]:
    """Many providers take no image in a tool message, so a round's images follow its results, in a user message."""
    ids = _call_ids(request.messages, model)
    messages: list[BaseMessage] = []
    blocks: list[str | dict[str, Any]] = []
    for message, following in zip_longest(request.messages, request.messages[1:]):
        images = [_image(image, request.image_data) for image in message.images if image.id in request.image_data]
        if message.role == "user" and (images or blocks):
            blocks += [*images, *_text(message.content)]
        else:
            messages.append(_message(message, ids))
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


def _message(message: PromptMessage, ids: dict[str, str]) -> BaseMessage:
    if not (message.calls or message.echo or message.reasoning):
        call_id = ids.get(message.call_id, message.call_id)
        return _text_message(message.role, message.content, call_id, message.name)
    echo = message.echo or {}
    calls = [{"id": ids[call.id], "name": call.name, "args": call.args} for call in message.calls]
    extra: dict[str, Any] = {"reasoning_content": message.reasoning} if message.reasoning else {}
    signed = zip(calls, echo.get("calls", ()), strict=False)
    if signatures := {call["id"]: own["signature"] for call, own in signed if "signature" in own}:
        extra[GEMINI_SIGNATURES] = signatures
    content = _blocks(echo["blocks"], message.content, calls) if "blocks" in echo else message.content
    metadata = echo.get("metadata", {}) | ({ECHO: echo} if echo else {})
    return AIMessage(content, tool_calls=calls, additional_kwargs=extra, response_metadata=metadata)


@lru_cache(maxsize=256)
def _text_message(role: Role, text: str, call_id: str, name: str) -> BaseMessage:
    """Most of a prompt was in the last one, and validating a message again costs more than sending it."""
    if role == "tool":
        return ToolMessage(text, tool_call_id=call_id, name=name)
    return _CLASSES[role](text)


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


def _call_ids(prompt: Sequence[PromptMessage], model: str) -> dict[str, str]:
    """The id to send for each call: a model's own as it gave them, and the others in a form that it takes."""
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
    return ids
