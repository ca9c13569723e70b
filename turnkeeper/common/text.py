"""Small, exact operations on text that every layer needs."""

import json
from typing import Any

from turnkeeper.errors import InvalidInput

MAX_ID_CHARS = 200
_ENCODER = json.JSONEncoder(ensure_ascii=False, separators=(",", ":"))


def storable(text: str) -> str:
    """Replace what no database or provider takes: NUL and unpaired surrogates."""
    return text.encode("utf-8", "replace").decode().replace("\0", "\ufffd")


def to_json(value: Any) -> str:
    return _ENCODER.encode(value)


def one_line(text: str, limit: int) -> str:
    line = " ".join(text[: limit * 4].split())
    return line if len(line) <= limit else line[: limit - 1] + "…"


def clip(text: str, limit: int) -> str:
    if len(text) <= limit:
        return text
    return f"{text[:limit]}\n[Cut here: {len(text) - limit} more characters are not shown.]"


def checked_id(value: object, name: str) -> str:
    if not isinstance(value, str) or not 0 < len(value) <= MAX_ID_CHARS or not value.isprintable():
        raise InvalidInput(
            f"{name} is {one_line(repr(value), 60)}. Give a string of 1 to {MAX_ID_CHARS} printable characters."
        )
    return value
