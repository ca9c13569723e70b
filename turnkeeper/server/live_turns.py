"""Turns in flight. Each is a task of its own, so that it can outlive its request or be stopped before it."""

import asyncio
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Mapping
from contextlib import aclosing

from fastapi import Request
from starlette.responses import StreamingResponse

from turnkeeper.errors import Cancelled
from turnkeeper.results import Event, Turn
from turnkeeper.server.error_responses import Refusal, refusal_for
from turnkeeper.server.limits import Limits

Item = Event | Turn | Refusal | None
"""None: nothing has happened for a while."""
KEEP_ALIVE = ": working\n\n"
_QUIET_SECONDS = 10
_SOON = {"Retry-After": "1"}


class RunningTurn:
    def __init__(self) -> None:
        self.queue: asyncio.Queue[Item] = asyncio.Queue()

    async def next(self) -> Item:
        try:
            async with asyncio.timeout(_QUIET_SECONDS):
                return await self.queue.get()
        except TimeoutError:
            return None

    async def outcome(self) -> Turn:
        while not isinstance(item := await self.queue.get(), Turn):
            if isinstance(item, Refusal):
                raise item
        return item


class RunningTurns:
    def __init__(self, limits: Limits, environment: Mapping[str, str]) -> None:
        self._limits = limits
        self._environment = environment
        self._sessions: dict[asyncio.Task[Turn], str] = {}
        self._counts: Counter[str] = Counter()
        self._closing = False

    def busy(self, session_id: str) -> bool:
        return session_id in self._sessions.values()

    def check_room(self, caller: str) -> None:
        if self._closing:
            raise Refusal(503, "shutting_down", "The server is shutting down. Try again shortly.", _SOON)
        if len(self._sessions) >= self._limits.max_turns or self._counts[caller] >= self._limits.max_caller_turns:
            raise Refusal(429, "too_many_turns", "Too many turns are running. Try again when one has ended.", _SOON)

    def start(
        self,
        request: Request,
        caller: str,
        session_id: str,
        events: AsyncGenerator[Event | Turn, None],
        repeatable: bool,
    ) -> RunningTurn:
        """A client that hangs up stops the turn, unless it is `repeatable`: then the client may come back for it."""
        self.check_room(caller)
        running = RunningTurn()
        task = asyncio.create_task(_relay(events, running))
        self._sessions[task] = session_id
        self._counts[caller] += 1
        watcher = None if repeatable else asyncio.create_task(_cancel_on_hang_up(request, task))

        def finish(_: object) -> None:
            del self._sessions[task]
            self._counts -= Counter([caller])
            if watcher:
                watcher.cancel()
            running.queue.put_nowait(self._outcome(task, session_id))

        task.add_done_callback(finish)
        return running

    async def drain(self) -> None:
        """Give running turns time to finish, and stop the rest, which can then be resumed."""
        self._closing = True
        if self._sessions:
            _, late = await asyncio.wait(self._sessions, timeout=self._limits.shutdown_seconds)
            for task in late:
                task.cancel()
            await asyncio.gather(*late, return_exceptions=True)

    def reopen(self) -> None:
        self._closing = False

    def _outcome(self, task: asyncio.Task[Turn], session_id: str) -> Turn | Refusal:
        try:
            return task.result()
        except asyncio.CancelledError:
            why = "the server is shutting down" if self._closing else "the client hung up"
            error: Exception = Cancelled(f"The turn was stopped because {why}. Resume the session to finish it.")
        except Exception as raised:
            error = raised
        refusal = refusal_for(error, self._environment)
        refusal.session_id = session_id
        return refusal


def event_stream(parts: AsyncIterator[str], headers: Mapping[str, str] | None = None) -> StreamingResponse:
    unbuffered = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(parts, headers={**unbuffered, **(headers or {})}, media_type="text/event-stream")


async def _relay(events: AsyncGenerator[Event | Turn, None], running: RunningTurn) -> Turn:
    async with aclosing(events):
        while not isinstance(item := await anext(events), Turn):
            running.queue.put_nowait(item)
    return item


async def _cancel_on_hang_up(request: Request, task: asyncio.Task[Turn]) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    task.cancel()
