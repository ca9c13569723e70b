"""Opening a database, and the parts of the storage that stand on it."""

import copy
import re
import time
from collections.abc import Callable

from turnkeeper.errors import ConfigError, missing_extra
from turnkeeper.storage.catalog import Catalog
from turnkeeper.storage.database import Database
from turnkeeper.storage.inbox import Inbox
from turnkeeper.storage.journal import Journal
from turnkeeper.storage.leases import Leases
from turnkeeper.storage.migrations import migrate
from turnkeeper.storage.profiles import Profiles
from turnkeeper.storage.sqlite import SqliteDatabase

# Taken for a path, each of these would make a SQLite file with the password in its name.
_SERVER_ADDRESS = re.compile(
    r"(host|hostaddr|dbname|server|service) *=|.*\b(password|pwd) *=|[\w.+-]{2,}:.*@|postgres(ql)?:",
    re.IGNORECASE,
)


class Store:
    def __init__(self, address: str, now: Callable[[], float] = time.time) -> None:
        self.db = _open(address)
        self.now = now
        self.catalog = Catalog(self.db, now)
        self.leases = Leases(self.db, self.catalog)
        self.inbox = Inbox(self.db, now)
        self.profiles = Profiles(self.db)

    def journal(self, session_id: str, user_id: str, token: str | None = None) -> Journal:
        """The journal of a session that this user owns. `token` is the lease's, if one is held."""
        return Journal(self.db, self.catalog.owned(session_id, user_id), self.now, token)

    def revoke_lease(self, session_id: str, user_id: str) -> None:
        """Whoever held the session, in any process, is refused their next write."""
        self.db.query("UPDATE sessions SET holder = NULL WHERE n = ?", [self.catalog.owned(session_id, user_id).n])

    def of_children(self) -> "Store":
        """The same database as a sub-agent sees it. Only the original is closed."""
        view = copy.copy(self)
        view.catalog = Catalog(self.db, self.now, of_children=True)
        return view

    def close(self) -> None:
        self.leases.close()
        self.db.close()


def _open(address: str) -> Database:
    db = _connect(address)
    try:
        if isinstance(db, SqliteDatabase):
            db.check_ours()
        migrate(db)
        if isinstance(db, SqliteDatabase):
            db.use_write_ahead_log()
            db.scrub(wait=0)  # The process that deleted something may have ended before it could.
    except BaseException:
        db.close()
        raise
    return db


def _connect(address: str) -> Database:
    scheme, is_url, _ = address.partition("://")
    if _SERVER_ADDRESS.match(scheme):
        raise ConfigError(
            "AGENT_DB looks like a server's address, but is not a URL. "
            "Write postgresql://user:password@host:5432/name. If it is a SQLite file, give the file another name."
        )
    if not is_url:
        return SqliteDatabase(address)
    if scheme not in ("postgresql", "postgres"):
        raise ConfigError(f"AGENT_DB is a {scheme}:// URL. Give a SQLite file's plain path, or a postgresql:// URL.")
    try:
        from turnkeeper.storage.postgres import PostgresDatabase
    except ImportError:
        raise missing_extra("Postgres", "postgres") from None
    return PostgresDatabase(address)
