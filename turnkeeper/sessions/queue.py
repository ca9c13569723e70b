"""The calls that wait, as the agent's tools see them. Those load LangChain, so they are imported only when needed."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from turnkeeper.errors import InvalidDecision
from turnkeeper.results import SessionInfo
from turnkeeper.sessions.views import session_info
from turnkeeper.storage.cards import queue
from turnkeeper.storage.catalog import SessionRow
from turnkeeper.storage.store import Store

if TYPE_CHECKING:
    from turnkeeper.calls.tool import Tool


def waiting_for(
    store: Store, tools: Mapping[str, "Tool"], roles: Collection[str] | None, page: slice, except_user: str = ""
) -> list[SessionInfo]:
    """Longest waiting first. With no `roles`, for any approver."""
    from turnkeeper.calls.decisions import tool_at, under_policy

    def is_theirs(approver: str | None) -> bool:
        return approver is not None and (roles is None or approver in roles)

    def wanted(path: str, stored: str | None) -> bool:
        return is_theirs(tool.approver if (tool := tool_at(tools, path)) else stored)

    found = []
    for row in filter(None, map(store.catalog.find, queue(store.db, wanted, page.stop, except_user)[page])):
        if theirs := [each for each in under_policy(row.waiting, tools) if is_theirs(each.card.approver)]:
            found.append(session_info(replace(row, waiting=theirs)))
    return found


def with_current_policy(row: SessionRow, tools: Mapping[str, "Tool"]) -> SessionRow:
    if not (row.waiting and tools):
        return row
    from turnkeeper.calls.decisions import under_policy

    return replace(row, waiting=under_policy(row.waiting, tools))


def checked_edit(row: SessionRow, tools: Mapping[str, "Tool"], call_id: str, args: dict[str, Any]) -> dict[str, Any]:
    from turnkeeper.calls.decisions import tool_at
    from turnkeeper.repair.arguments import check

    tool = next((tool_at(tools, each.tool) for each in row.waiting if each.id == call_id), None)
    if tool is None:
        raise InvalidDecision("No call with this id is waiting for one of the agent's tools. Read the session again.")
    checked = check(args, tool.spec)
    if problem := tool.fault(checked.args) or checked.problem:
        raise InvalidDecision(f"{tool.name} cannot take these arguments. {problem}")
    return checked.args
