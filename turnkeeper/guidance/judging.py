"""What becomes of each call in a plan."""

from functools import partial

from turnkeeper.exchange import ToolCall
from turnkeeper.guidance import doubts, schemas, sources
from turnkeeper.guidance.arguments import rewrite_without
from turnkeeper.guidance.inputs import Round
from turnkeeper.guidance.plan import Plan
from turnkeeper.guidance.replies import UnconfirmedCall


def judge(round_: Round, plan: Plan) -> tuple[list[ToolCall], list[UnconfirmedCall]]:
    """The calls that go ahead, and those that wait for the user. The trace gets the reason for each that does not."""
    calls: list[ToolCall] = []
    unconfirmed: list[UnconfirmedCall] = []
    for proposal in plan.proposals:
        call, tool = proposal.call, round_.toolset.tools[proposal.call.name]
        note = partial(round_.note, chance=proposal.chance, certainty=proposal.certainty, values=proposal.values)
        new = sources.values_not_in_conversation(round_, call)
        unsourced = {name: proposal.values.get(name, 1) for name in new if not sources.is_composed(call.args[name])}
        guessed = [name for name, odds in unsourced.items() if doubts.is_guess(tool, name, call.args[name], odds)]
        worked_out = [odds for name, odds in unsourced.items() if name not in guessed]
        lacking = [name for name in schemas.required(tool.spec) if name not in call.args or name in guessed]
        reads = (each.name != call.name and not round_.toolset.tools[each.name].side_effects for each in calls)
        if doubts.is_repeated_call(round_, call, calls):
            note(f"Left out {call.name}: this turn has made that very call.")
        elif doubts.is_unrequested(round_, proposal, plan, bool(lacking)):
            note(f"Left out {call.name}: by the model's own account, the message does not ask for it.")
        elif lacking:
            note(f"Held back {call.name}: the conversation does not give {', '.join(lacking)}.", waits=call.name)
            unconfirmed.append(UnconfirmedCall(call, lacking))
        elif len(new) > len(unsourced) and any(reads):
            note(f"Held back {call.name}: it was composed before the results of the calls ahead.", waits=call.name)
        elif tool.side_effects and not doubts.is_wanted(round_, proposal, plan, worked_out):
            note(f"Held back {call.name}: the model is not sure that the user wants it.", waits=call.name, unsure=True)
            unconfirmed.append(UnconfirmedCall(call, []))
        elif not guessed:
            calls.append(call)
        else:
            note(f"Asking for {call.name} again, without a guess at {', '.join(guessed)}.")
            if not (rewritten := rewrite_without(round_, call, guessed)):
                unconfirmed.append(UnconfirmedCall(call, guessed))
            elif not doubts.is_repeated_call(round_, rewritten, calls):
                calls.append(rewritten)
    return calls, unconfirmed


def waiting_tools(round_: Round, turn: int) -> list[str]:
    """Those that were held back in that turn and not called later in it.

    A call that was held back for low confidence is not carried into the next turn.
    """
    waiting: list[str] = []
    for entry in round_.entries_of(turn):
        if entry.kind == "note" and "waits" in entry.data and (turn == round_.turn or "unsure" not in entry.data):
            waiting.append(entry.data["waits"])
        elif entry.kind == "assistant":
            waiting = [name for name in waiting if all(call.name != name for call in entry.calls)]
    return [name for name in dict.fromkeys(waiting) if name in round_.offered.tools]
