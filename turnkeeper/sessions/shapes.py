"""What a loaded file must look like, and errors that name the place of a bad value.

In a journal entry's `data`, only what the product reads is checked. The rest is kept as it is.
"""

import json
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, cast

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, Strict, TypeAdapter, ValidationError

from turnkeeper.common.file import checked_name
from turnkeeper.common.text import one_line, storable
from turnkeeper.common.times import checked_zone
from turnkeeper.errors import InvalidInput
from turnkeeper.storage.entries import Kind
from turnkeeper.storage.files import Origin

T = TypeVar("T")
Place = tuple[str | int, ...]

MAX_DEPTH = 100
MAX_VALUES = 20_000_000
MAX_CHARS = 500_000_000
_MAX_KEY_CHARS = 500
_MILLISECONDS_FROM = 1e11
"""As seconds this is the year 5138; as milliseconds, 1973."""
_LAST_YEAR = 9998


class Shape(BaseModel):
    model_config = ConfigDict(strict=True, allow_inf_nan=False, defer_build=True)


def fault(place: Place, problem: str) -> InvalidInput:
    path = "".join(f"[{part}]" if isinstance(part, int) else f".{one_line(part, 40)}" for part in place)
    where = one_line(path.removeprefix("."), 160) or "the top level"
    return InvalidInput(f"Cannot load the session. At {where}: {problem}. Correct that and load it again.")


def shaped(kind: type[T], value: object, place: Place = ()) -> T:
    try:
        return cast(T, _adapter(cast(Any, kind)).validate_python(value))
    except ValidationError as error:
        first = error.errors(include_url=False, include_input=False)[0]
        problem = _PLAIN_PROBLEMS.get(first["type"]) or first["msg"].removeprefix("Value error, ")
        raise fault((*place, *first["loc"]), problem.replace("Input should", "this should")) from None


def check_limits(data: dict[str, Any]) -> None:
    """The document holds JSON values only, and is within the limits."""
    values = chars = 0

    def visit(container: dict[Any, Any] | list[Any], place: Place) -> None:
        nonlocal values, chars
        if len(place) >= MAX_DEPTH:
            raise fault(place[:6], f"values are nested more than {MAX_DEPTH} deep")
        values += len(container)
        if isinstance(container, dict) and not all(isinstance(name, str) for name in container):
            raise fault(place, "a name in this object is not text")
        for name, value in container.items() if isinstance(container, dict) else enumerate(container):
            if isinstance(value, str):
                chars += len(value)
            elif isinstance(value, dict | list):
                visit(value, (*place, name))
            elif not isinstance(value, int | float | None):
                raise fault((*place, name), f"a {type(value).__name__} is not a JSON value")
            if values > MAX_VALUES or chars > MAX_CHARS:
                raise fault((), f"it holds over {MAX_VALUES:,} values or {MAX_CHARS:,} characters")

    visit(data, ())


@cache
def _adapter(kind: Any) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _moment(value: object) -> datetime:
    """A time with no zone is UTC."""
    try:
        if isinstance(value, str) and not value.replace(".", "", 1).isdecimal():
            moment = datetime.fromisoformat(value.strip())
        elif isinstance(value, str | int | float) and not isinstance(value, bool):
            number = float(value)
            moment = datetime.fromtimestamp(number / 1000 if number >= _MILLISECONDS_FROM else number, UTC)
        else:
            raise ValueError
        moment = moment if moment.tzinfo else moment.replace(tzinfo=UTC)
        if moment.timestamp() < 0 or moment.year > _LAST_YEAR:
            raise ValueError
    except (ValueError, OverflowError, OSError):
        raise ValueError(
            'this should be a time from 1970 on, like "2025-03-01T09:30:00Z", or epoch seconds or milliseconds'
        ) from None
    return moment


def _key(value: str) -> str:
    if not 0 < len(value) <= _MAX_KEY_CHARS or storable(value) != value:
        raise ValueError(f"this should be 1 to {_MAX_KEY_CHARS} characters of ordinary text")
    return value


def _storable_arguments(args: dict[str, Any]) -> dict[str, Any]:
    try:
        json.loads(json.dumps(args, allow_nan=False), parse_int=_check_fits_64_bits)
    except ValueError:
        raise ValueError("this cannot hold NaN, Infinity or a whole number beyond 64 bits") from None
    return args


