"""What is still to happen in a session: messages that wait for it, events, deadlines, and turns to report.

An item stays until its turn has ended, so that another process can take over after a crash. It is *recorded* once the
journal has an entry under its key, and that key is what keeps it from being taken twice.
"""

import json
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Literal

from turnkeeper.common.file import File
from turnkeeper.common.images import decode_base64, from_base64, to_base64
from turnkeeper.common.text import checked_id, storable, to_json
from turnkeeper.storage.database import Database, marks
from turnkeeper.storage.entries import Entry

Kind = Literal["message", "event", "deadline", "report", "paused"]
"""A `report` is a turn that `Hooks.on_turn` has yet to get. A `paused` message or event is kept, but never taken."""

_RECORDED = "EXISTS (SELECT 1 FROM journal WHERE journal.session = inbox.session AND journal.key = inbox.key)"
_OTHER = "SELECT 1 FROM inbox other WHERE other.session = inbox.session AND other.kind"
# Messages go in the order of their arrival. Events go by their time, after messages, and never past a waiting call.
_IS_NEXT = f"""CASE inbox.kind
    WHEN 'message' THEN NOT EXISTS ({_OTHER} = 'message' AND other.id < inbox.id)
    WHEN 'event' THEN NOT EXISTS ({_OTHER} = 'message')
        AND NOT EXISTS ({_OTHER} = 'event' AND (other.at, other.id) < (inbox.at, inbox.id))
        AND ({_RECORDED} OR NOT EXISTS (SELECT 1 FROM ledger WHERE root = inbox.session AND card IS NOT NULL))
    ELSE true END"""
_COLUMNS = "id, session, kind, key, at, text, data, attempts, error"
_FIRST_RETRY_SECONDS = 5
_LAST_RETRY_SECONDS = 3600


@dataclass(frozen=True)
class Item:
    id: int
    session: int
    kind: Kind
    key: str
    at: float
    text: str | None
    """None while the hooks are still looking at it."""
    data: dict[str, Any]
    """Under `entry`, the data for its journal entry. The rest says how its turn is to be taken."""
    attempts: int
    error: str

    @property
    def is_event(self) -> bool:
        return "event" in self.data.get("entry", ())


def create_inbox(db: Database) -> None:
    db.query(f"""CREATE TABLE inbox (
        id {db.serial_key},
        session BIGINT NOT NULL REFERENCES sessions (n) ON DELETE CASCADE,
        kind TEXT NOT NULL,
        key TEXT NOT NULL,
        at DOUBLE PRECISION NOT NULL,                   -- when it was sent, or is to happen
        due DOUBLE PRECISION,                           -- the next try; NULL if there is to be none
        held_until DOUBLE PRECISION NOT NULL DEFAULT 0, -- renewed by the process that sees to it
        ended INTEGER NOT NULL DEFAULT 0,               -- its turn has ended, and any report of that is stored
        attempts INTEGER NOT NULL DEFAULT 0,
        error TEXT NOT NULL DEFAULT '',
        text TEXT,
        data TEXT NOT NULL,
        attached TEXT                                   -- JSON: images and files, as base64
    )""")
    db.query("CREATE INDEX inbox_by_due ON inbox (due, id)")
    db.query("CREATE INDEX inbox_by_session ON inbox (session, kind, at, id)")
    db.query("CREATE INDEX inbox_by_key ON inbox (session, key)")


