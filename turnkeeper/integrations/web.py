"""One JSON request to a web service, for the built-in tools."""

from collections.abc import Mapping
from importlib.metadata import version
from typing import Any
from urllib.parse import quote

import httpx

from turnkeeper.common.text import one_line
from turnkeeper.errors import TurnkeeperError

_TIMEOUT_SECONDS = 15


class ServiceError(TurnkeeperError):
    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


def get_json(
    service: str, base: str, path: str, query: Mapping[str, str | float], contact: str | None
) -> dict[str, Any]:
    """Errors name `service` and never the address, which may hold a password."""
    try:
        reply = httpx.get(
            base.rstrip("/") + path,
            params=query,
            headers={"User-Agent": _user_agent(contact)},
            timeout=_TIMEOUT_SECONDS,
            follow_redirects=True,
        )
    except (httpx.InvalidURL, httpx.UnsupportedProtocol):
        raise ServiceError(f"The address set for {service} is not valid. Give an http:// or https:// URL.") from None
    except httpx.HTTPError as error:
        raise ServiceError(f"{service} cannot be reached ({type(error).__name__}). Try again later.") from None
    try:
        body = reply.json()
    except ValueError:
        body = None
    if reply.is_error:
        reason = f": {one_line(str(body['reason']), 200)}" if isinstance(body, dict) and "reason" in body else ""
        raise ServiceError(f"{service} answered {reply.status_code} {reply.reason_phrase}{reason}.", reply.status_code)
    if not isinstance(body, dict):
        raise ServiceError(f"{service} did not answer with a JSON object. Check the address set for it.")
    return body


def _user_agent(contact: str | None) -> str:
    """Wikimedia's form: the product, then a way to reach whoever runs it. A header holds one line of ASCII."""
    comment = quote(" ".join((contact or "").split()), safe=" @:/?&=#%+;,<>") or "an assistant run by its user"
    return f"Turnkeeper/{version('turnkeeper')} ({comment}) httpx/{httpx.__version__}"
