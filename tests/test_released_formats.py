"""Databases and exports as each release wrote them. Every later release must open them whole."""

import json
import sqlite3
import time
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from support.history import assert_valid, text_of
from support.images import encoded, seen
from support.sub_agents import APPROVE, echo, make_desk, refund
from turnkeeper import InvalidDecision, Usage, tool
from turnkeeper.storage.keys import Keys
from turnkeeper.storage.origins import Origin, origins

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
SAID_TO_THE_DESK = [
    "这盏灯坏了。",
    "A broken lamp.",
    "[Withheld by the application.]",
    "I cannot help with that.",
    "Refund me.",
    "",
]


@tool(approval=True)
def send_invoice(customer: str, amount: float) -> str:
    """Send an invoice."""
    return f"Billed {customer} {amount:g}."


def restore_database(name="database-1.sql"):
    with closing(sqlite3.connect("agent.db")) as connection:
        connection.executescript((RELEASED / name).read_text(encoding="utf-8"))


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
    agent = make_agent("Billed.", "<summary>The user asked for an invoice.</summary>", tools=[send_invoice])
    assert agent.profiles.get(user_id="u1") == ["Likes tables.", "周三有会议。"]
    assert agent.graph.get_state({"configurable": {"thread_id": "s1"}}).next == ("approve",)
    read_whole_and_resume(agent)


@pytest.mark.usefixtures("db")
def test_the_released_export_loads_whole_and_resumes(make_agent):
    agent = make_agent("Billed.", "<summary>The user asked for an invoice.</summary>", tools=[send_invoice])
    agent.sessions.load(released("export-1.json"), user_id="u1")
    read_whole_and_resume(agent)


def test_an_export_with_edits_loads_whole(make_agent):
    made, export = make_agent(), released("export-2.json")
    session = made.sessions.get(made.sessions.load(export).id)
    said = ["So far: greetings.", "灯多少钱？", "It is 45.", "Thanks", "You are wel"]
    assert [message.content for message in session.messages] == said
    assert (export["version"], session.messages[-1].finish_reason) == (2, "length")
    assert "It is 30." in [step.text for turn in made.sessions.trace(session.id) for step in turn.steps]


@pytest.fixture
def open_desk(make_agent):
    return lambda: make_desk(make_agent, echo, replies=[echo], tools=[tool(refund, approver="supervisor")])


def read_the_desk_whole_and_resume(desk):
    """The session has an image, a stopped turn, and a sub-agent that waits for a supervisor."""
    session, trace = desk.sessions.get("s2", user_id="u1"), desk.sessions.trace("s2", user_id="u1")
    assert [message.content for message in session.messages] == SAID_TO_THE_DESK
    assert [(call.name, call.args, call.approver) for call in session.pending] == [
        ("refund", {"amount": 5}, "supervisor")
    ]
    (nested,) = [step.details["steps"] for step in trace[2].steps if "delegated" in step.details]
    assert (nested[0]["text"], [step["kind"] for step in nested]) == ("Refund order 7", ["user", "model", "assistant"])
    assert desk.recall("lamp", user_id="u1")[0].text == "A broken lamp."

    with pytest.raises(InvalidDecision, match="supervisor"):
        desk.resume("s2", user_id="u1", decisions=APPROVE)
    turn = desk.resume("s2", user_id="u1", decisions=[{"type": "approve", "by": "maria"}])
    assert (turn.reply.splitlines()[-1], desk.paid) == ("Refunded 5.", [("u1", 5)])
    (image,) = released("export-2-sub-agent.json")["images"].values()
    assert list(map(encoded, seen(desk.script.requests[0]))) == [image]


def test_a_database_of_version_7_opens_whole_and_resumes(open_desk):
    restore_database("database-7.sql")
    desk = open_desk()
    store = desk.setup.store
    assert [session.id for session in desk.sessions.list(user_id="u1")] == ["s2", "fork"]
    assert origins(store.db, ["s2", "fork"]) == {"fork": Origin("s2", turn=1, number=1)}
    assert desk.sessions.usage(user_id="u1") == Usage(300, 30, 3)
    assert [(key.user_id, key.roles) for key in Keys(store.db, time.time).all()] == [("maria", ("supervisor",))]
    assert desk.sessions.export("s2", user_id="u1")["journal"] == released("export-2-sub-agent.json")["journal"]
    read_the_desk_whole_and_resume(desk)


