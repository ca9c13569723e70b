"""One guided round: the model plans, each call is judged, and what passes runs or a reply is written."""

from turnkeeper.exchange import RawReply, ToolCall
from turnkeeper.guidance import doubts, prompts, schemas
from turnkeeper.guidance.arguments import as_reply, rewrite_without
from turnkeeper.guidance.guided_request import Refused, ask_guided
from turnkeeper.guidance.plan import Proposal, read_plan
from turnkeeper.guidance.replies import Held, is_prose, write_answer, write_question
from turnkeeper.repair import read_reply
from turnkeeper.runtime.prompting import offered_tools
from turnkeeper.runtime.run import Run


def guided_round(run: Run) -> RawReply:
    """Calls for `validate` to check, or the reply."""
    try:
        return _round(run)
    except Refused as refused:
        return refused.reply


def _round(run: Run) -> RawReply:
    tools, has_results = offered_tools(run).specs, run.open_turn[-1].kind == "tool"
    if not tools:
        return write_answer(run)
    schema = schemas.plan_schema(tools, prompts.way_out(tools))
    reply = ask_guided(run, "plan", prompts.PLAN_AGAIN if has_results else prompts.PLAN, schema=schema, logprobs=True)
    plan = read_plan(reply, tools)
    if plan is None:  # The reply was cut off, or the server ignores schemas.
        if "{" not in reply.text and is_prose(run, reply):
            return reply
        written = [call for call in read_reply(reply, tools).calls if call.name in run.toolset.tools]
        if not written or reply.finish_reason == "length":
            run.note("The plan could not be read, so nothing runs.")
            return write_answer(run, prompts.NOTHING_DONE)
        plan = [Proposal(ToolCall("", call.name, call.args)) for call in written]
    calls, held = _judge(run, plan)
    if calls:
        return as_reply(calls)
    if held and not has_results:
        return write_question(run, held[0])
    return write_answer(run, prompts.not_done([each.call.name for each in held]) if held else "")


def _judge(run: Run, plan: list[Proposal]) -> tuple[list[ToolCall], list[Held]]:
    calls: list[ToolCall] = []
    held: list[Held] = []
    for proposal in plan:
        call, odds = proposal.call, {"certainty": proposal.certainty, "values": proposal.values}
        if doubts.is_stutter(run, call, calls):
            run.note(f"Left out {call.name}: this turn has made that very call.")
            continue
        guessed = doubts.guessed_values(run, proposal)
        needed = schemas.required(run.toolset.tools[call.name].spec)
        if lacking := [name for name in needed if name not in call.args or name in guessed]:
            run.note(f"Held back {call.name}: the conversation does not give {', '.join(lacking)}.", **odds)
            held.append(Held(call, lacking))
        elif not doubts.is_wanted(run, proposal):
            run.note(f"Held back {call.name}: the model is not sure that the user wants it.", **odds)
            held.append(Held(call, []))
        elif not guessed:
            calls.append(call)
        else:
            run.note(f"Asking for {call.name} again, without a guess at {', '.join(guessed)}.", **odds)
            if rewritten := rewrite_without(run, call, guessed):
                calls.append(rewritten)
            else:
                held.append(Held(call, guessed))
    return calls, held
