import pytest
from langchain_core.tools import tool as langchain_tool

from support.history import assert_valid
from turnkeeper import ConfigError, InvalidDecision, tool
from turnkeeper.testing import call

APPROVE, REJECT = {"type": "approve"}, {"type": "reject"}


def edit(name, **args):
    return {"type": "edit", "edited_action": {"name": name, "args": args}}


@pytest.fixture
def paid():
    return []


@pytest.fixture
def pay(paid):
    @tool(approval=True)
    def pay(amount: int, currency: str = "EUR") -> str:
        """Pay."""
        paid.append(amount)
        return f"Paid {amount}."

    return pay


def test_an_approval_survives_a_restart_and_is_listed(make_agent, pay, paid, db):
    agent = make_agent(call("pay", amount="5"), tools=[pay])
    turn = agent.send("Pay 5", user_id="u", session_id="s")
    assert (turn.status, turn.pending[0].args, paid) == ("needs_approval", {"amount": 5, "currency": "EUR"}, [])
    agent.close()

    agent = make_agent("Done.", tools=[pay])
    assert [(info.id, info.pending) for info in agent.sessions.list(user_id="u", waiting=True)] == [("s", turn.pending)]
    assert agent.resume("s", user_id="u").pending == turn.pending
    assert (agent.resume("s", user_id="u", decisions=[APPROVE]).reply, paid) == ("Done.", [5])
    assert agent.sessions.list(user_id="u", waiting=True) == []


def test_the_history_holds_the_edited_call(make_agent, pay, paid):
    agent = make_agent(call("pay", amount=500), "Done.", tools=[pay])
    agent.send("Pay", session_id="s")
    turn = agent.resume("s", decisions=[edit("pay", amount="50")])
    assert paid == [50]
    assert turn.calls[0].args == agent.script.requests[-1].messages[2].calls[0].args == {"amount": 50}


@pytest.mark.parametrize(
    "decisions",
    [
        [],
        [APPROVE, APPROVE],
        APPROVE,
        "approve",
        [{"type": "yes"}],
        [{"type": "edit"}],
        [{"type": "approve", "args": {"amount": 1}}],
        [edit("pay", amount=1) | APPROVE],
        [edit("pay", amount="lots")],
        [edit("steal", amount=1)],
        [APPROVE | {"call_id": "another"}],
    ],
)
def test_a_malformed_decision_leaves_the_approval_pending(make_agent, pay, paid, decisions):
    agent = make_agent(call("pay", amount=5), "Done.", tools=[pay])
    pending = agent.send("Pay", session_id="s").pending
    with pytest.raises(InvalidDecision):
        agent.resume("s", decisions=decisions)
    assert (agent.sessions.get("s").pending, paid) == (pending, [])
    assert agent.resume("s", decisions=[APPROVE]).status == "answered"


def test_a_named_decision_applies_only_to_its_call(make_agent, pay, paid):
    agent = make_agent([call("pay", amount=1), call("pay", amount=2)], call("pay", amount=3), tools=[pay])
    one, two = agent.send("Pay", session_id="s").pending
    agent.resume("s", decisions=[APPROVE | {"call_id": two.id}, REJECT | {"call_id": one.id}])
    with pytest.raises(InvalidDecision):
        agent.resume("s", decisions=[APPROVE | {"call_id": two.id}])
    assert paid == [2]


def test_a_new_message_declines_whatever_it_says(make_agent, pay, paid):
    agent = make_agent(call("pay", amount=5), "Not paid.", tools=[pay])
    agent.send("Pay", session_id="s")
    assert agent.send("yes, approve", session_id="s").status == "answered"
    assert_valid(agent.script.requests[-1].messages)
    with pytest.raises(InvalidDecision):
        agent.resume("s", decisions=[APPROVE])
    assert (paid, agent.sessions.get("s").messages[1].calls[0].status) == ([], "rejected")


