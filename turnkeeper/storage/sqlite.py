"""A SQLite file as the database."""

import os
import sqlite3
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from weakref import WeakSet

from turnkeeper.common.threads import at_fork, spawn
from turnkeeper.errors import StorageError
from turnkeeper.storage.database import Database, Row, T

BUSY_SECONDS = 30
_NOT_A_DATABASE = "is not a SQLite database. Point AGENT_DB at a Turnkeeper file or a new path"
_PROBLEMS = {
    sqlite3.SQLITE_FULL: "cannot grow: the disk is full. Free some space, then resume",
    sqlite3.SQLITE_IOERR: "could not be written or read. Check that the disk has space and is healthy",
    sqlite3.SQLITE_READONLY: "is read-only. Make the file and its folder writable, or set AGENT_DB",
    sqlite3.SQLITE_CANTOPEN: "cannot be opened. Check that it is a file in a writable folder, or set AGENT_DB",
    sqlite3.SQLITE_CORRUPT: 'is corrupt. Restore a backup, or salvage a copy with ".recover" in sqlite3',
    sqlite3.SQLITE_NOTADB: _NOT_A_DATABASE,
    sqlite3.SQLITE_BUSY: f"stayed locked for {BUSY_SECONDS} s. Close the program that holds it",
}


def failure(path: str, error: sqlite3.DatabaseError) -> StorageError:
    problem = _PROBLEMS.get(getattr(error, "sqlite_errorcode", 0) & 0xFF, f"failed: {error}")
    return StorageError(f"The database {path} {problem}.")


def create_private(path: Path) -> str:
    try:
        if not path.exists():
            path.parent.mkdir(parents=True, exist_ok=True)
            path.touch(mode=0o600)
        elif path.is_file() and path.stat().st_size == 1:  # SQLite would take it for an empty database.
            raise StorageError(f"The database {path} {_NOT_A_DATABASE}.")
        elif not os.access(path, os.W_OK):  # SQLite would leave read-only side files, which outlast the fix.
            raise StorageError(f"The database {path} {_PROBLEMS[sqlite3.SQLITE_READONLY]}.")
    except OSError as error:
        raise StorageError(
            f"The database {path} cannot be created ({error.strerror}). Set AGENT_DB to a writable path."
        ) from error
    return str(path.absolute())


_SCRUB_PAUSE = 0.1


