"""The edits that a model can name, and making them. What an edit does not name stays as it was written."""

import re
from collections.abc import Callable, Sequence
from itertools import chain
from typing import Literal

from pydantic import BaseModel, ConfigDict, Field

from turnkeeper.common.text import one_line
from turnkeeper.files.tables import Block, Row, Table, parse, tables_of

TOP = "header"
"""As `after`: before the first row."""
_LISTED = 8
_NUMBER = re.compile(r"-?\d+(?:\.\d+)?")


class Edit(BaseModel):
    model_config = ConfigDict(extra="forbid", coerce_numbers_to_str=True)

    op: Literal[
        "set_cell",
        "add_row",
        "delete_row",
        "move_row",
        "sort_rows",
        "add_column",
        "delete_column",
        "rename_column",
        "replace",
        "replace_all",
        "undo",
    ]
    row: str = ""
    column: str = ""
    value: str | None = None
    cells: list[str] = Field(default_factory=list)
    after: str = ""
    old: str = ""


class EditFailed(Exception):
    """Its message tells the model what to send instead."""


class NoMatch(EditFailed):
    """The text has no such row, column or words, so the edit may be meant for another."""


def apply_edits(text: str, name: str, edits: Sequence[Edit]) -> str:
    """All of the edits, or none. A row is named as it stood before the first of them."""
    editor = _Editor(text, name)
    for edit in edits:
        make: Callable[[Edit], None] = getattr(editor, edit.op)
        make(edit)
    return editor.text


def label(row: Row) -> str:
    return " | ".join(row.cells)


class _Editor:
    """One method for each `op`."""

    def __init__(self, text: str, name: str) -> None:
        self._name = name
        self._blocks: list[Block] = [text]
        self._parsed = False
        self._before: dict[Row, list[str]] = {}

    @property
    def text(self) -> str:
        return "".join(map(str, self._blocks))

    def set_cell(self, edit: Edit) -> None:
        table, row = self._row(edit.row)
        place = _column(table, edit.column)
        self._before.setdefault(row, row.cells)
        if row.cells[place : place + 1] != [_value(edit).strip()]:
            row.splice(place, place + 1, [_value(edit)])

    def add_row(self, edit: Edit) -> None:
        table, place = self._place(edit.after, lambda table: len(table.header.cells) == len(edit.cells))
        if len(edit.cells) != len(table.header.cells):
            raise NoMatch(f"Give cells, with one value for each column: {label(table.header)}.")
        table.rows.insert(place, table.new_row(edit.cells))

    def delete_row(self, edit: Edit) -> None:
        table, row = self._row(edit.row)
        table.rows.remove(row)

    def move_row(self, edit: Edit) -> None:
        table, row = self._row(edit.row)
        target, place = self._place(edit.after, lambda each: each is table)
        if target is not table:
            raise EditFailed("The two rows are in different tables. Use delete_row and add_row.")
        place -= table.rows.index(row) < place
        table.rows.remove(row)
        table.rows.insert(place, row)

    def sort_rows(self, edit: Edit) -> None:
        table = self._table_with(edit.column, edit.row)
        place = _column(table, edit.column)
        if (edit.value or "ascending") not in ("ascending", "descending"):
            raise EditFailed('Give the value "ascending" or "descending".')
        table.rows.sort(
            key=lambda row: _order("".join(row.cells[place : place + 1])), reverse=edit.value == "descending"
        )

    def add_column(self, edit: Edit) -> None:
        table = self._table_with(edit.after, edit.row)
        if not edit.column.strip() or _plain(edit.column) in map(_plain, table.header.cells):
            raise EditFailed(f"Give column, a name that is not among {label(table.header)}.")
        if len(edit.cells) not in (0, len(table.rows)):
            raise EditFailed(
                f"Give cells, with one value for each of the {len(table.rows)} rows, or one value for all."
            )
        place = _column(table, edit.after) + 1 if edit.after else len(table.header.cells)
        values = edit.cells or [edit.value or ""] * len(table.rows)
        for row, value in zip(table.lines, [edit.column, *["---"] * bool(table.rule), *values], strict=True):
            self._before.setdefault(row, row.cells)
            row.splice(place, place, [value])

    def delete_column(self, edit: Edit) -> None:
        table = self._table_with(edit.column, edit.row)
        place = _column(table, edit.column)
        if len(table.header.cells) == 1:
            raise EditFailed("That is the table's only column.")
        for row in table.lines:
            self._before.setdefault(row, row.cells)
            if place < len(row.cells):
                row.splice(place, place + 1, [])

    def rename_column(self, edit: Edit) -> None:
        table = self._table_with(edit.column, edit.row)
        place = _column(table, edit.column)
        table.header.splice(place, place + 1, [_value(edit)])

    def replace(self, edit: Edit) -> None:
        if edit.old and (found := self.text.count(edit.old)) > 1:
            raise EditFailed(
                f"{_quoted(edit.old)} stands in {found} places. Give old with more of the words around it, "
                "or use replace_all."
            )
        self.replace_all(edit)

    def replace_all(self, edit: Edit) -> None:
        if not edit.old:
            raise EditFailed(
                "Give old, the words to replace. To add words, give those beside them in old and in value."
            )
        if edit.old not in (text := self.text):
            raise NoMatch(f"The text does not hold {_quoted(edit.old)}. Copy old from it exactly.")
        self._blocks, self._parsed = [text.replace(edit.old, _value(edit))], False

    def undo(self, edit: Edit) -> None:
        raise EditFailed("Send undo as the only edit of its call.")

    def _tables(self) -> list[Table]:
        if not self._parsed:
            self._blocks, self._parsed = parse(self.text, self._name), True
        if not (tables := tables_of(self._blocks)):
            raise NoMatch("The text holds no table. Use replace.")
        return tables

    def _row(self, named: str) -> tuple[Table, Row]:
        """The closest kind of match that any row has decides: its number, its first cells, any cells, parts of them."""
        rows = [(table, row) for table in self._tables() for row in table.rows]
        wanted = [_plain(part) for part in named.strip().strip("|").split("|")]
        if not any(wanted):
            raise EditFailed('Give row: as many of its cells as tell it from the others, joined by " | ".')
        numbered = [pair for pair in rows if f"#{pair[1].number}" == named.strip()] if "#" in named else []
        likely = rows  # Splitting every row of a large sheet is slow, and most lack some word of the name.
        for word in sorted(set(re.findall(r"[^\W_]+", " ".join(wanted))), key=str.isalpha):
            likely = [pair for pair in likely if word in pair[1].written.casefold() or pair[1] in self._before]
        cells = {row: [_plain(cell) for cell in self._before.get(row) or row.cells] for _, row in likely}
        cells_now = {row: [_plain(cell) for cell in row.cells] for _, row in likely if row in self._before}
        tests: list[Callable[[list[str]], bool]] = [
            lambda has: " | ".join(has) == " | ".join(wanted) or has[: len(wanted)] == wanted,
            lambda has: all(part in has for part in wanted),
            lambda has: all(any(_holds(cell, part) for cell in has) for part in wanted),
        ]
        matches = (
            [pair for pair in likely if pair[1] in known and test(known[pair[1]])]
            for test in tests
            for known in (cells, cells_now)
        )
        found = next(filter(None, chain([next(matches), numbered], matches)), [])
        if len(found) == 1:
            return found[0]
        listed = "; ".join(f"#{row.number} {one_line(label(row), 80)}" for _, row in (found or rows)[:_LISTED])
        if found:
            raise EditFailed(f"{len(found)} rows match {_quoted(named)}: {listed}. Ask which, or give its #number.")
        raise NoMatch(f"No row matches {_quoted(named)}. The first rows are: {listed}.")

    def _place(self, after: str, fits: Callable[[Table], bool]) -> tuple[Table, int]:
        if after and after != TOP:
            table, row = self._row(after)
            return table, table.rows.index(row) + 1
        table = _only(list(filter(fits, self._tables())) or self._tables()[:1], "after")
        return table, 0 if after else len(table.rows)

    def _table_with(self, column: str, row: str) -> Table:
        tables = self._tables()
        if row and len(tables) > 1:
            return self._row(row)[0]
        holders = [table for table in tables if not column or _plain(column) in map(_plain, table.header.cells)]
        return _only(holders or tables[:1], "row")


