"""Edits to the graph's state, and what a provider wants back, survive an export, a load and a fork."""

import json

import pytest
from test_state_edits import EDITS, REMOVE_ALL, THREAD, agent, last_prompt  # noqa: F401

from turnkeeper.testing import RawCall, RawReply


def copies(agent):  # noqa: F811
    export = json.loads(json.dumps(agent.sessions.export("s")))
    return [agent.sessions.load(export, session_id="loaded").id, agent.sessions.fork("s").id]


@pytest.mark.parametrize(("edit", "history", "_"), [*EDITS.values(), REMOVE_ALL], ids=[*EDITS, "remove all"])
def test_a_copy_has_the_edited_history_and_the_whole_trace(agent, edit, history, _):  # noqa: F811
    for message in ("Lamp?", "Thanks"):
        agent.send(message, session_id="s")
    agent.graph.update_state(THREAD, {"messages": edit(agent.graph.get_state(THREAD).values["messages"])})
    agent.send("Again", session_id="s")

    for copy in copies(agent):
        assert agent.sessions.trace(copy) == agent.sessions.trace("s")
        agent.script.replies = ["Last."]
        agent.send("End", session_id=copy)
        assert last_prompt(agent) == [*history, "Again", "Next.", "End"]
    shorter = agent.sessions.export(agent.sessions.fork("s", turn=1).id)
    assert agent.sessions.load(shorter, session_id="shorter").turns == 1
    assert agent.sessions.export("s")["version"] == (1 if history[-2:] == ["More?", "No."] else 2)


def test_a_copy_sends_the_provider_its_echo(make_agent):
    def look() -> str:
        return "Seen."

    echo = {"blocks": [{"type": "thinking", "signature": "c2ln"}]}
    made = make_agent(RawReply(calls=(RawCall("look", "{}", "c"),), echo=echo), "Done.", "A.", "B.", tools=[look])
    made.send("Look", session_id="s")
    for copy in copies(made):
        made.send("More", session_id=copy)
        assert [message.echo for message in made.script.requests[-1].messages if message.calls] == [echo]
