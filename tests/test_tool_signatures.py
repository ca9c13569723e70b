"""Hints as people write them. Here all are strings, which only the module's names resolve."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated, NotRequired, TypedDict

import pytest

from turnkeeper import ConfigError, tool
from turnkeeper.testing import call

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
