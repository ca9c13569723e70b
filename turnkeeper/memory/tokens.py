"""A token count that needs no tokenizer and errs high.

Small models' vocabularies spend a token on each digit and up to three on a Chinese character.
"""

import string
from collections.abc import Iterable

from turnkeeper.common.text import to_json
from turnkeeper.exchange import PromptMessage, ToolSpec

_MESSAGE_FRAME = 6
_TOOL_INSTRUCTIONS = 250
_LETTERS_AND_SPACE = (string.ascii_letters + " ").encode()
_NOT_ASCII = bytes(range(128, 256))


def count_tokens(text: str) -> int:
    encoded = text.encode("utf-8", "replace")
    not_letters = encoded.translate(None, _LETTERS_AND_SPACE)
    marks = len(not_letters.translate(None, _NOT_ASCII))
    return int((len(encoded) - len(not_letters)) / 3.6 + marks + (len(not_letters) - marks) * 0.8) + 1


def message_tokens(messages: Iterable[PromptMessage]) -> int:
    texts: list[str] = []
    frames = 0
    for message in messages:
        texts += (message.content, message.reasoning)
        frames += 1 + 2 * len(message.calls)
        for call in message.calls:
            texts += (call.name, to_json(call.args))
    return frames * _MESSAGE_FRAME + count_tokens("".join(texts)) if frames else 0


def tool_tokens(tools: Iterable[ToolSpec]) -> int:
    """With room for the instructions that a server's template puts around them."""
    listed = [to_json([tool.name, tool.description, tool.parameters]) for tool in tools]
    return _TOOL_INSTRUCTIONS + count_tokens("".join(listed)) if listed else 0
