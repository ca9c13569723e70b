"""Pause until the user or an approver has decided on their calls. Every decision comes through this `interrupt`."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from typing import Annotated

from langgraph.types import interrupt
from pydantic import AfterValidator

from turnkeeper.exchange import ToolCall
from turnkeeper.results import Pending
from turnkeeper.runtime.approvers import as_signed
from turnkeeper.runtime.open_calls import collect, open_calls, progress_of_calls, recorded_calls
from turnkeeper.runtime.policies import needs_approval
from turnkeeper.runtime.relay import response_to, sub_agent_tools
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.state import Update
from turnkeeper.sessions.queue import with_approvers
from turnkeeper.storage.entries import Entry
from turnkeeper.storage.ledger import Progress
from turnkeeper.tooling.decisions import Decision, Decisions, approval_request, match_decisions
from turnkeeper.tooling.planning import declined


def approve(run: Run) -> Update:
    if not run.progress.asking:
        return {}
    pending, tools = _pending(run), run.toolset.decidable
    if pending[0].reason == "question":  # A sub-agent's. A tool of this agent asks from inside `tools`.
        return run.update(asking=[], response=response_to(pending, answer=interrupt(pending[0].question)))
    delegated = sub_agent_tools(run.journal, pending, tools)
    tools = delegated or tools
    # The check is part of the schema: a value that `interrupt` has returned is replayed even if it was bad.
    check = AfterValidator(lambda given: match_decisions(as_signed(run, given.decisions), pending, tools, run.user_id))
    schema: type = Annotated[Decisions, check]  # type: ignore[assignment]
    decisions = interrupt(approval_request(pending, tools), response_schema=schema)
    if run.is_subgraph:  # The larger graph was resumed, so no hook has seen these yet.
        decisions = {call_id: _screened(run, decision) for call_id, decision in decisions.items()}
    if delegated:
        given = [each.model_dump(exclude_none=True) | {"call_id": call_id} for call_id, each in decisions.items()]
        return run.update(asking=[], response=response_to(pending, decisions=given))

    asked = next(entry for entry in reversed(run.window) if entry.calls)
    decided = [call for call in pending if call.id in decisions]
    message = _apply(run, run.journal.find(asked.key or "") or asked, decided, decisions)
    still_open = {call.id for call in open_calls(run.open_turn)}
    results, asking = collect(run, [call for call in message.calls if call.id in still_open], run.turn)
    shown = {call.id for call in asked.calls}  # Not those that an edit of the state has dropped.
    message = message.with_calls([call for call in message.calls if call.id in shown])
    return run.update([message, *results], asking=asking)


def _pending(run: Run) -> list[Pending]:
    """The state can be stale or edited. What is decided on is the journal's call, and its tool says by whom."""
    calls = recorded_calls(run)
    asked = [Pending(**each) for each in run.progress.asking]
    pending = [replace(each, **asdict(calls[each.id])) if each.id in calls else each for each in asked]
    return with_approvers(run.journal, pending, run.toolset.decidable)


def _screened(run: Run, decision: Decision) -> Decision:
    return decision.model_copy(update={"message": decision.message and run.hooks.past("user", decision.message)})


def _apply(run: Run, message: Entry, pending: Sequence[Pending], decisions: Mapping[str, Decision]) -> Entry:
    """Record the decisions on `message`'s calls, and return it with any edits made."""
    edits = {
        call_id: ToolCall(call_id, decision.edited_action.name, decision.edited_action.args)
        for call_id, decision in decisions.items()
        if decision.edited_action
    }
    tools = run.toolset.decidable
    # Someone who edits a call has approved it, but not another tool's risks.
    asked_again = {
        call.id
        for call in pending
        if (edit := edits.get(call.id)) and edit.name != call.name and needs_approval(run, tools[edit.name], edit.args)
    }

    def write() -> Entry:
        progress = progress_of_calls(run, message.calls)
        for call in pending:
            decision = decisions[call.id]
            if decision.type == "reject":
                attempts = progress.get(call.id, Progress()).attempts
                run.ledger.settle(call.id, declined(decision.message, attempts, call.approver))
            elif call.id in asked_again:
                run.ledger.revoke(call.id)
            elif any(call.id == made.id for made in message.calls):
                run.ledger.grant(call.id, call.attempts + 1)
            data = {
                "call": {name: value for name, value in asdict(call).items() if name != "approver" or value},
                "decision": decision.model_dump(exclude_none=True, exclude={"call_id", "args"}),
            }
            run.journal.append(Entry("approval", message.turn, data=data))
        run.journal.set_pending([])
        # A call whose late result has arrived ran with its first arguments, so an edit comes too late.
        made = {key: edit for key, edit in edits.items() if not progress.get(key, Progress()).outcome}
        calls = [made.get(call.id, call) for call in message.calls]
        return run.journal.amend_calls(message, calls) if made else message

    return run.journal.write(write)
