"""Cached tokens, cost, and tokens that no server counted."""

import pytest

from support import wire_formats
from support.browser import Stalling
from support.model_server import Reply, calls
from turnkeeper import ModelError, Usage
from turnkeeper.cli import main
from turnkeeper.testing import RawReply, call

COUNTED = {"prompt_tokens": 1000, "completion_tokens": 100, "prompt_tokens_details": {"cached_tokens": 400}}
GPT_4O = (600 * 2.5 + 400 * 1.25 + 100 * 10) / 10**6


@pytest.fixture
def reporting(model_server, monkeypatch):
    """`reporting(usage)` sets what the mock sends as each Chat Completions reply's usage."""
    (chat,) = (each for each in vars(wire_formats).values() if isinstance(each, type) and "usage" in vars(each))
    return lambda usage: monkeypatch.setattr(chat, "usage", lambda *_: {"usage": usage} if usage else {})


def look() -> str:
    """Look."""
    return "Nothing."


def take(agent, stream):
    return list(agent.stream("Hello", session_id="s"))[-1] if stream else agent.send("Hello", session_id="s")


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    ("model", "charged", "cost"),
    [("gpt-4o", None, GPT_4O), ("gpt-4o", 0.5, 0.5), ("gpt-4o", 0, 0), ("gpt-4o", "?", GPT_4O), ("mock", None, None)],
)
def test_the_cost_is_the_providers_figure_or_else_the_list_price(make_agent, reporting, stream, model, charged, cost):
    reporting(COUNTED | {"cost": charged})
    agent = make_agent(model=f"openai/{model}")
    usage = take(agent, stream).usage
    assert usage == agent.sessions.usage() == Usage(1000, 100, 1, 400, pytest.approx(cost))


@pytest.mark.parametrize("stream", [False, True])
def test_a_server_that_counts_nothing_does_not_escape_the_budget(make_agent, model_server, reporting, db, stream):
    reporting(None)
    model_server.default = calls("look")
    agent = make_agent(model="openai/gpt-4o", tools=[look], max_turn_tokens=100)
    turn = take(agent, stream)
    assert (turn.status, turn.usage.requests, turn.usage.estimated) == ("stopped", 1, True)
    assert turn.usage.output_tokens and turn.usage.cost and turn.usage == agent.sessions.usage()


def test_a_stream_that_breaks_is_counted_and_a_refused_request_is_not(make_agent, model_server):
    model_server.script += [Reply("Down.", status=400), Reply("Once upon a time " * 20, finish=None)]
    agent = make_agent(model="openai/mock", retries=0)
    with pytest.raises(ModelError):
        take(agent, stream=True)
    assert agent.sessions.usage().input_tokens == 0
    with pytest.raises(ModelError):
        list(agent.stream_resume("s"))
    assert agent.sessions.usage().estimated and 60 < agent.sessions.usage().output_tokens < 120


def test_a_stream_that_the_caller_closes_is_counted(make_agent):
    agent = make_agent(model=Stalling())
    events = agent.stream("A story, please.", session_id="s")
    next(events)
    events.close()
    usage = agent.sessions.usage()
    assert usage.estimated and usage.input_tokens > usage.output_tokens > 0


def test_a_sub_agents_cost_is_added_and_survives_an_export(make_agent):
    priced = RawReply("Done.", input_tokens=10, extra={"cost": 0.25, "cached_tokens": 4})
    clerk = make_agent(priced).as_tool(name="clerk", description="Works.")
    agent = make_agent(call("clerk", message="Go."), priced, tools=[clerk])
    assert agent.send("Go.", session_id="s").usage == Usage(20, 0, 3, 8, 0.5)
    export = agent.sessions.export("s")
    agent.sessions.load(export, session_id="copy")
    assert (export["version"], agent.sessions.turn("copy").usage) == (3, Usage(20, 0, 3, 8, 0.5))


def test_the_terminal_shows_them(make_agent, reporting, capsys):
    reporting(COUNTED)
    take(make_agent(model="openai/gpt-4o"), stream=False)
    assert main(["trace", "s"]) == 0
    assert "1,000 tokens in (400 cached), 100 out · $0.0030" in capsys.readouterr().out
