"""An approver over HTTP: roles from keys and from the application's sign-in, and all that a role does not open."""

import json

import pytest
from fastapi.testclient import TestClient
from test_server import events, failure, say

from turnkeeper import ToolContext, tool
from turnkeeper.server import create_app
from turnkeeper.testing import call

FORBIDDEN, NOT_FOUND = (403, "forbidden"), (404, "session_not_found")
APPROVE = {"type": "approve"}
ROLES = {"maria": ["supervisor"], "omar": ["supervisor"], "otto": "auditor"}


@pytest.fixture
def ran():
    return []


@pytest.fixture
def shop(make_agent, ran):
    @tool(approver="supervisor")
    def refund(amount: int, ctx: ToolContext) -> str:
        """Refund."""
        ran.append((amount, ctx.user_id, ctx.deps))
        return "Refunded."

    mail = tool(lambda: "Sent.", name="mail", description="Mail.", approval=True)
    return lambda *replies: make_agent(*replies, tools=[refund, mail])


def clients(agent, *users, **options):
    app = create_app(
        agent,
        user=lambda request: request.headers["x-user"],
        roles=lambda request, user_id: ROLES.get(user_id),
        deps=lambda request, user_id: f"{user_id}'s",
        **options,
    )
    return [TestClient(app, headers={"x-user": user}) for user in users]


def resume(client, *decisions, **fields):
    return client.post("/v1/sessions/s/resume", json={"decisions": decisions} | fields)


def chat(client, *said, **fields):
    messages = [{"role": ("user", "assistant")[index % 2], "content": text} for index, text in enumerate(said)]
    return client.post("/v1/chat/completions", json={"messages": messages} | fields)


def decide_in_chat(client, *decisions, **fields):
    return chat(client, "Decided.", sessionId="s", decisions=decisions, **fields)


def deciders(agent):
    steps = agent.sessions.trace("s", user_id="ann")[0].steps
    return [step.details["decision"]["by"] for step in steps if step.kind == "approval"]


@pytest.mark.parametrize("decide", [resume, decide_in_chat])
def test_only_the_role_decides_and_the_turn_goes_on_as_the_customers(shop, ran, decide):
    agent = shop(call("refund", amount=500), "Done. Your address is 1 Elm Street.")
    ann, bob, otto, maria = clients(agent, "ann", "bob", "otto", "maria", chat_only=True)
    assert say(ann).json()["pending"][0]["approver"] == "supervisor"
    for decision in (APPROVE, APPROVE | {"by": "maria"}, {"type": "reject"}):
        assert failure(decide(ann, decision)) == FORBIDDEN
        assert failure(decide(bob, decision, userId="ann")) == failure(decide(otto, decision)) == NOT_FOUND
    assert failure(ann.post("/v1/sessions/s/resume", json={"answer": {"decisions": [APPROVE]}})) == FORBIDDEN
    assert not ran

    answer = decide(maria, APPROVE | {"by": "the boss"}, userId="ann")
    assert answer.status_code == 200 and "Refunded." in answer.text and "Elm" not in answer.text
    assert ran == [(500, "ann", "ann's")] and deciders(agent) == ["maria"]
    assert "Elm" in ann.get("/v1/sessions/s").text


def test_a_role_opens_its_queue_and_nothing_else(shop):
    agent = shop([call("refund", amount=500), call("mail")], call("refund", amount=7))
    ann, otto, maria = clients(agent, "ann", "otto", "maria")
    own = say(ann).json()["pending"][1]["id"]
    say(maria, sessionId="hers")
    (item,) = maria.get("/v1/approvals").json()["sessions"]
    assert (item["id"], item["userId"], [each["name"] for each in item["pending"]]) == ("s", "ann", ["refund"])
    assert otto.get("/v1/approvals").json() == {"sessions": []}
    assert failure(ann.get("/v1/approvals")) == failure(otto.get("/v1/approvals?approver=supervisor")) == FORBIDDEN
    assert failure(maria.post("/v1/sessions/hers/resume", json={"decisions": [APPROVE]})) == FORBIDDEN
    assert failure(maria.get("/v1/sessions?userId=ann")) == FORBIDDEN
    for refused in (maria.get("/v1/sessions/s?userId=ann"), maria.post("/v1/sessions/s/resume"), say(maria)):
        assert failure(refused) == NOT_FOUND
    for decisions in ([APPROVE, APPROVE], [APPROVE | {"call_id": own}], []):
        assert failure(resume(maria, *decisions)) == (422, "invalid_decision")
    *_, (name, turn) = events(resume(maria, APPROVE, stream=True))
    assert (name, turn["status"], turn["pending"]) == ("turn", "needs_approval", [])


def test_authorize_can_refuse_an_approver(shop):
    agent = shop(call("refund", amount=500))
    ann, maria = clients(agent, "ann", "maria", authorize=lambda request, user_id, action: action != "approve")
    say(ann)
    assert failure(maria.get("/v1/approvals")) == failure(resume(maria, APPROVE)) == FORBIDDEN


