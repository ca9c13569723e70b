"""What the native routes take and give. The answers are `turnkeeper.results`, under camelCase aliases."""

# Pydantic lets a model extend a frozen dataclass and change its fields, which mypy does not expect.
# mypy: disable-error-code="misc, assignment"

from datetime import datetime
from typing import Annotated, Any, ClassVar, Literal

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, model_validator
from pydantic.alias_generators import to_camel

from turnkeeper import results
from turnkeeper.calls.decisions import Decision
from turnkeeper.common.file import File as StoredFile
from turnkeeper.common.times import checked_zone
from turnkeeper.exchange import ToolSpec
from turnkeeper.sessions import queue

Zone = Annotated[
    str,
    AfterValidator(lambda name: checked_zone(name).key),
    Field(description="The user's, like Asia/Shanghai. The session keeps it."),
]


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


class SentFile(BaseModel):
    model_config = ConfigDict(extra="forbid")

    name: str = Field(min_length=1, description="Its suffix tells the format.")
    data: str = Field(description="Base64, or a `data:` URL. Never an address.")


class NewTurn(TurnOptions):
    message: str = Field("", description="May be left out with images, files or `replaceTurn`.")
    images: list[str] = Field(default_factory=list, description="Each as base64 or a `data:` URL. Never an address.")
    files: list[SentFile] = Field(default_factory=list)
    session_id: str | None = Field(None, description="Left out: a new session.")
    if_busy: Literal["wait", "join"] = Field("wait", description="With `join`, it becomes part of a running turn.")
    timezone: Zone | None = None
    replace_turn: int | None = Field(
        None, strict=True, description="Replaces this turn and all later ones. With no message, its own is sent again."
    )


class NewEvent(Given):
    text: str
    at: datetime | None = Field(None, description="With no offset, in the user's time zone. Left out: now.")
    timezone: Zone | None = None


class Resumption(TurnOptions):
    decisions: list[Decision] | None = Field(None, description="One for each pending call.")
    answer: Any = Field(None, description="For a tool that asked a question.")


class Edit(Given):
    call_id: str
    args: dict[str, Any]


class ForkOptions(Given):
    turn: int | None = Field(None, description="The last turn to keep. Left out: all. 0: none.")
    new_id: str | None = None


class SessionChanges(Given):
    title: str | None = None
    metadata: dict[str, Any] | None = Field(None, description="The keys to set. Null removes its key.")


class Answer(BaseModel):
    """Its configuration also applies to the dataclasses of `results` that an answer holds or extends."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        from_attributes=True,
        use_attribute_docstrings=True,
        json_schema_serialization_defaults_required=True,
    )


class FileVersion(Answer):
    name: str
    version: int

    @model_validator(mode="before")
    @classmethod
    def _from_result(cls, given: object) -> object:
        if isinstance(given, tuple):
            return {"name": given[0], "version": given[1]}
        return given.describe() if isinstance(given, StoredFile) else given


class File(FileVersion):
    media_type: str
    size: int = Field(description="In bytes.")


class FileList(Answer):
    files: list[File]


class VersionList(Answer):
    versions: list[results.VersionInfo]


class Turn(Answer, results.Turn):
    files: list[File]
    # A class variable is no field, so these two are left out.
    output: ClassVar[None]
    steps: ClassVar[None]


class Totals(Answer, results.Usage):
    pass


class CheckedEdit(Answer):
    args: dict[str, Any] = Field(description="As they would run, after any repair.")


class SessionInfo(Answer, results.SessionInfo):
    pass


class QueuedSession(Answer):
    id: str
    user_id: str
    used_at: datetime
    pending: list[results.Pending]


class Queue(Answer):
    sessions: list[QueuedSession]


class QueueLength(Answer):
    count: int = Field(description="Of sessions.")


class Decided(Answer, queue.Decided):
    by_caller: bool = Field(description="The caller made this decision.")


class CallDecision(Answer):
    decided: Decided | None = Field(description="Null while the call waits.")


class Origin(Answer):
    session_id: str | None = Field(description="The original, unless it has been deleted.")
    turn: int = Field(description="The last turn that the two share.")
    number: int = Field(description="Tells apart the forks of one conversation.")


class ShownSession(SessionInfo):
    running: bool = Field(description="A turn is being taken, by any process.")
    forked_from: Origin | None


class ListedSession(ShownSession):
    model_config = ConfigDict(json_schema_serialization_defaults_required=False)

    match: str | None = Field(None, description="With `q`: the passage that matched.")
    match_turn: int | None = Field(None, description="With `q`: that passage's turn.")


class SessionList(Answer):
    sessions: list[ListedSession]


class Message(Answer, results.Message):
    files: list[FileVersion]


class Session(ShownSession):
    summary: str
    messages: list[Message]
    inbox: list[results.Queued] = Field(description="Stored, but in no turn yet. The next hundred at most.")
    versions: list[results.VersionInfo] = Field(description="Of files, made in the turns of `messages`.")
    model: str | None = Field(description="That the last turn was sent with. Null unless the caller may inspect.")


class Trace(Answer):
    turns: list[results.TurnTrace]


class Stats(Answer):
    points: list[dict[str, Any]]


class Tool(Answer, ToolSpec):
    pass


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
    model_config = ConfigDict(json_schema_serialization_defaults_required=False)

    code: str
    message: str
    session_id: str | None = None


class ErrorBody(Answer):
    error: Error


class _Held(Answer):
    result: results.Call | results.Pending


def as_json(result: results.Turn | results.Call | results.Pending | StoredFile) -> dict[str, Any]:
    """For a stream, whose events FastAPI does not serialize."""
    if isinstance(result, results.Call | results.Pending):
        return dict(_Held(result=result).model_dump(mode="json", by_alias=True)["result"])
    body = Turn if isinstance(result, results.Turn) else File
    return body.model_validate(result).model_dump(mode="json", by_alias=True)
