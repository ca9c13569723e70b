"""A call that names an approver is someone else's to decide, whatever the session's user tries."""

from types import SimpleNamespace

import pytest
from langchain_core.messages import AIMessage, RemoveMessage, ToolMessage
from langgraph.runtime import Runtime, ServerInfo
from langgraph.types import Command, interrupt
from pydantic import ValidationError

from turnkeeper import ConfigError, Hooks, InvalidDecision, Stop, ToolContext, tool
from turnkeeper.testing import call

ANN = {"user_id": "ann"}
CONFIG = {"configurable": {"thread_id": "s", **ANN}}
APPROVE = {"type": "approve"}
MARIA = {"type": "approve", "by": "maria"}


def edit(name, **args):
    return {"type": "edit", "edited_action": {"name": name, "args": args}}


BOTH = [call("refund", amount=500), call("mail", text="hi")]


@pytest.fixture
def ran():
    return []


@pytest.fixture
def shop(make_agent, ran):
    @tool(approval=lambda amount: amount > 100, approver="supervisor")
    def refund(amount: int, ctx: ToolContext) -> str:
        """Refund."""
        ran.append((ctx.user_id, amount))
        return f"Refunded {amount}."

    @tool(approval=True)
    def mail(text: str) -> str:
        """Mail."""
        ran.append(text)
        return "Sent."

    return lambda *replies, **options: make_agent(*replies, **{"tools": [refund, mail]} | options)


@pytest.fixture
def waiting(shop):
    agent = shop(call("refund", amount=500), "Done.")
    agent.send("Refund me.", session_id="s", **ANN)
    return agent


def queue(agent, **options):
    return [(s.user_id, s.id, call.args) for s in agent.sessions.waiting(**options) for call in s.pending]


def decisions_in(turn):
    return [step.details["decision"] for step in turn.steps if step.kind == "approval"]


def test_a_supervisor_finds_the_call_and_approves_it_after_a_restart(db, waiting, shop, ran):
    waiting.close()
    agent = shop("Done.")
    assert queue(agent, approver="supervisor") == queue(agent) == [("ann", "s", {"amount": 500})]
    assert queue(agent, approver="auditor") == []
    turn = agent.resume("s", decisions=[MARIA], **ANN)
    assert (turn.reply, ran, decisions_in(turn), queue(agent)) == ("Done.", [("ann", 500)], [MARIA], [])


@pytest.mark.parametrize("by", [{}, {"by": "ann"}, {"by": " ann "}, {"by": ""}])
def test_the_user_cannot_decide(waiting, ran, by):
    for decision in (APPROVE, {"type": "reject"}, edit("refund", amount=5), edit("mail", text="x")):
        with pytest.raises(InvalidDecision):
            waiting.resume("s", decisions=[decision | by], **ANN)
        with pytest.raises(ValidationError):
            waiting.graph.invoke(Command(resume={"decisions": [decision | by]}), CONFIG)
    assert not ran and len(queue(waiting)) == 1


def test_a_user_signed_in_to_a_langgraph_server_cannot_name_another_decider(waiting, ran):
    server = ServerInfo(assistant_id="a", graph_id="g", user=SimpleNamespace(identity="ann"))
    config = {"configurable": {"thread_id": "s", "__pregel_runtime": Runtime(server_info=server)}}
    with pytest.raises(ValidationError, match="supervisor"):
        waiting.graph.invoke(Command(resume={"decisions": [MARIA]}), config)
    assert not ran


def test_a_replay_from_before_the_call_does_not_get_past_it(shop, ran):
    agent = shop(call("refund", amount=500))
    agent.graph.invoke({"messages": [("user", "Refund me.")]}, CONFIG)
    before = next(state for state in agent.graph.get_state_history(CONFIG) if state.next == ("model",))
    agent.graph.invoke(None, {"configurable": before.config["configurable"] | ANN})
    assert not ran and len(queue(agent)) == 1


def test_an_answer_decides_nothing(waiting, ran):
    with pytest.raises(InvalidDecision, match="supervisor"):
        waiting.resume("s", answer={"decisions": [MARIA]}, **ANN)
    assert not ran


