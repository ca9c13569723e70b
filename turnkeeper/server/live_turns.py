"""Turns in flight. Each is a task of its own, so that it can outlive its request or be stopped before it."""

import asyncio
import json
import secrets
from collections import Counter
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from contextlib import aclosing
from typing import Any

from fastapi import Request
from starlette.responses import StreamingResponse

from turnkeeper.errors import Cancelled
from turnkeeper.results import CallProgress, Event, TextDelta, TextWithdrawn, Turn
from turnkeeper.server.error_responses import Refusal, refusal_for
from turnkeeper.server.limits import Limits

Events = AsyncGenerator[Event | Turn, None]
"""A turn as the agent streams it."""
Item = Event | Turn | Refusal | None
"""What a client is sent next. A `Turn` or a `Refusal` is the last. None: nothing has happened for a while."""
KEEP_ALIVE = ": working\n\n"
EVENT_STREAM: dict[int | str, dict[str, Any]] = {
    200: {"content": {"text/event-stream": {"schema": {"type": "string"}}}}
}
"""A route's `responses`, for the OpenAPI document."""
_QUIET_SECONDS = 10
_HELD_CHARS = 160
"""What a model writes before a call is usually shorter than this."""
_SOON = {"Retry-After": "1"}


class RunningTurn:
    """A turn's task, and all of its events so far, which any number of clients can follow."""

    def __init__(self, session_id: str, user_id: str | None, events: Events) -> None:
        self.id = secrets.token_hex(4)
        self.session_id = session_id
        self.user_id = user_id
        """Who may rejoin it. None: nobody, as when its events are an approver's view."""
        self.stopped_because = ""
        self.outlives_client: Callable[[], Awaitable[bool]] | None = None
        """Asked when its client hangs up."""
        self._items: list[Item] = []
        self._added = asyncio.Event()
        self.task = asyncio.create_task(self._collect(events))

    @property
    def count(self) -> int:
        return len(self._items)

    def add(self, item: Item) -> None:
        self._items.append(item)
        self._added.set()
        self._added = asyncio.Event()

    def stop(self, because: str) -> None:
        # Cancelling twice would interrupt the task while it frees the session.
        if not self.stopped_because:
            self.stopped_because = because
            self.task.cancel()

    async def item(self, index: int) -> Item:
        """Waits for it, but gives None after a while."""
        try:
            async with asyncio.timeout(_QUIET_SECONDS):
                while index >= len(self._items):
                    await self._added.wait()
        except TimeoutError:
            return None
        return self._items[index]

    async def begun(self) -> "RunningTurn":
        """Wait for the first event, so that a request that is at fault gets its own status before a stream begins."""
        if isinstance(first := await self.item(0), Refusal) and first.status < 500:
            raise first
        return self

    async def follow(self, start: int = 0) -> AsyncIterator[Item]:
        item: Item = None
        while not isinstance(item, Turn | Refusal):
            item = await self.item(start)
            start += item is not None
            yield item

    async def outcome(self) -> Turn:
        while not (self._items and isinstance(last := self._items[-1], Turn | Refusal)):
            await self._added.wait()
        if isinstance(last, Refusal):
            raise last
        return last

    async def _collect(self, events: Events) -> Turn:
        async with aclosing(events):
            while not isinstance(item := await anext(events), Turn):
                self.add(item)
        return item


class RunningTurns:
    """Those of this process."""

    def __init__(self, limits: Limits, environment: Mapping[str, str]) -> None:
        self._limits = limits
        self._environment = environment
        self._running: list[RunningTurn] = []
        self._counts: Counter[str] = Counter()
        self._closing = False

    def of(self, session_id: str, user_id: str) -> list[RunningTurn]:
        """Oldest first. All but the first wait for the session."""
        return [each for each in self._running if (each.session_id, each.user_id) == (session_id, user_id)]

    def check_room(self, caller: str) -> None:
        if self._closing:
            raise Refusal(503, "shutting_down", "The server is shutting down. Try again shortly.", _SOON)
        if len(self._running) >= self._limits.max_turns or self._counts[caller] >= self._limits.max_caller_turns:
            raise Refusal(429, "too_many_turns", "Too many turns are running. Try again when one has ended.", _SOON)

    def start(
        self, caller: str, session_id: str, user_id: str | None, events: Events, tied_to: Request | None
    ) -> RunningTurn:
        """The turn is stopped if the client of the request that it is `tied_to` hangs up."""
        self.check_room(caller)
        running = RunningTurn(session_id, user_id, events)
        self._running.append(running)
        self._counts[caller] += 1
        watcher = asyncio.create_task(_stop_on_hang_up(tied_to, running)) if tied_to else None

        def finish(_: object) -> None:
            self._running.remove(running)
            self._counts -= Counter([caller])
            if watcher:
                watcher.cancel()
            running.add(self._outcome(running))

        running.task.add_done_callback(finish)
        return running

    async def drain(self) -> None:
        """Give running turns time to finish, and stop the rest, which can then be resumed."""
        self._closing = True
        if self._running:
            await asyncio.wait([each.task for each in self._running], timeout=self._limits.shutdown_seconds)
            await stop_all(self._running, "the server is shutting down")

    def reopen(self) -> None:
        self._closing = False

    def _outcome(self, running: RunningTurn) -> Turn | Refusal:
        try:
            return running.task.result()
        except asyncio.CancelledError:
            because = running.stopped_because or "the server is shutting down"
            error: Exception = Cancelled(f"The turn was stopped because {because}. Resume the session to finish it.")
        except Exception as raised:
            error = raised
        refusal = refusal_for(error, self._environment)
        refusal.session_id = running.session_id
        return refusal


async def stop_all(turns: list[RunningTurn], because: str) -> None:
    """Returns once their sessions are free."""
    for running in turns:
        running.stop(because)
    if turns:
        await asyncio.wait([running.task for running in turns])


async def held_back(items: AsyncIterator[Item], has_tools: bool) -> AsyncIterator[Item]:
    """For protocols that cannot take text back: the start of a reply waits until it is unlikely to be withdrawn.

    `TextWithdrawn` is passed on only if some of the text was sent. Text that is kept is always sent.
    """
    unsent, released = "", False
    async for item in items:
        if isinstance(item, TextDelta):
            unsent += item.text
            if released or not has_tools or len(unsent) > _HELD_CHARS:
                yield TextDelta(unsent)
                unsent, released = "", True
        elif isinstance(item, TextWithdrawn):
            if unsent and item.kept:
                yield TextDelta(unsent)
            if released or item.kept:
                yield item
            unsent, released = "", False
        else:
            if unsent and isinstance(item, Turn):
                yield TextDelta(unsent)
            yield item


def progress_json(event: CallProgress) -> dict[str, Any]:
    """The same in every protocol."""
    return {"id": event.call.id, "name": event.call.name, "data": event.data}


def event_stream(parts: AsyncIterator[str], headers: Mapping[str, str] | None = None) -> StreamingResponse:
    unbuffered = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(parts, headers={**unbuffered, **(headers or {})}, media_type="text/event-stream")


def data_event(value: object) -> str:
    """One server-sent event. Its JSON is ASCII, because some clients also split lines at U+2028 and its like."""
    return f"data: {json.dumps(value)}\n\n"


async def _stop_on_hang_up(request: Request, running: RunningTurn) -> None:
    while (await request.receive())["type"] != "http.disconnect":
        pass
    if not (running.outlives_client and await running.outlives_client()):
        running.stop("the client hung up")
