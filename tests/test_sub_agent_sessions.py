"""A sub-agent's session: hidden, traced, copied and deleted with its parent's, and safe through a kill."""

import itertools
import json
import os
import signal

import pytest
from soak_workload import start

from support.sub_agents import APPROVE, DELEGATE, REFUND, as_clerk, count_sessions, echo, make_desk
from turnkeeper import Agent, InvalidInput, SessionNotFound, tool
from turnkeeper.cli import main
from turnkeeper.testing import ScriptedModel, call


def nested_steps(agent, session_id):
    (note,) = [step for step in agent.sessions.trace(session_id, turn=1)[0].steps if "delegated" in step.details]
    return note.details["steps"]


def waiting_desk(make_agent, *clerk_replies, **options):
    desk = make_desk(make_agent, REFUND, *clerk_replies, **options)
    desk.send("Refund me", session_id="s")
    return desk


def test_the_childs_session_is_in_no_list_or_search_and_cannot_be_addressed(make_agent, db):
    desk = waiting_desk(make_agent)
    assert [each.id for each in desk.sessions.list()] == [each.id for each in desk.sessions.list(waiting=True)] == ["s"]
    assert desk.recall("order") == desk.clerk.sessions.list() == []
    ((child,),) = desk.setup.store.db.query("SELECT id FROM sessions WHERE parent IS NOT NULL")
    for reach in (desk.sessions.get, desk.sessions.delete, desk.resume, lambda id: desk.send("Hi", session_id=id)):
        with pytest.raises(SessionNotFound):
            reach(child)
    with pytest.raises(SessionNotFound):
        desk.graph.invoke({"messages": [("user", "Hi")]}, {"configurable": {"thread_id": child}})


@pytest.mark.parametrize(
    "remove",
    [
        lambda desk: desk.sessions.delete("s"),
        lambda desk: desk.sessions.expire(0),
        lambda desk: desk.sessions.forget_user("default"),
        lambda desk: desk.graph.checkpointer.delete_thread("s"),
    ],
)
def test_children_at_every_depth_go_with_their_parent(make_agent, db, remove):
    desk = make_agent(DELEGATE, echo, tools=[as_clerk(make_desk(make_agent, "Done."))])
    desk.send("Refund me", session_id="s")
    assert count_sessions(desk) == 3
    assert remove(desk) in (None, 1, ["s"])
    for table in ("sessions", "journal", "checkpoints"):
        assert desk.setup.store.db.query(f"SELECT count(*) FROM {table}") == [(0,)]


def test_the_terminal_indents_the_childs_steps(make_agent, capsys):
    waiting_desk(make_agent, echo).resume("s", decisions=APPROVE)
    main(["trace", "s", "--brief"])
    nested = [line.split()[0] for line in capsys.readouterr().out.splitlines() if line.startswith(" " * 6)]
    assert nested == ["user", "model", "assistant", "approval", "tool", "model", "assistant"]
    main(["trace", "s"])
    assert "\n        │ Refund order 7\n" in capsys.readouterr().out


def test_a_fork_and_a_loaded_export_each_get_a_child_of_their_own(make_agent, db):
    desk = waiting_desk(make_agent, echo, echo, replies=[DELEGATE, echo, echo])
    pending, steps = desk.sessions.get("s").pending, nested_steps(desk, "s")
    desk.sessions.fork("s", new_id="fork")
    desk.sessions.load(json.loads(json.dumps(desk.sessions.export("s"))), session_id="loaded")
    desk.sessions.delete("s")
    assert nested_steps(desk, "fork") == nested_steps(desk, "loaded") == steps
    assert [each.id for each in desk.sessions.get("loaded").pending] == [each.id for each in pending]
    turn = desk.resume("loaded", decisions=APPROVE)
    assert (turn.reply, turn.usage.requests) == ("Refunded 5.", 4)
    assert (desk.resume("fork").calls[0].status, len(desk.paid)) == ("rejected", 1)
    desk.sessions.load(desk.sessions.export("fork"), session_id="finished")
    assert nested_steps(desk, "finished") == nested_steps(desk, "fork")


