"""Arguments written as tags: `<parameter=…>`, GLM's `<arg_key>`, or an element named for each parameter."""

import re
from collections.abc import Mapping
from typing import Any

from turnkeeper.repair.literals import CUT_OFF, MALFORMED, MAX_DEPTH, TOO_DEEP, Unreadable, skip, unique
from turnkeeper.repair.schema import Node
from turnkeeper.repair.template_marks import MINIMAX_MARK, VENDOR

_MINIMAX = re.escape(MINIMAX_MARK)
_OPENER = (
    rf"""<{VENDOR}parameter(?:=|\s++name=)["']?(?P<name>[^<>"'\n]{{1,200}}+)["']?[^<>]{{0,40}}>"""
    rf"|<{VENDOR}arg_key>(?P<key>[^<>]{{1,200}}+)"
    rf"(?:</{VENDOR}arg_key>(?:\s*+<{VENDOR}arg_value>)?|<{VENDOR}arg_value>)"
)
_PARAMETER = re.compile(
    rf"\s*+(?:(?:{_MINIMAX})?(?:{_OPENER})|(?P<unopened>[\w-]++)</{VENDOR}arg_key>(?:\s*+<{VENDOR}arg_value>)?)"
)
_VALUE_MARK = re.compile(
    r"(?P<nested><function=[\w.-]++>(?=\s*+<parameter=))|(?P<unnested></function>)"
    rf"|(?P<closer>(?:(?:{_MINIMAX})?</{VENDOR}(?:parameter|arg_value)>){{1,4}}+(?=\s*+(?:\]?<|[\w-]++</arg_key>|\Z))"
    r"|\n(?=<parameter=|</function>))"
    rf"|(?P<quote><{VENDOR}tool_call>)"
    rf"|(?P<unquote></{VENDOR}tool_call>(?!\s*+</{VENDOR}(?:parameter|arg_value)>)(?=\s*+(?:<|\Z)|\r?\n))"
    rf"|(?P<opener>{_OPENER})"
)
_CALL_END = re.compile(rf"</{VENDOR}(?:function|invoke)>\s*+\Z")
_ELEMENT = re.compile(rf"\s*+(?P<mark>{_MINIMAX})?<(?P<key>[^\W\d][\w.-]{{0,127}}+)>")
_SPACE = re.compile(r"\s*+")


def read_tagged(text: str, at: int, declared: Mapping[str, Node]) -> tuple[dict[str, Any], int]:
    """The arguments that start here, and where they end."""
    pairs: list[tuple[str, Any]] = []
    awaited = set(declared)
    while parameter := _PARAMETER.match(text, at):
        name = (parameter["name"] or parameter["key"] or parameter["unopened"]).strip()
        awaited.discard(name)
        end, at = _value_end(text, parameter.end(), awaited)
        pairs.append((name, _trimmed(text[parameter.end() : end])))
    if not pairs and (first := _ELEMENT.match(text, at)) and (first["mark"] or first["key"] in declared):
        pairs, at = _elements(text, at, declared, 0)
    return unique(pairs, at), at


def _value_end(text: str, at: int, awaited: set[str]) -> tuple[int, int]:
    """Where a value ends, and where reading goes on. Without its closer, the next parameter or the call ends it."""
    depth = quotes = 0
    for mark in _VALUE_MARK.finditer(text, at):
        if mark["nested"] or mark["unnested"]:
            depth = depth + 1 if mark["nested"] else max(depth - 1, 0)
        elif mark["quote"] or (mark["unquote"] and quotes):
            quotes += 1 if mark["quote"] else -1
        elif depth:
            continue
        elif mark["closer"]:
            return mark.span()
        elif not quotes and (mark["unquote"] or mark["key"] or mark["name"] in awaited):
            end = (_CALL_END.search(text, at, mark.start()) or mark).start()
            if {"<", ">"} & set(text[at:end]):  # What is left of a damaged tag.
                raise Unreadable(MALFORMED, end)
            return end, end
    raise Unreadable(CUT_OFF, len(text))


def _elements(text: str, at: int, declared: Mapping[str, Node], depth: int) -> tuple[list[tuple[str, Any]], int]:
    """MiniMax nests elements for an object, and `<item>` elements for a list."""
    if depth > MAX_DEPTH:
        raise Unreadable(TOO_DEEP, at)
    pairs: list[tuple[str, Any]] = []
    while element := _ELEMENT.match(text, at):
        key, at = element["key"], element.end()
        closer = f"{element['mark'] or ''}</{key}>"
        child = _ELEMENT.match(text, at)
        # Where a server stripped the marks, only the schema tells a nested element from markup in a string.
        nests = child and (child["mark"] if element["mark"] else "string" not in declared.get(key, {}).get("type", ()))
        if nests:
            inner, at = _elements(text, at, {}, depth + 1)
            value: Any = [item for _, item in inner] if {name for name, _ in inner} == {"item"} else unique(inner, at)
            end = skip(_SPACE, text, at)
        elif (end := text.find(closer, at)) >= 0:
            value = _trimmed(text[at:end])
        else:
            raise Unreadable(CUT_OFF, len(text))
        if not text.startswith(closer, end) or (not nests and MINIMAX_MARK in value):
            raise Unreadable(MALFORMED, end)
        pairs.append((key, value))
        at = end + len(closer)
    return pairs, at


def _trimmed(value: str) -> str:
    """The template adds one line break on each side; any other space belongs to the value."""
    return re.sub(r"\A\r?\n|\r?\n[ \t]*+\Z", "", value)
