"""API keys. Only a digest is kept, so a copy of the database gives nobody a key."""

import hashlib
import json
import secrets
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from turnkeeper.common.identity import checked_role
from turnkeeper.common.text import checked_id
from turnkeeper.errors import InvalidInput
from turnkeeper.storage.database import Database

PREFIX = "tk_"
_SELECT = "SELECT id, user_id, label, created_at, roles FROM api_keys"


@dataclass(frozen=True)
class Key:
    id: str
    user_id: str | None
    """None: a back end's key, which may name any user."""
    label: str = ""
    created_at: float = 0
    roles: tuple[str, ...] = ()
    """The approvers whose calls it may decide."""


def add_key_roles(db: Database) -> None:
    db.query("ALTER TABLE api_keys ADD COLUMN roles TEXT NOT NULL DEFAULT '[]'")


def digest(secret: str) -> str:
    """Keys are long and random, so a slow password hash would add nothing."""
    return hashlib.sha256(secret.encode()).hexdigest()


class Keys:
    def __init__(self, db: Database, now: Callable[[], float]) -> None:
        self._db = db
        self._now = now

    def create(self, user_id: str | None, label: str = "", roles: Iterable[str] = ()) -> tuple[Key, str]:
        """The key, and its secret, which cannot be read again."""
        owner = None if user_id is None else checked_id(user_id, "user_id")
        held = tuple(sorted(set(map(checked_role, roles))))
        key = Key(secrets.token_hex(6), owner, label and checked_id(label, "label"), self._now(), held)
        secret = f"{PREFIX}{key.id}_{secrets.token_hex(24)}"
        sql = "INSERT INTO api_keys (id, digest, user_id, label, created_at, roles) VALUES (?, ?, ?, ?, ?, ?)"
        values = [key.id, digest(secret), key.user_id, key.label, key.created_at, json.dumps(held)]
        self._db.atomic(lambda: self._db.query(sql, values), synced=True)
        return key, secret

    def find(self, secret: str) -> Key | None:
        rows = self._db.query(f"{_SELECT} WHERE digest = ?", [digest(secret)])
        return _key(rows[0]) if rows else None

    def all(self) -> list[Key]:
        return [_key(row) for row in self._db.query(f"{_SELECT} ORDER BY created_at, id")]

    def any(self) -> bool:
        return bool(self._db.query("SELECT 1 FROM api_keys LIMIT 1"))

    def revoke(self, key_id: str) -> None:
        sql, values = "DELETE FROM api_keys WHERE id = ? RETURNING id", [checked_id(key_id, "The key's id")]
        if not self._db.atomic(lambda: self._db.query(sql, values), synced=True):
            raise InvalidInput('No key has that id. "turnkeeper keys list" shows the ids.')

    def revoke_all(self, user_id: str) -> None:
        self._db.query("DELETE FROM api_keys WHERE user_id = ?", [checked_id(user_id, "user_id")])

    def recent_users(self, among_sessions: int = 1000) -> list[str]:
        """The users whom a back end's key might name: owners of the latest sessions, latest first."""
        sql = "SELECT user_id FROM sessions WHERE turns > 0 ORDER BY used_at DESC LIMIT ?"
        return list(dict.fromkeys(user for (user,) in self._db.query(sql, [among_sessions])))


def _key(row: Sequence[Any]) -> Key:
    key_id, user_id, label, created_at, roles = row
    return Key(key_id, user_id, label, created_at, tuple(json.loads(roles)))