def test_a_rejected_call_is_not_asked_again_until_the_next_turn(make_agent, pay, paid):
    again = call("pay", amount=5, currency="EUR")
    agent = make_agent(call("pay", amount=5), again, "Left unpaid.", again, tools=[pay])
    agent.send("Pay", session_id="s")
    turn = agent.resume("s", decisions=[REJECT | {"message": "Too much"}])
    assert (turn.status, [made.status for made in turn.calls]) == ("answered", ["rejected", "rejected"])
    assert "Too much" in turn.calls[0].result
    assert (agent.send("Pay after all", session_id="s").status, paid) == ("needs_approval", [])


@pytest.mark.parametrize(
    "rule",
    [
        lambda args: args["amount"] > 100 and args["currency"] == "EUR",
        lambda amount: amount > 100,
        lambda amount, currency: amount > 100,
        lambda **args: args["amount"] > 100,
        lambda amount: amount > 100 and 1 / 0,
    ],
)
def test_a_rule_decides_by_the_arguments(make_agent, pay, paid, rule):
    agent = make_agent(call("pay", amount=5), call("pay", amount=500), tools=[tool(pay, approval=rule)])
    assert ([waiting.args["amount"] for waiting in agent.send("Pay").pending], paid) == ([500], [5])


def test_approval_can_be_set_on_a_tool_of_someone_elses(make_agent, monkeypatch):
    @langchain_tool
    def wipe(path: str) -> str:
        """Wipe."""
        return "wiped"

    by_name = make_agent(call("wipe", path="/"), tools=[wipe], approval={"wipe": True})
    monkeypatch.setenv("AGENT_APPROVE_TOOLS", "wipe")
    by_setting = make_agent(call("wipe", path="/"), tools=[wipe])
    assert by_name.send("Go").status == by_setting.send("Go").status == "needs_approval"
    with pytest.raises(ConfigError, match="wype"):
        make_agent(tools=[wipe], approval={"wype": True})


def test_always_cannot_be_lifted(make_agent, pay):
    agent = make_agent(call("pay", amount=1), tools=[tool(pay, approval="always")], approval={"pay": False})
    assert agent.send("Pay").status == "needs_approval"


def test_an_edit_to_another_risky_tool_is_asked_about(make_agent, pay, paid):
    agent = make_agent(call("pay", amount=5), "Done.", tools=[pay, tool(pay, name="refund")])
    agent.send("Pay", session_id="s")
    assert [waiting.name for waiting in agent.resume("s", decisions=[edit("refund", amount=5)]).pending] == ["refund"]
    assert (agent.resume("s", decisions=[APPROVE]).calls[0].name, paid) == ("refund", [5])


def test_an_agent_with_other_tools_neither_runs_nor_drops_what_waits(make_agent, pay, paid):
    make_agent(call("pay", amount=5), tools=[pay]).send("Pay", session_id="s")
    assert make_agent(tools=[tool(pay, approval=False)]).resume("s").status == "needs_approval"
    with pytest.raises(InvalidDecision, match="not among"):
        make_agent().resume("s", decisions=[APPROVE])
    assert (make_agent("Done.", tools=[pay]).resume("s", decisions=[APPROVE]).status, paid) == ("answered", [5])


def test_the_round_limit_holds_across_approvals(make_agent, pay):
    agent = make_agent(call("pay", amount=1), call("pay", amount=2), "Stopped.", tools=[pay], max_rounds=2)
    agent.send("Pay", session_id="s")
    agent.resume("s", decisions=[APPROVE])
    assert agent.resume("s", decisions=[APPROVE]).status == "max_rounds"


def test_slips_before_an_approval_count_towards_the_limit(make_agent, pay):
    agent = make_agent("", call("pay", amount=1), "Stopped.", tools=[pay], max_rounds=2)
    agent.send("Pay", session_id="s")
    assert agent.resume("s", decisions=[APPROVE]).status == "max_rounds"
