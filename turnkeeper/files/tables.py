"""The tables in a text, parsed so that writing them out again gives the same characters."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import count
from pathlib import PurePath

_LINE = re.compile(r"[^\r\n]*+(?:\r\n|\r|\n)|[^\r\n]+")
_PIPE = re.compile(r"(?<!\\)\|")
_RULE = re.compile(r"(?=.*-)[\s|:-]++")
_EMPHASIS = re.compile(r"(\*\*|__)(?=\S)([^*_]+)\1")
_FORMULA = re.compile(r"[=@\t\r]|[+-](?![\d.,\s()%-]*$)")
_HEADER_WITHIN_ROWS = 10


class Markdown:
    """How a row is taken apart and put together. A cell is kept as written, with its padding and escapes."""

    separator = "|"

    def split(self, line: str) -> tuple[str, list[str], str]:
        """What stands before the first cell, the cells, and what stands after the last."""
        cells = _PIPE.split(line)
        start = cells.pop(0) + "|" if len(cells) > 1 and not cells[0].strip() else ""
        end = "|" + cells.pop() if len(cells) > 1 and not cells[-1].strip() else ""
        return start, cells, end

    def read(self, cell: str) -> str:
        bold = _EMPHASIS.fullmatch(cell.strip())
        return re.sub(r"\\([^\w\s]|_)", r"\1", bold[2] if bold else cell.strip())

    def write(self, value: str, like: str = "  ") -> str:
        """The value as a cell, with the padding and emphasis of the cell that it replaces."""
        text = "<br>".join(_PIPE.sub(r"\\|", value.strip()).splitlines())
        if text and (bold := _EMPHASIS.fullmatch(like.strip())) and not _EMPHASIS.fullmatch(text):
            text = f"{bold[1]}{text}{bold[1]}"
        left, right = " " * like.startswith(" "), " " * (like.endswith(" ") or text.endswith("\\"))
        aligned = like.strip() and like.endswith("  ")
        return f"{left}{text}{right}".ljust(len(like) if aligned else 1)


class Delimited(Markdown):
    """CSV, and the tab-separated lines that a spreadsheet puts on the clipboard."""

    def __init__(self, separator: str) -> None:
        self.separator, other = separator, f"[^{re.escape(separator)}\\r\\n]"
        cell = f' *"(?:[^"]|"")*+"{other}*+|{other}*+'
        self._cells = re.compile(f"{re.escape(separator)}({cell})")
        self.record = re.compile(f"(?!\\Z)(?:{cell})(?:{re.escape(separator)}(?:{cell}))*+(?:\\r\\n|\\r|\\n|\\Z)")

    def split(self, line: str) -> tuple[str, list[str], str]:
        return "", self._cells.findall(self.separator + line), ""

    def read(self, cell: str) -> str:
        cell = cell.strip()
        return cell[1:-1].replace('""', '"') if len(cell) > 1 and cell[0] == cell[-1] == '"' else cell

    def write(self, value: str, like: str = "") -> str:
        value = f"'{value}" if _FORMULA.match(value) else value  # A spreadsheet would run it.
        quoted = like.strip().startswith('"') or any(mark in value for mark in (self.separator, '"', "\n", "\r"))
        return '"' + value.replace('"', '""') + '"' if quoted else value


@dataclass(eq=False)
class Row:
    written: str
    """With its line ending."""
    syntax: Markdown
    number: int = 0
    """Among the text's rows as they were parsed, from 1. 0 for a header and for a new row."""

    @property
    def cells(self) -> list[str]:
        return [self.syntax.read(cell) for cell in self.syntax.split(self.written.rstrip("\r\n"))[1]]

    def splice(self, start: int, end: int, values: Sequence[str]) -> None:
        """Put `values` in place of the cells from `start` up to `end`. A short row is filled up first."""
        line = self.written.rstrip("\r\n")
        before, cells, after = self.syntax.split(line)
        cells += [self.syntax.write("")] * (max(start, end) - len(cells))
        old = cells[start:end]
        cells[start:end] = [self.syntax.write(value, *old[place : place + 1]) for place, value in enumerate(values)]
        self.written = before + self.syntax.separator.join(cells) + after + self.written[len(line) :]


@dataclass(eq=False)
class Table:
    header: Row
    rule: Row | None
    """Markdown's line of dashes."""
    rows: list[Row]
    _ends_bare: bool = field(init=False)

    def __post_init__(self) -> None:
        self._ends_bare = not self.lines[-1].written.endswith(("\r", "\n"))

    @property
    def lines(self) -> list[Row]:
        return [self.header, *filter(None, [self.rule]), *self.rows]

    def new_row(self, values: Sequence[str]) -> Row:
        before, _, after = (syntax := self.header.syntax).split(self.header.written.rstrip("\r\n"))
        return Row(before + syntax.separator.join(map(syntax.write, values)) + after, syntax)

    def __str__(self) -> str:
        ending = self.header.written[len(self.header.written.rstrip("\r\n")) :] or "\n"
        text = "".join(
            row.written if row.written.endswith(("\r", "\n")) else row.written + ending for row in self.lines
        )
        return text.rstrip("\r\n") if self._ends_bare else text


Block = str | Table


def parse(text: str, name: str = "") -> list[Block]:
    """The text as its tables and the lines between them. Joined, the blocks are the text again."""
    if name and PurePath(name).suffix.lower() in (".csv", ".tsv") and text.strip():
        return _parse_csv(text)
    return list(_parse_lines(_LINE.findall(text), count(1)))


def tables_of(blocks: Sequence[Block]) -> list[Table]:
    return [block for block in blocks if isinstance(block, Table)]


def _parse_lines(lines: list[str], numbers: Iterator[int]) -> Iterator[Block]:
    place = 0
    while place < len(lines):
        line, end = lines[place], place + 1
        ruled = end < len(lines) and "|" in line and "|" in lines[end] and bool(_RULE.fullmatch(lines[end]))
        syntax = Markdown()
        if ruled or line.lstrip().startswith("|"):
            while end < len(lines) and ("|" in lines[end] if ruled else lines[end].lstrip().startswith("|")):
                end += 1
        elif "\t" in line.strip() and not line[0].isspace():
            syntax = _TABS
            while end < len(lines) and lines[end].count("\t") == line.count("\t"):
                end += 1
        if end - place < 2:
            yield line
        else:
            rows = [Row(each, syntax, next(numbers)) for each in lines[place + 1 + ruled : end]]
            yield Table(Row(line, syntax), Row(lines[place + 1], syntax) if ruled else None, rows)
        place = end


def _parse_csv(text: str) -> list[Block]:
    from turnkeeper.files.formats.delimited import delimiter_of

    syntax = Delimited(delimiter_of(text))
    records = syntax.record.findall(text)
    # A title above the column names fills fewer cells than they do.
    widths = [sum(map(bool, Row(record, syntax).cells)) for record in records[:_HEADER_WITHIN_ROWS]]
    top = next((place for place, width in enumerate(widths) if 2 * width > max(widths)), 0)
    end = len(records)
    while end > top + 1 and not records[end - 1].strip():
        end -= 1
    rows = [Row(record, syntax, number) for number, record in enumerate(records[top + 1 : end], 1)]
    return [*records[:top], Table(Row(records[top], syntax), None, rows), *records[end:]]


_TABS = Delimited("\t")
