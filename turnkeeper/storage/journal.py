"""One session's record, from which everything else about it can be rebuilt."""

import hashlib
import json
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from turnkeeper.common.text import one_line, storable, to_json
from turnkeeper.exchange import ToolCall
from turnkeeper.storage.catalog import SessionRow
from turnkeeper.storage.database import Database, T, marks
from turnkeeper.storage.entries import MESSAGE_KINDS, Data, Entry, transcript
from turnkeeper.storage.files import FileStore, files_of
from turnkeeper.storage.images import keep_images
from turnkeeper.storage.leases import fence, lost_race
from turnkeeper.storage.search import SearchIndex

TITLE_CHARS = 80
_BATCH = 500
_WHOSE = {"user": "a user's message", "assistant": "an assistant's message", "tool": "a tool's result"}
_SELECT = """SELECT kind, turn,
    coalesce(text, (SELECT text FROM journal following
                    WHERE following.session = journal.session AND following.seq = journal.seq + 1)),
    data, key, seq, at, replaced FROM journal WHERE session = ?"""


class Journal:
    def __init__(self, db: Database, session: SessionRow, now: Callable[[], float], token: str | None) -> None:
        self.db = db
        self.session = session
        self.now = now
        self._token = token
        self._quoted: dict[tuple[str | None, str], Entry | None] = {}

    @property
    def files(self) -> FileStore:
        return files_of(self.db, self.session.n, self.session.parent)

    def write(self, work: Callable[[], T], *, synced: bool = False) -> T:
        """Run `work` in one transaction, if this writer still has the session. All changes go through it."""

        def fenced() -> T:
            fence(self.db, self.session.id, self._token)
            return work()

        return self.db.atomic(fenced, synced=synced)

    def append(self, entry: Entry, *, any_turn: bool = False) -> Entry:
        """A message joins only the open turn, unless `any_turn`; a user's message opens one."""
        if entry.key is not None and (existing := self.find(entry.key)):
            return existing
        at, text = entry.at or self.now(), storable(entry.text)
        changes, values = _session_changes(entry, any_turn)
        sql = (
            f"UPDATE sessions SET last_seq = last_seq + 1, used_at = ?{changes} "
            "WHERE n = ? RETURNING last_seq, open_turn"
        )
        rows = self.db.query(sql, [self.now(), *values, self.session.n])
        if not rows or (entry.kind in MESSAGE_KINDS and not any_turn and rows[0][1] != entry.turn):
            raise lost_race(self.session.id)
        seq = rows[0][0]
        if text and entry.kind in ("assistant", "summary"):
            self.db.query(
                "UPDATE journal SET text = NULL WHERE session = ? AND seq = ? AND kind = 'model' AND text = ?",
                [self.session.n, seq - 1, text],
            )
        stored = replace(entry, text=text, seq=seq, at=at)
        self.insert([stored])
        return stored

    def record(self, entry: Entry) -> Entry:
        """Append one entry in a transaction of its own."""
        return self.write(lambda: self.append(entry))

    def insert(self, entries: Sequence[Entry]) -> None:
        """Add entries that already have their places."""
        self.db.query_many(
            "INSERT INTO journal (session, seq, turn, kind, key, at, text, data, replaced) "
            "VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
            [
                (
                    self.session.n,
                    e.seq,
                    e.turn,
                    e.kind,
                    e.key,
                    e.at,
                    storable(e.text),
                    storable(to_json(e.data)),
                    e.replaced,
                )
                for e in entries
            ],
        )
        keep_images(self.db, self.session.n, (file for entry in entries for file in entry.files))
        if self.session.parent is None:  # A sub-agent's work is found only through the result that it gave.
            SearchIndex(self.db).add(self.session.user_id, self.session.n, entries)

    def intern(self, text: str, turn: int) -> int:
        """Store a text that many requests share, once, and return its place."""
        key = text_key(text)
        rows = self.db.query("SELECT seq FROM journal WHERE session = ? AND key = ?", [self.session.n, key])
        return int(rows[0][0]) if rows else self.append(Entry("text", turn, text, key=key)).seq

    def amend_calls(self, message: Entry, calls: Sequence[ToolCall]) -> Entry:
        """After a decision that edits a call, the history holds the call that runs."""
        amended = message.with_calls(calls)
        sql = "UPDATE journal SET data = ? WHERE session = ? AND seq = ?"
        self.db.query(sql, [storable(to_json(amended.data)), self.session.n, message.seq])
        return amended

    def note_edit(self, edit: str, message: Entry, before: str | None = None) -> None:
        """Say in the trace that a message was added, replaced or removed through the graph's state."""
        data = Data(node="state", edit=edit, message=message.key or "")
        if before is not None:
            data["before"] = before
        self.append(Entry("note", message.turn, f"An edit of the state {edit} {_WHOSE[message.kind]}.", data))

    def find(self, key: str) -> Entry | None:
        return next(iter(self._select("key = ?", [key])), None)

    def standing_for(self, message: Entry) -> Entry | None:
        """A user's message or, if its turn was sent anew, the one in its place. None if there is no such one."""
        if not message.replaced:
            return message
        note = self.at_places([message.replaced]).get(message.replaced)
        in_place = note and not note.replaced and note.turn == message.turn
        return next(iter(self.turns(message.turn, message.turn, messages_only=True)), None) if in_place else None

    def replaced_by(self, note: Entry) -> list[Entry]:
        """The entries that a note stands for. Any other entry stands for none."""
        if note.kind != "note" or "replaces" not in note.data:
            return []
        where = "seq >= ? AND seq < ? AND replaced = ? ORDER BY turn, seq"
        return self._select(where, [note.data["replaces"], note.seq, note.seq])

    def at_places(self, places: Sequence[int]) -> dict[int, Entry]:
        """Entries as past requests saw them, before any edit."""
        batches = (places[start : start + _BATCH] for start in range(0, len(places), _BATCH))
        entries = (entry for batch in batches for entry in self._select(f"seq IN ({marks(batch)})", batch))
        return {entry.seq: entry.as_first_written() for entry in entries}

    def turns(self, first: int, last: int, *, messages_only: bool = False) -> list[Entry]:
        """The entries of these turns that were not replaced or, with `messages_only`, their transcript."""
        kinds = " AND kind IN ('user', 'assistant', 'tool')" if messages_only else ""
        entries = self._select(f"turn BETWEEN ? AND ? AND replaced = 0{kinds} ORDER BY turn, seq", [first, last])
        return transcript(entries) if messages_only else entries

    def notes(self, first: int, last: int) -> list[Entry]:
        """Of these turns."""
        return self._select("turn BETWEEN ? AND ? AND replaced = 0 AND kind = 'note' ORDER BY turn, seq", [first, last])

    def summary(self) -> Entry | None:
        return self.at_places([self.session.summary_seq]).get(self.session.summary_seq)

    def summary_before(self, seq: int, as_of: int) -> Entry | None:
        """Of those that had not been replaced when the entry `as_of` was written."""
        where = "seq < ? AND kind = 'summary' AND (replaced = 0 OR replaced > ?) ORDER BY seq DESC LIMIT 1"
        return next(iter(self._select(where, [seq, as_of])), None)

    def quoted(self, session_id: str | None, key: str) -> Entry | None:
        """A message of this session or another of the same user's, unless it has been deleted."""
        if (session_id, key) not in self._quoted:  # Each request of a turn quotes the same ones.
            self._quoted[session_id, key] = self._find_quoted(session_id, key)
        return self._quoted[session_id, key]

    def read_quoted(self, keys: Sequence[str]) -> None:
        """Read in one query the messages of this session that `quoted` is about to be asked for."""
        if keys := [key for key in keys[:_BATCH] if (None, key) not in self._quoted]:
            found = {entry.key: entry for entry in self._select(f"key IN ({marks(keys)})", keys) if _stands(entry)}
            self._quoted |= {(None, key): found.get(key) for key in keys}

    def _find_quoted(self, session_id: str | None, key: str) -> Entry | None:
        sql = "SELECT n FROM sessions WHERE id = ? AND user_id = ?"
        rows = [(self.session.n,)] if session_id is None else self.db.query(sql, [session_id, self.session.user_id])
        found = self._select("key = ?", [key], rows[0][0]) if rows else ()
        return next(filter(_stands, found), None)

    def _select(self, where: str, values: Sequence[Any], session: int | None = None) -> list[Entry]:
        rows = self.db.query(f"{_SELECT} AND {where}", [session or self.session.n, *values])
        try:
            return [Entry(kind, turn, text, json.loads(data), *rest) for kind, turn, text, data, *rest in rows]
        except (ValueError, TypeError) as error:
            raise self.db.corrupt(f"a journal entry of session {self.session.id!r}") from error


def _stands(message: Entry) -> bool:
    return not (message.data.get("removed") or message.replaced)


def text_key(text: str) -> str:
    """Under which `intern` stores it."""
    return "t:" + hashlib.blake2b(storable(text).encode(), digest_size=10).hexdigest()


def title_of(message: Entry) -> str:
    """The title that a session gets from its first message."""
    return one_line(storable(message.text), TITLE_CHARS) or next(iter(message.data.get("files", ())), [""])[0]


def _session_changes(entry: Entry, any_turn: bool) -> tuple[str, list[Any]]:
    """What the session's row learns from an entry, as the rest of an UPDATE's SET clause."""
    if entry.kind == "summary":
        return ", summary_seq = last_seq + 1", []
    if entry.kind not in MESSAGE_KINDS:
        return "", []
    changes = ", message_seq = last_seq + 1"
    if entry.kind == "user":
        changes += ", title = CASE WHEN title = '' THEN ? ELSE title END, turns = ?, open_turn = ?"
        return changes + ", status = 'unfinished'", [title_of(entry), entry.turn, entry.turn]
    if entry.is_answer or not any_turn:
        return changes + ", status = ?", [entry.data.get("status", "answered") if entry.is_answer else "unfinished"]
    return changes, []
