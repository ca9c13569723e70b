"""`File`: a name and its content, as a user sends it, a tool returns it and a session keeps it."""

import mimetypes
import unicodedata
from dataclasses import dataclass, field
from pathlib import Path, PurePath

from turnkeeper.common.text import one_line, storable
from turnkeeper.errors import InvalidInput

MAX_FILE_BYTES = 20_000_000
MAX_NAME_CHARS = 200
_UNKNOWN_TYPE = "application/octet-stream"
# Without the machine's own list, a name has the same type everywhere.
_TYPES = mimetypes.MimeTypes().types_map[True] | {
    ".md": "text/markdown",
    ".markdown": "text/markdown",
    ".docx": "application/vnd.openxmlformats-officedocument.wordprocessingml.document",
    ".xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
}


@dataclass(frozen=True, init=False)
class File:
    name: str
    version: int
    """From 1 within its session. 0 until it is stored."""
    media_type: str
    """By the name's suffix."""
    data: bytes = field(repr=False)
    text: str = field(repr=False, compare=False)
    """What the model reads. For a stored document such as a PDF or a workbook, its content as Markdown."""

    def __init__(self, name: str, data: str | bytes, *, version: int = 0, text: str | None = None) -> None:
        name = checked_name(name)
        if not isinstance(data, str | bytes | bytearray | memoryview):
            raise InvalidInput(f"The content of {name} is a {type(data).__name__}. Give text or bytes.")
        content = storable(data).encode() if isinstance(data, str) else bytes(data)
        if len(content) > MAX_FILE_BYTES:
            raise InvalidInput(f"{name} is over {MAX_FILE_BYTES // 10**6} MB. Split it, or leave out a part.")
        text = own_text(content) if text is None else text
        media_type = _TYPES.get(PurePath(name).suffix.lower()) or ("text/plain" if text else _UNKNOWN_TYPE)
        vars(self).update(name=name, version=version, media_type=media_type, data=content, text=text)

    def describe(self) -> dict[str, str | int]:
        """JSON values, without the content."""
        return {"name": self.name, "version": self.version, "media_type": self.media_type, "size": len(self.data)}


def read_path(given: str, limit: int, kind: str = "file") -> bytes:
    """Up to one byte past `limit`, so that the caller can refuse a huge file without having read it."""
    try:
        if not (path := Path(given).expanduser()).is_file():
            raise InvalidInput(f"There is no {kind} {given[:200]!r}. Check the path.")
        with path.open("rb") as opened:
            return opened.read(limit + 1)
    except (OSError, RuntimeError) as error:
        cause = getattr(error, "strerror", error)
        raise InvalidInput(f"Cannot read the {kind} {given[:200]!r} ({cause}). Check the path.") from None


def suffix_for(media_type: str) -> str:
    """Empty for a type that is not known."""
    preferred = mimetypes.MimeTypes().guess_extension(media_type)
    return preferred or next((suffix for suffix, known in _TYPES.items() if known == media_type), "")


def own_text(data: bytes) -> str:
    """The text of bytes that are UTF-8. Of any others, nothing."""
    try:
        return "" if b"\0" in data else data.decode("utf-8-sig")
    except UnicodeDecodeError:
        return ""


def checked_name(name: object) -> str:
    """A name is never a path. macOS writes accents apart from their letters, so they are joined."""
    if isinstance(name, str) and 0 < len(name) <= MAX_NAME_CHARS and name.strip(". "):
        spaced = "".join(" " if unicodedata.category(letter) == "Zs" else letter for letter in name)
        if spaced.isprintable() and not {"/", "\\"} & set(name):
            return unicodedata.normalize("NFC", name)
    raise InvalidInput(
        f"{one_line(repr(name), 60)} cannot name a file. "
        f"Give up to {MAX_NAME_CHARS} printable characters, with no slash or backslash."
    )
