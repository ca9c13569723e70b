"""What the service will take, and counting requests against that."""

import math
import time
from collections import OrderedDict
from collections.abc import Mapping
from dataclasses import dataclass, fields

from turnkeeper.errors import ConfigError
from turnkeeper.server.error_responses import Refusal

_MINUTE = 60


@dataclass(frozen=True)
class Limits:
    max_body_bytes: int = 2 * 2**20
    max_load_bytes: int = 32 * 2**20
    """In place of `max_body_bytes`, for loading a session."""
    max_image_bytes: int = 32 * 2**20
    """For a request's images together, as base64. They do not count towards `max_body_bytes`."""
    max_nesting: int = 64
    requests_per_minute: int = 12_000
    """For each caller."""
    max_turns: int = 512
    """In flight in this process."""
    max_caller_turns: int = 256
    shutdown_seconds: int = 25
    """How long running turns get to finish."""


def read_limits(given: Mapping[str, int | None], environment: Mapping[str, str]) -> Limits:
    """An argument, else `AGENT_<NAME>`, else the default."""
    names = [each.name for each in fields(Limits)]
    if unknown := given.keys() - names:
        raise ConfigError(f'There is no limit "{min(unknown)}". The limits are: {", ".join(names)}.')
    values = {}
    for name in names:
        variable, least = f"AGENT_{name.upper()}", 0 if name == "shutdown_seconds" else 1
        label, value = (variable, environment.get(variable)) if given.get(name) is None else (name, given[name])
        if value is None:
            continue
        if not str(value).strip().isdecimal() or int(value) < least:
            raise ConfigError(f"{label} is {value!r}. Set it to a whole number from {least}.")
        values[name] = int(value)
    return Limits(**values)


class RateLimit:
    """A token bucket for each caller, which holds one minute's requests."""

    def __init__(self, per_minute: int) -> None:
        self._per_minute = per_minute
        self._buckets: OrderedDict[str, tuple[float, float]] = OrderedDict()

    def count(self, caller: str) -> None:
        now, per_second = time.monotonic(), self._per_minute / _MINUTE
        # After a minute a bucket is full again, which is the same as having none.
        while self._buckets and next(iter(self._buckets.values()))[1] < now - _MINUTE:
            self._buckets.popitem(last=False)
        left, then = self._buckets.get(caller, (self._per_minute, now))
        left = min(self._per_minute, left + (now - then) * per_second)
        if left < 1:
            wait = math.ceil((1 - left) / per_second)
            message = f"Over {self._per_minute:,} requests a minute. Try again in {wait} s."
            raise Refusal(429, "rate_limited", message, {"Retry-After": str(wait)})
        self._buckets[caller] = (left - 1, now)
        self._buckets.move_to_end(caller)
