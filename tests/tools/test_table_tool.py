import random

import pytest
from markdown_it import MarkdownIt
from rich.cells import cell_len

from turnkeeper.tools import render_markdown_table

PIECES = [*"|\\*_`~[]()<>&#!;a1 周，😀", "e\u0301", "\n", "<br>", "&amp;", "**", "<b>", "<http://a.b>", "![x](y)"]


def cells_as_shown(table):
    tokens = MarkdownIt("commonmark").enable(["table", "strikethrough"]).parse(table)
    cells = [token.children for token in tokens if token.type == "inline"]
    assert all(part.type == "text" or part.content == "<br>" for cell in cells for part in cell)
    return ["".join(part.content if part.type == "text" else "\n" for part in cell) for cell in cells]


def test_any_text_stays_text_and_lines_up():
    chance = random.Random(0)
    for _ in range(300):
        cells = ["".join(chance.choices(PIECES, k=chance.randrange(7))).strip() for _ in range(6)]
        table = render_markdown_table(cells[:2], [cells[2:4], cells[4:]])
        assert cells_as_shown(table) == cells
        assert len({cell_len(line) for line in table.splitlines()}) == 1


def test_plain_cells_are_left_alone(run_tool):
    result = run_tool(render_markdown_table, {"headers": ["Day", "Plan"], "rows": [["周三", "R&D < 5 a_b"], ["x", 2]]})
    assert result.result.splitlines() == [
        "| Day  | Plan        |",
        "| ---- | ----------- |",
        "| 周三 | R&D < 5 a_b |",
        "| x    | 2           |",
    ]


def test_repeated_headers_and_spare_empty_cells_are_dropped():
    table = render_markdown_table(["a", "b"], [["a", "b"], ["1", "2", ""]])
    assert cells_as_shown(table) == ["a", "b", "1", "2"]


def test_terminal_escapes_are_disarmed():
    assert "\x1b" not in render_markdown_table(["a"], [["\x1b[2J"]])


@pytest.mark.parametrize(
    ("headers", "rows", "cause"),
    [
        (["a", "b"], [["1", "2"], ["3"]], "Row 2 has 1 cells, but there are 2 headers"),
        (["a"], [["1", "2"]], "Row 1 has 2 cells"),
        ([], [], "headers is empty"),
    ],
)
def test_a_misshapen_table_is_explained(run_tool, headers, rows, cause):
    result = run_tool(render_markdown_table, {"headers": headers, "rows": rows})
    assert result.status == "error" and cause in result.result
