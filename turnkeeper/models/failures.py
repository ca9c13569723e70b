"""A provider's failure as one line that says what to do."""

import html
import re
import time
from dataclasses import dataclass
from email.utils import mktime_tz, parsedate_tz
from typing import Any

from turnkeeper.common.environment import redact
from turnkeeper.common.text import one_line
from turnkeeper.errors import ContextOverflow, ImagesRefused, ModelError, ModelUnavailable
from turnkeeper.exchange import RawReply
from turnkeeper.settings import Settings

# No two servers word it alike, and few give it a code.
_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|maximum context|(prompt|input) is too long|too many tokens",
    re.IGNORECASE,
)
_TRANSIENT_STATUSES = (408, 409, 425, 429)
_OVERLOAD = re.compile(r"overload|rate_limit|server_error|No generations found|No data received", re.IGNORECASE)
_BAD_CALL = re.compile(
    r"pars(e|ing).{0,40}(tool|call)|tool.{0,40}pars|invalid character|unexpected end of JSON|XML syntax",
    re.IGNORECASE,
)
_FILTERED = re.compile(r"content_filter|content_policy_violation|data_inspection_failed")
_ABOUT_IMAGES = re.compile(r"image|\bvision|multi-?modal|content.{0,20}must be a string", re.IGNORECASE)
_PAGE = re.compile(r"<(!doctype html|html|head|body|title|h1)\b", re.IGNORECASE)
_TITLE = re.compile(r"<(?:title|h1)[^<>]{0,200}>([^<]{1,200})<", re.IGNORECASE)
# Gemini gives its wait only in the body.
_RETRY_DELAY = re.compile(r"""retryDelay\\?["']: \\?["'](\d+\.?\d*)s""")


class UseFallback(ModelUnavailable):
    """A failure for which `.with_fallbacks()` named another model. That one is asked at once, with no retry."""


@dataclass(frozen=True)
class Failure:
    """What any client's exception says. Each SDK has its own classes, and most are not installed."""

    status: int
    """The HTTP status, 500 for an error inside a stream, or 0."""
    detail: str
    kinds: str
    """The names of the exception's classes, and its cause's."""
    retry_after: float | None
    """The seconds that the server asks us to wait."""

    @property
    def is_refusal(self) -> bool:
        """Whether the server, or the client's own checks, objected to how the request was put."""
        checked = not self.status and not self.unreadable and re.search(r"\b(Value|Type)Error\b", self.kinds)
        return bool(checked or self.status in (400, 404, 422, 501)) and type(self.as_error("", 0)) is ModelError

    @property
    def unreachable(self) -> bool:
        slow = "Timeout" in self.kinds and "ConnectTimeout" not in self.kinds
        return not self.status and "Connect" in self.kinds and not slow

    @property
    def unreadable(self) -> bool:
        return "JSONDecodeError" in self.kinds

    def as_reply(self) -> RawReply | None:
        """Some errors are the model's doing and not the server's."""
        ollama = "ResponseError" in self.kinds.split() and self.status == 500
        unparsed = re.search(r"\b(OutputParserException|ValidationError)\b", self.kinds)
        if unparsed or "tool_use_failed" in self.detail or (ollama and _BAD_CALL.search(self.detail)):
            return RawReply(parse_error=self.detail)
        if _FILTERED.search(self.detail):
            why = f"The provider withheld the reply ({one_line(self.detail, 300)})."
            return RawReply(finish_reason="refusal", refusal=why)
        return None

    def as_images_refused(self, model: str) -> ImagesRefused | None:
        """Ollama and llama.cpp say so with a 500, and OpenRouter with a 404."""
        said = self.detail.replace(model.partition("/")[2], "")  # A model's name may hold "vision".
        if self.status not in (400, 404, 415, 422, 500) or _OVERFLOW.search(said) or not _ABOUT_IMAGES.search(said):
            return None
        return ImagesRefused(
            f"{model} refused an image ({one_line(self.detail, 300).rstrip('.')}). "
            "Resume with a model that has vision, or send a message without images."
        )

    def as_error(self, model: str, seconds: float) -> ModelError:
        if self.status:
            return refused(model, self.status, self.detail, self.retry_after)
        if "Timeout" in self.kinds:
            return timed_out(model, seconds)
        if re.search("IncompleteStream|ProtocolError|ReadError", self.kinds):
            return ModelUnavailable(f"{model} stopped in mid-reply. Check the server, then resume.")
        transient = re.search("Connect|Transport|ModelAPIError|RateLimit", self.kinds) or _OVERLOAD.search(self.detail)
        kind = ModelUnavailable if transient else ModelError
        return kind(f"{model} failed ({one_line(self.detail, 300)}). Check the provider and its key, then resume.")


