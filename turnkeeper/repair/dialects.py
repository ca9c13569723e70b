"""The ways in which models write a call. The tags around a call are listed in `template_marks`."""

import re
from collections.abc import Callable
from dataclasses import dataclass

from turnkeeper.repair.arguments import NAME_KEYS
from turnkeeper.repair.gemma import read_arguments
from turnkeeper.repair.json_calls import NAME, VERB, Tools, json_drafts
from turnkeeper.repair.literals import CUT_OFF, MALFORMED, Unreadable, read_parameters, read_value, skip
from turnkeeper.repair.names import find_tool
from turnkeeper.repair.reading import Draft
from turnkeeper.repair.schema import Node, schema_of
from turnkeeper.repair.template_marks import MINIMAX_MARK, VENDOR
from turnkeeper.repair.xml_arguments import read_tagged

_SEP = r"<[｜|]{1,2}tool[▁_ ]sep[｜|]{1,2}>"
_MINIMAX = f"(?:{re.escape(MINIMAX_MARK)})?"
_SPACE = re.compile(r"\s*+")
_NAMED = re.compile(rf"""[{{,]\s*+["']?(?:{"|".join(NAME_KEYS)})["']?\s*+:\s*+["']({NAME})(["']|\Z)""")
_HAS_ARGUMENTS = re.compile(r"""["']arguments["']\s*+:\s*+\{""")


@dataclass(frozen=True)
class Found:
    drafts: tuple[Draft, ...]
    """Empty when the text is data or code."""
    end: int
    broken: bool = False
    """Reading stopped at `end`, short of the call's own end."""


@dataclass(frozen=True)
class Dialect:
    name: str
    head: str
    """A pattern for how a call starts."""
    read: Callable[[re.Match[str], Tools, bool], Found]
    """Takes the head's match, the tools, and whether markup has said that this is a call."""
    marked: bool = True
    """Whether the head is itself such markup."""


def _json(head: re.Match[str], tools: Tools, marked: bool) -> Found:
    text = head.string
    try:
        value, end = read_value(text, head.start())
    except Unreadable as error:
        seen = text[head.start() : error.at]
        named = _NAMED.search(seen)
        name = named[1] if named else ""
        if named and not named[2]:
            likely = any(tool.name.startswith(name) for tool in tools)
            name = ""
        else:
            likely = bool(name and (find_tool(name, tools) or _HAS_ARGUMENTS.search(seen)))
        return Found((Draft(name, problem=error.problem),) if marked or likely else (), error.at, True)
    return Found(json_drafts(value, tools, marked), end)


_LINE_REST = re.compile(r"[^\n]{0,500}[)\]][ \t]*+(?:\n|\Z)")
_SIGNATURE = re.compile(r"\w++(?:[,)]|: *+(?:str|int|float|bool|list|dict)\b)")
_PRINT_END = re.compile(r"\s*+\)")
_LIST_END = re.compile(r"\s*+,?\s*+\]")
_LIST_NEXT = re.compile(rf"\s*+,\s*+(?P<name>{NAME})\(")


def _python(head: re.Match[str], tools: Tools, marked: bool) -> Found:
    text, drafts, broken = head.string, [], False
    call: re.Match[str] | None = head
    end = head.end()
    while call:
        try:
            positional, named, end = read_parameters(text, call.end())
        except Unreadable as error:
            call_like = _LINE_REST.match(text, error.at) and not _SIGNATURE.match(text, call.end())
            if not marked and error.problem != CUT_OFF and not call_like:
                return Found((), error.at)
            problem = "each value must be a literal" if error.problem == MALFORMED else error.problem
            drafts.append(Draft(call["name"], problem=problem))
            end, broken = error.at, True
            break
        drafts.append(Draft(call["name"], named, positional))
        call = _LIST_NEXT.match(text, end) if head["list"] else None
    end = skip(_PRINT_END, text, end) if head["print"] else end
    end = skip(_LIST_END, text, end) if head["list"] else end
    likely = any(find_tool(d.name, tools) or (d.args and (head["list"] or VERB.match(d.name))) for d in drafts)
    return Found(tuple(drafts) if marked or likely else (), end, broken)


_FENCE_OPEN = re.compile(r"\s*+(```\w*+)?")
_FENCE_CLOSE = re.compile(r"\s*+```")
_FUNCTION_END = re.compile(rf"\s*+{_MINIMAX}</{VENDOR}(?:function|invoke)>")


def _name_then_json(head: re.Match[str], tools: Tools, marked: bool) -> Found:
    text = head.string
    if not marked and not find_tool(head["name"], tools):
        return Found((), head.end())
    start = skip(_FENCE_OPEN, text, head.end())
    try:
        args, end = read_value(text, start)
    except Unreadable as error:
        return Found((Draft(head["name"], problem=error.problem),), error.at, True)
    if "```" in text[head.end() : start]:
        end = skip(_FENCE_CLOSE, text, end)
    return Found((Draft(head["name"], args),), skip(_FUNCTION_END, text, end))


