"""Reading the calls that wait. Each is a card on its ledger row: a call as it is put to whoever decides.

A session's `pending`, the approvers' queue and the graph's interrupt are all made from these cards.
"""

import json
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from turnkeeper.common.text import clip, storable, to_json
from turnkeeper.results import DECISION_TYPES, Pending
from turnkeeper.storage.attempts import is_running
from turnkeeper.storage.database import Database

KEPT_MESSAGE = "w:"
"""Starts the key of a note that holds what the user wrote while a call waited for an approver."""
_MESSAGES_SHOWN = 20
_MESSAGE_CHARS = 2000
_IN_COPY = " This session is a copy of another, in which the same call may already have been made."


@dataclass(frozen=True)
class Card:
    name: str
    args: dict[str, Any]
    """As the tool will get them, with defaults and validators applied."""
    reason: Literal["approval", "unknown_outcome", "question"]
    attempts: int = 0
    question: Any = None
    approver: str | None = None
    allowed: Sequence[str] = DECISION_TYPES
    description: str = ""
    """The application's own words, in place of ours."""
    digest: str = ""
    """Of the journal's call that the card was made from. Empty on a card from before the ledger held them."""
    position: int = 0
    """Of the call in its round."""
    number: int = 1
    """Counts the times that this call was put to someone. Each has an id of its own."""
    expires: float = 0
    """Seconds that it may wait. 0: any time."""
    deadline: float | None = None
    """Set when it is first put to someone."""

    def has_expired(self, now: float) -> bool:
        return self.deadline is not None and now >= self.deadline

    def to_json(self) -> str:
        return storable(to_json(vars(self)))

    @classmethod
    def from_json(cls, text: str) -> "Card":
        values = json.loads(text)
        return cls(**values | {"allowed": tuple(values["allowed"])})


@dataclass(frozen=True)
class Waiting:
    """A card, and where it was found."""

    card: Card
    session_id: str
    """Of the session that made the call, which may be a sub-agent's."""
    call_id: str
    address: str
    """The ids of the calls that lead to it from the user's session, joined by dots."""
    tool: str
    """The names of those calls' tools, joined by dots."""
    cut_off: bool = False
    """It was approved, and the run that was to carry that out has died or was cancelled."""
    in_copy: bool = False
    messages: Sequence[str] = ()
    last_attempt: Literal["running", "finished"] | None = None

    @property
    def id(self) -> str:
        return self.address if self.card.number == 1 else f"{self.address}~{self.card.number}"

    @property
    def pending(self) -> Pending:
        card = self.card
        return Pending(
            self.id,
            card.name,
            card.args,
            card.reason,
            self._description(),
            card.attempts,
            card.question,
            card.approver,
            []
            if card.reason == "question"
            else [each for each in card.allowed if each != "edit" or not self.last_attempt],
            self.in_copy,
            list(self.messages) if card.approver else [],
            expires_at=None if card.deadline is None else datetime.fromtimestamp(card.deadline, UTC),
            last_attempt=self.last_attempt,
        )

    def _description(self) -> str:
        card = self.card
        if card.reason == "question":
            return card.question if isinstance(card.question, str) else to_json(card.question)
        if self.last_attempt == "running":
            text = (
                f"{card.name} is still running, and will not be started again meanwhile. Wait for it, or go on without."
            )
        elif self.last_attempt == "finished":
            text = f"{card.name} has finished since. It will not run again: the turn goes on with its result."
        elif card.reason == "unknown_outcome":
            text = (
                f"{card.name} was started, but its outcome is unknown: it may already have happened. "
                "Approve to run it again."
            )
        else:
            needs = f'the approval of someone with the role "{card.approver}"' if card.approver else "your approval"
            text = card.description or f"{card.name} needs {needs}."
        sub_agents = "".join(f"{name}: " for name in self.tool.split(".")[:-1])
        return sub_agents + text + (_IN_COPY if self.in_copy else "")


