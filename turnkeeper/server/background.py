"""What the server does with no request: it takes the turns that are due, and deletes expired sessions."""

import asyncio
from collections.abc import Callable
from typing import Any

from starlette.concurrency import run_in_threadpool

from turnkeeper.agent import Agent
from turnkeeper.server.error_responses import log, refusal_for

POLL_SECONDS = 1.0
_MOST_AT_ONCE = 16
"""Due turns in this process, so that one slow turn does not hold up other sessions' events."""
_DAY = 86_400


class Background:
    def __init__(self, agent: Agent, deps_of: Callable[[str], Any] | None) -> None:
        self._agent = agent
        self._deps_of = deps_of
        self._loops: list[asyncio.Task[None]] = []
        self._takers: set[asyncio.Task[None]] = set()

    def start(self) -> None:
        if all(loop.done() for loop in self._loops):
            days = self._agent.settings.session_ttl_days
            self._loops = [asyncio.create_task(each) for each in (self._poll(), *([self._sweep(days)] if days else []))]

    async def stop(self, seconds: float) -> None:
        """Due turns get this long to finish. The rest stay in their inboxes, for the next process."""
        for loop in self._loops:
            loop.cancel()
        self._loops = []
        if self._takers and (unfinished := (await asyncio.wait(self._takers, timeout=seconds))[1]):
            for taker in unfinished:
                taker.cancel()
            await asyncio.wait(unfinished)

    async def _poll(self) -> None:
        while True:
            await asyncio.sleep(POLL_SECONDS)
            if len(self._takers) < _MOST_AT_ONCE:
                taker = asyncio.create_task(self._take_due())
                self._takers.add(taker)
                taker.add_done_callback(self._takers.discard)

    async def _take_due(self) -> None:
        try:
            await self._agent.arun_due(deps=self._deps_of)
        except Exception as error:  # It is logged, and the next poll tries again.
            refusal_for(error, self._agent.settings.environment)

    async def _sweep(self, days: float) -> None:
        while True:
            try:
                if expired := await run_in_threadpool(self._agent.sessions.expire, days):
                    log.info("Expired %d sessions.", len(expired))
            except Exception as error:  # It is logged, and the next sweep tries again.
                refusal_for(error, self._agent.settings.environment)
            await asyncio.sleep(min(max(days * _DAY / 10, 0.1), 600))
