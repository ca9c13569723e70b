"""Calls side by side and in order, and calls that outlive their turn."""

import asyncio
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.history import assert_valid, text_of
from support.waiting import until
from turnkeeper import CallStarted, InvalidDecision, OutcomeUnknown, ToolContext, tool
from turnkeeper.testing import call

PATIENCE = 30
APPROVE = [{"type": "approve"}]


class Bank:
    """`pay` hangs until it is released."""

    def __init__(self, **policy):
        self.keys, self.entered, self.released = [], threading.Event(), threading.Event()

        def pay(ctx: ToolContext) -> str:
            """Pay the bill."""
            self.keys.append(ctx.idempotency_key)
            self.entered.set()
            self.released.wait(PATIENCE)
            return "Paid."

        self.pay = tool(pay, **policy)

    def finish(self, agent):
        self.released.set()
        until(lambda: agent.sessions.get("s").messages[1].calls[0].status == "ok")


def test_independent_calls_run_side_by_side_with_results_in_call_order(db, make_agent):
    done = [threading.Event() for _ in range(4)]
    done[3].set()

    @tool(idempotent=True)
    def look(place: int) -> str:
        """Each call ends only after the next one has."""
        assert done[place + 1].wait(PATIENCE)
        done[place].set()
        return f"Found {place}"

    agent = make_agent([call("look", place=place) for place in range(3)], "Done.", tools=[look])
    assert [each.result for each in agent.send("Look").calls] == ["Found 0", "Found 1", "Found 2"]
    assert_valid(agent.script.requests[-1].messages)


def test_calls_with_side_effects_run_alone_and_in_order(db, make_agent):
    events = []

    def act(name: str) -> None:
        """Act."""
        events.append(name)
        time.sleep(0.01)
        events.append(name)

    made = [call("read", name="a"), call("write", name="b"), call("write", name="c"), call("read", name="d")]
    make_agent(made, "Done.", tools=[tool(act, name="read", idempotent=True), tool(act, name="write")]).send("Go")
    assert "".join(events) == "aabbccdd"


def test_after_a_timeout_the_user_is_asked_and_later_calls_wait(db, make_agent):
    bank = Bank(timeout=0.05)
    agent = make_agent([call("pay"), call("pay")], tools=[bank.pay])
    turn = agent.send("Pay twice", session_id="s")
    assert [(each.id, each.reason) for each in turn.pending] == [(turn.calls[0].id, "unknown_outcome")]
    assert bank.entered.wait(PATIENCE) and len(bank.keys) == 1
    bank.released.set()


@pytest.mark.parametrize("decisions", [None, APPROVE, [{"type": "reject"}]])
def test_a_late_result_stands_whatever_the_user_decides(db, make_agent, decisions):
    bank = Bank(timeout=0.05)
    agent = make_agent(call("pay"), "Done.", tools=[bank.pay])
    assert agent.send("Pay", session_id="s").status == "needs_approval"
    bank.finish(agent)
    turn = agent.resume("s", decisions=decisions)
    assert (turn.calls[0].result, turn.reply, len(bank.keys)) == ("Paid.", "Done.", 1)


def test_a_call_that_still_runs_here_is_neither_run_again_nor_edited(db, make_agent):
    bank = Bank(timeout=0.05)
    agent = make_agent(call("pay"), "Done.", tools=[bank.pay])
    edit = [{"type": "edit", "edited_action": {"name": "pay", "args": {}}}]
    agent.send("Pay", session_id="s")
    assert bank.entered.wait(PATIENCE)
    (pending,) = agent.resume("s", decisions=APPROVE).pending
    assert (pending.last_attempt, pending.allowed_decisions) == ("running", ["approve", "reject"])
    with pytest.raises(InvalidDecision, match="still running"):
        agent.resume("s", decisions=edit)
    bank.finish(agent)
    assert agent.sessions.get("s").pending[0].last_attempt == "finished"
    with pytest.raises(InvalidDecision, match="has finished"):
        agent.resume("s", decisions=edit)
    assert (agent.resume("s").calls[0].result, len(bank.keys)) == ("Paid.", 1)


