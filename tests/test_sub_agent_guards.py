"""Approvers, hooks and budgets hold inside a sub-agent."""

import pytest
from fastapi.testclient import TestClient

from support.sub_agents import APPROVE, DELEGATE, REFUND, as_clerk, echo, make_desk, refund
from turnkeeper import HookError, Hooks, InvalidDecision, Stop, tool
from turnkeeper.server import create_app
from turnkeeper.testing import RawReply, call

SUPERVISED = [tool(refund, approver="supervisor")]
BY_MARIA = [{"type": "approve", "by": "maria"}]


def look() -> str:
    """Look."""
    return "Seen."


def costing(tokens, made):
    return RawReply(calls=(made,), finish_reason="tool_calls", input_tokens=tokens)


@pytest.mark.parametrize("tools_when_asked", [SUPERVISED, [refund]], ids=["named from the start", "named since"])
def test_a_childs_call_that_names_an_approver_is_theirs_alone(make_agent, tools_when_asked):
    make_desk(make_agent, REFUND, tools=tools_when_asked).send("Refund me", session_id="s")
    desk = make_desk(make_agent, echo, replies=[echo], tools=SUPERVISED)
    assert [each.id for each in desk.sessions.waiting(approver="supervisor")] == ["s"]
    for decisions in (APPROVE, [{"type": "reject"}], [{"type": "approve", "by": "default"}]):
        with pytest.raises(InvalidDecision):
            desk.resume("s", decisions=decisions)
    assert desk.send("Any news?", session_id="s").pending and desk.paid == []
    assert desk.resume("s", decisions=BY_MARIA).reply == "Refunded 5."
    assert desk.sessions.waiting() == []


def test_over_http_only_the_role_decides_a_childs_call(make_agent):
    desk = make_desk(make_agent, REFUND, echo, tools=SUPERVISED)
    desk.send("Refund me", session_id="s", user_id="ann")
    app = create_app(
        desk,
        user=lambda request: request.headers["x-user"],
        roles=lambda request, user_id: ["supervisor"] if user_id == "maria" else [],
    )
    ann, maria = (TestClient(app, headers={"x-user": user}) for user in ("ann", "maria"))
    assert ann.post("/v1/sessions/s/resume", json={"decisions": BY_MARIA}).status_code == 403
    assert "clerk: refund" in maria.get("/v1/approvals").text
    assert maria.post("/v1/sessions/s/resume", json={"userId": "ann", "decisions": APPROVE}).status_code == 200
    assert desk.paid == [("ann", 5)]


def test_a_loaded_childs_call_is_still_the_approvers(make_agent):
    desk = make_desk(make_agent, REFUND, tools=SUPERVISED)
    desk.send("Refund me", session_id="s")
    export = desk.sessions.export("s")
    next(iter(export["children"].values()))["pending"][0].pop("approver", None)
    assert desk.sessions.load(export, session_id="edited").pending[0].approver == "supervisor"
    with pytest.raises(InvalidDecision):
        desk.resume("edited", decisions=APPROVE)


def test_the_parents_budget_holds_inside_the_child_and_through_an_approval(make_agent):
    replies = [costing(30, REFUND), costing(30, call("look")), costing(30, call("look")), "Never asked for."]
    desk = make_desk(make_agent, *replies, replies=[costing(30, DELEGATE)], tools=[refund, look], max_turn_tokens=100)
    desk.send("Refund me", session_id="s")
    turn = desk.resume("s", decisions=APPROVE)
    assert (turn.status, turn.usage.input_tokens, desk.clerk.script.replies) == ("stopped", 120, ["Never asked for."])


def test_on_request_sees_the_usage_of_the_whole_turn(make_agent):
    seen = []

    class Meter(Hooks):
        def on_request(self, usage, ctx):
            seen.append(usage.requests)

    desk = make_desk(make_agent, REFUND, echo, hooks=[Meter()])
    desk.send("Refund me", session_id="s")
    desk.resume("s", decisions=APPROVE)
    assert seen == [0, 1, 2, 3]


class NoRefunds(Hooks):
    def __init__(self, error):
        self.error = error

    def on_call(self, name, args, ctx):
        if name == "refund" and self.error:
            raise self.error


def test_a_stop_from_the_parents_hook_ends_the_whole_turn(make_agent):
    middle = make_desk(make_agent, REFUND, replies=[DELEGATE])
    turn = make_agent(DELEGATE, tools=[as_clerk(middle)], hooks=[NoRefunds(Stop("No refunds."))]).send("Refund me")
    assert (turn.status, turn.reply) == ("stopped", "No refunds.")


def test_a_stop_from_the_childs_hook_ends_only_its_turn(make_agent):
    clerk = make_agent(REFUND, tools=[refund], hooks=[NoRefunds(Stop("No refunds."))])
    turn = make_agent(DELEGATE, "Sorry.", tools=[as_clerk(clerk)]).send("Refund me")
    assert (turn.status, turn.reply) == ("answered", "Sorry.") and "No refunds." in turn.calls[0].result


def test_a_hook_that_fails_inside_the_child_fails_the_turn_which_resumes_there(make_agent):
    guard = NoRefunds(KeyError())
    desk = make_desk(make_agent, REFUND, REFUND, hooks=[guard])
    with pytest.raises(HookError) as failure:
        desk.send("Refund me", session_id="s")
    guard.error = None
    assert failure.value.session_id == "s" and desk.resume("s").pending[0].name == "refund"
