"""Every failure as one JSON shape."""

import json
import logging
import traceback
from collections.abc import Mapping
from http import HTTPStatus
from typing import Any

from fastapi.exceptions import RequestValidationError
from starlette.exceptions import HTTPException
from starlette.responses import Response

from turnkeeper import errors
from turnkeeper.common.environment import redact
from turnkeeper.common.text import one_line, storable

log = logging.getLogger("turnkeeper.server")

# A subclass comes before its base.
_KINDS: list[tuple[type[errors.TurnkeeperError], int, str]] = [
    (errors.MessageTooLong, 413, "message_too_long"),
    (errors.NotYoursToDecide, 403, "forbidden"),
    (errors.InvalidDecision, 422, "invalid_decision"),
    (errors.InvalidInput, 422, "invalid_input"),
    (errors.ConfigError, 400, "configuration"),
    (errors.SessionNotFound, 404, "session_not_found"),
    (errors.SessionBusy, 409, "session_busy"),
    (errors.ModelUnavailable, 503, "model_unavailable"),
    (errors.ModelError, 502, "model_error"),
    (errors.StorageError, 503, "storage_error"),
    (errors.HookError, 500, "hook_error"),
    (errors.Cancelled, 503, "cancelled"),
    (errors.TurnkeeperError, 500, "internal_error"),
]
_PROBLEMS_SHOWN = 3


class Refusal(Exception):
    def __init__(
        self,
        status: int,
        code: str,
        message: str,
        headers: Mapping[str, str] | None = None,
        session_id: str | None = None,
    ) -> None:
        super().__init__(message)
        self.status = status
        self.code = code
        self.headers = dict(headers or {})
        self.session_id = session_id

    def body(self) -> dict[str, Any]:
        session = {"sessionId": self.session_id} if self.session_id else {}
        return {"error": {"code": self.code, "message": storable(str(self)), **session}}

    def response(self) -> Response:
        return Response(json.dumps(self.body()), self.status, self.headers, "application/json")


def refusal_for(error: Exception, environment: Mapping[str, str]) -> Refusal:
    """What the client is told. An unforeseen error's own words go only to the log."""
    if isinstance(error, Refusal):
        return error
    if isinstance(error, RequestValidationError):
        problems = (
            one_line(f"{'.'.join(map(str, each['loc']))}: {each['msg']}", 200)
            for each in error.errors()[:_PROBLEMS_SHOWN]
        )
        return Refusal(422, "invalid_input", f"{'; '.join(problems)}. See openapi.json for the request's form.")
    if isinstance(error, HTTPException):
        code = HTTPStatus(error.status_code).phrase.lower().replace(" ", "_")
        hint = ". See openapi.json for the routes." if error.status_code in (404, 405) else ""
        return Refusal(error.status_code, code, f"{error.detail}{hint}", error.headers)
    for kind, status, code in _KINDS:
        if isinstance(error, kind):
            message = redact(str(error), environment)
            if status >= 500:
                log.warning("%s: %s", code, one_line(message, 500))
            return Refusal(status, code, message, session_id=error.session_id)
    log.error("A request failed.\n%s", redact("".join(traceback.format_exception(error)), environment))
    return Refusal(500, "internal_error", "The server failed unexpectedly. Its log has the details.")
