"""A tool's line and schema must allow every call that the tool takes."""

from datetime import date
from typing import Any, Literal

import jsonschema
import pytest
from pydantic import BaseModel, Field

from turnkeeper import tool
from turnkeeper.guidance.schemas import arguments_schema, signature


class Part(BaseModel):
    name: str = Field(description="As on the box.")
    parts: list["Part"] = []


def build(
    day: date,
    note: str | None = None,
    *,
    part: Part,
    size: Literal["s", "l"] = "s",
    tags: dict[str, int] | None = None,
    extra: Any = None,
) -> str:
    """Build a
    thing."""


SPEC = tool(build).spec


def test_a_tool_is_one_line_with_the_required_parameters_first():
    line = signature(SPEC)
    assert line.startswith("build(day: date, part: {name: string (As on the box.), parts?: [")
    assert line.endswith('note?: string, size?: "s"|"l" = "s", tags?: object, extra?: any): Build a thing.')


@pytest.mark.parametrize(
    "more", [{}, {"note": "x", "size": "l"}, {"tags": {"a": 1}}, {"extra": 3}, {"extra": [{"a": None}]}, {"day": None}]
)
def test_the_schema_allows_every_valid_call_and_a_null(more):
    deep = {"name": "a"}
    for _ in range(6):
        deep = {"name": "b", "parts": [deep]}
    jsonschema.validate({"day": "2026-03-10", "part": deep} | more, arguments_schema(SPEC))


@pytest.mark.parametrize("wrong", [{"size": "xl"}, {"colour": "red"}, {"part": "a"}])
def test_the_schema_refuses_other_names_and_types(wrong):
    with pytest.raises(jsonschema.ValidationError):
        jsonschema.validate({"day": "2026-03-10", "part": {"name": "a"}} | wrong, arguments_schema(SPEC))


def test_the_schema_holds_no_reference():
    assert "$ref" not in str(arguments_schema(SPEC))
