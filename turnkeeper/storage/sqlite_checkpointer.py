"""LangGraph's SQLite saver, on the store's connection."""

import sqlite3
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager

from langgraph.checkpoint.sqlite import SqliteSaver

from turnkeeper.storage.checkpointer import Checkpointer
from turnkeeper.storage.database import T
from turnkeeper.storage.sqlite import SqliteDatabase
from turnkeeper.storage.store import Store


class SqliteCheckpointer(Checkpointer, SqliteSaver):
    writes_table = "writes"
    run_id_sql = "json_extract(CAST(metadata AS TEXT), '$.run_id')"

    def __init__(self, store: Store, db: SqliteDatabase, keep: int) -> None:
        SqliteSaver.__init__(self, db.connection)
        self.attach(store, keep)
        self.copied_columns = {
            "checkpoints": "checkpoint_ns, checkpoint_id, parent_checkpoint_id, type, checkpoint, metadata",
            "writes": "checkpoint_ns, checkpoint_id, task_id, task_path, idx, channel, type, value",
        }
        self._db = db
        self.reading(self.setup)

    def reading(self, work: Callable[[], T]) -> T:
        with self._db.exclusive():
            return work()

    @contextmanager
    def cursor(self, transaction: bool = True) -> Iterator[sqlite3.Cursor]:
        """The stock method commits, which would part a write from its fence."""
        with self._db.exclusive(), closing(self.conn.cursor()) as cursor:
            yield cursor
