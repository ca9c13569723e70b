"""`on_call` sees each call that could run, once, before approval."""

import asyncio

import pytest

from support.guards import hook
from turnkeeper import ConfigError, HookError, Hooks, tool
from turnkeeper.testing import call

APPROVE = [{"type": "approve"}]


@pytest.fixture
def paid():
    return []


@pytest.fixture
def shop(make_agent, paid):
    @tool(approval=lambda amount: amount > 100)
    def pay(amount: int) -> str:
        """Pay."""
        paid.append(amount)
        return "Paid."

    def make(*replies, on_call=None, **options):
        return make_agent(*replies, tools=[pay], hooks=[hook(on_call=on_call)] if on_call else [], **options)

    return make


def halve(name, args, ctx):
    return {"amount": args["amount"] // 2}


def test_the_rule_and_the_history_get_the_changed_call(shop, paid):
    agent = shop(call("pay", amount="150"), "Done.", on_call=halve)
    turn = agent.send("Pay.")
    assert (turn.status, paid, turn.calls[0].args) == ("answered", [75], {"amount": 75})
    assert agent.script.requests[-1].messages[-2].calls[0].args == {"amount": 75}
    assert "A hook changed the arguments of pay." in [step.text for step in turn.steps]


def test_a_call_is_changed_once_through_a_restart(shop, paid):
    assert shop(call("pay", amount=800), on_call=halve).send("Pay.", session_id="s").pending[0].args == {"amount": 400}
    agent = shop("Done.", on_call=halve)
    agent.resume("s")
    agent.resume("s", decisions=APPROVE)
    assert paid == [400]


def test_an_edited_call_passes_too(shop, paid):
    agent = shop(call("pay", amount=800), "Done.", on_call=halve)
    agent.send("Pay.", session_id="s")
    agent.resume("s", decisions=[{"type": "edit", "edited_action": {"name": "pay", "args": {"amount": 600}}}])
    assert paid == [300]


def test_a_file_cannot_claim_that_its_call_has_passed(shop, paid):
    lenient = shop(call("pay", amount=800), on_call=lambda name, args, ctx: None, db=":memory:")
    lenient.send("Pay.", session_id="s")
    agent = shop("Done.", on_call=halve)
    agent.sessions.load(lenient.sessions.export("s"))
    # The decision was for 800, so it is asked for again.
    assert agent.resume("s", decisions=APPROVE).pending[0].args == {"amount": 400}
    agent.resume("s", decisions=APPROVE)
    assert paid == [400]


@pytest.mark.parametrize("args", [{"amount": "much"}, {}, {"amount": object()}])
def test_what_a_hook_returns_is_validated(shop, paid, args):
    turn = shop(call("pay", amount=5), "Sorry.", on_call=lambda *_: args).send("Pay.")
    assert (turn.calls[0].status, paid) == ("invalid", [])


def test_an_invalid_call_is_not_shown_to_the_hook(shop):
    seen = []
    shop(call("pay", amount="much"), "Sorry.", on_call=lambda *given: seen.append(given)).send("Pay.")
    assert seen == []


def test_after_a_failing_hook_the_model_is_asked_again(shop, paid):
    with pytest.raises(HookError, match="returned a str"):
        shop(call("pay", amount=50), on_call=lambda *_: "yes").send("Pay.", session_id="s")
    assert paid == []
    shop(call("pay", amount=50), "Done.", on_call=halve).resume("s")
    assert paid == [25]


async def test_async_hooks_run_on_the_callers_loop(shop, paid):
    loops = []

    async def on_call(name, args, ctx):
        loops.append(asyncio.get_running_loop())
        args["amount"] = ctx.deps

    await shop(call("pay", amount=5), "Done.", on_call=on_call).asend("Pay.", deps=7)
    assert (paid, loops) == ([7], [asyncio.get_running_loop()])


@pytest.mark.parametrize(
    ("hooks", "cause"),
    [
        ([Hooks], "not an instance of Hooks"),
        (Hooks(), "not a list"),
        ([hook(on_mesage=lambda text, ctx: text)], "Guard.on_mesage would never be called"),
        ([hook(on_result=lambda text, ctx: text)], r"Give it \(self, name, text, ctx\)"),
    ],
)
def test_a_hook_that_could_not_work_is_refused_at_the_start(make_agent, hooks, cause):
    with pytest.raises(ConfigError, match=cause):
        make_agent(hooks=hooks)
