"""What a tool returned, as text and images for the model, or a remark that it cannot be shown. Never a `repr`."""

import base64
import dataclasses
import inspect
import io
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set, ValuesView
from contextlib import suppress
from enum import Enum
from itertools import islice
from typing import Any

from pydantic import BaseModel
from pydantic_core import to_jsonable_python

from turnkeeper.common.image_blocks import inline_data, read_block
from turnkeeper.common.images import MAX_IMAGES, ImageFile, NotAnImage, from_bytes
from turnkeeper.common.text import to_json
from turnkeeper.errors import InvalidInput

MAX_ITEMS = 100_000
"""Of a generator or cursor, which may never end."""
_CONTROL = re.compile(r"[\x00-\x08\x0e-\x1a]")
_TOO_DEEP = "[The result cannot be shown: it contains itself, or is nested too deeply.]"


def as_text(data: Any) -> str:
    """Takes what `as_data` gave."""
    if data is None:
        return "Done."
    if isinstance(data, str):
        return data or "(no text)"
    try:
        return to_json(data)
    except ValueError:
        return "[The result cannot be shown: a number in it is too long.]"


def as_data(value: Any, take_image: Callable[[Any], str | None] = lambda _: None) -> Any:
    """JSON values. Generators are run, and their errors raised. `take_image` gives the text that stands for one."""
    return _converted(value, _readable, take_image)


def as_artifact(value: Any) -> Any:
    """JSON values for the program, not the model, so bytes are kept, as base64."""
    return _converted(value, lambda data: base64.b64encode(data).decode(), lambda _: None)


def _converted(value: Any, of_bytes: Callable[[bytes], str], take_image: Callable[[Any], str | None]) -> Any:
    def convert(value: Any) -> Any:
        if isinstance(value, Enum):
            return convert(value.value)
        if value is None or isinstance(value, str | int | float):
            return value
        if label := take_image(value):
            return label
        if isinstance(value, bytes | bytearray | memoryview):
            return of_bytes(bytes(value))
        if isinstance(value, io.BytesIO | io.StringIO):
            return convert(value.getvalue())
        if isinstance(value, io.BufferedReader):
            return convert(value.read())
        if (pairs := _pairs(value)) is not None:
            named = [[_name(convert(key)), convert(item)] for key, item in pairs]
            unique = dict(named)
            return unique if len(unique) == len(named) else named  # A join may give two columns one name.
        if isinstance(value, Sequence | Set | ValuesView) and not isinstance(value, range):
            return [convert(item) for item in value]
        if isinstance(value, Iterator | range):
            items = [convert(item) for item in islice(value, MAX_ITEMS + 1)]
            return items if len(items) <= MAX_ITEMS else [f"[Only the first {MAX_ITEMS} items follow.]", *items[:-1]]
        return convert(_simpler(value))

    try:
        return convert(value)
    except RecursionError:
        return _TOO_DEEP


def _name(key: Any) -> str:
    return key if isinstance(key, str) else to_json(key)


def _pairs(value: Any) -> Iterable[tuple[Any, Any]] | None:
    """The names and values of a mapping, a dataclass or a database's row."""
    if isinstance(value, Mapping):
        return value.items()
    if isinstance(value, Sequence) and (_has(value, "_fields") or _has(value, "keys")):
        row: Any = value
        return zip(row._fields if _has(row, "_fields") else row.keys(), row, strict=True)
    if dataclasses.is_dataclass(value) and not isinstance(value, type) and not _has(value, "__pydantic_serializer__"):
        return [(field.name, getattr(value, field.name)) for field in dataclasses.fields(value)]
    return None


def _simpler(value: Any) -> Any:
    """One step nearer to JSON. Libraries are known by their methods, so that none has to be installed."""
    if _has(value, "itertuples"):  # pandas
        return _table(value)
    if _has(value, "to_frame"):  # A column. Only pandas' has labels.
        return value.to_frame() if _has(value, "index") else value.to_list()
    if _has(value, "iter_rows") and _has(value, "columns"):  # Polars
        return {"columns": value.columns, "rows": list(value.iter_rows())}
    if _has(value, "to_pylist"):  # Arrow
        return value.to_pylist()
    if _has(value, "tolist"):
        return _array(value)
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' missing values.
        return None
    with suppress(ValueError):
        return to_jsonable_python(value)
    if isinstance(value, BaseModel):
        return value.model_dump(by_alias=True)
    if any("__str__" in vars(kind) for kind in type(value).__mro__[:-1]):
        return str(value)
    # Of an object with private state, the public attributes would be only a part, or not its data at all.
    state = {} if callable(value) or inspect.isawaitable(value) else _attributes(value)
    if state and not any(name.startswith("_") for name in state):
        return state
    return f"[A {type(value).__name__} object, which cannot be shown. The tool should return text or plain data.]"


