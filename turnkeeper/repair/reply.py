"""Turn a raw reply into calls, feedback, an answer or an object."""

import re
import secrets
from collections.abc import Callable, Collection, Sequence
from typing import Any

from pydantic_core import from_json

from turnkeeper.exchange import RawCall, RawReply, ToolSpec
from turnkeeper.repair import template_marks
from turnkeeper.repair.arguments import call_fault, check, check_written, readable
from turnkeeper.repair.dialects import HEAD_TOKENS, json_calls
from turnkeeper.repair.feedback import call_shape, next_step, outline
from turnkeeper.repair.literals import CUT_OFF, MALFORMED, Unreadable, read_value
from turnkeeper.repair.names import find_tool, fold, safe_name
from turnkeeper.repair.reading import ReadCall, Reading, Repair, WrittenCall, encodable, excerpt
from turnkeeper.repair.scan import Scan, scan
from turnkeeper.repair.schema import schema_of

MAX_CALLS = 32
_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_PLACEHOLDER_NAMES = ("", "toolcall", "function", "functions", "functioncall", "tool", "multitooluseparallel")
EMPTY_REPLY = "Your reply was empty."
_CALL_OR_EXAMPLE = (
    "Nothing ran: your reply mixed a tool call with other text. To make the call, send it alone. "
    "To show it as an example, put it in a code block that opens with ```example."
)
_HALF_TOKEN = re.compile(r"[<\[][^<\[\n]{3,40}\Z")


def read_reply(
    reply: RawReply,
    tools: Sequence[ToolSpec],
    *,
    taken: Callable[[str], bool] = lambda _: False,
    correcting: Collection[str] = (),
    harmless: Callable[[ReadCall], bool] | None = None,
) -> Reading:
    """`taken` says whether a call id is already in use in the session.

    `correcting` names the tools whose calls were just sent back, for which arguments alone are a call.
    `harmless` says whether a call may run although it could be an example. Without it, none does.
    """
    found = scan(reply.text, tools, calling=bool(reply.calls), may_run=harmless is not None)
    cut = reply.finish_reason == "length"
    text = encodable(found.text)
    reasoning = encodable("\n\n".join(filter(None, (reply.reasoning, found.reasoning))))
    in_text = [each for block in found.blocks for each in block.calls]
    written = [each for call in reply.calls for each in _native(call, tools)]
    # Beside the server's own calls, a call in the text is only an echo or an early version of them.
    kind = "echo" if written else "dialect"
    repairs = [
        Repair(kind, block.dialect, excerpt(", ".join(each.name for each in block.calls)))
        for block in found.blocks
        if block.calls
    ]
    written = written or in_text
    if correcting and not any(each.name for each in written):
        whole = found.text + "".join(reply.text[block.start : block.end] for block in found.blocks)
        if corrected := _corrected_call(whole, [tool for tool in tools if tool.name in correcting]):
            written, text, repairs = corrected, "", [Repair("dialect", "arguments", corrected[0].name)]
    if reason := _unusable_because(reply, found, written):
        advice = next_step(tools) + (f" {call_shape(tools[0])}" if len(tools) == 1 else "")
        return Reading(text, reasoning, (), f"{reason} {advice}", ())
    calls: list[ReadCall] = []
    for each in written:
        call_id = each.id
        while not _ID.fullmatch(call_id) or any(call.id == call_id for call in calls) or taken(call_id):
            call_id = new_call_id()
        if reply.calls and call_id != each.id:
            repairs.append(Repair("id", excerpt(each.id), call_id))
        calls.append(_checked_call(each, call_id, tools, cut, repairs))
    if found.could_be_example and written is in_text and not (harmless and all(map(harmless, calls))):
        return Reading(text, reasoning, (), f"{_CALL_OR_EXAMPLE} {next_step(tools)}", ())
    return Reading(text, reasoning, tuple(calls), "", tuple(repairs))


def new_call_id() -> str:
    return secrets.token_hex(5)[:9]  # Mistral accepts only nine letters and digits.


def _native(call: RawCall, tools: Sequence[ToolSpec]) -> Sequence[WrittenCall]:
    placeholder = fold(call.name) in _PLACEHOLDER_NAMES and not find_tool(call.name, tools)
    inner = json_calls(readable(call.arguments), tools, False) if placeholder else ()
    return [WrittenCall(d.name, d.args, id=call.id) for d in inner] or [
        WrittenCall(call.name, call.arguments, id=call.id)
    ]


def _unusable_because(reply: RawReply, found: Scan, written: list[WrittenCall]) -> str:
    cut = reply.finish_reason == "length"
    if len(written) > MAX_CALLS:
        return f"Nothing ran: one reply may make at most {MAX_CALLS} calls."
    if any(each.name.strip() for each in written):
        return ""
    if reply.parse_error or written or found.blocks or (cut and _ends_in_half_a_token(found.text)):
        return f"Nothing ran: your tool call {'was cut off' if cut else 'could not be read'}."
    if found.only_echo:
        return "Your reply only repeated a tool's result."
    if found.text:
        return ""
    if reply.reasoning or found.reasoning:
        return "Your reply held only reasoning, which the user cannot see."
    return EMPTY_REPLY


