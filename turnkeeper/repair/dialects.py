"""The ways in which models write a call. The tags around a call are listed in `tokens`."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from turnkeeper.exchange import ToolSpec
from turnkeeper.repair.arguments import ARGUMENT_KEYS, LABEL_KEYS, NAME_KEYS
from turnkeeper.repair.literals import (
    CUT_OFF,
    MALFORMED,
    REPEATED,
    Unreadable,
    read_parameters,
    read_value,
    skip,
)
from turnkeeper.repair.names import find_tool
from turnkeeper.repair.reading import Draft
from turnkeeper.repair.schema import schema_of

Tools = Sequence[ToolSpec]

NAME = r"[^\W\d][\w.:/-]{0,127}+"
HOLDER_KEYS = ("tool_calls", "tool_call", "function_call", "function", "tool_uses", "tool_use", "calls")
_SEP = r"<[｜|]tool[▁_ ]sep[｜|]>"
_SPACE = re.compile(r"\s*+")
_VERB = re.compile(
    r"(?:\w+\.)*(?:get|set|list|find|search|web|fetch|look|check|send|create|add|update|delete|remove|cancel"
    r"|book|convert|calculate|translate|render|read|write|save|open|play|run|query)(?:up)?(?:_|[A-Z])"
)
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


def json_drafts(value: Any, tools: Tools, marked: bool) -> tuple[Draft, ...]:
    """The calls that a JSON value stands for. Without markup, anything unusual makes it data."""
    if isinstance(value, list):
        groups = [json_drafts(item, tools, marked) for item in value]
        if marked:
            return tuple(draft for group in groups for draft in group or (Draft("", problem=MALFORMED),))
        return tuple(draft for group in groups for draft in group) if all(groups) else ()
    if not isinstance(value, dict):
        return ()
    body = {key: item for key, item in value.items() if key not in LABEL_KEYS}
    name_key = next((key for key in NAME_KEYS if isinstance(body.get(key), str)), None)
    if name_key is None:
        return _held(body, tools, marked)
    name = body.pop(name_key)
    tool = find_tool(name, tools)
    declared = schema_of(tool.parameters).properties() if tool else {}
    key = next((key for key in ARGUMENT_KEYS if key in body), None)
    if key and (len(body) == 1 or (marked and not body.keys() & declared.keys() - {key})):
        args = body[key]
        if key in declared and key not in ("arguments", "parameters") and not isinstance(args, dict):
            args = body
        if "description" in body and isinstance(args, dict) and args.get("type") == "object":
            return (Draft(name, problem="the tool's definition was sent in place of arguments"),)
        named_like_a_tool = key == "arguments" or value.get("type") == "function" or _VERB.match(name)
        likely = tool or (named_like_a_tool and isinstance(args, dict) and re.fullmatch(NAME, name))
        return (Draft(name, args),) if marked or likely else ()
    flat = body | {key: value[key] for key in LABEL_KEYS if key in value and key in declared}
    return (Draft(name, flat),) if marked or (tool and flat.keys() <= declared.keys()) else ()


def _held(body: dict[str, Any], tools: Tools, marked: bool) -> tuple[Draft, ...]:
    keys = [key for key in body if key not in ("role", "content")]
    if len(keys) != 1:
        return ()
    key, inner = keys[0], body[keys[0]]
    if key in HOLDER_KEYS:
        return json_drafts(inner, tools, marked)
    return (Draft(key, inner),) if isinstance(inner, dict) and find_tool(key, tools) else ()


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
    likely = any(find_tool(d.name, tools) or (d.args and (head["list"] or _VERB.match(d.name))) for d in drafts)
    return Found(tuple(drafts) if marked or likely else (), end, broken)


_FENCE_OPEN = re.compile(r"\s*+(```\w*+)?")
_FENCE_CLOSE = re.compile(r"\s*+```")
_FUNCTION_END = re.compile(r"\s*+</(?:[｜|]DSML[｜|])?(?:function|invoke)>")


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


_PARAMETER = re.compile(
    r"""\s*+(?:<(?:[｜|]DSML[｜|])?parameter(?:=|\s++name=)["']?([^<>"'\n]++)["']?[^<>]{0,40}>"""
    r"|<arg_key>([^<>]++)</arg_key>\s*+<arg_value>)"
)
_VALUE_MARK = re.compile(
    r"(?P<nested><function=[\w.-]++>(?=\s*+<parameter=))|(?P<unnested></function>)"
    r"|</(?:(?:[｜|]DSML[｜|])?parameter|arg_value)>(?=\s*+(?:<|\Z))|\n(?=<parameter=|</function>)"
)
_BLOCK_END = re.compile(r"\s*+(?=</(?:\w++:)?tool_call>)")


def _xml(head: re.Match[str], tools: Tools, marked: bool) -> Found:
    text, at, name = head.string, head.end(), head["name"]
    if text.startswith("{", skip(_SPACE, text, at)):
        return _name_then_json(head, tools, True)
    args: dict[str, str] = {}
    problem = ""
    while parameter := _PARAMETER.match(text, at):
        closer = _value_end(text, parameter.end())
        if closer is None:
            return Found((Draft(name, problem=CUT_OFF),), len(text), True)
        value = text[parameter.end() : closer.start()]
        # The template adds one line break on each side; any other space belongs to the value.
        value = re.sub(r"\A\r?\n|\r?\n[ \t]*+\Z", "", value)
        if args.setdefault((parameter[1] or parameter[2]).strip(), value) != value:
            problem = REPEATED
        at = closer.end()
    if end := _FUNCTION_END.match(text, at) or _BLOCK_END.match(text, at):
        return Found((Draft(name, args, problem=problem),), end.end())
    cut = skip(_SPACE, text, at) == len(text)
    if at == head.end() and not cut and not text.startswith("<", skip(_SPACE, text, at)):
        return Found((), at)
    return Found((Draft(name, problem=CUT_OFF if cut else MALFORMED),), at, True)


def _value_end(text: str, at: int) -> re.Match[str] | None:
    depth = 0
    for mark in _VALUE_MARK.finditer(text, at):
        if mark.lastgroup:
            depth = depth + 1 if mark.lastgroup == "nested" else max(depth - 1, 0)
        elif not depth:
            return mark
    return None


DIALECTS = (
    Dialect(
        "xml",
        r"<(?:[｜|]DSML[｜|])?(?:function|invoke)(?:=| name=)"
        rf"""["']?(?P<name>{NAME})["']?(?:>|(?=\{{)|\Z)""",
        _xml,
    ),
    Dialect("glm", rf"(?P<name>{NAME})(?=\s*+<arg_key>)", _xml),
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
    Dialect("gemma", rf"call:(?P<name>{NAME})(?=\{{)", _name_then_json, marked=False),
    Dialect("react", rf"Action: *+(?P<name>{NAME})\s*+Action Input:", _name_then_json, marked=False),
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
