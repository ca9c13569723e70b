"""Tokens in a turn, rounds for one call, and a user's usage over a period."""

from datetime import UTC, datetime, timedelta

import pytest

from support.guards import hook
from turnkeeper import InvalidInput, Usage, tool
from turnkeeper.storage.usage import add_usage, add_usage_cost
from turnkeeper.testing import RawCall, RawReply, call

LOOKING = RawReply(calls=(RawCall("look", "{}"),), input_tokens=90, output_tokens=10)
ANSWER = RawReply("Done.", input_tokens=90, output_tokens=10)
APPROVE = [{"type": "approve"}]


def look() -> str:
    return "Nothing."


def test_no_request_is_made_once_the_turns_tokens_are_spent(make_agent):
    agent = make_agent(LOOKING, LOOKING, LOOKING, ANSWER, tools=[look], max_turn_tokens=250)
    turn = agent.send("Look.", session_id="s")
    assert (turn.status, turn.usage) == ("stopped", Usage(270, 30, 3))
    assert "250 tokens" in turn.reply
    assert agent.send("Answer.", session_id="s").status == "answered"


def test_the_budget_holds_through_a_restart(make_agent):
    options = {"tools": [tool(look, approval=True)], "max_turn_tokens": 100}
    make_agent(LOOKING, **options).send("Look.", session_id="s")
    assert make_agent(**options).resume("s", decisions=APPROVE).status == "stopped"


def test_a_guided_round_stops_between_its_requests(guided):
    turn = guided(RawReply("{", input_tokens=100), max_turn_tokens=100).send("Hello.")
    assert (turn.status, turn.usage.requests) == ("stopped", 1)


def test_a_hook_gets_the_turns_usage_so_far(make_agent):
    seen = []
    agent = make_agent(
        LOOKING, ANSWER, ANSWER, tools=[look], hooks=[hook(on_request=lambda used, _: seen.append(used))]
    )
    agent.send("Look.", session_id="s")
    agent.send("Again.", session_id="s")
    assert seen == [Usage(), Usage(90, 10, 1), Usage()]


def test_max_rounds_is_for_one_turn(make_agent):
    agent = make_agent(*[call("look")] * 3, "Done.", call("look"), "Enough.", tools=[look], max_rounds=1)
    assert agent.send("Look.", session_id="s", max_rounds=4).status == "answered"
    assert agent.send("Again.", session_id="s").status == "max_rounds"


def test_the_graph_takes_max_rounds_in_its_context(make_agent):
    agent = make_agent(call("look"), "Enough.", tools=[look])
    agent.graph.invoke({"messages": ["Look."]}, {"configurable": {"thread_id": "s"}}, context={"max_rounds": 1})
    assert agent.sessions.get("s").status == "max_rounds"


def test_max_rounds_outlives_a_restart_but_not_a_file(make_agent):
    options = {"tools": [tool(look, approval=True)], "max_rounds": 1}
    make_agent(call("look"), **options).send("Look.", session_id="s", max_rounds=2)
    agent = make_agent("Done.", "Enough.", **options)
    agent.sessions.load(agent.sessions.export("s"), session_id="copy")
    assert [agent.resume(each, decisions=APPROVE).status for each in ("s", "copy")] == ["answered", "max_rounds"]


@pytest.mark.parametrize("rounds", [0, -1, 1.5, "3", True])
def test_max_rounds_is_a_whole_number(make_agent, rounds):
    with pytest.raises(InvalidInput, match="max_rounds"):
        make_agent().send("Hello.", max_rounds=rounds)


def test_usage_is_by_user_and_period(make_agent, db):
    now = start = datetime(2026, 3, 1, tzinfo=UTC)
    agent = make_agent(*[ANSWER] * 4, clock=lambda: now)
    for user in ("ann", "ann", "bob"):
        agent.send("Hello.", user_id=user)
    now += timedelta(days=2)
    agent.send("Hello.", user_id="ann")
    assert agent.sessions.usage(user_id="ann") == Usage(270, 30, 3)
    assert agent.sessions.usage(user_id="ann", since=timedelta(days=1)) == Usage(90, 10, 1)
    assert agent.sessions.usage(user_id="ann", since=start, until=now) == Usage(180, 20, 2)
    assert agent.sessions.usage(user_id="nobody") == Usage()


def test_only_forgetting_the_user_changes_what_was_used(make_agent):
    agent = make_agent(ANSWER)
    agent.send("Hello.", session_id="s")
    agent.sessions.fork("s")
    agent.sessions.load(agent.sessions.export("s"), session_id="copy")
    agent.sessions.delete("s")
    assert agent.sessions.usage() == Usage(90, 10, 1)
    agent.sessions.forget_user("default")
    assert agent.sessions.usage() == Usage()


def test_an_upgrade_counts_each_earlier_request_once(make_agent):
    agent = make_agent(ANSWER, ANSWER)
    agent.send("Hello.", session_id="s")
    agent.sessions.fork("s", new_id="fork")
    agent.send("More.", session_id="fork")
    agent.setup.store.db.query("DROP TABLE usage")
    add_usage(agent.setup.store.db)
    add_usage_cost(agent.setup.store.db)
    assert agent.sessions.usage() == Usage(180, 20, 2)
