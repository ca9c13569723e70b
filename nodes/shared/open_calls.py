"""A round's open calls: putting them to the hooks, planning them, and moving their results into the history."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial

from turnkeeper.calls.hooks import STOPPED, Screened
from turnkeeper.calls.planning import Plan, decider, plan
from turnkeeper.common.text import one_line, to_json
from turnkeeper.exchange import ToolCall
from turnkeeper.memory.rendering import stamp
from turnkeeper.nodes.shared.message_files import append_message
from turnkeeper.nodes.shared.run import Run, needs_approval
from turnkeeper.results import Call, CallFinished
from turnkeeper.storage.cards import kept_messages
from turnkeeper.storage.children import delegation_key, left_open
from turnkeeper.storage.entries import Data, Entry, entry_data, image_refs, result_key, unanswered
from turnkeeper.storage.ledger import MAY_HAVE_RUN, Outcome, Progress, digest_of

NEW_MESSAGE = "the user sent a new message instead"
EVENT = "the turn had broken off, and an event has opened a new one"
JOINED = "the user wrote again first"
EDITED = "the application edited the conversation"
_NOTICE_CHARS = 300


def open_calls(messages: Sequence[Entry]) -> list[ToolCall]:
    return [call for _, call in unanswered(messages)]


def recorded_message(run: Run) -> Entry:
    """The last message with calls, as the journal has it. The state's can be stale or edited."""
    last = run.setup.store.catalog.owned(run.session_id, run.user_id).turns
    stored = [entry for entry in run.journal.turns(last, last) if entry.kind == "assistant" and entry.calls]
    return max((entry for entry in stored if not entry.data.get("removed")), key=lambda entry: entry.order)


def progress_of_calls(run: Run, calls: Sequence[ToolCall]) -> dict[str, Progress]:
    """The ledger's view of each. When a step is replayed the journal may already have a result, which then stands."""
    rows = run.ledger.read()
    progress = {call.id: rows.get(call.id, Progress()) for call in calls}
    for call in calls:
        if call.id not in rows and (result := run.journal.find(result_key(call.id))):
            progress[call.id] = Progress(outcome=Outcome(result.data["status"], result.text, images=result.images))
    if any(each.outcome and each.outcome.stop for each in progress.values()):  # Then none of the others may run.
        left = {call.id: left_open(run.journal, call, progress[call.id], STOPPED) for call in calls}
        return {call_id: replace(each, outcome=left[call_id]) for call_id, each in progress.items()}
    return progress


def unscreened(run: Run, calls: Sequence[ToolCall], progress: Mapping[str, Progress]) -> list[ToolCall]:
    """The calls that could still run, and that `on_call` has not passed as they now stand: edited or loaded ones."""
    if "on_call" not in run.setup.hooks:
        return []
    could_run = (call for call in calls if call.name in run.toolset.tools and not progress[call.id].outcome)
    return [call for call in could_run if progress[call.id].screened != digest_of(call)]


def record_screening(run: Run, before: Sequence[ToolCall], screened: Sequence[Screened]) -> None:
    """Call inside `journal.write`."""
    for written, (call, outcome) in zip(before, screened, strict=True):
        if outcome:
            started = run.ledger.read().get(call.id, Progress()).attempts
            run.ledger.settle(call, replace(MAY_HAVE_RUN, stop=outcome.stop) if started else outcome)
        elif "on_call" in run.hooks:
            run.ledger.mark_screened(call)
            if call != written:
                run.note(f"A hook changed the arguments of {call.name}.")


def next_step(run: Run, calls: Sequence[ToolCall], progress: Mapping[str, Progress]) -> tuple[Plan, list[str]]:
    """The plan, and the ids of any cards on which its next call waits, because that is a sub-agent's."""
    step = plan(calls, progress, run.toolset.tools, run.toolset.withheld, partial(needs_approval, run))
    if not step.batch or not run.toolset.tools[step.batch[0].name].sub_agent:
        return step, []
    below = [each.id for each in run.ledger.waiting(step.batch[0]) if not each.cut_off]
    return (replace(step, batch=[]), below) if below and not answer_for(run, below) else (step, [])


def answer_for(run: Run, waiting: Sequence[str]) -> list[object]:
    """The user's answer, in a list, if it is for one of these cards. A replayed step may hold an earlier one's."""
    asked, *answer = run.progress.answer or [""]
    return answer if asked in waiting else []


