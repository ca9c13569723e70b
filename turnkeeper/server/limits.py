"""The service's limits, and the checks on a request's rate, size and nesting."""

import json
import math
import re
import time
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any, NoReturn

from fastapi import Request
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from turnkeeper.server.error_responses import Refusal
from turnkeeper.settings import Count, PositiveCount

_MINUTE = 60
_PARSED_ON_LOOP_BYTES = 16_384
"""A larger body is parsed on a thread, so that it does not block the event loop."""
_TAKE_ATTACHMENTS = ("take_turn", "complete_chat", "run_ag_ui", "run_ai_sdk")
# Found before parsing, which is the cost that the limit bounds. A quote inside a JSON string cannot match.
_ATTACHMENTS = re.compile(
    rb'"images"\s*+:\s*+\[(?:\s*+"[^"]*+"?\s*+,?){0,99}'
    rb'|"(?:image_)?url"\s*+:\s*+"data:[^"]*+'
    rb'|"(?:data|file_data|value)"\s*+:\s*+"[^"]*+'
)


@dataclass(frozen=True)
class Limits:
    max_body_bytes: PositiveCount = 2 * 2**20
    max_load_bytes: PositiveCount = 32 * 2**20
    """In place of `max_body_bytes`, for loading a session."""
    max_image_bytes: PositiveCount = 32 * 2**20
    """For a request's images and files together, as base64. They do not count towards `max_body_bytes`."""
    max_nesting: PositiveCount = 64
    requests_per_minute: PositiveCount = 12_000
    """For each caller."""
    max_turns: PositiveCount = 512
    """In flight in this process."""
    max_caller_turns: PositiveCount = 256
    shutdown_seconds: Count = 25
    """How long running turns get to finish."""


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


async def read_json(request: Request, route: str, limits: Limits) -> tuple[bytes, Any]:
    """The body, and its value if it has one."""
    largest = limits.max_load_bytes if route == "load_session" else limits.max_body_bytes
    raw = await _read(request, largest, limits.max_image_bytes if route in _TAKE_ATTACHMENTS else 0)
    if len(raw) > _PARSED_ON_LOOP_BYTES:
        return raw, await run_in_threadpool(_parse, raw, limits.max_nesting)
    return raw, _parse(raw, limits.max_nesting) if raw else None


async def _read(request: Request, largest: int, attachable: int) -> bytes:
    beside = f", or its images and files are over {attachable:,}" if attachable else ""
    too_large = Refusal(413, "body_too_large", f"The body is over {largest:,} bytes{beside}. Send less.")
    if int(request.headers.get("content-length", 0)) > largest + attachable:
        raise too_large
    body = bytearray()

    def check() -> None:
        attached = sum(found.end() - found.start() for found in _ATTACHMENTS.finditer(body)) if attachable else 0
        if len(body) - attached > largest or attached > attachable:
            raise too_large

    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > largest + attachable or len(body) - len(chunk) <= largest < len(body):
                check()
    except ClientDisconnect:
        raise Refusal(400, "incomplete_body", "The connection closed before the body ended.") from None
    check()
    if body and request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Refusal(415, "unsupported_media_type", 'Send JSON, with the header "Content-Type: application/json".')
    return bytes(body)


def _parse(raw: bytes, deepest: int) -> Any:
    too_deep = Refusal(422, "too_deeply_nested", f"The body is nested over {deepest} levels deep. Flatten it.")
    try:
        value = json.loads(raw, parse_constant=_refuse_constant)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise Refusal(422, "invalid_json", f"The body is not JSON in UTF-8 ({error}). Correct it.") from None
    level = [value]
    for _ in range(deepest + 1):
        nested = [each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)]
        if not nested:
            return value
        level = [child for children in nested for child in children]
    raise too_deep


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")
