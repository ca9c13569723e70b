"""Finding a session by its conversation, for chat clients that name none and send their whole history each time.

Each turn gets a digest of the conversation up to it. There are two sources. The server records the conversation as
it showed it to the client, which may differ from the journal's, as when the reply asked for an approval. And when a
history is not found, sessions that have changed get digests from their journals, so ordinary turns pay nothing.
"""

import hashlib
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import reduce

from turnkeeper.common.file import File
from turnkeeper.common.text import checked_id, storable, to_json
from turnkeeper.exchange import Image
from turnkeeper.storage.catalog import Catalog, SessionRow
from turnkeeper.storage.database import Database
from turnkeeper.storage.entries import Entry, by_turn, request_key
from turnkeeper.storage.journal import Journal
from turnkeeper.storage.replaced import return_to, sent_with, was_replaced

_NO_TURN = -1
_MOST_MATCHES = 50
_MOST_INDEXED = 1000
"""The changed sessions that one search may read."""


@dataclass(frozen=True)
class Exchange:
    """One turn as a chat client holds it."""

    message: str
    attachments: tuple[str, ...] = ()
    """An id for each of the message's images and files."""
    reply: str = ""


@dataclass(frozen=True)
class Match:
    session_id: str
    turn: int
    """The turn at which the history ends."""
    turns: int
    """How many turns the session has now."""
    unfinished: bool
    """The session's last turn has no reply: it was cut off, or a call waits."""
    ended_at: int = 0
    """Set if the history's last turn has since been replaced. `Histories.return_to` takes it."""


def attachment_ids(images: Iterable[Image], files: Iterable[File]) -> tuple[str, ...]:
    named = (f"{file.name}/{hashlib.sha256(file.data).hexdigest()}" for file in files)
    return (*(image.id for image in images), *named)


def add_histories(db: Database) -> None:
    db.query(f"""CREATE TABLE histories (
        id {db.serial_key},
        digest TEXT NOT NULL,
        session BIGINT NOT NULL REFERENCES sessions (n) ON DELETE CASCADE,
        turn INTEGER NOT NULL,
        message_seq INTEGER NOT NULL -- the session's when this was made from the journal; 0 if the server recorded it
    )""")
    db.query("CREATE UNIQUE INDEX histories_by_digest ON histories (digest, session)")
    db.query("CREATE INDEX histories_by_turn ON histories (session, turn)")


