"""What is sent to a model and what comes back, in no provider's terms."""

from dataclasses import dataclass, field
from typing import Any, Literal

Role = Literal["system", "user", "assistant", "tool"]
TOP_LOGPROBS = 10


@dataclass(frozen=True)
class ToolSpec:
    """A tool as the model sees it."""

    name: str
    description: str
    parameters: dict[str, Any]
    """A JSON Schema of type object."""


@dataclass(frozen=True)
class ToolCall:
    id: str
    name: str
    args: dict[str, Any]


@dataclass(frozen=True)
class Image:
    """Refers to an image. Its bytes are stored apart, once."""

    id: str
    media_type: str
    width: int
    height: int


@dataclass(frozen=True)
class Quote:
    """Text taken from a journal message. A request's record keeps the reference, not the text."""

    text: str
    key: str
    session_id: str | None = None
    """None for the session that makes the request."""


@dataclass(frozen=True)
class PromptMessage:
    role: Role
    pieces: tuple[str | Quote, ...]
    """The content. A long piece is stored once a session, so keep fixed text in a piece of its own."""
    calls: tuple[ToolCall, ...] = ()
    call_id: str = ""
    name: str = ""
    """The tool whose result this is."""
    reasoning: str = ""
    """Sent back to the providers that insist on it."""
    seq: int = 0
    """Set when this is exactly the usual rendering of that journal entry, which is then all that is recorded."""
    echo: dict[str, Any] | None = None
    """`RawReply.echo`, if the model that is being asked wrote this message. None if another did."""
    images: tuple[Image, ...] = ()
    content: str = field(init=False, repr=False, compare=False)
    """The pieces, joined."""
    size: tuple[int, float, int] | None = field(default=None, init=False, repr=False, compare=False)
    """Kept here by `memory.tokens` once it has measured the message, which is in many prompts."""

    def __post_init__(self) -> None:
        texts = [piece if isinstance(piece, str) else piece.text for piece in self.pieces]
        object.__setattr__(self, "content", "".join(texts))


@dataclass(frozen=True)
class Request:
    messages: tuple[PromptMessage, ...]
    tools: tuple[ToolSpec, ...] = ()
    schema: dict[str, Any] | None = None
    """Constrains the reply to JSON of this shape."""
    max_tokens: int | None = None
    """Overrides the reply length in the settings."""
    stop: tuple[str, ...] = ()
    logprobs: bool = False
    """Asks for `RawReply.tokens`. A server that cannot give them answers without."""
    copies: bool = False
    """The reply is to repeat values from the prompt, so a server's default penalty on repetition must not apply."""
    image_data: dict[str, bytes] = field(default_factory=dict, repr=False)
    """The bytes of the messages' images, by id."""

    @property
    def images(self) -> list[Image]:
        return [image for message in self.messages for image in message.images]


@dataclass(frozen=True)
class Token:
    """A token of the reply, with the log-probabilities that the model gave before any schema was applied."""

    text: str
    logprob: float
    alternatives: tuple[tuple[str, float], ...] = ()
    """The likeliest tokens at this place, up to `TOP_LOGPROBS` of them."""


@dataclass(frozen=True)
class RawCall:
    name: str
    arguments: str
    """As the server sent them, unparsed."""
    id: str = ""


@dataclass(frozen=True)
class RawReply:
    text: str = ""
    calls: tuple[RawCall, ...] = ()
    finish_reason: str = "stop"
    """"length" if cut off at the token limit, "refusal" if declined or filtered. Any other word means "stop".

    A trace also shows "paused", for a reply that the next request continued.
    """
    reasoning: str = ""
    """Reasoning that the server sent apart from the text."""
    parse_error: str = ""
    """Set when the server failed to parse the model's call, and sent this in place of a reply."""
    input_tokens: int = 0
    output_tokens: int = 0
    extra: dict[str, Any] = field(default_factory=dict)
    """Facts for the trace that only some providers give, such as cached tokens or sources."""
    tokens: tuple[Token, ...] = ()
    refusal: str = ""
    """With the finish reason "refusal": the model's own words, or else why the provider withheld the reply."""
    echo: dict[str, Any] = field(default_factory=dict)
    """JSON values that the provider wants back with this message, such as signatures. Only `models` reads them."""
