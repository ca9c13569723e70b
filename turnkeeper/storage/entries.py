"""A journal entry, and what each kind of entry keeps in its `data`."""

import secrets
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import groupby
from typing import Any, Literal, TypedDict, cast

from turnkeeper.common.file import File
from turnkeeper.common.images import ImageFile
from turnkeeper.common.text import clip
from turnkeeper.exchange import Image, ToolCall
from turnkeeper.results import FinishReason, Usage

Kind = Literal["user", "assistant", "tool", "model", "approval", "summary", "output", "note", "text"]
MESSAGE_KINDS = ("user", "assistant", "tool")
_LISTS_OF_A_MESSAGE = ("images", "files", "listed", "recalled")


class _Message(TypedDict, total=False):
    """Of a `user`, `assistant` or `tool` entry."""

    images: list[dict[str, Any]]
    files: list[list[Any]]
    """The name and version of each file that came with it."""
    preview: str
    """What the model is shown of files."""
    listed: list[list[Any]]
    """The name and version of each file in the preview, and whether it is shown whole."""
    cap: int
    """How many of its characters the model sees."""
    read_on: str
    """Tells the model how to get the rest."""
    stamp: str
    """The date and time, as the model is told them."""
    edited: bool
    original: dict[str, Any]
    """Its `text`, `calls` and `cap` before the first edit, which past requests refer to."""
    removed: bool
    order: float
    """Set if an edit inserted it: its rank among the turn's messages."""


class _User(TypedDict, total=False):
    recalled: list[list[Any]]
    """For each piece of earlier text: its session's id or None, its key, a label and its length."""
    recalls_draft: bool
    event: bool
    """The application sent it, not the user."""
    joined: bool
    """It came while its turn was running."""
    timezone: str
    max_rounds: int
    deps: bool
    options: dict[str, Any]
    """The turn's own `model`, `system_prompt` (as the key of a `text` entry) and `output`."""


class _Assistant(TypedDict, total=False):
    calls: list[Any]
    """Each as `call_data` gives it. In a `model` entry, a list of the id, the name and the unparsed arguments."""
    status: Any
    """A turn's `Status`, unless it is "answered", or "unfinished" for an interrupted reply.

    In a `tool` entry, a `CallStatus`.
    """
    finish_reason: FinishReason
    repairs: list[dict[str, Any]]
    hook_changes: dict[str, list[str]]
    """For each call that `on_call` changed, by id: the arguments that it set. The model's own values are not kept."""
    model: str
    reasoning: str
    echo: dict[str, Any]
    """What the provider wants back with this message, such as signatures."""
    tokens: list[int]
    """In and out."""
    byte_rate: float


class _Result(TypedDict, total=False):
    name: str
    seconds: float
    attempts: int
    artifact: Any
    stop: str
    """The reply with which it ended the turn."""
    superseded: bool
    """The call was not declined, only overtaken by a message that joined the turn."""
    notice: str
    """Tells the model that someone edited the call."""
    news: str
    """Tells the model what changed while the call waited. In a `user` entry, what an earlier try has done."""


class _Request(TypedDict, total=False):
    """Of a `model` entry, which also has `calls`, `max_rounds`, `model`, `reasoning`, `seconds` and `tokens`."""

    request: dict[str, Any]
    """As references to other entries."""
    purpose: str
    withheld: list[str]
    """The tools whose `when` was false."""
    sampling: dict[str, Any]
    parameters: dict[str, Any]
    adjustments: list[str]
    call_ids: dict[str, str]
    finish: str
    parse_error: str
    extra: dict[str, Any]
    error: str


class _Other(TypedDict, total=False):
    node: str
    through: int
    """Of a `summary`: the last turn that it covers."""
    call: dict[str, Any]
    shown: dict[str, Any]
    decision: dict[str, Any]
    """These three are an `approval`'s, and a note on a held call has `call` too. The rest are a `note`'s."""
    delegated: str
    """The id of a call that went to a sub-agent."""
    usage: Sequence[Any]
    """The sub-agent's, as the first three or all of the values of a `Usage`."""
    edit: str
    message: str
    before: str
    replaces: int
    """It stands for entries that were replaced, of which this is the first `seq`."""
    follows: int
    """The `seq` at which the conversation ended once they were."""
    kept: bool
    """Its text is a message of the user's, kept for an approver."""
    asks: str
    """The id of the call whose tool asked the user its text."""
    answers: str
    """The id of the call whose question its text answers."""
    approves: list[str]
    """Its text is a typed yes, for the pending calls with these ids."""


class Data(_Message, _User, _Assistant, _Result, _Request, _Other, total=False):
    """Stored as JSON, without empty values. A change to it is a change to the format of databases and exports."""


