"""A document's bytes as text. Each format's library is imported when it is first needed."""

from pathlib import PurePath

from turnkeeper.files.formats.document import Unreadable

__all__ = ["Unreadable", "decode", "read_text"]


def decode(data: bytes) -> str:
    from turnkeeper.files.formats import decoding

    return decoding.decode(data)


def read_text(name: str, data: bytes) -> str:
    """The document as Markdown. Its format is that of the name's suffix. A last line names any part left unread."""
    from turnkeeper.files.formats.readers import READERS, read

    try:
        if (suffix := PurePath(name).suffix.lower()) not in READERS:
            raise Unreadable(f"is of a kind that is not read. Save it as one of these: {' '.join(READERS)}")
        document = read(data, suffix)
    except Unreadable as error:
        raise Unreadable(f"{name} {error}") from None
    text = "\n\n".join(section.text for section in document.sections if section.text.strip())
    if not text:
        raise Unreadable(f"{name} holds no text. Check that it is the right file.")
    return f"{text}\n\n[{name} {document.gap}]" if document.gap else text
