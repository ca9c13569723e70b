"""The session of a sub-agent. It belongs to one call of its parent's, and is reached only through that call."""

import uuid
from collections.abc import Sequence
from dataclasses import replace
from typing import cast

from turnkeeper.exchange import ToolCall
from turnkeeper.results import Pending
from turnkeeper.storage.catalog import Catalog
from turnkeeper.storage.database import Database
from turnkeeper.storage.journal import Journal


def add_parents(db: Database) -> None:
    db.query("ALTER TABLE sessions ADD COLUMN parent BIGINT")
    db.query("ALTER TABLE sessions ADD COLUMN parent_call TEXT")
    db.query("CREATE UNIQUE INDEX sessions_by_parent ON sessions (parent, parent_call) WHERE parent IS NOT NULL")


def open_child(parent: Journal, call_id: str) -> Journal:
    """Call inside `parent.write`. Whoever holds a session holds its children, so an earlier lease ends here."""
    parent.db.query(
        "INSERT INTO sessions (id, user_id, created_at, used_at, parent, parent_call) VALUES (?, ?, ?, ?, ?, ?) "
        "ON CONFLICT (parent, parent_call) WHERE parent IS NOT NULL DO UPDATE SET holder = NULL",
        [str(uuid.uuid4()), parent.session.user_id, parent.now(), parent.now(), parent.session.n, call_id],
    )
    return cast(Journal, child_of(parent, call_id))


def child_of(parent: Journal, call_id: str) -> Journal | None:
    row = Catalog(parent.db, parent.now).child(parent.session, call_id)
    return Journal(parent.db, row, parent.now, None) if row else None


def relayed(call: ToolCall, waiting: Sequence[Pending]) -> list[Pending]:
    """A child's waiting calls as its parent shows them. Two models may well choose the same id."""
    return [
        replace(
            each,
            id=f"{call.id}.{each.id}",
            description=each.description if each.reason == "question" else f"{call.name}: {each.description}",
        )
        for each in waiting
    ]


def delegation_key(call_id: str) -> str:
    """Of the parent's note that a call went to a sub-agent."""
    return f"d:{call_id}"
