"""Streaming callbacks and cancellation for a turn. A graph invoked directly has an idle `Caller`."""

import asyncio
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from pydantic import BaseModel

from turnkeeper.common.file import File
from turnkeeper.errors import Cancelled, TurnkeeperError
from turnkeeper.hooks import Hooks
from turnkeeper.results import Event, TextDelta, TextWithdrawn, Usage

CALLER_KEY = "__turnkeeper_caller"


@dataclass
class Caller:
    listener: Callable[[Event], object] | None = None
    loop: asyncio.AbstractEventLoop | None = None
    """The caller's event loop, on which async tools run."""
    output: type[BaseModel] | None = None
    files: tuple[File, ...] = ()
    """Sent with the message. They go round the graph's input, which LangGraph would store and report."""
    spent: Usage = field(default_factory=Usage)
    """For a sub-agent: what the rest of the user's turn has used."""
    tokens_left: int | None = None
    """For a sub-agent: what the budgets of the agents above it still allow."""
    stopped_by: list[Hooks] = field(default_factory=list)
    cancelled: threading.Event = field(default_factory=threading.Event)
    _shown: list[str] = field(default_factory=list)
    _last_write: Callable[[], None] | None = None
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def emit(self, event: Event) -> None:
        if self.listener:
            self.listener(event)

    def show(self, text: str) -> None:
        if text and self.listener:
            self._shown.append(text)
            self.emit(TextDelta(text))

    def withdraw(self) -> None:
        if self._shown:
            self._shown.clear()
            self.emit(TextWithdrawn())

    def complete(self, reply: str) -> None:
        """Make what has been streamed add up to exactly the reply."""
        if not reply.startswith("".join(self._shown)):
            self.withdraw()
        self.show(reply[len("".join(self._shown)) :])

    def check(self) -> None:
        if self.cancelled.is_set():
            raise Cancelled("The turn was cancelled. Resume it, or send a new message.")

    def cancel(self) -> None:
        with self._lock:
            self.cancelled.set()
            write, self._last_write = self._last_write, None
            if write:
                with suppress(TurnkeeperError):  # The session may be gone, and cancelling must still free it.
                    write()

    @contextmanager
    def if_cancelled(self, write: Callable[[], None]) -> Iterator[None]:
        """Cancelling during the block calls `write` at once, while the turn still holds its session."""
        self._last_write = write
        try:
            yield
        finally:
            if self.cancelled.is_set():
                self.cancel()
            with self._lock:
                self._last_write = None
            self.check()
