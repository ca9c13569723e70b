"""The shape of an export. In an entry's `data`, only what the product reads is checked; the rest is kept."""

from typing import Annotated, Any, Literal

from pydantic import AfterValidator, ConfigDict, Field, Strict

from turnkeeper.common.file import checked_name
from turnkeeper.sessions.import_checks import Arguments, Key, Moment, Shape
from turnkeeper.storage.entries import Kind
from turnkeeper.storage.files import Origin

# Half of what the database's integers hold, so that the session can go on.
Count = Annotated[int, Strict(), Field(ge=0, lt=2**30)]
Number = Annotated[int, Strict(), Field(ge=1, lt=2**30)]
Text = Annotated[str, Strict()]
Seconds = Annotated[float, Field(ge=0, lt=1e12)]
ResultStatus = Literal["ok", "error", "invalid", "rejected", "unknown"]

_AS_LIST = Strict(False)
FileName = Annotated[Text, AfterValidator(checked_name)]
QuoteShape = Annotated[tuple[Key | None, Key, Count], _AS_LIST]
ToolShape = Annotated[tuple[Text, Text, dict[str, Any]], _AS_LIST]


class Closed(Shape):
    model_config = ConfigDict(extra="forbid")


class CallShape(Closed):
    id: Key
    name: str
    args: Arguments


class PendingShape(CallShape):
    reason: Literal["approval", "unknown_outcome", "question"]
    description: str
    attempts: Count = 0
    question: Any = None
    approver: str | None = None


class ImageShape(Closed):
    id: Key
    media_type: str
    width: Number
    height: Number


class OutcomeShape(Closed):
    status: ResultStatus
    text: str
    seconds: Seconds = 0
    artifact: Any = None
    stop: str = ""
    images: list[ImageShape] = Field(default_factory=list)


class ProgressShape(Closed):
    attempts: Count
    asked: bool
    granted: Count
    paused: bool
    outcome: OutcomeShape | None


class EntryShape(Closed):
    seq: Number
    turn: Number
    kind: Kind
    at: Moment
    key: Key | None = None
    text: str = ""
    data: dict[str, Any] = Field(default_factory=dict)


class VersionShape(Closed):
    name: FileName
    version: Number
    turn: Number
    origin: Origin
    size: Count
    message: Key | Literal[""]
    source: Count
    undo_to: Count
    content: Key | None
    text: Key | None
    withdrawn: Literal[0, 1]


class ExportShape(Closed):
    format: str
    version: Number
    id: str
    title: str
    created_at: Moment = Field(alias="createdAt")
    pending: list[PendingShape]
    ledger: dict[Key, ProgressShape]
    journal: list[Any]
    images: dict[Key, str] = Field(default_factory=dict)
    files: list[VersionShape] = Field(default_factory=list)
    contents: dict[Key, str] = Field(default_factory=dict)
    children: dict[Key, dict[str, Any]] = Field(default_factory=dict)


class RepairShape(Shape):
    kind: str
    before: str
    after: str


class Data(Shape):
    node: str = ""
    seconds: Seconds = 0
    recalled: list[Annotated[tuple[Key | None, Key, Text, Count], _AS_LIST]] = Field(default_factory=list)
    repairs: list[RepairShape] = Field(default_factory=list)


class OriginalShape(Closed):
    """A message as it was before it was first replaced."""

    text: str
    calls: list[CallShape]
    cap: Count = 0


class MessageData(Data):
    edited: bool = False
    original: OriginalShape = Field(default_factory=lambda: OriginalShape(text="", calls=[]))
    removed: bool = False
    cap: Count = 0
    read_on: str = ""
    preview: str = ""
    files: list[Annotated[tuple[FileName, Number], _AS_LIST]] = Field(default_factory=list, min_length=1)
    listed: list[Annotated[tuple[FileName, Number, bool], _AS_LIST]] = Field(default_factory=list)
    order: float = 0
    images: list[ImageShape] = Field(default_factory=list)
    name: str = ""
    calls: list[Any] = Field(default_factory=list, max_length=0)


class UserData(MessageData):
    options: dict[str, str | bool] = Field(default_factory=dict)
    stamp: str = ""


class AssistantData(MessageData):
    calls: list[CallShape] = Field(default_factory=list)
    status: Literal["answered", "max_rounds", "stopped"] = "answered"
    model: str = ""
    reasoning: str = ""
    finish_reason: Literal["stop", "length", "refusal"] = "stop"
    tokens: Annotated[tuple[Count, Count], _AS_LIST] = (0, 0)
    echo: dict[str, Any] = Field(default_factory=dict)
    byte_rate: float = Field(1, gt=0, le=1)


class ToolData(MessageData):
    name: str = Field()
    status: ResultStatus
    stop: str = ""
    attempts: Count = 0
    notice: str = ""
    news: str = ""
    stamp: str = ""


class RequestShape(Shape):
    messages: list[Any]
    tools: Number = 1
    schema_place: Number = Field(1, alias="schema")


class InlineShape(Closed):
    """A message of a request that is not in the journal, apart from its pieces."""

    calls: list[CallShape] = Field(default_factory=list)
    call_id: str = ""
    images: list[ImageShape] = Field(default_factory=list)
    name: str = ""


class ModelData(Data):
    model: str
    purpose: str = ""
    error: str = ""
    finish: str = ""
    sampling: dict[str, float | None] = Field(default_factory=dict)
    parameters: dict[str, Any] = Field(default_factory=dict)
    adjustments: list[Text] = Field(default_factory=list)
    call_ids: dict[str, Text] = Field(default_factory=dict)
    tokens: Annotated[tuple[Count, Count], _AS_LIST]
    calls: list[Annotated[tuple[Text, Text, Text], _AS_LIST]] = Field(default_factory=list)
    request: RequestShape


class DecisionShape(Shape):
    type: Literal["approve", "edit", "reject"]
    by: str = ""


class ApprovalData(Data):
    call: PendingShape
    decision: DecisionShape


class NoteData(Data):
    edit: Literal["replaced", "added", "removed"] = "replaced"
    before: str = ""
    message: str = ""
    delegated: Key = ""
    name: str = ""
    usage: Annotated[tuple[Count, Count, Count], _AS_LIST] = (0, 0, 0)


class SummaryData(Data):
    through: Count


DATA_SHAPES: dict[Kind, type[Data]] = {
    "user": UserData,
    "assistant": AssistantData,
    "tool": ToolData,
    "model": ModelData,
    "approval": ApprovalData,
    "summary": SummaryData,
    "note": NoteData,
}
