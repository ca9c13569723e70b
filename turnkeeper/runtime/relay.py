"""A sub-agent's waiting calls, put to the parent's caller as the parent's own, and the answers on their way back."""

from collections.abc import Mapping, Sequence
from typing import Any

from turnkeeper.exchange import ToolCall
from turnkeeper.results import Pending
from turnkeeper.sessions.delegations import open_children
from turnkeeper.sessions.queue import with_approvers
from turnkeeper.storage.children import child_of, relayed
from turnkeeper.storage.journal import Journal
from turnkeeper.tooling.tool import Tool


def waiting_below(journal: Journal, batch: Sequence[ToolCall], tools: Mapping[str, Tool]) -> list[Pending]:
    """What keeps the next batch from going on, if that is a sub-agent's call. Such a call runs alone."""
    agent = tools[batch[0].name].sub_agent if batch else None
    if agent is None or (child := child_of(journal, batch[0].id)) is None:
        return []
    return relayed(batch[0], with_approvers(child, child.session.waiting, agent.tools))


def sub_agent_tools(
    journal: Journal, pending: Sequence[Pending], tools: Mapping[str, Tool]
) -> Mapping[str, Tool] | None:
    """The tools of the sub-agent, at any depth, whose calls these are. None if they are the session's own."""
    for call, child, own in open_children(journal, tools):
        waiting = child.session.waiting
        if {each.id for each in relayed(call, waiting)} & {each.id for each in pending}:
            return sub_agent_tools(child, waiting, own) or own
    return None


def response_to(pending: Sequence[Pending], **response: Any) -> dict[str, Any]:
    """For the graph's state: `decisions` or an `answer`, with the calls that it was given for."""
    return {"to": _asked(pending), **response}


def answers(response: Mapping[str, Any] | None, pending: Sequence[Pending]) -> bool:
    """A replayed step must not spend a decision on a later request, such as to run the same call again."""
    return response is not None and response["to"] == _asked(pending)


def _asked(pending: Sequence[Pending]) -> list[list[Any]]:
    return [[call.id, call.name, call.args, call.attempts, call.question] for call in pending]
