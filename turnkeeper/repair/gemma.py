"""Gemma's `{key:value}` arguments, whose quote tokens a server may strip in whole or in part."""

import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any

from turnkeeper.repair.literals import (
    CUT_OFF,
    MALFORMED,
    MAX_DEPTH,
    QUOTES,
    TOO_DEEP,
    Unreadable,
    read_value,
    skip,
    unique,
)
from turnkeeper.repair.template_marks import GEMMA_QUOTE

_QUOTE = rf"(?:{GEMMA_QUOTE}|<escape>)"
_SPACE = re.compile(r"\s*+")
_KEY = re.compile(rf"""(?:{_QUOTE}|["'])?([^\W\d][\w-]*+)(?:{_QUOTE}|["'])?\s*+:""")
_MEMBER_END = re.compile(rf"(?P<quote>{_QUOTE})|[{{}}]|,(?=\s*+\}})|,(?P<space>\s*+)(?P<key>[^\W\d][\w-]*+):")
_ITEM_END = re.compile(rf"(?P<quote>{_QUOTE})|[\[\]{{}},]")
_CONSTANT = re.compile(r"true|false|null|none|[-+.\deE]++", re.I)
_RUNS_ON = re.compile(r"(?!call:)\w[^\n{}]{0,200}+\}")


def read_arguments(text: str, at: int, declared: Collection[str]) -> tuple[Any, int]:
    """The object that starts here, and where it ends."""
    value, end = _container(text, at, declared, 0)
    if _RUNS_ON.match(text, end):  # The brace was part of a value.
        raise Unreadable(MALFORMED, end)
    return value, end


def _container(text: str, at: int, declared: Collection[str], depth: int) -> tuple[Any, int]:
    if depth > MAX_DEPTH:
        raise Unreadable(TOO_DEEP, at)
    keyed = text[at] == "{"
    closer, pairs = "}" if keyed else "]", []
    at = skip(_SPACE, text, at + 1)
    while not text.startswith(closer, at):
        key = _KEY.match(text, at) if keyed else None
        if keyed and not key:
            raise Unreadable(MALFORMED if at < len(text) else CUT_OFF, at)
        at = skip(_SPACE, text, key.end() if key else at)
        if text.startswith(("{", "["), at):
            value, at = _container(text, at, declared, depth + 1)
        elif text.startswith(QUOTES, at):
            value, at = read_value(text, at)
        else:
            value, at = _unquoted(text, at, declared) if keyed else _unquoted_item(text, at)
        pairs.append((key[1] if key else "", value))
        at = skip(_SPACE, text, at)
        if not text.startswith((",", closer), at):
            raise Unreadable(MALFORMED if at < len(text) else CUT_OFF, at)
        at = skip(_SPACE, text, at + (text[at] == ","))
    return unique(pairs, at) if keyed else [value for _, value in pairs], at + 1


def _unquoted(text: str, at: int, declared: Collection[str]) -> tuple[Any, int]:
    """The template puts no space after its own commas, so "Paris, note: wet" is one value unless `note` is declared."""
    ends = (end for end in _MEMBER_END.finditer(text, at) if not end["space"] or end["key"] in declared)
    return _up_to(next(ends, None), text, at)


def _unquoted_item(text: str, at: int) -> tuple[Any, int]:
    value, end = _up_to(_ITEM_END.search(text, at), text, at)
    if isinstance(value, str) and text.startswith(", ", end) and text[end - 1] != ">":
        raise Unreadable("each string needs its quotes", end)
    return value, end


def _up_to(end: re.Match[str] | None, text: str, at: int) -> tuple[Any, int]:
    if end is None:
        raise Unreadable(CUT_OFF, len(text))
    written = text[at : end.start()]
    if end["quote"]:
        return written, end.end()
    if not (written := written.rstrip()):
        raise Unreadable(MALFORMED, end.start())
    if _CONSTANT.fullmatch(written):
        with suppress(Unreadable):
            value, length = read_value(written, 0)
            if length == len(written):
                return value, end.start()
    return written, end.start()
