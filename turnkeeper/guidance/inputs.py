"""What a guided round is given: values from the turn, and the few things that it may do."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from turnkeeper.calls.tool import Toolset
from turnkeeper.exchange import PromptMessage, Quote, RawReply
from turnkeeper.models.base import Traits
from turnkeeper.storage.entries import Entry


@dataclass(frozen=True)
class Round:
    window: Sequence[Entry]
    open_turn: Sequence[Entry]
    instructions: str
    summary: str
    toolset: Toolset
    """All the tools that may run. The model is shown those that are `offered`."""
    offered: Toolset
    traits: Traits
    feedback: str
    """What the model is to be told about its last, invalid reply."""
    streams_reply: bool
    """False if another model is to write the reply that the user reads."""
    ask: Callable[..., RawReply]
    """Makes a request. It takes a function from a token budget to the request, its purpose, and `show`."""
    prompt: Callable[..., tuple[PromptMessage, ...]]
    """The usual prompt, given a token budget and any last words to the model."""
    recalled: Callable[[], Sequence[str | Quote]]
    """The earlier text that the turn's message recalls."""
    entries_of: Callable[[int], list[Entry]]
    """All that the journal holds of a turn, notes included."""
    note: Callable[..., None]
    withdraw_reply: Callable[[], None]
    """Takes back the text that has been streamed."""
    may_keep_calls: bool
    """False if hooks must see a call's values before those are stored or shown."""

    @property
    def stamp(self) -> str:
        """The turn's date and time. A result has the latest, if it came on a later day than the message."""
        return next((entry.data["stamp"] for entry in reversed(self.open_turn) if "stamp" in entry.data), "")

    @property
    def has_results(self) -> bool:
        return any(entry.kind == "tool" for entry in self.open_turn)

    @property
    def last_reply(self) -> str:
        """The reply that the user's message answers, as long as nothing has been done about that message."""
        before = self.window[-2:-1] if len(self.open_turn) == 1 and "event" not in self.open_turn[0].data else ()
        return next((entry.text for entry in before if entry.is_answer), "")

    @property
    def turn(self) -> int:
        return self.window[-1].turn