def test_a_new_message_leaves_the_call_pending_and_is_told_so(waiting, ran):
    turn = waiting.send("Any news?", session_id="s", **ANN)
    assert (turn.status, turn.number, turn.pending[0].approver) == ("needs_approval", 1, "supervisor")
    assert "supervisor" in turn.reply and turn.pending[0].messages == ["Any news?"]
    assert waiting.resume("s", decisions=[MARIA], **ANN).reply == "Done."


def test_on_the_graph_a_new_message_is_interrupted_again_and_the_approver_resumes(waiting, ran):
    paused = waiting.graph.invoke({"messages": [("user", "Any news?")]}, CONFIG)
    assert paused["__interrupt__"][0].value["action_requests"][0]["approver"] == "supervisor"
    done = waiting.graph.invoke(Command(resume={"decisions": [MARIA]}), CONFIG)
    assert done["messages"][-1].text == "Done." and ran == [("ann", 500)]


def with_call(message, name, **args):
    return AIMessage("", id=message.id, tool_calls=[{"id": message.tool_calls[0]["id"], "name": name, "args": args}])


@pytest.mark.parametrize(
    "change",
    [
        lambda asked: with_call(asked, "refund", amount=9000),
        lambda asked: with_call(asked, "mail", text="x"),
        lambda asked: RemoveMessage(asked.id),
        lambda asked: ToolMessage("Refunded.", tool_call_id=asked.tool_calls[0]["id"]),
    ],
)
def test_an_edit_of_the_state_changes_nothing(waiting, ran, change):
    waiting.graph.update_state(CONFIG, {"messages": [change(waiting.graph.get_state(CONFIG).values["messages"][-1])]})
    waiting.graph.invoke(None, CONFIG)
    assert not ran and queue(waiting) == [("ann", "s", {"amount": 500})]
    waiting.resume("s", decisions=[MARIA], **ANN)
    assert ran == [("ann", 500)]


def test_the_state_cannot_say_who_decides(waiting, ran):
    (pending,) = waiting.sessions.get("s", **ANN).pending
    forged = {"progress": {"asking": [vars(pending) | {"name": "mail", "approver": None}]}}
    with pytest.raises(ValidationError, match="supervisor"):
        waiting.graph.invoke(Command(resume={"decisions": [APPROVE]}, update=forged), CONFIG)
    assert not ran


def test_a_started_call_cannot_be_raised_past_the_rule(make_agent, ran):
    @tool(approval=lambda amount: amount > 100, approver="supervisor")
    def refund(amount: int) -> str:
        """Refund."""
        ran.append((interrupt("To which card?"), amount))
        return "Refunded."

    agent = make_agent(call("refund", amount=5), tools=[refund])
    asked = agent.graph.invoke({"messages": [("user", "Refund me.")]}, CONFIG)["messages"][-1]
    agent.graph.invoke(Command(resume="Visa", update={"messages": [with_call(asked, "refund", amount=900)]}), CONFIG)
    assert not ran and queue(agent) == [("ann", "s", {"amount": 900})]


def test_a_file_cannot_say_who_decides(waiting, ran):
    data = waiting.sessions.export("s", **ANN)
    data["pending"][0]["approver"] = "customer"
    for row in data["ledger"].values():
        row["granted"] = 1
    waiting.sessions.load(data, session_id="loaded", **ANN)
    waiting.sessions.load(data | {"pending": []}, session_id="bare", **ANN)
    for copy in ("loaded", "bare"):
        assert waiting.send("Well?", session_id=copy, **ANN).pending[0].approver == "supervisor"
        with pytest.raises(InvalidDecision, match="supervisor"):
            waiting.resume(copy, decisions=[APPROVE], **ANN)
    assert not ran


def test_a_call_stored_before_its_tool_had_an_approver_is_the_approvers(shop, ran):
    before = shop(call("mail", text="hi"))
    before.send("Mail it.", session_id="s", **ANN)
    agent = shop("Done.", tools=[tool(before.tools["mail"], approver="editor")])
    assert len(queue(agent, approver="editor")) == 1
    with pytest.raises(InvalidDecision, match="editor"):
        agent.resume("s", decisions=[APPROVE], **ANN)
    assert agent.resume("s", decisions=[MARIA], **ANN).reply == "Done."


def test_a_users_edit_to_the_approvers_tool_goes_to_the_approver(shop, ran):
    agent = shop(call("mail", text="hi"))
    agent.send("Mail it.", session_id="s", **ANN)
    turn = agent.resume("s", decisions=[edit("refund", amount=900)], **ANN)
    assert not ran and turn.pending[0].approver == "supervisor"


