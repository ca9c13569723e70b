"""LangGraph's SQLite saver, on the store's connection."""

import sqlite3
import zlib
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import zstandard
from langgraph.checkpoint.serde.jsonplus import JsonPlusSerializer
from langgraph.checkpoint.sqlite import SqliteSaver

from turnkeeper.storage.checkpointer import Checkpointer
from turnkeeper.storage.database import T
from turnkeeper.storage.sqlite import SqliteDatabase
from turnkeeper.storage.store import Store

_UNPACK: dict[str, Callable[[bytes], bytes]] = {"": bytes, "zstd": zstandard.decompress, "zlib": zlib.decompress}
"""By what follows the "+" in a value's type. Version 0.1.0 wrote zlib."""
_WORTH_PACKING = 2000


class _PackingSerializer(JsonPlusSerializer):
    """Every checkpoint repeats the window. Postgres compresses large values by itself; SQLite does not."""

    def dumps_typed(self, obj: Any) -> tuple[str, bytes]:
        kind, data = super().dumps_typed(obj)
        return (kind, data) if len(data) < _WORTH_PACKING else (f"{kind}+zstd", zstandard.compress(data, 1))

    def loads_typed(self, data: tuple[str, bytes]) -> Any:
        kind, _, packing = data[0].partition("+")
        try:
            plain = _UNPACK[packing](data[1])
        except (KeyError, zlib.error, zstandard.ZstdError) as error:
            raise ValueError(str(error)) from error
        return super().loads_typed((kind, plain))


class SqliteCheckpointer(Checkpointer, SqliteSaver):
    writes_table = "writes"
    run_id_sql = "json_extract(CAST(metadata AS TEXT), '$.run_id')"

    def __init__(self, store: Store, db: SqliteDatabase, keep: int) -> None:
        with db.exclusive():
            SqliteSaver.__init__(self, db.connection)
        self.attach(store, keep)
        self.serde = _PackingSerializer(allowed_msgpack_modules=None)
        self.copied_columns = {
            "checkpoints": "checkpoint_ns, checkpoint_id, parent_checkpoint_id, type, checkpoint, metadata",
            "writes": "checkpoint_ns, checkpoint_id, task_id, task_path, idx, channel, type, value",
        }
        self._db = db
        self.reading(self.setup)

    def reading(self, work: Callable[[], T]) -> T:
        with self._db.exclusive():
            self.conn = self._db.connection  # A fork replaces it.
            return work()

    @contextmanager
    def cursor(self, transaction: bool = True) -> Iterator[sqlite3.Cursor]:
        """The stock method commits, which would part a write from its fence."""
        with self._db.exclusive(), closing(self._db.connection.cursor()) as cursor:
            yield cursor
