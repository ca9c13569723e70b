"""The search index: what is kept about each message so that it can be found. Ranking is in `memory`."""

import hashlib
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import lru_cache
from typing import Literal, NamedTuple

from turnkeeper.common.words import words
from turnkeeper.storage.database import Database, Row, marks
from turnkeeper.storage.entries import MESSAGE_KINDS, Entry
from turnkeeper.storage.search_terms import PLACES, Scope, term_index, token_prefix

INDEXED_CHARS = 200_000
_MOST_TERMS = 40_000  # A tsvector holds 1 MB.
_BATCH = 500
_LONGEST_TURN = 20
# These tools return copies, which must not be found once the message is deleted or the fact forgotten.
_COPYING = ("search_history", "get_user_profile", "forget")


class Owner(NamedTuple):
    """One user's part of the index."""

    n: int
    last: int
    """The id of their newest message."""
    messages: int
    size: int

    @property
    def scope(self) -> Scope:
        return Scope(self.n, self.n * PLACES + 1, self.last, self.messages)


class Indexed(NamedTuple):
    id: int
    session: int
    place: int
    """Counts the session's indexed messages, so that neighbours differ by one."""
    size: int
    """The number of different terms."""
    asks: int
    """Whether it has a question mark."""


class Stored(NamedTuple):
    id: int
    session_id: str
    turn: int
    role: Literal["user", "assistant", "tool"]
    key: str
    at: float
    text: str
    calls: int
    """Whether the message calls tools, so that its turn goes on."""


def create_search_tables(db: Database) -> None:
    db.query(f"""CREATE TABLE search_users (
        n {db.serial_key},
        user_id TEXT NOT NULL UNIQUE,
        added BIGINT NOT NULL,                     -- messages ever indexed
        messages BIGINT NOT NULL,
        size BIGINT NOT NULL
    )""")
    key, blob = ("INTEGER", "BLOB") if db.dialect == "sqlite" else ("BIGINT", "BYTEA")
    db.query(f"""CREATE TABLE search_messages (
        id {key} PRIMARY KEY,
        session BIGINT NOT NULL,
        seq INTEGER NOT NULL,
        place INTEGER NOT NULL,
        size INTEGER NOT NULL,
        asks INTEGER NOT NULL
    )""")
    db.query("CREATE INDEX search_by_place ON search_messages (session, place)")
    db.query(f"CREATE TABLE search_vectors (id {key} PRIMARY KEY, model TEXT NOT NULL, vector {blob} NOT NULL)")
    term_index(db).create()


