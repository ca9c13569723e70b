"""What the native routes take and give. The answers mirror `turnkeeper.results`, in camelCase."""

from datetime import datetime
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field
from pydantic.alias_generators import to_camel

from turnkeeper import results
from turnkeeper.results import CallStatus, FinishReason, Status
from turnkeeper.tooling.decisions import Decision


class Given(BaseModel):
    # Ignoring a misspelt userId or sessionId would put the message in the wrong place.
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, extra="forbid")

    user_id: str | None = None


class TurnOptions(Given):
    model: str | None = Field(None, description="Another model for this turn. Not for a user's own key.")
    max_rounds: int | None = Field(
        None, strict=True, gt=0, description="For this turn. Only a back end's key may go above the setting."
    )
    stream: bool = False


class NewTurn(TurnOptions):
    message: str
    images: list[str] = Field(default_factory=list, description="Each as base64 or a `data:` URL. Never an address.")
    session_id: str | None = Field(None, description="Left out: a new session.")


class Resumption(TurnOptions):
    decisions: list[Decision] | None = Field(None, description="One for each pending call.")
    answer: Any = Field(None, description="For a tool that asked a question.")


class Edit(Given):
    call_id: str
    args: dict[str, Any]


class ForkOptions(Given):
    turn: int | None = Field(None, description="The last turn to keep. Left out: all. 0: none.")
    new_id: str | None = None


class Answer(BaseModel):
    model_config = ConfigDict(alias_generator=to_camel, validate_by_name=True, from_attributes=True)


class Call(Answer):
    id: str
    name: str
    args: dict[str, Any]
    status: CallStatus
    result: str
    seconds: float


class Pending(Answer):
    id: str
    name: str
    args: dict[str, Any]
    reason: Literal["approval", "unknown_outcome", "question"]
    description: str
    attempts: int
    question: Any
    approver: str | None = Field(description="The role that decides, if the session's user does not.")
    allowed_decisions: list[str]
    in_copy: bool = Field(description="The session is a fork or was loaded, so its original may have made the call.")
    messages: list[str] = Field(description="What the user has written while the call waited for its approver.")


class Usage(Answer):
    input_tokens: int
    output_tokens: int
    requests: int


class Turn(Answer):
    session_id: str
    number: int
    status: Status
    reply: str
    calls: list[Call]
    pending: list[Pending]
    usage: Usage
    finish_reason: FinishReason


class CheckedEdit(Answer):
    args: dict[str, Any] = Field(description="As they would run, after any repair.")


class SessionInfo(Answer):
    id: str
    user_id: str
    title: str
    created_at: datetime
    used_at: datetime
    turns: int
    status: Literal["answered", "needs_approval", "max_rounds", "stopped", "unfinished"]
    pending: list[Pending]


class QueuedSession(Answer):
    id: str
    user_id: str
    used_at: datetime
    pending: list[Pending]


class Queue(Answer):
    sessions: list[QueuedSession]


class Origin(Answer):
    session_id: str | None = Field(description="The original, unless it has been deleted.")
    turn: int = Field(description="The last turn that the two share.")
    number: int = Field(description="Tells apart the forks of one conversation.")


class ShownSession(SessionInfo):
    running: bool = Field(description="A turn is being taken, by any process.")
    forked_from: Origin | None


class ListedSession(ShownSession):
    match: str | None = Field(None, description="With `q`: the passage that matched.")
    match_turn: int | None = Field(None, description="With `q`: that passage's turn.")


class SessionList(Answer):
    sessions: list[ListedSession]


class Image(Answer):
    id: str
    media_type: str
    width: int
    height: int


class Message(Answer):
    role: Literal["user", "assistant", "tool"]
    content: str
    turn: int
    at: datetime
    calls: list[Call]
    call_id: str
    name: str
    finish_reason: FinishReason
    images: list[Image]
    stopped: bool


class Session(ShownSession):
    summary: str
    messages: list[Message]


class Step(Answer):
    kind: str
    node: str
    at: datetime
    text: str
    seconds: float
    details: dict[str, Any]


class TurnTrace(Answer):
    number: int
    steps: list[Step]
    usage: Usage


class Trace(Answer):
    turns: list[TurnTrace]


class Stats(Answer):
    points: list[dict[str, Any]]


class Tool(Answer):
    name: str
    description: str
    parameters: dict[str, Any]


class Caller(Answer):
    user_id: str | None = Field(description="Null for a back end or a local program, which may name any user.")
    roles: list[str] = Field(description="The approvers whose calls the caller may decide.")
    actions: list[str]


class AgentInfo(Answer):
    model: str
    tools: list[Tool]
    user_id: str | None = Field(description="The key's own user.")
    roles: list[str] = Field(description="The approvers whose calls the caller may decide.")
    users: list[str] = Field(description="For callers who may name any user: the most recent ones.")


class Health(Answer):
    status: Literal["ok"]


class Error(Answer):
    code: str
    message: str
    session_id: str | None = None


class ErrorBody(Answer):
    error: Error


def as_json(result: results.Turn | results.Call | results.Pending) -> dict[str, Any]:
    """For a stream, whose events FastAPI does not serialize."""
    forms: dict[type, type[Answer]] = {results.Turn: Turn, results.Call: Call, results.Pending: Pending}
    return forms[type(result)].model_validate(result).model_dump(mode="json", by_alias=True)
