"""A database and an export as the first release wrote them. Every later release must open them whole."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from support.history import assert_valid, text_of
from turnkeeper import tool

RELEASED = Path(__file__).parent / "released"
SAID = [
    "My locker code is 4417. 我对花生过敏。",
    "Noted.",
    "What does a lamp cost?",
    "",
    "30",
    "A lamp costs 30.",
    "Thanks.",
    "You are welcome.",
    "Bill the bakery for two lamps, and remind me of my locker code.",
    "",
]


@tool(approval=True)
def send_invoice(customer: str, amount: float) -> str:
    """Send an invoice."""
    return f"Billed {customer} {amount:g}."


def restore_database():
    with closing(sqlite3.connect("agent.db")) as connection:
        connection.executescript((RELEASED / "database-1.sql").read_text(encoding="utf-8"))


def released(name):
    return json.loads((RELEASED / name).read_text(encoding="utf-8"))


def read_whole_and_resume(agent):
    session = agent.sessions.get("s1", user_id="u1")
    assert [message.content for message in session.messages] == SAID
    assert (session.summary, session.status) == ("The user asked what a lamp costs: 30.", "needs_approval")
    steps = [step for turn in agent.sessions.trace("s1", user_id="u1") for step in turn.steps if step.kind == "model"]
    assert [step.details["request"]["messages"] for step in steps] == released("prompts-1.json")
    assert [agent.recall(word, user_id="u1")[0].text for word in ("4417", "花生")] == [SAID[0]] * 2

    decision = {"type": "approve", "call_id": session.pending[0].id}
    turn = agent.resume("s1", user_id="u1", decisions=[decision])
    assert (turn.reply, turn.calls[0].result) == ("Billed.", "Billed the bakery 60.")
    assert session.summary in text_of(agent.script.requests[0])
    assert_valid(agent.script.requests[0].messages)


def test_the_released_database_opens_whole_and_resumes(make_agent):
    restore_database()
    agent = make_agent("Billed.", "A summary.", tools=[send_invoice])
    assert agent.profiles.get(user_id="u1") == ["Likes tables.", "周三有会议。"]
    assert agent.graph.get_state({"configurable": {"thread_id": "s1"}}).next == ("approve",)
    read_whole_and_resume(agent)


@pytest.mark.usefixtures("db")
def test_the_released_export_loads_whole_and_resumes(make_agent):
    agent = make_agent("Billed.", "A summary.", tools=[send_invoice])
    agent.sessions.load(released("export-1.json"), user_id="u1")
    read_whole_and_resume(agent)