def _ends_in_half_a_token(text: str) -> bool:
    half = _HALF_TOKEN.search(text[-41:])
    return bool(half and any(token.startswith(half[0]) for token in (*template_marks.CALL_OPENERS, *HEAD_TOKENS)))


def _checked_call(
    written: WrittenCall, call_id: str, tools: Sequence[ToolSpec], cut: bool, repairs: list[Repair]
) -> ReadCall:
    tool = find_tool(written.name, tools)
    if tool is None:
        fault = f"This call did not run: there is no such tool on offer. {next_step(tools)}"
        return ReadCall(call_id, safe_name(written.name), readable(written.args), fault)
    if tool.name != written.name:
        repairs.append(Repair("name", excerpt(written.name), tool.name))
    checked = check_written(written, tool)
    repairs += checked.repairs
    # Some clients complete cut-off arguments into valid JSON, so no call of a cut-off reply is trusted.
    problem = "the reply was cut off, so write less" if cut else checked.problem
    name = safe_name(tool.name) if problem else tool.name
    return ReadCall(call_id, name, checked.args, call_fault(problem, tool))


# After feedback on a call, a model may send the corrected arguments alone.

_OBJECT = re.compile(r"""\s*+(?:<tool_call>\s*+)?(?P<value>(?:```\w*+\s*+)?\{\s*+["'“]?(?P<key>[\w-]*+).*)""", re.S)
_ENDS_IN_PROSE = re.compile(r"\}[\s`]*+[^\W\d][^{}]*+\Z")


def _corrected_call(text: str, tools: Sequence[ToolSpec]) -> list[WrittenCall]:
    """The call, if the text is one object that names parameters of these tools. It is nameless if two tools fit."""
    written = _OBJECT.match(text)
    if not written or _ENDS_IN_PROSE.search(text):
        return []
    fitting, valid = [], []
    for tool in tools:
        checked, declared = check(written["value"], tool), schema_of(tool.parameters).properties().keys()
        if declared & {*checked.args, written["key"]} or not (declared or checked.args or checked.problem):
            fitting.append(tool.name)
            valid += [] if checked.problem else [tool.name]
    names = valid or fitting
    if len(names) > 1:
        return [WrittenCall("", problem=MALFORMED)]
    return [WrittenCall(name, written["value"]) for name in names]


# Structured output: one JSON object of a given shape.

_OBJECT_START = re.compile(r"""(?:\[\s*+)?\{(?=\s*+(?:["'“}/]|\w++\s*+:|\Z))""")
_MAX_OBJECTS = 32


def read_object(reply: RawReply, spec: ToolSpec) -> tuple[dict[str, Any], tuple[Repair, ...], str]:
    """The object, the repairs made, and a fault that is empty if `spec.parameters` accepts it."""
    try:
        # Only a call's arguments pass through the client that parses strings.
        results = [check(given, spec, restore=bool(reply.calls)) for given in _candidates(reply, spec)]
    except Unreadable as error:
        return {}, (), _object_fault(error.problem, spec)
    if not results:
        return {}, (), _object_fault("it holds no JSON object", spec)
    valid = [result for result in results if not result.problem]
    if any(result.args != valid[0].args for result in valid):
        return {}, (), _object_fault("it holds several different objects", spec)
    best = valid[0] if valid else results[-1]
    return best.args, best.repairs, best.problem and _object_fault(best.problem, spec)


def _candidates(reply: RawReply, spec: ToolSpec) -> list[Any]:
    if reply.finish_reason == "length":
        raise Unreadable(CUT_OFF)
    if reply.calls:
        return [call.arguments for call in reply.calls[:_MAX_OBJECTS]]
    if reply.parse_error:
        raise Unreadable(MALFORMED)
    found = scan(reply.text, [spec])
    written = [each for block in found.blocks for each in block.calls]
    if any(find_tool(each.name, [spec]) for each in written) and not reply.text.lstrip().startswith("{"):
        return [each.args for each in written[:_MAX_OBJECTS] if not each.problem]
    # An object may look like a call, and must then still be read whole.
    text = found.text + "".join(reply.text.removeprefix("\ufeff")[b.start : b.end] for b in found.blocks)
    values: list[Any] = []
    at = 0
    while len(values) < _MAX_OBJECTS and (start := _OBJECT_START.search(text, at)):
        value, at = read_value(text, start.start())
        values.append(value)
    return values


def _object_fault(problem: str, spec: ToolSpec) -> str:
    shape = outline(spec)
    return f"Your reply could not be used: {problem}. Reply with only one JSON object of the form {shape}."


def wrapped_text(text: str, key: str) -> str:
    """The string in `{"key": "..."}`, as far as it has been written. Text that is no such object is itself."""
    try:
        written = from_json(text, allow_partial="trailing-strings") if text.lstrip().startswith("{") else None
    except ValueError:
        return text
    if written is None or written.keys() - {key}:
        return text if text.strip() else ""
    return str(written.get(key, ""))
