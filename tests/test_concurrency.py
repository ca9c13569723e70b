"""Several writers on one session."""

import asyncio
import os
import signal
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from langgraph.types import Command
from soak_workload import PROCESSES, Log, audit, open_agent, start

from turnkeeper import InvalidDecision, InvalidInput, ModelError, SessionBusy, SessionNotFound, tool
from turnkeeper.storage.ledger import Ledger
from turnkeeper.testing import call

CONFIG = {"configurable": {"thread_id": "s"}}
PATIENCE = 30


class Gate:
    """A scripted reply that waits until the test lets it through."""

    def __init__(self, reply="Late."):
        self.reply, self.reached, self.opened = reply, threading.Event(), threading.Event()

    def __call__(self, request):
        self.reached.set()
        assert self.opened.wait(PATIENCE)
        return self.reply


@pytest.fixture
def pool():
    with ThreadPoolExecutor(16) as threads:
        yield threads


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "log")


def texts(agent):
    return [message.content for message in agent.sessions.get("s").messages]


def test_sends_from_threads_and_two_agents_take_turns(db, log, pool):
    with open_agent(db, log) as one, open_agent(db, log) as other:
        turns = list(pool.map(lambda n: (one, other)[n % 2].send(f"pay n{n}", session_id="s"), range(8)))
        assert [turn.reply for turn in turns] == [f"done n{n}" for n in range(8)]
        assert sorted(turn.number for turn in turns) == list(range(1, 9))
        assert audit(one, log, "s") == []


async def test_sends_from_tasks_take_turns(db, log):
    with open_agent(db, log) as agent:
        turns = await asyncio.gather(*(agent.asend(f"pay n{n}", session_id="s") for n in range(6)))
        assert [turn.reply for turn in turns] == [f"done n{n}" for n in range(6)]
        assert audit(agent, log, "s") == []


def open_and_send(db, log, name, line):
    line.wait(PATIENCE)
    with open_agent(db, log) as agent:
        assert agent.send(f"pay {name}", session_id="s").reply == f"done {name}"


def test_processes_that_create_one_database_at_once_all_get_their_turn(db, log):
    line = PROCESSES.Barrier(5)
    for child in [start(open_and_send, db, log, f"n{n}", line) for n in range(5)]:
        child.join()
        assert child.exitcode == 0
    with open_agent(db, log) as agent:
        assert agent.sessions.get("s").turns == 5
        assert audit(agent, log, "s") == []


def test_sessions_never_wait_for_each_others_models(db, make_agent, pool):
    together = threading.Barrier(14)  # More than Postgres's pool has connections.
    agent = make_agent(*[lambda _: f"Place {together.wait(PATIENCE)}"] * 14)
    assert len(set(pool.map(lambda n: agent.send("Hello").reply, range(14)))) == 14


@pytest.mark.slow
def test_a_slow_turn_keeps_its_lease_and_waiting_has_a_limit(db, make_agent, pool):
    gate = Gate()
    slow, impatient = make_agent(gate, lease_seconds=3), make_agent(wait_seconds=4)
    first = pool.submit(slow.send, "First", session_id="s")
    assert gate.reached.wait(PATIENCE)
    with pytest.raises(SessionBusy, match=r"Nothing was recorded.*AGENT_WAIT_SECONDS"):
        impatient.send("Second", session_id="s")
    gate.opened.set()
    assert first.result().reply == "Late."
    assert texts(slow) == ["First", "Late."]


def freeze_in_a_turn(db, log, frozen):
    def step():
        if log.counts()["seen", "a"] == 2:  # The model is about to ask for the payment.
            database = agent.setup.store.db
            with getattr(database, "_lock", threading.Lock()):  # Between two of the renewer's writes.
                frozen.set()
                os.kill(os.getpid(), signal.SIGSTOP)

    agent = open_agent(db, log, step, lease_seconds=0.2)
    with pytest.raises(SessionBusy, match="Another writer has taken"):
        agent.send("pay a", session_id="s")


def test_a_frozen_holder_loses_the_session_and_cannot_write_afterwards(db, log):
    frozen = PROCESSES.Event()
    child = start(freeze_in_a_turn, db, log, frozen)
    try:
        assert frozen.wait(PATIENCE)
        with open_agent(db, log) as agent:
            assert agent.send("pay b", session_id="s").reply == "done b"
            before = agent.sessions.trace("s"), agent.graph.get_state(CONFIG)
            os.kill(child.pid, signal.SIGCONT)
            child.join(PATIENCE)
            assert child.exitcode == 0
            assert (agent.sessions.trace("s"), agent.graph.get_state(CONFIG)) == before
            assert log.counts()["pay", "a"] == 0
    finally:
        child.kill()


def test_a_request_sent_again_gives_the_same_turn(db, make_agent, pool):
    agent = make_agent("One.", "Two.")
    turns = list(pool.map(lambda _: agent.send("First", request_id="r"), range(4)))
    session_id = turns[0].session_id
    agent.send("Second", session_id=session_id)
    assert [*turns, agent.send("First", request_id="r")] == [turns[0]] * 5
    with pytest.raises(InvalidInput, match="another message"):
        agent.send("Other", session_id=session_id, request_id="r")