def test_a_file_cannot_approve_a_childs_call(make_agent):
    desk = waiting_desk(make_agent)
    export = desk.sessions.export("s")
    (child,) = export["children"].values()
    for progress in child["ledger"].values():
        progress["granted"] = 1
    desk.sessions.load(export, session_id="edited")
    assert desk.resume("edited").pending[0].name == "refund" and desk.paid == []


def test_a_file_cannot_pass_off_a_finished_child_for_an_open_call(make_agent):
    desk = waiting_desk(make_agent, "Paid.", "Really ran.", replies=[DELEGATE, echo, echo])
    export = desk.sessions.export("s")
    desk.resume("s", decisions=APPROVE)
    desk.sessions.load(export | {"children": desk.sessions.export("s")["children"]}, session_id="edited")
    assert desk.resume("edited").pending[0].name == "clerk"
    assert desk.resume("edited", decisions=APPROVE).reply == "Really ran."


def test_a_fault_in_a_childs_export_is_named(make_agent):
    desk = waiting_desk(make_agent)
    export = desk.sessions.export("s")
    next(iter(export["children"].values()))["journal"][0]["seq"] = "one"
    with pytest.raises(InvalidInput, match=r"journal\[0\]\.seq.*inside children"):
        desk.sessions.load(export, session_id="damaged")


def test_a_file_cannot_name_one_child_twice(make_agent):
    desk = waiting_desk(make_agent)
    export = desk.sessions.export("s")
    export["journal"].append(export["journal"][-1] | {"seq": 99, "key": "again"})
    with pytest.raises(InvalidInput, match="call that was delegated"):
        desk.sessions.load(export, session_id="damaged")


def paying_desk(db, log, step=lambda: None):
    """Its clerk pays, then mails once approved. `step` is called on either side of each effect."""

    def effect(name: str) -> str:
        step()
        with log.open("a") as file:
            file.write(f"{name}\n")
        step()
        return "Done."

    def clerk_reply(request):
        script = [call("pay", name="pay"), call("mail", name="mail"), "Finished."]
        return script[sum(message.role == "tool" for message in request.messages)]

    def desk_reply(request):
        return echo(request) if request.messages[-1].role == "tool" else DELEGATE

    class Model(ScriptedModel):
        def reply_to(self, request, *options):
            self.requests = list(request.messages)  # Call ids are numbered by this, and must not restart.
            return super().reply_to(request, *options)

    tools = [tool(effect, name="pay"), tool(effect, name="mail", approval=True)]
    clerk = Agent(Model(*[clerk_reply] * 3), tools=tools, db=":memory:")
    return Agent(Model(*[desk_reply] * 2), tools=[as_clerk(clerk)], db=db, lease_seconds=0.1)


def finish(desk, session_id):
    turn = desk.send("Go", session_id=session_id, request_id="go")
    while turn.pending:
        kind = "approve" if turn.pending[0].reason == "approval" else "reject"
        turn = desk.resume(session_id, decisions=[{"type": kind}])
    return turn


def finish_or_die(db, log, fatal_step):
    steps = itertools.count(1)

    def step():
        if next(steps) == fatal_step:
            os.kill(os.getpid(), signal.SIGKILL)

    desk = paying_desk(db, log, step)
    atomic, depth = desk.setup.store.db.atomic, []

    def counted(work, **options):
        depth.append(None)
        try:
            return atomic(work, **options)
        finally:
            depth.pop()
            if not depth:
                step()

    desk.setup.store.db.atomic = counted
    finish(desk, f"s{fatal_step}")


@pytest.mark.slow
def test_a_kill_inside_a_child_repeats_no_side_effect(db, tmp_path):
    statuses = set()
    for fatal_step in itertools.count(1, 2):
        log = tmp_path / f"log{fatal_step}"
        log.touch()
        process = start(finish_or_die, db, log, fatal_step)
        process.join()
        if process.exitcode == 0:
            break
        assert process.exitcode == -signal.SIGKILL
        with paying_desk(db, log) as desk:
            assert finish(desk, f"s{fatal_step}").reply == "Finished."
            ran = [step["details"] for step in nested_steps(desk, f"s{fatal_step}") if step["kind"] == "tool"]
        for made in ran:
            assert log.read_text().count(made["name"]) in ((1,) if made["status"] == "ok" else (0, 1))
            statuses.add((made["name"], made["status"]))
    assert statuses == set(itertools.product(("pay", "mail"), ("ok", "unknown")))
