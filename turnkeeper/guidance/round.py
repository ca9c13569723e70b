"""One guided round: the model plans, each call is judged, and what passes runs or a reply is written."""

from dataclasses import replace

from turnkeeper.exchange import RawReply, ToolCall
from turnkeeper.guidance import doubts, prompts, schemas
from turnkeeper.guidance.arguments import as_reply
from turnkeeper.guidance.guided_request import Refused, ask_guided, stamp_of
from turnkeeper.guidance.judging import judge, waiting_tools
from turnkeeper.guidance.plan import Plan, Proposal, first_reply, read_plan
from turnkeeper.guidance.replies import is_prose, write_answer, write_question
from turnkeeper.repair import read_reply
from turnkeeper.runtime.run import Run

_LONGER_PLANS = 3


def guided_round(run: Run) -> RawReply:
    """Calls for `validate` to check, or the reply."""
    try:
        return _round(run)
    except Refused as refused:
        return refused.reply


def _round(run: Run, told: str = "") -> RawReply:
    tools, has_results = run.offered.specs, run.open_turn[-1].kind == "tool"
    if not tools:
        reply = ask_guided(run, "reply", "", show=run.setup.answer_model is None)
        return reply if is_prose(run, reply) else RawReply()
    waiting = waiting_tools(run, run.turn if has_results else run.turn - 1)
    if not told and not waiting and doubts.is_finished(run):
        return write_answer(run)
    confirmed = not (told or waiting or has_results) and _can_act(run) and doubts.is_confirmed(run)
    ending = told + prompts.CONFIRMED * confirmed + prompts.plan_for(waiting, has_results)
    reply, plan = _ask_for_plan(run, ending, knows_time=bool(told))
    if plan is None:
        if "{" not in reply.text and is_prose(run, reply):
            return reply
        reads = [name for name, tool in run.toolset.tools.items() if not tool.side_effects]
        reading = read_reply(reply, tools, harmless=lambda call: call.name in reads)
        written = [call for call in reading.calls if call.name in run.toolset.tools]
        if not written or reply.finish_reason == "length":
            run.note("The plan could not be read, so nothing runs.")
            return write_answer(run, prompts.CALL_FAILED)
        plan = Plan([Proposal(ToolCall("", call.name, call.args)) for call in written])
    if confirmed and plan.kind in ("detail", "question"):
        plan = replace(plan, kind="yes")
    calls, held = judge(run, plan)
    if calls:
        return as_reply(calls)
    if plan.wants_time and not told and (stamp := stamp_of(run)):
        return _round(run, prompts.time_is(stamp.time))
    if has_results:
        return write_answer(run, told + prompts.not_done([each.call.name for each in held]))
    return write_question(run, held[0]) if held else _answer_without_tools(run, plan, told)


def _ask_for_plan(run: Run, ending: str, knows_time: bool) -> tuple[RawReply, Plan | None]:
    """A small model miscounts its brackets, and the schema then ends a list that it meant to go on with."""
    tools = run.offered.specs

    def ask(at_least: int) -> tuple[RawReply, Plan | None]:
        schema = schemas.plan_schema(tools, knows_time, at_least)
        reply = ask_guided(run, "plan", ending, schema=schema, stop=first_reply(tools), logprobs=True, copies=True)
        return reply, read_plan(reply, tools)

    reply, plan = ask(0)
    for _ in range(_LONGER_PLANS):
        if not plan or not doubts.ended_early(plan):
            break
        run.note("The plan ended where the model meant to go on. It is asked for with one more step.")
        _, longer = ask(len(plan.proposals) + 1)
        if not longer or not longer.extends(plan):
            break
        plan = replace(longer, kind=plan.kind)
    return reply, plan


def _answer_without_tools(run: Run, plan: Plan, told: str) -> RawReply:
    if plan.kind == "question" or not _can_act(run):
        return write_answer(run, told)
    reply = write_answer(run, told + prompts.NOTHING_RAN)
    if plan.kind == "thanks" or not doubts.claims_action(run, reply.text):
        return reply
    run.note("The reply told of an action, but nothing ran. It is written again.")
    run.draft.withdraw()
    # A request may be for a piece of writing, which no question can replace.
    return write_answer(run, prompts.untrue(reply.text)) if plan.kind == "request" else write_question(run, None)


def _can_act(run: Run) -> bool:
    return any(tool.side_effects for tool in run.offered.tools.values())
