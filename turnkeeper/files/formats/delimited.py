"""CSV and TSV files."""

import csv
import io
import re
from collections import Counter

from turnkeeper.files.formats.document import Document, Section
from turnkeeper.files.formats.tables import tables, to_row
from turnkeeper.files.formats.text import decode

# Least likely inside a cell first, since the first wins a tie.
_DELIMITERS = "\t;|,"
_EXCEL_HINT = re.compile(r'"?sep=(.)"?\n')
_DECIMAL_COMMA_COLUMN = re.compile(r"[^,\n]+(?:\n+-?[\d.]++(?:,\d++)?+)++\n*")
_SAMPLE_CHARS = 20_000


def read(data: bytes) -> Document:
    text = decode(data)
    delimiter, hint = delimiter_of(text), _EXCEL_HINT.match(text)
    text = text[hint.end() :] if hint else text
    records = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True, strict=True)
    try:
        rows = {number: row for number, cells in enumerate(records, 1) if (row := to_row(enumerate(cells)))}
    except csv.Error:  # A stray quote would swallow the rows after it. As plain lines, they keep their meaning.
        return Document((Section(text),))
    return Document(tuple(tables(rows)))


def delimiter_of(text: str) -> str:
    if hint := _EXCEL_HINT.match(text):
        return hint[1]
    if _DECIMAL_COMMA_COLUMN.fullmatch(text):
        return ";"
    return max(_DELIMITERS, key=lambda each: _even_rows(text[:_SAMPLE_CHARS], each))


def _even_rows(sample: str, delimiter: str) -> int:
    """How many rows the delimiter splits into the same number of cells."""
    widths = Counter(map(len, csv.reader(io.StringIO(sample, None), delimiter=delimiter, skipinitialspace=True)))
    return max((count for width, count in widths.items() if width > 1), default=0)
