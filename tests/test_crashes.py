"""Real processes, killed at each step of a turn."""

import itertools
import os
import signal

import pytest
from langgraph.types import Command
from soak_workload import Log, audit, open_agent, settle, start

APPROVE = {"decisions": [{"type": "approve"}]}


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def take_turn(db, log, session_id, fatal_step, direct):
    """A step is a transaction's end, a model request, or either side of an effect."""
    steps, depth = itertools.count(1), []

    def step():
        if next(steps) == fatal_step:
            die()

    agent = open_agent(db, log, step, lease_seconds=0.1)
    atomic = agent.setup.store.db.atomic

    def counted(work, **options):
        def nested():
            depth.append(None)
            try:
                return work()
            finally:
                depth.pop()

        result = atomic(nested, **options)
        if not depth:
            step()
        return result

    agent.setup.store.db.atomic = counted
    if direct:
        config = {"configurable": {"thread_id": session_id}}
        agent.graph.invoke({"messages": [("user", "mail a")]}, config)
        log.add("allow-mail", "a 1")
        agent.graph.invoke(Command(resume=APPROVE), config)
    else:
        settle(agent, log, agent.send("mail a", session_id=session_id, request_id="a"), lambda: False)


def killed_at_each_step(db, folder, direct=False, stride=1):
    """Yields a session and its log for each step, until a turn gets through alive."""
    for fatal_step in itertools.count(1, stride):
        session_id, log = f"s{fatal_step}", Log(folder / f"log{fatal_step}")
        child = start(take_turn, db, log, session_id, fatal_step, direct)
        child.join()
        if child.exitcode == 0:
            assert fatal_step > 20
            return
        assert child.exitcode == -signal.SIGKILL
        yield session_id, log


@pytest.mark.slow
def test_after_a_kill_at_any_step_the_turn_can_be_resumed_sent_again_or_left(db, tmp_path):
    reasons = set()
    for session_id, log in killed_at_each_step(db, tmp_path):
        for way in ("send again", "new message", "resume"):
            own, own_id = Log(tmp_path / f"{session_id} {way}"), f"{session_id} {way}"
            own.path.write_text(log.path.read_text())
            with open_agent(db, own) as agent:
                if way == "resume":
                    own_id = session_id
                else:
                    agent.sessions.fork(session_id, new_id=own_id)
                finished = finished_calls(agent, own_id)
                if way == "new message":
                    turn = agent.send("pay b", session_id=own_id)
                elif way == "resume" and agent.sessions.get(own_id).turns:
                    turn = agent.resume(own_id)
                else:
                    turn = agent.send("mail a", session_id=own_id, request_id="a")
                reasons |= {(call.name, call.reason) for call in turn.pending}
                turn = settle(agent, own, turn, lambda: False)
                assert turn.reply == ("done b" if way == "new message" else "done a")
                assert audit(agent, own, own_id) == [], own_id
                assert all(own.counts()[name, "a"] == 1 for name in finished)
    assert reasons == {("mail", "approval"), ("pay", "unknown_outcome"), ("mail", "unknown_outcome")}


def finished_calls(agent, session_id):
    calls = [call for message in agent.sessions.get(session_id).messages for call in message.calls]
    return [call.name for call in calls if call.status == "ok"]


@pytest.mark.slow
def test_a_graph_invoked_directly_goes_on_from_its_checkpoint_after_a_kill(db, tmp_path):
    for place, (session_id, log) in enumerate(killed_at_each_step(db, tmp_path, direct=True, stride=3)):
        config = {"configurable": {"thread_id": session_id}}
        with open_agent(db, log) as agent:
            if place % 2 and agent.sessions.get(session_id).turns:
                assert settle(agent, log, agent.resume(session_id), lambda: False).reply == "done a"
            elif agent.graph.get_state(config).created_at:
                state = agent.graph.invoke(None, config)
                while "__interrupt__" in state:
                    (request,) = state["__interrupt__"][0].value["action_requests"]
                    unknown = "may already" in request["description"]
                    log.add("allow-mail", "a 1")
                    state = agent.graph.invoke(
                        Command(resume={"decisions": [{"type": "reject"}]} if unknown else APPROVE), config
                    )
                assert state["messages"][-1].text == "done a", session_id
            elif not agent.sessions.list():  # The first checkpoint is written in the background: this came before it.
                assert not log.counts()
                continue
            assert audit(agent, log, session_id) == [], session_id


class DiesAfter(Log):
    def __init__(self, path, fatal_event):
        super().__init__(path)
        self.fatal_event = fatal_event

    def add(self, event, name):
        super().add(event, name)
        if event == self.fatal_event:
            die()


def pay(db, log):
    open_agent(db, log, lease_seconds=0.1).send("pay a", session_id="s", request_id="a")


@pytest.mark.parametrize(("decision", "payments", "status"), [("approve", 2, "ok"), ("reject", 1, "unknown")])
def test_a_payment_cut_off_by_a_kill_runs_again_only_if_the_user_says_so(db, tmp_path, decision, payments, status):
    log = Log(tmp_path / "log")
    start(pay, db, DiesAfter(log.path, "pay")).join()
    with open_agent(db, log) as agent:
        for _ in range(2):
            (pending,) = agent.resume("s").pending
            assert pending.reason == "unknown_outcome" and "may already have happened" in pending.description
        turn = agent.resume("s", decisions=[{"type": decision}])
    assert (log.counts()["pay", "a"], turn.calls[-1].status, turn.reply) == (payments, status, "done a")


def test_an_idempotent_tool_that_kills_its_process_is_run_again_only_once(db, tmp_path):
    log = Log(tmp_path / "log")
    for _ in range(2):
        start(pay, db, DiesAfter(log.path, "look")).join()
    with open_agent(db, log) as agent:
        turn = agent.resume("s")
    assert (log.counts()["look", "a"], turn.calls[0].status, turn.reply) == (2, "unknown", "done a")
