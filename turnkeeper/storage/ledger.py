"""What is known about each call that has no result in the journal yet.

A row is on disk before its tool starts, so a crash can never hide that the tool may have run.
"""

import json
from dataclasses import asdict, dataclass, replace
from typing import Any

from turnkeeper.common.images import ImageFile
from turnkeeper.common.text import storable, to_json
from turnkeeper.exchange import Image
from turnkeeper.results import CallStatus
from turnkeeper.storage.entries import drop_empty, image_refs, read_image_refs, result_key
from turnkeeper.storage.images import keep_images
from turnkeeper.storage.journal import Journal
from turnkeeper.storage.leases import lost_race


@dataclass(frozen=True)
class Outcome:
    status: CallStatus
    text: str
    seconds: float = 0
    artifact: Any = None
    """JSON values that a LangChain tool returned for the program, and that the model never sees."""
    stop: str = ""
    """The reply with which this call ends the turn."""
    images: tuple[Image, ...] = ()
    files: tuple[ImageFile, ...] = ()
    """The bytes of its images, until the ledger has stored them."""

    def to_dict(self) -> dict[str, Any]:
        values = asdict(replace(self, files=()))
        del values["files"], values["images"], values["stop"]
        return values | drop_empty({"images": image_refs(self.images), "stop": self.stop})

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Outcome":
        return replace(cls(**values), images=read_image_refs(values.get("images", ())))


@dataclass(frozen=True)
class Progress:
    attempts: int = 0
    """Starts so far. A start with no outcome may or may not have had its effect."""
    asked: bool = False
    """Put to the user. From then on only they can release it, whatever the tool's rule says later."""
    granted: int = 0
    """The attempt up to which the user has approved."""
    paused: bool = False
    """The tool called `interrupt()`, and expects to be run again from its start."""
    outcome: Outcome | None = None


class Ledger:
    """All but `read`, `finish` and `pause` belong inside `journal.write`."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._db = journal.db
        self._session = journal.session.n

    def read(self) -> dict[str, Progress]:
        sql = "SELECT call_id, attempts, asked, granted, paused, outcome FROM ledger WHERE session = ?"
        return {
            call_id: Progress(attempts, bool(asked), granted, bool(paused), _decoded(outcome))
            for call_id, attempts, asked, granted, paused, outcome in self._db.query(sql, [self._session])
        }

    def start(self, call_id: str, attempt: int) -> None:
        """Runs without a lease may race to one call. Only the first gets to make each attempt."""
        update = "excluded.attempts, paused = 0 WHERE ledger.attempts < excluded.attempts"
        if not self._upsert(call_id, "attempts", attempt, update):
            raise lost_race(self._journal.session.id)

    def ask(self, call_id: str) -> None:
        self._upsert(call_id, "asked", 1, "1")

    def grant(self, call_id: str, attempt: int) -> None:
        self._upsert(call_id, "granted", attempt, "excluded.granted")

    def revoke(self, call_id: str) -> None:
        """The call has changed since it was approved, so it is asked about again."""
        sql = "UPDATE ledger SET granted = 0, asked = 1 WHERE session = ? AND call_id = ? AND granted > 0"
        self._db.query(sql, [self._session, call_id])

    def settle(self, call_id: str, outcome: Outcome) -> None:
        """Decide a call without running it. A real outcome that has arrived meanwhile stands."""
        self._upsert(call_id, "outcome", _encoded(outcome), "coalesce(ledger.outcome, excluded.outcome)")

    def finish(self, call_id: str, attempt: int, outcome: Outcome, *, synced: bool) -> None:
        """Not fenced: a tool that outlives its turn still says what happened, while its row is open."""
        sql = "UPDATE ledger SET outcome = ? WHERE session = ? AND call_id = ? AND attempts = ? RETURNING 1"

        def write() -> None:
            if self._db.query(sql, [_encoded(outcome), self._session, call_id, attempt]):
                keep_images(self._db, self._session, outcome.files)

        self._db.atomic(write, synced=synced)

    def pause(self, call_id: str, attempt: int) -> None:
        sql = "UPDATE ledger SET paused = 1 WHERE session = ? AND call_id = ? AND attempts = ?"
        self._db.query(sql, [self._session, call_id, attempt])

    def close(self, call_id: str) -> None:
        """The journal now has the result."""
        self._db.query("DELETE FROM ledger WHERE session = ? AND call_id = ?", [self._session, call_id])

    def restore(self, call_id: str, progress: Progress) -> None:
        outcome = progress.outcome and _encoded(progress.outcome)
        counts = map(int, (progress.attempts, progress.asked, progress.granted, progress.paused))
        self._db.query(
            "INSERT INTO ledger (session, call_id, attempts, asked, granted, paused, outcome) "
            "VALUES (?, ?, ?, ?, ?, ?, ?)",
            [self._session, call_id, *counts, outcome],
        )

    def _upsert(self, call_id: str, column: str, value: object, update: str) -> bool:
        if self._journal.find(result_key(call_id)):  # A replayed step must not reopen a call that has its result.
            return False
        rows = self._db.query(
            f"INSERT INTO ledger (session, call_id, {column}) VALUES (?, ?, ?) "
            f"ON CONFLICT (session, call_id) DO UPDATE SET {column} = {update} RETURNING 1",
            [self._session, call_id, value],
        )
        return bool(rows)


def _decoded(outcome: str | None) -> Outcome | None:
    return Outcome.from_dict(json.loads(outcome)) if outcome else None


def _encoded(outcome: Outcome) -> str:
    return storable(to_json(outcome.to_dict()))
