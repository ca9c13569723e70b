"""The values that callers get back, and the events that `Agent.stream` yields before the `Turn`."""

import re
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, replace
from datetime import datetime
from enum import StrEnum
from html import escape
from typing import Any, Literal

from turnkeeper.common.file import File
from turnkeeper.common.text import clip, to_json
from turnkeeper.exchange import Image

CallStatus = Literal["ok", "error", "invalid", "rejected", "unknown", "pending"]
FinishReason = Literal["stop", "length", "refusal"]
DECISION_TYPES = ("approve", "edit", "reject")


class Status(StrEnum):
    ANSWERED = "answered"
    NEEDS_APPROVAL = "needs_approval"
    MAX_ROUNDS = "max_rounds"
    STOPPED = "stopped"

    def __repr__(self) -> str:
        return repr(self.value)


@dataclass(frozen=True)
class Call:
    """A call that the model made, and what came of it."""

    id: str
    name: str
    args: dict[str, Any]
    status: CallStatus = "pending"
    """`ok` and `error` ran; `invalid` and `rejected` did not; `unknown` may have."""
    result: str = ""
    seconds: float = 0


@dataclass(frozen=True)
class Pending:
    """A call that waits for a decision or an answer."""

    id: str
    """Of this asking. Give it as a decision's `call_id`. A call that is asked about again gets a new one."""
    name: str
    args: dict[str, Any]
    """As the tool will get them, with its defaults and validators applied."""
    reason: Literal["approval", "unknown_outcome", "question"]
    description: str
    attempts: int = 0
    """How often the call was started before."""
    question: Any = None
    """What the tool passed to `interrupt()`."""
    approver: str | None = None
    """The role that decides. None: the session's user does."""
    allowed_decisions: list[str] = field(default_factory=lambda: list(DECISION_TYPES))
    in_copy: bool = False
    """The session is a fork or was loaded, so its original may already have made the same call."""
    messages: list[str] = field(default_factory=list)
    """What the user has written while the call waited for its approver."""
    last_attempt: Literal["running", "finished"] | None = None
    """For an `unknown_outcome`: that attempt is still running in this process, or its result has since arrived."""

    expires_at: datetime | None = None
    """Unanswered by then, the call is declined."""

    @property
    def tool_call_id(self) -> str:
        """The `id` of the `Call`. For a sub-agent's call, the id of the call to that agent and a dot come first."""
        return re.sub(r"~\d+$", "", self.id)


@dataclass(frozen=True)
class Usage:
    input_tokens: int = 0
    output_tokens: int = 0
    requests: int = 0
    cached_tokens: int = 0
    """The part of `input_tokens` that the provider read from its cache."""
    cost: float | None = None
    """In US dollars, for the requests whose price is known. None if that is none of them."""
    estimated: bool = False
    """Some of the tokens are an estimate, because a server counted none or a stream was closed early."""

    @classmethod
    def of_request(cls, input_tokens: int, output_tokens: int, extra: Mapping[str, Any]) -> "Usage":
        """`extra` is the reply's. In a loaded session it may hold anything."""
        cached, cost = extra.get("cached_tokens", 0), extra.get("cost", -1)
        cached, cost = int(cached) if is_amount(cached) else 0, cost if is_amount(cost) else None
        return cls(input_tokens, output_tokens, 1, cached, cost, extra.get("estimated") is True)

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.requests + other.requests,
            self.cached_tokens + other.cached_tokens,
            other.cost if self.cost is None else self.cost + (other.cost or 0),
            self.estimated or other.estimated,
        )


def is_amount(value: object) -> bool:
    """Whether it can be a count of tokens or a sum of money."""
    return isinstance(value, int | float) and not isinstance(value, bool) and 0 <= value < 2**53


@dataclass(frozen=True)
class Step:
    """One thing that happened in a turn."""

    kind: Literal["user", "model", "assistant", "approval", "tool", "summary", "output", "note"]
    node: str
    at: datetime
    text: str
    seconds: float
    details: dict[str, Any]
    """JSON values, listed for each kind in docs/tracing.md."""


