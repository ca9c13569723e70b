"""Read a block: calls that follow each other, with whatever tags and fences the model put around them."""

import re
from dataclasses import dataclass, field
from functools import cache

from turnkeeper.repair import template_marks
from turnkeeper.repair.dialects import DIALECTS, Dialect, Found
from turnkeeper.repair.json_calls import Tools
from turnkeeper.repair.literals import MALFORMED, skip
from turnkeeper.repair.reading import Draft

_LONGEST_TAG = 24
_OPENER = re.compile(rf"{template_marks.OPENER}|functools(?=\[)", re.I)
_CLOSER = re.compile(template_marks.CLOSER, re.I)
_SPACE = re.compile(r"\s*+")
_BETWEEN = re.compile(rf"(?:[\s;,}}]|\](?!<\])|</s>|{template_marks.any_of(template_marks.NOISE)})*+")
_EMPTY_LIST = re.compile(r"\[\s*+\]")
# Gemma dresses its calls as a script: comments, an assignment, a print of the result.
_SCRIPT = re.compile(r"#[^\n]*+|\w++ *+= *+(?=[\w.]++\()|print\(\w++\)")
_FENCE = re.compile(r"```(?:json|xml|python|tool_code|tool_call)?")
_REASONING_END = re.compile(rf"(?:{template_marks.any_of(template_marks.REASONING_CLOSERS)})(?=\r?\n)")
# A blank line or a bare tag could lie inside a broken call's string, and what follows it must not run.
_RESUME = re.compile(rf"(?:{_CLOSER.pattern})(?=[ \t\r]*+(?:\n|\Z))|\n```(?!\w)|{_REASONING_END.pattern}")
_RESUME_UNMARKED = re.compile(rf"{_RESUME.pattern}|\n\r?\n")


@dataclass
class Block:
    start: int
    end: int
    drafts: list[Draft] = field(default_factory=list)
    marked: bool = False
    """Whether tags or tokens say that this is a call."""
    dialect: str = ""
    fence: str | None = None
    """The language of the fence around it."""
    listed: bool = False
    """It starts with a square bracket, as Llama's Python-style calls do and source code does not."""
    empty: bool = False
    """It holds a list of no calls."""


def read_block(text: str, start: int, tools: Tools, fence: str | None = None) -> Block:
    """`end` is how far the text was read, even if it held no call."""
    block = Block(start, start, marked=fence in template_marks.CALL_FENCES, fence=fence)
    at, opened, fenced = skip(_SPACE, text, start), block.marked, False
    while at < len(text):
        if tag := _OPENER.match(text, at):
            block.marked = opened = True
        elif tag := _CLOSER.match(text, at):
            block.marked, opened = True, False
        elif fence is None and (opened or fenced) and (tag := _FENCE.match(text, at)):
            fenced = not fenced
        elif fence in template_marks.CALL_FENCES and (tag := _SCRIPT.match(text, at)):
            pass
        elif opened and (tag := _EMPTY_LIST.match(text, at)):
            block.empty = True
        elif not _read_call(text, at, tools, block, opened):
            break
        if tag:
            block.end = tag.end()
        at = skip(_BETWEEN if block.drafts else _SPACE, text, block.end)
        if block.drafts:
            block.end += len(text[block.end : at].rstrip())
    return block


def _read_call(text: str, at: int, tools: Tools, block: Block, opened: bool) -> bool:
    for dialect, pattern in _heads():
        if head := pattern.match(text, at):
            found = dialect.read(head, tools, opened or dialect.marked)
            break
    else:
        return False
    if not found.drafts and dialect.name in ("json", "python") and _CLOSER.match(text, skip(_SPACE, text, found.end)):
        found = dialect.read(head, tools, True)
    if not found.drafts and opened and dialect.name == "json":
        found = Found((Draft("", problem=MALFORMED),), found.end)
    if not found.drafts:
        if not block.drafts and not block.marked:
            block.end = found.end
        return False
    block.drafts += found.drafts
    block.listed |= text[at] == "["
    block.marked |= dialect.marked
    block.dialect = block.dialect or dialect.name
    block.end = _broken_end(text, at, found.end, block.marked) if found.broken else found.end
    return True


def _broken_end(text: str, start: int, stuck: int, marked: bool) -> int:
    # A draft abandoned in reasoning whose opening tag was dropped must not swallow the closing tag.
    resume = _REASONING_END.search(text, start + 1, stuck + _LONGEST_TAG)
    if not resume or resume.start() > stuck:
        resume = (_RESUME if marked else _RESUME_UNMARKED).search(text, max(stuck, start + 1))
    return resume.start() if resume else len(text)


@cache
def _heads() -> list[tuple[Dialect, re.Pattern[str]]]:
    return [(dialect, re.compile(dialect.head)) for dialect in DIALECTS]
