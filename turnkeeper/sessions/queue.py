"""The calls that wait, as the agent's tools see them, and what came of one that was decided.

The tools load LangChain, so they are imported only when needed.
"""

import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, Literal

from turnkeeper.errors import InvalidDecision
from turnkeeper.results import CallStatus, SessionInfo
from turnkeeper.sessions.views import messages_of, session_info
from turnkeeper.storage.cards import queue, queue_length
from turnkeeper.storage.catalog import SessionRow
from turnkeeper.storage.children import child_of
from turnkeeper.storage.entries import result_key
from turnkeeper.storage.store import Store

if TYPE_CHECKING:
    from turnkeeper.calls.tool import Tool


@dataclass(frozen=True)
class Decided:
    """The latest decision on a call, and what has come of it so far."""

    type: Literal["approve", "edit", "reject", "withdraw"]
    by: str
    approver: str | None
    """The role that the call waited for. None: the session's user."""
    message: str
    args: dict[str, Any] | None
    """Those of an edit."""
    status: CallStatus | Literal["running"]
    result: str
    turn_status: Literal["running", "waiting", "unfinished", "ended"]
    """`waiting`: for another decision. `unfinished`: it failed or was stopped before its reply."""


def waiting_for(
    store: Store, tools: Mapping[str, "Tool"], roles: str | Collection[str] | None, page: slice, except_user: str = ""
) -> list[SessionInfo]:
    """Longest waiting first. With no `roles`, for any approver."""
    from turnkeeper.calls.decisions import under_policy

    found = []
    for row in filter(
        None, map(store.catalog.find, queue(store.db, _wanted(tools, roles), page.stop, except_user)[page])
    ):
        if theirs := [each for each in under_policy(row.waiting, tools) if _is_among(each.card.approver, roles)]:
            found.append(session_info(replace(row, waiting=theirs)))
    return found


def count_waiting(
    store: Store, tools: Mapping[str, "Tool"], roles: str | Collection[str] | None, except_user: str
) -> int:
    return queue_length(store.db, _wanted(tools, roles), except_user)


def _is_among(approver: str | None, roles: str | Collection[str] | None) -> bool:
    return approver is not None and (roles is None or approver in ([roles] if isinstance(roles, str) else roles))


def _wanted(tools: Mapping[str, "Tool"], roles: str | Collection[str] | None) -> Callable[[str, str | None], bool]:
    from turnkeeper.calls.decisions import tool_at

    return lambda path, stored: _is_among(tool.approver if (tool := tool_at(tools, path)) else stored, roles)


def decision_on(store: Store, session_id: str, user_id: str, pending_id: str) -> Decided | None:
    # Read first, so that a turn that ends meanwhile is not taken for one that failed.
    is_running = bool(store.catalog.running([session_id]))
    journal = root = store.journal(session_id, user_id)
    call_id = re.sub(r"~\d+$", "", pending_id)
    is_open = root.session.status == "unfinished"
    if result := root.find(result_key(call_id.partition(".")[0])):
        is_open = is_open and result.turn == root.session.turns
    while "." in call_id and (child := child_of(journal, call_id.partition(".")[0])):
        journal, call_id = child, call_id.partition(".")[2]

    turn = result.turn if (result := journal.find(result_key(call_id))) else journal.session.turns
    decisions = (entry.data for entry in journal.turns(turn, turn) if entry.kind == "approval")
    decided = [each for each in decisions if each["call"]["id"] == call_id]
    call = next((call for each in messages_of(journal, turn, turn) for call in each.calls if call.id == call_id), None)
    if not decided or call is None:
        return None
    decision = decided[-1]["decision"]
    is_running = is_running and is_open
    if call.status == "pending" and not is_open:  # Its sub-agent was stopped before it got to it.
        call = replace(call, status="rejected")
    return Decided(
        "withdraw" if decision.get("withdrawn") else decision["type"],
        decision.get("by") or user_id,
        decided[-1]["call"].get("approver"),
        decision.get("message", ""),
        call.args if decision["type"] == "edit" else None,
        "running" if is_running and call.status == "unknown" and not call.result else call.status,
        call.result,
        "running" if is_running else "ended" if not is_open else "waiting" if root.session.waiting else "unfinished",
    )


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