@pytest.mark.parametrize("owner", ["maria", None])
def test_a_key_carries_a_role(db, shop, ran, owner):
    agent = shop(call("refund", amount=500), "Done.")
    agent.send("Refund me.", session_id="s", user_id="ann")
    keys, app = agent.keys, create_app(agent, require_key=True)
    (_, plain), (key, secret) = keys.create(None), keys.create(owner, roles=["supervisor"])
    back_end, approver = (TestClient(app, headers={"Authorization": f"Bearer {each}"}) for each in (plain, secret))
    assert len(back_end.get("/v1/approvals").json()["sessions"]) == 1
    assert failure(resume(back_end, APPROVE | {"by": "maria"}, userId="ann")) == FORBIDDEN
    assert resume(approver, APPROVE, userId="ann").json()["status"] == "answered"
    assert deciders(agent) == [owner or f"key {key.id}"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_chat_client_is_told_and_stays_in_its_session(shop, ran, stream):
    agent = shop(call("refund", amount=500), "Done.", "You are welcome.")
    ann, maria = clients(agent, "ann", "maria")
    said = ["Refund me."]

    def reply(*more):
        said.extend(more)
        answer = chat(ann, *said, stream=stream)
        if stream:
            chunks = [json.loads(line[6:]) for line in answer.text.splitlines() if line.startswith("data: {")]
            said.append("".join(chunk["choices"][0]["delta"].get("content", "") for chunk in chunks))
        else:
            said.append(answer.json()["choices"][0]["message"]["content"])
        return said[-1]

    assert "supervisor" in reply()
    assert reply("Any news?").count("supervisor") == 1
    (item,) = maria.get("/v1/approvals").json()["sessions"]
    maria.post(f"/v1/sessions/{item['id']}/resume", json={"decisions": [APPROVE]})
    assert reply("Thanks.") == "You are welcome."
    assert [info.turns for info in agent.sessions.list(user_id="ann")] == [2] and len(ran) == 1


def decided(client, call_id):
    return client.get("/v1/sessions/s/decision", params={"callId": call_id})


def test_the_role_learns_who_decided_and_what_came_of_it_and_nobody_else_does(db, shop, ran):
    agent = shop([call("refund", amount=500), call("mail")], "Done.", "You are welcome.")
    ann, otto, maria, omar = clients(agent, "ann", "otto", "maria", "omar")
    theirs, own = (each["id"] for each in say(ann).json()["pending"])
    assert decided(omar, theirs).json() == {"decided": None}
    resume(maria, APPROVE | {"call_id": theirs})
    expected = {"type": "approve", "by": "maria", "byCaller": False, "status": "pending", "turnStatus": "waiting"}
    assert decided(omar, theirs).json()["decided"].items() >= expected.items()

    resume(ann, APPROVE | {"call_id": own})
    say(ann)
    expected |= {"byCaller": True, "status": "ok", "result": "Refunded.", "turnStatus": "ended"}
    assert decided(maria, theirs).json()["decided"].items() >= expected.items()
    late = resume(omar, {"type": "reject", "call_id": theirs})
    assert failure(late) == (422, "invalid_decision") and "already approved by maria" in late.text
    assert failure(decided(ann, theirs)) == FORBIDDEN
    missing = omar.get("/v1/sessions/nowhere/decision?callId=x")
    for refused in (
        decided(otto, theirs),
        decided(omar, own),
        decided(omar, "\0"),
        resume(otto, APPROVE | {"id": theirs}),
    ):
        assert (failure(refused), refused.text) == (NOT_FOUND, missing.text)


def test_a_decision_on_a_sub_agents_call_is_found_and_shown_as_running_until_it_ends(make_agent):
    @tool(approver="supervisor")
    def refund() -> str:
        """Refund."""
        seen.append(agent.sessions.decision("s", waiting.id))
        return "Refunded."

    clerk = make_agent(call("refund"), "Paid.", tools=[refund]).as_tool(name="clerk", description="Helps.")
    agent, seen = make_agent(call("clerk", message="Refund."), "Done.", tools=[clerk]), []
    (waiting,) = agent.send("Refund me.", session_id="s").pending
    assert agent.sessions.decision("s", waiting.id) is None
    agent.resume("s", decisions=[APPROVE | {"by": "maria"}])
    seen.append(agent.sessions.decision("s", waiting.id))
    assert [(each.by, each.status, each.turn_status) for each in seen] == [
        ("maria", "running", "running"),
        ("maria", "ok", "ended"),
    ]


def test_the_count_is_of_the_sessions_in_the_callers_queue(db, shop):
    agent = shop([call("refund", amount=1), call("refund", amount=2)], call("refund", amount=3), call("mail"))
    ann, otto, maria, omar = clients(agent, "ann", "otto", "maria", "omar")
    say(ann), say(maria, sessionId="hers"), say(ann, sessionId="mail")
    assert [each.get("/v1/approvals/count").json()["count"] for each in (otto, maria, omar)] == [0, 1, 2]
    assert failure(ann.get("/v1/approvals/count")) == FORBIDDEN
