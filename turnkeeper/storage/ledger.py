"""The owner of each call that has no result in the journal yet: its attempts, its card, its approval and its outcome.

A row is on disk before its tool starts, so a crash can never hide that the tool may have run.
"""

import hashlib
import json
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from typing import Any

from turnkeeper.common.images import ImageFile
from turnkeeper.common.text import storable, to_json
from turnkeeper.common.threads import lazy
from turnkeeper.exchange import Image, ToolCall
from turnkeeper.results import CallStatus
from turnkeeper.storage.attempts import is_running, running
from turnkeeper.storage.cards import Card, Waiting, read_waiting
from turnkeeper.storage.database import Row
from turnkeeper.storage.entries import drop_empty, image_refs, read_image_refs, result_key
from turnkeeper.storage.files import Change
from turnkeeper.storage.images import keep_images
from turnkeeper.storage.inbox import Inbox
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
    changes: tuple[Change, ...] = ()
    """What the tool did to the session's files, which is stored together with this."""

    def to_dict(self) -> dict[str, Any]:
        values = {name: getattr(self, name) for name in ("status", "text", "seconds", "artifact")}
        return values | drop_empty({"images": image_refs(self.images), "stop": self.stop})

    @classmethod
    def from_dict(cls, values: dict[str, Any]) -> "Outcome":
        return replace(cls(**values), images=read_image_refs(values.get("images", ())))


MAY_HAVE_RUN = Outcome(
    "unknown",
    "The outcome is unknown: this call was started but gave no result, so it may already have taken effect. "
    "Say so to the user, and do not repeat it unasked.",
)
EXPIRED = Outcome("rejected", "Not run: nobody approved this call before its deadline. Do not make it again unasked.")
_CHILD = "(SELECT n FROM sessions WHERE parent = ledger.session AND parent_call = ledger.call_id)"


@dataclass(frozen=True)
class Approved:
    """What an approval is for."""

    digest: str
    """Of the journal's call."""
    args: dict[str, Any] | None
    """The values that were shown. None if the call was shown as the model wrote it."""


@dataclass(frozen=True)
class Progress:
    attempts: int = 0
    """Starts so far. A start with no outcome may or may not have had its effect."""
    asked: bool = False
    """Put to someone for a decision. From then on only a decision releases it, whatever the tool's rule says later."""
    granted: int = 0
    """The attempt up to which it is approved."""
    paused: bool = False
    """The tool called `interrupt()`, and expects to be run again from its start."""
    outcome: Outcome | None = None
    card: Card | None = None
    cards: int = 0
    """How many it has had."""
    approved: Approved | None = None
    screened: str = ""
    """The digest of the call as it passed `on_call`."""


def digest_of(call: ToolCall) -> str:
    """Changes with any edit of the call."""
    return hashlib.blake2b(ascii(to_json([call.name, call.args])).encode(), digest_size=10).hexdigest()


