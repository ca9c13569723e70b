"""Reading a session out whole, and writing one in: the common ground of export, load and fork."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from turnkeeper.common.images import ImageFile
from turnkeeper.common.text import storable
from turnkeeper.errors import InvalidInput
from turnkeeper.exchange import Image
from turnkeeper.storage.children import child_of, left_open, open_child
from turnkeeper.storage.entries import MESSAGE_KINDS, Entry, transcript, unanswered
from turnkeeper.storage.files import FileCopies
from turnkeeper.storage.images import keep_images, load_images
from turnkeeper.storage.inbox import Inbox
from turnkeeper.storage.journal import Journal
from turnkeeper.storage.ledger import Ledger, Progress
from turnkeeper.storage.origins import mark_fork
from turnkeeper.storage.replaced import with_replaced
from turnkeeper.storage.store import Store

_FORKED = "this conversation was copied, and the call stayed with the original, where it may yet be made"


@dataclass(frozen=True)
class SessionCopy:
    title: str
    created_at: float
    entries: list[Entry]
    ledger: dict[str, Progress] = field(default_factory=dict)
    children: dict[str, "SessionCopy"] = field(default_factory=dict)
    """The sessions of sub-agents, by the id of the call that each worked for."""
    images: list[ImageFile] = field(default_factory=list)
    files: FileCopies = field(default_factory=FileCopies)
    events: list[Entry] = field(default_factory=list)
    """Those that no turn has taken. They stay the original's to take, and are paused in a copy."""
    metadata: str = "{}"


def images_of(copy: SessionCopy) -> list[Image]:
    """Each image that a message or an open call's result refers to, once."""
    outcomes = (progress.outcome for progress in copy.ledger.values() if progress.outcome)
    held = [entry.images for entry in copy.entries if entry.kind in MESSAGE_KINDS] + [each.images for each in outcomes]
    return list(dict.fromkeys(image for images in held for image in images))


def history(entries: Iterable[Entry]) -> list[Entry]:
    """The messages as they stand after any edits to the graph's state."""
    return transcript([entry for entry in entries if entry.kind in MESSAGE_KINDS])


def read_copy(store: Store, session_id: str, user_id: str, through_turn: int | None = None) -> SessionCopy:
    def read() -> SessionCopy:
        store.db.query(f"SELECT n FROM sessions WHERE id = ?{store.db.for_update}", [session_id])
        return _read(store.journal(session_id, user_id), through_turn)

    store.catalog.owned(session_id, user_id)
    return store.db.atomic(read)


def _read(journal: Journal, through_turn: int | None = None) -> SessionCopy:
    row = journal.session
    last = row.turns if through_turn is None else through_turn
    entries = sorted(with_replaced(journal, journal.turns(0, last)), key=lambda entry: entry.seq)
    delegated = (entry.data["delegated"] for entry in entries if entry.kind == "note" and "delegated" in entry.data)
    children = {call_id: _read(child) for call_id in delegated if (child := child_of(journal, call_id))}
    if last < row.turns:
        copy = SessionCopy(row.title if last else "", row.created_at, entries, children=children)
    else:
        copy = SessionCopy(row.title, row.created_at, entries, Ledger(journal).read(), children)
    notes = {entry.seq for entry in entries if "replaces" in entry.data}
    items = Inbox(journal.db, journal.now).listed(row.n) if through_turn is None else []
    events = [Entry("user", 0, item.text or "", key=item.key, at=item.at) for item in items if item.is_event]
    files = journal.files.copies(last, notes, last == row.turns) if row.parent is None else FileCopies()
    return replace(
        copy, images=load_images(journal.db, row.n, images_of(copy)), files=files, events=events, metadata=row.metadata
    )


def fork_session(
    store: Store,
    source: str,
    target: str,
    user_id: str,
    through_turn: int | None = None,
    is_harmless: Callable[[str], bool] = lambda tool: False,
) -> None:
    """An open call stays with the original, unless its tool is known to be harmless. Else both could make it."""

    def write() -> None:
        copy = read_copy(store, source, user_id, through_turn)
        mark_fork(store.db, source, write_copy(store, copy, target, user_id))
        journal = store.journal(target, user_id)
        for _, call in unanswered(history(copy.entries)):
            if not is_harmless(call.name):
                outcome = left_open(journal, call, copy.ledger.get(call.id, Progress()), _FORKED)
                Ledger(journal).settle(call, outcome)

    store.db.atomic(write)


def write_copy(store: Store, copy: SessionCopy, session_id: str, user_id: str) -> int:
    """Returns the new session's number."""

    def write() -> int:
        if not store.catalog.create(session_id, user_id):
            store.catalog.owned(session_id, user_id)
            raise InvalidInput(f"Session {session_id!r} already exists. Choose another id, or delete it first.")
        journal = store.journal(session_id, user_id)
        _fill(journal, copy)
        return journal.session.n

    return store.db.atomic(write)


def _fill(journal: Journal, copy: SessionCopy) -> None:
    standing = [entry for entry in copy.entries if not entry.replaced]
    messages = [entry for entry in standing if entry.kind in MESSAGE_KINDS]
    last = next(reversed(history(messages)), Entry("assistant", 0))
    turns = max((entry.turn for entry in messages), default=0)

    journal.insert(copy.entries)
    keep_images(journal.db, journal.session.n, copy.images)
    journal.files.restore(copy.files)
    for event in copy.events:
        Inbox(journal.db, journal.now).add_paused(journal.session.n, event)
    for _, call in unanswered(history(messages)):
        if call.id in copy.ledger:
            Ledger(journal).restore(call, copy.ledger[call.id])
    journal.db.query(
        "UPDATE sessions SET title = ?, metadata = ?, created_at = ?, status = ?, turns = ?, open_turn = ?, "
        "last_seq = ?, message_seq = ?, summary_seq = ? WHERE n = ?",
        [
            storable(copy.title),
            copy.metadata,
            copy.created_at,
            last.data.get("status", "answered") if last.is_answer else "unfinished",
            turns,
            last.turn or turns,
            max((entry.seq for entry in copy.entries), default=0),
            max((entry.seq for entry in messages), default=0),
            max((entry.seq for entry in standing if entry.kind == "summary"), default=0),
            journal.session.n,
        ],
    )
    for call_id, child in copy.children.items():
        _fill(open_child(journal, call_id), child)
