"""Journal entries as the values that callers get."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any, cast

from turnkeeper.results import Call, Message, SessionInfo, Status, Step, Turn, Usage
from turnkeeper.storage.catalog import SessionRow
from turnkeeper.storage.entries import MESSAGE_KINDS, Entry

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
    status: Any = "needs_approval" if row.pending else row.status
    times = moment(row.created_at), moment(row.used_at)
    return SessionInfo(row.id, row.user_id, row.title, *times, row.turns, status, row.waiting)


def calls_of(entries: Sequence[Entry]) -> dict[str, Call]:
    results = {entry.call_id: entry for entry in entries if entry.kind == "tool"}
    calls = {}
    for call in (call for entry in entries if entry.kind == "assistant" for call in entry.calls):
        result = results.get(call.id)
        outcome = (result.data["status"], result.text, result.data.get("seconds", 0)) if result else ()
        calls[call.id] = Call(call.id, call.name, call.args, *outcome)
    return calls


def messages_of(entries: Sequence[Entry]) -> list[Message]:
    calls = calls_of(entries)
    return [
        Message(
            cast(Any, entry.kind),
            entry.text,
            entry.turn,
            moment(entry.at),
            [calls[call.id] for call in entry.calls],
            entry.call_id if entry.kind == "tool" else "",
            entry.data.get("name", ""),
        )
        for entry in entries
        if entry.kind in MESSAGE_KINDS
    ]


def usage_of(entries: Sequence[Entry]) -> Usage:
    counts = [entry.data["tokens"] for entry in entries if entry.kind == "model"]
    return Usage(sum(count[0] for count in counts), sum(count[1] for count in counts), len(counts))


def steps_of(entries: Sequence[Entry]) -> dict[int, Step]:
    """By each entry's place."""
    calls = calls_of(entries)
    return {entry.seq: _step(entry, calls) for entry in entries if entry.kind != "text"}


def turn_of(row: SessionRow, number: int, entries: Sequence[Entry], output: object = None) -> Turn:
    pending = row.waiting if number == row.turns else []
    reply = next((entry for entry in reversed(entries) if entry.is_answer), Entry("assistant", number))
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
        output,
        steps,
    )


def _step(entry: Entry, calls: dict[str, Call]) -> Step:
    details = dict(entry.data)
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
