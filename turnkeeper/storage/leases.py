"""One writer a session. A lease runs out unless renewed; `fence` refuses a writer that lost it."""

import secrets
import threading
import time
from collections.abc import Callable
from contextlib import suppress

from turnkeeper.common.threads import after_fork
from turnkeeper.errors import SessionBusy, StorageError
from turnkeeper.storage.catalog import Catalog
from turnkeeper.storage.database import Database, marks

_RENEWALS_A_LEASE = 4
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


class Leases:
    def __init__(self, db: Database, catalog: Catalog) -> None:
        self._db = db
        self._catalog = catalog
        self._reset()
        after_fork(self, Leases._reset)

    def _reset(self) -> None:
        """A forked child holds none of its parent's leases."""
        self._held: dict[str, str] = {}
        self._queues: dict[str, list[str]] = {}
        self._changed = threading.Condition()
        self._closed = threading.Event()
        self._renewer: threading.Thread | None = None

    def acquire(self, find: Callable[[], str], *, seconds: float, wait: float, check: Callable[[], None]) -> str:
        """Wait for the session whose id `find` returns, and give the lease's token.

        `find` and `check` are called at each try, and stop the wait by raising.
        """
        session_id, token = find(), secrets.token_hex(8)
        deadline, pause = time.monotonic() + wait, 0.005
        with self._changed:
            queue = self._queues.setdefault(session_id, [])
            queue.append(token)
        try:
            # Within a process, writers take turns in order of arrival.
            while queue[0] != token or not self._take(session_id, token, seconds):
                if time.monotonic() >= deadline:
                    raise SessionBusy(
                        f"Session {session_id!r} is still busy with another turn after {wait:g} s. "
                        "Nothing was recorded. Try again, or raise AGENT_WAIT_SECONDS."
                    )
                with self._changed:
                    self._changed.wait(pause)
                pause = min(pause * 2, _LONGEST_PAUSE)
                check()
                find()
        finally:
            with self._changed:
                queue.remove(token)
                if not queue:
                    del self._queues[session_id]
        with self._changed:
            self._held[token] = session_id
            if self._renewer is None:
                self._renewer = threading.Thread(target=self._renew, args=[seconds], daemon=True)
                self._renewer.start()
        return token

    def release(self, token: str) -> None:
        with self._changed:
            session_id = self._held.pop(token, None)
        if session_id is None:
            return

        def free() -> None:
            sql = "UPDATE sessions SET holder = NULL WHERE id = ? AND holder = ? RETURNING last_seq, family"
            # Opened for a message that was then refused. A copy has a family, and stays even if it is empty.
            unused = self._db.query(sql, [session_id, token]) == [(0, None)]
            if unused and (row := self._catalog.find(session_id)):
                self._catalog.remove([row])

        with suppress(StorageError):  # The lease runs out by itself.
            self._db.atomic(free)
        with self._changed:
            self._changed.notify_all()

    def close(self) -> None:
        self._closed.set()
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

    def _renew(self, seconds: float) -> None:
        while not self._closed.wait(seconds / _RENEWALS_A_LEASE):
            with self._changed:
                tokens, ids = list(self._held), list(self._held.values())
                if not tokens:
                    self._renewer = None
                    return
            with suppress(StorageError):  # The turn's own next write reports it.
                self._db.query(
                    f"UPDATE sessions SET held_until = {self._db.now} + ? "
                    f"WHERE id IN ({marks(ids)}) AND holder IN ({marks(tokens)})",
                    [seconds, *ids, *tokens],
                )
