"""While a call is an approver's to decide, nothing that the session's user sends may close or change it."""

from collections.abc import Iterable, Mapping, Sequence

from turnkeeper.results import Pending
from turnkeeper.runtime.run import Run
from turnkeeper.sessions.delegations import open_children
from turnkeeper.storage.entries import Entry, unanswered
from turnkeeper.storage.journal import Journal
from turnkeeper.storage.ledger import Ledger
from turnkeeper.tooling.decisions import Decision
from turnkeeper.tooling.tool import Tool

NOT_TAKEN = "Your message was not passed on"


def is_held(run: Run) -> bool:
    """From when an approver is asked until the call has its outcome."""
    return _holds(run.journal, run.setup.toolbox.tools)


def _holds(journal: Journal, tools: Mapping[str, Tool]) -> bool:
    session = journal.session
    if session.status != "unfinished":
        return False
    if any(call.approver for call in session.waiting):
        return True
    asked = {call_id for call_id, progress in Ledger(journal).read().items() if progress.asked and not progress.outcome}
    turn = journal.turns(session.turns, session.turns, messages_only=True) if asked else []
    if any(call.id in asked and call.name in tools and tools[call.name].approver for _, call in unanswered(turn)):
        return True
    return any(_holds(child, own) for _, child, own in open_children(journal, tools))


def approver_of(run: Run, name: str) -> str | None:
    tool = run.setup.toolbox.tools.get(name)
    return tool.approver if tool else None


def as_signed(run: Run, decisions: Iterable[Decision]) -> list[Decision]:
    """Only the application may say who decided. A user who is signed in to a LangGraph server decides as themself."""
    return [each.model_copy(update={"by": None}) if run.signed_in else each for each in decisions]


def turn_away(run: Run, what: str) -> None:
    text = f"{what} was not taken: a call is an approver's to decide, and stays as it is."
    run.journal.record(Entry("note", run.journal.session.turns, text, {"node": "begin"}))


def still_waiting(pending: Sequence[Pending]) -> str:
    """The reply to a message that was turned away."""
    theirs = [call for call in pending if call.approver] or pending
    return f"{' '.join(call.description for call in theirs)} {NOT_TAKEN}: send it again once that is settled."
