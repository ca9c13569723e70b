"""Taking the end of a conversation back, for a turn that is sent anew or a replay from a checkpoint.

Nothing is deleted. A note goes into the journal, and the entries and file versions that were replaced are marked with
that note's `seq`. Their turn numbers are then used again. The functions that write belong inside `journal.write`.
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from turnkeeper.common.caches import forget_messages
from turnkeeper.common.file import File
from turnkeeper.errors import InvalidInput
from turnkeeper.storage.catalog import SessionRow
from turnkeeper.storage.children import child_of, left_open
from turnkeeper.storage.database import Database
from turnkeeper.storage.edits import Editor
from turnkeeper.storage.entries import MESSAGE_KINDS, Data, Entry, by_turn, new_key, result_key, unanswered
from turnkeeper.storage.images import load_images
from turnkeeper.storage.journal import Journal, title_of
from turnkeeper.storage.ledger import Ledger, Progress
from turnkeeper.storage.search import SearchIndex

_CAUSE = "the turn was replaced"
_LAST_TURN = 2**31 - 1
_IS_SUMMARY = "kind = 'summary'"


def add_replaced(db: Database) -> None:
    db.query("ALTER TABLE journal ADD COLUMN replaced INTEGER NOT NULL DEFAULT 0")
    # Once the history's last turn is replaced: the seq of that turn's last message.
    db.query("ALTER TABLE histories ADD COLUMN ended_at INTEGER NOT NULL DEFAULT 0")


def was_replaced() -> InvalidInput:
    return InvalidInput("This message went when an earlier turn was replaced. To send it again, give it a new id.")


def as_before(journal: Journal, turn: int) -> SessionRow:
    """The session's row as it will be once that turn and the later ones are set aside."""
    kept = journal.summary()
    while kept and kept.turn >= turn and not _is_shared(kept):
        kept = journal.summary_before(kept.seq, as_of=_LAST_TURN)
    summary = kept.seq if kept else 0
    # No state is in step with a message_seq of -1, so the window is read from the journal.
    return replace(journal.session, turns=turn - 1, summary_seq=summary, status="answered", message_seq=-1, waiting=[])


def set_aside(journal: Journal, turn: int, after: int = 0) -> None:
    """Replace what this turn and the later ones hold, or only what came after the entry with that `seq`."""
    db, session = journal.db, journal.session.n
    _close_open_calls(journal, turn)
    entries = journal.turns(turn, _LAST_TURN)
    shared = [(session, entry.seq) for entry in entries if entry.seq > after and _is_shared(entry)]
    db.query_many("UPDATE journal SET turn = 1 WHERE session = ? AND seq = ?", shared)
    # The turn's earlier tries stay listed beside this one.
    gone = [e for e in entries if e.seq > after and not (_is_shared(e) or (e.turn == turn and "replaces" in e.data))]
    messages = [entry for entry in gone if entry.kind in MESSAGE_KINDS]
    if not messages:
        return
    sql = f"SELECT max(seq) FROM journal WHERE session = ? AND replaced = 0 AND turn < ? AND kind IN {MESSAGE_KINDS}"
    follows = after or db.query(sql, [session, turn])[0][0] or 0
    data = Data(node="begin", replaces=min(entry.seq for entry in gone), follows=follows)
    note = journal.append(Entry("note", turn, "An earlier try was replaced.", data))

    sql = "UPDATE journal SET replaced = ? WHERE session = ? AND seq = ?"
    db.query_many(sql, [(note.seq, session, entry.seq) for entry in gone])
    for message in messages:
        SearchIndex(db).forget(session, message.seq)
    journal.files.set_aside(turn, set(_keys(journal, [entry for entry in entries if entry.seq <= after])), note.seq)
    sql = "UPDATE histories SET ended_at = ? WHERE session = ? AND turn = ? AND ended_at = 0"
    db.query_many(sql, [(own[-1].seq, session, own[-1].turn) for own in by_turn(messages)])
    if messages[0].turn == 1 and messages[0].kind == "user" and not after:  # Unless the session was renamed.
        db.query("UPDATE sessions SET title = '' WHERE n = ? AND title = ?", [session, title_of(messages[0])])
    _recount(journal)


def return_to(journal: Journal, place: int) -> None:
    """End the conversation at the message with this `seq`, on whichever branch that is. Its results stay with it."""
    last = journal.at_places([place]).get(place, Entry("assistant", 0))
    if last.replaced:
        note = journal.at_places([last.replaced])[last.replaced]
        return_to(journal, note.data["follows"])
        _bring_back(journal, note)
    later = (e for e in journal.turns(last.turn, _LAST_TURN) if e.kind in MESSAGE_KINDS and e.seq > place)
    for entry in later:
        if entry.kind != "tool" and "order" not in entry.data:
            set_aside(journal, entry.turn, place if entry.turn == last.turn else 0)
            return
        place = entry.seq if entry.kind == "tool" else place


