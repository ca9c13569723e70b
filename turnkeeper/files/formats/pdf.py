"""A PDF's pages as text, with the answers in its form."""

import ctypes
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import pypdfium2  # type: ignore[import-untyped]
from pypdfium2 import raw as pdfium

from turnkeeper.common.threads import at_fork
from turnkeeper.files.formats.document import Document, Section, Unreadable

_PAGES_NAMED = 20
_LINE_END_HYPHEN = "\ufffe"  # PDFium's mark for a word that it has put together again.
_LABEL_WITHIN_POINTS = 30
_TICKS = ("☐", "☒")
_TICKED_FIELDS = (pdfium.FPDF_FORMFIELD_CHECKBOX, pdfium.FPDF_FORMFIELD_RADIOBUTTON)
_NOT_SHOWN = pdfium.FPDF_ANNOT_FLAG_HIDDEN | pdfium.FPDF_ANNOT_FLAG_NOVIEW

# PDFium is not thread-safe, even across documents.
_lock = threading.Lock()
at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


class _Answer(NamedTuple):
    name: str
    value: str
    box: Any


def read(data: bytes) -> Document:
    with _lock, closing(_open(data)) as pdf:
        pdf.init_forms()
        pages = [Section(_page_text(pdf, index), index + 1) for index in range(len(pdf))]
        if pdf.get_formtype() == pdfium.FORMTYPE_XFA_FULL:
            raise Unreadable("is an XFA form, which only Adobe's programs show. Print it to a new PDF.")
    blank = [str(page.page) for page in pages if not page.text.strip()]
    if len(blank) == len(pages):
        raise Unreadable("holds no text. If it is a scan, run OCR on it.")
    named = ", ".join(blank[:_PAGES_NAMED]) + f" and {len(blank) - _PAGES_NAMED} more" * (len(blank) > _PAGES_NAMED)
    gap = f"has no readable text on page{'s' * (len(blank) > 1)} {named}. A scanned page needs OCR."
    return Document(tuple(pages), gap if blank else "")


def _open(data: bytes) -> Any:
    try:
        return pypdfium2.PdfDocument(data)
    except pypdfium2.PdfiumError as error:
        if error.err_code == pdfium.FPDF_ERR_PASSWORD:
            raise Unreadable("needs a password. Save a copy without one.") from None
        raise


def _page_text(pdf: Any, index: int) -> str:
    try:
        with closing(pdf[index]) as page, closing(page.get_textpage()) as printed:
            answers = list(_answers(pdf.formenv, page))
            text = _with_answers(printed, answers) if answers else printed.get_text_range()
    except pypdfium2.PdfiumError:  # One damaged page must not cost the others.
        return ""
    text = text.replace("\r\n", "\n").replace("\r", "\n")
    return text.translate(dict.fromkeys(map(ord, f"\0\2{_LINE_END_HYPHEN}")))


def _answers(form: Any, page: Any) -> Iterator[_Answer]:
    """What was filled into the page's fields, or typed on top of it. Neither is part of the page's own text."""
    for index in range(pdfium.FPDFPage_GetAnnotCount(page)):
        annotation, box = pdfium.FPDFPage_GetAnnot(page, index), pdfium.FS_RECTF()
        try:
            if pdfium.FPDFAnnot_GetFlags(annotation) & _NOT_SHOWN or not pdfium.FPDFAnnot_GetRect(annotation, box):
                continue
            kind = pdfium.FPDFAnnot_GetSubtype(annotation)
            if kind == pdfium.FPDF_ANNOT_FREETEXT:
                yield _Answer("", _string(pdfium.FPDFAnnot_GetStringValue, annotation, b"Contents"), box)
            elif kind == pdfium.FPDF_ANNOT_WIDGET and form and (value := _value(form, annotation)):
                name = _string(pdfium.FPDFAnnot_GetFormFieldAlternateName, form, annotation)
                name = name or _string(pdfium.FPDFAnnot_GetFormFieldName, form, annotation).rpartition(".")[2]
                yield _Answer(name, value, box)
        finally:
            pdfium.FPDFPage_CloseAnnot(annotation)


def _value(form: Any, field: Any) -> str:
    if pdfium.FPDFAnnot_GetFormFieldType(form, field) in _TICKED_FIELDS:
        return _TICKS[bool(pdfium.FPDFAnnot_IsChecked(form, field))]
    # A list's value can be a code, where its label is what the person chose.
    options = range(pdfium.FPDFAnnot_GetOptionCount(form, field))
    chosen = [option for option in options if pdfium.FPDFAnnot_IsOptionSelected(form, field, option)]
    labels = ", ".join(_string(pdfium.FPDFAnnot_GetOptionLabel, form, field, option) for option in chosen)
    return labels or _string(pdfium.FPDFAnnot_GetFormFieldValue, form, field)


def _string(getter: Callable[..., int], *args: object) -> str:
    size = getter(*args, None, 0)
    buffer = ctypes.create_string_buffer(size)
    getter(*args, ctypes.cast(buffer, ctypes.POINTER(pdfium.FPDF_WCHAR)), size)
    return " ".join(buffer.raw.decode("utf-16-le", "replace").rstrip("\0").split())


def _with_answers(printed: Any, answers: list[_Answer]) -> str:
    """Each answer goes by the nearest word beside or above it, since a field's name is often just `Text7`."""
    chars = [chr(pdfium.FPDFText_GetUnicode(printed, index)) for index in range(printed.count_chars())]
    by_height: dict[int, list[tuple[float, int]]] = defaultdict(list)
    for index, char in enumerate(chars):
        if not char.isspace():
            left, bottom, right, top = printed.get_charbox(index, loose=True)
            by_height[round((bottom + top) / 2)].append(((left + right) / 2, index))

    def nearest(low: float, high: float, across: float) -> tuple[float, int] | None:
        found = (char for height, row in by_height.items() if low <= height <= high for char in row)
        return min(found, key=lambda char: abs(char[0] - across), default=None)

    inserted: dict[int, str] = defaultdict(str)
    for name, value, box in sorted(answers, key=lambda answer: answer.box.left):
        low, high = sorted((box.bottom, box.top))
        beside = nearest(low, high, box.left)
        label = beside or nearest(high, high + _LABEL_WITHIN_POINTS, box.right)
        place = label[1] if label else len(chars)
        if beside and beside[0] > box.left:
            while place and not chars[place - 1].isspace():
                place -= 1
        else:
            while place < len(chars) and not chars[place].isspace():
                place += 1
        # Radio buttons share their group's name, which would contradict the word beside each.
        text = value if not name or (beside and value in _TICKS) else f"{name}: {value}"
        inserted[place] += f" [{text}] " if label else f"\n[{text}]"
    joined = "".join(inserted.get(index, "") + char for index, char in enumerate([*chars, ""]))
    # PDFium gives a rare character as the two halves of a surrogate pair.
    return joined.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
