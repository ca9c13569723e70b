"""The session of a sub-agent. It belongs to one call of its parent's, and is reached only through that call."""

import uuid
from dataclasses import astuple
from typing import cast

from turnkeeper.common.text import one_line, storable, to_json
from turnkeeper.exchange import ToolCall
from turnkeeper.results import CallStatus, Usage
from turnkeeper.storage.catalog import Catalog
from turnkeeper.storage.database import Database
from turnkeeper.storage.entries import Data, usage_of
from turnkeeper.storage.journal import Journal
from turnkeeper.storage.ledger import MAY_HAVE_RUN, Ledger, Outcome, Progress

_SHOWN_CHARS = 200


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


def delegation_key(call_id: str) -> str:
    """Of the parent's note that a call went to a sub-agent."""
    return f"d:{call_id}"


def decisions_in_turn(journal: Journal) -> list[Data]:
    """What was decided in the session's last turn, and in the sub-agents that it called."""
    decided = []
    for entry in journal.turns(journal.session.turns, journal.session.turns):
        if entry.kind == "approval":
            decided.append(entry.data)
        elif "delegated" in entry.data and (child := child_of(journal, entry.data["delegated"])):
            decided += decisions_in_turn(child)
    return decided


def note_usage(parent: Journal, call_id: str, seconds: float = 0) -> None:
    """Keep the child's total in the parent's note. Not fenced: a cancelled turn has still used its tokens.

    `seconds` are added to the note's. They are those of a stretch of work that ended with no result to hold them.
    """
    note, child = parent.find(delegation_key(call_id)), child_of(parent, call_id)
    if note and child:
        usage = astuple(usage_of(child.turns(0, child.session.turns)))
        # Version 2 of the export has room for the first three values only.
        data = note.data | {"usage": usage[:3] if usage[3:] == astuple(Usage())[3:] else usage}
        if seconds:
            data["seconds"] = round(data.get("seconds", 0) + seconds, 3)
        sql = "UPDATE journal SET data = ? WHERE session = ? AND seq = ?"
        parent.db.query(sql, [storable(to_json(data)), parent.session.n, note.seq])


def left_open(journal: Journal, call: ToolCall, progress: Progress, cause: str) -> Outcome:
    """The result of a call that will not be run, or not be finished, for this cause."""
    if progress.outcome:
        return progress.outcome
    if not progress.attempts:
        return Outcome("rejected", f"Not run: {cause}.")
    if child_of(journal, call.id) is None:
        return MAY_HAVE_RUN
    note_usage(journal, call.id)
    status: CallStatus = "unknown" if calls_run(journal, call.id) else "rejected"
    return cut_short(journal, call, status, f"Not finished: {cause}, which stopped {call.name}.")


def cut_short(parent: Journal, call: ToolCall, status: CallStatus, cause: str) -> Outcome:
    """The result of a sub-agent that did not finish. It names what has run, so the model does not ask for it again."""
    ran = calls_run(parent, call.id)
    told = "These calls of it ran or may have, so do not have them repeated:" if ran else "It ran no tool."
    return Outcome(status, "\n".join([f"{cause} {told}", *ran]))


def calls_run(parent: Journal, call_id: str) -> list[str]:
    if (child := child_of(parent, call_id)) is None:
        return []
    ledger, messages = Ledger(child).read(), child.turns(0, child.session.turns, messages_only=True)
    statuses = {call_id: row.outcome.status for call_id, row in ledger.items() if row.outcome}
    statuses |= {entry.call_id: entry.data["status"] for entry in messages if entry.kind == "tool"}
    lines = []
    for call in (call for message in messages for call in message.calls):
        row = ledger.get(call.id, Progress())
        status = statuses.get(call.id, "unknown" if row.attempts and not row.paused else "")
        if status in ("ok", "error", "unknown"):
            lines.append(f"- {call.name} {one_line(to_json(call.args), _SHOWN_CHARS)}: {status}")
        lines += calls_run(child, call.id)  # It may have a sub-agent of its own.
    return lines