def keep_interrupted(journal: Journal, text: str, follows: int) -> None:
    """Keep what the user has read of a reply that was stopped, unless another message has followed that one since."""
    sql = "SELECT open_turn FROM sessions WHERE n = ? AND message_seq = ? AND status = 'unfinished'"
    for (turn,) in journal.db.query(sql, [journal.session.n, follows]):
        journal.append(Entry("assistant", turn, text, {"status": "unfinished"}, new_key()))


def sent_with(journal: Journal, messages: Sequence[Entry]) -> list[File]:
    """The files that the user attached to these messages. One with a source was made from a message's own text."""
    versions = (journal.files.find(*file) for message in messages for file in message.data.get("files", ()))
    return [journal.files.read(version) for version in versions if version and not version.source]


def said_in(journal: Journal, turn: int) -> Entry:
    """What the user sent in a turn, as one message that can be sent again."""
    said = [entry for entry in journal.turns(turn, turn, messages_only=True) if entry.kind == "user"]
    images = load_images(journal.db, journal.session.n, list(dict.fromkeys(each for e in said for each in e.images)))
    files = {file.name: File(file.name, file.data, text=file.text) for file in sent_with(journal, said)}
    text = "\n\n".join(entry.text for entry in said if entry.text)
    is_event = bool(said) and all("event" in entry.data for entry in said)
    return Entry("user", 0, text, Data(event=True) if is_event else Data(), sent=tuple(files.values())).with_images(
        images
    )


def with_replaced(journal: Journal, entries: Sequence[Entry]) -> Iterator[Entry]:
    """These entries, each note preceded by all that it stands for."""
    waiting = list(reversed(entries))
    opened: set[int] = set()
    while waiting:
        if (entry := waiting.pop()).seq in opened or not (inner := journal.replaced_by(entry)):
            yield entry
        else:
            opened.add(entry.seq)
            waiting += [entry, *reversed(inner)]


def _is_shared(entry: Entry) -> bool:
    """It serves every turn: a text that requests refer to, or the summary that came with a loaded history."""
    return entry.kind == "text" or (entry.kind == "summary" and not entry.data["through"])


def _keys(journal: Journal, entries: Sequence[Entry]) -> Iterator[str]:
    """Of these entries, and of those of the sub-agents that they delegated to."""
    for entry in entries:
        yield entry.key or ""
        if "delegated" in entry.data and (child := child_of(journal, entry.data["delegated"])):
            yield from _keys(child, child.turns(0, _LAST_TURN))


def _close_open_calls(journal: Journal, first_turn: int) -> None:
    ledger = Ledger(journal)
    rows = ledger.read()
    for turn, call in unanswered(journal.turns(first_turn, _LAST_TURN, messages_only=True)):
        outcome = left_open(journal, call, rows.get(call.id, Progress()), _CAUSE)
        ledger.close(call.id)
        result = Entry("tool", turn, outcome.text, Data(name=call.name, status=outcome.status), result_key(call.id))
        journal.append(result, any_turn=True)


def _bring_back(journal: Journal, note: Entry) -> None:
    db, session = journal.db, journal.session
    entries = [replace(entry, replaced=0) for entry in journal.replaced_by(note)]
    sql = "UPDATE histories SET ended_at = 0 WHERE session = ? AND ended_at = ?"
    db.query_many(sql, [(session.n, entry.seq) for entry in entries])
    db.query("UPDATE journal SET replaced = 0 WHERE session = ? AND replaced = ?", [session.n, note.seq])
    db.query("DELETE FROM journal WHERE session = ? AND seq = ?", [session.n, note.seq])
    SearchIndex(db).add(session.user_id, session.n, entries)
    journal.files.bring_back(note.seq)
    if entries[0].kind == "user":
        db.query("UPDATE sessions SET title = ? WHERE n = ? AND title = ''", [title_of(entries[0]), session.n])
    _recount(journal)


def _recount(journal: Journal) -> None:
    """Have the session's row describe the entries that are left."""
    highest = "coalesce((SELECT max({}) FROM journal WHERE session = sessions.n AND replaced = 0 AND {}), 0)"
    is_message = f"kind IN {MESSAGE_KINDS}"
    ((turns, message_seq, summary_seq),) = journal.db.query(
        f"UPDATE sessions SET turns = {highest.format('turn', is_message)}, "
        f"message_seq = {highest.format('seq', is_message)}, summary_seq = {highest.format('seq', _IS_SUMMARY)} "
        "WHERE n = ? RETURNING turns, message_seq, summary_seq",
        [journal.session.n],
    )
    journal.session = replace(journal.session, turns=turns, message_seq=message_seq, summary_seq=summary_seq)
    Editor(journal).reopen()
    forget_messages()
