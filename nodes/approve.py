"""Pause until the user or an approver has decided on their calls. Every approval comes through this `interrupt`."""

from typing import Annotated

from langgraph.types import interrupt
from pydantic import AfterValidator

from turnkeeper.calls.decisions import Decisions, approval_request
from turnkeeper.nodes.shared.approvers import decisions_on, waiting_calls
from turnkeeper.nodes.shared.model_request import needs_guidance
from turnkeeper.nodes.shared.options import checked_rounds
from turnkeeper.nodes.shared.run import Run
from turnkeeper.nodes.shared.state import Update
from turnkeeper.nodes.shared.verdicts import await_last_attempt, record_verdict, verdict_on
from turnkeeper.storage.entries import Entry


def approve(run: Run) -> Update:
    # The state only says which cards this step was reached for, so a replay cannot spend a decision on a later one.
    waiting = [each for each in waiting_calls(run) if each.id in run.progress.asking and not each.cut_off]
    if waiting and waiting[0].card.reason == "question":  # A sub-agent's. A tool of this agent asks from `tools`.
        return run.update(asking=[], answer=[waiting[0].id, interrupt(waiting[0].card.question)])
    if waiting:
        screened = not run.is_subgraph  # If the larger graph is resumed, no hook sees the decisions first.
        # All that can fail is part of the schema: a value that `interrupt` has returned is replayed even if it was bad.
        check = AfterValidator(
            lambda given: [
                verdict_on(run, *each, screened=screened) for each in decisions_on(run, given.decisions, waiting)
            ]
        )
        schema: type = Annotated[Decisions, check]  # type: ignore[assignment]
        verdicts = interrupt(approval_request(waiting, run.toolset.decidable), response_schema=schema)
        for verdict in verdicts:
            await_last_attempt(verdict)
        run.journal.write(lambda: list(map(record_verdict, verdicts)))
    # After a pause the first model gets another try, and whoever resumes may have given other options.
    rounds = checked_rounds(run.option("max_rounds") or None)
    guided = needs_guidance(run.after(run.update(fallback=0)) if run.progress.fallback else run)
    return run.update(_with_edits(run), asking=[], fallback=0, max_rounds=rounds, guided=guided)


def _with_edits(run: Run) -> list[Entry]:
    """The round's message, if the journal has other calls in it than the state."""
    asked = next((entry for entry in reversed(run.window) if entry.calls), None)
    stored = asked and run.journal.find(asked.key or "")
    if not asked or not stored:
        return []
    live = {call.id for call in asked.calls}  # Not those that an edit of the state has dropped.
    calls = [call for call in stored.calls if call.id in live]
    return [] if calls == asked.calls else [stored.with_calls(calls)]
