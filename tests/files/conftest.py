import pytest

from turnkeeper.testing import call

PLAN = """| Day | Time | Task |
| --- | --- | --- |
| Monday | 09:00 | Plan the sprint |
| Wednesday | 10:00 | Team meeting |
| Friday | 11:00 | Call the supplier |"""
DRAFT = "Dear Ms Okafor,\n\nOur engineer will visit on Tuesday. Please clear the cupboard.\n\nSam"


@pytest.fixture
def plan():
    return PLAN


@pytest.fixture
def draft():
    return DRAFT


@pytest.fixture
def edit():
    """`edit(op=..., ...)`: a scripted call with that one edit."""
    return lambda file="", **named: call("edit_session_file", edits=[named], **({"file": file} if file else {}))


@pytest.fixture
def reading(edit):
    return edit(op="set_cell", row="Wednesday", column="Task", value="Reading")
