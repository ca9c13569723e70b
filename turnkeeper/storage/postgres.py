"""A PostgreSQL server as the database. Everything lives in the schema `turnkeeper`."""

import os
import secrets
import threading
import time
import weakref
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import unquote

import psycopg
from psycopg.conninfo import conninfo_to_dict
from psycopg_pool import ConnectionPool

from turnkeeper.common.environment import redact
from turnkeeper.common.text import one_line
from turnkeeper.common.threads import after_fork
from turnkeeper.errors import StorageError
from turnkeeper.storage.database import Database, Row, T

_OUTAGE_SECONDS = 30
_POOL_SIZE = 10
_SCHEMA_LOCK = 0x7475726E
_SESSION_SETUP = (
    "SET search_path = turnkeeper;"
    # A frozen client must not keep a session's row locked past its lease.
    "SET idle_in_transaction_session_timeout = '5s';"
    "SET lock_timeout = '30s'"
)
# Trying again helps after these: shutdown, start-up, a dropped transaction, a deadlock, too many clients.
_PASSING_STATES = ("08", "57P", "25P03", "40", "53300")
# Gives no row if this transaction has committed before, and waits if that commit is still under way.
_SIGN_RECEIPT = """INSERT INTO receipts (writer, stamp) VALUES (?, ?)
    ON CONFLICT (writer) DO UPDATE SET stamp = excluded.stamp, at = now()
    WHERE receipts.stamp <> excluded.stamp RETURNING 1"""
# Any other setting already waits for the local disk, and may wait for a replica too.
_SYNC_COMMIT = "SELECT set_config('synchronous_commit', 'on', true) WHERE current_setting('synchronous_commit') = 'off'"
_inherited_pools: list[object] = []
"""A parent process's, kept from the garbage collector: their connections and locks are not this process's to touch."""


class _Cursor(psycopg.Cursor[Any]):
    def executemany(self, query: Any, params_seq: Iterable[Any], *, returning: bool = False) -> None:
        """The stock method uses a pipeline, after which the server never times out an idle transaction."""
        with psycopg.ClientCursor(self.connection) as cursor:
            if statements := [cursor.mogrify(query, params) for params in params_seq]:
                cursor.execute(";".join(statements).encode(self.connection.info.encoding))


