"""The ways in which models write a call. The tags around a call are listed in `template_marks`."""

import re
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from turnkeeper.exchange import ToolSpec
from turnkeeper.repair.arguments import ARGUMENT_KEYS, LABEL_KEYS, NAME_KEYS
from turnkeeper.repair.literals import (
    CUT_OFF,
    MALFORMED,
    MAX_DEPTH,
    QUOTES,
    TOO_DEEP,
    Unreadable,
    read_parameters,
    read_value,
    skip,
    unique,
)
from turnkeeper.repair.names import find_tool
from turnkeeper.repair.reading import WrittenCall
from turnkeeper.repair.schema import Node, schema_of
from turnkeeper.repair.template_marks import GEMMA_QUOTE, MINIMAX_MARK, VENDOR

Tools = Sequence[ToolSpec]

NAME = r"[^\W\d][\w.:/-]{0,127}+"
HOLDER_KEYS = ("tool_calls", "tool_call", "function_call", "function", "tool_uses", "tool_use", "calls")
_VERB = re.compile(
    r"(?:\w+\.)*(?:get|set|list|find|search|web|fetch|look|check|send|create|add|update|delete|remove|cancel"
    r"|book|convert|calculate|translate|render|read|write|save|open|play|run|query)(?:up)?(?:_|[A-Z])"
)


def json_calls(value: Any, tools: Tools, marked: bool) -> tuple[WrittenCall, ...]:
    """The calls that a JSON value stands for. Without markup, anything unusual makes it data."""
    if isinstance(value, list):
        groups = [json_calls(item, tools, marked) for item in value]
        if marked:
            return tuple(call for group in groups for call in group or (WrittenCall("", problem=MALFORMED),))
        return tuple(call for group in groups for call in group) if all(groups) else ()
    if not isinstance(value, dict):
        return ()
    body = {key: item for key, item in value.items() if key not in LABEL_KEYS}
    name_key = next((key for key in NAME_KEYS if isinstance(body.get(key), str)), None)
    if name_key is None:
        return _calls_inside(body, tools, marked)
    name = body.pop(name_key)
    tool = find_tool(name, tools)
    declared = schema_of(tool.parameters).properties() if tool else {}
    key = next((key for key in ARGUMENT_KEYS if key in body), None)
    if key and (len(body) == 1 or (marked and not body.keys() & declared.keys() - {key})):
        args = body[key]
        if key in declared and key not in ("arguments", "parameters") and not isinstance(args, dict):
            args = body
        if "description" in body and isinstance(args, dict) and args.get("type") == "object":
            return (WrittenCall(name, problem="the tool's definition was sent in place of arguments"),)
        named_like_a_tool = key == "arguments" or value.get("type") == "function" or _VERB.match(name)
        likely = tool or (named_like_a_tool and isinstance(args, dict) and re.fullmatch(NAME, name))
        return (WrittenCall(name, args),) if marked or likely else ()
    flat = body | {key: value[key] for key in LABEL_KEYS if key in value and key in declared}
    return (WrittenCall(name, flat),) if marked or (tool and flat.keys() <= declared.keys()) else ()


def _calls_inside(body: dict[str, Any], tools: Tools, marked: bool) -> tuple[WrittenCall, ...]:
    keys = [key for key in body if key not in ("role", "content")]
    if len(keys) != 1:
        return ()
    key, inner = keys[0], body[keys[0]]
    if key in HOLDER_KEYS:
        return json_calls(inner, tools, marked)
    return (WrittenCall(key, inner),) if isinstance(inner, dict) and find_tool(key, tools) else ()


# A reader for each way of writing a call, then the table of them all.

_SEP = r"<[｜|]{1,2}tool[▁_ ]sep[｜|]{1,2}>"
_MINIMAX = f"(?:{re.escape(MINIMAX_MARK)})?"
_SPACE = re.compile(r"\s*+")
_NAMED = re.compile(rf"""[{{,]\s*+["']?(?:{"|".join(NAME_KEYS)})["']?\s*+:\s*+["']({NAME})(["']|\Z)""")
_HAS_ARGUMENTS = re.compile(r"""["']arguments["']\s*+:\s*+\{""")


@dataclass(frozen=True)
class Found:
    calls: tuple[WrittenCall, ...]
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
        return Found((WrittenCall(name, problem=error.problem),) if marked or likely else (), error.at, True)
    return Found(json_calls(value, tools, marked), end)


_LINE_REST = re.compile(r"[^\n]{0,500}[)\]][ \t]*+(?:\n|\Z)")
_SIGNATURE = re.compile(r"\w++(?:[,)]|: *+(?:str|int|float|bool|list|dict)\b)")
_PRINT_END = re.compile(r"\s*+\)")
_LIST_END = re.compile(r"\s*+,?\s*+\]")
_LIST_NEXT = re.compile(rf"\s*+,\s*+(?P<name>{NAME})\(")


