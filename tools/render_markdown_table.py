import re

from turnkeeper.calls.tool import tool

# Only what Markdown could act on: a model copies the table, and `user\_id` would cost it tokens and accuracy.
_MARKUP = re.compile(r"[\\|`*~\[]|(?<![^\W_])_|_(?![^\W_])|<(?=\S)|&(?=#?\w+;)")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@tool(idempotent=True)
def render_markdown_table(headers: list[str], rows: list[list[str]]) -> str:
    """Make a table to put in your reply.

    Args:
        headers: Column names.
        rows: One list per row, one cell per column.
    """
    from rich.cells import cell_len

    if not headers:
        raise ValueError("headers is empty. Give one name for each column.")
    for number, row in enumerate(rows, 1):
        if len(row) < len(headers) or any(str(cell).strip() for cell in row[len(headers) :]):
            raise ValueError(
                f"Row {number} has {len(row)} cells, but there are {len(headers)} headers. "
                'Give each row one cell for each header, with "" for an empty cell.'
            )
    cells = [[_escaped(str(cell)) for cell in row[: len(headers)]] for row in (headers, *rows)]
    if len(set(headers)) > 1 and cells[1:2] == cells[:1]:  # Small models repeat the headers as the first row.
        del cells[1]
    widths = [max(3, *map(cell_len, column)) for column in zip(*cells, strict=True)]
    cells.insert(1, ["-" * width for width in widths])
    padded = ([cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=True)] for row in cells)
    return "\n".join(f"| {' | '.join(row)} |" for row in padded)


def _escaped(cell: str) -> str:
    lines = cell.strip().replace("\t", " ").splitlines()
    return "<br>".join(_MARKUP.sub(r"\\\g<0>", _CONTROL.sub("\ufffd", line)) for line in lines)