class PostgresDatabase(Database):
    dialect = "postgres"
    serial_key = "BIGINT GENERATED ALWAYS AS IDENTITY PRIMARY KEY"
    now = "extract(epoch FROM clock_timestamp())::float8"
    for_update = " FOR UPDATE"
    skip_locked = " FOR UPDATE SKIP LOCKED"
    checkpoint_tables = ("checkpoints", "checkpoint_blobs", "checkpoint_writes")

    def __init__(self, url: str) -> None:
        self._url = url
        self.label = _label(url)
        try:
            # The pool hides why it cannot connect, so a wrong address or password is found here.
            psycopg.connect(url, connect_timeout=10).close()
        except psycopg.Error as error:
            raise self._failure(error) from None
        self._start()
        after_fork(self, PostgresDatabase._start_in_child)
        try:
            self.connected(self._prepare_receipts)
        except BaseException:
            self.close()
            raise

    def _start(self) -> None:
        self._pid = os.getpid()
        self._thread = threading.local()
        self._idle_writers: list[str] = []
        self.pool: ConnectionPool[psycopg.Connection[Any]] = ConnectionPool(
            self._url,
            min_size=1,
            max_size=_POOL_SIZE,
            kwargs={"autocommit": True, "connect_timeout": 10, "cursor_factory": _Cursor},
            configure=_configure,
            reconnect_timeout=2,
            open=False,
        )
        # A pool that is still open when Python exits holds it up, waiting for threads that are already frozen.
        self._close = weakref.finalize(self, _close_own, self.pool, self._pid)

    def _start_in_child(self) -> None:
        """On a shared connection, each process would read the others' answers."""
        if self._close.detach():
            _inherited_pools.append(self.pool)
            self._start()

    @property
    def connection(self) -> psycopg.Connection[Any]:
        """This thread's connection, inside `connected` or `atomic`."""
        connection: psycopg.Connection[Any] = self._thread.connection
        return connection

    def connected(self, work: Callable[[], T]) -> T:
        """Run `work` with a connection, again from its start if the server goes away."""
        if getattr(self._thread, "connection", None) is not None:
            return work()
        if self._pid != os.getpid():
            raise self.forked_unseen()
        deadline = time.monotonic() + _OUTAGE_SECONDS
        while True:
            try:
                if self.pool.closed and self._close.alive:
                    self.pool.open()
                with self.pool.connection(timeout=2) as self._thread.connection:
                    return work()
            except psycopg.Error as error:
                if self.pool.closed or not _can_pass(error) or time.monotonic() > deadline:
                    raise self._failure(error) from None
                time.sleep(0.05)
            finally:
                self._thread.connection = None

    def query(self, sql: str, params: Sequence[Any] = ()) -> list[Row]:
        def run() -> list[Row]:
            cursor = self.connection.execute(_placeholders(sql), params)
            return cursor.fetchall() if cursor.description else []

        return self.connected(run)

    def query_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        self.atomic(lambda: self.connection.cursor().executemany(_placeholders(sql), rows))

    def atomic(self, work: Callable[[], T], *, synced: bool = False) -> T:
        """A commit whose answer was lost leaves a receipt, so it is never made twice."""
        held = getattr(self._thread, "connection", None)
        if held is not None and held.info.transaction_status != psycopg.pq.TransactionStatus.IDLE:
            return work()
        try:
            writer = self._idle_writers.pop()
        except IndexError:
            writer = secrets.token_hex(8)
        stamp = secrets.token_hex(8)
        results: list[T] = []

        def run() -> T:
            with self.connection.transaction():
                if synced:
                    self.query(_SYNC_COMMIT)
                if self.query(_SIGN_RECEIPT, [writer, stamp]):
                    results.append(work())
            return results[-1]

        try:
            return self.connected(run)
        finally:
            self._idle_writers.append(writer)

    def has_table(self, name: str) -> bool:
        sql = "SELECT 1 FROM pg_tables WHERE schemaname = 'turnkeeper' AND tablename = ?"
        return bool(self.query(sql, [name]))

    def lock_schema(self) -> None:
        self.query("SET LOCAL lock_timeout = 0")  # Another process's migration takes as long as it takes.
        self.query("SELECT pg_advisory_xact_lock(?)", [_SCHEMA_LOCK])
        if not self.query("SELECT 1 FROM pg_namespace WHERE nspname = 'turnkeeper'"):
            self.query("CREATE SCHEMA turnkeeper")

    def scrub(self) -> None:
        """Autovacuum reclaims deleted rows."""

    def close(self) -> None:
        self._close()

    def _prepare_receipts(self) -> None:
        with self.connection.transaction():
            if not self.has_table("receipts"):
                self.lock_schema()
                self.query(
                    "CREATE TABLE IF NOT EXISTS receipts "
                    "(writer TEXT PRIMARY KEY, stamp TEXT NOT NULL, at TIMESTAMPTZ NOT NULL DEFAULT now())"
                )
            self.query("DELETE FROM receipts WHERE at < now() - interval '1 day'")

    def _failure(self, error: psycopg.Error) -> StorageError:
        cause = one_line(redact(error.diag.message_primary or str(error), {}), 200)
        return StorageError(f"Postgres at {self.label} failed: {cause}. Check the server and AGENT_DB.")


def _label(url: str) -> str:
    """Refuses a URL that would be cut in the wrong place, since errors would then quote pieces of the password."""
    with suppress(psycopg.ProgrammingError):
        parts = conninfo_to_dict(url)
        host, port, name = (str(parts.get(key) or "") for key in ("host", "port", "dbname"))
        misplaced = any("@" in part and part not in unquote(url.replace("@", "")) for part in (host, name))
        if not misplaced and not port.strip("0123456789,"):
            return f"{host or 'localhost'}:{port or 5432}/{name}"
    raise StorageError(
        "AGENT_DB is not a valid Postgres URL. Write postgresql://user:password@host:5432/name, "
        "with special characters percent-encoded: %40 for @, %2F for / and %25 for %."
    )


def _close_own(pool: ConnectionPool[Any], pid: int) -> None:
    if pid == os.getpid():
        pool.close()


def _configure(connection: psycopg.Connection[Any]) -> None:
    connection.execute(_SESSION_SETUP)


def _placeholders(sql: str) -> str:
    return sql.replace("%", "%%").replace("?", "%s")


def _can_pass(error: psycopg.Error) -> bool:
    if error.sqlstate is None:
        return isinstance(error, psycopg.OperationalError)
    return error.sqlstate.startswith(_PASSING_STATES)
