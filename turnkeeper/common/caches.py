"""Caches that save work between turns. Each has a size limit, and none is ever the only copy of anything."""

from collections.abc import Callable, Hashable
from typing import Any, Generic, TypeVar

T = TypeVar("T")
CACHED_CHARS = 4_000_000
ENTRY_CHARS = 1000
"""About what a message takes in memory beside its text."""


class BoundedCache(Generic[T]):
    """Emptied when it is full. That needs no lock, and what is in use is soon made again."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self.clear()

    def get(self, key: Hashable, make: Callable[[], T], size: int = 1) -> T:
        value = self._values.get(key)
        return self.put(key, make(), size) if value is None else value

    def find(self, key: Hashable) -> T | None:
        return self._values.get(key)

    def take(self, key: Hashable) -> T | None:
        """Its room is only given back when the cache is next emptied."""
        return self._values.pop(key, None)

    def put(self, key: Hashable, value: T, size: int = 1) -> T:
        if self._size + size > self._capacity:
            self.clear()
        self._values[key] = value
        self._size += size
        return value

    def clear(self) -> None:
        self._values: dict[Hashable, T] = {}
        self._size = 0


_MESSAGE_CACHES: list[BoundedCache[Any]] = []


def message_cache() -> BoundedCache[Any]:
    """A cache for the life of the process that holds the text of messages, sized in characters."""
    _MESSAGE_CACHES.append(cache := BoundedCache[Any](CACHED_CHARS))
    return cache


def forget_messages() -> None:
    """Call after a message is edited or deleted, so that the process keeps no copy of its text."""
    for cache in _MESSAGE_CACHES:
        cache.clear()
