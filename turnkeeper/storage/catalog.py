"""The sessions table: who owns what, and removing a session whole."""

import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from pydantic_core import from_json

from turnkeeper.common.caches import forget_messages
from turnkeeper.common.text import checked_id, storable
from turnkeeper.errors import InvalidInput, SessionNotFound
from turnkeeper.results import Pending
from turnkeeper.storage.cards import Waiting, is_waiting, read_waiting
from turnkeeper.storage.database import Database, marks
from turnkeeper.storage.files import release_files
from turnkeeper.storage.images import release_images
from turnkeeper.storage.search import SearchIndex


@dataclass(frozen=True)
class SessionRow:
    """A row as it was when read. The columns are explained in `migrations`."""

    n: int
    id: str
    user_id: str
    title: str
    created_at: float
    used_at: float
    status: str
    turns: int
    message_seq: int
    checkpoint_seq: int
    summary_seq: int
    family: int | None
    parent: int | None
    """For a sub-agent's session, the one that it works for."""
    metadata: str
    """A JSON object."""
    waiting: list[Waiting]
    """From the ledger. A sub-agent's calls wait in the session that the user talks to."""

    @property
    def pending(self) -> list[Pending]:
        return [each.pending for each in self.waiting]


_LEDGER_ROWS = "SELECT 1 FROM ledger WHERE root = sessions.n"
_SELECT = (
    f"SELECT {', '.join(column.name for column in fields(SessionRow)[:-1])}, "
    f"EXISTS ({_LEDGER_ROWS} AND card IS NOT NULL) FROM sessions"
)
_CHILDREN_AT_ONCE = 200
MAX_TITLE_CHARS = 200
MAX_METADATA_BYTES = 16_384


def add_metadata(db: Database) -> None:
    db.query("ALTER TABLE sessions ADD COLUMN metadata TEXT NOT NULL DEFAULT '{}'")


def checked_title(title: object) -> str:
    text = " ".join(storable(title).split()) if isinstance(title, str) else ""
    if not 0 < len(text) <= MAX_TITLE_CHARS:
        raise InvalidInput(f"The title is empty, too long or not text. Give 1 to {MAX_TITLE_CHARS} characters.")
    return text


def checked_metadata(metadata: object) -> str:
    """As it is stored. Only what comes back from JSON unchanged is taken."""
    try:
        text = json.dumps(metadata, ensure_ascii=False, allow_nan=False, separators=(",", ":"))
        if len(text.encode()) > MAX_METADATA_BYTES:
            problem = f"takes over {MAX_METADATA_BYTES:,} bytes as JSON. Keep the rest elsewhere, and store its id"
        elif isinstance(metadata, dict) and from_json(text) == metadata:
            return text
        else:
            raise ValueError
    except (TypeError, ValueError, RecursionError):
        problem = "is not a JSON object. Give a dict of texts, numbers, booleans, lists and dicts, with text keys"
    raise InvalidInput(f"The metadata {problem}.")


