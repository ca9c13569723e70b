"""An agent as a tool of another. Each call is one turn of a child session, kept in the parent's database.

The child's own ledger guards its side effects, so after a pause or a crash the call is simply made again.
"""

import hashlib
import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import wait
from dataclasses import replace
from typing import Annotated, Any, Protocol

from langchain_core.callbacks import Callbacks
from langchain_core.runnables import ensure_config
from langchain_core.runnables.config import get_callback_manager_for_config, set_config_context
from langgraph.errors import GraphBubbleUp
from pydantic import StringConstraints

from turnkeeper.caller import Caller
from turnkeeper.calls.context import ToolContext
from turnkeeper.calls.signature import Arguments, of_function
from turnkeeper.calls.tool import SubAgent, Tool
from turnkeeper.common.environment import redact
from turnkeeper.common.text import one_line, storable
from turnkeeper.common.threads import spawn
from turnkeeper.errors import Cancelled, ConfigError, HookError
from turnkeeper.exchange import ToolCall
from turnkeeper.nodes.shared.joining import holds_side_effects
from turnkeeper.nodes.shared.open_calls import answer_for
from turnkeeper.nodes.shared.options import sub_agent_caller
from turnkeeper.nodes.shared.run import Run
from turnkeeper.nodes.shared.state import Context
from turnkeeper.results import Status, Turn
from turnkeeper.setup import Setup
from turnkeeper.storage.children import cut_short, delegation_key, note_usage, open_child
from turnkeeper.storage.entries import Data, Entry
from turnkeeper.storage.ledger import Outcome

MAX_DEPTH = 5
"""Levels of sub-agents below the agent that the user talks to."""


def sub_agent(tools: Callable[[], Mapping[str, Tool]], setup: Any, open_job: Callable[..., "Job"]) -> SubAgent:
    if (depth := 1 + _depth(tools())) > MAX_DEPTH:
        raise ConfigError(
            f"Sub-agents may be nested {MAX_DEPTH} deep, and this one would make it {depth}. "
            "Give the inner agents to an outer one directly."
        )
    return SubAgent(**vars(of_function(_hand_over)), own_tools=tools, setup=setup, open_job=open_job)


def _depth(tools: Mapping[str, Tool]) -> int:
    return max((1 + _depth(each.sub_agent.tools) for each in tools.values() if each.sub_agent), default=0)


def _hand_over(message: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]) -> str:
    """Hand a task to another agent.

    Args:
        message: The whole task. The agent sees nothing else of this conversation.
    """
    raise ConfigError("A sub-agent runs only as a tool of an Agent. To use it alone, call its own send().")


_CAUSE_CHARS = 2000
_UNFINISHED = {
    "max_rounds": "reached its limit of rounds, and may not have finished",
    "length": "was cut off at its token limit",
    "refusal": "declined to go on",
}


class Job(Protocol):
    """One turn of the sub-agent, as `turnkeeper.turns` takes it."""

    setup: Setup
    caller: Caller

    def send(self, message: str, request_id: str | None) -> Turn: ...
    def resume(self, decisions: object, answer: Sequence[object]) -> Turn: ...
    def cancel(self) -> None: ...


class SubAgentWaits(GraphBubbleUp):
    """The child needs the user. The executor marks the call as paused."""


def runnable(run: Run, call: ToolCall) -> Tool:
    """The call's tool. A sub-agent is bound to this run, and keeps its time limit itself."""
    tool = run.toolset.tools[call.name]
    if (agent := tool.sub_agent) is None:
        return tool

    def invoke(args: Arguments, context: ToolContext) -> Outcome:
        return _delegate(run, call, _job(run, call, agent, context), tool.policy.get("timeout"))

    return replace(tool, source=replace(agent, invoke=invoke), policy=tool.policy | {"timeout": None})


def _job(run: Run, call: ToolCall, agent: SubAgent, context: ToolContext) -> Job:
    def write() -> str:
        data: Data = {"node": "tools", "delegated": call.id, "name": call.name}
        run.journal.append(Entry("note", run.turn, f"Delegated to {call.name}.", data, delegation_key(call.id)))
        return open_child(run.journal, call.id).session.id

    setup, session_id = run.setup.hosting(agent), run.journal.write(write)
    given, caller = (
        Context(run.user_id, deps=context.deps, timezone=run.timezone(run.window)),
        sub_agent_caller(run, call.id),
    )
    caller.on_progress = context.progress
    job: Job = agent.open_job(setup, session_id, given, caller, _callbacks())
    job.caller.user_wrote_again = lambda: holds_side_effects(run)
    return job


def _delegate(run: Run, call: ToolCall, job: Job, limit: float | None) -> Outcome:
    started, has_result = time.perf_counter(), True
    try:
        # With the parent's config in reach, LangGraph would take the child for a subgraph and stream its messages.
        with run.caller.if_cancelled(job.cancel), set_config_context({}) as isolated:
            run.caller.check()
            turn = isolated.run(_within, limit, job, lambda: _take_turn(run, call, job))
        has_result = not (turn and turn.pending)
    except (Cancelled, HookError):
        has_result = False
        raise
    except Exception as error:
        cause = one_line(redact(f"{type(error).__name__}: {error}", job.setup.settings.environment), _CAUSE_CHARS)
        return cut_short(run.journal, call, "error", f"Error: {call.name} could not finish ({cause}).")
    finally:
        note_usage(run.journal, call.id, 0 if has_result else time.perf_counter() - started)
    if turn is None:
        return cut_short(run.journal, call, "unknown", f"{call.name} was stopped at its limit of {limit:g} s.")
    if turn.pending:
        raise SubAgentWaits
    return _outcome(run, call, job, turn)


def _outcome(run: Run, call: ToolCall, job: Job, turn: Turn) -> Outcome:
    """Unless the child finished its reply, the parent's model is told why not, and which calls ran."""
    if turn.status == Status.STOPPED:
        outcome = cut_short(run.journal, call, "ok", f"{call.name} stopped early: {turn.reply}")
        # A `Stop` ends the turn of the agent whose hook or tool raised it, and of those below.
        own = [hook for hooks in run.setup.hooks.values() for hook in hooks]
        inherited = [hook for hook in job.caller.stopped_by if any(hook is each for each in own)]
        run.caller.stopped_by.extend(inherited)
        return replace(outcome, status="error", stop=turn.reply) if inherited else outcome
    if ending := _UNFINISHED.get(turn.status) or _UNFINISHED.get(turn.finish_reason):
        return cut_short(run.journal, call, "ok", f"{call.name} {ending}. It wrote:\n{turn.reply}\n")
    return Outcome("ok", turn.reply)


def _take_turn(run: Run, call: ToolCall, job: Job) -> Turn:
    if run.progress.answer and (answer := answer_for(run, [each.id for each in run.ledger.waiting(call)])):
        return job.resume(None, answer)
    message = call.args["message"]
    # Sent again under the same request id, a message picks up its turn wherever that stopped.
    return job.send(message, hashlib.blake2s(storable(message).encode()).hexdigest())


def _within(limit: float | None, job: Job, work: Callable[[], Turn]) -> Turn | None:
    """None if the time ran out. The child then starts nothing more."""
    if limit is None:
        return work()
    running = spawn(work)
    if wait([running], limit).done:
        return running.result()
    job.cancel()
    return None


def _callbacks() -> Callbacks:
    """The parent's, less those that stream its output: the child's text is no part of the reply."""
    manager = get_callback_manager_for_config(ensure_config()).copy()
    for handler in [handler for handler in manager.handlers if hasattr(handler, "tap_output_iter")]:
        manager.remove_handler(handler)
    return manager
