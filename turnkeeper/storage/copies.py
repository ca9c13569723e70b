"""Reading a session out whole, and writing one in: the common ground of export, load and fork."""

from collections.abc import Iterable
from dataclasses import dataclass, field, replace

from turnkeeper.common.text import storable
from turnkeeper.errors import InvalidInput
from turnkeeper.results import Pending
from turnkeeper.storage.entries import MESSAGE_KINDS, Entry, transcript
from turnkeeper.storage.journal import Journal
from turnkeeper.storage.ledger import Ledger, Progress
from turnkeeper.storage.origins import mark_fork
from turnkeeper.storage.store import Store


@dataclass(frozen=True)
class SessionCopy:
    title: str
    created_at: float
    entries: list[Entry]
    pending: list[Pending] = field(default_factory=list)
    ledger: dict[str, Progress] = field(default_factory=dict)


def history(entries: Iterable[Entry]) -> list[Entry]:
    """The messages as they stand after any edits to the graph's state."""
    return transcript([entry for entry in entries if entry.kind in MESSAGE_KINDS])


def read_copy(store: Store, session_id: str, user_id: str, through_turn: int | None = None) -> SessionCopy:
    def read() -> SessionCopy:
        store.db.query(f"SELECT n FROM sessions WHERE id = ?{store.db.for_update}", [session_id])
        journal = store.journal(session_id, user_id)
        row = journal.session
        last = row.turns if through_turn is None else through_turn
        entries = sorted(journal.turns(0, last), key=lambda entry: entry.seq)
        if last < row.turns:
            return SessionCopy(row.title if last else "", row.created_at, entries)
        return SessionCopy(row.title, row.created_at, entries, row.waiting, Ledger(journal).read())

    store.catalog.owned(session_id, user_id)
    return store.db.atomic(read)


def fork_session(store: Store, source: str, target: str, user_id: str, through_turn: int | None = None) -> None:
    def write() -> None:
        copy = _without_approvals(read_copy(store, source, user_id, through_turn))
        mark_fork(store.db, source, write_copy(store, copy, target, user_id))

    store.db.atomic(write)


def _without_approvals(copy: SessionCopy) -> SessionCopy:
    """An approval stays in the session where it was given, or each fork could spend it again."""
    ask_again = {
        call_id: Progress(progress.attempts, asked=True)
        for call_id, progress in copy.ledger.items()
        if progress.granted and not progress.outcome
    }
    pending = [call for call in copy.pending if call.reason != "question" or call.id not in ask_again]
    return replace(copy, pending=pending, ledger=copy.ledger | ask_again)


def write_copy(store: Store, copy: SessionCopy, session_id: str, user_id: str) -> int:
    """Returns the new session's number."""
    messages = [entry for entry in copy.entries if entry.kind in MESSAGE_KINDS]
    last = next(reversed(history(messages)), Entry("assistant", 0))
    turns = max((entry.turn for entry in messages), default=0)

    def write() -> int:
        if not store.catalog.create(session_id, user_id):
            store.catalog.owned(session_id, user_id)
            raise InvalidInput(f"Session {session_id!r} already exists. Choose another id, or delete it first.")
        journal: Journal = store.journal(session_id, user_id)
        journal.insert(copy.entries)
        journal.set_pending(copy.pending)
        for call_id, progress in copy.ledger.items():
            Ledger(journal).restore(call_id, progress)
        store.db.query(
            "UPDATE sessions SET title = ?, created_at = ?, status = ?, turns = ?, open_turn = ?, "
            "last_seq = ?, message_seq = ?, summary_seq = ? WHERE n = ?",
            [
                storable(copy.title),
                copy.created_at,
                last.data.get("status", "answered") if last.is_answer else "unfinished",
                turns,
                last.turn or turns,
                max((entry.seq for entry in copy.entries), default=0),
                max((entry.seq for entry in messages), default=0),
                max((entry.seq for entry in copy.entries if entry.kind == "summary"), default=0),
                journal.session.n,
            ],
        )
        return journal.session.n

    return store.db.atomic(write)
