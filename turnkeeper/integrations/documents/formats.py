"""A document's bytes as text."""

import io
import re
from collections.abc import Callable
from dataclasses import dataclass

from bs4 import BeautifulSoup
from bs4.dammit import EncodingDetector
from bs4.element import NavigableString, Tag
from pypdf import PdfReader
from pypdf.errors import FileNotDecryptedError

from turnkeeper.common.text import one_line, storable
from turnkeeper.errors import InvalidInput

_BLOCKS = {"p", "div", "br", "hr", "li", "dt", "dd", "tr", "pre", "blockquote", "table", "caption", "ul", "ol"}
_BLOCKS |= {"title", "h1", "h2", "h3", "h4", "h5", "h6", "figcaption", "summary", "address", "option"}
_BLOCKS |= {"header", "footer", "main", "nav", "section", "article", "aside"}


class Unreadable(InvalidInput):
    """The message goes on from the file's name."""


@dataclass(frozen=True)
class Section:
    text: str
    page: int | None = None
    """Its page, in a PDF."""


def _decoded(data: bytes, declared: str | None = None) -> str:
    data, marked = EncodingDetector.strip_byte_order_mark(data)
    try:
        text = data.decode(marked or declared or "utf-8")
    except (UnicodeDecodeError, LookupError):
        raise Unreadable("is not UTF-8 text. Save it as UTF-8.") from None
    if "\0" in text:
        raise Unreadable("holds NUL characters, as binary files and UTF-16 do. Save it as plain UTF-8 text.")
    return re.sub(r"\r\n?", "\n", text)


def _text(data: bytes) -> list[Section]:
    return [Section(_decoded(data))]


def _html(data: bytes) -> list[Section]:
    soup = BeautifulSoup(_decoded(data, EncodingDetector.find_declared_encoding(data, is_html=True)), "html.parser")
    preformatted = {id(text) for block in soup.find_all("pre") for text in block.strings}
    pieces: list[str] = []
    for node in soup.descendants:
        if any(isinstance(each, Tag) and each.name in _BLOCKS for each in (node, node.previous_sibling)):
            pieces.append("\n")
        if isinstance(node, Tag) and node.name in ("td", "th"):
            pieces.append(" | ")
        elif type(node) is NavigableString:  # Its subclasses are comments, scripts and styles.
            pieces.append(node if id(node) in preformatted else re.sub(r"\s+", " ", node))
    lines = (" ".join(line.split()) for line in "".join(pieces).splitlines())
    return [Section("\n".join(filter(None, lines)))]


def _pdf(data: bytes) -> list[Section]:
    try:
        pages = [page.extract_text() for page in PdfReader(io.BytesIO(data)).pages]
    except FileNotDecryptedError:
        raise Unreadable("needs a password. Save a copy without one.") from None
    if not any(page.strip() for page in pages):
        raise Unreadable("holds no text. If it is a scan, run OCR on it.")
    return [Section(storable(text), number) for number, text in enumerate(pages, 1)]


READERS: dict[str, Callable[[bytes], list[Section]]] = {
    ".md": _text,
    ".markdown": _text,
    ".txt": _text,
    ".html": _html,
    ".htm": _html,
    ".pdf": _pdf,
}


def sections(data: bytes, suffix: str) -> list[Section]:
    try:
        return READERS[suffix.lower()](data)
    except Unreadable:
        raise
    except Exception as error:  # Parsers raise nearly anything on a damaged file.
        raise Unreadable(f"cannot be read ({one_line(str(error), 80)}). Save it again.") from None