def is_waiting(db: Database, *, holding_lease: bool = False) -> str:
    """SQL that is true of a `ledger` row that waits, given its root among `sessions`.

    An approved call keeps a card until it has an outcome, so that a kill cannot lose it. That card is hidden
    while a run may still be at work on the call, and while another call of the round is undecided.
    """
    running = f"(sessions.holder IS NOT NULL AND sessions.held_until > {db.now}) OR ledger.hidden_until > {db.now}"
    undecided = (
        "EXISTS (SELECT 1 FROM ledger other "
        "WHERE other.root = ledger.root AND other.card IS NOT NULL AND other.hidden_until IS NULL)"
    )
    hidden = undecided if holding_lease else f"{running} OR {undecided}"
    return f"ledger.card IS NOT NULL AND (ledger.hidden_until IS NULL OR NOT ({hidden}))"


def read_waiting(db: Database, root: int, *, holding_lease: bool = False) -> list[Waiting]:
    """The calls that wait in a session and in its sub-agents' sessions, in the order of their round."""
    return _read_cards(db, root, is_waiting(db, holding_lease=holding_lease))


def read_approved(db: Database, root: int) -> list[Waiting]:
    """For the session's writer: the calls that are approved, and cannot start until another is decided."""
    waits = is_waiting(db, holding_lease=True)
    return _read_cards(db, root, f"card IS NOT NULL AND attempts = 0 AND NOT ({waits})")


def _read_cards(db: Database, root: int, condition: str) -> list[Waiting]:
    rows = db.query(
        "SELECT card, (SELECT id FROM sessions own WHERE own.n = ledger.session), call_id, address, tool, "
        "hidden_until IS NOT NULL, forked_from IS NOT NULL OR loaded_seq > 0, session, outcome IS NOT NULL, turns "
        f"FROM ledger JOIN sessions ON n = root WHERE root = ? AND {condition}",
        [root],
    )
    cards = [Card.from_json(row[0]) for row in rows]
    messages = kept_messages(db, root, rows[0][-1]) if any(card.approver for card in cards) else []
    found = [
        Waiting(card, session_id, call_id, address, tool, bool(cut_off), bool(in_copy), messages, last_attempt)
        for card, (_, session_id, call_id, address, tool, cut_off, in_copy, n, done, _) in zip(cards, rows, strict=True)
        for last_attempt in [_last_attempt(card, done, is_running(db, n, call_id, card.attempts))]
    ]
    return sorted(found, key=lambda each: (-each.tool.count("."), each.card.position))


def _last_attempt(card: Card, has_outcome: bool, runs: bool) -> Literal["running", "finished"] | None:
    if card.reason != "unknown_outcome":
        return None
    return "finished" if has_outcome else "running" if runs else None


def kept_messages(db: Database, session: int, turn: int, after_seq: int = 0) -> list[str]:
    """The latest that the user wrote in this turn while an approver had to decide, oldest first."""
    rows = db.query(
        "SELECT text FROM journal WHERE session = ? AND turn = ? AND kind = 'note' AND key LIKE ? AND seq + 0 > ? "
        "AND replaced = 0 ORDER BY seq + 0 DESC LIMIT ?",  # "+ 0" keeps SQLite on the turn's index.
        [session, turn, f"{KEPT_MESSAGE}%", after_seq, _MESSAGES_SHOWN],
    )
    return [clip(text, _MESSAGE_CHARS) for (text,) in reversed(rows)]


def queue(db: Database, wanted: Callable[[str, str | None], bool], count: int, except_user: str = "") -> list[str]:
    """The ids of the `count` sessions that have waited longest, of those with a call that is `wanted`.

    `wanted` gets a tool and the approver that was stored with its card. Only the page is read, through the index.
    """
    sql = f"SELECT since, root, min(id) {_cards_of_a_kind(db)} GROUP BY since, root ORDER BY since, root LIMIT ?"
    rows = sorted(row for kind in _kinds_of_card(db, wanted) for row in db.query(sql, [*kind, except_user, count]))
    return list(dict.fromkeys(session_id for *_, session_id in rows))[:count]


