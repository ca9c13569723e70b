"""An Excel workbook's sheets, less what its author has hidden."""

import re
from contextlib import closing
from datetime import datetime, time
from typing import Any

from openpyxl import load_workbook
from openpyxl.cell.read_only import ReadOnlyCell
from openpyxl.worksheet._reader import WorkSheetParser

from turnkeeper.files.formats.document import Document, Section
from turnkeeper.files.formats.office import is_true, pack, unpack
from turnkeeper.files.formats.tables import Row, tables, to_row

_LITERALS = re.compile(r'"[^"]*"|\\.')


def read(data: bytes) -> Document:
    sections: list[Section] = []
    hidden: set[str] = set()
    with closing(load_workbook(pack(unpack(data)), read_only=True)) as book:
        for sheet in book.worksheets:
            if sheet.sheet_state == "visible":
                sections += tables(_visible_rows(sheet, hidden), sheet.title)
            else:
                hidden.add("sheets")
    gap = f"has hidden {' and '.join(sorted(hidden))}, which are not read. To have them read, unhide them."
    return Document(tuple(sections), gap if hidden else "")


class _Parser(WorkSheetParser):
    """openpyxl's public readers either hold every cell as an object, or do not say which rows are hidden."""

    def parse_cell(self, element: Any) -> Any:
        """A workbook that no spreadsheet has opened holds formulas without results, so these stand in."""
        cell = super().parse_cell(element)
        if cell["value"] is None and cell["data_type"] != "str" and element.find("{*}f") is not None:
            formula = self.parse_formula(element)  # type: ignore[no-untyped-call]
            cell["value"] = getattr(formula, "text", formula)
        return cell

    def parse_extensions(self, element: Any) -> None:
        """openpyxl would warn that it cannot save them."""


def _visible_rows(sheet: Any, hidden: set[str]) -> dict[int, Row]:
    """Adds to `hidden` the kinds of thing that it leaves out."""
    book = sheet.parent
    with sheet._get_source() as source:
        parser: Any = _Parser(
            source, sheet._shared_strings, True, book.epoch, book._date_formats, book._timedelta_formats
        )
        rows = {
            number: to_row((cell["column"], _shown(sheet, cell)) for cell in cells if cell["value"] is not None)
            for number, cells in parser.parse()
        }
    spans = [span for span in parser.column_dimensions.values() if is_true(span.get("hidden"))]
    columns = {column for span in spans for column in range(int(span["min"]), min(int(span["max"]), 2**14) + 1)}
    visible: dict[int, Row] = {}
    skipped = 0
    for number, row in rows.items():
        if is_true(parser.row_dimensions.get(str(number), {}).get("hidden")):
            skipped += 1  # The rows below move up, or they would seem to begin a new table.
            hidden.update(["rows"] if row else [])
        elif kept := {column: text for column, text in row.items() if column not in columns}:
            visible[number - skipped] = kept
        if not columns.isdisjoint(row):
            hidden.add("columns")
    return visible


def _shown(sheet: Any, cell: Any) -> str:
    value = cell["value"]
    if isinstance(value, datetime):
        return str(value.date() if value.time() == time() else value)
    if type(value) not in (int, float):
        return str(value)
    style = _LITERALS.sub("", ReadOnlyCell(sheet, **cell).number_format or "")
    if "%" in style:
        return f"{value * 100:.15g}%"
    return f"{value:0{len(style) if set(style) == {'0'} else 1}.15g}"