def read_failure(error: BaseException, settings: Settings) -> Failure:
    chain = [error, *filter(None, [error.__cause__])]
    kinds = " ".join(kind.__name__ for each in chain for kind in type(each).__mro__)
    codes = [getattr(each, name, None) for each in chain for name in ("status_code", "code")]
    status = next((int(str(code)) for code in codes if re.fullmatch(r"[45]\d\d", str(code))), 0)
    body: Any = getattr(error, "body", None) or getattr(error, "error", None)
    if "ContextOverflowError" in kinds:
        status = 413
    elif body and not status:
        status = 500
    body = body.get("error", body) if isinstance(body, dict) else body
    if isinstance(body, dict) and "message" in body:
        about = body.get("param") and f"(parameter: {body['param']})"  # The Responses API names it only here.
        body = " ".join(map(str, filter(None, (body.get("code"), body["message"], about))))
    detail = redact(str(body or f"{type(error).__name__}: {error}"), settings.environment)
    if "tool_use_failed" not in detail and _PAGE.search(detail[:300]):
        title = _TITLE.search(detail)
        detail = f'a web page titled "{html.unescape(title[1]).strip()}"' if title else "a web page"
    return Failure(status, detail, kinds, _retry_after(chain[-1]))


def _retry_after(error: BaseException) -> float | None:
    """From the header, which holds seconds or a date, or else from the body."""
    headers = getattr(getattr(error, "response", None), "headers", None) or {}
    delay = _RETRY_DELAY.search(f"{error} {getattr(error, 'body', '')}")
    given = headers.get("retry-after") or (delay[1] if delay else "")
    if re.fullmatch(r"\d+\.?\d*", given):
        return float(given)
    date = parsedate_tz(given)
    return max(mktime_tz(date) - time.time(), 0) if date else None


def refused(model: str, status: int, detail: str, retry_after: float | None = None) -> ModelError:
    """The error for an HTTP status."""
    said = one_line(detail, 300).rstrip(".")
    if status in (401, 403):  # The server's words may quote the key.
        return ModelError(f"{model} refused the API key (HTTP {status}). Check the provider's key variable.")
    if status == 413 or (status != 429 and _OVERFLOW.search(detail)):
        return ContextOverflow(f"The prompt is too long for {model} ({said}). Lower AGENT_CONTEXT_TOKENS.")
    if "insufficient_quota" in detail or status == 402:
        return ModelError(f"{model} has no credit left ({said}). Check the account, or set AGENT_MODEL.")
    if status in _TRANSIENT_STATUSES or (status >= 500 and status != 501):
        return ModelUnavailable(
            f"{model} is unavailable (HTTP {status}: {said}). Resume later, or set AGENT_FALLBACK_MODELS.",
            retry_after,
        )
    return ModelError(f"{model} refused the request (HTTP {status}: {said}). Check AGENT_MODEL and its settings.")


def timed_out(model: str, seconds: float) -> ModelUnavailable:
    return ModelUnavailable(f"{model} did not answer within {seconds:g} s. Resume, or raise AGENT_REQUEST_TIMEOUT.")


def only_reasoned(model: str) -> ModelError:
    return ModelError(
        f"{model} reached its token limit while still reasoning, and wrote no answer. "
        "Raise AGENT_MAX_TOKENS or lower AGENT_REASONING, then resume."
    )


def not_installed(server: str, name: str, installed: list[str], fix: str) -> ModelError:
    listed = ", ".join(installed[:20]) + (", …" if len(installed) > 20 else "")
    return ModelError(f'{server} has no model "{name}". Installed: {listed or "none"}. {fix}')
