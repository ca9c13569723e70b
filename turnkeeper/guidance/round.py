"""One guided round: the model plans, each call is judged, and what passes runs or a reply is written."""

from functools import partial

from turnkeeper.exchange import RawReply, ToolCall
from turnkeeper.guidance import doubts, prompts, schemas
from turnkeeper.guidance.arguments import as_reply, rewrite_without
from turnkeeper.guidance.guided_request import Refused, ask_guided, stamp_of
from turnkeeper.guidance.plan import Plan, Proposal, first_reply, read_plan
from turnkeeper.guidance.replies import Held, is_prose, write_answer, write_question
from turnkeeper.repair import read_reply
from turnkeeper.runtime.run import Run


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
    if not told and doubts.is_finished(run):
        return write_answer(run)
    ending = told + (prompts.PLAN_AGAIN if has_results else prompts.PLAN)
    reply = ask_guided(
        run, "plan", ending, schema=schemas.plan_schema(tools), stop=(first_reply(tools),), logprobs=True
    )
    plan = read_plan(reply, tools)
    if plan is None:
        if "{" not in reply.text and is_prose(run, reply):
            return reply
        written = [call for call in read_reply(reply, tools).calls if call.name in run.toolset.tools]
        if not written or reply.finish_reason == "length":
            run.note("The plan could not be read, so nothing runs.")
            return write_answer(run, prompts.CALL_FAILED)
        plan = Plan([Proposal(ToolCall("", call.name, call.args)) for call in written])
    calls, held = _judge(run, plan)
    if calls:
        return as_reply(calls)
    if plan.wants_time and not told and (stamp := stamp_of(run)):
        return _round(run, prompts.time_is(stamp.time))
    if held and not has_results:
        return write_question(run, held[0])
    if held:
        told += prompts.not_done([each.call.name for each in held])
    elif not has_results and plan.kind != "question" and any(tool.side_effects for tool in run.offered.tools.values()):
        told += prompts.NOTHING_RAN
    return write_answer(run, told)


def _judge(run: Run, plan: Plan) -> tuple[list[ToolCall], list[Held]]:
    calls: list[ToolCall] = []
    held: list[Held] = []
    for proposal in plan.proposals:
        call, tool = proposal.call, run.toolset.tools[proposal.call.name]
        note = partial(run.note, chance=proposal.chance, certainty=proposal.certainty, values=proposal.values)
        guessed = doubts.guessed_values(run, proposal)
        lacking = [name for name in schemas.required(tool.spec) if name not in call.args or name in guessed]
        if doubts.is_stutter(run, call, calls):
            note(f"Left out {call.name}: this turn has made that very call.")
        elif doubts.is_idle(run, proposal, plan, bool(lacking)):
            note(f"Left out {call.name}: by the model's own account, the message does not ask for it.")
        elif lacking:
            note(f"Held back {call.name}: the conversation does not give {', '.join(lacking)}.")
            held.append(Held(call, lacking))
        elif tool.side_effects and not doubts.is_wanted(run, proposal, plan):
            note(f"Held back {call.name}: the model is not sure that the user wants it.")
            held.append(Held(call, []))
        elif not guessed:
            calls.append(call)
        else:
            note(f"Asking for {call.name} again, without a guess at {', '.join(guessed)}.")
            if not (rewritten := rewrite_without(run, call, guessed)):
                held.append(Held(call, guessed))
            elif not doubts.is_stutter(run, rewritten, calls):
                calls.append(rewritten)
    return calls, held
