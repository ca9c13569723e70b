"""What reading a document yields."""

from dataclasses import dataclass

from turnkeeper.errors import InvalidInput


class Unreadable(InvalidInput):
    """The message goes on from the file's name."""


@dataclass(frozen=True)
class Section:
    text: str
    page: int | None = None
    """Its page, in a PDF."""
    heading: str = ""
    """A table's sheet and column names, without which a piece from its middle would mean little."""


@dataclass(frozen=True)
class Document:
    sections: tuple[Section, ...]
    gap: str = ""
    """What was left unread. It goes on from the file's name."""
