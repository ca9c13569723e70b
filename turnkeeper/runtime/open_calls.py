"""Moving a round's calls from the ledger into the history, in call order."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict, replace
from functools import partial
from typing import Any

from turnkeeper.common.text import one_line, to_json
from turnkeeper.exchange import ToolCall
from turnkeeper.memory.tokens import count_tokens
from turnkeeper.results import Call, CallFinished
from turnkeeper.runtime.call_screening import unscreened
from turnkeeper.runtime.policies import needs_approval
from turnkeeper.runtime.prompting import prompt_room
from turnkeeper.runtime.relay import waiting_below
from turnkeeper.runtime.run import Run
from turnkeeper.sessions.delegations import abandoned
from turnkeeper.storage.children import delegation_key
from turnkeeper.storage.entries import Entry, drop_empty, image_refs, result_key, unanswered
from turnkeeper.storage.ledger import Outcome, Progress
from turnkeeper.tooling.planning import Plan, decider, plan, superseded
from turnkeeper.tooling.result_screening import left_by_stop

_SHARE_OF_ROOM = 3
_SHORTEST_CAP = 200
_NOTICE_CHARS = 300


def open_calls(messages: Sequence[Entry]) -> list[ToolCall]:
    return [call for _, call in unanswered(messages)]


def progress_of_calls(run: Run, calls: Sequence[ToolCall]) -> dict[str, Progress]:
    """The ledger's view. When a step is replayed the journal may already have a result, which then stands."""
    progress = run.ledger.read()
    for call in calls:
        if call.id not in progress and (result := run.journal.find(result_key(call.id))):
            progress[call.id] = Progress(outcome=Outcome(result.data["status"], result.text, images=result.images))
    known = {call.id: progress.get(call.id, Progress()) for call in calls}
    if any(each.outcome and each.outcome.stop for each in known.values()):  # Then none of the others may run.
        progress |= {call_id: replace(each, outcome=left_by_stop(each)) for call_id, each in known.items()}
    return progress


def next_step(run: Run, calls: Sequence[ToolCall], progress: Mapping[str, Progress]) -> Plan:
    if any(each.granted for each in progress.values()):
        # An approval is for the call in the journal. A replayed state may hold it as it was before an edit.
        recorded = recorded_calls(run)
        calls = [recorded.get(call.id, call) for call in calls]
    return plan(calls, progress, run.toolset.tools, run.toolset.withheld, partial(needs_approval, run))


def recorded_calls(run: Run) -> dict[str, ToolCall]:
    """The last turn's calls as the journal has them, by id."""
    last = run.setup.store.catalog.owned(run.session_id, run.user_id).turns
    return {call.id: call for entry in run.journal.turns(last, last, messages_only=True) for call in entry.calls}


def collect(run: Run, calls: Sequence[ToolCall], turn: int) -> tuple[list[Entry], list[dict[str, Any]]]:
    """Record the results that are ready, up to the first call that has none. Returns them, and what must be asked."""
    if not calls or unscreened(run, calls):  # Hooks come before approval, and `tools` runs them.
        return [], []
    progress = progress_of_calls(run, calls)
    step = next_step(run, calls, progress)
    ready = next((index for index, call in enumerate(calls) if call.id not in step.settled), len(calls))
    results = [_result(run, call, step.settled[call.id], progress, turn) for call in calls[:ready]]
    asking = step.asking or waiting_below(run.journal, step.batch, run.toolset.tools)

    def write() -> list[Entry]:
        stored = _close(run, results)
        for call in step.asking:
            run.ledger.ask(call.id)
        run.journal.set_pending(asking)
        return stored

    stored = run.journal.write(write) if results or asking else []
    for call, result in zip(calls, stored, strict=False):
        outcome = result.data["status"], result.text, result.data.get("seconds", 0)
        run.caller.emit(CallFinished(Call(call.id, call.name, call.args, *outcome)))
    return stored, [asdict(call) for call in asking]


def close_unanswered(run: Run, waiting: Sequence[tuple[int, ToolCall]]) -> list[Entry]:
    """A provider refuses a history in which a call has no result. Call inside `journal.write`."""
    return _close(run, [superseded_result(run, call, turn) for turn, call in waiting], any_turn=True)


def close_stopped(run: Run, calls: Sequence[ToolCall]) -> list[Entry]:
    """Call inside `journal.write`."""
    progress = progress_of_calls(run, calls)
    outcomes = [left_by_stop(progress.get(call.id, Progress())) for call in calls]
    return _close(run, [_result(run, *pair, progress, run.turn) for pair in zip(calls, outcomes, strict=True)])


def superseded_result(run: Run, call: ToolCall, turn: int) -> Entry:
    progress = progress_of_calls(run, [call])
    known = progress.get(call.id, Progress())
    outcome = known.outcome or abandoned(run.journal, call) or superseded(known)
    return _result(run, call, outcome, progress, turn)


def _close(run: Run, results: Sequence[Entry], *, any_turn: bool = False) -> list[Entry]:
    for result in results:
        run.ledger.close(result.call_id)
    return [run.journal.append(result, any_turn=any_turn) for result in results]


def _result(run: Run, call: ToolCall, outcome: Outcome, progress: Mapping[str, Progress], turn: int) -> Entry:
    """The journal keeps the whole result; `cap` is how much of it the model sees."""
    cap = min(len(outcome.text), run.settings.max_result_chars)
    if cap > _SHORTEST_CAP:
        fitting = cap * prompt_room(run) // _SHARE_OF_ROOM // count_tokens(outcome.text[:cap])
        cap = min(cap, max(fitting, _SHORTEST_CAP))
    attempts = progress.get(call.id, Progress()).attempts
    data = {
        "name": call.name,
        "status": outcome.status,
        "seconds": outcome.seconds,
        "stop": outcome.stop,
        "attempts": attempts > 1 and not run.journal.find(delegation_key(call.id)) and attempts,
        "images": image_refs(outcome.images),
        "cap": cap < len(outcome.text) and cap,
        "notice": progress.get(call.id, Progress()).asked and _edit_notice(run, call, turn),
    }
    artifact = {} if outcome.artifact is None else {"artifact": outcome.artifact}
    return Entry("tool", turn, outcome.text, drop_empty(data) | artifact, result_key(call.id))


def _edit_notice(run: Run, call: ToolCall, turn: int) -> str:
    """The history holds an edited call as it ran. Untold, the model takes it for its own slip, and calls again."""
    for decided in (entry.data for entry in run.journal.turns(turn, turn) if entry.kind == "approval"):
        if (first := decided["call"])["id"] == call.id and decided["decision"]["type"] == "edit":
            asked = one_line(f"{first['name']} {to_json(first['args'])}", _NOTICE_CHARS)
            return (
                f"[You asked for {asked}, and {decider(first.get('approver'))} changed the call on purpose. "
                "This is the result of the changed call. Do not make the first one again.]"
            )
    return ""
