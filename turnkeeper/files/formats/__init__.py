"""A document's bytes as text. Each format has a module with a `read` function, imported when it is first needed."""

from importlib import import_module
from pathlib import PurePath

from turnkeeper.common.text import one_line
from turnkeeper.files.formats.document import Document, Section, Unreadable
from turnkeeper.files.formats.text import decode

__all__ = ["MAX_MEGABYTES", "READERS", "Document", "Section", "Unreadable", "decode", "read", "read_text"]

MAX_MEGABYTES = 25
READERS = {
    ".md": "text",
    ".markdown": "text",
    ".txt": "text",
    ".html": "web_page",
    ".htm": "web_page",
    ".pdf": "pdf",
    ".docx": "word",
    ".xlsx": "excel",
    ".csv": "delimited",
    ".tsv": "delimited",
}
"""The module that reads each suffix."""


def read_text(name: str, data: bytes) -> str:
    """The document as Markdown. Its format is that of the name's suffix. A last line names any part left unread."""
    try:
        document = read(data, PurePath(name).suffix)
    except Unreadable as error:
        raise Unreadable(f"{name} {error}") from None
    text = "\n\n".join(section.text for section in document.sections if section.text.strip())
    if not text:
        raise Unreadable(f"{name} {document.gap or 'holds no text. Check that it is the right file.'}")
    return f"{text}\n\n[{name} {document.gap}]" if document.gap else text


def read(data: bytes, suffix: str) -> Document:
    """The document by page or table. An error's message lacks its subject: put the file's name before it."""
    if suffix.lower() not in READERS:
        raise Unreadable(f"is of a kind that is not read. Save it as one of these: {' '.join(READERS)}")
    if len(data) > MAX_MEGABYTES * 2**20:
        raise Unreadable(f"is larger than {MAX_MEGABYTES} MB. Split it.")
    reader = import_module(f"{__name__}.{READERS[suffix.lower()]}")
    try:
        document = reader.read(data)
    except Unreadable:
        raise
    except Exception as error:  # Parsers raise nearly anything on a damaged file.
        raise Unreadable(f"cannot be read ({one_line(str(error), 80)}). Save it again.") from None
    return Document(tuple(section.tidied() for section in document.sections), document.gap)
