"""Template marks that a server's own parser left in a call's keys and values."""

import re
from collections.abc import Collection
from typing import Any

from turnkeeper.repair.literals import Unreadable, unique
from turnkeeper.repair.template_marks import GEMMA_QUOTE, VENDOR

LEAKED = "a value holds template marks, so write each value plainly"

_TAG = rf"</?{VENDOR}(?:arg_key|arg_value|parameter|tool_call)(?:[= ][^<>]{{0,80}})?>"
_MARK = re.compile(rf"{GEMMA_QUOTE}|<escape>|{_TAG}")
_OPENING = re.compile(rf"(?:{GEMMA_QUOTE}|<{VENDOR}arg_value>\n?)++(?! )")
_CLOSING = re.compile(
    rf"(?<! )(?:{GEMMA_QUOTE}|\n?</{VENDOR}(?:arg_value|parameter)>)(?:{GEMMA_QUOTE}|\s|{_TAG}){{0,8}}+\Z"
)
_NEXT_KEY = re.compile(rf"""(?:(?:{GEMMA_QUOTE}|<escape>), ?|<{VENDOR}(?:arg_key>|parameter(?:=| name=")))([\w-]++)""")
_QUOTED_CALL = re.compile(rf"call:[\w.-]{{1,128}}+\{{|<{VENDOR}(?:tool_call>|function=|invoke )")


def without_marks(args: dict[str, Any], declared: Collection[str]) -> dict[str, Any]:
    """Raises `Unreadable` if a value has swallowed the next argument. Markup that a value is about stays in it."""
    cleaned: dict[str, Any] = _cleaned(args)
    missing = set(declared) - cleaned.keys()
    for value in cleaned.values():
        if isinstance(value, str) and missing.intersection(_NEXT_KEY.findall(value)) and not _QUOTED_CALL.search(value):
            raise Unreadable(LEAKED)
    return cleaned


def _cleaned(value: Any) -> Any:
    if isinstance(value, dict):
        return unique([(_key(str(key)), _cleaned(item)) for key, item in value.items()])
    if isinstance(value, list):
        return [_cleaned(item) for item in value]
    return _text(value) if isinstance(value, str) and "<" in value else value


def _key(key: str) -> str:
    if not _MARK.search(key):
        return key
    words = _MARK.sub(" ", key).split()
    if len(words) != 1:
        raise Unreadable(LEAKED)
    return words[0]


def _text(text: str) -> str:
    if pair := re.fullmatch(r"<escape>(.*)<escape>", text, re.S):
        inner = pair[1]
    else:
        inner = text[opening.end() :] if (opening := _OPENING.match(text)) else text
        inner = _CLOSING.sub("", inner)
    return text if _MARK.search(inner) or _MARK.fullmatch(text) else inner