@dataclass(frozen=True)
class Entry:
    kind: Kind
    turn: int
    text: str = ""
    data: Data = field(default_factory=lambda: Data())
    key: str | None = None
    """Unique in the session. Every message has one, and appending it again changes nothing."""
    seq: int = 0
    """The place in the session's journal, from 1."""
    at: float = 0
    replaced: int = 0
    """The `seq` of the note that took it out of the conversation, or 0."""
    files: tuple[ImageFile, ...] = field(default=(), compare=False)
    """The bytes of its images, until the journal has stored them."""
    sent: tuple[File, ...] = field(default=(), compare=False)
    """The files that the user sent with it, until they are stored."""

    @property
    def calls(self) -> list[ToolCall]:
        return [ToolCall(call["id"], call["name"], call["args"]) for call in self.data.get("calls", ())]

    @property
    def images(self) -> tuple[Image, ...]:
        return read_image_refs(self.data["images"]) if "images" in self.data else ()

    @property
    def call_id(self) -> str:
        """The call that a `tool` entry answers."""
        return (self.key or "").removeprefix(result_key(""))

    @property
    def request_id(self) -> str | None:
        key, prefix = self.key or "", request_key("")
        return key.removeprefix(prefix) if key.startswith(prefix) else None

    @property
    def is_answer(self) -> bool:
        return self.kind == "assistant" and not self.data.get("calls")

    @property
    def interrupted(self) -> bool:
        """It is the part of a reply that the user had read when the turn was cancelled."""
        return self.data.get("status") == "unfinished"

    @property
    def finish_reason(self) -> str:
        return str(self.data.get("finish_reason", "stop"))

    @property
    def order(self) -> float:
        """A message's rank in its turn. It is its place, unless an edit inserted it."""
        return float(self.data.get("order", self.seq))

    def with_calls(self, calls: Sequence[ToolCall]) -> "Entry":
        return replace(self, data=self.data | {"calls": call_data(calls)})

    def with_images(self, files: Sequence[ImageFile]) -> "Entry":
        listed = entry_data({"images": image_refs([file.image for file in files])})
        return replace(self, data=self.data | listed, files=tuple(files))

    def as_first_written(self) -> "Entry":
        if "original" not in self.data:
            return self
        original = self.data["original"]
        return replace(
            self, text=original["text"], data=self.data | {"cap": len(original["text"])} | cast(Data, original)
        )


def shown_text(entry: Entry) -> str:
    """A long result or message is cut to what the model sees, with the way to the rest."""
    cap = entry.data.get("cap", len(entry.text))
    return entry.text if cap >= len(entry.text) else clip(entry.text, cap) + str(entry.data.get("read_on", ""))


def new_key() -> str:
    return secrets.token_urlsafe(9)


def result_key(call_id: str) -> str:
    return f"r:{call_id}"


def request_key(request_id: str) -> str:
    return f"q:{request_id}"


def call_data(calls: Sequence[ToolCall]) -> list[dict[str, Any]]:
    return [{"id": call.id, "name": call.name, "args": _packable(call.args)} for call in calls]


def image_refs(images: Sequence[Image]) -> list[dict[str, Any]]:
    return [dict(vars(image)) for image in images]


def read_image_refs(listed: Sequence[dict[str, Any]]) -> tuple[Image, ...]:
    return tuple(Image(**image) for image in listed)


def _packable(value: Any) -> Any:
    """A checkpoint cannot hold a whole number beyond 64 bits. As digits, it still reaches a typed tool exactly."""
    if isinstance(value, dict):
        return {name: _packable(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_packable(item) for item in value]
    return str(value) if isinstance(value, int) and not -(2**63) <= value < 2**64 else value


def drop_empty(data: Mapping[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in data.items() if value}


def entry_data(values: Mapping[str, Any]) -> Data:
    """Empty values are left out of the journal, so False or None may stand for a value of any type."""
    return cast(Data, drop_empty(values))


def usage_of(entries: Sequence[Entry]) -> Usage:
    """That of sub-agents included."""
    requests = (entry.data for entry in entries if entry.kind == "model")
    own = [Usage.of_request(data["tokens"][0], data["tokens"][1], data.get("extra", {})) for data in requests]
    delegated = [Usage(*entry.data["usage"]) for entry in entries if entry.kind == "note" and "usage" in entry.data]
    return sum(own + delegated, Usage())


def by_turn(entries: Sequence[Entry]) -> list[list[Entry]]:
    return [list(turn) for _, turn in groupby(entries, lambda entry: entry.turn)]


def user_zone(messages: Sequence[Entry]) -> str:
    """The time zone that was last given for the user. Empty if none was."""
    return next((entry.data["timezone"] for entry in reversed(messages) if "timezone" in entry.data), "")


def bursts_as_one(messages: Sequence[Entry]) -> list[Entry]:
    """With each message that joined a turn made part of the user's message just before it, as a model reads best."""
    merged: list[Entry] = []
    for entry in messages:
        if "joined" in entry.data and merged and merged[-1].kind == "user" and "event" not in merged[-1].data:
            first = merged.pop()
            both: list[Mapping[str, Any]] = [first.data, entry.data]
            data = {name: [each for one in both for each in one.get(name, ())] for name in _LISTS_OF_A_MESSAGE}
            previews = {"preview": "\n".join(one["preview"] for one in both if "preview" in one), "cap": 0}
            text = f"{shown_text(first)}\n{shown_text(entry)}"
            # With no place in the journal, a request records it by its text.
            entry = replace(first, text=text, data=entry_data({**first.data, **data, **previews}), seq=0)
        merged.append(entry)
    return merged


def transcript(messages: Sequence[Entry]) -> list[Entry]:
    """The messages in order, less those that were removed and the calls whose results were."""
    gone = {message.call_id for message in messages if message.kind == "tool" and message.data.get("removed")}
    kept = []
    for message in sorted(messages, key=lambda message: (message.turn, message.order)):
        if gone and message.calls:
            message = message.with_calls([call for call in message.calls if call.id not in gone])
            if not (message.calls or message.text):
                continue
        if not (message.data.get("removed") or message.replaced):
            kept.append(message)
    return kept


def unanswered(messages: Sequence[Entry]) -> list[tuple[int, ToolCall]]:
    """The calls that have no result yet, each with its turn."""
    answered = {message.call_id for message in messages if message.kind == "tool"}
    calls = ((message.turn, call) for message in messages for call in message.data.get("calls", ()))
    return [(turn, ToolCall(**call)) for turn, call in calls if call["id"] not in answered]
