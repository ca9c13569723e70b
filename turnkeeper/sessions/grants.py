"""A loaded file grants nothing: anyone can edit one, so what it says of an open call is only a claim."""

from collections.abc import Mapping
from dataclasses import replace
from typing import TYPE_CHECKING

from turnkeeper.exchange import ToolCall
from turnkeeper.storage.copies import SessionCopy, history
from turnkeeper.storage.entries import unanswered
from turnkeeper.storage.ledger import Progress

if TYPE_CHECKING:
    from turnkeeper.tooling.tool import Tool

_NEVER_RAN = ("invalid", "rejected")


def as_loaded(copy: SessionCopy, tools: Mapping[str, "Tool"]) -> SessionCopy:
    """Each open call waits for a decision, whatever the file says, unless its tool is known to be harmless."""
    closed = {entry.call_id for entry in copy.entries if entry.kind == "tool"}
    children = {call_id: as_loaded(child, {}) for call_id, child in copy.children.items() if call_id in closed}
    ledger = {}
    for position, (_, call) in enumerate(unanswered(history(copy.entries))):
        claimed, tool = copy.ledger.get(call.id, Progress()), tools.get(call.name)
        # An open call keeps its sub-agent's session only if that waits for a decision. Any other could fake its result.
        if (child := copy.children.get(call.id)) and _waits(child):
            child = as_loaded(child, tool.sub_agent.tools if tool and tool.sub_agent else {})
            if _waits(child):
                children[call.id] = child
        if call.id in children and tool and tool.sub_agent and not tool.approvals:
            ledger[call.id] = Progress(1, paused=True)  # It can do nothing until the sub-agent's calls are decided.
        elif tool is None or tool.side_effects or tool.approvals or claimed.asked:
            ledger[call.id] = _doubted(call, tool, claimed, position)
        elif claimed.paused and claimed.card and claimed.card.reason == "question":
            ledger[call.id] = claimed
        elif call.id in copy.ledger:
            ledger[call.id] = replace(claimed, card=None)
    return replace(copy, ledger=ledger, children=children)


def _waits(copy: SessionCopy) -> bool:
    open_calls = [call.id for _, call in unanswered(history(copy.entries))]
    rows = (copy.ledger.get(call_id, Progress()) for call_id in open_calls)
    below = (copy.children[call_id] for call_id in open_calls if call_id in copy.children)
    return any(row.card and row.card.reason != "question" for row in rows) or any(map(_waits, below))


def _doubted(call: ToolCall, tool: "Tool | None", claimed: Progress, position: int) -> Progress:
    """A claim that the call ran neither skips it nor repeats it: whoever decides is told that it may have."""
    from turnkeeper.tooling.planning import card_for  # It loads LangChain.

    if claimed.outcome and claimed.outcome.status in _NEVER_RAN and not claimed.card:
        return Progress(outcome=claimed.outcome)
    attempts = claimed.attempts or int(claimed.outcome is not None)
    # Each attempt may have had a card, and a decision on one of those must not fit this one.
    progress = Progress(attempts, asked=True, cards=attempts)
    return replace(progress, card=card_for(call, tool, progress, position))
