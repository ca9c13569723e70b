"""Keeping a run from LangChain's callbacks, and so from LangGraph's streams and from LangSmith."""

from collections.abc import Callable
from typing import TypeVar

from langchain_core.runnables import ensure_config
from langchain_core.runnables.config import set_config_context
from langsmith import tracing_context

T = TypeVar("T")


def unobserved(work: Callable[[], T]) -> T:
    """For a model or tool whose output a hook has yet to see."""

    def untraced() -> T:
        with tracing_context(enabled=False):  # Else the environment would add its tracer again.
            return work()

    with set_config_context(ensure_config() | {"callbacks": None}) as context:
        return context.run(untraced)