@dataclass(frozen=True)
class Turn:
    """A user's message or an event, the calls that it caused, and the reply."""

    session_id: str
    number: int
    status: Status
    reply: str
    calls: list[Call]
    pending: list[Pending]
    usage: Usage
    output: Any = None
    """The validated object, when `output=` was given."""
    steps: list[Step] = field(default_factory=list, repr=False, compare=False)
    """What happened, in order. `sessions.trace` adds each request's full prompt."""
    finish_reason: FinishReason = "stop"
    """`length`: the reply was cut off at the token limit. `refusal`: the model or its provider declined."""
    files: list[File] = field(default_factory=list)
    """Those that the turn made or changed, as it left them."""
    event: str | None = None
    """The text of the event that opened the turn. None if the user did."""

    def _repr_html_(self) -> str:
        """In a notebook, a turn shows its steps."""
        return _turn_html(self)

    def to_dict(self) -> dict[str, Any]:
        """JSON values, without the steps."""
        values = asdict(replace(self, steps=[], output=None, files=[]))
        del values["steps"]
        for call in values["pending"]:
            call["expires_at"] = call["expires_at"] and call["expires_at"].isoformat()
        output = self.output.model_dump(mode="json") if hasattr(self.output, "model_dump") else self.output
        return values | {"status": self.status.value, "output": output, "files": [f.describe() for f in self.files]}


@dataclass(frozen=True)
class TurnTrace:
    number: int
    steps: list[Step]
    usage: Usage


@dataclass(frozen=True)
class Question:
    """What a tool asked with `interrupt()`. A value that is not text is given as JSON."""

    call_id: str
    text: str
    answer: str | None = None


@dataclass(frozen=True)
class VersionInfo:
    """One version of a session's file. `sessions.file` gives its content."""

    name: str
    version: int
    turn: int
    origin: Literal["sent", "message", "reply", "tool", "state", "edit"]
    """The user `sent` it or pasted it in a `message`; the model wrote it in a `reply` or made an `edit`; a `tool` made
    it, or keeps its `state` in it."""
    size: int
    """In bytes."""


@dataclass(frozen=True)
class Message:
    role: Literal["user", "assistant", "tool"]
    content: str
    turn: int
    at: datetime
    calls: list[Call] = field(default_factory=list)
    call_id: str = ""
    name: str = ""
    finish_reason: FinishReason = "stop"
    images: list[Image] = field(default_factory=list)
    """`sessions.image` gives the bytes of each."""
    stopped: bool = False
    """This is the reply of a `Stop`, not the model's."""
    files: list[tuple[str, int]] = field(default_factory=list)
    """The name and version of each file that came with it. `sessions.file` gives the content."""
    request_id: str | None = None
    """The one that a user's message was sent with."""
    interrupted: bool = False
    """This is as much of a reply as had been streamed when its turn was cancelled."""
    sub_agent_calls: list[Call] = field(default_factory=list)
    """What sub-agents called on behalf of `calls`, without the results. Ids are as in `Pending.tool_call_id`."""
    questions: list[Question] = field(default_factory=list)
    """What any of these calls asked the user."""
    event: bool = False
    """It has the role "user", but the application sent it with `notify`."""


@dataclass(frozen=True)
class Queued:
    """A message or an event that is stored, and that no turn has taken yet."""

    id: str
    """Its request id, if it was given one."""
    text: str
    event: bool
    at: datetime
    """When it was sent or, for an event, is to happen."""
    paused: bool = False
    """It will never be taken, because the session is a copy or because of `error`."""
    error: str = ""
    """Why the last try failed."""


@dataclass(frozen=True)
class SessionInfo:
    id: str
    user_id: str
    title: str
    created_at: datetime
    used_at: datetime
    turns: int
    status: Literal["answered", "needs_approval", "max_rounds", "stopped", "unfinished"]
    pending: list[Pending]
    metadata: dict[str, Any] = field(default_factory=dict, kw_only=True)
    """The application's own JSON values. The model never sees them."""