class Catalog:
    """Sub-agents' sessions are in no list, and only a catalog `of_children` finds them by id."""

    def __init__(self, db: Database, now: Callable[[], float], *, of_children: bool = False) -> None:
        self._of_children = of_children
        self._db = db
        self._now = now

    def find(self, session_id: str) -> SessionRow | None:
        rows = self._select_any("id = ?", [checked_id(session_id, "session_id")])
        return rows[0] if rows else None

    def owned(self, session_id: str, user_id: str) -> SessionRow:
        checked_id(user_id, "user_id")
        row = self.find(session_id)
        if row is None or not self._is_open_to(row, user_id):
            raise SessionNotFound(session_id)
        return row

    def open(self, session_id: str, user_id: str) -> SessionRow:
        """The user's session, created if the id is free."""
        checked_id(user_id, "user_id")
        while (row := self.find(session_id)) is None:  # Another writer may remove it between the two steps.
            if self._of_children:  # It went with its parent.
                raise SessionNotFound(session_id)
            self.create(session_id, user_id)
        if not self._is_open_to(row, user_id):
            raise SessionNotFound(session_id)
        return row

    def create(self, session_id: str, user_id: str) -> bool:
        """False if the id is taken."""
        sql = (
            "INSERT INTO sessions (id, user_id, created_at, used_at) VALUES (?, ?, ?, ?) "
            "ON CONFLICT DO NOTHING RETURNING n"
        )
        now = self._now()
        values = [checked_id(session_id, "session_id"), checked_id(user_id, "user_id"), now, now]
        return bool(self._db.query(sql, values))

    def update(self, session_id: str, user_id: str, title: str | None, metadata: Mapping[str, Any]) -> None:
        """Needs no lease, so a session can be renamed while it takes a turn."""

        def write() -> None:
            self._db.query(f"SELECT n FROM sessions WHERE id = ?{self._db.for_update}", [session_id])
            row = self.owned(session_id, user_id)
            merged = json.loads(row.metadata) | metadata
            kept = checked_metadata({name: value for name, value in merged.items() if value is not None})
            sql = "UPDATE sessions SET title = ?, metadata = ? WHERE n = ?"
            self._db.query(sql, [title or row.title, kept, row.n])

        self.owned(session_id, user_id)
        self._db.atomic(write)

    def titled(self, part: str, user_id: str) -> list[SessionRow]:
        """The user's sessions whose title holds this text, most recently used first."""
        where = "user_id = ? AND replace(lower(title), ?, '') <> lower(title) ORDER BY used_at DESC"
        return self._select(where, [checked_id(user_id, "user_id"), part.lower()])

    def lock(self, row: SessionRow) -> bool:
        """Until the transaction ends. False if the session is gone, or another transaction has it just now."""
        return bool(self._db.query(f"SELECT n FROM sessions WHERE n = ?{self._db.skip_locked}", [row.n]))

    def recent(self, user_id: str, limit: int | None, offset: int, waiting: bool) -> list[SessionRow]:
        only = f" AND EXISTS ({_LEDGER_ROWS} AND {is_waiting(self._db)})" if waiting else ""
        return self._select(
            f"user_id = ? AND turns > 0{only} ORDER BY used_at DESC, n DESC LIMIT ? OFFSET ?",
            [checked_id(user_id, "user_id"), 2**31 if limit is None else limit, offset],
        )

    def starting_with(self, prefix: str, user_id: str) -> list[SessionRow]:
        """The user's sessions whose id begins so, most recently used first."""
        values = [checked_id(user_id, "user_id"), len(prefix), prefix]
        return self._select("user_id = ? AND substr(id, 1, CAST(? AS INTEGER)) = ? ORDER BY used_at DESC", values)

    def running(self, session_ids: Sequence[str]) -> set[str]:
        """Those in which some process is taking a turn."""
        held = f"id IN ({marks(session_ids)}) AND holder IS NOT NULL AND held_until > {self._db.now}"
        return {row.id for row in self._select(held, session_ids)} if session_ids else set()

    def all_of(self, user_id: str) -> list[SessionRow]:
        return self._select("user_id = ?", [checked_id(user_id, "user_id")])

    def child(self, parent: SessionRow, call_id: str) -> SessionRow | None:
        return next(iter(self._select_any("parent = ? AND parent_call = ?", [parent.n, call_id])), None)

    def idle(self, since: float, user_id: str | None, limit: int = 2**31) -> list[SessionRow]:
        """Sessions unused since then, less those in use, and those in which a call, a message or an event waits."""
        whose, values = ("", []) if user_id is None else ("user_id = ? AND ", [user_id])
        waits = f"EXISTS ({_LEDGER_ROWS} AND (card IS NOT NULL OR (granted > 0 AND outcome IS NULL)))"
        # One that has only ever failed must not keep its session for good.
        ahead = "SELECT 1 FROM inbox WHERE session = sessions.n AND kind IN ('message', 'event') AND attempts = 0"
        waits = f"({waits} OR EXISTS ({ahead}))"
        return self._select(
            f"{whose}used_at < ? AND NOT {waits} AND (holder IS NULL OR held_until < {self._db.now}) "
            f"ORDER BY used_at LIMIT ?{self._db.for_update}",
            [*values, since, limit],
        )

    def remove(self, rows: Sequence[SessionRow]) -> None:
        """Delete up to a few hundred sessions with all that they hold. Call `scrub` when done."""
        numbers = [row.n for row in rows]

        def delete() -> None:
            # The row goes first: that waits for a writer in mid-transaction, and fences off later ones.
            gone = self._db.query(f"DELETE FROM sessions WHERE n IN ({marks(numbers)}) RETURNING id", numbers)
            ids = [session_id for (session_id,) in gone]
            if not ids:  # By now the ids may name new sessions.
                return
            for table in ("journal", "ledger"):
                self._db.query(f"DELETE FROM {table} WHERE session IN ({marks(numbers)})", numbers)
            SearchIndex(self._db).remove(numbers)
            release_images(self._db, numbers)
            release_files(self._db, numbers)
            for table in filter(self._db.has_table, self._db.checkpoint_tables):
                self._db.query(f"DELETE FROM {table} WHERE thread_id IN ({marks(ids)})", ids)
            while children := self._select_any(f"parent IN ({marks(numbers)}) LIMIT {_CHILDREN_AT_ONCE}", numbers):
                self.remove(children)

        if rows:
            self._db.atomic(delete)

    def scrub(self) -> None:
        """Deleted text must stay neither in the database's free pages nor in this process's caches."""
        forget_messages()
        SearchIndex(self._db).scrub()
        self._db.scrub()

    def _is_open_to(self, row: SessionRow, user_id: str) -> bool:
        return row.user_id == user_id and (row.parent is not None) == self._of_children

    def _select(self, where: str, values: Sequence[Any]) -> list[SessionRow]:
        return self._select_any(f"parent IS NULL AND {where}", values)

    def _select_any(self, where: str, values: Sequence[Any]) -> list[SessionRow]:
        rows = self._db.query(f"{_SELECT} WHERE {where}", values)
        rows = [(*row, read_waiting(self._db, row[0]) if has_cards else []) for *row, has_cards in rows]
        return [SessionRow(*row) for row in rows]
