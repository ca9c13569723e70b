"""A document's bytes as text, by the file's suffix."""

import io
import re
import zipfile
from collections.abc import Callable

import mammoth  # type: ignore[import-untyped]
from html_to_markdown import ConversionOptions, PreprocessingOptions, convert
from pypdf import PageObject, PdfReader
from pypdf.errors import FileNotDecryptedError

from turnkeeper.common.text import one_line, storable
from turnkeeper.files.formats.decoding import decode, decode_html
from turnkeeper.files.formats.document import Document, Section, Unreadable
from turnkeeper.files.formats.tables import read_csv, read_xlsx

_MAX_UNPACKED_MEGABYTES = 100
_PAGES_NAMED = 20
_OFFICE_CONTAINER = b"\xd0\xcf\x11\xe0"
_FRONT_MATTER = re.compile(r"\A---\n(?:.+\n)*?---\n")
_MARKDOWN = ConversionOptions(
    sup_symbol="^",
    sub_symbol="~",
    compact_tables=True,
    inline_data_media="alt_text_only",
    strip_tags=["b", "strong", "i", "em", "mark"],  # Their asterisks would split a word.
    preprocessing=PreprocessingOptions(enabled=False),  # It drops forms and navigation.
)


def _text(data: bytes) -> Document:
    return Document((Section(decode(data)),))


def _html(data: bytes) -> Document:
    return _converted(decode_html(data))


def _docx(data: bytes) -> Document:
    without_data = mammoth.images.img_element(lambda _: {"src": "data:,"})
    return _converted(mammoth.convert_to_html(io.BytesIO(data), convert_image=without_data).value)


def _converted(html: str) -> Document:
    result = convert(html, _MARKDOWN)
    title = result.metadata.document.title if result.metadata else None
    text = "\n\n".join(filter(None, (title, _FRONT_MATTER.sub("", result.content or "").strip("\n"))))
    gap = f"was read only in part ({one_line(result.warnings[0].message, 120)})" if result.warnings else ""
    return Document((Section(text),), gap)


def _pdf(data: bytes) -> Document:
    try:
        pages = [Section(_page_text(page), number) for number, page in enumerate(PdfReader(io.BytesIO(data)).pages, 1)]
    except FileNotDecryptedError:
        raise Unreadable("needs a password. Save a copy without one.") from None
    blank = [str(page.page) for page in pages if not page.text.strip()]
    if len(blank) == len(pages):
        raise Unreadable("holds no text. If it is a scan, run OCR on it.")
    named = ", ".join(blank[:_PAGES_NAMED]) + f" and {len(blank) - _PAGES_NAMED} more" * (len(blank) > _PAGES_NAMED)
    gap = f"has no readable text on page{'s' * (len(blank) > 1)} {named}. A scanned page needs OCR."
    return Document(tuple(pages), gap if blank else "")


def _page_text(page: PageObject) -> str:
    try:
        return storable(page.extract_text())
    except Exception:  # One damaged page must not cost the others.
        return ""


def _office(read: Callable[[bytes], Document]) -> Callable[[bytes], Document]:
    def checked(data: bytes) -> Document:
        if data.startswith(_OFFICE_CONTAINER):
            raise Unreadable("needs a password, or is in Office's old format. Save a copy without one, in the new.")
        with zipfile.ZipFile(io.BytesIO(data)) as archive:
            if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_MEGABYTES * 2**20:
                raise Unreadable(f"unpacks to more than {_MAX_UNPACKED_MEGABYTES} MB. Split it.")
        return read(data)

    return checked


READERS: dict[str, Callable[[bytes], Document]] = {
    ".md": _text,
    ".markdown": _text,
    ".txt": _text,
    ".html": _html,
    ".htm": _html,
    ".pdf": _pdf,
    ".docx": _office(_docx),
    ".xlsx": _office(read_xlsx),
    ".csv": read_csv,
    ".tsv": read_csv,
}


def read(data: bytes, suffix: str) -> Document:
    try:
        document = READERS[suffix.lower()](data)
    except Unreadable:
        raise
    except Exception as error:  # Parsers raise nearly anything on a damaged file.
        raise Unreadable(f"cannot be read ({one_line(str(error), 80)}). Save it again.") from None
    return Document(tuple(section.tidied() for section in document.sections), document.gap)