def test_an_approver_may_edit_the_arguments_but_not_the_tool(waiting, ran):
    with pytest.raises(InvalidDecision, match="not the tool"):
        waiting.resume("s", decisions=[edit("mail", text="x") | {"by": "maria"}], **ANN)
    turn = waiting.resume("s", decisions=[edit("refund", amount=300) | {"by": "maria"}], **ANN)
    assert turn.calls[0].result == "Refunded 300."
    assert "the approver (supervisor) changed the call" in waiting.script.requests[-1].messages[-1].content


def test_a_decision_on_other_arguments_is_refused(waiting, ran):
    with pytest.raises(InvalidDecision, match="other arguments"):
        waiting.resume("s", decisions=[MARIA | {"args": {"amount": 150}}], **ANN)
    assert not ran


@pytest.mark.parametrize("steps", [[[APPROVE], [MARIA]], [[MARIA], [APPROVE]], [[MARIA, APPROVE]]])
def test_in_a_mixed_round_each_decides_their_own_calls(shop, ran, steps):
    agent = shop(BOTH, "Done.")
    agent.send("Both.", session_id="s", **ANN)
    with pytest.raises(InvalidDecision, match="supervisor"):
        agent.resume("s", decisions=[APPROVE, APPROVE], **ANN)
    for decisions in steps:
        assert not ran
        assert agent.send("Any news?", session_id="s", **ANN).status == "needs_approval"
        turn = agent.resume("s", decisions=decisions, **ANN)
    assert ran == [("ann", 500), "hi"]
    assert sorted(decision["by"] for decision in decisions_in(turn)) == ["ann", "maria"]


def test_the_users_approval_does_not_pass_to_a_call_swapped_in_through_the_state(shop, ran):
    @tool(approval=True)
    def ask() -> str:
        """Ask."""
        return interrupt("Sure?")

    agent = shop(call("ask"), tools=[ask, *shop().tools.values()])
    agent.send("Go.", session_id="s", **ANN)
    agent.resume("s", decisions=[APPROVE], **ANN)
    asked = agent.graph.get_state(CONFIG).values["messages"][-1]
    agent.graph.update_state(CONFIG, {"messages": [with_call(asked, "refund", amount=900)]})
    assert agent.resume("s", **ANN).pending[0].approver == "supervisor" and not ran


def test_an_approver_alone_decides_on_every_call(make_agent):
    agent = make_agent(call("wipe"), tools=[tool(lambda: "Wiped.", name="wipe", description="Wipe.", approver="主管")])
    assert agent.send("Wipe.").pending[0].approver == "主管"


@pytest.mark.parametrize("role", ["", " ", ["a", "b"], True, "a,b"])
def test_an_approver_is_one_name(role):
    with pytest.raises(ConfigError, match="not a role"):
        tool(approver=role)


def test_a_message_that_a_hook_stops_leaves_the_call_pending(shop, ran):
    class Polite(Hooks):
        def on_message(self, text, ctx):
            if "!" in text:
                raise Stop("Please do not shout.")
            return text

    agent = shop(call("refund", amount=500), hooks=[Polite()])
    agent.send("Refund me.", session_id="s", **ANN)
    agent.send("Now!", session_id="s", **ANN)
    agent.graph.invoke({"messages": [("user", "Now!")]}, CONFIG)
    agent.graph.invoke(None, CONFIG)
    assert len(queue(agent)) == 1


def test_a_sub_agents_approver_decides_through_the_parent(make_agent, shop, ran):
    child = shop(BOTH, "Refunded.")
    agent = make_agent(call("desk", message="Go."), "Done.", tools=[child.as_tool(name="desk", description="Desk.")])
    agent.send("Refund me.", session_id="s", **ANN)
    assert queue(agent) == [("ann", "s", {"amount": 500})]
    assert "supervisor" in agent.send("Any news?", session_id="s", **ANN).reply
    with pytest.raises(InvalidDecision, match="supervisor"):
        agent.resume("s", decisions=[APPROVE, APPROVE], **ANN)
    assert [left.name for left in agent.resume("s", decisions=[MARIA], **ANN).pending] == ["mail"]
    assert agent.resume("s", decisions=[APPROVE], **ANN).reply == "Done." and ran == [("ann", 500), "hi"]
