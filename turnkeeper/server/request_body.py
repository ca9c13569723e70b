"""Reading a request's JSON, within the limits of size and nesting."""

import json
import re
from typing import Any, NoReturn

from fastapi import Request
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from turnkeeper.server.error_responses import Refusal
from turnkeeper.server.limits import Limits

_PARSED_IN_PLACE = 16_384
_TAKE_IMAGES = ("take_turn", "complete_chat")
# Found before parsing, which is the cost that the limit bounds. A quote inside a JSON string cannot match.
_IMAGES = re.compile(rb""""images"\s*+:\s*+\[(?:\s*+"[^"]*+"?\s*+,?){0,99}|"(?:image_)?url"\s*+:\s*+"data:[^"]*+""")


async def read_json(request: Request, route: str, limits: Limits) -> tuple[bytes, Any]:
    """The body, and its value if it has one."""
    largest = limits.max_load_bytes if route == "load_session" else limits.max_body_bytes
    raw = await _read(request, largest, limits.max_image_bytes if route in _TAKE_IMAGES else 0)
    if len(raw) > _PARSED_IN_PLACE:
        return raw, await run_in_threadpool(_parse, raw, limits.max_nesting)
    return raw, _parse(raw, limits.max_nesting) if raw else None


async def _read(request: Request, largest: int, for_images: int) -> bytes:
    beside = f", or its images are over {for_images:,}" if for_images else ""
    too_large = Refusal(413, "body_too_large", f"The body is over {largest:,} bytes{beside}. Send less.")
    if int(request.headers.get("content-length", 0)) > largest + for_images:
        raise too_large
    body = bytearray()

    def check() -> None:
        images = sum(found.end() - found.start() for found in _IMAGES.finditer(body)) if for_images else 0
        if len(body) - images > largest or images > for_images:
            raise too_large

    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > largest + for_images or len(body) - len(chunk) <= largest < len(body):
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
