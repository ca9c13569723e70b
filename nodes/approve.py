"""Pause until the user or an approver has decided on their calls. Every decision comes through this `interrupt`."""

from dataclasses import dataclass, replace
from typing import Annotated

from langgraph.types import interrupt
from pydantic import AfterValidator

from turnkeeper.calls.decisions import Action, Decision, Decisions, approval_request, edited_call, keeps_values
from turnkeeper.calls.planning import card_for, declined, shown_arguments
from turnkeeper.exchange import ToolCall
from turnkeeper.nodes.shared.approvers import decisions_on, owner_of, waiting_calls
from turnkeeper.nodes.shared.model_request import needs_guidance
from turnkeeper.nodes.shared.open_calls import recorded_message
from turnkeeper.nodes.shared.options import checked_rounds
from turnkeeper.nodes.shared.run import Run, needs_approval
from turnkeeper.nodes.shared.state import Update
from turnkeeper.storage.cards import Card, Waiting
from turnkeeper.storage.entries import Data, Entry, drop_empty, entry_data
from turnkeeper.storage.ledger import Outcome, Progress


@dataclass(frozen=True)
class _Verdict:
    """A valid decision, and all that follows from it."""

    owner: Run
    """Of the session that made the call, which may be a sub-agent's."""
    waiting: Waiting
    decision: Decision
    call: ToolCall
    """After any edit, as is `card`."""
    card: Card
    outcome: Outcome | None = None
    """Set if the call is not to run."""
    ask_again: bool = False


def approve(run: Run) -> Update:
    # The state only says which cards this step was reached for, so a replay cannot spend a decision on a later one.
    waiting = [each for each in waiting_calls(run) if each.id in run.progress.asking and not each.cut_off]
    if waiting and waiting[0].card.reason == "question":  # A sub-agent's. A tool of this agent asks from `tools`.
        return run.update(asking=[], answer=[waiting[0].id, interrupt(waiting[0].card.question)])
    if waiting:
        # All that can fail is part of the schema: a value that `interrupt` has returned is replayed even if it was bad.
        check = AfterValidator(
            lambda given: [_verdict(run, *each) for each in decisions_on(run, given.decisions, waiting)]
        )
        schema: type = Annotated[Decisions, check]  # type: ignore[assignment]
        verdicts = interrupt(approval_request(waiting, run.toolset.decidable), response_schema=schema)
        run.journal.write(lambda: list(map(_record, verdicts)))
    # After a pause the first model gets another try, and whoever resumes may have given other options.
    rounds = checked_rounds(run.option("max_rounds") or None)
    guided = needs_guidance(run.after(run.update(fallback=0)) if run.progress.fallback else run)
    return run.update(_with_edits(run), asking=[], fallback=0, max_rounds=rounds, guided=guided)


def _verdict(run: Run, waiting: Waiting, decision: Decision) -> _Verdict:
    owner, card = owner_of(run, waiting), waiting.card
    call = next(call for call in recorded_message(owner).calls if call.id == waiting.call_id)
    if run.is_subgraph and decision.message:  # The larger graph was resumed, so no hook has seen it yet.
        decision = decision.model_copy(update={"message": run.hooks.past("user", decision.message)})
    verdict = _Verdict(owner, waiting, decision, call, card)
    if decision.edited_action:
        return _edited(verdict, decision.edited_action)
    if decision.type == "approve":
        return verdict
    approver = None if decision.type == "withdraw" else card.approver
    return replace(verdict, outcome=declined(decision.message, card.attempts, approver))


def _edited(verdict: _Verdict, action: Action) -> _Verdict:
    """Someone who edits a call has approved what they typed: not another tool's risks, nor a validator's changes."""
    owner, card = verdict.owner, verdict.card
    tool, typed = owner.toolset.decidable[action.name], edited_call(verdict.call, card, action)
    ((call, outcome),) = owner.hooks.calls([typed], {tool.name: tool})
    other_risk = tool.name != card.name and needs_approval(owner, tool, call.args)
    return replace(
        verdict,
        decision=verdict.decision.model_copy(update={"edited_action": Action(name=call.name, args=call.args)}),
        call=call,
        card=card_for(call, tool, Progress(card.attempts, cards=card.number), card.position),
        outcome=outcome,
        ask_again=other_risk or not keeps_values(action.args, shown_arguments(tool, typed.args)),
    )


def _record(verdict: _Verdict) -> None:
    """Call inside the `journal.write` of the session that the user talks to, whose holder holds its sub-agents' too."""
    owner, call = verdict.owner, verdict.call
    message, ledger = recorded_message(owner), owner.ledger
    owner.journal.append(Entry("approval", message.turn, data=_details(verdict, message)))
    if ledger.read().get(call.id, Progress()).outcome:  # A late result has arrived, so the decision changes nothing.
        ledger.withdraw_card(call.id)
        return
    if verdict.decision.edited_action:
        owner.journal.amend_calls(message, [call if each.id == call.id else each for each in message.calls])
        if "on_call" in owner.hooks:
            ledger.mark_screened(call)
    if verdict.outcome:
        ledger.settle(call, verdict.outcome)
    elif verdict.ask_again:
        ledger.ask(call, verdict.card)
    else:
        ledger.grant(call, verdict.card, owner.settings.lease_seconds)


def _details(verdict: _Verdict, message: Entry) -> Data:
    """For the trace: the call as the model wrote it, what was shown if that differs, and the decision."""
    pending = verdict.waiting.pending
    made = next(call for call in message.calls if call.id == verdict.call.id)
    call = vars(made) | {name: getattr(pending, name) for name in ("reason", "description", "attempts", "question")}
    decision = verdict.decision.model_dump(exclude_none=True, exclude={"call_id", "args"})
    data: Data = {
        "call": call | drop_empty({"approver": pending.approver}),
        "decision": decision | ({"type": "reject", "withdrawn": True} if decision["type"] == "withdraw" else {}),
    }
    return data | entry_data({"shown": pending.args != made.args and pending.args})


def _with_edits(run: Run) -> list[Entry]:
    """The round's message, if the journal has other calls in it than the state."""
    asked = next((entry for entry in reversed(run.window) if entry.calls), None)
    stored = asked and run.journal.find(asked.key or "")
    if not asked or not stored:
        return []
    live = {call.id for call in asked.calls}  # Not those that an edit of the state has dropped.
    calls = [call for call in stored.calls if call.id in live]
    return [] if calls == asked.calls else [stored.with_calls(calls)]