class Ledger:
    """The methods that write belong inside `journal.write`, except for `finish` and `pause`."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._db = journal.db
        self._session = journal.session.n

    def read(self) -> dict[str, Progress]:
        columns = "call_id, attempts, asked, granted, paused, outcome, card, cards, approved, screened"
        rows = self._db.query(f"SELECT {columns} FROM ledger WHERE session = ?", [self._session])
        return {
            call_id: Progress(
                attempts,
                bool(asked),
                granted,
                bool(paused),
                outcome and Outcome.from_dict(json.loads(outcome)),
                card and Card.from_json(card),
                cards,
                approved and Approved(**json.loads(approved)),
                screened,
            )
            for call_id, attempts, asked, granted, paused, outcome, card, cards, approved, screened in rows
        }

    def waiting(self, below: ToolCall | None = None, *, holding_lease: bool = True) -> list[Waiting]:
        """As the session's writer sees them, those of sub-agents included. `below` keeps only that sub-agent's."""
        root, address, tool = self._path
        found = read_waiting(self._db, root, holding_lease=holding_lease) if root else []
        return [
            replace(each, address=each.address.removeprefix(address), tool=each.tool.removeprefix(tool))
            for each in found
            if each.address.startswith(f"{address}{below.id}." if below else address)
        ]

    def unsettled(self) -> list[tuple[str, str | None]]:
        """The tool and stored approver of each call that was put to someone, and still waits or has yet to run."""
        sql = "SELECT tool, approver FROM ledger WHERE root = ? AND asked = 1 AND (outcome IS NULL OR card IS NOT NULL)"
        return [(tool, approver or None) for tool, approver in self._db.query(sql, [self._session])]

    def ask(self, call: ToolCall, card: Card) -> None:
        if card.expires and card.deadline is None and (root := self._path[0]):
            card = replace(card, deadline=self._journal.now() + card.expires)
            Inbox(self._db, self._journal.now).add(root, "deadline", at=card.deadline)
        asked: dict[str, Any] = {} if card.reason == "question" else {"asked": 1}
        self._set(call, **self._showing(card), hidden_until=None, **asked)

    def expire(self, waiting: Waiting) -> None:
        """Decline a call of this session's, or of one of its sub-agents'."""
        sql = "UPDATE ledger SET outcome = coalesce(outcome, ?), card = NULL WHERE root = ? AND address = ?"
        self._db.query(sql, [_encoded(EXPIRED), self._session, waiting.address])

    def withdraw_card(self, call_id: str) -> None:
        sql = f"UPDATE ledger SET card = NULL WHERE session = ? AND call_id = ? RETURNING {_CHILD}"
        self._release(self._db.query(sql, [self._session, call_id]))

    def grant(self, call: ToolCall, card: Card, seconds: float) -> None:
        """Approve one attempt with the card's values. For `seconds`, see `_hide`."""
        approved = storable(to_json(vars(Approved(digest_of(call), card.args if card.digest else None))))
        self._set(call, **self._showing(card), hidden_until=0, granted=card.attempts + 1, approved=approved)
        self._hide(seconds)

    def revoke_cut_off(self) -> None:
        """Someone is deciding anew on the calls that were approved but cut off, so the old approvals lapse."""
        sql = "UPDATE ledger SET granted = 0, hidden_until = NULL WHERE root = ? AND card IS NOT NULL"
        self._db.query(sql, [self._session])

    def start(self, call: ToolCall, attempt: int, if_cut_off: Card | None, seconds: float) -> None:
        """`if_cut_off` comes to light if this run ends with no outcome. For `seconds`, see `_hide`."""
        card = self._showing(if_cut_off) | {"hidden_until": 0} if if_cut_off else {"card": None}
        # Runs without a lease may race to one call. Only the first gets to make each attempt.
        if not self._set(call, " WHERE ledger.attempts < excluded.attempts", attempts=attempt, paused=0, **card):
            raise lost_race(self._journal.session.id)
        if if_cut_off:
            self._hide(seconds)

    def running(self, call_id: str, attempt: int) -> AbstractContextManager[None]:
        return running(self._db, self._session, call_id, attempt)

    def is_running(self, call_id: str, attempt: int) -> bool:
        """In this process. Of another, nothing is known."""
        return is_running(self._db, self._session, call_id, attempt)

    def mark_screened(self, call: ToolCall) -> None:
        self._set(call, screened=digest_of(call))

    def settle(self, call: ToolCall, outcome: Outcome) -> None:
        """Decide a call without running it. A real outcome that has arrived meanwhile stands."""
        self._set(call, " WHERE ledger.outcome IS NULL", outcome=_encoded(outcome))
        self.withdraw_card(call.id)

    def finish(self, call_id: str, attempt: int, outcome: Outcome, *, synced: bool) -> None:
        """Not fenced: a tool that outlives its turn still says what happened, while its row is open.

        A card that someone has been shown stays, since it is their decision that takes the turn on.
        """
        sql = (
            "UPDATE ledger SET outcome = ?, card = CASE WHEN hidden_until IS NULL THEN card END "
            "WHERE session = ? AND call_id = ? AND attempts = ? RETURNING 1"
        )

        def write() -> None:
            files = self._journal.files
            turn = files.hold() if outcome.changes else 0
            if self._db.query(sql, [_encoded(outcome), self._session, call_id, attempt]):
                keep_images(self._db, self._session, outcome.files)
                for change in outcome.changes:
                    files.add(change, turn, result_key(call_id))

        self._db.atomic(write, synced=synced)

    def pause(self, call_id: str, attempt: int) -> None:
        sql = "UPDATE ledger SET paused = 1 WHERE session = ? AND call_id = ? AND attempts = ?"
        self._db.query(sql, [self._session, call_id, attempt])

    def close(self, call_id: str) -> None:
        """The journal now has the result."""
        sql = f"DELETE FROM ledger WHERE session = ? AND call_id = ? RETURNING {_CHILD}"
        self._release(self._db.query(sql, [self._session, call_id]))

    def restore(self, call: ToolCall, progress: Progress) -> None:
        """For a copy of a session, which takes no approval with it."""
        card = self._showing(replace(progress.card, deadline=None)) if progress.card else {"cards": progress.cards}
        counts: dict[str, Any] = {name: int(getattr(progress, name)) for name in ("attempts", "asked", "paused")}
        outcome = progress.outcome and _encoded(progress.outcome)
        self._set(call, **counts, **card, outcome=outcome, screened=progress.screened)

    @lazy
    def _path(self) -> tuple[int | None, str, str]:
        """The `root` of this session's rows, and what their `address` and `tool` start with."""
        if self._journal.session.parent is None:
            return self._session, "", ""
        sql = "SELECT root, address, tool FROM ledger JOIN sessions ON parent = session AND parent_call = call_id"
        rows = self._db.query(f"{sql} WHERE n = ?", [self._session])
        return next(((root, f"{address}.", f"{tool}.") for root, address, tool in rows), (None, "", ""))

    def _release(self, children: list[Row]) -> None:
        """Nothing waits any longer in these sub-agents' sessions, or below them."""
        for child in (row for row in children if row[0]):
            sql = f"UPDATE ledger SET root = NULL, card = NULL WHERE session = ? RETURNING {_CHILD}"
            self._release(self._db.query(sql, child))

    def _showing(self, card: Card) -> dict[str, Any]:
        ((since,),) = self._db.query("SELECT min(since) FROM ledger WHERE root = ?", [self._path[0]])
        since = self._journal.now() if since is None else since
        return {"card": card.to_json(), "cards": card.number, "approver": card.approver or "", "since": since}

    def _hide(self, seconds: float) -> None:
        """A lease shows that a run is alive. Without one, the approved cards stay hidden for this long instead."""
        leased = f"SELECT 1 FROM sessions WHERE n = root AND holder IS NOT NULL AND held_until > {self._db.now}"
        sql = f"UPDATE ledger SET hidden_until = {self._db.now} + ? WHERE root = ? AND hidden_until IS NOT NULL"
        self._db.query(f"{sql} AND NOT EXISTS ({leased})", [seconds, self._path[0]])

    def _set(self, call: ToolCall, condition: str = "", **columns: Any) -> bool:
        """Write these columns of the call's row. False if the condition fails, or the call already has its result."""
        if self._journal.find(result_key(call.id)):  # A replayed step must not reopen it.
            return False
        root, address, tool = self._path
        columns |= {"root": root, "address": address + call.id, "tool": tool + call.name}
        changes = ", ".join(f"{name} = excluded.{name}" for name in columns)
        rows = self._db.query(
            f"INSERT INTO ledger (session, call_id, {', '.join(columns)}) VALUES (?, ?{', ?' * len(columns)}) "
            f"ON CONFLICT (session, call_id) DO UPDATE SET {changes}{condition} RETURNING 1",
            [self._session, call.id, *columns.values()],
        )
        return bool(rows)


def _encoded(outcome: Outcome) -> str:
    return storable(to_json(outcome.to_dict()))
