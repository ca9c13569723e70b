"""Each user's model requests and their tokens, apart from the sessions: deleting or forking one changes no total."""

import hashlib
import json

from turnkeeper.results import Usage
from turnkeeper.storage.database import Database

_BATCH = 1000
_INSERT = (
    "INSERT INTO usage (user_digest, at, input_tokens, output_tokens) VALUES (?, ?, ?, ?) "
    "ON CONFLICT (user_digest, at) DO"
)


def add_usage(db: Database) -> None:
    db.query(f"""CREATE TABLE usage (
        user_digest TEXT NOT NULL,
        at DOUBLE PRECISION NOT NULL,
        input_tokens BIGINT NOT NULL,
        output_tokens BIGINT NOT NULL,
        requests INTEGER NOT NULL DEFAULT 1,
        PRIMARY KEY (user_digest, at)
    ){" WITHOUT ROWID" if db.dialect == "sqlite" else ""}""")
    earlier = (
        "SELECT journal.id, user_id, at, data FROM journal JOIN sessions ON n = session "
        "WHERE kind = 'model' AND seq > loaded_seq AND journal.id > ? ORDER BY journal.id LIMIT ?"
    )
    last = 0
    while rows := db.query(earlier, [last, _BATCH]):
        requests = [(_digest(user), at, *json.loads(data)["tokens"]) for _, user, at, data in rows]
        # A fork's copy of a request has the same time, and so counts once.
        db.query_many(f"{_INSERT} NOTHING", requests)
        last = rows[-1][0]


def count_request(db: Database, user_id: str, at: float, input_tokens: int, output_tokens: int) -> None:
    db.query(
        f"{_INSERT} UPDATE SET input_tokens = usage.input_tokens + excluded.input_tokens, "
        "output_tokens = usage.output_tokens + excluded.output_tokens, requests = usage.requests + 1",
        [_digest(user_id), at, input_tokens, output_tokens],
    )


def usage_between(db: Database, user_id: str, since: float, until: float) -> Usage:
    sums = "sum(input_tokens), sum(output_tokens), sum(requests)"
    sql = f"SELECT {sums} FROM usage WHERE user_digest = ? AND at >= ? AND at < ?"
    return Usage(*(int(total or 0) for total in db.query(sql, [_digest(user_id), since, until])[0]))


def forget_usage(db: Database, user_id: str) -> None:
    db.query("DELETE FROM usage WHERE user_digest = ?", [_digest(user_id)])


def _digest(user_id: str) -> str:
    """An id may be an email address, which must not stay in the database once the user's sessions are gone."""
    return hashlib.blake2b(user_id.encode(), digest_size=12).hexdigest()
