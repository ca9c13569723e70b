"""Plain text and Markdown."""

import re

from turnkeeper.files.formats.document import Document, Section, Unreadable

# Unicode and the Windows code pages. With DOS and mainframe encodings to choose from too, a short note is misread.
_ENCODINGS = (
    *("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"),
    *("gb18030", "big5", "cp932", "cp949", "cp874", *(f"cp{page}" for page in range(1250, 1259))),
)
_NOT_TEXT = "is not text in a known encoding. Save it as UTF-8."


def read(data: bytes) -> Document:
    return Document((Section(decode(data)),))


def decode(data: bytes) -> str:
    """The text, with Unix line ends."""
    return checked_text(decode_exactly(data))


def decode_exactly(data: bytes) -> str:
    import chardet

    encoding = chardet.detect(data, include_encodings=_ENCODINGS, max_bytes=len(data) + 1)["encoding"]
    try:
        text = data.decode(encoding or "utf-8")
    except UnicodeDecodeError:
        raise Unreadable(_NOT_TEXT) from None
    if "\0" in text:
        raise Unreadable(_NOT_TEXT)
    return text


def checked_text(text: str) -> str:
    if "\0" in text:
        raise Unreadable(_NOT_TEXT)
    return re.sub(r"\r\n?", "\n", text)
