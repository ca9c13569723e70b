"""`Agent.as_tool`: running a sub-agent, and deciding on its calls."""

import asyncio
import threading

import pytest
from fastapi.testclient import TestClient
from langchain_core.callbacks import UsageMetadataCallbackHandler
from langgraph.types import Command, interrupt

from support.sub_agents import APPROVE, DELEGATE, REFUND, as_clerk, echo, make_desk, refund
from turnkeeper import CallStarted, ConfigError, InvalidDecision, ModelError, TextDelta, Usage, tool
from turnkeeper.server import create_app
from turnkeeper.testing import RawReply, call

CONFIG = {"configurable": {"thread_id": "s"}}


def edit(**args):
    return [{"type": "edit", "edited_action": {"name": "refund", "args": args}}]


def note() -> str:
    """Write a note."""
    return "Noted."


def test_the_child_sees_only_the_message_and_its_reply_is_the_result(make_agent):
    desk = make_desk(make_agent, "Done.", replies=["Noted.", DELEGATE, "All set."])
    desk.send("The refund for order 7 goes to my secret account")
    turn = desk.send("Go on")
    assert [(made.name, made.status, made.result) for made in turn.calls] == [("clerk", "ok", "Done.")]
    (request,) = desk.clerk.script.requests
    assert "Refund order 7" in request.messages[-1].content and "secret" not in repr(request.messages)
    assert desk.script.requests[0].tools[0].parameters["required"] == ["message"]


@pytest.mark.parametrize(
    ("decisions", "paid", "reply"),
    [
        (APPROVE, [("ann", 5)], "Refunded 5."),
        (edit(amount="3"), [("ann", 3)], "Refunded 3."),
        ([{"type": "reject", "message": "Too much"}], [], "Too much"),
    ],
)
def test_a_childs_call_is_decided_by_the_parents_caller_after_a_restart(make_agent, db, decisions, paid, reply):
    (pending,) = make_desk(make_agent, REFUND).send("Refund me", session_id="s", user_id="ann").pending
    assert (pending.name, pending.args, pending.reason) == ("refund", {"amount": 5}, "approval")

    desk = make_desk(make_agent, echo, replies=[echo])
    assert desk.resume("s", user_id="ann").pending == [pending]
    with pytest.raises(InvalidDecision, match="amount"):
        desk.resume("s", user_id="ann", decisions=edit(amount="lots"))
    turn = desk.resume("s", user_id="ann", decisions=[decisions[0] | {"call_id": pending.id}])
    assert desk.paid == paid and reply in turn.reply and turn.usage.requests == 4


def test_one_approval_is_not_spent_on_the_childs_next_call(make_agent):
    desk = make_desk(make_agent, REFUND, REFUND, "Done.")
    desk.send("Refund me", session_id="s")
    (second,) = desk.resume("s", decisions=APPROVE).pending
    assert len(desk.paid) == 1
    assert desk.resume("s", decisions=[APPROVE[0] | {"call_id": second.id}]).reply == "Done." and len(desk.paid) == 2


def test_two_calls_to_a_sub_agent_wait_one_after_the_other(make_agent):
    desk = make_desk(make_agent, REFUND, "One.", call("refund", amount=6), "Two.", replies=[[DELEGATE] * 2, echo])
    assert [each.args for each in desk.send("Refund me", session_id="s").pending] == [{"amount": 5}]
    assert [each.args for each in desk.resume("s", decisions=APPROVE).pending] == [{"amount": 6}]
    assert [made.result for made in desk.resume("s", decisions=APPROVE).calls] == ["One.", "Two."]


def test_the_delegation_itself_can_need_approval(make_agent):
    desk = make_desk(make_agent, REFUND, echo, approval={"clerk": True})
    assert desk.send("Refund me", session_id="s").pending[0].name == "clerk"
    assert desk.resume("s", decisions=APPROVE).pending[0].name == "refund"
    assert desk.resume("s", decisions=APPROVE).reply == "Refunded 5."


def test_the_graph_interrupts_for_a_childs_call(make_agent):
    desk = make_desk(make_agent, REFUND, echo)
    (asked,) = desk.graph.invoke({"messages": [("user", "Refund me")]}, CONFIG)["__interrupt__"]
    assert asked.value["action_requests"][0]["name"] == "refund"
    assert "amount" in asked.value["review_configs"][0]["args_schema"]["properties"]
    state = desk.graph.invoke(Command(resume={"decisions": edit(amount=2)}), CONFIG)
    assert "Refunded 2." in state["messages"][-1].text and desk.paid == [("default", 2)]


def test_a_childs_call_is_edited_over_http(make_agent):
    desk = make_desk(make_agent, REFUND, echo)
    (pending,) = desk.send("Refund me", session_id="s").pending
    with TestClient(create_app(desk), base_url="http://localhost", client=("127.0.0.1", 1)) as client:
        checked = client.post("/v1/sessions/s/check-edit", json={"callId": pending.id, "args": {"amount": "2"}})
        assert checked.json() == {"args": {"amount": 2}}
        assert "Refunded 2." in client.post("/v1/sessions/s/resume", json={"decisions": edit(amount=2)}).text
        assert "Refund order 7" in client.get("/v1/sessions/s/trace").text


