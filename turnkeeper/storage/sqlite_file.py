"""Creating a SQLite file, and saying what is wrong with one."""

import os
import sqlite3
from pathlib import Path

from turnkeeper.errors import StorageError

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