class Inbox:
    def __init__(self, db: Database, now: Callable[[], float]) -> None:
        self._db = db
        self._now = now

    def add(
        self,
        session: int,
        kind: Kind,
        key: str = "",
        *,
        at: float | None = None,
        text: str | None = None,
        data: Mapping[str, Any] | None = None,
        hold: float = 0,
    ) -> Item:
        """Call with the session's row locked. No other process takes the item for `hold` seconds."""
        at = self._now() if at is None else at
        known = "(SELECT count(*) FROM journal WHERE session = ? AND key = ?)"
        ((item_id,),) = self._db.query(
            "INSERT INTO inbox (session, kind, key, at, due, text, data, held_until, ended) "
            f"VALUES (?, ?, ?, ?, ?, ?, ?, {self._db.now + ' + ' if hold else ''}?, {known}) RETURNING id",
            [session, kind, key, at, None if kind == "paused" else at, text, _json(data or {}), hold, session, key],
        )
        return Item(item_id, session, kind, key, at, text, dict(data or {}), 0, "")

    def add_paused(self, session: int, event: Entry) -> None:
        data = {"entry": {"event": True}}
        self.add(session, "paused", event.key or "", at=event.at, text=storable(event.text), data=data)

    def fill(self, item: Item, said: Entry, data: Mapping[str, Any]) -> Item:
        """Store the content of a message or an event, in the place that `add` has kept for it."""
        attached = {
            "images": [to_base64(file.data) for file in said.files],
            "files": [[file.name, to_base64(file.data), file.text] for file in said.sent],
        }
        item = replace(item, key=said.key or "", text=said.text, data={**data, "entry": said.data})
        self._db.query(
            "UPDATE inbox SET key = ?, text = ?, data = ?, attached = ? WHERE id = ?",
            [item.key, item.text, _json(item.data), _json(attached) if any(attached.values()) else None, item.id],
        )
        return item

    def entry(self, item: Item) -> Entry:
        """The message or event as `fill` was given it."""
        rows = self._db.query("SELECT attached FROM inbox WHERE id = ? AND attached IS NOT NULL", [item.id])
        attached = json.loads(rows[0][0]) if rows else {}
        images = tuple(map(from_base64, attached.get("images", ())))
        sent = tuple(File(name, decode_base64(data), text=text) for name, data, text in attached.get("files", ()))
        return Entry("user", 0, item.text or "", item.data.get("entry", {}), item.key, files=images, sent=sent)

    def has(self, item: Item) -> bool:
        return bool(self._db.query("SELECT 1 FROM inbox WHERE id = ?", [item.id]))

    def first_message(self, session: int) -> tuple[int, bool] | None:
        """The id of the message at the front, and whether no process sees to it."""
        sql = f"SELECT id, held_until < {self._db.now} FROM inbox WHERE session = ? AND kind = 'message'"
        rows = self._db.query(f"{sql} ORDER BY id + 0 LIMIT 1", [session])  # "+ 0" keeps to the session's index.
        return (rows[0][0], bool(rows[0][1])) if rows else None

    def messages(self, session: int, limit: int) -> list[Item]:
        """The first of those that are in no turn yet."""
        return self._select(
            f"session = ? AND kind = 'message' AND NOT {_RECORDED} ORDER BY id + 0 LIMIT ?", session, limit
        )

    def backlog(self, session: int, kind: Kind) -> int:
        """How many items of this kind should have been taken by now."""
        sql = "SELECT count(*) FROM inbox WHERE session = ? AND kind = ? AND at <= ?"
        return int(self._db.query(sql, [session, kind, self._now()])[0][0])

    def listed(self, session: int, limit: int = 2**31) -> list[Item]:
        """The messages and events that are in no turn yet, the earliest first."""
        shown = f"session = ? AND kind = ? AND text IS NOT NULL AND NOT {_RECORDED} ORDER BY at, id LIMIT ?"
        found = (item for kind in ("message", "event", "paused") for item in self._select(shown, session, kind, limit))
        return sorted(found, key=lambda item: (item.at, item.id))[:limit]

    def earlier_event(self, item: Item) -> Item | None:
        """One that was stored under the same key."""
        found = self._select("session = ? AND key = ? AND text IS NOT NULL", item.session, item.key)
        return next((each for each in found if each.kind == "event" and each.id < item.id), None)

    def undelivered(self, session: int) -> list[Item]:
        """The reports that failed, or whose process died."""
        return self._select(f"session = ? AND kind = 'report' AND held_until < {self._db.now}", session)

    def claim_next(self, seconds: float, skipped: Collection[int], session_id: str | None = None) -> Item | None:
        """Hold the item that has been due longest, of those that can be taken now."""
        only = [] if session_id is None else [checked_id(session_id, "session_id")]
        while True:
            # One that is skipped may be at the front, and the usual case is to find none.
            rows = self._db.query(self.due_query(bool(only)), [self._now(), *only, len(skipped) + 1])
            if (item_id := next((each for (each,) in rows if each not in skipped), None)) is None:
                return None
            if item := self.claim(item_id, seconds):
                return item

    def due_query(self, of_one_session: bool = False) -> str:
        """Its parameters are the time, any session's id, and a limit. It reads no item that is not due."""
        only = " AND session = (SELECT n FROM sessions WHERE sessions.id = ?)" if of_one_session else ""
        return f"SELECT id FROM inbox WHERE due <= ?{only} AND {self._can_be_taken()} ORDER BY due, id LIMIT ?"

    def claim(self, item_id: int, seconds: float, *, is_held: bool = False) -> Item | None:
        """None if it cannot be taken now, or another process holds it. `is_held`: this one does."""
        sql = f"UPDATE inbox SET held_until = {self._db.now} + ? WHERE id = ? AND {self._can_be_taken(is_held)}"
        return next(map(_item, self._db.query(f"{sql} RETURNING {_COLUMNS}", [seconds, item_id])), None)

    def session_of(self, item: Item) -> tuple[str, str] | None:
        """The ids of its session and its user."""
        rows = self._db.query("SELECT id, user_id FROM sessions WHERE n = ?", [item.session])
        return (rows[0][0], rows[0][1]) if rows else None

    def end_turn(self, session: int, turn: int) -> bool:
        """Mark the items that the turn has taken. False if there are none that were not marked before."""
        keys = "SELECT key FROM journal WHERE session = ? AND turn = ?"
        sql = f"UPDATE inbox SET ended = 1 WHERE session = ? AND key IN ({keys}) AND ended = 0 RETURNING 1"
        return bool(self._db.query(sql, [session, session, turn]))

    def has_ended(self, item: Item) -> bool:
        return bool(self._db.query("SELECT 1 FROM inbox WHERE id = ? AND ended = 1", [item.id]))

    def set_data(self, item: Item, data: Mapping[str, Any]) -> Item:
        self._db.query("UPDATE inbox SET data = ? WHERE id = ?", [_json(data), item.id])
        return replace(item, data=dict(data))

    def retry_later(self, item: Item, error: str) -> None:
        """The first retry is due at once, and each one after it twice as late as the last."""
        pause = item.attempts and min(_FIRST_RETRY_SECONDS * 2 ** min(item.attempts - 1, 20), _LAST_RETRY_SECONDS)
        sql = "UPDATE inbox SET due = ?, attempts = attempts + 1, error = ? WHERE id = ?"
        self._db.query(sql, [self._now() + pause, storable(error), item.id])

    def give_up(self, item: Item, error: str) -> None:
        """Another try would fail alike. A text that the journal lacks is kept."""
        if item.text is None:
            self.remove(item)
        elif not self.remove(item, recorded=True):
            sql = "UPDATE inbox SET kind = 'paused', due = NULL, error = ? WHERE id = ?"
            self._db.query(sql, [storable(error), item.id])

    def remove(self, item: Item, *, recorded: bool = False) -> bool:
        """With `recorded`, only if the journal has it."""
        only = f" AND {_RECORDED}" if recorded else ""
        return bool(self._db.query(f"DELETE FROM inbox WHERE id = ?{only} RETURNING 1", [item.id]))

    def take_back(self, item: Item) -> bool:
        """Remove the item, unless a turn has taken it."""
        return self._remove_waiting(item.session, "id = ?", [item.id])

    def withdraw(self, session: int, keys: Sequence[str]) -> bool:
        """Remove the message or event with one of these keys, unless a turn has taken it."""
        return self._remove_waiting(session, f"key IN ({marks(keys)})", keys)

    def drop_recorded(self, session: int, turn: int) -> None:
        """The turn was cancelled, so nothing is to go on with it."""
        keys = "SELECT key FROM journal WHERE session = ? AND turn = ?"
        sql = f"DELETE FROM inbox WHERE session = ? AND key IN ({keys}) AND ended = 0"
        self._db.query(sql, [session, session, turn])

    def _remove_waiting(self, session: int, where: str, values: Sequence[object]) -> bool:
        def delete() -> bool:
            # A turn records a message under this lock, so it is either taken or removed, never both.
            self._db.query(f"SELECT n FROM sessions WHERE n = ?{self._db.for_update}", [session])
            sql = f"DELETE FROM inbox WHERE session = ? AND {where} AND NOT {_RECORDED} RETURNING 1"
            return bool(self._db.query(sql, [session, *values]))

        return self._db.atomic(delete)

    def _can_be_taken(self, is_held: bool = False) -> str:
        now = self._db.now
        busy = f"SELECT 1 FROM sessions WHERE n = inbox.session AND holder IS NOT NULL AND sessions.held_until > {now}"
        unheld = "" if is_held else f"inbox.held_until < {now} AND "
        return f"{unheld}NOT EXISTS ({busy}) AND {_IS_NEXT}"

    def _select(self, where: str, *values: object) -> list[Item]:
        return [_item(row) for row in self._db.query(f"SELECT {_COLUMNS} FROM inbox WHERE {where}", values)]


def _item(row: Sequence[Any]) -> Item:
    item = Item(*row)
    return replace(item, data=json.loads(row[6]))


def _json(value: object) -> str:
    return storable(to_json(value))
