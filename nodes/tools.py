"""Run the next batch of calls: several that are independent, or one with side effects."""

import time
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import takewhile

from langgraph.errors import GraphInterrupt
from pydantic_core import to_jsonable_python

from turnkeeper.calls.executor import Attempt, Executor
from turnkeeper.calls.planning import approved_arguments, card_for
from turnkeeper.common.text import to_json
from turnkeeper.errors import Stop
from turnkeeper.exchange import ToolCall
from turnkeeper.nodes.shared.joining import check_before_side_effect
from turnkeeper.nodes.shared.open_calls import (
    collect,
    next_step,
    open_calls,
    progress_of_calls,
    record_screening,
    unscreened,
)
from turnkeeper.nodes.shared.replies import answer, stopped
from turnkeeper.nodes.shared.run import Run
from turnkeeper.nodes.shared.state import Update, awaits_reply
from turnkeeper.nodes.shared.sub_agents import SubAgentWaits, runnable
from turnkeeper.results import Call, CallStarted
from turnkeeper.storage.cards import Card
from turnkeeper.storage.entries import Entry
from turnkeeper.storage.ledger import Progress
from turnkeeper.storage.questions import as_words, note_question


def tools(run: Run) -> Update:
    if not awaits_reply(run.state):
        return {}
    calls = open_calls(run.open_turn)
    progress = progress_of_calls(run, calls)
    if due := unscreened(run, calls, progress):
        return _screen(run, due)  # The graph comes back here, with the calls as the hooks left them.
    if batch := next_step(run, calls, progress)[0].batch:
        if any(run.toolset.tools[call.name].side_effects for call in batch):
            check_before_side_effect(run)
        attempts, started = _start(run, batch, progress), time.perf_counter()
        try:
            Executor(run.ledger, run.settings, run.caller.loop, run.caller.check, dict(run.state), run.hooks).run(
                attempts
            )
        except SubAgentWaits:
            pass  # `collect` finds its cards.
        except GraphInterrupt as pause:
            _wait_for_answer(run, batch, pause, time.perf_counter() - started)
            raise
    results, asking = collect(run, calls)
    update = run.update(results, asking=asking, answer=None, edit_ends_turn=False)
    ending = _ending(run, update, [*run.open_turn, *results]) if len(results) == len(calls) else None
    return ending | {"messages": update.get("messages", []) + ending["messages"]} if ending else update


def _screen(run: Run, calls: Sequence[ToolCall]) -> Update:
    screened = run.hooks.calls(calls, run.toolset.tools)
    changed = {call.id: call for call, _ in screened if call not in calls}
    message = next(entry for entry in reversed(run.window) if entry.calls)

    def write() -> None:
        record_screening(run, calls, screened)
        if changed:
            stored = run.journal.find(message.key or "") or message
            run.journal.amend_calls(stored, [changed.get(call.id, call) for call in stored.calls])

    run.journal.write(write)
    return run.update([message.with_calls([changed.get(call.id, call) for call in message.calls])], asking=[])


def _ending(run: Run, update: Update, turn: Sequence[Entry]) -> Update | None:
    """The turn's reply, if the round's results give it."""
    results = list(takewhile(lambda entry: entry.kind == "tool", reversed(turn)))
    if stop := next((result.data["stop"] for result in reversed(results) if result.data.get("stop")), ""):
        return stopped(run.after(update), stop)
    try:
        if run.progress.edit_ends_turn and results[0].data["status"] == "ok":
            return answer(run.after(update), "", node="tools")
        return answer(run.after(update), text, node="tools") if (text := _direct_reply(run, results)) else None
    except Stop as stop_of_reply:
        return stopped(run.after(update), stop_of_reply.reply)


def _direct_reply(run: Run, results: Sequence[Entry]) -> str:
    """As in LangChain, the results are the reply if every call of the round was to a `return_direct` tool."""
    direct = {name for name, tool in run.toolset.tools.items() if tool.return_direct}
    if not all(result.data["status"] == "ok" and result.data["name"] in direct for result in results):
        return ""
    return "\n\n".join((run.journal.find(result.key or "") or result).text for result in reversed(results))


def _start(run: Run, batch: Sequence[ToolCall], progress: Mapping[str, Progress]) -> list[Attempt]:
    attempts, if_cut_off = [], {}
    for call in batch:
        tool, known = runnable(run, call), progress[call.id]
        approved = approved_arguments(call, tool, known)
        made = call if approved is None else replace(call, args=approved)
        attempts.append(Attempt(tool, made, known.attempts + 1, run.tool_context(_key(run, call))))
        if approved is not None and not tool.sub_agent:
            started = replace(known, attempts=known.attempts + 1)
            if_cut_off[call.id] = card_for(call, tool, started, known.card.position if known.card else 0)

    def write() -> None:
        for attempt in attempts:
            seconds = (
                attempt.tool.policy.get("timeout") or run.settings.tool_timeout or 0
            ) + run.settings.lease_seconds
            run.ledger.start(attempt.call, attempt.number, if_cut_off.get(attempt.call.id), seconds)

    # On disk first: after a power cut too, it must be known that the effect may have happened.
    run.journal.write(write, synced=any(attempt.tool.side_effects for attempt in attempts))
    for call in batch:
        run.caller.emit(CallStarted(Call(call.id, call.name, call.args)))
    return attempts


def _key(run: Run, call: ToolCall) -> str:
    message = next(entry for entry in reversed(run.window) if entry.calls)
    return str(uuid.uuid5(uuid.NAMESPACE_OID, to_json([run.session_id, message.key, call.id, call.name, call.args])))


def _wait_for_answer(run: Run, batch: Sequence[ToolCall], pause: GraphInterrupt, seconds: float) -> None:
    progress = run.ledger.read()
    call = next((call for call in batch if progress.get(call.id, Progress()).paused), batch[0])
    question = to_jsonable_python(pause.args[0][0].value, fallback=str)
    number = progress.get(call.id, Progress()).cards + 1
    card = Card(call.name, call.args, "question", question=question, number=number)
    text = run.hooks.past("tool", as_words(question), call.name)

    def write() -> None:
        run.ledger.ask(call, card)
        note_question(run.journal, run.turn, call, text, seconds)

    run.journal.write(write)
