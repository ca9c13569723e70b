"""Hints as people write them. Here all are strings, which only the module's names resolve."""

from __future__ import annotations

import decimal
from datetime import date
from enum import Enum
from typing import TYPE_CHECKING, Annotated, NotRequired, TypedDict

import pytest
from langchain_core.tools import tool as langchain_tool
from pydantic import BaseModel, ConfigDict, Field, field_validator

from turnkeeper import ConfigError, tool
from turnkeeper.testing import RawCall, call

if TYPE_CHECKING:
    from decimal import Decimal


class Part(TypedDict):
    name: str
    parts: NotRequired[list[Part]]


class Order(TypedDict, total=False):
    main: Annotated[Part | None, "What is ordered."]


def test_a_typed_dict_is_described_and_checked(make_agent):
    def place(orders: list[Order]) -> Part:
        return orders[0]["main"]["parts"][0]

    good, bad = ([{"main": {"name": "lamp", "parts": [inner]}}, {}] for inner in ({"name": "bulb"}, {}))
    agent = make_agent(call("place", orders=bad), call("place", orders=good), "Ok.", tools=[place])
    refused, made = agent.send("Order").calls
    assert (refused.status, made.status, made.result) == ("invalid", "ok", '{"name":"bulb"}')
    assert tool(place).spec.parameters["$defs"]["Part"]["required"] == ["name"]


def test_a_return_type_unknown_at_run_time_goes_unchecked(make_agent):
    def price(item: str) -> list[Decimal]:
        return [30]

    assert make_agent(call("price", item="lamp"), "30", tools=[price]).send("Lamp?").calls[0].result == "[30]"


def test_a_parameter_whose_type_is_unknown_at_run_time_is_named(make_agent):
    def pay(to: str, amount: Decimal) -> None: ...

    with pytest.raises(ConfigError, match=r"parameter amount of the tool pay.*TYPE_CHECKING"):
        make_agent(tools=[pay])


@pytest.mark.parametrize(("given", "result"), [({"numbers": [1, 2]}, "30 kg"), ({}, "0 kg")])
def test_star_args_is_a_list(make_agent, given, result):
    def total(scale: int = 10, *numbers: int, unit: str) -> str:
        return f"{scale * sum(numbers)} {unit}"

    assert make_agent(call("total", unit="kg", **given), "Ok.", tools=[total]).send("Add").calls[0].result == result


def test_star_star_kwargs_gets_a_warning(make_agent, caplog):
    def find(query: str, **filters: str) -> None: ...

    make_agent(tools=[find])
    assert "**filters of the tool find" in caplog.text


class Room(Enum):
    DOUBLE = "double"


class Stay(BaseModel):
    model_config = ConfigDict(strict=True)
    day: date
    room: Room
    guests: tuple[str, int]
    cents: int

    @field_validator("cents")
    @classmethod
    def from_euros(cls, euros):
        return euros * 100


def book(stay: Stay) -> str:
    """Book a night."""
    return f"{stay.day:%d %B} {stay.room.name} {stay.guests} {stay.cents}"


@langchain_tool(args_schema=Stay)
def book_flat(day, room, guests, cents):
    """Book a night."""
    return f"{day:%d %B} {room.name} {guests} {cents}"


@pytest.mark.parametrize("booking", [book, langchain_tool(book), book_flat], ids=["function", "nested", "flat"])
def test_a_strict_model_takes_json_and_its_validators_apply_once(make_agent, booking):
    stay = {"day": "2026-06-09", "room": "double", "guests": ["Ann", 2], "cents": 3}
    given = [each if booking is book_flat else {"stay": each} for each in (stay | {"day": "2026-06-31"}, stay)]
    agent = make_agent(*(call(tool(booking).name, **args) for args in given), "Ok.", tools=[booking])
    refused, made = agent.send("Book").calls
    assert (refused.status, made.result) == ("invalid", "09 June DOUBLE ('Ann', 2) 300")


class Line(BaseModel):
    price: decimal.Decimal = Field(gt=0)


def charge(amount: decimal.Decimal | None, lines: list[Line], rate: float) -> str:
    """Charge a card."""
    return f"{amount} {lines[0].price} {rate}"


@pytest.mark.parametrize("charging", [charge, langchain_tool(charge)], ids=["function", "langchain"])
@pytest.mark.parametrize("digits", ["12345678901234567.89", "0.123456789012345678", "10.50", "7", '"19.90"'])
def test_a_decimal_keeps_every_digit_through_an_approval(make_agent, charging, digits):
    arguments = f'{{"amount": {digits}, "lines": [{{"price": {digits}}}], "rate": 0.5}}'
    agent = make_agent(RawCall("charge", arguments), "Ok.", tools=[tool(charging, approval=True)])
    agent.send("Charge", session_id="s")
    (made,) = agent.resume("s", decisions=[{"type": "approve"}]).calls
    assert made.result == f"{digits} {digits} 0.5".replace('"', "")


@pytest.mark.parametrize(
    ("parameters", "rest"),
    [
        (
            "Args:\n    number: The account,\n        in full.\n\n",
            "Returns:\n    Cents.\n\nNote:\n    Ask.\n\nBe kind.",
        ),
        ("Args:\n    number (int): The account,\n        in full.\n\n", "Examples:\n    >>> close(1)\n    5"),
        ("Parameters\n----------\nnumber : int\n    The account,\n    in full.\n\n", "Notes\n-----\nAsk first."),
        ("Parameters\n----------\nnumber : int\n    The account,\n    in full.\n\n", "Read the number back."),
        (":param number: The account,\n    in full.\n:type number: int\n", ":returns: Cents.\n\n.. note:: Ask."),
        ("@param number: The account,\n    in full.\n", "@return: Cents."),
    ],
)
def test_the_model_gets_every_part_of_a_docstring_once(make_agent, parameters, rest):
    def close(number: int) -> int: ...

    close.__doc__ = f"Close an account.\n\n{parameters}{rest}"
    agent = make_agent("Hi.", tools=[close])
    agent.send("Hi")
    (spec,) = agent.script.requests[0].tools
    assert spec.description == f"Close an account.\n\n{rest}"
    assert spec.parameters["properties"]["number"]["description"].split() == ["The", "account,", "in", "full."]
