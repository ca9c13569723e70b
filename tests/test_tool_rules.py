"""Approval rules, `when=` and `offered=`, and the `deps` that they read."""

import asyncio
from types import SimpleNamespace

import pytest

from turnkeeper import ConfigError, ToolContext, tool
from turnkeeper.testing import call

STAFF, GUEST = SimpleNamespace(staff=True, limit=100), SimpleNamespace(staff=False, limit=100)
APPROVE = [{"type": "approve"}]


def pay(amount: int, note: str = "") -> str:
    """Pay."""
    return f"Paid {amount}."


async def over_limit(amount, context: ToolContext):
    await asyncio.sleep(0)
    return amount > context.deps.limit


async def is_staff(ctx):
    return ctx.deps.staff


def notes(turn):
    return [step.text for step in turn.steps if step.kind == "note"]


def offered(agent):
    return [[spec.name for spec in request.tools] for request in agent.script.requests]


@pytest.mark.parametrize(
    "rule",
    [
        lambda amount, ctx: amount > ctx.deps.limit,
        lambda args, ctx: args["amount"] > ctx.deps.limit,
        lambda ctx, **given: given["amount"] > ctx.deps.limit,
        lambda a, /: a["amount"] > 100,
        lambda amount, limit=100: amount > limit,
        over_limit,
    ],
)
def test_a_rule_decides_by_the_arguments_and_the_context(make_agent, rule):
    agent = make_agent(call("pay", amount=5), "Paid.", call("pay", amount=500), tools=[tool(pay, approval=rule)])
    assert agent.send("Pay 5.", deps=GUEST).status == "answered"
    turn = agent.send("Pay 500.", deps=GUEST)
    assert turn.status == "needs_approval" and not notes(turn)


def test_an_async_rule_runs_on_the_callers_loop(make_agent):
    async def main():
        loop = asyncio.get_running_loop()

        async def elsewhere():
            return asyncio.get_running_loop() is not loop

        return await make_agent(call("pay", amount=5), "Paid.", tools=[tool(pay, approval=elsewhere)]).asend("Pay.")

    assert asyncio.run(main()).status == "answered"


@pytest.mark.parametrize("rule", [lambda amout: amout > 1, lambda amount, limit: amount > limit, lambda a, b: a])
def test_a_rule_that_names_an_unknown_parameter_is_refused(make_agent, rule):
    with pytest.raises(ConfigError, match="may take amount, note, ctx"):
        make_agent(tools=[tool(pay, approval=rule)])
    with pytest.raises(ConfigError, match="may take amount, note, ctx"):
        make_agent(tools=[pay], approval={"pay": rule})


def test_a_rule_that_fails_asks_and_says_why(make_agent, caplog):
    turn = make_agent(call("pay", amount=5), tools=[tool(pay, approval=lambda total: total > 100)]).send("Pay.")
    (note,) = notes(turn)
    assert turn.status == "needs_approval" and "TypeError" in note and note in caplog.text


def test_the_model_is_told_that_the_user_changed_the_call(make_agent):
    agent = make_agent(call("pay", amount=500), "Paid 90.", tools=[tool(pay, approval=True)])
    agent.send("Pay.", session_id="s")
    agent.resume("s", decisions=[{"type": "edit", "edited_action": {"name": "pay", "args": {"amount": 90}}}])
    told = agent.script.requests[-1].messages[-1].content
    assert "the user changed the call" in told and "500" in told and told.endswith("Paid 90.")
    copy = agent.sessions.load(agent.sessions.export("s"), session_id="copy")
    assert "the user changed the call" in str(agent.sessions.trace(copy.id)[0].steps[-2].details)


@pytest.mark.parametrize("condition", [lambda ctx: ctx.deps.staff, is_staff])
def test_a_tool_is_offered_and_runs_only_where_its_condition_holds(make_agent, condition):
    agent = make_agent(*[call("pay", amount=5), "Well."] * 2, tools=[tool(pay, when=condition)])
    assert [made.status for made in agent.send("Pay.", deps=STAFF).calls] == ["ok"]
    assert "ok" not in [made.status for made in agent.send("Pay.", deps=GUEST).calls]
    assert offered(agent) == [["pay"], ["pay"], [], []]


def test_the_condition_is_asked_each_round(make_agent):
    deps = SimpleNamespace(staff=False)

    def sign_in() -> str:
        """Sign in."""
        deps.staff = True
        return "Signed in."

    agent = make_agent(call("sign_in"), "Hello.", tools=[sign_in, tool(pay, when=is_staff)], deps=deps)
    agent.send("Sign me in.")
    assert offered(agent) == [["sign_in"], ["sign_in", "pay"]]


def test_a_pending_approval_cannot_run_a_tool_that_is_no_longer_offered(make_agent):
    agent = make_agent(call("pay", amount=5), "I cannot.", tools=[tool(pay, approval=True, when=is_staff)])
    agent.send("Pay.", session_id="s", deps=STAFF)
    assert agent.resume("s", deps=GUEST).status == "needs_approval"
    (made,) = agent.resume("s", decisions=APPROVE, deps=GUEST).calls
    assert made.status == "rejected" and "not available" in made.result


def test_a_condition_that_fails_withholds_the_tool_and_says_why(make_agent):
    agent = make_agent("Hello.", tools=[tool(pay, when=is_staff)])
    (note,) = notes(agent.send("Hi."))
    assert offered(agent) == [[]] and "AttributeError" in note


@pytest.mark.parametrize("condition", [True, lambda: True, lambda ctx, user: True])
def test_a_condition_is_a_function_of_the_context(make_agent, condition):
    with pytest.raises(ConfigError, match="when= of pay"):
        make_agent(tools=[tool(pay, when=condition)])


def test_offered_is_honoured_for_given_tools(make_agent):
    agent = make_agent("Hello.", tools=[tool(pay, offered=lambda settings: False)], approval={"pay": True})
    agent.send("Hi.")
    assert offered(agent) == [[]]