def collect(run: Run, calls: Sequence[ToolCall]) -> tuple[list[Entry], list[str]]:
    """Record the results that are ready, up to the first call that has none, and the cards of those that must wait.

    Returns the results, and the ids of the cards.
    """
    progress = progress_of_calls(run, calls) if calls else {}
    if not calls or unscreened(run, calls, progress):  # Hooks come before approval, and `tools` runs them.
        return [], []
    step, below = next_step(run, calls, progress)
    ready = next((index for index, call in enumerate(calls) if call.id not in step.settled), len(calls))
    results = [_result(run, call, step.settled[call.id], progress[call.id], run.turn) for call in calls[:ready]]
    if results:
        results[0] = _with_news(
            run, results[0], was_paused=any(each.asked or each.paused for each in progress.values())
        )

    put_off = _sub_agents_put_off(run, calls, below)

    def write() -> tuple[list[Entry], list[str]]:
        for call in calls[ready:]:
            if call.id in step.asking:
                run.ledger.ask(call, step.asking[call.id])
            elif call.id in step.settled and progress[call.id].card:
                run.ledger.settle(call, step.settled[call.id])
        for call in put_off:  # It asks again when its turn comes.
            run.ledger.withdraw_card(call.id)
        stored = _close(run, results)
        return stored, [each.id for each in run.ledger.waiting()] if step.asking else below

    stored, asking = run.journal.write(write) if step.settled or step.asking or put_off else ([], below)
    for call, result in zip(calls, stored, strict=False):
        outcome = result.data["status"], result.text, result.data.get("seconds", 0)
        run.caller.emit(CallFinished(Call(call.id, call.name, call.args, *outcome)))
    return stored, asking


def _sub_agents_put_off(run: Run, calls: Sequence[ToolCall], asking: Sequence[str]) -> list[ToolCall]:
    """Sub-agents that ran side by side may each have paused. Only one at a time puts its calls to the user."""
    others = (call for call in calls if asking and not asking[0].startswith(f"{call.id}."))
    return [call for call in others if run.ledger.waiting(call)]


def close_open_calls(run: Run, waiting: Sequence[tuple[int, ToolCall]], cause: str) -> list[Entry]:
    """A provider refuses a history in which a call has no result. Call inside `journal.write`."""
    return _close(run, [result_of_open_call(run, call, turn, cause) for turn, call in waiting], any_turn=True)


def result_of_open_call(run: Run, call: ToolCall, turn: int, cause: str) -> Entry:
    progress = progress_of_calls(run, [call])[call.id]
    if progress.card and progress.card.reason == "question" and cause != STOPPED:
        outcome = Outcome("rejected", f"Not finished: the tool asked a question, and {cause}.")
    else:
        outcome = left_open(run.journal, call, progress, cause)
    result = _result(run, call, outcome, progress, turn)
    superseded = cause == JOINED and outcome.status == "rejected" and not progress.outcome
    return replace(result, data=result.data | entry_data({"superseded": superseded}))


def _close(run: Run, results: Sequence[Entry], *, any_turn: bool = False) -> list[Entry]:
    for result in results:
        run.ledger.close(result.call_id)
    return [append_message(run, result, (), any_turn=any_turn) for result in results]


def _result(run: Run, call: ToolCall, outcome: Outcome, progress: Progress, turn: int) -> Entry:
    """The journal keeps the whole result; `cap` is how much of it the model sees."""
    cap = run.chars_that_fit(outcome.text)
    attempts = progress.attempts
    data = {
        "name": call.name,
        "status": outcome.status,
        "seconds": outcome.seconds,
        "stop": outcome.stop,
        "attempts": attempts > 1 and not run.journal.find(delegation_key(call.id)) and attempts,
        "images": image_refs(outcome.images),
        "cap": cap < len(outcome.text) and cap,
        "notice": progress.asked and _edit_notice(run, call, turn),
    }
    artifact: Data = {} if outcome.artifact is None else {"artifact": outcome.artifact}
    return Entry("tool", turn, outcome.text, entry_data(data) | artifact, result_key(call.id))


def _edit_notice(run: Run, call: ToolCall, turn: int) -> str:
    """The history holds an edited call as it ran. Untold, the model takes it for its own mistake, and calls again."""
    for decided in (entry.data for entry in run.journal.turns(turn, turn) if entry.kind == "approval"):
        if (first := decided["call"])["id"] == call.id and decided["decision"]["type"] == "edit":
            asked = one_line(f"{first['name']} {to_json(first['args'])}", _NOTICE_CHARS)
            return (
                f"[You asked for {asked}, and {decider(first.get('approver'))} changed the call on purpose. "
                "This is the result of the changed call. Do not make the first one again.]"
            )
    return ""


def _with_news(run: Run, result: Entry, was_paused: bool) -> Entry:
    """Tell the model what has changed since the turn's last message: the date, and what the user wrote meanwhile."""
    now = stamp(run.setup.now(run.timezone(run.window)))
    known = next((entry.data["stamp"] for entry in reversed(run.open_turn) if "stamp" in entry.data), now)
    new_day = known.split()[:2] != now.split()[:2]
    said = kept_messages(run.journal.db, run.journal.session.n, run.turn, run.window[-1].seq) if was_paused else []
    notices = [
        f"[Time has passed since the user's message. It is now {now}.]" if new_day else "",
        *(f"[While this waited, the user wrote: {to_json(text)}]" for text in said),
    ]
    news = {"news": "\n".join(filter(None, notices)), "stamp": new_day and now}
    return replace(result, data=result.data | entry_data(news))
