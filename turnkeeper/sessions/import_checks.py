"""What both forms ask of a value, and errors that name the place of a bad one."""

import json
from datetime import UTC, datetime
from functools import cache
from typing import Annotated, Any, TypeVar, cast

from pydantic import AfterValidator, BaseModel, ConfigDict, PlainValidator, TypeAdapter, ValidationError

from turnkeeper.common.text import one_line, storable
from turnkeeper.errors import InvalidInput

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
        problem = _PLAINER.get(first["type"]) or first["msg"].removeprefix("Value error, ")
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


def _sendable(args: dict[str, Any]) -> dict[str, Any]:
    try:
        json.loads(json.dumps(args, allow_nan=False), parse_int=_packable)
    except ValueError:
        raise ValueError("this cannot hold NaN, Infinity or a whole number beyond 64 bits") from None
    return args


def _packable(digits: str) -> None:
    """Checkpoints are MessagePack."""
    if not -(2**63) <= int(digits) < 2**64:
        raise ValueError


Moment = Annotated[datetime, PlainValidator(_moment)]
Key = Annotated[str, AfterValidator(_key)]
Arguments = Annotated[dict[str, Any], AfterValidator(_sendable)]

_PLAINER = {
    "missing": "this is missing",
    "extra_forbidden": "there is no such field here",
    "model_type": "this should be an object",
    "dict_type": "this should be an object",
    "list_type": "this should be a list",
    "tuple_type": "this should be a list",
    "string_type": "this should be text",
    "int_type": "this should be a whole number",
}
