"""What reading a document yields."""

import unicodedata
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

    def tidied(self) -> "Section":
        """Without the differences that no reader sees, such as how an accent is encoded."""
        return Section(_tidy(self.text), self.page, _tidy(self.heading))


@dataclass(frozen=True)
class Document:
    sections: tuple[Section, ...]
    gap: str = ""
    """What was left unread. It goes on from the file's name."""


def _tidy(text: str) -> str:
    lines = unicodedata.normalize("NFC", text).replace("\xa0", " ").split("\n")
    return "\n".join(line.rstrip() for line in lines)
