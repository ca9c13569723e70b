from typing import Literal

import pytest

from support.guided import notes, proposal, ran


def get_forecast(city: str, include_wind: bool = False, unit: Literal["celsius", "fahrenheit"] | None = None) -> str:
    """Get the forecast for a city."""
    return "Sunny"


def get_distance(start: str, end: str) -> str:
    """Get the distance between two cities."""
    return "Sunny all the way"


def delete_forecast(city: str, force: bool = False) -> str:
    """Delete a forecast."""
    return "Deleted."


def play(guided, message, name, **args):
    tools = [get_forecast, get_distance, delete_forecast]
    return guided(proposal(name, **args), *["Sunny."] * 3, tools=tools).send(message)


@pytest.mark.parametrize(
    ("message", "added"),
    [
        ("Forecast for Paris, with the wind", {"include_wind": True}),
        ("Paris forecast in Fahrenheit, and how about winds?", {"include_wind": True, "unit": "fahrenheit"}),
        ("Forecast No. 2 for Paris, with the wind", {"include_wind": True}),
        ("Forecast for Paris", {}),
        ("Forecast for Paris, no wind", {}),
        ("Forecast for Paris without wind", {}),
        ("Forecast for Paris, I don’t care about wind", {}),
        ("Forecast for Paris in Celsius or Fahrenheit", {}),
    ],
)
def test_an_option_that_the_message_names_is_added(guided, message, added):
    turn = play(guided, message, "get_forecast", city="Paris")
    assert ran(turn) == [("get_forecast", {"city": "Paris"} | added)]
    assert ("options that the message names" in notes(turn)) == bool(added)


@pytest.mark.parametrize(
    ("message", "name", "args"),
    [
        ("Forecast for Paris, with the wind", "get_forecast", {"city": "Paris", "include_wind": False}),
        ("Forecast for Wind River", "get_forecast", {"city": "Wind River"}),
        ("Forecast for Trinidad and Tobago", "get_forecast", {"city": "Trinidad and Tobago"}),
        ("Forecast for Paris, Texas", "get_forecast", {"city": "Paris"}),
        ("Forecast for Paris, and Jo wants it soon", "get_forecast", {"city": "Paris"}),
        ("Distance between Paris and Oslo?", "get_distance", {"start": "Paris", "end": "Oslo"}),
        ("Delete the forecast for Paris and Oslo, by force", "delete_forecast", {"city": "Paris"}),
    ],
)
def test_a_call_is_otherwise_left_as_the_model_wrote_it(guided, message, name, args):
    assert ran(play(guided, message, name, **args)) == [(name, args)]


@pytest.mark.parametrize(
    ("message", "cities"),
    [
        ("What's the forecast in Paris and Oslo?", ["Paris", "Oslo"]),
        ("Forecast for Paris, New York, and Oslo today", ["Paris", "New York", "Oslo"]),
    ],
)
def test_each_name_of_a_list_gets_its_call(guided, message, cities):
    turn = play(guided, message, "get_forecast", city="Paris")
    assert ran(turn) == [("get_forecast", {"city": city}) for city in cities]


def test_a_call_that_was_completed_does_not_run_again_as_first_written(guided):
    bare = proposal("get_forecast", city="Paris")
    agent = guided(bare, bare, "Sunny.", tools=[get_forecast, get_distance])
    turn = agent.send("Forecast for Paris with the wind, then the distance")
    assert ran(turn) == [("get_forecast", {"city": "Paris", "include_wind": True})]
    assert "already made" in notes(turn)
