"""Parsing a text and writing it out again changes nothing, and an edit changes only what it names."""

import csv
import io
import random

import pytest

from turnkeeper.files.edits import Edit, EditFailed, apply_edits
from turnkeeper.files.tables import parse

PLAN = (
    "Intro | with a pipe\r\n\r\n"
    "| Day     | Time  | Task |\r\n|:--|--:|---|\r\n"
    "| **Mon** | 9:00  | Plan \\| review |\r\n|Tue|14:00|Write|\r\n| Tue | 16:00 | Call |\r\n\r\nEnd."
)


def edited(text, *edits, name="plan.md"):
    return apply_edits(text, name, [Edit(**edit) for edit in edits])


@pytest.mark.parametrize("name", ["a.md", "a.csv"])
def test_any_text_is_written_out_as_it_was(name):
    dice = random.Random(19)
    pieces = ["|", "| ", "-", "---", ":", "\n", "\r\n", "\r", "\t", ",", ";", '"', "a", "周", " ", "\\", "\n|---|\n"]
    for _ in range(400):
        text = "".join(dice.choices(pieces, k=dice.randrange(40)))
        assert "".join(map(str, parse(text, name))) == text


@pytest.mark.parametrize(
    ("edit", "old", "new"),
    [
        ({"op": "set_cell", "row": "Tue | 14:00", "column": "task", "value": "a|b\nc"}, "|Write|", "|a\\|b<br>c|"),
        ({"op": "set_cell", "row": "mon", "column": "Day", "value": "Wed"}, "**Mon**", "**Wed**"),
        ({"op": "set_cell", "row": "Plan | review", "column": "Time", "value": "8"}, "| 9:00  |", "| 8     |"),
        ({"op": "set_cell", "row": "#3", "column": "Time", "value": ""}, "| 16:00 |", "|  |"),
        ({"op": "delete_row", "row": "Write"}, "|Tue|14:00|Write|\r\n", ""),
        ({"op": "add_row", "cells": ["Fri", "1", "x"]}, "Call |\r\n", "Call |\r\n| Fri | 1 | x |\r\n"),
        ({"op": "add_row", "cells": ["Su", "1", "x"], "after": "header"}, "---|\r\n", "---|\r\n| Su | 1 | x |\r\n"),
        ({"op": "rename_column", "column": "Task", "value": "Job"}, "| Task |", "| Job |"),
        ({"op": "replace", "old": "End.", "value": "Fin."}, "End.", "Fin."),
        ({"op": "replace_all", "old": "Tue", "value": "Thu"}, "Tue", "Thu"),
        (
            {"op": "move_row", "row": "Write", "after": "Call"},
            "|Tue|14:00|Write|\r\n| Tue | 16:00 | Call |",
            "| Tue | 16:00 | Call |\r\n|Tue|14:00|Write|",
        ),
    ],
)
def test_an_edit_changes_only_what_it_names(edit, old, new):
    assert edited(PLAN, edit) == PLAN.replace(old, new)


def test_a_column_can_be_added_and_deleted_again():
    wider = edited(PLAN, {"op": "add_column", "column": "Who", "after": "Day", "cells": ["A", "B", "C"]})
    assert "| Day     | Who | Time  |" in wider and "|Tue| B |14:00|" in wider and "|:--| --- |--:|" in wider
    assert edited(wider, {"op": "delete_column", "column": "who"}) == PLAN


def test_rows_sort_by_the_numbers_in_them():
    table = "| n |\n|---|\n| 10:00 |\n| -2 |\n| 1,200 |\n| 9:30 |"
    ascending = "| n |\n|---|\n| -2 |\n| 9:30 |\n| 10:00 |\n| 1,200 |"
    assert edited(table, {"op": "sort_rows", "column": "n"}) == ascending


def test_the_edits_of_one_call_name_rows_as_they_stood_so_two_can_be_swapped():
    table = "| Who | Job |\n|---|---|\n| A | x |\n| B | y |"
    swap = [{"op": "set_cell", "row": row, "column": "Who", "value": value} for row, value in ("AB", "BA")]
    assert edited(table, *swap) == "| Who | Job |\n|---|---|\n| B | x |\n| A | y |"


@pytest.mark.parametrize(
    ("edit", "told"),
    [
        ({"op": "delete_row", "row": "Tue"}, "2 rows match"),
        ({"op": "delete_row", "row": "Sun"}, "No row matches"),
        ({"op": "delete_row", "row": "4:00"}, "No row matches"),
        ({"op": "set_cell", "row": "Mon", "column": "Place", "value": "x"}, "Day | Time | Task"),
        ({"op": "set_cell", "row": "Mon", "column": "Task"}, "needs value"),
        ({"op": "add_row", "cells": ["Fri"]}, "one value for each column"),
        ({"op": "replace", "old": "Tue", "value": "x"}, "2 places"),
        ({"op": "replace", "old": "Sunday", "value": "x"}, "does not hold"),
    ],
)
def test_an_edit_that_matches_nothing_or_too_much_says_so(edit, told):
    with pytest.raises(EditFailed) as failure:
        edited(PLAN, edit)
    assert told in str(failure.value)


def test_a_csv_keeps_its_title_separator_and_quotes_and_gets_no_formula():
    sheet = 'Stock;;\r\nItem;Note;Price\r\n"Tea";"two\r\nlines; long";1,50\r\nRice;;2,10\r\nOil;old;3\r\n\r\n'
    after = edited(
        sheet,
        {"op": "set_cell", "row": "Rice", "column": "Note", "value": '=A1;"x"'},
        {"op": "set_cell", "row": "Oil", "column": "Price", "value": "-4"},
        name="stock.csv",
    )
    assert after == sheet.replace("Rice;;", 'Rice;"\'=A1;""x""";').replace("old;3", "old;-4")
    assert list(csv.reader(io.StringIO(after), delimiter=";"))[3] == ["Rice", '\'=A1;"x"', "2,10"]


def test_with_several_tables_a_row_or_a_column_says_which_is_meant():
    text = "| A | B |\n|-|-|\n| 1 | 2 |\n\n| A | C |\n|-|-|\n| 3 | 4 |\n"
    assert edited(text, {"op": "set_cell", "row": "3", "column": "A", "value": "5"}) == text.replace("3", "5")
    assert edited(text, {"op": "rename_column", "column": "C", "value": "D"}) == text.replace("C", "D")
    with pytest.raises(EditFailed, match="2 tables"):
        edited(text, {"op": "delete_column", "column": "A"})
