"""What a session learns of its sub-agents' work: their usage, and how far one got."""

from collections.abc import Iterator, Mapping
from dataclasses import astuple
from typing import TYPE_CHECKING

from turnkeeper.common.text import one_line, storable, to_json
from turnkeeper.exchange import ToolCall
from turnkeeper.results import CallStatus
from turnkeeper.sessions.views import messages_of, usage_of
from turnkeeper.storage.children import child_of, delegation_key
from turnkeeper.storage.entries import unanswered
from turnkeeper.storage.journal import Journal
from turnkeeper.storage.ledger import Ledger, Outcome

if TYPE_CHECKING:
    from turnkeeper.tooling.tool import Tool

Tools = Mapping[str, "Tool"]
_SHOWN_CHARS = 200


def open_children(parent: Journal, tools: Tools) -> Iterator[tuple[ToolCall, Journal, Tools]]:
    """Each open call that a sub-agent has begun, with that one's journal and tools."""
    agents = {name: tool.sub_agent for name, tool in tools.items() if tool.sub_agent}
    turn = parent.session.turns
    for _, call in unanswered(parent.turns(turn, turn, messages_only=True) if agents else []):
        if call.name in agents and (child := child_of(parent, call.id)):
            yield call, child, agents[call.name].tools


def note_usage(parent: Journal, call_id: str) -> None:
    """Keep the child's total in the parent's note. Not fenced: a cancelled turn has still used its tokens."""
    note, child = parent.find(delegation_key(call_id)), child_of(parent, call_id)
    if note and child:
        data = note.data | {"usage": astuple(usage_of(child.turns(0, child.session.turns)))}
        sql = "UPDATE journal SET data = ? WHERE session = ? AND seq = ?"
        parent.db.query(sql, [storable(to_json(data)), parent.session.n, note.seq])


def cut_short(parent: Journal, call: ToolCall, status: CallStatus, cause: str) -> Outcome:
    """The result of a sub-agent that gave no reply. It names what has run, lest the model have that done again."""
    ran = _calls_run(parent, call.id)
    told = "These calls of it ran or may have, so do not have them repeated:" if ran else "It ran no tool."
    return Outcome(status, "\n".join([f"{cause} {told}", *ran]))


def abandoned(parent: Journal, call: ToolCall) -> Outcome | None:
    """The result of a sub-agent's call that the user's next message overtook. None for any other call."""
    if child_of(parent, call.id) is None:
        return None
    note_usage(parent, call.id)
    status: CallStatus = "unknown" if _calls_run(parent, call.id) else "rejected"
    return cut_short(parent, call, status, f"Not finished: the user sent a new message, which stopped {call.name}.")


def _calls_run(parent: Journal, call_id: str) -> list[str]:
    if (child := child_of(parent, call_id)) is None:
        return []
    messages = messages_of(child.turns(0, child.session.turns, messages_only=True), Ledger(child).read())
    lines = []
    for call in (call for message in messages for call in message.calls):
        if call.status == "pending":  # A sub-agent of its own may be part of the way through.
            lines += _calls_run(child, call.id)
        elif call.status in ("ok", "error", "unknown"):
            lines.append(f"- {call.name} {one_line(to_json(call.args), _SHOWN_CHARS)}: {call.status}")
    return lines
