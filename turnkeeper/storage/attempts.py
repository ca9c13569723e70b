"""The attempts at calls that are running in this process. A tool's thread outlives a cancel or a timeout."""

from collections.abc import Iterator
from contextlib import contextmanager

from turnkeeper.common.threads import at_fork
from turnkeeper.storage.database import Database

_RUNNING: set[tuple[Database, int, str, int]] = set()
at_fork(after_in_child=_RUNNING.clear)


@contextmanager
def running(db: Database, session: int, call_id: str, attempt: int) -> Iterator[None]:
    """Leave the block only once any outcome is in the ledger."""
    _RUNNING.add(key := (db, session, call_id, attempt))
    try:
        yield
    finally:
        _RUNNING.discard(key)


def is_running(db: Database, session: int, call_id: str, attempt: int) -> bool:
    return (db, session, call_id, attempt) in _RUNNING
