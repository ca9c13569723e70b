"""Turn a raw reply into calls, feedback or an answer."""

import re
import secrets
from collections.abc import Callable, Collection, Sequence

from turnkeeper.exchange import RawCall, RawReply, ToolSpec
from turnkeeper.repair import template_marks
from turnkeeper.repair.arguments import call_fault, check_draft, readable
from turnkeeper.repair.corrections import corrected_call
from turnkeeper.repair.dialects import HEAD_TOKENS
from turnkeeper.repair.feedback import call_shape, next_step
from turnkeeper.repair.json_calls import json_drafts
from turnkeeper.repair.names import find_tool, fold, safe_name
from turnkeeper.repair.reading import Draft, ReadCall, Reading, Repair, encodable, excerpt
from turnkeeper.repair.scan import Scan, scan

MAX_CALLS = 32
_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")
_PLACEHOLDER_NAMES = ("", "toolcall", "function", "functions", "functioncall", "tool", "multitooluseparallel")
_HALF_TOKEN = re.compile(r"[<\[][^<\[\n]{3,40}\Z")


def read_reply(
    reply: RawReply,
    tools: Sequence[ToolSpec],
    *,
    taken: Callable[[str], bool] = lambda _: False,
    correcting: Collection[str] = (),
) -> Reading:
    """`taken` says whether a call id is already in use in the session.

    `correcting` names the tools whose calls were just sent back, for which arguments alone are a call.
    """
    found = scan(reply.text, tools, calling=bool(reply.calls))
    cut = reply.finish_reason == "length"
    text = encodable(found.text)
    reasoning = encodable("\n\n".join(filter(None, (reply.reasoning, found.reasoning))))
    written = [draft for block in found.blocks for draft in block.drafts]
    drafts = [draft for call in reply.calls for draft in _native(call, tools)]
    # Beside the server's own calls, a call in the text is an echo or a draft of them.
    kind = "echo" if drafts else "dialect"
    repairs = [
        Repair(kind, block.dialect, excerpt(", ".join(draft.name for draft in block.drafts)))
        for block in found.blocks
        if block.drafts
    ]
    drafts = drafts or written
    if correcting and not any(draft.name for draft in drafts):
        whole = found.text + "".join(reply.text[block.start : block.end] for block in found.blocks)
        if corrected := corrected_call(whole, [tool for tool in tools if tool.name in correcting]):
            drafts, text, repairs = corrected, "", [Repair("dialect", "arguments", corrected[0].name)]
    if slip := _slip(reply, found, drafts):
        advice = next_step(tools) + (f" {call_shape(tools[0])}" if len(tools) == 1 else "")
        return Reading(text, reasoning, (), f"{slip} {advice}", ())
    calls: list[ReadCall] = []
    for draft in drafts:
        call_id = draft.id
        while not _ID.fullmatch(call_id) or any(call.id == call_id for call in calls) or taken(call_id):
            call_id = new_call_id()
        if reply.calls and call_id != draft.id:
            repairs.append(Repair("id", excerpt(draft.id), call_id))
        calls.append(_settle(draft, call_id, tools, cut, repairs))
    return Reading(text, reasoning, tuple(calls), "", tuple(repairs))


def new_call_id() -> str:
    return secrets.token_hex(5)[:9]  # Mistral accepts only nine letters and digits.


def _native(call: RawCall, tools: Sequence[ToolSpec]) -> Sequence[Draft]:
    placeholder = fold(call.name) in _PLACEHOLDER_NAMES and not find_tool(call.name, tools)
    inner = json_drafts(readable(call.arguments), tools, False) if placeholder else ()
    return [Draft(d.name, d.args, id=call.id) for d in inner] or [Draft(call.name, call.arguments, id=call.id)]


def _slip(reply: RawReply, found: Scan, drafts: list[Draft]) -> str:
    cut = reply.finish_reason == "length"
    if len(drafts) > MAX_CALLS:
        return f"Nothing ran: one reply may make at most {MAX_CALLS} calls."
    if any(draft.name.strip() for draft in drafts):
        return ""
    if reply.parse_error or drafts or found.blocks or (cut and _ends_in_half_a_token(found.text)):
        return f"Nothing ran: your tool call {'was cut off' if cut else 'could not be read'}."
    if found.only_echo:
        return "Your reply only repeated a tool's result."
    if found.text:
        return ""
    if reply.reasoning or found.reasoning:
        return "Your reply held only reasoning, which the user cannot see."
    return "Your reply was empty."


def _ends_in_half_a_token(text: str) -> bool:
    half = _HALF_TOKEN.search(text[-41:])
    return bool(half and any(token.startswith(half[0]) for token in (*template_marks.CALL_OPENERS, *HEAD_TOKENS)))


def _settle(draft: Draft, call_id: str, tools: Sequence[ToolSpec], cut: bool, repairs: list[Repair]) -> ReadCall:
    tool = find_tool(draft.name, tools)
    if tool is None:
        fault = f"This call did not run: there is no such tool on offer. {next_step(tools)}"
        return ReadCall(call_id, safe_name(draft.name), readable(draft.args), fault)
    if tool.name != draft.name:
        repairs.append(Repair("name", excerpt(draft.name), tool.name))
    checked = check_draft(draft, tool)
    repairs += checked.repairs
    # Some clients complete cut-off arguments into valid JSON, so no call of a cut-off reply is trusted.
    problem = "the reply was cut off, so write less" if cut else checked.problem
    name = safe_name(tool.name) if problem else tool.name
    return ReadCall(call_id, name, checked.args, call_fault(problem, tool))
