"""From a step in `nodes/` to a function that LangGraph can run."""

from collections.abc import Callable
from typing import Protocol

from langchain_core.runnables import RunnableConfig

from turnkeeper.runtime.run import Run
from turnkeeper.runtime.setup import Setup
from turnkeeper.runtime.state import State, Update
from turnkeeper.storage.entries import drop_empty


class Node(Protocol):
    def __call__(self, state: State, config: RunnableConfig) -> Update: ...


def as_node(step: Callable[[Run], Update], setup: Setup) -> Node:
    """Steps are sync, so one implementation serves `invoke` and, on a worker thread, `ainvoke`."""

    def node(state: State, config: RunnableConfig) -> Update:
        run = Run(setup, state, config.get("configurable", {}))
        run.node = step.__name__
        run.caller.check()
        return run.with_fallback(step) | {"progress": drop_empty(vars(run.progress))}

    return node