def _has(value: object, name: str) -> bool:
    """Asks the class: some objects answer to every name."""
    return hasattr(type(value), name)


def _table(frame: Any) -> dict[str, Any]:
    labelled = any(frame.index.names) or not frame.index.equals(frame.reset_index(drop=True).index)
    names = ["index"] if frame.index.nlevels == 1 and frame.index.name is None else [*frame.index.names]
    labels = [[*label] if len(names) > 1 else [label] for label in frame.index]
    cells = frame.astype(object).where(frame.notna(), None).to_numpy().tolist()
    if not labelled:
        return {"columns": list(frame.columns), "rows": cells}
    return {"columns": [*names, *frame.columns], "rows": [a + b for a, b in zip(labels, cells, strict=True)]}


def _array(array: Any) -> Any:
    kind = getattr(getattr(array, "dtype", None), "kind", "")
    if kind in ("M", "m") or (kind == "f" and array.dtype.itemsize != 8):
        # `tolist` gives nanosecond times as bare numbers, and a float32's 0.1 as 0.10000000149011612.
        return array.astype(str).astype(float if kind == "f" else object).tolist() if array.ndim else _scalar(array)
    if kind == "V" and array.dtype.names:
        return {"columns": array.dtype.names, "rows": array.tolist()}
    return array.tolist()


def _scalar(value: Any) -> float | str:
    return float(str(value)) if value.dtype.kind == "f" else str(value)


def _attributes(value: object) -> dict[str, Any]:
    slots = [name for name in getattr(type(value), "__slots__", ()) if name != "__weakref__" and hasattr(value, name)]
    return {name: getattr(value, name) for name in slots} | getattr(value, "__dict__", {})


def _readable(data: bytes) -> str:
    with suppress(UnicodeDecodeError):
        if not _CONTROL.search(text := data.decode()):
            return text
    return f"[{len(data)} bytes of binary data, which cannot be shown.]"


class ResultImages:
    def __init__(self) -> None:
        self.files: list[ImageFile] = []

    def take(self, value: Any) -> str | None:
        """The text that stands for `value` in the result, if it is an image or a list of blocks with one."""
        if isinstance(value, bytes | bytearray | memoryview):
            return self._add(lambda: from_bytes(bytes(value), "It"), may_be_other=True)
        if (pillow := sys.modules.get("PIL.Image")) and isinstance(value, getattr(pillow, "Image", ())):
            return self._add(lambda: from_bytes(_as_png(value), "It"))
        if inline_data(value) is not None:
            return self._add(lambda: read_block(value, "It"))
        if isinstance(value, list) and all(map(_is_block, value)) and any(map(inline_data, value)):
            return "\n".join(each if isinstance(each, str) else self.take(each) or each["text"] for each in value)
        return None

    def _add(self, read: Callable[[], ImageFile], may_be_other: bool = False) -> str | None:
        """The tool has run, so a bad image is a remark and no error."""
        try:
            file = read()
        except InvalidInput as error:
            return None if may_be_other and isinstance(error, NotAnImage) else f"[An image was left out. {error}]"
        if len(self.files) == MAX_IMAGES:
            return f"[An image was left out. A result may hold {MAX_IMAGES}.]"
        self.files.append(file)
        return label(len(self.files))


def label(number: int) -> str:
    return f"[Image {number}]"


def _is_block(value: Any) -> bool:
    is_text = isinstance(value, dict) and value.get("type") == "text" and isinstance(value.get("text"), str)
    return isinstance(value, str) or is_text or inline_data(value) is not None


def _as_png(picture: Any) -> bytes:
    picture.convert("RGBA" if picture.has_transparency_data else "RGB").save(saved := io.BytesIO(), "png")
    return saved.getvalue()
