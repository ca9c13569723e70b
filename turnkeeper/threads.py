"""Work on other threads. They are daemons, so that a stuck tool or request never keeps a process alive."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from typing import TypeVar

T = TypeVar("T")
_starting = threading.Lock()


def spawn(work: Callable[[], T]) -> Future[T]:
    """Start `work` on a new thread, with a copy of this one's context variables."""
    future: Future[T] = Future()
    future.set_running_or_notify_cancel()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=contextvars.copy_context().run, args=[run], daemon=True).start()
    return future


def within(seconds: float, work: Callable[[], T]) -> T:
    """Raises TimeoutError, and leaves `work` running, if it takes longer."""
    return spawn(work).result(seconds)


def background_loop() -> asyncio.AbstractEventLoop:
    """One event loop for the life of the process: async clients break when their loop is closed."""
    with _starting:
        return _started_loop()


@cache
def _started_loop() -> asyncio.AbstractEventLoop:
    loop = asyncio.new_event_loop()
    threading.Thread(target=loop.run_forever, name="turnkeeper-loop", daemon=True).start()
    return loop
