"""LangGraph's Postgres saver, on the store's pool."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from langgraph.checkpoint.postgres import PostgresSaver
from psycopg import Cursor
from psycopg.rows import DictRow, dict_row

from turnkeeper.storage.checkpointer import Checkpointer
from turnkeeper.storage.database import T
from turnkeeper.storage.postgres import PostgresDatabase
from turnkeeper.storage.store import Store


class PostgresCheckpointer(Checkpointer, PostgresSaver):
    writes_table = "checkpoint_writes"
    run_id_sql = "metadata ->> 'run_id'"

    def __init__(self, store: Store, db: PostgresDatabase, keep: int) -> None:
        PostgresSaver.__init__(self, db.pool)
        self.attach(store, keep)
        self.copied_columns = {
            "checkpoints": "checkpoint_ns, checkpoint_id, parent_checkpoint_id, type, checkpoint, metadata",
            "checkpoint_blobs": "checkpoint_ns, channel, version, type, blob",
            "checkpoint_writes": "checkpoint_ns, checkpoint_id, task_id, task_path, idx, channel, type, blob",
        }
        self._db = db
        # Processes that start together set up under one lock, and CONCURRENTLY cannot run in a transaction.
        self.MIGRATIONS = [sql.replace("CONCURRENTLY ", "") for sql in self.MIGRATIONS]
        db.atomic(self._set_up_alone)

    def _set_up_alone(self) -> None:
        self._db.lock_schema()
        self.setup()

    def reading(self, work: Callable[[], T]) -> T:
        return self._db.connected(work)

    def drop_unused_values(self, thread_id: str) -> None:
        self._db.query(
            """DELETE FROM checkpoint_blobs b WHERE thread_id = ? AND NOT EXISTS (
                SELECT 1 FROM checkpoints c
                WHERE c.thread_id = b.thread_id AND c.checkpoint_ns = b.checkpoint_ns
                  AND c.checkpoint -> 'channel_versions' ->> b.channel = b.version)""",
            [thread_id],
        )

    @contextmanager
    def _cursor(self, *, pipeline: bool = False) -> Iterator[Cursor[DictRow]]:
        """The stock method takes a connection of its own, under one lock for all sessions."""
        with self._db.connection.cursor(binary=True, row_factory=dict_row) as cursor:
            yield cursor
