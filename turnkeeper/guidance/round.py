"""One guided round: the model proposes calls, doubts are settled, and what is left runs or a reply is written."""

import difflib
from dataclasses import asdict

from turnkeeper.common.text import to_json
from turnkeeper.exchange import RawCall, RawReply, ToolCall, ToolSpec
from turnkeeper.guidance import prompts, wording
from turnkeeper.guidance.asking import Asker
from turnkeeper.guidance.carrying import handed_on_call, tool_followed_up
from turnkeeper.guidance.completing import completed
from turnkeeper.guidance.filling import filled_call, valid_values
from turnkeeper.guidance.replying import is_answer, is_excuse, write_reply
from turnkeeper.guidance.tables import revised_call, week_call
from turnkeeper.guidance.vetting import Verdict, Vetting
from turnkeeper.repair import read_reply

_CLOSING_TAG = "</tool_call>"
_MOST_REFILLS = 4


def guided_round(asker: Asker, feedback: str, show: bool) -> RawReply:
    """Calls for `validate` to check, or the answer. `feedback` is about the last round's slip."""
    if call := _source_to_read(asker, composing=False) or revised_call(asker):
        return _as_reply([call])
    if not feedback and (call := handed_on_call(asker)):
        return _as_reply([call])
    vetting, verdict = Vetting(asker), Verdict()
    if not feedback and (tool := _tool_gathered_for(asker)):
        if call := week_call(asker, tool):
            return _as_reply([call])
        verdict = vetting.judge(list(filter(None, [filled_call(asker, tool)])))
    elif asker.tools and (feedback or _may_need_calls(asker)):
        proposal = _propose(asker, feedback)
        if _is_plain_answer(asker, proposal):
            return proposal
        declined = (_tool_declined(asker) if is_excuse(proposal) else None) or tool_followed_up(asker)
        offered = {tool.name for tool in asker.tools}
        if declined and not any(call.name in offered for call in read_reply(proposal, asker.tools).calls):
            verdict = vetting.judge(list(filter(None, [filled_call(asker, declined)])))
        else:
            verdict = _judge(asker, vetting, proposal)
    if not verdict.calls:
        reply = write_reply(asker, verdict.missing, show)
        if not read_reply(reply, asker.tools).calls:
            return reply
        vetting.hear_again()
        verdict = _judge(asker, vetting, reply)
    if not verdict.calls:
        ending = prompts.insisting(asker.conversation.message, bool(asker.conversation.steps))
        last = asker.reply(ending, show=show, with_tools=False)
        # No call that was not vetted may reach `validate`.
        return RawReply() if read_reply(last, asker.tools).calls else last
    source = _source_to_read(asker, composing=True) if verdict.composed else None
    return _as_reply([source] if source else verdict.calls)


def _as_reply(calls: list[ToolCall]) -> RawReply:
    return RawReply(calls=tuple(RawCall(call.name, to_json(call.args), call.id) for call in calls))


def _source_to_read(asker: Asker, composing: bool) -> ToolCall | None:
    """Follow a description that says to read something first. A small model makes the content up instead."""
    conversation, message = asker.conversation, asker.conversation.message
    if conversation.steps or wording.is_remark(message):
        return None
    read = {step.call.name for turn in conversation.earlier for step in turn.steps}
    for tool in asker.tools:
        # A message in another script shares no word with the description.
        due = wording.suits(message, tool) or (composing and wording.NOT_LATIN.search(message))
        if due and wording.comes_first(tool) and tool.name not in read and not wording.forbids(message, tool):
            asker.note(f"Reading {tool.name} first, as its description says.")
            return ToolCall("", tool.name, {})
    return None


def _tool_gathered_for(asker: Asker) -> ToolSpec | None:
    """After only such reading, the one harmless tool whose description suits the message."""
    conversation = asker.conversation
    sources = {tool.name for tool in asker.tools if wording.comes_first(tool)}
    if not conversation.steps or any(step.call.name not in sources for step in conversation.steps):
        return None
    others = [tool for tool in asker.tools if tool.name not in sources and not wording.changes(tool)]
    suited = [tool for tool in others if wording.suits(conversation.message, tool)]
    return suited[0] if len(suited) == 1 and not wording.is_inquiry(conversation.message) else None


def _tool_declined(asker: Asker) -> ToolSpec | None:
    named = [tool for tool in asker.tools if wording.names(asker.conversation.message, tool)]
    return named[0] if len(named) == 1 else None


def _may_need_calls(asker: Asker) -> bool:
    """After results, a small model that is asked for more calls repeats itself, so ask only with a reason."""
    conversation = asker.conversation
    if not conversation.steps or conversation.steps[-1].status in ("invalid", "error"):
        return True
    if conversation.steps[-1].status != "ok":
        return False
    called = {step.call.name for step in conversation.steps}
    covered = {stem for tool in asker.tools if tool.name in called for stem in wording.subject(tool)}
    covered |= wording.stems(" ".join(to_json(step.call.args) for step in conversation.steps))
    left = wording.stems(conversation.message) - covered
    if any(wording.subject(tool) & left for tool in asker.tools):
        return True
    only_gathered = not any(step.call.args for step in conversation.steps) and not any(
        wording.mentions(conversation.message, tool) for tool in asker.tools if tool.name in called
    )
    return only_gathered or (len(called) == 1 and bool(wording.ANOTHER_STEP.search(conversation.message)))


def _propose(asker: Asker, feedback: str) -> RawReply:
    conversation = asker.conversation
    dates = ""
    if conversation.today and any("date" in to_json(tool.parameters).lower() for tool in asker.tools):
        dates = prompts.dates_named(conversation.message, conversation.today)
    question = (*prompts.proposing(conversation.request(asker.tools), bool(conversation.steps)), dates)
    # Once the model names a way out, the rest of its call is not worth waiting for.
    stop = (_CLOSING_TAG, *(f'[{{"name": "{name}' for name in prompts.ways_out(asker.tools)))
    return asker.about("propose", (*question, feedback and f"\n{feedback}"), stop=stop)


def _is_plain_answer(asker: Asker, proposal: RawReply) -> bool:
    """A model that answers when asked for calls need not be asked again."""
    whole = proposal.finish_reason != "length" and not asker.conversation.steps
    return whole and is_answer(asker, proposal)


def _judge(asker: Asker, vetting: Vetting, proposal: RawReply) -> Verdict:
    reading = read_reply(proposal, asker.tools)
    if reading.repairs:
        asker.note("Read the proposed calls.", repairs=[asdict(repair) for repair in reading.repairs])
    tools = {tool.name: tool for tool in asker.tools}
    sound: list[ToolCall] = []
    faulty: list[ToolCall] = []
    refilled: list[ToolCall] = []
    for call in reading.calls:
        if call.name not in tools:
            if difflib.get_close_matches(call.name, tools, 1, 0.7):
                faulty.append(ToolCall(call.id, call.name, call.args))
            continue
        if not call.fault:
            sound.append(ToolCall(call.id, call.name, call.args))
            continue
        tool = tools[call.name]
        begun = ToolCall("", call.name, valid_values(call.args, tool))
        if len(refilled) < _MOST_REFILLS and begun not in refilled and not vetting.unasked(tool):
            refilled.append(begun)
            sound += filter(None, [filled_call(asker, tool, begun.args)])
    verdict = vetting.judge(completed(asker, sound))
    verdict.calls += faulty  # `validate` refuses these, and tells the model the right name.
    return verdict
