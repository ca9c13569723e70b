"""Pause until the user has decided on each call that needs them."""

from typing import Annotated

from langgraph.types import interrupt
from pydantic import AfterValidator

from turnkeeper.results import Pending
from turnkeeper.runtime.open_calls import apply_decisions, collect, open_calls
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.state import Update
from turnkeeper.storage.messages import to_message
from turnkeeper.tooling.decisions import Decisions, approval_request, match_decisions


def approve(run: Run) -> Update:
    pending = [Pending(**call) for call in run.progress.asking]
    # The check is part of the schema: a value that `interrupt` has returned is replayed even if it was bad.
    check = AfterValidator(lambda given: match_decisions(given.decisions, pending, run.tools))
    schema: type = Annotated[Decisions, check]  # type: ignore[assignment]
    decisions = interrupt(approval_request(pending, run.tools), response_schema=schema)

    asked = next(entry for entry in reversed(run.window) if entry.calls)
    message = apply_decisions(run, run.journal.find(asked.key or "") or asked, pending, decisions)
    still_open = {call.id for call in open_calls(run.open_turn)}
    results = collect(run, [call for call in message.calls if call.id in still_open], run.turn)
    return {"messages": [to_message(entry) for entry in (message, *results)]}
