"""A tool's question and its answer are part of the session's record."""

import json

import pytest
from langgraph.types import interrupt

from support.guards import CARD, REDACT
from support.sub_agents import DELEGATE, as_clerk
from turnkeeper.testing import call


def book() -> str:
    """Book a seat."""
    interrupt("哪个座位？")
    interrupt({"pay": "how?"})
    return "Booked."


def asked(agent, session_id):
    messages = agent.sessions.get(session_id).messages
    return [(each.text, each.answer) for message in messages for each in message.questions]


@pytest.mark.parametrize("nested", [False, True])
def test_questions_and_answers_are_kept_once_and_survive_an_export(make_agent, db, nested):
    agent = make_agent(call("book"), "Done.", tools=[book])
    agent = make_agent(DELEGATE, "Done.", tools=[as_clerk(agent)]) if nested else agent
    agent.send("Book", session_id="s")
    agent.graph.invoke(None, {"configurable": {"thread_id": "s"}})  # Replays the step, which asks again.
    agent.resume("s", answer="4A")
    assert asked(agent, "s") == [("哪个座位？", "4A"), ('{"pay":"how?"}', None)]
    agent.resume("s", answer={"cash": True})
    agent.sessions.load(agent.sessions.export("s"), session_id="again")
    assert asked(agent, "again") == [("哪个座位？", "4A"), ('{"pay":"how?"}', '{"cash":true}')]


def test_hooks_screen_an_answer_when_it_is_given_and_when_it_is_loaded(make_agent):
    plain, guarded = (make_agent(call("book"), tools=[book], hooks=hooks) for hooks in ([], [REDACT]))
    for agent, session_id in ((plain, "plain"), (guarded, "guarded")):
        agent.send("Book", session_id=session_id)
        agent.resume(session_id, answer=CARD)
    guarded.sessions.load(plain.sessions.export("plain"), session_id="loaded")
    for session_id in ("guarded", "loaded"):
        assert asked(guarded, session_id)[0] == ("哪个座位？", "[card]")
        assert CARD not in json.dumps(guarded.sessions.export(session_id))