def _only(tables: Sequence[Table], field: str) -> Table:
    if len(tables) > 1:
        raise EditFailed(f"That fits {len(tables)} tables. Give {field}, naming a row of the one that is meant.")
    return tables[0]


def _column(table: Table, named: str) -> int:
    found = [place for place, cell in enumerate(table.header.cells) if _plain(cell) == _plain(named)]
    if not found and re.fullmatch(r"#[1-9]\d{0,3}", named) and int(named[1:]) <= len(table.header.cells):
        return int(named[1:]) - 1
    if not found:
        raise NoMatch(f"There is no column {_quoted(named)}. The columns are: {one_line(label(table.header), 400)}.")
    if len(found) > 1:
        raise EditFailed(f"{len(found)} columns are named {_quoted(named)}. Give its #number, such as #{found[1] + 1}.")
    return found[0]


def _value(edit: Edit) -> str:
    if edit.value is None:
        raise EditFailed(f'{edit.op} needs value. Give "" to leave nothing.')
    return edit.value


def _holds(cell: str, part: str) -> bool:
    """As whole words and numbers: "1" is no part of "12"."""
    return bool(re.search(rf"(?<![a-z\d]){re.escape(part)}(?![a-z\d])", cell))


def _order(cell: str) -> list[tuple[str, float]]:
    """Numbers sort by value, also inside text, so that 9:00 comes before 10:00."""
    text = re.sub(r"(?<=\d),(?=\d{3}\b)", "", cell.casefold())
    text = re.sub(r"(?<=\w)-", " ", text)  # As in a date, where it is no minus.
    return list(zip(_NUMBER.split(text), [*map(float, _NUMBER.findall(text)), float("-inf")], strict=True))


def _plain(text: str) -> str:
    return " ".join(text.casefold().split()).strip("*")


def _quoted(text: str) -> str:
    return f'"{one_line(text, 80)}"'
