"""While a call is an approver's to decide, nothing that the session's user sends may close or change it."""

from collections.abc import Sequence

from turnkeeper.results import Pending
from turnkeeper.runtime.run import Run
from turnkeeper.storage.entries import Entry, unanswered

NOT_TAKEN = "Your message was not passed on"


def is_held(run: Run) -> bool:
    """From when an approver is asked until the call has its outcome."""
    session = run.journal.session
    if session.status != "unfinished":
        return False
    if any(call.approver for call in session.waiting):
        return True
    asked = {call_id for call_id, progress in run.ledger.read().items() if progress.asked and not progress.outcome}
    turn = run.journal.turns(session.turns, session.turns, messages_only=True) if asked else []
    return any(call.id in asked and approver_of(run, call.name) for _, call in unanswered(turn))


def approver_of(run: Run, name: str) -> str | None:
    tool = run.setup.toolbox.tools.get(name)
    return tool.approver if tool else None


def turn_away(run: Run, what: str) -> None:
    text = f"{what} was not taken: a call is an approver's to decide, and stays as it is."
    run.journal.record(Entry("note", run.journal.session.turns, text, {"node": "begin"}))


def still_waiting(pending: Sequence[Pending]) -> str:
    """The reply to a message that was turned away."""
    theirs = [call for call in pending if call.approver] or pending
    return f"{' '.join(call.description for call in theirs)} {NOT_TAKEN}: send it again once that is settled."