def test_a_request_sent_again_after_a_failure_finishes_its_turn(db, make_agent):
    agent = make_agent(ModelError("Down."), "Up.")
    with pytest.raises(ModelError):
        agent.send("Hello", session_id="s", request_id="r")
    assert agent.send("Hello", session_id="s", request_id="r").number == 1
    assert texts(agent) == ["Hello", "Up."]


def test_an_approval_given_twice_at_once_counts_once(db, log, pool):
    with open_agent(db, log) as agent:
        agent.send("mail a", session_id="s")
        tries = [pool.submit(agent.resume, "s", decisions=[{"type": "approve"}]) for _ in range(4)]
        assert sum(isinstance(each.exception(), InvalidDecision) for each in tries) == 3
    assert log.counts()["mail", "a"] == 1


def test_a_direct_invoke_is_refused_while_an_agent_holds_the_session(db, make_agent, pool):
    gate = Gate()
    agent = make_agent(gate, "Next.")
    first = pool.submit(agent.send, "First", session_id="s")
    assert gate.reached.wait(PATIENCE)
    with pytest.raises(SessionBusy):
        agent.graph.invoke({"messages": [("user", "Refused")]}, CONFIG)
    gate.opened.set()
    first.result()
    agent.send("Second", session_id="s")
    assert texts(agent) == ["First", "Late.", "Second", "Next."]


@pytest.mark.parametrize("overtaker", ["agent", "direct"])
@pytest.mark.parametrize("afterwards", ["agent", "direct"])
def test_a_direct_invoke_that_is_overtaken_fails_and_loses_nothing(db, make_agent, pool, overtaker, afterwards):
    gate = Gate()
    agent = make_agent(gate, "Quick.", "Last.")
    ways = {
        "agent": lambda text: agent.send(text, session_id="s"),
        "direct": lambda text: agent.graph.invoke({"messages": [("user", text)]}, CONFIG),
    }
    slow = pool.submit(ways["direct"], "First")
    assert gate.reached.wait(PATIENCE)
    ways[overtaker]("Second")
    gate.opened.set()
    assert isinstance(slow.exception(), SessionBusy)
    ways[afterwards]("Third")
    assert texts(agent) == ["First", "Second", "Quick.", "Third", "Last."]
    assert [message.content for message in agent.graph.get_state(CONFIG).values["messages"]] == texts(agent)


def test_two_direct_runs_that_reach_one_call_together_run_it_once(db, make_agent, pool, monkeypatch):
    runs, together = [], threading.Barrier(2)

    def pay() -> str:
        """Pay the bill."""
        runs.append(None)
        time.sleep(0.05)
        return "Paid."

    agent = make_agent(call("pay"), "Done.", "Done.", tools=[pay])
    agent.graph.invoke({"messages": [("user", "Pay")]}, CONFIG, interrupt_before=["tools"])
    read, readers = Ledger.read, set()

    def read_together(ledger):
        progress = read(ledger)
        if threading.get_ident() not in readers:
            readers.add(threading.get_ident())
            together.wait(PATIENCE)
        return progress

    monkeypatch.setattr(Ledger, "read", read_together)
    errors = [each.exception() for each in [pool.submit(agent.graph.invoke, None, CONFIG) for _ in range(2)]]
    assert len(runs) == 1
    assert {type(error) for error in errors} == {type(None), SessionBusy}


@pytest.mark.parametrize(
    "decision", [{"type": "approve"}, {"type": "edit", "edited_action": {"name": "mail", "args": {"name": "b"}}}]
)
def test_a_stale_decision_neither_runs_the_call_again_nor_rewrites_it(db, log, decision):
    with open_agent(db, log) as agent:
        agent.graph.invoke({"messages": [("user", "mail a")]}, CONFIG)
        waiting = agent.graph.get_state(CONFIG).config
        agent.resume("s", decisions=[{"type": "approve"}])
        agent.graph.invoke(Command(resume={"decisions": [decision]}), waiting)
        mail = [made for message in agent.sessions.get("s").messages for made in message.calls][-1]
    assert (mail.args, mail.result) == ({"name": "a"}, "mail a: ok")
    assert (log.counts()["mail", "a"], log.counts()["mail", "b"]) == (1, 0)


@pytest.mark.parametrize("direct", [False, True])
def test_deleting_a_session_stops_its_running_turn_and_nothing_comes_back(db, make_agent, pool, direct):
    gate = Gate(call("pay"))
    agent = make_agent("Noted.", gate, tools=[tool(lambda: pytest.fail("It ran."), name="pay", description="Pay.")])
    agent.send("A secret", session_id="s")
    if direct:
        running = pool.submit(agent.graph.invoke, {"messages": [("user", "Pay")]}, CONFIG)
    else:
        running = pool.submit(agent.send, "Pay", session_id="s")
    assert gate.reached.wait(PATIENCE)
    agent.sessions.delete("s")
    gate.opened.set()
    assert isinstance(running.exception(), SessionBusy | SessionNotFound)
    database = agent.setup.store.db
    tables = ("sessions", "journal", "ledger", *database.checkpoint_tables)
    assert [table for table in tables if database.query(f"SELECT 1 FROM {table}")] == []