@pytest.mark.usefixtures("db")
def test_an_export_with_an_image_and_a_sub_agent_loads_whole_and_resumes(open_desk):
    desk, export = open_desk(), released("export-2-sub-agent.json")
    desk.sessions.load(export, user_id="u1")
    assert desk.sessions.export("s2", user_id="u1")["version"] == export["version"] == 2
    read_the_desk_whole_and_resume(desk)


PLAN = "| Day | Task |\n|---|---|\n| Mon | 周报 |\n| Wed | Meeting |"


@pytest.fixture
def planner(make_agent):
    """Its clock stands at the time of the fixtures, until its `moment` is changed."""

    def open_it():
        policy = {"approver": "supervisor", "expires": timedelta(days=2)}
        now = [datetime(2027, 1, 4, 9, tzinfo=UTC)]
        agent = make_agent("Refunded.", "How was it?", tools=[tool(refund, **policy)], deps=[], clock=lambda: now[0])
        agent.moment = now
        return agent

    return open_it


def read_the_week_whole_and_resume(agent):
    """The session has files with versions, a replaced turn, metadata, an event ahead and an approver's card."""
    sessions, revised = agent.sessions, PLAN.replace("Meeting", "Reading")
    session = sessions.get("s3", user_id="u1")
    answers = [message.content for message in session.messages if message.role == "assistant" and not message.calls]
    assert answers == [PLAN, f"Done.\n\n{revised}", "Porto."]
    assert (session.title, session.metadata) == ("My week", {"plan": "pro"})
    assert [(item.id, item.text) for item in session.inbox] == [("follow-up", "Ask how the week went.")]
    assert [sessions.file("s3", "table-1.md", user_id="u1", version=n).text for n in (1, 2)] == [PLAN, revised]
    assert sessions.file("s3", "bills.csv", user_id="u1").data == b"customer,due\nBakery,60\n"

    trace = sessions.trace("s3", user_id="u1")
    (tried,) = [step.details["steps"] for step in trace[2].steps if "replaces" in step.details]
    assert (tried[-1]["text"], trace[0].usage.cached_tokens, trace[0].usage.cost) == ("Lisbon.", 40, 0.25)
    assert agent.recall("Lisbon", user_id="u1") == [] and agent.recall("Porto", user_id="u1")[0].text == "Porto."

    (card,) = session.pending
    assert (card.args, card.approver, card.messages) == ({"amount": 5}, "supervisor", ["It was the lamp."])
    turn = agent.resume("s3", user_id="u1", decisions=[{"type": "approve", "call_id": card.id, "by": "maria"}])
    assert (turn.reply, turn.calls[0].result) == ("Refunded.", "Refunded 5.")
    assert_valid(agent.script.requests[0].messages)


def test_a_database_with_files_cards_and_an_inbox_opens_whole_and_resumes(planner):
    restore_database("database-14.sql")
    agent = planner()
    assert agent.sessions.export("s3", user_id="u1")["journal"] == released("export-3.json")["journal"]
    assert agent.sessions.waiting()[0].pending[0].expires_at == agent.moment[0] + timedelta(days=2)
    read_the_week_whole_and_resume(agent)
    agent.moment[0] += timedelta(days=8)
    assert [(turn.event, turn.reply) for turn in agent.run_due()] == [("Ask how the week went.", "How was it?")]
    assert "Asia/Shanghai" in agent.script.requests[-1].messages[-1].content


@pytest.mark.usefixtures("db")
def test_an_export_of_version_3_loads_whole_and_resumes(planner):
    agent, export = planner(), released("export-3.json")
    agent.sessions.load(export, user_id="u1")
    assert agent.sessions.export("s3", user_id="u1")["version"] == export["version"] == 3
    read_the_week_whole_and_resume(agent)