def _check_fits_64_bits(digits: str) -> None:
    """Checkpoints are MessagePack."""
    if not -(2**63) <= int(digits) < 2**64:
        raise ValueError


Moment = Annotated[datetime, PlainValidator(_moment)]
Key = Annotated[str, AfterValidator(_key)]
Arguments = Annotated[dict[str, Any], AfterValidator(_storable_arguments)]

_PLAIN_PROBLEMS = {
    "missing": "this is missing",
    "extra_forbidden": "there is no such field here",
    "model_type": "this should be an object",
    "dict_type": "this should be an object",
    "list_type": "this should be a list",
    "tuple_type": "this should be a list",
    "string_type": "this should be text",
    "int_type": "this should be a whole number",
}


# Half of what the database's integers hold, so that the session can go on.
Count = Annotated[int, Strict(), Field(ge=0, lt=2**30)]
Number = Annotated[int, Strict(), Field(ge=1, lt=2**30)]
Text = Annotated[str, Strict()]
Seconds = Annotated[float, Field(ge=0, lt=1e12)]
ResultStatus = Literal["ok", "error", "invalid", "rejected", "unknown"]

_AS_LIST = Strict(False)
FileName = Annotated[Text, AfterValidator(checked_name)]
QuoteShape = Annotated[tuple[Key | None, Key, Count], _AS_LIST]
_Dollars = Annotated[float, Field(ge=0, lt=2**53)]
_UsageWithCost = Annotated[tuple[Count, Count, Count, Count, _Dollars | None, bool], _AS_LIST]
ToolShape = Annotated[tuple[Text, Text, dict[str, Any]], _AS_LIST]


class ClosedShape(Shape):
    """Takes no field that it does not declare."""

    model_config = ConfigDict(extra="forbid")


class CallShape(ClosedShape):
    id: Key
    name: str
    args: Arguments


class PendingShape(CallShape):
    reason: Literal["approval", "unknown_outcome", "question"]
    description: str
    attempts: Count = 0
    question: Any = None
    approver: str | None = None


class ImageShape(ClosedShape):
    id: Key
    media_type: str
    width: Number
    height: Number


class OutcomeShape(ClosedShape):
    status: ResultStatus
    text: str
    seconds: Seconds = 0
    artifact: Any = None
    stop: str = ""
    images: list[ImageShape] = Field(default_factory=list)


class ProgressShape(ClosedShape):
    attempts: Count
    asked: bool
    granted: Count
    paused: bool
    outcome: OutcomeShape | None


class EntryShape(ClosedShape):
    seq: Number
    turn: Number
    kind: Kind
    at: Moment
    key: Key | None = None
    text: str = ""
    data: dict[str, Any] = Field(default_factory=dict)
    replaced: Count = 0


class VersionShape(ClosedShape):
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
    withdrawn: Count


class EventShape(ClosedShape):
    key: Key
    text: str
    at: Moment


class ExportShape(ClosedShape):
    format: str
    version: Number
    id: str
    title: str
    metadata: dict[str, Any] = Field(default_factory=dict)
    created_at: Moment = Field(alias="createdAt")
    pending: list[PendingShape]
    ledger: dict[Key, ProgressShape]
    journal: list[Any]
    images: dict[Key, str] = Field(default_factory=dict)
    files: list[VersionShape] = Field(default_factory=list)
    contents: dict[Key, str] = Field(default_factory=dict)
    events: list[EventShape] = Field(default_factory=list)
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
    hook_changes: dict[str, list[str]] = Field(default_factory=dict)
    withheld: list[str] = Field(default_factory=list)


class OriginalShape(ClosedShape):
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
    event: Literal[True] = True
    joined: Literal[True] = True
    timezone: Annotated[str, AfterValidator(lambda name: checked_zone(name).key)] = ""
    options: dict[str, str | bool] = Field(default_factory=dict)
    news: str = ""
    stamp: str = ""


class AssistantData(MessageData):
    calls: list[CallShape] = Field(default_factory=list)
    status: Literal["answered", "max_rounds", "stopped", "unfinished"] = "answered"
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


class InlineShape(ClosedShape):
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
    replaces: Number = 1
    follows: Count = 0
    asks: Key = ""
    approves: list[Text] = Field(default_factory=list)
    answers: Key = ""
    name: str = ""
    usage: Annotated[tuple[Count, Count, Count], _AS_LIST] | _UsageWithCost = (0, 0, 0)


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
