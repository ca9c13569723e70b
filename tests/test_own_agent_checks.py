"""`eval` and `doctor` on the user's own agent."""

import re
import sys
from pathlib import Path

import pytest

from support.model_server import calls
from turnkeeper.cli import main

APP = '''
from pathlib import Path
from turnkeeper import Agent, tool

@tool(approval=True)
def refund(order: str) -> str:
    """Refund an order."""
    Path("ran").touch()
    return "Refunded 40."

def agent():
    return Agent(tools=[refund], system_prompt=lambda ctx: f"You run {ctx.deps}.", deps="Ada's shop", temperature=0.3)
'''
FILE = """
system_prompt: Not this one.
tools: [{name: refund, results: [{result: Canned 7.}]}]
scenarios: [{name: one, turns: [{user: Refund A1., calls: [{name: refund, args: {order: A1}}]}]}]
"""
OWN = ["--agent", "store.py:agent"]


@pytest.fixture(autouse=True)
def app(monkeypatch, isolated):
    Path("store.py").write_text(APP)
    Path("checks.yaml").write_text(FILE)
    monkeypatch.setattr(sys, "path", list(sys.path))


def offered(body):
    return {each["function"]["name"]: each["function"]["description"] for each in body["tools"]}


def test_eval_uses_the_agents_prompt_tools_and_settings_and_runs_nothing(model_server, make_agent):
    model_server.script = [calls("refund", order="A1")]
    assert main(["eval", "checks.yaml", *OWN]) == 0
    last = model_server.requests[-1]
    assert [last["messages"][index]["content"] for index in (0, -1)] == ["You run Ada's shop.", "Canned 7."]
    assert (offered(last), last["temperature"]) == ({"refund": "Refund an order."}, 0.3)
    assert not Path("ran").exists()
    assert make_agent().sessions.list() == []


def test_eval_names_a_tool_that_the_agent_lacks_and_needs_a_file(model_server, capsys):
    Path("checks.yaml").write_text(FILE.replace("refund", "repay"))
    assert main(["eval", "checks.yaml", *OWN]) == 1
    assert "the agent's tools are: refund" in capsys.readouterr().err
    assert main(["eval", *OWN]) == 2


def test_an_exported_scenario_passes_with_and_without_the_agent(model_server, monkeypatch):
    model_server.default = lambda body: (
        "Done." if body["messages"][-1]["role"] == "tool" else calls("refund", order="A")
    )
    monkeypatch.setattr(sys, "stdin", None)
    assert main(["ask", "Refund A.", "-s", "s1", *OWN]) == 3
    assert main(["resume", "s1", "--edit", '{"order": "B"}', *OWN]) == 0
    Path("ran").unlink()
    assert main(["sessions", "export", "--scenario", "-o", "saved.yaml", *OWN]) == 0
    assert main(["eval", "saved.yaml"]) == main(["eval", "saved.yaml", *OWN]) == 0
    assert not Path("ran").exists()


def test_doctor_plays_both_ways_under_the_agents_prompt_and_runs_none_of_its_tools(model_server, capsys):
    def reply(body):
        is_order = "run refund" in str(body["messages"][-1]["content"]) and body.get("tools")
        return calls("refund", order="A1042") if is_order else "Fine."

    model_server.default = reply
    assert main(["doctor", *OWN]) == 1
    out = capsys.readouterr().out
    assert re.search(r'right +guidance off 9/9 .*Please run refund now, with order "A1042"', out)
    assert re.findall(r"playing guidance (\w+)", out) == ["off", "on"]
    assert model_server.requests[0]["messages"][0]["content"] == "You run Ada's shop."
    assert offered(model_server.requests[0]).keys() == {"refund", "get_weather", "book_table"}
    assert not Path("ran").exists()