@dataclass(frozen=True)
class Session(SessionInfo):
    summary: str
    messages: list[Message]
    versions: list[VersionInfo] = field(default_factory=list)
    """The versions of files that were made in the turns of `messages`, oldest first."""
    model: str | None = None
    """The model that the last turn was sent with, if its sender named one."""
    inbox: list[Queued] = field(default_factory=list)
    """The next hundred at most, the earliest first."""


@dataclass(frozen=True)
class Hit:
    """One whole message that a search found."""

    text: str
    role: Literal["user", "assistant", "tool"]
    session_id: str
    turn: int
    at: datetime
    score: float
    key: str
    """Names the message within its session."""
    outdated: bool = False
    """It shows an old version of a file. The current one comes before it."""


@dataclass(frozen=True)
class TextDelta:
    """More of the reply. It is provisional until the `Turn` arrives."""

    text: str


@dataclass(frozen=True)
class TextWithdrawn:
    """The text streamed so far is not the reply: discard it, unless it is `kept`."""

    kept: bool = False
    """The model wrote it beside a call, and it stays in the conversation."""


@dataclass(frozen=True)
class CallStarted:
    call: Call


@dataclass(frozen=True)
class CallFinished:
    """A call has its result. One that was invalid or rejected never started."""

    call: Call


@dataclass(frozen=True)
class CallProgress:
    """A running tool says how it is going, with `ctx.progress` or LangGraph's stream writer."""

    call: Call
    data: Any
    """A text, or any JSON value."""


Event = TextDelta | TextWithdrawn | CallStarted | CallProgress | CallFinished


_TEXT_CHARS = 2000
_CELL = "text-align:left;vertical-align:top;padding:4px 10px;border-top:1px solid #8884"
_TEXT = "white-space:pre-wrap;overflow-wrap:anywhere"
_FACT = "white-space:nowrap;opacity:.7"


def _turn_html(turn: Turn) -> str:
    """For a notebook. It has no script, and takes its colours from the page."""
    rows = [_row(step.node, _describe(step), _cost(step)) for step in turn.steps]
    rows += [_row("waiting", f"{call.name} {to_json(call.args)}\n{call.description}", "") for call in turn.pending]
    heading = f"Turn {turn.number} of session {turn.session_id}: {turn.status.value.replace('_', ' ')}"
    # The classes keep MathJax from reading text between dollar signs as markup.
    return (
        '<table class="tex2jax_ignore mathjax_ignore" style="border-collapse:collapse;table-layout:auto">'
        f'<tr><th colspan="3" style="{_CELL}">{escape(heading)}</th></tr>{"".join(rows)}</table>'
    )


def _row(node: str, text: str, cost: str) -> str:
    cells = ((node, _FACT), (clip(text, _TEXT_CHARS), _TEXT), (cost, _FACT))
    return "<tr>" + "".join(f'<td style="{_CELL};{style}">{escape(value)}</td>' for value, style in cells) + "</tr>"


def _describe(step: Step) -> str:
    details = step.details
    lines = [step.text, details.get("error", "")]
    if step.kind == "model":
        lines.insert(0, " · ".join(filter(None, (details["model"], details.get("purpose")))))
    elif step.kind == "tool":
        lines = [f"{details['name']} {to_json(details['args'])}", f"{details['status']}: {step.text}"]
    elif step.kind == "approval":
        lines = [f"{details['call']['name']}: {details['decision']['type']}", details["decision"].get("message", "")]
    lines += [
        f"{call['name']} {call['arguments'] if step.kind == 'model' else to_json(call['args'])}"
        for call in details.get("calls", ())
    ]
    lines += [f"Repaired {fix['kind']}: {fix['before']} → {fix['after']}" for fix in details.get("repairs", ())]
    return "\n".join(filter(None, lines))


def _cost(step: Step) -> str:
    seconds = f"{step.seconds:.2f} s" if step.kind in ("model", "tool") else ""
    if step.details.get("input_tokens"):
        return f"{step.details['input_tokens']:,} → {step.details['output_tokens']:,} tokens, {seconds}"
    return seconds
