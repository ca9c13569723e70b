"""What reading a reply yields."""

from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Repair:
    """One change to what the model wrote, for the trace."""

    kind: str
    before: str
    after: str


@dataclass(frozen=True)
class ReadCall:
    id: str
    name: str
    args: dict[str, Any]
    fault: str = ""
    """When set, the call never runs and this goes back as its result. It is still safe in a history."""


@dataclass(frozen=True)
class Reading:
    text: str
    """The lead-in if there are calls or feedback, and otherwise the answer."""
    reasoning: str
    calls: tuple[ReadCall, ...]
    feedback: str
    """Set for a slip that has no call to attach to."""
    repairs: tuple[Repair, ...]


@dataclass(frozen=True)
class WrittenCall:
    """A call as the model wrote it, before it is matched with a tool."""

    name: str
    args: Any = None
    """A parsed value, or text that is still to be parsed."""
    positional: tuple[Any, ...] = ()
    problem: str = ""
    """Why the arguments could not be read."""
    id: str = ""


def excerpt(text: str, limit: int = 200) -> str:
    short = text if len(text) <= limit else text[: limit - 1] + "…"
    return encodable(short)


def encodable(text: str) -> str:
    """Replace lone surrogates, which neither a database nor a request can hold."""
    return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
