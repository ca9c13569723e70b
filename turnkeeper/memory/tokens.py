"""A token count that needs no tokenizer and errs high.

Tokenizers nearly agree on ASCII, but spend from 0.6 to 3 tokens on a Chinese character. So the tokens for a byte of
other text, the rate, are learnt from the server's counts and kept with the session's assistant messages.
"""

import math
import string
from collections.abc import Iterable, Sequence
from dataclasses import replace

from turnkeeper.common.caches import BoundedCache
from turnkeeper.common.text import to_json
from turnkeeper.exchange import Image, PromptMessage, RawReply, Request, ToolSpec
from turnkeeper.models.base import Model
from turnkeeper.storage.entries import Entry

HIGH_RATE = 0.8
"""Until the rate is known, this decides how much history is sent."""
LOW_RATE = 0.3
"""Until the rate is known, only a message that is too long even by this is refused. The server judges the rest."""
_ASCII_AT_LEAST = 0.6
"""The share of the estimate for ASCII that any tokenizer spends."""
_MESSAGE_FRAME = 6
_TOOL_INSTRUCTIONS = 250
_PIXELS_A_TOKEN = 750
_IMAGE_TOKENS = (256, 1600)
"""Models scale an image to a range of sizes. These are about the least and the most that one then takes."""
_LETTERS_AND_SPACE = (string.ascii_letters + " ").encode()
_NOT_ASCII = bytes(range(128, 256))
_TOOLS: BoundedCache[tuple[ToolSpec, str]] = BoundedCache(1000)


def count_tokens(text: str, rate: float | None = None) -> int:
    ascii_tokens, other_bytes = _measure(text)
    return int(ascii_tokens + other_bytes * (rate or HIGH_RATE)) + 1


def message_tokens(messages: Iterable[PromptMessage], rate: float | None = None) -> int:
    frames, ascii_tokens, other_bytes = _total_size(messages)
    return frames + int(ascii_tokens + other_bytes * (rate or HIGH_RATE)) + 1 if frames else 0


def image_tokens(images: Iterable[Image]) -> int:
    least, most = _IMAGE_TOKENS
    return sum(min(max(image.width * image.height // _PIXELS_A_TOKEN, least), most) for image in images)


def tool_tokens(tools: Iterable[ToolSpec]) -> int:
    """With room for the instructions that a server's template puts around them."""
    listed = _listed(tools)
    return _TOOL_INSTRUCTIONS + count_tokens(listed) if listed else 0


def tool_json(tool: ToolSpec) -> str:
    """Every step measures each tool, and every request records it. The entry holds the tool, whose id is the key."""
    return _TOOLS.get(id(tool), lambda: (tool, to_json([tool.name, tool.description, tool.parameters])))[1]


def metered(model: Model, request: Request, reply: RawReply, *, cut_off: bool = False) -> RawReply:
    """The reply with its cost, and with estimated tokens if the server counted none.

    A reply that was `cut_off` never gets as far as the count, but its tokens were spent all the same.
    """
    if not (reply.input_tokens or reply.output_tokens) and (cut_off or model.reports_tokens):
        rate = model.byte_rate or LOW_RATE
        written = "".join((reply.reasoning, reply.text, *(call.name + call.arguments for call in reply.calls)))
        reply = replace(
            reply,
            input_tokens=message_tokens(request.messages, rate) + tool_tokens(request.tools),
            output_tokens=count_tokens(written, rate) if written else 0,
            extra=reply.extra | {"estimated": True},
        )
    cost = None if "cost" in reply.extra else model.price(reply)
    return reply if cost is None else replace(reply, extra=reply.extra | {"cost": cost})


def learn_rate(model: Model, request: Request, reply: RawReply) -> None:
    """Set `model.byte_rate`, rounded up to a tenth so that budgets hold still from turn to turn."""
    frames, ascii_tokens, other_bytes = _total_size(request.messages)
    if not other_bytes or not reply.input_tokens or request.images:
        return
    tool_ascii_tokens, tool_bytes = _measure(_listed(request.tools))
    other_bytes += tool_bytes
    ascii_tokens += frames + tool_ascii_tokens + (_TOOL_INSTRUCTIONS if request.tools else 0)
    rate = (reply.input_tokens - ascii_tokens * _ASCII_AT_LEAST) / other_bytes
    # A prompt that is mostly ASCII shows little, and a count below any tokenizer's left out a cached prefix.
    if other_bytes >= 2 * ascii_tokens and rate >= LOW_RATE / 2:
        model.byte_rate = min(max(math.ceil(rate * 10) / 10, LOW_RATE), 1)


def known_rate(window: Sequence[Entry], model: str) -> float | None:
    rated = (entry.data for entry in reversed(window) if "byte_rate" in entry.data)
    return next((data["byte_rate"] for data in rated if data.get("model") == model), None)


def _measure(text: str) -> tuple[float, int]:
    """The tokens for the ASCII in `text`, where each digit or mark takes one, and the bytes of the rest."""
    encoded = text.encode("utf-8", "replace")
    not_letters = encoded.translate(None, _LETTERS_AND_SPACE)
    marks = len(not_letters.translate(None, _NOT_ASCII))
    return (len(encoded) - len(not_letters)) / 3.6 + marks, len(not_letters) - marks


def _total_size(messages: Iterable[PromptMessage]) -> tuple[int, float, int]:
    frames, ascii_tokens, other_bytes = 0, 0.0, 0
    for message in messages:
        size = message.size or _size(message)
        frames += size[0]
        ascii_tokens += size[1]
        other_bytes += size[2]
    return frames, ascii_tokens, other_bytes


def _size(message: PromptMessage) -> tuple[int, float, int]:
    """The tokens for the message's frame and images, and `_measure` of its text."""
    calls = "".join(call.name + to_json(call.args) for call in message.calls)
    frames = (1 + 2 * len(message.calls)) * _MESSAGE_FRAME + image_tokens(message.images)
    size = frames, *_measure(message.content + message.reasoning + calls)
    object.__setattr__(message, "size", size)  # The message is frozen, so this never goes stale.
    return size


def _listed(tools: Iterable[ToolSpec]) -> str:
    return "".join(map(tool_json, tools))
