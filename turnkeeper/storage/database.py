"""What the storage logic needs from a database. The logic itself is written once, on top of this."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from typing import Any, Literal, TypeVar

from turnkeeper.errors import StorageError

T = TypeVar("T")
Row = tuple[Any, ...]


class Database(ABC):
    dialect: Literal["sqlite", "postgres"]
    label: str
    """Names the database in errors, without its password."""
    serial_key: str
    """The column type of an integer key that is never reused."""
    now: str
    """SQL for the time in seconds, by a clock that all writers share."""
    for_update: str
    """Ends a SELECT whose rows must not change until the transaction does."""
    skip_locked: str
    """Like `for_update`, but leaves out the rows that another transaction holds."""
    checkpoint_tables: tuple[str, ...]

    @abstractmethod
    def query(self, sql: str, params: Sequence[Any] = ()) -> list[Row]:
        """Run one statement with `?` placeholders, inside this thread's transaction if it has one."""

    @abstractmethod
    def query_many(self, sql: str, rows: Sequence[Sequence[Any]]) -> None:
        """Run one statement for each row."""

    @abstractmethod
    def atomic(self, work: Callable[[], T], *, synced: bool = False) -> T:
        """Run `work` in a transaction, or as part of this thread's open one.

        `work` may be run again after a lost connection, but commits once.
        `synced` waits until the commit is on disk.
        """

    @abstractmethod
    def has_table(self, name: str) -> bool: ...

    @abstractmethod
    def lock_schema(self) -> None:
        """Keep other processes from changing the schema until this transaction ends."""

    @abstractmethod
    def scrub(self) -> None:
        """Remove what deleted rows left behind in the database's side files, now or as soon as readers allow."""

    @abstractmethod
    def close(self) -> None: ...

    def corrupt(self, what: str) -> StorageError:
        return StorageError(
            f"The database {self.label} is corrupt: {what} cannot be read. Restore a backup, or delete the session."
        )

    def forked_unseen(self) -> StorageError:
        return StorageError(
            f"The database {self.label} was open when this process was forked without Python's fork hooks, "
            "so using it here is not safe. Make each Agent after the fork (in uWSGI, set lazy-apps)."
        )


def marks(values: Sequence[object]) -> str:
    """Placeholders for an `IN (...)` list."""
    return ",".join("?" * len(values))
