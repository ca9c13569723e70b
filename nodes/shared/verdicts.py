"""What follows from a valid decision on a call, and recording it."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass, replace

from turnkeeper.calls.decisions import Action, Decision, edited_call, keeps_values
from turnkeeper.calls.planning import card_for, declined, shown_arguments
from turnkeeper.exchange import ToolCall
from turnkeeper.nodes.shared.approvers import decisions_on, owner_of
from turnkeeper.nodes.shared.open_calls import recorded_message
from turnkeeper.nodes.shared.run import Run, needs_approval
from turnkeeper.storage.cards import Card, Waiting, read_approved
from turnkeeper.storage.entries import Data, Entry, drop_empty, entry_data
from turnkeeper.storage.ledger import EXPIRED, Outcome, Progress

_POLL_SECONDS = 0.05


@dataclass(frozen=True)
class Verdict:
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


def verdict_on(run: Run, waiting: Waiting, decision: Decision, *, screened: bool) -> Verdict:
    owner, card = owner_of(run, waiting), waiting.card
    call = next(call for call in recorded_message(owner).calls if call.id == waiting.call_id)
    if decision.message and not screened:
        decision = decision.model_copy(update={"message": run.hooks.past("user", decision.message)})
    verdict = Verdict(owner, waiting, decision, call, card)
    if decision.type in ("approve", "edit") and card.has_expired(run.journal.now()):
        return replace(verdict, decision=decision.model_copy(update={"edited_action": None}), outcome=EXPIRED)
    if decision.edited_action:
        return _edited(verdict, decision.edited_action)
    if decision.type == "approve":
        return verdict
    approver = None if decision.type == "withdraw" else card.approver
    return replace(verdict, outcome=declined(decision.message, card.attempts, approver))


def _edited(verdict: Verdict, action: Action) -> Verdict:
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


def await_last_attempt(verdict: Verdict) -> None:
    """A repeat was approved while the call still runs, so give that run its time limit once more."""
    owner, card = verdict.owner, verdict.waiting.card
    if verdict.outcome or not verdict.waiting.last_attempt:
        return
    limit = owner.toolset.decidable[card.name].policy.get("timeout", owner.settings.tool_timeout)
    deadline = time.monotonic() + (limit or math.inf)
    while owner.ledger.is_running(verdict.call.id, card.attempts) and time.monotonic() < deadline:
        owner.caller.check()
        time.sleep(_POLL_SECONDS)


def record_verdict(verdict: Verdict) -> None:
    """Call inside the `journal.write` of the session that the user talks to, whose holder holds its sub-agents' too."""
    owner, call = verdict.owner, verdict.call
    message, ledger = recorded_message(owner), owner.ledger
    owner.journal.append(Entry("approval", message.turn, data=_details(verdict, message)))
    still_runs = ledger.is_running(call.id, verdict.card.attempts)  # Before the outcome, which a run writes as it ends.
    if ledger.read().get(call.id, Progress()).outcome:  # A late result has arrived, so the decision changes nothing.
        ledger.withdraw_card(call.id)
        return
    if verdict.decision.edited_action:
        owner.journal.amend_calls(message, [call if each.id == call.id else each for each in message.calls])
        if "on_call" in owner.hooks:
            ledger.mark_screened(call)
    if verdict.outcome:
        ledger.settle(call, verdict.outcome)
    elif verdict.ask_again or still_runs:
        ledger.ask(call, verdict.card)
    else:
        ledger.grant(call, verdict.card, owner.settings.lease_seconds)


def _details(verdict: Verdict, message: Entry) -> Data:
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


def withdraw_approved(run: Run, decisions: Sequence[Decision]) -> list[Decision]:
    """Take back the approved calls that these decisions withdraw, and return the other decisions.

    Such a call is in no interrupt. The turn stays paused for the call that kept it from starting.
    """
    withdrawals = {each.call_id: each for each in decisions if each.type == "withdraw" and each.call_id}
    verdicts = []
    for card in read_approved(run.journal.db, run.journal.session.n) if withdrawals else ():
        if decision := withdrawals.get(card.id) or withdrawals.get(card.address):
            named = decision.model_copy(update={"call_id": card.id})
            verdicts.append(verdict_on(run, *decisions_on(run, [named], [card])[0], screened=False))
            decisions = [each for each in decisions if each is not decision]
    if verdicts:
        run.journal.write(lambda: list(map(record_verdict, verdicts)))
    return list(decisions)