def test_an_idempotent_call_that_times_out_is_run_once_more_and_then_called_unknown(db, make_agent):
    bank = Bank(timeout=0.1, idempotent=True)
    turn = make_agent(call("pay"), "I cannot tell.", tools=[bank.pay]).send("Pay")
    bank.released.set()
    until(lambda: len(bank.keys) >= 2)  # A thread may start later than its timeout.
    assert (turn.status, turn.calls[0].status, len(bank.keys)) == ("answered", "unknown", 2)


def test_the_key_is_the_same_for_each_attempt_and_for_no_other_call(db, make_agent):
    keys = []

    def pay(ctx: ToolContext) -> str:
        """Pay the bill."""
        keys.append(ctx.idempotency_key)
        if len(keys) == 1:
            raise OutcomeUnknown("The line went dead.")
        return "Paid."

    make_agent(call("pay"), tools=[pay]).send("Pay", session_id="s")
    agent = make_agent("Done.", call("pay"), "Done.", call("pay"), "Done.", tools=[pay])
    agent.resume("s", decisions=APPROVE)
    agent.send("Pay", session_id="s")
    agent.send("Pay", session_id="t")
    assert keys[0] == keys[1] and len(set(keys)) == 3


def test_a_timeout_inside_a_tool_with_side_effects_is_not_called_a_failure_or_repeated(make_agent):
    runs = []

    def pay() -> str:
        """Pay the bill."""
        runs.append(None)
        raise TimeoutError("no answer from the bank")

    turn = make_agent(call("pay"), call("pay"), "I cannot tell.", tools=[pay]).send("Pay")
    assert (turn.calls[0].status, len(runs)) == ("unknown", 1)


def test_closing_a_stream_frees_the_session_and_the_model_hears_that_the_call_may_have_run(db, make_agent):
    bank = Bank()
    agent = make_agent(call("pay"), "Perhaps.", tools=[bank.pay], wait_seconds=0)
    events = agent.stream("Pay", session_id="s")
    assert isinstance(next(events), CallStarted) and bank.entered.wait(PATIENCE)
    events.close()
    agent.send("Did you?", session_id="s")
    bank.released.set()
    assert "may already have taken effect" in text_of(agent.script.requests[-1])
    assert_valid(agent.script.requests[-1].messages)


async def test_a_cancelled_turn_leaves_an_unknown_outcome_until_the_result_arrives(db, make_agent):
    bank = Bank()
    agent = make_agent(call("pay"), "Done.", tools=[bank.pay])
    task = asyncio.create_task(agent.asend("Pay", session_id="s"))
    assert await asyncio.to_thread(bank.entered.wait, PATIENCE)
    task.cancel()
    await asyncio.wait([task])
    assert (await agent.aresume("s")).pending[0].reason == "unknown_outcome"
    bank.finish(agent)
    assert ((await agent.aresume("s")).calls[0].result, len(bank.keys)) == ("Paid.", 1)


async def test_an_async_tool_that_times_out_is_cancelled_with_its_outcome_unknown(db, make_agent):
    stopped = asyncio.Event()

    @tool(timeout=1)
    async def pay() -> None:
        """Pay the bill."""
        try:
            await asyncio.sleep(PATIENCE)
        finally:
            stopped.set()

    turn = await make_agent(call("pay"), tools=[pay]).asend("Pay")
    await asyncio.wait_for(stopped.wait(), PATIENCE / 2)
    assert turn.pending[0].reason == "unknown_outcome"


def test_one_sessions_slow_system_prompt_holds_up_no_other(make_agent):
    both = threading.Barrier(2)

    def prompt(ctx):
        both.wait(10)
        return "Be brief."

    agent = make_agent("One.", "Two.", system_prompt=prompt)
    with ThreadPoolExecutor(2) as pool:
        assert sorted(turn.reply for turn in pool.map(agent.send, ["a", "b"])) == ["One.", "Two."]
