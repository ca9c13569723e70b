"""`yes_words`: a message that approves."""

import pytest

from support.inbox import Gate, booking, queue_up, said, start
from turnkeeper import File, tool
from turnkeeper.testing import call

FRIDAY = call("book", day="Friday")


@pytest.fixture
def days():
    return []


@pytest.fixture
def asking(make_agent, days):
    def make(*replies, **options):
        defaults = {"tools": [booking(days, approval=True)], "yes_words": ["yes", "go ahead", "好的"]}
        return make_agent(*replies, **defaults | options)

    return make


@pytest.mark.parametrize("text", ["yes", " YES!! ", "Ｙｅｓ．", "Go  ahead…", "好的。", "好的～"])
def test_a_yes_approves_the_call_and_ends_its_turn(asking, days, text):
    agent = asking(FRIDAY, "Booked.")
    agent.send("Book", session_id="s")
    turn = agent.send(text, session_id="s")
    assert (turn.number, turn.reply, days) == (1, "Booked.", ["Friday"])
    assert [step.text for step in turn.steps if "approves" in step.details] == [text]


@pytest.mark.parametrize("text", ["yes?", "好的？", "yes, but Saturday", "yesterday", "no", "!", "“yes”"])
def test_any_other_message_declines(asking, days, text):
    agent = asking(FRIDAY, "Not booked.")
    agent.send("Book", session_id="s")
    assert (agent.send(text, session_id="s").number, days) == (2, [])


def test_a_yes_is_off_by_default_and_never_comes_with_a_file_or_as_an_event(asking, days):
    agent = asking(FRIDAY, FRIDAY, "No.")
    agent.send("Book", session_id="s")
    asking(FRIDAY, yes_words=None).send("yes", session_id="s")
    agent.notify("s", "yes")
    assert (agent.send("yes", session_id="s", files=[File("a.txt", "a")]).number, days) == (3, [])


async def test_a_yes_that_is_sent_again_approves_no_later_call(db, asking, days):
    one, other = asking(FRIDAY), asking(call("book", day="Sunday"))
    await one.asend("Book twice", session_id="s")
    turns = [await other.asend("yes", session_id="s", request_id="r") for _ in range(2)]
    assert turns[0] == turns[1]
    assert (turns[0].pending[0].args, days) == ({"day": "Sunday"}, ["Friday"])


def test_a_doubled_yes_does_not_approve_the_same_call_twice(asking, days):
    agent = asking(FRIDAY, FRIDAY, "Booked once.")
    agent.send("Book", session_id="s")
    assert agent.send("yes", session_id="s").pending
    assert (agent.send("yes", session_id="s").reply, days) == ("Booked once.", ["Friday"])


@pytest.mark.parametrize("if_busy", ["wait", "join"])
def test_a_yes_sent_before_the_call_was_shown_does_not_approve_it(db, asking, days, pool, if_busy):
    gate = Gate(FRIDAY)
    agent = asking(gate, FRIDAY)
    start(pool, agent, gate)
    early = queue_up(pool, agent, "yes", if_busy=if_busy)
    gate.opened.set()
    assert (early.result().status, days) == ("needs_approval", [])


def test_a_yes_does_not_approve_a_call_whose_delivery_failed(asking, days, reports):
    agent, reports.failures = asking(FRIDAY, "Yes to what?", hooks=[reports]), 1
    agent.send("Book", session_id="s")
    agent.send("yes", session_id="s")
    agent.run_due()
    assert (reports.replies, days) == (["Yes to what?"], [])


@pytest.mark.parametrize(("then", "booked"), [("yes", ["Friday"]), ("wait, no!", [])])
def test_a_message_after_a_yes_stops_the_call_unless_it_is_another_yes(asking, days, pool, then, booked):
    gate = Gate("Paid.")
    tools = [tool(lambda: gate(), name="pay", description="Pay."), booking(days, approval=True)]
    agent = asking([call("pay"), FRIDAY], "Done.", tools=tools)
    agent.send("Pay and book", session_id="s")
    first, second = start(pool, agent, gate, "yes"), queue_up(pool, agent, then, if_busy="join")
    gate.opened.set()
    assert (first.result().reply, second.result().reply, days) == ("Done.", "Done.", booked)


def test_a_yes_approves_the_users_own_calls_and_never_an_approvers(asking, days):
    refund = tool(lambda: pytest.fail("It ran."), name="refund", description="Refund.", approver="boss")
    agent = asking([FRIDAY, call("refund")], tools=[booking(days, approval=True), refund])
    agent.send("Both", session_id="s")
    for _ in range(2):
        assert [each.name for each in agent.send("yes", session_id="s").pending] == ["refund"]
    assert agent.sessions.get("s").pending[0].messages == ["yes"]


def test_a_yes_never_repeats_a_call_whose_outcome_is_unknown(asking, days):
    agent = asking(FRIDAY, "It may be booked.")
    agent.send("Book", session_id="s")
    export = agent.sessions.export("s")
    next(iter(export["ledger"].values()))["attempts"] = 1
    assert agent.sessions.load(export, session_id="copy").pending[0].reason == "unknown_outcome"
    assert (agent.send("yes", session_id="copy").number, days) == (2, [])


def test_a_yes_approves_a_sub_agents_call(asking, days):
    clerk = asking(FRIDAY, "Booked.").as_tool(name="clerk", description="Books.")
    agent = asking(call("clerk", message="Book"), "Done.", tools=[clerk])
    agent.send("Book", session_id="s")
    assert (agent.send("yes", session_id="s").reply, days) == ("Done.", ["Friday"])


@pytest.mark.parametrize("typed", [True, False])
def test_after_a_correction_the_model_is_free_to_make_the_corrected_call(asking, days, typed):
    agent = asking(FRIDAY, call("book", day="Saturday"), "Booked.")
    agent.send("Book", session_id="s")
    if typed:
        agent.send("no, Saturday", session_id="s")
    else:
        agent.resume("s", decisions=[{"type": "reject", "message": "no, Saturday"}])
    (result,) = [each.content for each in agent.script.requests[1].messages if each.role == "tool"]
    assert "Do not make it again" not in result
    assert (agent.send("yes", session_id="s").reply, days) == ("Booked.", ["Saturday"])
    assert "yes" not in said(agent)
