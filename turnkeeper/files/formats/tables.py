"""CSV files and Excel workbooks as text, a row to a line."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from contextlib import closing
from datetime import datetime, time
from typing import Any

import clevercsv
from openpyxl import load_workbook

from turnkeeper.files.formats.decoding import decode
from turnkeeper.files.formats.document import Document, Section

_EXCEL_HINT = re.compile(r"\Asep=.\n")
_SAMPLE_CHARS = 10_000
_HEADER_WITHIN_ROWS = 10


def read_csv(data: bytes) -> Document:
    text = _EXCEL_HINT.sub("", decode(data))
    dialect = clevercsv.Sniffer().sniff(text[:_SAMPLE_CHARS], delimiters=[",", ";", "\t", "|"])
    delimiter = (dialect and dialect.delimiter) or ","
    rows = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        return Document((_table(rows),))
    except csv.Error:  # A stray quote would swallow the rows after it. As plain lines, they keep their meaning.
        return Document((Section(text),))


def read_xlsx(data: bytes) -> Document:
    with (
        closing(load_workbook(io.BytesIO(data), read_only=True, data_only=True)) as values,
        closing(load_workbook(io.BytesIO(data), read_only=True)) as formulas,
    ):
        sheets = zip(values.worksheets, formulas.worksheets, strict=True)
        return Document(tuple(_table(_rows(sheet, twin), f"Sheet: {sheet.title}\n\n") for sheet, twin in sheets))


def _rows(values: Any, formulas: Any) -> Iterator[list[str]]:
    """A workbook that no spreadsheet has opened holds formulas without results, so these stand in."""
    values.reset_dimensions()  # Some programs declare a wrong size, which would cut the sheet short.
    formulas.reset_dimensions()
    for row, written in zip(values.rows, formulas.values, strict=True):
        yield [_shown(cell, formula) for cell, formula in zip(row, written, strict=True)]


def _shown(cell: Any, formula: object) -> str:
    value = cell.value
    if value is None:
        return formula if isinstance(formula, str) and cell.data_type != "str" else ""
    if isinstance(value, datetime):
        return str(value.date() if value.time() == time() else value)
    if type(value) not in (int, float):
        return str(value)
    style = re.sub(r'"[^"]*"|\\.', "", cell.number_format or "")
    if "%" in style:
        return f"{value * 100:.15g}%"
    return f"{value:0{len(style) if set(style) == {'0'} else 1}.15g}"


def _table(rows: Iterable[list[str]], title: str = "") -> Section:
    kept: list[list[str]] = []
    widths: list[int] = []
    for row in rows:
        cells = [" ".join(cell.split()).replace("|", "\\|") if cell else "" for cell in row]
        while cells and not cells[-1]:
            cells.pop()
        if cells:
            kept.append(cells)
            widths.append(sum(map(bool, cells)))
    if not kept:
        return Section("")
    # A title above the column names fills fewer cells than they do.
    widest = max(widths[:_HEADER_WITHIN_ROWS])
    top = next(number for number, width in enumerate(widths) if 2 * width > widest)
    columns = max(map(len, kept[top:]))
    lines = [f"| {' | '.join(cells + [''] * (columns - len(cells)))} |" for cells in kept[top:]]
    lines.insert(1, "|" + " --- |" * columns)
    above = "".join(f"{' '.join(filter(None, cells))}\n\n" for cells in kept[:top])
    return Section(title + above + "\n".join(lines), heading=title + "\n".join(lines[:2]))
