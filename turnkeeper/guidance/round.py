"""One guided round: the model proposes calls, doubts are settled, and what is left runs or a reply is written."""

import difflib
from dataclasses import asdict, replace

from turnkeeper.calls import ReadCall, read_object, read_reply
from turnkeeper.exchange import RawCall, RawReply, ToolCall, ToolSpec
from turnkeeper.guidance import prompts, wording
from turnkeeper.guidance.asking import Asker
from turnkeeper.guidance.replying import is_answer, write_reply
from turnkeeper.guidance.vetting import Verdict, Vetting
from turnkeeper.text import to_json

_CLOSING_TAG = "</tool_call>"
_MOST_REFILLS = 2


def guided_round(asker: Asker, feedback: str, show: bool) -> RawReply:
    """Calls for `validate` to check, or the answer. `feedback` is about the last round's slip."""
    vetting, verdict = Vetting(asker), Verdict()
    if asker.tools and (feedback or _may_need_calls(asker)):
        proposal = _propose(asker, feedback)
        if _is_plain_answer(asker, proposal):
            return proposal
        verdict = _judge(asker, vetting, proposal)
    if not verdict.calls:
        reply = write_reply(asker, verdict.missing, show)
        if not read_reply(reply, asker.tools).calls:
            return reply
        verdict = _judge(asker, vetting, reply)
    if not verdict.calls:
        ending = prompts.insisting(asker.conversation.message, bool(asker.conversation.steps))
        last = asker.reply(ending, show=show, with_tools=False)
        # No call that was not vetted may reach `validate`.
        return RawReply() if read_reply(last, asker.tools).calls else last
    calls = _reading_first(asker, verdict)
    return RawReply(calls=tuple(RawCall(call.name, to_json(call.args), call.id) for call in calls))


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
    refills = 0
    for call in reading.calls:
        if call.name not in tools:
            if difflib.get_close_matches(call.name, tools, 1, 0.7):
                faulty.append(ToolCall(call.id, call.name, call.args))
            continue
        if call.fault and refills < _MOST_REFILLS and not vetting.unasked(tools[call.name]):
            refills += 1
            call = _refill(asker, call, tools[call.name])
        if not call.fault:
            sound.append(ToolCall(call.id, call.name, call.args))
    verdict = vetting.judge(sound)
    verdict.calls += faulty  # `validate` refuses these, and tells the model the right name.
    return verdict


def _refill(asker: Asker, call: ReadCall, tool: ToolSpec) -> ReadCall:
    """Have the arguments written again, this time held to the tool's schema."""
    question = prompts.filling(asker.conversation.request_for(tool), tool)
    reply = asker.about("arguments", question, schema=tool.parameters)
    again = [made for made in read_reply(reply, [tool]).calls if made.name == tool.name]
    args, _, fault = (again[0].args, (), again[0].fault) if again else read_object(reply, tool)
    if fault:
        asker.note(f"Dropped {call.name}: {fault}")
    return replace(call, args=args, fault=fault)


def _reading_first(asker: Asker, verdict: Verdict) -> list[ToolCall]:
    """Before the model makes content up, let it read a source on the same subject that needs no arguments."""
    conversation = asker.conversation
    if not verdict.composed or conversation.steps:
        return verdict.calls
    read = {step.call.name for turn in conversation.earlier for step in turn.steps}
    topics = wording.stems(conversation.message) - wording.FILLER
    for tool in asker.tools:
        source = wording.reads(tool) and not tool.parameters.get("properties") and tool.name not in read
        if source and topics & wording.stems(tool.description) - wording.subject(tool):
            asker.note(f"Reading {tool.name} first, since the proposed call makes content up.")
            return [ToolCall(verdict.calls[0].id, tool.name, {})]
    return verdict.calls