class SqliteDatabase(Database):
    """One connection, shared by all threads. No transaction spans a model request or a tool."""

    dialect = "sqlite"
    serial_key = "INTEGER PRIMARY KEY AUTOINCREMENT"
    now = "((julianday('now') - 2440587.5) * 86400)"
    for_update = skip_locked = ""
    checkpoint_tables = ("checkpoints", "writes")

    def __init__(self, path: str) -> None:
        self.label = path if path == ":memory:" else create_private(Path(path).expanduser())
        self._lock = threading.RLock()
        self._connection: sqlite3.Connection | None = None
        self._opened_by = self._scrubbing_in = 0  # Process ids.
        self._closed = False
        with _registering:
            if any(other.label == self.label and other._inherited for other in _databases):
                raise self.forked_unseen()
            _databases.add(self)

    @property
    def connection(self) -> sqlite3.Connection:
        """Use it inside `exclusive`, and do not keep it: a fork closes it."""
        if self._connection is not None and self._opened_by == os.getpid():
            return self._connection
        if self._inherited:
            raise self.forked_unseen()
        if self._connection is None:
            if self._closed:
                raise StorageError(f"The database {self.label} is closed. Make a new Agent.")
            made = sqlite3.connect(self.label, timeout=BUSY_SECONDS, isolation_level=None, check_same_thread=False)
            try:
                made.executescript("PRAGMA secure_delete=ON; PRAGMA synchronous=NORMAL; PRAGMA foreign_keys=ON")
            except BaseException:
                made.close()
                raise
            self._connection, self._opened_by = made, os.getpid()
        return self._connection

    @property
    def _inherited(self) -> bool:
        return self._connection is not None and self._opened_by != os.getpid() and self.label != ":memory:"

    def check_ours(self) -> None:
        names = [name for (name,) in self.query("SELECT name FROM sqlite_master WHERE type = 'table'")]
        if names and "turnkeeper_schema" not in names:
            raise StorageError(
                f"{self.label} is another program's database (it has a table {names[0]!r}). "
                "Point AGENT_DB at a Turnkeeper file or a new path."
            )

    def use_write_ahead_log(self) -> None:
        # Changing the journal mode ignores the busy timeout, and new processes race to do it.
        deadline = time.monotonic() + BUSY_SECONDS
        with self.exclusive():
            while True:
                try:
                    self.connection.execute("PRAGMA journal_mode=WAL")
                    break
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or time.monotonic() > deadline:
                        raise
                    time.sleep(0.02)

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        """Hold the connection, and turn its failures into errors that say what to do."""
        with self._lock:
            try:
                yield
            except sqlite3.DatabaseError as error:
                raise failure(self.label, error) from error

    def query(self, sql: str, params: Sequence[Any] = ()) -> list[Row]:
        try:  # A turn makes some sixty queries, and `exclusive` would double what they cost.
            with self._lock:
                return self.connection.execute(sql, params).fetchall()
        except sqlite3.DatabaseError as error:
            raise failure(self.label, error) from error

    def query_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        with self.exclusive():
            self.connection.executemany(sql, rows)

    def atomic(self, work: Callable[[], T], *, synced: bool = False) -> T:
        with self.exclusive():
            connection = self.connection
            if connection.in_transaction:
                return work()
            if synced:
                connection.execute("PRAGMA synchronous=FULL")
            try:
                connection.execute("BEGIN IMMEDIATE")
                result = work()
                connection.commit()
                return result
            finally:
                connection.rollback()
                if synced:
                    connection.execute("PRAGMA synchronous=NORMAL")

    def has_table(self, name: str) -> bool:
        return bool(self.query("SELECT 1 FROM sqlite_master WHERE name = ?", [name]))

    def lock_schema(self) -> None:
        """Every SQLite transaction here already excludes other writers."""

    def scrub(self, wait: float = 0.5) -> None:
        """A reader that stays for longer than `wait`, as a backup does, is waited for on another thread."""
        with self.exclusive():
            if self.connection.in_transaction:
                return
        deadline = time.monotonic() + wait
        while not self._empty_log():
            if time.monotonic() >= deadline:
                with self._lock:
                    if self._scrubbing_in != os.getpid():
                        self._scrubbing_in = os.getpid()
                        spawn(self._scrub_later)
                return
            time.sleep(_SCRUB_PAUSE)

    def close(self) -> None:
        with self._lock:
            if self._scrubbing_in == os.getpid():
                with suppress(StorageError):
                    self._empty_log()
            self._closed = True
            self._disconnect()

    def _scrub_later(self) -> None:
        while self._scrubbing_in and not self._closed:
            time.sleep(_SCRUB_PAUSE)
            with suppress(StorageError):
                self._empty_log()

    def _empty_log(self) -> bool:
        """Truncating keeps writers out while it waits for readers, so it is tried only when it should be quick."""
        with self._lock:
            busy, frames, copied = self.query("PRAGMA main.wal_checkpoint(PASSIVE)")[0]
            if busy or copied < frames:
                return False
            self.query("PRAGMA busy_timeout=20")
            try:
                busy = self.query("PRAGMA main.wal_checkpoint(TRUNCATE)")[0][0]
            finally:
                self.query(f"PRAGMA busy_timeout={BUSY_SECONDS * 1000}")
            if not busy:
                self._scrubbing_in = 0
            return not busy

    def _disconnect(self) -> None:
        if self._connection is not None and not self._inherited:
            self._connection.close()
            self._connection = None


_databases: WeakSet[SqliteDatabase] = WeakSet()
_registering = threading.Lock()
_forking = ExitStack()


def _close_for_fork() -> None:
    """A child inherits SQLite's record of the file locks, but not the locks, so its writes would be lost.

    That holds for its new connections too. So none is open during a fork, and each side opens its own afterwards.
    """
    _registering.acquire()
    for database in _databases:
        _forking.enter_context(database._lock)
        if database.label != ":memory:":
            database._disconnect()


def _end_fork() -> None:
    _forking.close()
    _registering.release()


at_fork(before=_close_for_fork, after_in_parent=_end_fork, after_in_child=_end_fork)
