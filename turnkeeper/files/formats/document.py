"""What reading a document yields."""

import unicodedata
from dataclasses import dataclass

from turnkeeper.errors import InvalidInput


class Unreadable(InvalidInput):
    """A file of an unknown kind, or one that is damaged, locked or too large."""


@dataclass(frozen=True)
class Section:
    text: str
    page: int | None = None
    """Its page, in a PDF."""
    heading: str = ""
    """A table's sheet and column names, without which a piece from its middle would mean little."""

    def tidied(self) -> "Section":
        """Without the differences that no reader sees, such as how an accent is encoded."""
        return Section(_tidy(self.text), self.page, _tidy(self.heading))


@dataclass(frozen=True)
class Document:
    sections: tuple[Section, ...]
    gap: str = ""
    """What was left unread, as a sentence whose subject is the file: `has no readable text on page 2.`"""


def _tidy(text: str) -> str:
    lines = unicodedata.normalize("NFC", text).replace("\xa0", " ").split("\n")
    return "\n".join(line.rstrip() for line in lines)
