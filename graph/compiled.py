"""The classes that the graph compiles to. With hooks, whatever it is given goes through them first."""

import asyncio
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing
from dataclasses import replace
from typing import Any

from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.runnables.config import merge_configs
from langgraph.graph import MessagesState, StateGraph
from langgraph.graph.state import CompiledStateGraph
from langgraph.runtime import DEFAULT_RUNTIME
from langgraph.types import StateUpdate

from turnkeeper.caller import CALLER_KEY, Caller
from turnkeeper.calls.hooks import STOP_KEY, InputScreen
from turnkeeper.common.identity import RUNTIME_KEY, context_value, thread_of, user_of
from turnkeeper.nodes.shared.state import Context, State
from turnkeeper.setup import Setup


class CompiledGraph(CompiledStateGraph[Any, Any, Any, Any]):
    def _defaults(self, *args: Any, **options: Any) -> Any:
        """Inside a larger graph with no checkpointer, "sync" durability waits for a checkpoint that is never made."""
        *first, checkpointer, store, cache, durability = super()._defaults(*args, **options)
        return *first, checkpointer, store, cache, durability if checkpointer else "async"


Updates = Sequence[Sequence[StateUpdate]]


class Builder(StateGraph[State, Context, MessagesState, MessagesState]):
    setup: Setup

    def compile(self, *args: Any, **options: Any) -> CompiledStateGraph[Any, Any, Any, Any]:
        compiled = super().compile(*args, **options)
        # LangGraph has no way to choose the class that it compiles to.
        compiled.__class__ = _ScreenedGraph if self.setup.hooks else CompiledGraph
        return compiled


class _ScreenedGraph(CompiledGraph):
    """`invoke`, `astream_events`, `update_state` and the rest all come through these four methods."""

    builder: Builder

    def stream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> Iterator[Any]:
        yield from super().stream(*self._screened(input, config, options.get("context")), **options)

    async def astream(self, input: Any, config: RunnableConfig | None = None, **options: Any) -> AsyncIterator[Any]:
        loop = asyncio.get_running_loop()
        screened = await asyncio.to_thread(self._screened, input, config, options.get("context"), loop)
        events: Any = super().astream(*screened, **options)
        async with aclosing(events):
            async for event in events:
                yield event

    def bulk_update_state(self, config: RunnableConfig, supersteps: Updates) -> RunnableConfig:
        return super().bulk_update_state(config, self._screened_updates(config, supersteps))

    async def abulk_update_state(self, config: RunnableConfig, supersteps: Updates) -> RunnableConfig:
        screened = await asyncio.to_thread(self._screened_updates, config, supersteps, asyncio.get_running_loop())
        return await super().abulk_update_state(config, screened)

    def _screened(
        self, given: Any, config: RunnableConfig | None, context: Any, loop: asyncio.AbstractEventLoop | None = None
    ) -> tuple[Any, RunnableConfig | None]:
        # `Agent` has screened its own. No client of a LangGraph server can put a `Caller` in a config.
        if given is None or isinstance((config or {}).get("configurable", {}).get(CALLER_KEY), Caller):
            return given, config
        screen = self._screen(config, context, loop)
        given = screen.input(given)
        if screen.stop:
            config = merge_configs(config, {"configurable": {STOP_KEY: screen.stop}})
        return given, config

    def _screened_updates(
        self, config: RunnableConfig, supersteps: Updates, loop: asyncio.AbstractEventLoop | None = None
    ) -> Updates:
        screen = self._screen(config, None, loop)
        return [[StateUpdate(screen.input(values), *rest) for values, *rest in step] for step in supersteps]

    def _screen(
        self, config: RunnableConfig | None, context: Any, loop: asyncio.AbstractEventLoop | None
    ) -> InputScreen:
        setup, configurable = self.builder.setup, self._configurable(config)
        runtime = configurable.get(RUNTIME_KEY, DEFAULT_RUNTIME)
        runtime = replace(runtime, context=context or runtime.context)
        session_id, user_id = thread_of(configurable), user_of(runtime, configurable)
        session = setup.store.catalog.find(session_id)
        journal = setup.store.journal(session.id, session.user_id) if session else None
        # An edit names no user, but the hooks are to know whose session it is.
        hooks = setup.hooks_for(
            session.user_id if session else user_id, session_id, context_value(runtime.context, "deps")
        )
        return InputScreen(replace(hooks, loop=loop), journal)

    def _configurable(self, config: RunnableConfig | None) -> dict[str, Any]:
        """As the nodes will get it: the graph's own, a larger graph's, and the call's."""
        layers = (self.config or {}, ensure_config(), config or {})
        return {name: value for layer in layers for name, value in layer.get("configurable", {}).items()}
