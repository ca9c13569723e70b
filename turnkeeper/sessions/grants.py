"""A loaded file grants nothing: anyone can edit one, so what it says of an open call is only a claim."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from turnkeeper.exchange import ToolCall
from turnkeeper.results import Pending
from turnkeeper.storage.children import relayed
from turnkeeper.storage.copies import SessionCopy, history
from turnkeeper.storage.entries import unanswered
from turnkeeper.storage.ledger import Progress

if TYPE_CHECKING:
    from turnkeeper.tooling.tool import Tool

_NEVER_RAN = ("invalid", "rejected")


def as_loaded(copy: SessionCopy, tools: Mapping[str, "Tool"]) -> SessionCopy:
    """Each open call waits for a decision, whatever the file says, unless its tool is known to be harmless."""
    waiting = {call.id for call in copy.pending}
    ledger = {}
    for _, call in unanswered(history(copy.entries)):
        claimed, tool = copy.ledger.get(call.id), tools.get(call.name)
        if tool is None or tool.side_effects or tool.policy.get("approval"):
            ledger[call.id] = _doubted(claimed or Progress(), call.id in waiting)
        elif claimed:
            ledger[call.id] = claimed
    pending = [_reworded(call, ledger.get(call.id, Progress()), tools.get(call.name)) for call in copy.pending]
    return _with_children(replace(copy, pending=pending, ledger=ledger), tools)


def _with_children(copy: SessionCopy, tools: Mapping[str, "Tool"]) -> SessionCopy:
    """An open call keeps its sub-agent's session only if that waits for a decision. Any other could fake its result."""
    closed = {entry.call_id for entry in copy.entries if entry.kind == "tool"}
    children = {call_id: as_loaded(child, {}) for call_id, child in copy.children.items() if call_id in closed}
    pending, ledger = copy.pending, dict(copy.ledger)
    for place, (_, call) in enumerate(unanswered(history(copy.entries))):
        tool = tools.get(call.name)
        if call.id not in copy.children:
            continue
        child = as_loaded(copy.children[call.id], tool.sub_agent.tools if tool and tool.sub_agent else {})
        if child.pending and any(progress.asked and not progress.granted for progress in child.ledger.values()):
            children[call.id] = child
            if tool and tool.sub_agent and not tool.policy.get("approval") and not (place or pending):
                pending, ledger[call.id] = relayed(call, child.pending), Progress(1, paused=True)
    return replace(copy, pending=pending, ledger=ledger, children=children)


def _doubted(claimed: Progress, waiting: bool) -> Progress:
    """A claim that the call ran neither skips it nor repeats it: the user is told that it may have, and decides."""
    if claimed.outcome and claimed.outcome.status in _NEVER_RAN and not waiting:
        return Progress(outcome=claimed.outcome)
    return Progress(claimed.attempts or int(claimed.outcome is not None), asked=True)


def _reworded(call: Pending, progress: Progress, tool: "Tool | None") -> Pending:
    """Whoever decides reads our words about the call, not the file's."""
    from turnkeeper.tooling.planning import pending_call  # It loads LangChain.

    if call.reason == "question" and progress.paused:
        return replace(call, approver=None)
    return pending_call(ToolCall(call.id, call.name, call.args), progress.attempts, tool.approver if tool else None)
