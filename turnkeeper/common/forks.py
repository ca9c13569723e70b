"""A forked child has its parent's objects but none of its threads, and must not use its connections."""

import os
from collections.abc import Callable
from typing import Any, TypeVar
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
