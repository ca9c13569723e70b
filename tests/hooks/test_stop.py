"""`Stop` ends the turn with a valid history, wherever it is raised."""

import pytest
from pydantic import BaseModel

from support.guards import CARD, assert_nowhere, hook, raising
from turnkeeper import HookError, Stop, TextDelta, tool
from turnkeeper.nodes import tools as tools_node
from turnkeeper.testing import call

THREAD = {"configurable": {"thread_id": "s"}}
NO = Stop("I cannot help with that.")


@pytest.fixture
def ran():
    return []


@pytest.fixture
def tools(ran):
    def act() -> str:
        ran.append("act")
        return "Done."

    def refuse() -> str:
        ran.append("refuse")
        raise NO

    return [act, refuse, tool(act, name="ask", approval=True)]


def assert_goes_on(make_agent):
    """After a restart, and from an export."""
    agent = make_agent("Next.")
    assert (agent.sessions.get("s").status, agent.resume("s").reply) == ("stopped", NO.reply)
    assert agent.sessions.load(agent.sessions.export("s"), session_id="copy").status == "stopped"
    assert agent.send("Another thing.", session_id="s").status == "answered"
    messages = [message for message in agent.script.requests[0].messages if message.role != "system"]
    assert [c.id for m in messages for c in m.calls] == [m.call_id for m in messages if m.role == "tool"]
    assert [m.role for m in messages if m.role != "tool" and not m.calls] == ["user", "assistant", "user"]


@pytest.mark.parametrize("directly", [False, True])
@pytest.mark.parametrize(
    ("point", "requests", "statuses"),
    [
        ("on_message", 0, []),
        ("on_request", 0, []),
        ("on_call", 1, ["rejected", "rejected"]),
        ("on_result", 1, ["ok", "rejected"]),
        ("on_reply", 2, ["ok", "ok"]),
    ],
)
def test_any_hook_can_stop_the_turn(make_agent, tools, ran, directly, point, requests, statuses):
    agent = make_agent([call("act"), call("act")], "Raw.", tools=tools, hooks=[hook(**{point: raising(NO)})])
    if directly:
        parts = agent.graph.stream({"messages": ["Go."]}, THREAD, stream_mode="messages")
        shown = [message.text for message, _ in parts if message.type == "ai"]
    else:
        shown = [event.text for event in agent.stream("Go.", session_id="s") if isinstance(event, TextDelta)]
    assert "".join(shown) == NO.reply
    assert [made.status for made in agent.resume("s").calls] == statuses
    assert (len(agent.script.requests), len(ran)) == (requests, statuses.count("ok"))
    assert_goes_on(make_agent)


def test_a_tool_stops_the_calls_after_it(make_agent, tools, ran):
    turn = make_agent([call("refuse"), call("act")], tools=tools).send("Go.", session_id="s")
    assert (turn.status, ran, [made.status for made in turn.calls]) == ("stopped", ["refuse"], ["error", "rejected"])
    assert_goes_on(make_agent)


def test_a_tools_stop_outlives_a_crash(make_agent, tools, ran, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setitem(tools_node.__globals__, "stopped", raising(KeyboardInterrupt()))
        make_agent(call("refuse"), tools=tools).send("Go.", session_id="s")
    assert (make_agent(tools=tools).resume("s").reply, ran) == (NO.reply, ["refuse"])


def test_a_stopped_message_is_not_kept(make_agent):
    agent = make_agent("Fine.", hooks=[hook(on_message=lambda text, ctx: raising(NO)() if CARD in text else None)])
    turn = agent.send(CARD, session_id="s", request_id="r")
    assert agent.send(CARD, session_id="s", request_id="r") == turn
    assert agent.send("Hello.", session_id="s").number == 2
    assert_nowhere(agent)


def test_a_decisions_message_can_stop_the_turn(make_agent, tools, ran):
    guard = hook(on_message=lambda text, ctx: raising(NO)() if CARD in text else None)
    agent = make_agent(call("ask"), tools=tools, hooks=[guard])
    agent.send("Go.", session_id="s")
    assert agent.resume("s", decisions=[{"type": "reject", "message": CARD}]).pending == ran == []
    assert_nowhere(agent)
    assert_goes_on(make_agent)


@pytest.mark.parametrize("allowed", [0, 1])
def test_a_stopped_turn_has_no_output(make_agent, allowed):
    class Found(BaseModel):
        count: int

    guard = hook(on_request=lambda usage, ctx: raising(NO)() if usage.requests >= allowed else None)
    turn = make_agent("Three.", hooks=[guard]).send("Count.", session_id="s", output=Found)
    assert (turn.status, turn.output) == ("stopped", None)
    assert_goes_on(make_agent)


def test_a_call_whose_result_hook_failed_is_not_repeated(make_agent, tools, ran):
    with pytest.raises(HookError):
        make_agent(call("act"), tools=tools, hooks=[hook(on_result=raising(OSError()))]).send("Go.", session_id="s")
    turn = make_agent("Fine.", tools=tools).resume("s")
    assert (ran, turn.reply) == (["act"], "Fine.")
    assert "withheld" in turn.calls[0].result
