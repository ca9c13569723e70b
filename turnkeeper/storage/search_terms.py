"""Which messages hold a token, kept in the database's own full-text index: FTS5, or tsvector and GIN.

A message's id is its owner's number in the high bits and its place among that user's messages in the low ones.
"""

import json
from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import NamedTuple

from turnkeeper.storage.database import Database

PLACES = 2**32
_LONGEST_STRUCTURE = 1000


class Scope(NamedTuple):
    """The messages to search: all of one user's, or those of one of their sessions."""

    owner: int
    first: int
    last: int
    """`first` and `last` bound the message ids."""
    messages: int
    session: int | None = None


class TermIndex(ABC):
    def __init__(self, db: Database) -> None:
        self._db = db

    @abstractmethod
    def create(self) -> None: ...

    @abstractmethod
    def add(self, messages: Sequence[tuple[int, str]]) -> None:
        """Each is an id and its tokens, with spaces between."""

    @abstractmethod
    def remove(self, owner: int, ids: Sequence[int]) -> None: ...

    @abstractmethod
    def holders(self, tokens: Sequence[str], scope: Scope, limit: int) -> list[list[int]]:
        """For each token, the newest messages in the scope that hold it, newest first."""

    @abstractmethod
    def scrub(self) -> None:
        """Drop what removed messages left in the index."""


def term_index(db: Database) -> TermIndex:
    return _Fts5(db) if db.dialect == "sqlite" else _Gin(db)


def token_prefix(owner: int) -> str:
    """Each user's words are tokens of their own, so a lookup never passes over another user's messages."""
    return f"{owner:x}x"


class _Fts5(TermIndex):
    """Row ids count down within a user, because FTS5 can stop early only when it reads forwards."""

    def create(self) -> None:
        self._db.query("CREATE VIRTUAL TABLE search_terms USING fts5(tokens, content='', detail=none, columnsize=0)")
        self._db.query("CREATE VIRTUAL TABLE search_tokens USING fts5vocab(search_terms, instance)")
        # Every commit adds a segment and every lookup visits them all, so they are merged early.
        self._db.query("INSERT INTO search_terms (search_terms, rank) VALUES ('crisismerge', 2)")

    def add(self, messages: Sequence[tuple[int, str]]) -> None:
        self._insert(sorted((_mirror(message), tokens) for message, tokens in messages))

    def remove(self, owner: int, ids: Sequence[int]) -> None:
        # FTS5 must be told the very tokens that it holds, which a newer stemmer might not make again.
        prefix = token_prefix(owner)
        rows = self._db.query(
            "SELECT doc, group_concat(term, ' ') FROM search_tokens WHERE term >= ? AND term <= ? "
            "AND doc IN (SELECT value FROM json_each(?)) GROUP BY doc ORDER BY doc",
            [prefix, prefix + "z", json.dumps([_mirror(message) for message in ids])],
        )
        self._db.query_many("INSERT INTO search_terms (search_terms, rowid, tokens) VALUES ('delete', ?, ?)", rows)

    def holders(self, tokens: Sequence[str], scope: Scope, limit: int) -> list[list[int]]:
        message = f"{scope.last + _mirror(scope.last):d} - search_terms.rowid"
        rows = self._db.query(
            f"SELECT (SELECT json_group_array(found) FROM (SELECT {message} AS found FROM search_terms "
            f"WHERE search_terms MATCH asked.value AND rowid BETWEEN ? AND ?{_in_session(scope, message)} "
            "ORDER BY rowid LIMIT ?)) FROM json_each(?) asked",
            [_mirror(scope.last), _mirror(scope.first), limit, json.dumps(tokens)],
        )
        return [json.loads(found) for (found,) in rows]

    def scrub(self) -> None:
        def merge() -> None:
            # Older versions add a level to the structure record at each optimize, and call 2,000 levels corrupt.
            if self._db.query("SELECT length(block) FROM search_terms_data WHERE id = 10")[0][0] > _LONGEST_STRUCTURE:
                rows = self._db.query("SELECT doc, group_concat(term, ' ') FROM search_tokens GROUP BY doc ORDER BY 1")
                self._db.query("INSERT INTO search_terms (search_terms) VALUES ('delete-all')")
                self._insert(rows)
            self._db.query("INSERT INTO search_terms (search_terms) VALUES ('optimize')")

        self._db.atomic(merge)

    def _insert(self, rows: Sequence[tuple[int, str]]) -> None:
        self._db.query_many("INSERT INTO search_terms (rowid, tokens) VALUES (?, ?)", rows)


def _in_session(scope: Scope, message: str) -> str:
    """A further SQL condition on the message id that the expression `message` gives."""
    if scope.session is None:
        return ""
    return f" AND (SELECT m.session FROM search_messages m WHERE m.id = {message}) = {scope.session:d}"


def _mirror(message: int) -> int:
    return message ^ (PLACES - 1)


class _Gin(TermIndex):
    def create(self) -> None:
        self._db.query("CREATE TABLE search_terms (id BIGINT PRIMARY KEY, tokens TSVECTOR NOT NULL)")
        # Every lookup would read the whole list of pending entries that fastupdate keeps.
        self._db.query("CREATE INDEX search_by_token ON search_terms USING gin (tokens) WITH (fastupdate = off)")

    def add(self, messages: Sequence[tuple[int, str]]) -> None:
        self._db.query_many("INSERT INTO search_terms VALUES (?, ?::tsvector)", messages)

    def remove(self, owner: int, ids: Sequence[int]) -> None:
        self._db.query("DELETE FROM search_terms WHERE id = ANY(?::bigint[])", [list(ids)])

    def holders(self, tokens: Sequence[str], scope: Scope, limit: int) -> list[list[int]]:
        # GIN cannot stop early, so a very common word is first looked for in the newest messages alone.
        in_session = _in_session(scope, "search_terms.id")
        sql = f"""
            WITH newest AS MATERIALIZED (SELECT * FROM search_terms WHERE id BETWEEN ? AND ?{in_session})
            SELECT CASE WHEN cardinality(near) = ? THEN near
                ELSE array(SELECT id FROM search_terms WHERE tokens @@ token{in_session} ORDER BY -id LIMIT ?) END
            FROM unnest(?::text[]::tsquery[]) WITH ORDINALITY asked (token, place),
                LATERAL (SELECT array(SELECT id FROM newest WHERE tokens @@ token ORDER BY -id LIMIT ?) AS near
                         OFFSET 0) looked
            ORDER BY place"""
        last = scope.last
        first = max(last - 2 * limit, scope.first) if limit < PLACES else last + 1

        def read() -> list[list[int]]:
            # A plan made while the table was small would go on reading every user's rows.
            self._db.query("SET LOCAL enable_seqscan = off")
            return [found for (found,) in self._db.query(sql, [first, last, limit, limit, list(tokens), limit])]

        return self._db.atomic(read)

    def scrub(self) -> None:
        """Autovacuum reclaims deleted entries."""
