"""More tools than fit the context."""

import pytest

from turnkeeper import tool
from turnkeeper.calls.selection import LOADER
from turnkeeper.calls.signature import Signature
from turnkeeper.memory.tokens import message_tokens, tool_tokens
from turnkeeper.testing import call

THINGS = ["branch", "comment", "gist", "issue", "label", "milestone", "release", "review", "team", "workflow"]
FIELDS = {
    f"field_{n}": {"type": "string", "description": "Narrows the request down, as the API says."} for n in range(6)
}
TOOLS = [
    tool(
        Signature(name, f"{verb} a {thing} in a repository.", {"type": "object", "properties": FIELDS}, lambda *_: "ok")
    )
    for thing in THINGS
    for verb in ("create", "delete", "read", "update")
    for name in [f"{verb}{thing.title()}"]
]


@pytest.fixture
def crowded(make_agent):
    return lambda *replies, **options: make_agent(*replies, **{"tools": TOOLS, "context_tokens": 8192} | options)


def offered(request):
    return [spec.name for spec in request.tools]


def test_forty_tools_leave_room_for_the_conversation(crowded):
    agent = crowded("Hello.")
    turn = agent.send("hi")
    [request] = agent.script.requests
    assert turn.reply == "Hello."
    assert tool_tokens(request.tools) + message_tokens(request.messages) < 4096
    [note] = [step.text for step in turn.steps if step.kind == "note"]
    assert "of 40 tools" in note
    assert all(name in note for name in offered(request)[:-1])


def test_the_tool_that_a_message_names_is_offered_and_stays(crowded):
    first = crowded(call("deleteWorkflow"), "Gone.")
    assert first.send("Please delete that workflow", session_id="s").calls[0].status == "ok"
    restarted = crowded("Welcome.", call("deleteWorkflow"), "Gone.")
    restarted.send("Thanks", session_id="s")
    restarted.send("Delete the other workflow too", session_id="s")
    [steady] = {str(offered(request)) for a in (first, restarted) for request in a.script.requests}
    assert "deleteWorkflow" in steady


def test_the_model_loads_a_tool_that_shares_no_word_with_the_message(crowded):
    agent = crowded(call(LOADER, name="updateTeam"), call("updateTeam"), "好了。")
    turn = agent.send("更新一下团队")
    assert ["updateTeam" in offered(request) for request in agent.script.requests] == [False, True, True]
    assert [made.status for made in turn.calls] == ["ok", "ok"]


def test_every_tool_is_offered_where_all_fit(crowded):
    agent = crowded("Hello.", context_tokens=128_000)
    turn = agent.send("hi")
    assert offered(agent.script.requests[0]) == [each.name for each in TOOLS]
    assert not [step for step in turn.steps if step.kind == "note"]
