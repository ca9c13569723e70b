"""Moving a round's calls from the ledger into the history, in call order."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

from turnkeeper.exchange import ToolCall
from turnkeeper.memory.tokens import count_tokens
from turnkeeper.results import Call, CallFinished, Pending
from turnkeeper.runtime.run import Run
from turnkeeper.storage.entries import Entry, drop_empty, result_key, unanswered
from turnkeeper.storage.ledger import Outcome, Progress
from turnkeeper.tooling.decisions import Decision
from turnkeeper.tooling.planning import declined, plan

_SHARE_OF_ROOM = 3
_SHORTEST_CAP = 200


def open_calls(messages: Sequence[Entry]) -> list[ToolCall]:
    return [call for _, call in unanswered(messages)]


def progress_of_calls(run: Run, calls: Sequence[ToolCall]) -> dict[str, Progress]:
    """The ledger's view. When a step is replayed the journal may already have a result, which then stands."""
    progress = run.ledger.read()
    for call in calls:
        if call.id not in progress and (result := run.journal.find(result_key(call.id))):
            progress[call.id] = Progress(outcome=Outcome(result.data["status"], result.text))
    return progress


def collect(run: Run, calls: Sequence[ToolCall], turn: int) -> list[Entry]:
    """Record the results that are ready, up to the first call that has none, and note what must be asked."""
    progress = progress_of_calls(run, calls)
    step = plan(calls, progress, run.tools)
    ready = next((place for place, call in enumerate(calls) if call.id not in step.settled), len(calls))
    results = [result_entry(run, call, step.settled[call.id], progress, turn) for call in calls[:ready]]

    def write() -> list[Entry]:
        stored = close_calls(run, results)
        for call in step.asking:
            run.ledger.ask(call.id)
        run.journal.set_pending(step.asking)
        return stored

    stored = run.journal.write(write) if results or step.asking else []
    run.advance(asking=[asdict(call) for call in step.asking])
    for call, result in zip(calls, stored, strict=False):
        finished = Call(
            call.id, call.name, call.args, result.data["status"], result.text, result.data.get("seconds", 0)
        )
        run.caller.emit(CallFinished(finished))
    return stored


def close_calls(run: Run, results: Sequence[Entry], *, any_turn: bool = False) -> list[Entry]:
    """Call inside `journal.write`."""
    for result in results:
        run.ledger.close(result.call_id)
    return [run.journal.append(result, any_turn=any_turn) for result in results]


def result_entry(run: Run, call: ToolCall, outcome: Outcome, progress: Mapping[str, Progress], turn: int) -> Entry:
    """The journal keeps the whole result; `cap` is how much of it the model sees."""
    cap = min(len(outcome.text), run.settings.max_result_chars)
    if cap > _SHORTEST_CAP:
        fitting = cap * run.room // _SHARE_OF_ROOM // count_tokens(outcome.text[:cap])
        cap = min(cap, max(fitting, _SHORTEST_CAP))
    attempts = progress.get(call.id, Progress()).attempts
    data = {
        "name": call.name,
        "status": outcome.status,
        "seconds": outcome.seconds,
        "attempts": attempts > 1 and attempts,
        "cap": cap < len(outcome.text) and cap,
    }
    return Entry("tool", turn, outcome.text, drop_empty(data), result_key(call.id))


def apply_decisions(run: Run, message: Entry, pending: Sequence[Pending], decisions: Mapping[str, Decision]) -> Entry:
    """Record the user's decisions on `message`'s calls, and return it with any edits made."""
    edits = {
        call_id: ToolCall(call_id, decision.edited_action.name, decision.edited_action.args)
        for call_id, decision in decisions.items()
        if decision.edited_action
    }
    # Someone who edits a call has approved it, but not another tool's risks.
    asked_again = {
        call.id
        for call in pending
        if (edit := edits.get(call.id)) and edit.name != call.name and run.tools[edit.name].needs_approval(edit.args)
    }

    def write() -> Entry:
        progress = progress_of_calls(run, message.calls)
        for call in pending:
            decision = decisions[call.id]
            if decision.type == "reject":
                run.ledger.settle(call.id, declined(decision.message, progress.get(call.id, Progress()).attempts))
            elif call.id not in asked_again:
                run.ledger.grant(call.id, call.attempts + 1)
            data = {
                "call": asdict(call),
                "decision": decision.model_dump(exclude_none=True, exclude={"call_id"}),
            }
            run.journal.append(Entry("approval", message.turn, data=data))
        run.journal.set_pending([])
        # A call whose late result has arrived ran with its first arguments, so an edit comes too late.
        made = {key: edit for key, edit in edits.items() if not progress.get(key, Progress()).outcome}
        calls = [made.get(call.id, call) for call in message.calls]
        return run.journal.amend_calls(message, calls) if made else message

    return run.journal.write(write)
