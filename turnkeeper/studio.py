"""Serving an agent with `langgraph dev`. `graph` and `checkpointer` are the default agent's."""

import asyncio
import threading
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractAsyncContextManager, asynccontextmanager
from functools import cache
from typing import Any

from langgraph.checkpoint.base import BaseCheckpointSaver
from langgraph.pregel import Pregel

from turnkeeper.agent import Agent

__all__ = ["checkpointer", "for_studio", "graph"]

_Graph = Pregel[Any, Any, Any, Any]
_Saver = BaseCheckpointSaver[str]


def for_studio(
    make_agent: Callable[[], Agent],
) -> tuple[Callable[[], AbstractAsyncContextManager[_Graph]], Callable[[], AbstractAsyncContextManager[_Saver]]]:
    """The two factories that langgraph.json names. `make_agent` is called once, on first use."""
    once, lock = cache(make_agent), threading.Lock()

    def agent() -> Agent:
        with lock:
            return once()

    # Making an agent reads files, which the server forbids on its event loop.
    @asynccontextmanager
    async def graph() -> AsyncIterator[_Graph]:
        yield (await asyncio.to_thread(agent)).graph

    @asynccontextmanager
    async def checkpointer() -> AsyncIterator[_Saver]:
        yield (await asyncio.to_thread(agent)).setup.checkpointer

    return graph, checkpointer


graph, checkpointer = for_studio(Agent)
