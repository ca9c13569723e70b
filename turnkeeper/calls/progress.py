"""A running tool's progress. `ctx.progress` and LangGraph's stream writer are one channel to every stream."""

import math
from collections.abc import Callable, Mapping
from contextvars import copy_context
from dataclasses import replace
from typing import Any, TypeVar

from langchain_core.runnables import ensure_config, patch_config
from langchain_core.runnables.config import set_config_context
from langgraph.runtime import DEFAULT_RUNTIME

from turnkeeper.calls.context import ToolContext
from turnkeeper.calls.result_text import as_data
from turnkeeper.common.environment import redact
from turnkeeper.common.identity import RUNTIME_KEY
from turnkeeper.common.text import storable
from turnkeeper.exchange import ToolCall
from turnkeeper.results import Call, CallProgress

T = TypeVar("T")


def with_progress(
    call: ToolCall, context: ToolContext, environment: Mapping[str, str], work: Callable[[ToolContext], T]
) -> T:
    """Run a tool. What it reports goes to the turn's caller, and to the graph's `custom` stream."""
    config, outer, running = ensure_config(), copy_context(), True
    runtime = config.get("configurable", {}).get(RUNTIME_KEY, DEFAULT_RUNTIME)

    def write(value: Any) -> None:
        if running:  # A thread that the tool left behind may go on reporting.
            # LangGraph's writer reads the step's config, which a thread of the tool's own does not have.
            outer.copy().run(runtime.stream_writer, value)
            context._emit(CallProgress(Call(call.id, call.name, call.args), _shown(as_data(value), environment)))

    configurable = {RUNTIME_KEY: replace(runtime, stream_writer=write)}
    try:
        with set_config_context(patch_config(config, configurable=configurable)) as inner:
            return inner.run(work, replace(context, _write=write))
    finally:
        running = False


def _shown(data: Any, environment: Mapping[str, str]) -> Any:
    """Strict JSON values, with no secret in them."""
    if isinstance(data, dict):
        return {_shown(name, environment): _shown(item, environment) for name, item in data.items()}
    if isinstance(data, list):
        return [_shown(item, environment) for item in data]
    if isinstance(data, float):
        return data if math.isfinite(data) else None
    return redact(storable(data), environment) if isinstance(data, str) else data
