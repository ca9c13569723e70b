"""Match a name as written with the one name that it can mean."""

import re
from collections.abc import Iterable, Sequence

from turnkeeper.exchange import ToolSpec

_MAX_LENGTH = 256
_SEPARATORS = re.compile(r"[\s_.:/-]+")
_TOKEN = re.compile(r"<[^<>]*>|\[/?[A-Z_]+\]|\bto=|</?\w*$|\(\)|:\d+\b|[\"'`>=\n]")
_TEMPLATE_WORDS = re.compile(r"(?:assistant|commentary|analysis|final|json|code|functions?|\s)*+")
_GLUED = re.compile(r"^(?:functions?|tools?|default_api)[_-]|(?:[._ ]?commentary| json|\.call)+$", re.I)
_NAMESPACE = re.compile(r"[.:/]|__")


def fold(name: str) -> str:
    return _SEPARATORS.sub("", name).casefold()


def same_name(name: str, known: Iterable[str]) -> str | None:
    """The only known name that differs from this one by case and separators alone."""
    folded = fold(name)
    matches = [other for other in known if fold(other) == folded]
    return matches[0] if len(matches) == 1 else None


def find_tool(name: str, tools: Sequence[ToolSpec]) -> ToolSpec | None:
    by_name = {tool.name: tool for tool in tools}
    if name in by_name or len(name) > _MAX_LENGTH:
        return by_name.get(name)
    parts = {part.strip() for part in _TOKEN.split(name) if not _TEMPLATE_WORDS.fullmatch(part)}
    if len(parts) != 1:
        return None
    bare = parts.pop()
    once = bare[: len(bare) // 2]
    for whole in (bare, _GLUED.sub("", bare), once if bare == once * 2 else bare):
        for start in (0, *(match.end() for match in _NAMESPACE.finditer(whole))):
            if found := whole[start:] if whole[start:] in by_name else same_name(whole[start:], by_name):
                return by_name[found]
    return None


def safe_name(name: str) -> str:
    """A form of the name that every provider accepts in a history."""
    return re.sub(r"[^A-Za-z0-9_-]", "_", name[:64]) or "unknown"
