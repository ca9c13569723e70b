"""One writer a session. A lease runs out unless renewed; `fence` refuses a writer that lost it."""

import secrets
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import suppress

from turnkeeper.common.threads import after_fork
from turnkeeper.errors import SessionBusy, StorageError
from turnkeeper.storage.catalog import Catalog
from turnkeeper.storage.database import Database, marks

_RENEWALS_A_LEASE = 4
_FIRST_PAUSE = 0.005
_LONGEST_PAUSE = 0.1


def fence(db: Database, session_id: str, token: str | None) -> None:
    """Call first in a transaction that writes to a session. Without a token, nobody may hold it."""
    sql = f"SELECT holder, held_until > {db.now} FROM sessions WHERE id = ?{db.for_update}"
    rows = db.query(sql, [session_id])
    if not rows:
        raise was_deleted(session_id)
    ((holder, live),) = rows
    if holder == token:
        return
    if token is not None or live:
        raise lost_race(session_id)
    db.query("UPDATE sessions SET holder = NULL WHERE id = ?", [session_id])


def was_deleted(session_id: str) -> SessionBusy:
    return SessionBusy(
        f"Session {session_id!r} was deleted, so this run stopped. Its record is gone, but what its tools did stands."
    )


def lost_race(session_id: str) -> SessionBusy:
    return SessionBusy(
        f"Another writer has taken session {session_id!r}, so this run stopped. "
        "What it had recorded is kept. Read the session, then send again or resume."
    )


def still_busy(session_id: str, waited: float) -> SessionBusy:
    return SessionBusy(
        f"Session {session_id!r} is still busy with another turn after {waited:g} s. "
        "Nothing was recorded. Try again, or raise AGENT_WAIT_SECONDS."
    )


def pauses() -> Iterator[float]:
    """Seconds between the tries of a writer that waits."""
    pause = _FIRST_PAUSE
    while True:
        yield pause
        pause = min(pause * 2, _LONGEST_PAUSE)


class Leases:
    """Of this process: on sessions, and on the items of their inboxes that it sees to."""

    def __init__(self, db: Database, catalog: Catalog) -> None:
        self._db = db
        self._catalog = catalog
        self._reset()
        after_fork(self, Leases._reset)

    def _reset(self) -> None:
        """A forked child holds none of its parent's leases."""
        self._held: dict[str, str] = {}
        self._items: set[int] = set()
        self._queues: dict[str, list[str]] = {}
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._renewer: threading.Thread | None = None

    def acquire(self, find: Callable[[], str], *, seconds: float, wait: float, check: Callable[[], None]) -> str:
        """Wait for the session whose id `find` returns, and give the lease's token.

        `find` and `check` are called at each try, and stop the wait by raising.
        """
        session_id, token = find(), secrets.token_hex(8)
        deadline, pause = time.monotonic() + wait, pauses()
        with self._changed:
            queue = self._queues.setdefault(session_id, [])
            queue.append(token)
        try:
            # Within a process, writers take turns in order of arrival.
            while queue[0] != token or not self._take(session_id, token, seconds):
                if time.monotonic() >= deadline:
                    raise still_busy(session_id, wait)
                self.wait_for_release(next(pause))
                check()
                find()
        finally:
            with self._changed:
                queue.remove(token)
                if not queue:
                    del self._queues[session_id]
        with self._changed:
            self._held[token] = session_id
            self._start_renewing(seconds)
        return token

    def wait_for_release(self, seconds: float) -> None:
        """Returns early if this process frees a session."""
        with self._changed:
            self._changed.wait(seconds)

    def hold_item(self, item_id: int, seconds: float) -> None:
        """Keep renewing the hold on an item of an inbox, which this process has added or claimed."""
        with self._changed:
            self._items.add(item_id)
            self._start_renewing(seconds)

    def release_item(self, item_id: int) -> None:
        with self._changed:
            if item_id not in self._items:
                return
            self._items.remove(item_id)
        with suppress(StorageError):  # The hold runs out by itself.
            self._db.query("UPDATE inbox SET held_until = 0 WHERE id = ?", [item_id])

    def release(self, token: str) -> None:
        with self._changed:
            session_id = self._held.pop(token, None)
        if session_id is None:
            return

        def free() -> None:
            sql = "UPDATE sessions SET holder = NULL WHERE id = ? AND holder = ? RETURNING last_seq, family"
            if self._db.query(sql, [session_id, token]) == [(0, None)]:
                self.remove_if_unused(session_id)

        with suppress(StorageError):  # The lease runs out by itself.
            self._db.atomic(free)
        with self._changed:
            self._changed.notify_all()

    def remove_if_unused(self, session_id: str) -> None:
        """It was opened for a message that was then refused. A copy has a family, and stays even if it is empty."""

        def remove() -> None:
            unused = "id = ? AND last_seq = 0 AND family IS NULL AND holder IS NULL"
            rows = self._db.query(f"SELECT n FROM sessions WHERE {unused}{self._db.for_update}", [session_id])
            is_empty = rows and not self._db.query("SELECT 1 FROM inbox WHERE session = ? LIMIT 1", rows[0])
            if is_empty and (row := self._catalog.find(session_id)):
                self._catalog.remove([row])

        self._db.atomic(remove)

    def close(self) -> None:
        self._closed.set()
        for item_id in list(self._items):
            self.release_item(item_id)
        for token in list(self._held):
            self.release(token)

    def _take(self, session_id: str, token: str, seconds: float) -> bool:
        """Never waits for the row, so that a writer frozen in a transaction cannot keep `acquire` past its time."""
        free = f"id = ? AND (holder IS NULL OR holder = ? OR held_until < {self._db.now})"
        sql = (
            f"UPDATE sessions SET holder = ?, held_until = {self._db.now} + ? "
            f"WHERE n = (SELECT n FROM sessions WHERE {free}{self._db.skip_locked}) RETURNING n"
        )
        return bool(self._db.query(sql, [token, seconds, session_id, token]))

    def _start_renewing(self, seconds: float) -> None:
        if self._renewer is None:
            self._renewer = threading.Thread(target=self._renew, args=[seconds], daemon=True)
            self._renewer.start()

    def _renew(self, seconds: float) -> None:
        while not self._closed.wait(seconds / _RENEWALS_A_LEASE):
            with self._changed:
                tokens, ids, items = list(self._held), list(self._held.values()), list(self._items)
                if not (tokens or items):
                    self._renewer = None
                    return
            with suppress(StorageError):  # The turn's own next write reports it.
                renewed = f"SET held_until = {self._db.now} + ? WHERE id IN"
                if tokens:
                    sql = f"UPDATE sessions {renewed} ({marks(ids)}) AND holder IN ({marks(tokens)})"
                    self._db.query(sql, [seconds, *ids, *tokens])
                if items:
                    self._db.query(f"UPDATE inbox {renewed} ({marks(items)}) AND held_until > 0", [seconds, *items])
