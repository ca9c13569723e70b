"""One guided round: the model plans, each call is judged, and what passes runs or a reply is written."""

from dataclasses import replace

from turnkeeper.exchange import RawReply, ToolCall
from turnkeeper.guidance import doubts, prompts, schemas
from turnkeeper.guidance.arguments import as_reply
from turnkeeper.guidance.guided_request import Refused, ask_guided, stamp_of
from turnkeeper.guidance.inputs import Round
from turnkeeper.guidance.judging import judge, waiting_tools
from turnkeeper.guidance.plan import Plan, Proposal, first_reply, read_plan
from turnkeeper.guidance.replies import is_prose, write_answer, write_question
from turnkeeper.repair import read_reply

_LONGER_PLANS = 3


def guided_round(round_: Round) -> RawReply:
    """Calls for `validate` to check, or the reply."""
    try:
        return _round(round_)
    except Refused as refused:
        return refused.reply


def _round(round_: Round, told: str = "") -> RawReply:
    tools, has_results = round_.offered.specs, round_.open_turn[-1].kind == "tool"
    if not tools:
        reply = ask_guided(round_, "reply", "", show=round_.streams_reply)
        return reply if is_prose(round_, reply) else RawReply()
    waiting = waiting_tools(round_, round_.turn if has_results else round_.turn - 1)
    if not told and not waiting and doubts.is_finished(round_):
        return write_answer(round_)
    confirmed = not (told or waiting or has_results) and _can_act(round_) and doubts.is_confirmed(round_)
    ending = told + prompts.CONFIRMED * confirmed + prompts.plan_for(waiting, has_results)
    reply, plan = _ask_for_plan(round_, ending, knows_time=bool(told))
    if plan is None:
        if "{" not in reply.text and is_prose(round_, reply):
            return reply
        reads = [name for name, tool in round_.toolset.tools.items() if not tool.side_effects]
        reading = read_reply(reply, tools, harmless=lambda call: call.name in reads)
        written = [call for call in reading.calls if call.name in round_.toolset.tools]
        if not written or reply.finish_reason == "length":
            round_.note("The plan could not be read, so nothing runs.")
            return write_answer(round_, prompts.CALL_FAILED)
        plan = Plan([Proposal(ToolCall("", call.name, call.args)) for call in written])
    if confirmed and plan.kind in ("detail", "question"):
        plan = replace(plan, kind="yes")
    calls, unconfirmed = judge(round_, plan)
    if calls:
        return as_reply(calls)
    if plan.wants_time and not told and (stamp := stamp_of(round_)):
        return _round(round_, prompts.time_is(stamp.time))
    if has_results:
        return write_answer(round_, told + prompts.not_done([each.call.name for each in unconfirmed]))
    return write_question(round_, unconfirmed[0]) if unconfirmed else _answer_without_tools(round_, plan, told)


def _ask_for_plan(round_: Round, ending: str, knows_time: bool) -> tuple[RawReply, Plan | None]:
    """A small model miscounts its brackets, and the schema then ends a list that it meant to go on with."""
    tools = round_.offered.specs

    def ask(at_least: int) -> tuple[RawReply, Plan | None]:
        schema = schemas.plan_schema(tools, knows_time, at_least)
        reply = ask_guided(round_, "plan", ending, schema=schema, stop=first_reply(tools), logprobs=True, copies=True)
        return reply, read_plan(reply, tools)

    reply, plan = ask(0)
    for _ in range(_LONGER_PLANS):
        if not plan or not doubts.ended_early(plan):
            break
        round_.note("The plan ended where the model meant to go on. It is asked for with one more step.")
        _, longer = ask(len(plan.proposals) + 1)
        if not longer or not longer.extends(plan):
            break
        plan = replace(longer, kind=plan.kind)
    return reply, plan


def _answer_without_tools(round_: Round, plan: Plan, told: str) -> RawReply:
    if plan.kind == "question" or not _can_act(round_):
        return write_answer(round_, told)
    reply = write_answer(round_, told + prompts.NOTHING_RAN)
    if plan.kind == "thanks" or not doubts.claims_action(round_, reply.text):
        return reply
    round_.note("The reply told of an action, but nothing ran. It is written again.")
    round_.withdraw_reply()
    # A request may be for a piece of writing, which no question can replace.
    return write_answer(round_, prompts.untrue(reply.text)) if plan.kind == "request" else write_question(round_, None)


def _can_act(round_: Round) -> bool:
    return any(tool.side_effects for tool in round_.offered.tools.values())
