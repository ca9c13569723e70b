"""Where a session came from, if it is a copy: a fork of another, or a file."""

from collections.abc import Sequence
from dataclasses import dataclass

from turnkeeper.storage.database import Database, marks


@dataclass(frozen=True)
class Origin:
    session_id: str | None
    """The original. None once it is deleted."""
    turn: int
    """The last turn that the two share."""
    number: int
    """Counts the forks of one family, from 1."""


def add_origins(db: Database) -> None:
    for column in (
        "forked_from BIGINT",
        "forked_turn INTEGER",
        "fork_number INTEGER",
        "loaded_seq INTEGER NOT NULL DEFAULT 0",  # Entries up to here came from a file.
    ):
        db.query(f"ALTER TABLE sessions ADD COLUMN {column}")


def mark_fork(db: Database, original_id: str, fork: int) -> None:
    sql = "UPDATE sessions SET family = coalesce(family, n) WHERE id = ? RETURNING n, user_id, family, loaded_seq"
    ((original, user_id, family, loaded),) = db.query(sql, [original_id])
    sql = "SELECT coalesce(max(fork_number), 0) FROM sessions WHERE user_id = ? AND family = ?"
    ((earlier,),) = db.query(sql, [user_id, family])
    db.query(
        "UPDATE sessions SET family = ?, forked_from = ?, forked_turn = turns, fork_number = ?, "
        "loaded_seq = CASE WHEN last_seq < ? THEN last_seq ELSE ? END WHERE n = ?",
        [family, original, earlier + 1, loaded, loaded, fork],
    )


def mark_loaded(db: Database, session: int) -> None:
    db.query("UPDATE sessions SET loaded_seq = last_seq, family = n WHERE n = ?", [session])


def loaded_through(db: Database, session: int) -> int:
    """The seq of the last entry that came from a file."""
    return next((int(seq) for (seq,) in db.query("SELECT loaded_seq FROM sessions WHERE n = ?", [session])), 0)


def origins(db: Database, session_ids: Sequence[str]) -> dict[str, Origin]:
    """By id, for those of the sessions that are forks."""
    sql = (
        "SELECT fork.id, original.id, fork.forked_turn, fork.fork_number FROM sessions fork "
        "LEFT JOIN sessions original ON original.n = fork.forked_from "
        f"WHERE fork.forked_from IS NOT NULL AND fork.id IN ({marks(session_ids)})"
    )
    return {fork: Origin(*rest) for fork, *rest in db.query(sql, session_ids)} if session_ids else {}
