"""Work on other threads. They are daemons, so that a stuck tool or request never keeps a process alive."""

import asyncio
import contextvars
import threading
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache
from typing import Any, Generic, TypeVar

T = TypeVar("T")
_starting = threading.Lock()


class lazy(Generic[T]):
    """`cached_property` without its lock, which in Python 3.11 is shared by every instance of the class.

    With it, one session's slow step would hold up all others, and could deadlock with the database's lock.
    """

    def __init__(self, compute: Callable[[Any], T]) -> None:
        self._compute = compute

    def __get__(self, instance: object, owner: type | None = None) -> T:
        value = instance.__dict__[self._compute.__name__] = self._compute(instance)
        return value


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