def queue_length(db: Database, wanted: Callable[[str, str | None], bool], except_user: str = "") -> int:
    """How many sessions `queue` would give with no limit."""
    kinds = list(_kinds_of_card(db, wanted))
    roots = " UNION ALL ".join([f"SELECT root {_cards_of_a_kind(db)}"] * len(kinds))
    values = [value for kind in kinds for value in (*kind, except_user)]
    return int(db.query(f"SELECT count(DISTINCT root) FROM ({roots}) AS roots", values)[0][0]) if kinds else 0


def _cards_of_a_kind(db: Database) -> str:
    """SQL that takes a tool, an approver, and a user whose sessions are left out."""
    return (
        f"FROM ledger JOIN sessions ON n = root WHERE tool = ? AND approver = ? AND {is_waiting(db)} AND user_id <> ?"
    )


def _kinds_of_card(db: Database, wanted: Callable[[str, str | None], bool]) -> Iterator[tuple[str, str]]:
    """Each distinct tool and approver. DISTINCT would read every row; this takes one step in the index for each."""
    first = "SELECT tool, approver FROM ledger WHERE card IS NOT NULL AND {} ORDER BY tool, approver LIMIT 1"
    rows = db.query(first.format("tool > ''"))
    while rows:
        tool, approver = rows[0]
        if wanted(tool, approver or None):
            yield tool, approver
        rows = db.query(first.format("tool = ? AND approver > ?"), rows[0]) or db.query(
            first.format("tool > ?"), [tool]
        )


def add_cards(db: Database) -> None:
    """Move the waiting calls from `sessions.pending` to their ledger rows."""
    for column in (
        "root BIGINT",  # The session that the user talks to. NULL once that no longer waits for this sub-agent.
        "address TEXT NOT NULL DEFAULT ''",
        "tool TEXT NOT NULL DEFAULT ''",
        "card TEXT",
        "cards INTEGER NOT NULL DEFAULT 0",
        "approver TEXT NOT NULL DEFAULT ''",  # The card's, for the index.
        "since DOUBLE PRECISION",  # When the round began to wait, which is its place in the queue.
        "hidden_until DOUBLE PRECISION",  # NULL until the card is approved.
        "approved TEXT",
        "screened TEXT NOT NULL DEFAULT ''",
    ):
        db.query(f"ALTER TABLE ledger ADD COLUMN {column}")
    db.query("CREATE INDEX ledger_by_root ON ledger (root)")
    db.query("CREATE INDEX ledger_queue ON ledger (tool, approver, since, root) WHERE card IS NOT NULL")

    paths: dict[tuple[int, str], tuple[int | None, str, str]] = {}
    for n, parent, parent_call, turn, pending, used_at in db.query(
        "SELECT n, parent, parent_call, turns, pending, used_at FROM sessions "
        "WHERE n IN (SELECT session FROM ledger) ORDER BY n"  # A sub-agent's session comes after its parent's.
    ):
        root, address, tool = (n, "", "") if parent is None else paths.get((parent, parent_call), (None, "", ""))
        listed = {call["id"]: call for call in json.loads(pending or "[]")}
        said = db.query("SELECT data FROM journal WHERE session = ? AND turn = ? AND kind = 'assistant'", [n, turn])
        for position, call in enumerate(call for (data,) in said for call in json.loads(data).get("calls", ())):
            paths[n, call["id"]] = root, f"{address}{call['id']}.", f"{tool}{call['name']}."
            shown = listed.get(call["id"], {}) if root else {}
            fields = {name: value for name, value in shown.items() if name not in ("id", "description")}
            card = Card(**fields, position=position).to_json() if shown else None
            db.query(
                "UPDATE ledger SET root = ?, address = ?, tool = ?, card = ?, cards = ?, approver = ?, since = ? "
                "WHERE session = ? AND call_id = ?",
                [
                    *(root, address + call["id"], tool + call["name"]),
                    *(card, int(bool(card)), shown.get("approver") or "", used_at),
                    *(n, call["id"]),
                ],
            )
    db.query("DROP INDEX sessions_waiting")
    db.query("ALTER TABLE sessions DROP COLUMN pending")