_BLOCK_END = re.compile(rf"\s*+(?={_MINIMAX}</{VENDOR}tool_call>)")


def _xml(head: re.Match[str], tools: Tools, marked: bool) -> Found:
    text, name = head.string, head["name"]
    if text.startswith("{", skip(_SPACE, text, head.end())):
        return _name_then_json(head, tools, True)
    try:
        args, at = read_tagged(text, head.end(), _declared(name, tools))
    except Unreadable as error:
        return Found((Draft(name, problem=error.problem),), error.at, True)
    if end := _FUNCTION_END.match(text, at) or _BLOCK_END.match(text, at):
        return Found((Draft(name, args),), end.end())
    cut = skip(_SPACE, text, at) == len(text)
    if at == head.end() and not cut and not text.startswith(("<", "]<"), skip(_SPACE, text, at)):
        return Found((), at)
    return Found((Draft(name, problem=CUT_OFF if cut else MALFORMED),), at, True)


def _gemma(head: re.Match[str], tools: Tools, marked: bool) -> Found:
    name = head["name"]
    if not marked and not find_tool(name, tools):
        return Found((), head.end())
    try:
        args, end = read_arguments(head.string, head.end(), _declared(name, tools))
    except Unreadable as error:
        return Found((Draft(name, problem=error.problem),), error.at, True)
    return Found((Draft(name, args),), end)


def _react(head: re.Match[str], tools: Tools, marked: bool) -> Found:
    """Its two labels say that this is a call, even of a tool that is not on offer."""
    return _name_then_json(head, tools, True)


def _declared(name: str, tools: Tools) -> dict[str, Node]:
    tool = find_tool(name, tools)
    return schema_of(tool.parameters).properties() if tool else {}


ACTION = r"(?:\*\*)?Action(?: \d{1,2})?(?:\*\*)?[:：](?:\*\*)?"
INVOKE = rf"""<{VENDOR}invoke(?:=| name=)["']?(?P<name>{NAME})["']?(?:>|(?=\{{)|\Z)"""

DIALECTS = (
    Dialect("xml", rf"""<function(?:=| name=)["']?(?P<name>{NAME})["']?(?:>|(?=\{{)|\Z)""", _xml),
    Dialect("xml", rf"(?:function{_SEP})?{INVOKE}", _xml),
    Dialect("glm", rf"(?P<name>{NAME})(?=\s*+<{VENDOR}arg_key>|\s++[\w-]++</arg_key>)", _xml),
    Dialect("mistral", rf"(?P<name>{NAME})(?:\[CALL_ID\]\w*+)?\[ARGS\]", _name_then_json),
    Dialect("deepseek-v3", rf"function{_SEP}(?P<name>{NAME})", _name_then_json),
    Dialect("deepseek", rf"(?P<name>{NAME})\s*+{_SEP}", _name_then_json),
    Dialect("kimi", rf"(?P<name>{NAME})\s*+<\|tool_call_argument_begin\|>", _name_then_json),
    Dialect(
        "harmony",
        rf"(?:<\|channel\|>\w++ ?|commentary )?to=(?P<name>{NAME})"
        r"(?:\s|<\|(?:channel|constrain)\|>|commentary|json|code)*+(?:<\|message\|>|(?=\{)|\Z)",
        _name_then_json,
    ),
    Dialect("gemma", rf"call:(?P<name>{NAME})(?=\{{)", _gemma, marked=False),
    Dialect(
        "react",
        rf"{ACTION} *+`?(?P<name>{NAME})`?\s*+(?:\*\*)?Action Input(?: \d{{1,2}})?(?:\*\*)?[:：](?:\*\*)?",
        _react,
        marked=False,
    ),
    Dialect("react", rf"{ACTION} *+(?P<name>{NAME})(?=\[(?!ARGS|CALL_ID))", _name_then_json, marked=False),
    Dialect("json", r"(?:\[\s*+)?\{", _json, marked=False),
    Dialect("python", rf"(?P<list>\[\s*+)?(?P<print>print\(\s*+)?(?P<name>{NAME})\(", _python, marked=False),
    Dialect("named-json", rf"(?P<name>{NAME})(?=\s*+\{{)", _name_then_json, marked=False),
    Dialect("name-only", rf"(?P<name>{NAME})(?=\s*+</tool_call>)", _xml, marked=False),
)

HEAD_TOKENS: tuple[str, ...] = (
    "<function=",
    "<function name=",
    "<invoke name=",
    "<｜DSML｜",
    "<|channel|>",
    "to=functions.",
)
HEAD_TOKENS += ("commentary to=", "function<｜tool▁sep｜>", "functools[")
"""How the dialects start that need no wrapper and do not start with a tool's name or a bracket."""
