"""What `Agent.stream` yields before the `Turn`."""

from dataclasses import dataclass

from turnkeeper.results import Call


@dataclass(frozen=True)
class TextDelta:
    """More of the reply. It is provisional until the `Turn` arrives."""

    text: str


@dataclass(frozen=True)
class TextWithdrawn:
    """The text streamed so far is not the reply: discard it."""


@dataclass(frozen=True)
class CallStarted:
    call: Call


@dataclass(frozen=True)
class CallFinished:
    """A call has its result. One that was invalid or rejected never started."""

    call: Call


Event = TextDelta | TextWithdrawn | CallStarted | CallFinished