def _python(head: re.Match[str], tools: Tools, marked: bool) -> Found:
    text, calls, broken = head.string, [], False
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
            calls.append(WrittenCall(call["name"], problem=problem))
            end, broken = error.at, True
            break
        calls.append(WrittenCall(call["name"], named, positional))
        call = _LIST_NEXT.match(text, end) if head["list"] else None
    end = skip(_PRINT_END, text, end) if head["print"] else end
    end = skip(_LIST_END, text, end) if head["list"] else end
    likely = any(find_tool(d.name, tools) or (d.args and (head["list"] or _VERB.match(d.name))) for d in calls)
    return Found(tuple(calls) if marked or likely else (), end, broken)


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
        return Found((WrittenCall(head["name"], problem=error.problem),), error.at, True)
    if "```" in text[head.end() : start]:
        end = skip(_FENCE_CLOSE, text, end)
    return Found((WrittenCall(head["name"], args),), skip(_FUNCTION_END, text, end))


_BLOCK_END = re.compile(rf"\s*+(?={_MINIMAX}</{VENDOR}tool_call>)")


def _xml(head: re.Match[str], tools: Tools, marked: bool) -> Found:
    text, name = head.string, head["name"]
    if text.startswith("{", skip(_SPACE, text, head.end())):
        return _name_then_json(head, tools, True)
    try:
        args, at = _tagged_arguments(text, head.end(), _declared(name, tools))
    except Unreadable as error:
        return Found((WrittenCall(name, problem=error.problem),), error.at, True)
    if end := _FUNCTION_END.match(text, at) or _BLOCK_END.match(text, at):
        return Found((WrittenCall(name, args),), end.end())
    cut = skip(_SPACE, text, at) == len(text)
    if at == head.end() and not cut and not text.startswith(("<", "]<"), skip(_SPACE, text, at)):
        return Found((), at)
    return Found((WrittenCall(name, problem=CUT_OFF if cut else MALFORMED),), at, True)


def _gemma(head: re.Match[str], tools: Tools, marked: bool) -> Found:
    name = head["name"]
    if not marked and not find_tool(name, tools):
        return Found((), head.end())
    try:
        args, end = _gemma_arguments(head.string, head.end(), _declared(name, tools))
    except Unreadable as error:
        return Found((WrittenCall(name, problem=error.problem),), error.at, True)
    return Found((WrittenCall(name, args),), end)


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


# Gemma's `{key:value}` arguments, whose quote tokens a server may strip in whole or in part.

_QUOTE = rf"(?:{GEMMA_QUOTE}|<escape>)"
_KEY = re.compile(rf"""(?:{_QUOTE}|["'])?([^\W\d][\w-]*+)(?:{_QUOTE}|["'])?\s*+:""")
_MEMBER_END = re.compile(rf"(?P<quote>{_QUOTE})|[{{}}]|,(?=\s*+\}})|,(?P<space>\s*+)(?P<key>[^\W\d][\w-]*+):")
_ITEM_END = re.compile(rf"(?P<quote>{_QUOTE})|[\[\]{{}},]")
_CONSTANT = re.compile(r"true|false|null|none|[-+.\deE]++", re.I)
_RUNS_ON = re.compile(r"(?!call:)\w[^\n{}]{0,200}+\}")


def _gemma_arguments(text: str, at: int, declared: Collection[str]) -> tuple[Any, int]:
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


# Arguments as tags: `<parameter=…>`, GLM's `<arg_key>`, or an element named for each parameter.

_MINIMAX_MARK = re.escape(MINIMAX_MARK)
_OPENER = (
    rf"""<{VENDOR}parameter(?:=|\s++name=)["']?(?P<name>[^<>"'\n]{{1,200}}+)["']?[^<>]{{0,40}}>"""
    rf"|<{VENDOR}arg_key>(?P<key>[^<>]{{1,200}}+)"
    rf"(?:</{VENDOR}arg_key>(?:\s*+<{VENDOR}arg_value>)?|<{VENDOR}arg_value>)"
)
_PARAMETER = re.compile(
    rf"\s*+(?:(?:{_MINIMAX_MARK})?(?:{_OPENER})|(?P<unopened>[\w-]++)</{VENDOR}arg_key>(?:\s*+<{VENDOR}arg_value>)?)"
)
_VALUE_MARK = re.compile(
    r"(?P<nested><function=[\w.-]++>(?=\s*+<parameter=))|(?P<unnested></function>)"
    rf"|(?P<closer>(?:(?:{_MINIMAX_MARK})?</{VENDOR}(?:parameter|arg_value)>){{1,4}}+(?=\s*+(?:\]?<|[\w-]++</arg_key>|\Z))"
    r"|\n(?=<parameter=|</function>))"
    rf"|(?P<quote><{VENDOR}tool_call>)"
    rf"|(?P<unquote></{VENDOR}tool_call>(?!\s*+</{VENDOR}(?:parameter|arg_value)>)(?=\s*+(?:<|\Z)|\r?\n))"
    rf"|(?P<opener>{_OPENER})"
)
_CALL_END = re.compile(rf"</{VENDOR}(?:function|invoke)>\s*+\Z")
_ELEMENT = re.compile(rf"\s*+(?P<mark>{_MINIMAX_MARK})?<(?P<key>[^\W\d][\w.-]{{0,127}}+)>")


def _tagged_arguments(text: str, at: int, declared: Mapping[str, Node]) -> tuple[dict[str, Any], int]:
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
