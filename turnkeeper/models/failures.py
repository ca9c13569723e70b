"""A provider's failure as one line that says what to do."""

import re

from turnkeeper.common.text import one_line
from turnkeeper.errors import ContextOverflow, ModelError, ModelUnavailable

# No two servers word it alike, and few give it a code.
_OVERFLOW = re.compile(
    r"context[ _](length|size|window)|maximum context|(prompt|input) is too long|too many tokens",
    re.IGNORECASE,
)
_PASSING = (408, 409, 425, 429)


def refused(model: str, status: int, detail: str, retry_after: str | None = None) -> ModelError:
    """The error for an HTTP status. A failure inside a stream counts as 500."""
    said = one_line(detail, 300).rstrip(".")
    if status in (401, 403):  # The server's words may quote the key.
        return ModelError(f"{model} refused the API key (HTTP {status}). Check the provider's key variable.")
    if status == 413 or (status != 429 and _OVERFLOW.search(detail)):
        return ContextOverflow(f"The prompt is too long for {model} ({said}). Lower AGENT_CONTEXT_TOKENS.")
    if "insufficient_quota" in detail or status == 402:
        return ModelError(f"{model} has no credit left ({said}). Check the account, or set AGENT_MODEL.")
    if status in _PASSING or (status >= 500 and status != 501):
        wait = float(retry_after) if retry_after and retry_after.isdecimal() else None
        return ModelUnavailable(
            f"{model} is unavailable (HTTP {status}: {said}). Resume later, or set AGENT_FALLBACK_MODELS.",
            wait,
        )
    return ModelError(f"{model} refused the request (HTTP {status}: {said}). Check AGENT_MODEL and its settings.")


def timed_out(model: str, seconds: float) -> ModelUnavailable:
    return ModelUnavailable(f"{model} did not answer within {seconds:g} s. Resume, or raise AGENT_REQUEST_TIMEOUT.")


def not_installed(server: str, name: str, installed: list[str], fix: str) -> ModelError:
    listed = ", ".join(installed[:20]) + (", …" if len(installed) > 20 else "")
    return ModelError(f'{server} has no model "{name}". Installed: {listed or "none"}. {fix}')