class SearchIndex:
    def __init__(self, db: Database) -> None:
        self._db = db
        self._terms = term_index(db)

    def add(self, user_id: str, session: int, entries: Sequence[Entry]) -> None:
        """Call in the transaction that stores the entries."""
        messages = [entry for entry in entries if is_searchable(entry)]
        for start in range(0, len(messages), _BATCH):
            self._add(user_id, session, messages[start : start + _BATCH])

    def remove(self, sessions: Sequence[int]) -> None:
        """Call in the transaction that deletes the sessions."""
        self._remove(f"session IN ({marks(sessions)})", sessions)

    def forget(self, session: int, seq: int) -> None:
        """Call in the transaction that edits or removes the message."""
        self._remove("session = ? AND seq = ?", [session, seq])

    def _remove(self, where: str, values: Sequence[int]) -> None:
        sql = f"DELETE FROM search_messages WHERE {where} RETURNING id, size"
        sizes: dict[int, dict[int, int]] = defaultdict(dict)
        for message, size in self._db.query(sql, values):
            sizes[message // PLACES][message] = size
        for owner, removed in sorted(sizes.items()):
            sql = "UPDATE search_users SET messages = messages - ?, size = size - ? WHERE n = ?"
            self._db.query(sql, [len(removed), sum(removed.values()), owner])
            self._db.query("DELETE FROM search_users WHERE n = ? AND messages = 0", [owner])
            self._db.query_many("DELETE FROM search_vectors WHERE id = ?", [(message,) for message in removed])
            self._terms.remove(owner, list(removed))

    def scrub(self) -> None:
        self._terms.scrub()

    def owner(self, user_id: str) -> Owner | None:
        rows = self._db.query("SELECT n, added, messages, size FROM search_users WHERE user_id = ?", [user_id])
        return next((Owner(n, n * PLACES + added, messages, size) for n, added, messages, size in rows), None)

    def session_scope(self, owner: Owner, session: int) -> Scope | None:
        """None if the session has no indexed message."""
        end = "SELECT id, place FROM search_messages WHERE session = ? ORDER BY place {} LIMIT 1"
        oldest, newest = end.format("ASC"), end.format("DESC")
        sql = f"SELECT oldest.id, newest.id, newest.place FROM ({oldest}) oldest, ({newest}) newest"
        rows = self._db.query(sql, [session, session])
        return next((Scope(owner.n, first, last, messages, session) for first, last, messages in rows), None)

    def holders(self, scope: Scope, terms: Sequence[str], limit: int = PLACES) -> dict[str, list[int]]:
        """For each term, the ids of the newest messages in the scope that hold it, newest first."""
        found = self._terms.holders(_tokens(scope.owner, terms), scope, limit)
        return dict(zip(terms, found, strict=True))

    def around(self, ids: Sequence[int], reach: int) -> list[Indexed]:
        """These messages and their neighbours in their sessions."""
        sql = (
            "SELECT near.id, near.session, near.place, near.size, near.asks FROM search_messages m "
            "JOIN search_messages near ON near.session = m.session "
            f"AND near.place BETWEEN m.place - {reach:d} AND m.place + {reach:d} WHERE m.id"
        )
        return [Indexed(*row) for row in set(self._among(sql, ids))]

    def read(self, ids: Sequence[int], chars: int | None = None) -> dict[int, Stored]:
        """The messages that still exist, whole or cut to `chars`."""
        text = "j.text" if chars is None else f"substr(j.text, 1, {chars:d})"
        sql = (
            f"SELECT m.id, s.id, j.turn, j.kind, j.key, j.at, {text}, j.data LIKE '%\"calls\":[{{%' "
            "FROM search_messages m "
            "JOIN sessions s ON s.n = m.session JOIN journal j ON j.session = m.session AND j.seq = m.seq WHERE m.id"
        )
        return {row[0]: Stored(*row) for row in self._among(sql, ids)}

    def in_other_branches(self, ids: Sequence[int], session: int, family: int) -> list[int]:
        """Those of the messages that belong to the session's original or to another fork of it."""
        sql = (
            "SELECT m.id FROM search_messages m JOIN sessions s ON s.n = m.session "
            f"WHERE s.family = {family:d} AND s.n <> {session:d} AND m.id"
        )
        return [message for (message,) in self._among(sql, ids)]

    def sessions_of(self, ids: Sequence[int]) -> dict[int, int]:
        return dict(self._among("SELECT id, session FROM search_messages WHERE id", ids))

    def containing(self, owner: Owner, parts: Sequence[str]) -> list[int]:
        """Each session's newest message that holds every part, newest first. It reads all of the user's text."""
        holds = " AND lower(j.text) LIKE ? ESCAPE '!'" * len(parts)
        rows = self._db.query(
            "SELECT max(m.id) FROM search_messages m JOIN journal j ON j.session = m.session AND j.seq = m.seq "
            f"WHERE m.id BETWEEN ? AND ?{holds} GROUP BY m.session ORDER BY 1 DESC",
            [owner.n * PLACES, owner.last, *map(_anywhere, parts)],
        )
        return [message for (message,) in rows]

    def latest(self, session: int, count: int) -> list[int]:
        sql = "SELECT id FROM search_messages WHERE session = ? ORDER BY place DESC LIMIT ?"
        return [message for (message,) in self._db.query(sql, [session, count])]

    def end_of_turn(self, question: Indexed, turn: int, chars: int) -> Stored | None:
        """The last message of the turn that `question` opens: its answer, past any tool results."""
        rows = self._db.query(
            "SELECT m.id FROM search_messages m JOIN journal j ON j.session = m.session AND j.seq = m.seq "
            "WHERE m.session = ? AND m.place BETWEEN ? AND ? AND j.turn + 0 = ? ORDER BY m.place DESC LIMIT 1",
            [question.session, question.place + 1, question.place + _LONGEST_TURN, turn],
        )
        return next(iter(self.read([message for (message,) in rows], chars).values()), None)

    def _among(self, sql: str, ids: Sequence[int]) -> list[Row]:
        batches = (ids[start : start + _BATCH] for start in range(0, len(ids), _BATCH))
        return [row for batch in batches for row in self._db.query(f"{sql} IN ({marks(batch)})", batch)]

    def _add(self, user_id: str, session: int, messages: Sequence[Entry]) -> None:
        terms = [list(dict.fromkeys(words(message.text[:INDEXED_CHARS])))[:_MOST_TERMS] for message in messages]
        ((owner, added),) = self._db.query(
            "INSERT INTO search_users AS u (user_id, added, messages, size) VALUES (?, ?, ?, ?) "
            "ON CONFLICT (user_id) DO UPDATE SET added = u.added + excluded.added, "
            "messages = u.messages + excluded.messages, size = u.size + excluded.size RETURNING n, added",
            [user_id, len(messages), len(messages), sum(map(len, terms))],
        )
        first = owner * PLACES + added - len(messages) + 1
        ((place,),) = self._db.query("SELECT coalesce(max(place), 0) FROM search_messages WHERE session = ?", [session])
        self._db.query_many(
            "INSERT INTO search_messages VALUES (?, ?, ?, ?, ?, ?)",
            [
                (first + n, session, message.seq, place + n + 1, len(terms[n]), _asks(message.text))
                for n, message in enumerate(messages)
            ],
        )
        self._terms.add([(first + n, " ".join(_tokens(owner, own))) for n, own in enumerate(terms)])


def _anywhere(part: str) -> str:
    return "%" + re.sub("[!%_]", r"!\g<0>", part.lower()) + "%"


def _asks(text: str) -> int:
    return int("?" in text or "？" in text)


def is_searchable(entry: Entry) -> bool:
    is_message = entry.kind in MESSAGE_KINDS and not (entry.data.get("removed") or entry.replaced)
    return is_message and bool(entry.text.strip()) and entry.data.get("name") not in _COPYING


def _tokens(owner: int, terms: Iterable[str]) -> list[str]:
    prefix = token_prefix(owner)
    return [prefix + _digest(term) for term in terms]


@lru_cache(maxsize=20_000)
def _digest(term: str) -> str:
    """A digest is never query syntax, and leaves no word in a page that the database has split or reused."""
    return hashlib.blake2s(term.encode(), digest_size=5).hexdigest()
