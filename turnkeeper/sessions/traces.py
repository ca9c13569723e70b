"""A session's steps, with the prompts and recalled text that the journal holds only as references."""

from collections.abc import Sequence
from typing import Any

from turnkeeper.memory.rendering import DELETED, quote, unpack_requests
from turnkeeper.results import Step, TurnTrace
from turnkeeper.sessions.views import steps_of
from turnkeeper.storage.children import child_of
from turnkeeper.storage.entries import Entry, by_turn, usage_of
from turnkeeper.storage.journal import Journal
from turnkeeper.storage.origins import loaded_through
from turnkeeper.storage.replaced import with_replaced

NOT_INCLUDED = "[recalled from another session, and not included in the export]"


def traces_of(journal: Journal, entries: Sequence[Entry]) -> list[TurnTrace]:
    """A turn's usage includes that of the tries that it replaced."""
    steps, traces = _steps(journal, entries), []
    for own in by_turn(entries):
        usage = usage_of(own)
        for note in (entry for entry in own if entry.kind == "note" and "replaces" in entry.data):
            earlier = list(with_replaced(journal, journal.replaced_by(note)))
            steps[note.seq].details["steps"] = list(map(_nested, _steps(journal, earlier).values()))
            usage += usage_of(earlier)
        traces.append(TurnTrace(own[0].turn, [steps[entry.seq] for entry in own if entry.seq in steps], usage))
    return traces


def _steps(journal: Journal, entries: Sequence[Entry]) -> dict[int, Step]:
    loaded = loaded_through(journal.db, journal.session.n)
    details = _details(journal, [entry for entry in entries if entry.seq <= loaded], NOT_INCLUDED)
    details |= _details(journal, [entry for entry in entries if entry.seq > loaded], DELETED)
    steps = steps_of(entries)
    for seq, more in details.items():
        steps[seq].details.update(more)
    return steps


def _nested(step: Step) -> dict[str, Any]:
    return vars(step) | {"at": step.at.isoformat()}


def _details(journal: Journal, entries: Sequence[Entry], missing: str) -> dict[int, dict[str, Any]]:
    """By seq. `missing` stands for recalled text whose source is not in this database."""
    details: dict[int, dict[str, Any]] = {
        seq: {"request": request} for seq, request in unpack_requests(entries, journal, missing).items()
    }
    for entry in entries:
        if entry.kind == "summary":
            before = journal.summary_before(entry.seq, as_of=entry.seq)
            details[entry.seq] = {"before": before.text if before else ""}
        elif entry.kind == "note" and "edit" in entry.data:
            message = journal.find(entry.data.get("message", ""))
            details[entry.seq] = {"text": message.text if message else ""}
        elif entry.kind == "note" and "delegated" in entry.data:
            details[entry.seq] = {"steps": _child_steps(journal, entry.data["delegated"])}
        elif entry.kind == "user" and "recalled" in entry.data:
            recalled = [
                {"session_id": source or journal.session.id, "label": label, "text": found.text if found else missing}
                for source, key, label, chars in entry.data["recalled"]
                for found in [quote(journal, source, key, chars)]
            ]
            details[entry.seq] = {"recalled": recalled}
    return details


def _child_steps(parent: Journal, call_id: str) -> list[dict[str, Any]]:
    child = child_of(parent, call_id)
    turns = traces_of(child, child.turns(0, child.session.turns)) if child else []
    return [_nested(step) for turn in turns for step in turn.steps]
