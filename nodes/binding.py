"""From a step in `nodes/`, or one of the user's own, to a function that LangGraph can run."""

from collections.abc import Callable
from typing import Any, Protocol

from langchain_core.messages import RemoveMessage
from langchain_core.runnables import RunnableConfig
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.runtime import DEFAULT_RUNTIME, Runtime

from turnkeeper import nodes
from turnkeeper.errors import ConfigError, Stop
from turnkeeper.nodes.shared.approvers import awaits_approver
from turnkeeper.nodes.shared.joining import MessagesWait, give_way
from turnkeeper.nodes.shared.model_request import with_fallback
from turnkeeper.nodes.shared.options import check_options
from turnkeeper.nodes.shared.reconcile import catch_up, record_update, was_edited
from turnkeeper.nodes.shared.replies import stopped
from turnkeeper.nodes.shared.run import Run
from turnkeeper.nodes.shared.state import State, Update, awaits_reply
from turnkeeper.setup import Setup

Step = Callable[[Run], Update | None]


class Node(Protocol):
    def __call__(self, state: State, config: RunnableConfig, runtime: Runtime[Any] = ...) -> Update: ...


def as_node(step: Step, setup: Setup) -> Node:
    """Make a LangGraph node of a function from a `Run` to a state update.

    Edits to the messages are recorded. Steps are sync, so one implementation serves
    `invoke` and, on a worker thread, `ainvoke`.
    """
    name = getattr(step, "__name__", "step")
    # `begin` catches up by itself, and a user's step may want to change a message before it is stored.
    reads_the_window = name != "begin" and getattr(nodes, name, None) is step

    def take(run: Run) -> Update:
        update = _or_stopped(run, step)
        if "messages" not in update or "recorded" in update:
            return update
        if "turn" in run.state:
            return _then(run, update, catch_up)
        # A larger graph's state holds more than the window, so it takes the step's own update.
        if setup.store.catalog.find(run.session_id):
            record_update(setup, run.journal.session.id, run.state, run.after(update).state)
        return update

    def node(state: State, config: RunnableConfig, runtime: Runtime[Any] = DEFAULT_RUNTIME) -> Update:
        run = Run(setup, state, config.get("configurable", {}), runtime, name)
        run.caller.check()
        # Under `Agent`'s lease nothing can come between two steps.
        if reads_the_window and run.token is None:
            check_options(run)
            # An edit or a replay may have led past a call that is an approver's.
            if step not in (nodes.approve, nodes.tools) and awaits_approver(run):
                return catch_up(run)
            if was_edited(state, run.session_id):
                return _then(run, catch_up(run), take)
        return take(run)

    node.__name__ = name
    return node


def _or_stopped(run: Run, step: Step) -> Update:
    """The step's update or, if it met a `Stop` or a new message, the one that ends the turn or gives way."""
    if run.stop and awaits_reply(run.state) and step in (nodes.approve, nodes.tools) and not awaits_approver(run):
        return stopped(run, run.stop)
    try:
        update = with_fallback(run, lambda run: step(run) or {})
        if run.hooks.screen_replies and update.get("progress", {}).get("reply"):
            # Validate now: LangGraph would stream and checkpoint the raw reply before the hooks saw it.
            update |= nodes.validate(run.after(update, "validate"))
        return update
    except MessagesWait as waiting:
        return give_way(run, waiting)
    except Stop as stop:
        if not run.window or not run.turn:
            raise ConfigError("Stop was raised before the turn began. Raise it in a later step.") from stop
        return stopped(run, stop.reply)


def _then(run: Run, first: Update, step: Callable[[Run], Update]) -> Update:
    """One update that does what `first` and then the step's do."""
    run = run.after(first)
    second = step(run)
    return first | second | {"messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *run.after(second).state["messages"]]}