def test_a_childs_tool_can_ask_questions(make_agent):
    def book() -> str:
        """Book a seat."""
        return f"{interrupt('Which row?')}{interrupt('Which seat?')}"

    desk = make_desk(make_agent, call("book"), echo, tools=[book])
    assert desk.send("Book", session_id="s").pending[0].question == "Which row?"
    assert desk.resume("s", answer=0).pending[0].question == "Which seat?"
    assert desk.resume("s", answer="C").reply == "0C"


def test_a_new_message_declines_the_childs_call_and_says_what_had_run(make_agent):
    desk = make_desk(make_agent, call("note"), REFUND, replies=[DELEGATE, "Fine."], tools=[note, refund])
    desk.send("Refund me", session_id="s")
    assert desk.send("Never mind", session_id="s").reply == "Fine."
    (result,) = [message.content for message in desk.sessions.get("s").messages if message.role == "tool"]
    assert "note {}: ok" in result and "refund" not in result and desk.paid == []


def test_a_child_that_fails_is_an_error_result_that_says_what_had_run(make_agent):
    desk = make_desk(make_agent, call("note"), ModelError("The model is gone."), tools=[note])
    (made,) = desk.send("Refund me").calls
    assert made.status == "error" and "The model is gone." in made.result and "note {}: ok" in made.result


def test_usage_adds_up_and_callbacks_see_the_child(make_agent):
    reply = RawReply("Done.", input_tokens=100, output_tokens=10)
    desk, seen = make_desk(make_agent, reply), UsageMetadataCallbackHandler()
    turn = desk.send("Refund me", session_id="s", callbacks=[seen])
    own = [step.details for step in turn.steps if step.kind == "model"]
    total = Usage(100 + sum(d["input_tokens"] for d in own), 10 + sum(d["output_tokens"] for d in own), 3)
    assert turn.usage == desk.sessions.trace("s")[0].usage == total
    assert seen.usage_metadata["scripted"]["input_tokens"] >= 100


def test_the_childs_text_is_in_no_stream_of_the_parents(make_agent):
    desk = make_desk(make_agent, "Private.", "Private.", replies=[DELEGATE, "Public."] * 2)
    events = list(desk.stream("Refund me"))
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == "Public."
    assert [event.call.name for event in events if isinstance(event, CallStarted)] == ["clerk"]
    chunks = desk.graph.stream({"messages": [("user", "Refund me")]}, CONFIG, stream_mode="messages", subgraphs=True)
    assert "".join(message.text for _, (message, _) in chunks if message.type != "tool") == "Public."


def test_a_childs_async_tool_runs_on_the_callers_loop(make_agent):
    async def where() -> int:
        """Name the loop."""
        return id(asyncio.get_running_loop())

    async def main():
        turn = await make_desk(make_agent, call("where"), echo, tools=[where]).asend("Where?")
        assert turn.reply == str(await where())

    asyncio.run(main())


class Stuck:
    """A tool that runs until it is released."""

    def __init__(self):
        self.started, self.released = threading.Event(), threading.Event()

    def work(self) -> str:
        """Work."""
        self.started.set()
        assert self.released.wait(60)
        return "Worked."


def test_the_parents_tool_timeout_does_not_bound_a_whole_child_turn(make_agent):
    assert make_desk(make_agent, call("note"), echo, tools=[note], tool_timeout=1e-6).send("Go").reply == "Noted."


def test_a_timeout_on_the_sub_agent_stops_its_turn(make_agent):
    stuck = Stuck()
    clerk = make_agent(call("work"), "Too late.", tools=[stuck.work])
    (made,) = make_agent(DELEGATE, "Sorry.", tools=[tool(as_clerk(clerk), timeout=0.5)]).send("Go").calls
    stuck.released.set()
    assert made.status == "unknown" and "limit of 0.5 s" in made.result
    assert "Too late." in clerk.script.replies


def test_cancelling_the_parent_stops_the_child_and_resuming_repeats_nothing(make_agent):
    stuck = Stuck()
    desk = make_desk(make_agent, call("work"), "Done.", tools=[stuck.work])
    events = desk.stream("Go", session_id="s")
    assert isinstance(next(events), CallStarted) and stuck.started.wait(60)
    events.close()
    (pending,) = desk.resume("s").pending
    stuck.released.set()
    assert (pending.name, pending.reason, desk.clerk.script.replies) == ("work", "unknown_outcome", ["Done."])
    assert desk.resume("s", decisions=[{"type": "reject"}]).reply == "Done."


def test_an_approval_rises_through_five_levels_and_a_sixth_is_refused(make_agent):
    agent = make_agent(REFUND, echo, tools=[refund])
    for _ in range(5):
        agent = make_agent(DELEGATE, echo, tools=[as_clerk(agent)])
    paid = []
    agent.send("Refund me", session_id="s", deps=paid)
    turn = agent.resume("s", decisions=edit(amount=1), deps=paid)
    assert "Refunded 1." in turn.reply and (paid, turn.usage.requests) == ([("default", 1)], 12)
    with pytest.raises(ConfigError, match="nested 5 deep"):
        as_clerk(agent)
