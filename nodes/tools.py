"""Run the next batch of calls: several that are independent, or one with side effects."""

import uuid
from collections.abc import Mapping, Sequence
from itertools import takewhile

from langgraph.errors import GraphInterrupt
from pydantic_core import to_jsonable_python

from turnkeeper.common.text import to_json
from turnkeeper.errors import Stop
from turnkeeper.exchange import ToolCall
from turnkeeper.results import Call, CallStarted, Pending
from turnkeeper.runtime.call_screening import screen_calls
from turnkeeper.runtime.delegation import SubAgentWaits, runnable, still_waits
from turnkeeper.runtime.open_calls import collect, next_step, open_calls, progress_of_calls
from turnkeeper.runtime.policies import check_deps
from turnkeeper.runtime.replies import answer
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.state import Update, awaits_reply
from turnkeeper.runtime.stopping import stopped
from turnkeeper.storage.entries import Entry
from turnkeeper.storage.ledger import Progress
from turnkeeper.tooling.executor import Attempt, Executor


def tools(run: Run) -> Update:
    if not awaits_reply(run.state):
        return {}
    if screened := screen_calls(run, open_calls(run.open_turn)):
        return screened  # The graph comes back here, with the calls as the hooks left them.
    check_deps(run)
    calls = open_calls(run.open_turn)
    progress = progress_of_calls(run, calls)
    batch = next_step(run, calls, progress).batch
    if batch and not still_waits(run, batch):
        attempts = _start(run, batch, progress)
        try:
            Executor(run.ledger, run.settings, run.caller.loop, run.caller.check, dict(run.state), run.hooks).run(
                attempts
            )
        except SubAgentWaits:
            pass  # `collect` puts its calls to the user.
        except GraphInterrupt as pause:
            _wait_for_answer(run, batch, pause)
            raise
    results, asking = collect(run, calls, run.turn)
    update = run.update(results, asking=asking, response=None)
    ending = _ending(run, update, [*run.open_turn, *results]) if len(results) == len(calls) else None
    return ending | {"messages": update.get("messages", []) + ending["messages"]} if ending else update


def _ending(run: Run, update: Update, turn: Sequence[Entry]) -> Update | None:
    """The turn's reply, if the round's results give it."""
    results = list(takewhile(lambda entry: entry.kind == "tool", reversed(turn)))
    if stop := next((result.data["stop"] for result in reversed(results) if result.data.get("stop")), ""):
        return stopped(run.after(update), stop)
    try:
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
    attempts = [
        Attempt(
            runnable(run, call),
            call,
            progress.get(call.id, Progress()).attempts + 1,
            run.tool_context(_key(run, call)),
        )
        for call in batch
    ]

    def write() -> None:
        for attempt in attempts:
            run.ledger.start(attempt.call.id, attempt.number)
        run.journal.set_pending([])

    # On disk first: after a power cut too, it must be known that the effect may have happened.
    run.journal.write(write, synced=any(attempt.tool.side_effects for attempt in attempts))
    for call in batch:
        run.caller.emit(CallStarted(Call(call.id, call.name, call.args)))
    return attempts


def _key(run: Run, call: ToolCall) -> str:
    message = next(entry for entry in reversed(run.window) if entry.calls)
    return str(uuid.uuid5(uuid.NAMESPACE_OID, to_json([run.session_id, message.key, call.id, call.name, call.args])))


def _wait_for_answer(run: Run, batch: Sequence[ToolCall], pause: GraphInterrupt) -> None:
    progress = run.ledger.read()
    call = next((call for call in batch if progress.get(call.id, Progress()).paused), batch[0])
    question = to_jsonable_python(pause.args[0][0].value, fallback=str)
    description = question if isinstance(question, str) else to_json(question)
    pending = Pending(call.id, call.name, call.args, "question", description, question=question)
    run.journal.write(lambda: run.journal.set_pending([pending]))