class Histories:
    def __init__(self, db: Database, now: Callable[[], float]) -> None:
        self._db = db
        self._now = now
        self._catalog = Catalog(db, now)

    def find(self, history: Sequence[Exchange], *, user_id: str) -> list[Match]:
        """The user's sessions that begin with this history, most recently used first."""
        if not history:
            return []
        before, last = _digest(checked_id(user_id, "user_id"), history[:-1]), history[-1]
        # A client that stopped a reply keeps the part that it read, where the session has no reply.
        digests = _extended(before, last), _extended(before, replace(last, reply=""))
        if found := self._matches(user_id, digests):
            return found
        for session_id in self._changed(user_id):
            if row := self._catalog.find(session_id):
                self._index(row)
            if found := self._matches(user_id, digests):
                break
        return found

    def record(self, session_id: str, turn: int, history: Sequence[Exchange], *, user_id: str) -> None:
        """Note that a client holds this history of the session, up to and including the turn."""
        if (row := self._catalog.find(session_id)) and row.user_id == user_id:
            self._add(row, [(_digest(user_id, history), turn, 0)])

    def record_run(self, session_id: str, run_id: str, *, user_id: str) -> None:
        """For a client that names each run: the same run delivered again must not pass for a wish to regenerate."""
        if (row := self._catalog.find(session_id)) and row.user_id == user_id:
            self._add(row, [(_run_digest(user_id, run_id), _NO_TURN, 0)])

    def has_run(self, session_id: str, run_id: str, *, user_id: str) -> bool:
        sql = "SELECT 1 FROM histories JOIN sessions ON n = session WHERE digest = ? AND sessions.id = ?"
        return bool(self._db.query(sql, [_run_digest(user_id, run_id), checked_id(session_id, "session_id")]))

    def turn_opened_by(self, request_id: str, session_id: str, *, user_id: str) -> int | None:
        """None if the session has no message with this request id, or does not exist."""
        row = self._catalog.find(session_id)
        if row is None or row.user_id != user_id:
            return None
        journal = self._journal(row)
        message = journal.find(request_key(checked_id(request_id, "request_id")))
        if message and journal.standing_for(message) is None:
            raise was_replaced()
        return message.turn if message else None

    def return_to(self, session_id: str, ended_at: int, *, user_id: str) -> None:
        """Have a copy of a session go on from a history that was replaced in the original."""
        journal = self._journal(self._catalog.owned(session_id, user_id))
        journal.write(lambda: return_to(journal, ended_at))

    def exchange(self, session_id: str, turn: int, *, user_id: str) -> Exchange:
        """One turn as the session holds it."""
        journal = self._journal(self._catalog.owned(session_id, user_id))
        messages = journal.turns(turn, turn, messages_only=True)
        return _exchange(journal, messages) if messages else Exchange("")

    def _matches(self, user_id: str, digests: Iterable[str]) -> list[Match]:
        sql = (
            "SELECT sessions.id, turn, turns, status = 'unfinished', ended_at "
            "FROM histories JOIN sessions ON n = session "
            "WHERE digest = ? AND user_id = ? ORDER BY ended_at > 0, used_at DESC, n DESC LIMIT ?"
        )
        rows = next(filter(None, (self._db.query(sql, [digest, user_id, _MOST_MATCHES]) for digest in digests)), [])
        return [
            Match(session_id, turn, turns, bool(is_open), ended) for session_id, turn, turns, is_open, ended in rows
        ]

    def _changed(self, user_id: str) -> list[str]:
        sql = (
            "SELECT id FROM sessions WHERE user_id = ? AND parent IS NULL AND turns > 0 AND NOT EXISTS ("
            "SELECT 1 FROM histories WHERE session = n AND turn = turns "
            "AND histories.message_seq = sessions.message_seq) ORDER BY used_at DESC LIMIT ?"
        )
        return [session_id for (session_id,) in self._db.query(sql, [user_id, _MOST_INDEXED])]

    def _index(self, row: SessionRow) -> None:
        """Add digests from the journal. The last turn that has one is read again, as it may have been open then."""
        sql = "SELECT coalesce(max(turn), 1) FROM histories WHERE session = ? AND message_seq > 0 AND ended_at = 0"
        ((first,),) = self._db.query(sql, [row.n])
        # The next request builds on the client's own wording of a turn, so the rows that the server recorded win.
        sql = "SELECT turn, digest FROM histories WHERE session = ? AND turn >= ? AND ended_at = 0"
        sql += " ORDER BY message_seq = 0, id"
        known: dict[int, str] = dict(self._db.query(sql, [row.n, first - 1]))
        digest, added = known.get(first - 1, row.user_id), []
        journal = self._journal(row)
        for messages in by_turn(journal.turns(first, row.turns, messages_only=True)):
            turn = messages[0].turn
            digest = _extended(known.get(turn - 1, digest), _exchange(journal, messages))
            added.append((digest, turn, row.message_seq))
        self._add(row, added)

    def _add(self, row: SessionRow, digests: Sequence[tuple[str, int, int]]) -> None:
        sql = (
            "INSERT INTO histories (session, digest, turn, message_seq) VALUES (?, ?, ?, ?) "
            "ON CONFLICT (digest, session) DO UPDATE SET message_seq = excluded.message_seq, ended_at = 0 "
            "WHERE excluded.message_seq > 0 OR histories.ended_at > 0"
        )

        def insert() -> None:
            # The session may have been deleted meanwhile. The lock keeps it until these rows are in.
            if self._db.query(f"SELECT n FROM sessions WHERE n = ?{self._db.for_update}", [row.n]):
                self._db.query_many(sql, [(row.n, *each) for each in digests])

        self._db.atomic(insert)

    def _journal(self, row: SessionRow) -> Journal:
        return Journal(self._db, row, self._now, None)


def _exchange(journal: Journal, messages: Sequence[Entry]) -> Exchange:
    replies = (message.text for message in reversed(messages) if message.is_answer and not message.interrupted)
    first = messages[0]
    return Exchange(first.text, attachment_ids(first.images, sent_with(journal, [first])), next(replies, ""))


def _digest(user_id: str, history: Iterable[Exchange]) -> str:
    return reduce(_extended, history, user_id)


def _run_digest(user_id: str, run_id: str) -> str:
    return "run:" + _extended(user_id, Exchange(run_id))


def _extended(digest: str, exchange: Exchange) -> str:
    """Clients trim the white space around a message, so it does not count."""
    parts = [digest, storable(exchange.message).strip(), exchange.attachments, storable(exchange.reply).strip()]
    return hashlib.blake2b(to_json(parts).encode(), digest_size=16).hexdigest()
