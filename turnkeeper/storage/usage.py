"""Each user's model requests and their tokens, apart from the sessions: deleting or forking one changes no total."""

import hashlib
import json

from turnkeeper.results import Usage
from turnkeeper.storage.database import Database

_BATCH = 1000
_COUNTS = ("input_tokens", "output_tokens", "requests", "cached_tokens", "estimated")
# Two requests of one user may have the same time.
_COUNT = (
    f"INSERT INTO usage (user_digest, at, {', '.join(_COUNTS)}, cost) VALUES (?, ?, ?, ?, ?, ?, ?, ?) "
    "ON CONFLICT (user_digest, at) DO UPDATE SET "
    "cost = coalesce(usage.cost + excluded.cost, usage.cost, excluded.cost), "
    + ", ".join(f"{column} = usage.{column} + excluded.{column}" for column in _COUNTS)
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
        sql = "INSERT INTO usage (user_digest, at, input_tokens, output_tokens) VALUES (?, ?, ?, ?)"
        db.query_many(f"{sql} ON CONFLICT (user_digest, at) DO NOTHING", requests)
        last = rows[-1][0]


def add_usage_cost(db: Database) -> None:
    for column in (
        "cached_tokens BIGINT NOT NULL DEFAULT 0",
        "cost DOUBLE PRECISION",
        "estimated INTEGER NOT NULL DEFAULT 0",
    ):
        db.query(f"ALTER TABLE usage ADD COLUMN {column}")


def count_request(db: Database, user_id: str, at: float, usage: Usage) -> None:
    *counts, cost, estimated = vars(usage).values()
    db.query(_COUNT, [_digest(user_id), at, *counts, int(estimated), cost])


def usage_between(db: Database, user_id: str, since: float, until: float) -> Usage:
    sums = ", ".join(f"sum({column})" for column in (*_COUNTS, "cost"))
    sql = f"SELECT {sums} FROM usage WHERE user_digest = ? AND at >= ? AND at < ?"
    ((*counts, cost),) = db.query(sql, [_digest(user_id), since, until])
    sent, received, requests, cached, estimated = (int(count or 0) for count in counts)
    return Usage(sent, received, requests, cached, cost, estimated > 0)


def forget_usage(db: Database, user_id: str) -> None:
    db.query("DELETE FROM usage WHERE user_digest = ?", [_digest(user_id)])


def _digest(user_id: str) -> str:
    """An id may be an email address, which must not stay in the database once the user's sessions are gone."""
    return hashlib.blake2b(user_id.encode(), digest_size=12).hexdigest()
