"""What the graph needs from a model."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Literal
from urllib.parse import urlsplit

from turnkeeper.exchange import RawReply, Request
from turnkeeper.settings import Settings

OnText = Callable[[str], None]
LOCAL_CONTEXT = 8192
UNKNOWN_CONTEXT = 32_768


@dataclass(frozen=True)
class Traits:
    context_tokens: int
    reply_tokens: int
    """The part of the context that is kept free for the reply."""
    takes_tools: bool = True
    guidance: Literal["always", "after_fault", "never"] = "never"
    """What the setting `auto` means for this model."""
    takes_images: bool = True
    """False only where that is known. Otherwise the server decides."""

    @property
    def prompt_tokens(self) -> int:
        return self.context_tokens - self.reply_tokens


def reply_room(settings: Settings, context_tokens: int) -> int:
    return min(settings.max_tokens or min(context_tokens // 4, 8192), context_tokens * 3 // 4)


def is_remote(url: str) -> bool:
    """A proxy that is set for the internet cannot reach this machine's own server."""
    parts = urlsplit(url)
    return parts.scheme == "https" or parts.hostname not in ("127.0.0.1", "localhost", "::1")


class Model(ABC):
    name: str
    timed_from_first_token: bool = False
    """For a model that cannot be stopped while it reads the prompt: a timeout would only throw that work away."""
    runs_callbacks: bool = False
    """Whether `complete` itself reports the request to LangChain's callbacks."""
    byte_rate: float | None = None
    """The tokens that a byte of non-ASCII text took in a recent prompt, by the server's count."""

    @abstractmethod
    def traits(self, settings: Settings) -> Traits:
        """May ask the server, and so raise ModelError."""

    @abstractmethod
    def complete(self, request: Request, settings: Settings, on_text: OnText, stream: bool) -> RawReply:
        """Make one request, with no retry, and raise a ModelError if it fails.

        With `stream`, pass text to `on_text` as it comes. It raises to stop a request that nobody waits for.
        """

    def sampling(self, request: Request, settings: Settings) -> dict[str, Any]:
        """The `temperature` and `max_tokens` that `complete` sends, for the trace. None leaves one to the provider."""
        return {"temperature": settings.temperature, "max_tokens": request.max_tokens or settings.max_tokens}

    def close(self) -> None:  # noqa: B027
        """Release connections."""
