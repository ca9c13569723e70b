"""Threads and forked processes.

Threads are daemons, so that a stuck tool or request never keeps a process alive. A forked child has its parent's
objects but none of its threads, and must not use its connections.
"""

import asyncio
import contextvars
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import suppress
from typing import Any, Generic, TypeVar
from weakref import WeakKeyDictionary

T = TypeVar("T")
_resets: WeakKeyDictionary[Any, Callable[[Any], object]] = WeakKeyDictionary()


def at_fork(**handlers: Callable[[], object]) -> None:
    """`os.register_at_fork`, which Windows lacks."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(**handlers)


def after_fork(owner: T, reset: Callable[[T], object]) -> None:
    """Call `reset(owner)` in each child forked while `owner` lives. It must be quick, and start no thread."""
    _resets[owner] = reset


def _reset_all() -> None:
    for owner, reset in list(_resets.items()):
        reset(owner)


at_fork(after_in_child=_reset_all)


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


class _BackgroundLoop:
    """One event loop for the life of the process: async clients break when their loop is closed."""

    _loop: asyncio.AbstractEventLoop | None

    def __init__(self) -> None:
        self._reset()
        after_fork(self, _BackgroundLoop._reset)

    def __call__(self) -> asyncio.AbstractEventLoop:
        with self._starting:
            if self._loop is None:
                self._loop = asyncio.new_event_loop()
                threading.Thread(target=_keep_running, args=[self._loop], name="turnkeeper-loop", daemon=True).start()
            return self._loop

    def _reset(self) -> None:
        self._starting = threading.Lock()
        self._loop = None


def _keep_running(loop: asyncio.AbstractEventLoop) -> None:
    while not loop.is_closed():
        with suppress(SystemExit, KeyboardInterrupt):  # Raised in any task, these two stop the loop.
            loop.run_forever()


background_loop = _BackgroundLoop()
