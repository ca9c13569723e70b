"""Parameters that the run fills in and the model never sees: `ToolContext`, and those that LangChain tools have."""

import sys
from collections.abc import Callable
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import InjectedToolCallId
from langgraph.config import get_store
from langgraph.runtime import get_runtime

from turnkeeper.tooling.context import ToolContext

Injector = Callable[[ToolContext], Any]


def injector(kind: Any) -> Injector | None:
    """What gives the value of a parameter with this hint. None: the model does."""
    if get_origin(kind) in (Annotated, Union, UnionType):
        return next(filter(None, map(injector, get_args(kind))), None)
    if kind is ToolContext:
        return lambda context: context
    if kind is RunnableConfig:
        return lambda _: ensure_config()
    if _is(kind, InjectedToolCallId):
        return lambda context: context._call_id
    if "langgraph.prebuilt" not in sys.modules:  # It is slow to import, and whoever uses its hints has done so.
        return None
    from langgraph.prebuilt import InjectedState, InjectedStore, ToolRuntime

    if _is(kind, ToolRuntime):
        return _tool_runtime
    if _is(kind, InjectedStore):
        return lambda _: get_store()
    if _is(kind, InjectedState):
        field = getattr(kind, "field", None)
        return lambda context: context._state[field] if field else context._state
    return None


def _is(kind: Any, marker: type) -> bool:
    return isinstance(kind, marker) or (get_origin(kind) or kind) is marker


def _tool_runtime(context: ToolContext) -> Any:
    from langgraph.prebuilt import ToolRuntime

    runtime: Any = get_runtime()
    return ToolRuntime(
        state=dict(context._state),
        context=runtime.context if context.deps is None else context.deps,
        config=ensure_config(),
        stream_writer=runtime.stream_writer,
        tool_call_id=context._call_id,
        store=runtime.store,
        execution_info=runtime.execution_info,
        server_info=runtime.server_info,
    )
