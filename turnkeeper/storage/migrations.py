"""The schema. `MIGRATIONS` is append-only: a database's version is how many of them it has had."""

from collections.abc import Callable

from turnkeeper.errors import StorageError
from turnkeeper.storage.cards import add_cards
from turnkeeper.storage.catalog import add_metadata
from turnkeeper.storage.children import add_parents
from turnkeeper.storage.database import Database
from turnkeeper.storage.files import create_file_tables
from turnkeeper.storage.histories import add_histories
from turnkeeper.storage.images import create_image_tables
from turnkeeper.storage.inbox import create_inbox
from turnkeeper.storage.keys import add_key_roles
from turnkeeper.storage.origins import add_origins
from turnkeeper.storage.replaced import add_replaced
from turnkeeper.storage.search import create_search_tables
from turnkeeper.storage.usage import add_usage, add_usage_cost


def create_tables(db: Database) -> None:
    db.query(f"""CREATE TABLE sessions (
        n {db.serial_key},
        id TEXT NOT NULL UNIQUE,
        user_id TEXT NOT NULL,
        title TEXT NOT NULL DEFAULT '',
        created_at DOUBLE PRECISION NOT NULL,
        used_at DOUBLE PRECISION NOT NULL,
        status TEXT NOT NULL DEFAULT 'answered',
        pending TEXT,                              -- JSON: the calls that wait for the user
        turns INTEGER NOT NULL DEFAULT 0,
        open_turn INTEGER NOT NULL DEFAULT 0,      -- the only turn that a run may add messages to
        last_seq INTEGER NOT NULL DEFAULT 0,
        message_seq INTEGER NOT NULL DEFAULT 0,    -- the newest message in the journal
        checkpoint_seq INTEGER NOT NULL DEFAULT 0, -- the newest message in any checkpoint
        summary_seq INTEGER NOT NULL DEFAULT 0,
        family BIGINT,                             -- shared by a session and its forks
        holder TEXT,                               -- the lease's token
        held_until DOUBLE PRECISION
    )""")
    db.query("CREATE INDEX sessions_by_user ON sessions (user_id, used_at)")
    db.query("CREATE INDEX sessions_by_use ON sessions (used_at)")
    db.query(f"""CREATE TABLE journal (
        id {db.serial_key},
        session BIGINT NOT NULL,
        seq INTEGER NOT NULL,
        turn INTEGER NOT NULL,
        kind TEXT NOT NULL,
        key TEXT,
        at DOUBLE PRECISION NOT NULL,
        text TEXT,                                 -- NULL: the same as the next entry's
        data TEXT NOT NULL
    )""")
    db.query("CREATE UNIQUE INDEX journal_by_seq ON journal (session, seq)")
    db.query("CREATE INDEX journal_by_turn ON journal (session, turn)")
    db.query("CREATE UNIQUE INDEX journal_by_key ON journal (session, key) WHERE key IS NOT NULL")
    db.query("""CREATE TABLE ledger (
        session BIGINT NOT NULL,
        call_id TEXT NOT NULL,
        attempts INTEGER NOT NULL DEFAULT 0,
        asked INTEGER NOT NULL DEFAULT 0,
        granted INTEGER NOT NULL DEFAULT 0,
        paused INTEGER NOT NULL DEFAULT 0,
        outcome TEXT,
        PRIMARY KEY (session, call_id)
    )""")
    db.query(f"CREATE TABLE profile (id {db.serial_key}, user_id TEXT NOT NULL, fact TEXT NOT NULL)")
    db.query("CREATE INDEX profile_by_user ON profile (user_id)")
    create_search_tables(db)
    db.query("""CREATE TABLE api_keys (
        id TEXT PRIMARY KEY,
        digest TEXT NOT NULL UNIQUE,
        user_id TEXT,                              -- NULL: a back end's key, which may name any user
        label TEXT NOT NULL,
        created_at DOUBLE PRECISION NOT NULL
    )""")


def index_waiting(db: Database) -> None:
    db.query("CREATE INDEX sessions_waiting ON sessions (used_at) WHERE pending IS NOT NULL")


MIGRATIONS: list[Callable[[Database], None]] = [
    create_tables,
    add_origins,
    add_parents,
    create_image_tables,
    add_usage,
    index_waiting,
    add_key_roles,
    add_histories,
    add_cards,
    create_file_tables,
    add_usage_cost,
    add_metadata,
    add_replaced,
    create_inbox,
]


def migrate(db: Database) -> None:
    def upgrade() -> None:
        db.lock_schema()
        if not db.has_table("turnkeeper_schema"):
            db.query("CREATE TABLE turnkeeper_schema (version INTEGER NOT NULL)")
            db.query("INSERT INTO turnkeeper_schema VALUES (0)")
        for migration in MIGRATIONS[_version(db) :]:
            migration(db)
        db.query("UPDATE turnkeeper_schema SET version = ?", [len(MIGRATIONS)])

    if _version(db) < len(MIGRATIONS):
        db.atomic(upgrade, synced=True)


def _version(db: Database) -> int:
    if not db.has_table("turnkeeper_schema"):
        return 0
    version: int = db.query("SELECT max(version) FROM turnkeeper_schema")[0][0]
    if version > len(MIGRATIONS):
        raise StorageError(
            f"The database {db.label} has schema version {version}, newer than this Turnkeeper's "
            f"{len(MIGRATIONS)}. Upgrade Turnkeeper."
        )
    return version
