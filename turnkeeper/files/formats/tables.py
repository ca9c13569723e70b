"""The rows of a sheet as Markdown tables. One sheet may hold several, each with a title above it."""

import re
from collections.abc import Iterable, Iterator, Mapping

from turnkeeper.files.formats.document import Section, Unreadable

Row = dict[int, str]
"""The filled cells by column, so that a far-off cell costs no more than a near one."""

_MAX_CELLS = 20_000_000
_HEADER_WITHIN_ROWS = 10
# An amount or a date, but not a year, which is as likely to be a column's name.
_VALUE = re.compile(r"(?!(?:19|20)\d\d$)\W{0,3}\d[\d\W]*")


def to_row(cells: Iterable[tuple[int, str]]) -> Row:
    return {column: text for column, cell in cells if (text := " ".join(cell.split()).replace("|", "\\|"))}


def tables(rows: Mapping[int, Row], sheet: str = "") -> Iterator[Section]:
    """`rows` are by row number, with a blank row left out."""
    cells = 0
    for number, part in enumerate(_split(rows, in_workbook=bool(sheet))):
        top = _header_place(part)
        columns = sorted({column for row in part[top:] for column in row})
        if (cells := cells + len(columns) * len(part)) > _MAX_CELLS:
            raise Unreadable(f"has a sheet of more than {_MAX_CELLS // 10**6} million cells. Split it.")
        lines = [_line(row, columns) for row in part[top:]]
        lines.insert(1, "|" + " --- |" * len(columns))
        titles = [_line(row, sorted({*columns, *row})) if len(row) > 1 else row[min(row)] for row in part[:top]]
        name = [f"Sheet: {sheet}"] if sheet else []
        text = "\n\n".join([*(() if number else name), *titles, "\n".join(lines)])
        heading = "\n\n".join([*name, "\n".join(lines[:2])])
        yield Section(text, heading=heading)


def _header_place(rows: list[Row]) -> int:
    """A title above the column names fills fewer cells than they do, and ends sooner."""
    widest = max(rows[:_HEADER_WITHIN_ROWS], key=len)
    full = next(i for i, row in enumerate(rows) if 2 * len(row) > len(widest) or max(row) >= max(widest))
    # Names that each span several columns fill few cells too, but values follow them.
    spanning = full and len(rows[full - 1]) > 1 and 2 * len(_values(rows[full])) > len(rows[full])
    return full - 1 if spanning else full


def _line(row: Row, columns: list[int]) -> str:
    return f"| {' | '.join([row.get(column, '') for column in columns])} |"


def _split(rows: Mapping[int, Row], in_workbook: bool) -> Iterator[list[Row]]:
    """A new table can begin only below a blank row or a title, which is a row with one cell."""
    table: list[Row] = []
    columns: set[int] = set()
    titles: list[Row] = []
    last = 0
    for number, row in rows.items():
        if len(row) == 1:
            titles.append(row)
            continue
        blank_above = number - last > len(titles) + 1
        if table and (blank_above or titles):
            # In a CSV file a blank row alone says little: many have stray ones.
            set_apart = blank_above and (in_workbook or bool(titles))
            if _starts_table(row, table[-1], rows.get(number + 1, {}), columns, set_apart):
                # Rows of one cell that adjoin the table above, and not this one, are its last rows or its notes.
                notes = next((i for i in range(len(titles) + 1) if last + 1 + i not in rows), 0)
                yield table + titles[:notes]
                table, columns, titles = [], set(), titles[notes:]
        table += [*titles, row]
        columns.update(row)
        titles, last = [], number
    if table or titles:
        yield table + titles


def _starts_table(row: Row, above: Row, below: Row, columns: set[int], set_apart: bool) -> bool:
    if _values(row):
        return not columns.issuperset(row) and set_apart
    names_over_values = _values(below) & row.keys()
    return bool(names_over_values and _values(above)) or (bool(below) and (set_apart or not columns.issuperset(row)))


def _values(row: Row) -> set[int]:
    return {column for column, text in row.items() if _VALUE.fullmatch(text)}
