"""Journal entries as the values that callers get."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import UTC, datetime
from typing import Any, cast

from turnkeeper.common.file import File
from turnkeeper.results import Call, Message, Question, Queued, SessionInfo, Status, Step, Turn, VersionInfo
from turnkeeper.storage.catalog import SessionRow
from turnkeeper.storage.children import child_of
from turnkeeper.storage.copies import history
from turnkeeper.storage.entries import Entry, request_key, usage_of
from turnkeeper.storage.files import Version
from turnkeeper.storage.inbox import Item
from turnkeeper.storage.journal import Journal
from turnkeeper.storage.ledger import Ledger, Progress
from turnkeeper.storage.origins import loaded_through
from turnkeeper.storage.questions import questions_of

_NODES = {
    "user": "begin",
    "assistant": "validate",
    "approval": "approve",
    "tool": "tools",
    "summary": "summarize",
    "output": "extract",
}


def moment(seconds: float) -> datetime:
    return datetime.fromtimestamp(seconds, UTC)


def session_info(row: SessionRow) -> SessionInfo:
    status: Any = "needs_approval" if row.waiting else row.status
    times = moment(row.created_at), moment(row.used_at)
    return SessionInfo(
        row.id, row.user_id, row.title, *times, row.turns, status, row.pending, metadata=json.loads(row.metadata)
    )


def queued(item: Item) -> Queued:
    item_id = item.key.removeprefix(request_key(""))
    return Queued(item_id, item.text or "", item.is_event, moment(item.at), item.kind == "paused", item.error)


def calls_of(entries: Sequence[Entry]) -> dict[str, Call]:
    results = {entry.call_id: entry for entry in entries if entry.kind == "tool"}
    calls = {}
    for call in (call for entry in entries if entry.kind == "assistant" for call in entry.calls):
        result = results.get(call.id)
        outcome = (result.data["status"], result.text, result.data.get("seconds", 0)) if result else ()
        calls[call.id] = Call(call.id, call.name, call.args, *outcome)
    return calls


def messages_of(journal: Journal, first: int, last: int) -> list[Message]:
    """Of these turns."""
    ledger = Ledger(journal).read()  # First, because a result moves from the ledger to the journal.
    entries, notes = journal.turns(first, last, messages_only=True), journal.notes(first, last)
    calls = {call.id: _with_progress(call, ledger.get(call.id)) for call in calls_of(entries).values()}
    below: dict[str, list[Call]] = defaultdict(list)
    asked: dict[str, list[Question]] = defaultdict(list)
    for question in questions_of(notes):
        asked[question.call_id].append(question)
    for call_id in (note.data["delegated"] for note in notes if note.data.get("delegated") in calls):
        below[call_id], asked[call_id] = _sub_agents_work(journal, calls[call_id])
    return [
        Message(
            cast(Any, entry.kind),
            entry.text,
            entry.turn,
            moment(entry.at),
            [calls[call.id] for call in entry.calls],
            entry.call_id if entry.kind == "tool" else "",
            entry.data.get("name", ""),
            entry.data.get("finish_reason", "stop"),
            images=list(entry.images),
            stopped=entry.data.get("status") == "stopped",
            files=[(name, version) for name, version in entry.data.get("files", ())],
            request_id=entry.request_id,
            event="event" in entry.data,
            interrupted=entry.interrupted,
            sub_agent_calls=[each for call in entry.calls for each in below[call.id]],
            questions=[each for call in entry.calls for each in asked[call.id]],
        )
        for entry in entries
    ]


def versions_of(versions: Iterable[Version]) -> list[VersionInfo]:
    """Without those that deleted a file."""
    return [
        VersionInfo(each.name, each.version, each.turn, each.origin, each.size) for each in versions if each.content
    ]


def named_model(journal: Journal) -> str | None:
    """The model that the last turn was sent with. A loaded file chooses none."""
    last = journal.session.turns
    opening = next(iter(journal.turns(last, last, messages_only=True)), Entry("user", last))
    model = opening.data.get("options", {}).get("model")
    return model if isinstance(model, str) and opening.seq > loaded_through(journal.db, journal.session.n) else None


def steps_of(entries: Sequence[Entry]) -> dict[int, Step]:
    """By each entry's place."""
    calls = calls_of(entries)
    return {entry.seq: _step(entry, calls) for entry in _before_edits(entries) if entry.kind != "text"}


