"""The calls that wait for an approver, across users."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from turnkeeper.results import Pending, SessionInfo
from turnkeeper.sessions.delegations import open_children
from turnkeeper.sessions.views import session_info
from turnkeeper.storage.children import relayed
from turnkeeper.storage.journal import Journal
from turnkeeper.storage.store import Store

if TYPE_CHECKING:
    from turnkeeper.tooling.tool import Tool


def waiting_for(store: Store, tools: Mapping[str, "Tool"], approver: str | None) -> list[SessionInfo]:
    found = []
    for row in store.catalog.waiting():
        calls = with_approvers(Journal(store.db, row, store.now, None), row.waiting, tools)
        if theirs := [call for call in calls if call.approver and approver in (None, call.approver)]:
            found.append(replace(session_info(row), pending=theirs))
    return found


def with_approvers(journal: Journal, pending: Sequence[Pending], tools: Mapping[str, "Tool"]) -> list[Pending]:
    """The tool says who decides. What was stored may be older than its policy, or have been edited."""
    below = {
        each.id: each
        for made, child, own in open_children(journal, tools)
        for each in relayed(made, with_approvers(child, child.session.waiting, own))
    }

    def current(call: Pending) -> Pending:
        if call.id in below:
            return below[call.id]
        if call.reason == "question" or call.name not in tools or tools[call.name].approver == call.approver:
            return call
        last = journal.turns(journal.session.turns, journal.session.turns, messages_only=True)
        if not any(made.id == call.id for entry in last for made in entry.calls):
            return call  # A sub-agent's, whose tool only shares the name.
        return replace(call, approver=tools[call.name].approver)

    return [current(call) for call in pending]
