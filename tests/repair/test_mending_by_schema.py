from enum import Enum
from typing import Literal

import pytest
from pydantic import BaseModel, Field

from support.replies import read
from turnkeeper.testing import RawCall, RawReply, call


class Size(Enum):
    SMALL = "small"
    LARGE = "large"


class Item(BaseModel):
    count: int
    size: Size = Size.SMALL
    parts: list["Item"] = []


class Card(BaseModel):
    kind: Literal["card"]
    number: str


class Cash(BaseModel):
    kind: Literal["cash"]
    number: int


class Order(BaseModel):
    item: Item | None = None
    note: str | None = None
    key: int | str = 0
    pay: Card | Cash | None = Field(None, discriminator="kind")
    point: tuple[float, bool] = (0, False)
    stock: dict[str, int] = {}


class Person(BaseModel):
    name: str
    age: int


ORDER = Order.model_json_schema()
ANN = '{"name": "Ann", "age": 3}'


def spec(**properties):
    return {"type": "object", "properties": properties}


def mend(args, schema):
    """The arguments that the tool got, the repairs, and why the call did not run."""
    outcome = read(call("t", **args), {"t": schema})
    [(_, mended, fault)] = outcome.made
    return mended, outcome.repairs, fault


@pytest.mark.parametrize(
    ("given", "mended"),
    [
        ({"item": {"count": "2", "size": "Large"}}, {"item": {"count": 2, "size": "large"}}),
        ({"item": '{"count": 2, "size": null}'}, {"item": {"count": 2}}),
        ({"item": {"count": 1, "parts": [{"count": "3"}]}}, {"item": {"count": 1, "parts": [{"count": 3}]}}),
        ({"note": {"城": [1]}}, {"note": '{"城": [1]}'}),
        ({"pay": {"kind": "card", "number": 4}}, {"pay": {"kind": "card", "number": "4"}}),
        ({"point": ["1.5", "True"]}, {"point": [1.5, True]}),
        ({"stock": {"a": "1"}}, {"stock": {"a": 1}}),
        ({"arguments": {"note": "x"}}, {"note": "x"}),
        ({"item": {"Count": 1}}, {"item": {"count": 1}}),
    ],
)
def test_values_are_converted_as_the_schema_directs(given, mended):
    args, repairs, fault = mend(given, ORDER)
    assert (args, fault) == (mended, "")
    assert repairs


@pytest.mark.parametrize("args", [{}, {"note": None}, {"note": "null"}, {"key": "007"}, {"extra": 1}])
def test_valid_arguments_are_left_alone(args):
    assert mend(args, ORDER) == (args, [], "")


def test_a_declared_parameter_is_never_an_envelope():
    args = {"input": {"input": 1}}
    assert mend(args, spec(input={"type": "object"})) == (args, [], "")


def test_a_fault_names_the_place_and_the_choices():
    fault = mend({"item": {"count": 1, "size": "huge"}}, ORDER)[2]
    assert '"item.size" must be "small" or "large"' in fault
    assert "huge" not in fault


def test_python_type_names_in_a_schema_are_understood():
    tool = spec(x={"type": "float"}, y={"type": "tuple", "items": {"type": "int"}}, z={"type": "any"})
    assert mend({"x": "1.5", "y": ["2"], "z": "3"}, tool)[::2] == (
        {"x": 1.5, "y": [2], "z": "3"},
        "",
    )


def test_a_reference_to_another_document_is_not_followed(tmp_path):
    other = tmp_path / "other.json"
    other.write_text('{"type": "string"}')
    assert mend({"x": 1}, spec(x={"$ref": other.as_uri()})) == ({"x": 1}, [], "")


def test_a_circular_schema_is_a_fault():
    assert "cannot be checked" in mend({"x": 1}, spec(x={"$ref": "#/properties/x"}))[2]


def test_the_shape_marks_optional_parameters():
    assert '{"days": <integer> (optional)}' in mend({"days": "few"}, spec(days={"type": "integer"}))[2]


@pytest.mark.parametrize(
    "reply",
    [
        RawReply(ANN),
        RawReply(f"Here:\n```json\n{ANN}\n```\nDone."),
        RawReply('<think>{"name": "Bo", "age": 1}</think>{"name": "Ann", "age": "3",}'),
        RawReply(f'<tool_call>{{"name": "person", "arguments": {ANN}}}</tool_call>'),
        RawReply(f'{{"name": "person", "arguments": {ANN}}}'),
        RawReply(f'{{"person": {ANN}}}'),
        RawReply(calls=(RawCall("person", ANN),)),
    ],
)
def test_an_object_is_read_from_text_or_a_call(make_agent, reply):
    assert make_agent("Ann is 3.", reply).send("Who?", output=Person).output == Person(name="Ann", age=3)


@pytest.mark.parametrize(
    "reply",
    [
        *(RawReply(text) for text in ("Ann is 3.", ANN[:-1], ANN + ANN.replace("3", "4"), '{"name": "Ann"}')),
        RawReply('{"name": ["Ann"], "age": 3}'),
        RawReply(ANN, finish_reason="length"),
    ],
)
def test_an_unusable_object_gets_a_fault_worded_for_an_object(make_agent, reply):
    agent = make_agent("Ann is 3.", reply, ANN)
    assert agent.send("Who?", output=Person).output.age == 3
    fault = agent.script.requests[-1].messages[-1].content.splitlines()[-1]
    assert "one JSON object of the form" in fault
    assert "call" not in fault.lower()