def turn_of(row: SessionRow, number: int, entries: Sequence[Entry], files: list[File]) -> Turn:
    pending = row.pending if number == row.turns else []
    replies = (entry for entry in reversed(history(entries)) if entry.is_answer and not entry.interrupted)
    reply = next(replies, Entry("assistant", number))
    status = Status.NEEDS_APPROVAL if pending else Status(reply.data.get("status", "answered"))
    calls, steps = list(calls_of(entries).values()), list(steps_of(entries).values())
    return Turn(
        row.id,
        number,
        status,
        "" if pending else reply.text,
        calls,
        pending,
        usage_of(entries),
        None,
        steps,
        finish_reason=reply.data.get("finish_reason", "stop"),
        files=files,
        event=next((entry.text for entry in history(entries) if "event" in entry.data), None),
    )


def _sub_agents_work(parent: Journal, call: Call) -> tuple[list[Call], list[Question]]:
    """The calls and questions of the sub-agent that this call went to, and of those below it."""
    child = child_of(parent, call.id)
    messages = messages_of(child, 0, child.session.turns) if child else []
    calls = [
        replace(each, id=f"{call.id}.{each.id}", result="")
        for message in messages
        for each in (*message.calls, *message.sub_agent_calls)
    ]
    if call.result:  # It has ended, so what it left open will never run.
        calls = [replace(each, status="rejected") if each.status == "pending" else each for each in calls]
    questions = (each for message in messages for each in message.questions)
    return calls, [replace(each, call_id=f"{call.id}.{each.call_id}") for each in questions]


def _with_progress(call: Call, progress: Progress | None) -> Call:
    """A call whose turn was stopped has no result in the journal, though it may be running or done."""
    if call.status != "pending" or progress is None:
        return call
    if outcome := progress.outcome:
        return replace(call, status=outcome.status, result=outcome.text, seconds=outcome.seconds)
    return replace(call, status="unknown") if progress.attempts and not progress.paused else call


def _before_edits(entries: Sequence[Entry]) -> Iterator[Entry]:
    """The history holds an edited call as it ran. The model's own step shows it as the model made it."""
    asked = {
        entry.data["call"]["id"]: {name: entry.data["call"][name] for name in ("id", "name", "args")}
        for entry in reversed(entries)
        if entry.kind == "approval" and entry.data["decision"]["type"] == "edit"
    }
    for entry in entries:
        if asked and entry.kind == "assistant" and entry.data.get("calls"):
            calls = [asked.get(call["id"], call) for call in entry.data["calls"]]
            yield replace(entry, data=entry.data | {"calls": calls})
        else:
            yield entry


def _step(entry: Entry, calls: dict[str, Call]) -> Step:
    details: dict[str, Any] = dict(entry.data)
    node, seconds = details.pop("node", None) or _NODES.get(entry.kind, ""), details.pop("seconds", 0)
    if entry.kind == "model":
        del details["request"]
        details["input_tokens"], details["output_tokens"] = details.pop("tokens")
        details["finish_reason"] = details.pop("finish", "stop")
        details["calls"] = [
            dict(zip(("id", "name", "arguments"), raw, strict=True)) for raw in details.get("calls", ())
        ]
    elif entry.kind == "tool":
        details |= {"call_id": entry.call_id, "args": calls[entry.call_id].args}
        node = {"invalid": "validate", "rejected": "approve"}.get(details["status"], node)
    elif entry.kind == "user":
        details.pop("recalled", None)
    return Step(cast(Any, entry.kind), node, moment(entry.at), entry.text, seconds, details)
