"""A token count that needs no tokenizer and errs high.

Tokenizers nearly agree on ASCII, but spend from 0.6 to 3 tokens on a Chinese character. So the tokens for a byte of
other text, the rate, are learnt from the server's counts and kept with the session's assistant messages.
"""

import math
import string
from collections.abc import Iterable, Sequence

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


def count_tokens(text: str, rate: float | None = None) -> int:
    ascii_tokens, other_bytes = _measure(text)
    return int(ascii_tokens + other_bytes * (rate or HIGH_RATE)) + 1


def message_tokens(messages: Iterable[PromptMessage], rate: float | None = None) -> int:
    frames, text = _flatten(messages)
    return frames + count_tokens(text, rate) if frames else 0


def image_tokens(images: Iterable[Image]) -> int:
    least, most = _IMAGE_TOKENS
    return sum(min(max(image.width * image.height // _PIXELS_A_TOKEN, least), most) for image in images)


def tool_tokens(tools: Iterable[ToolSpec]) -> int:
    """With room for the instructions that a server's template puts around them."""
    listed = _listed(tools)
    return _TOOL_INSTRUCTIONS + count_tokens(listed) if listed else 0


def learn_rate(model: Model, request: Request, reply: RawReply) -> None:
    """Set `model.byte_rate`, rounded up to a tenth so that budgets hold still from turn to turn."""
    frames, text = _flatten(request.messages)
    if text.isascii() or not reply.input_tokens or request.images:
        return
    ascii_tokens, other_bytes = _measure(text + _listed(request.tools))
    ascii_tokens += frames + (_TOOL_INSTRUCTIONS if request.tools else 0)
    rate = (reply.input_tokens - ascii_tokens * _ASCII_AT_LEAST) / other_bytes
    # A prompt that is mostly ASCII shows little, and a count below any tokenizer's left out a cached prefix.
    if other_bytes >= 2 * ascii_tokens and rate >= LOW_RATE / 2:
        model.byte_rate = min(max(math.ceil(rate * 10) / 10, LOW_RATE), 1)


def known_rate(window: Sequence[Entry], model: str) -> float | None:
    own = (entry.data for entry in reversed(window) if entry.data.get("model") == model)
    return next((data["byte_rate"] for data in own if "byte_rate" in data), None)


def _measure(text: str) -> tuple[float, int]:
    """The tokens for the ASCII in `text`, where each digit or mark takes one, and the bytes of the rest."""
    encoded = text.encode("utf-8", "replace")
    not_letters = encoded.translate(None, _LETTERS_AND_SPACE)
    marks = len(not_letters.translate(None, _NOT_ASCII))
    return (len(encoded) - len(not_letters)) / 3.6 + marks, len(not_letters) - marks


def _flatten(messages: Iterable[PromptMessage]) -> tuple[int, str]:
    """The tokens for the messages' frames and images, and all of their text."""
    texts: list[str] = []
    frames = 0
    images: list[Image] = []
    for message in messages:
        texts += (message.content, message.reasoning)
        frames += 1 + 2 * len(message.calls)
        images += message.images
        for call in message.calls:
            texts += (call.name, to_json(call.args))
    return frames * _MESSAGE_FRAME + image_tokens(images), "".join(texts)


def _listed(tools: Iterable[ToolSpec]) -> str:
    return "".join(to_json([tool.name, tool.description, tool.parameters]) for tool in tools)
