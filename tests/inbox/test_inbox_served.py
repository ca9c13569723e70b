"""The inbox over HTTP."""

import json
import socket
import threading
from datetime import timedelta

import openai
import pytest
from fastapi.testclient import TestClient
from test_server_openai import ask, assistant, user
from test_server_sockets import serving

from support.inbox import PATIENCE, Gate, booking, inbox, said, until
from turnkeeper.server import create_app
from turnkeeper.server.service import Visit
from turnkeeper.testing import call

FRIDAY = call("book", day="Friday")


@pytest.fixture(autouse=True)
def quick_polls(monkeypatch):
    monkeypatch.setattr("turnkeeper.server.background.POLL_SECONDS", 0.05)


def post(client, message, **body):
    return client.post("/v1/turns", json={"sessionId": "s", "message": message, **body})


def test_a_burst_over_two_servers_gets_one_turn(db, make_agent, pool):
    gate = Gate()
    agents = make_agent(gate, "Both."), make_agent()
    with serving(agents[0]) as one, serving(agents[1]) as other:
        first = pool.submit(post, one, "One", timezone="Asia/Shanghai")
        assert gate.reached.wait(PATIENCE)
        second = pool.submit(post, other, "Two", ifBusy="join")
        until(lambda: [each["text"] for each in one.get("/v1/sessions/s").json()["inbox"]] == ["Two"])
        gate.opened.set()
        assert first.result().json() == second.result().json()
        assert first.result().json()["reply"] == "Both."
    assert "Asia/Shanghai" in agents[0].script.requests[1].messages[-1].content


def test_a_waiting_message_is_answered_with_its_deps_after_its_client_has_hung_up(
    make_agent, pool, reports, monkeypatch
):
    noticed, is_in_inbox = threading.Event(), Visit._is_in_inbox

    async def on_hang_up(*args):
        answer = await is_in_inbox(*args)
        noticed.set()
        return answer

    monkeypatch.setattr(Visit, "_is_in_inbox", on_hang_up)
    gate = Gate()
    agent = make_agent(gate, "Second.", hooks=[reports])
    with serving(agent, deps=lambda request, user_id: "own") as client:
        first = pool.submit(post, client, "One")
        assert gate.reached.wait(PATIENCE)
        body = json.dumps({"sessionId": "s", "message": "Two"})
        head = "POST /v1/turns HTTP/1.1\r\nHost: localhost\r\nContent-Type: application/json\r\n"
        with socket.create_connection((client.base_url.host, client.base_url.port)) as reloaded:
            reloaded.sendall(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())
            until(lambda: inbox(agent))
        assert noticed.wait(PATIENCE)
        gate.opened.set()
        first.result()
        until(lambda: "Second." in reports.replies)
    assert said(agent) == ["One", "Two"]


def test_the_server_takes_events_now_and_when_due(db, make_agent, clock, reports):
    agent = make_agent("Now.", "Later.", clock=clock, hooks=[reports])
    later = {"text": "Two", "at": (clock.now + timedelta(hours=1)).isoformat()}
    with TestClient(create_app(agent), base_url="http://localhost", client=("127.0.0.1", 1)) as client:
        turn = client.post("/v1/sessions/s/notify", json={"text": "One"}).json()
        assert (turn["event"], turn["reply"]) == ("One", "Now.")
        for key in ("kept", "taken/back"):
            assert client.post("/v1/sessions/s/notify", json=later, headers={"Idempotency-Key": key}).status_code == 202
        assert client.delete("/v1/sessions/s/inbox/taken%2Fback").status_code == 204
        assert [each["id"] for each in client.get("/v1/sessions/s").json()["inbox"]] == ["kept"]
        clock.advance(hours=1)
        until(lambda: reports.replies == ["Now.", "Later."])


@pytest.mark.parametrize(
    ("path", "body"),
    [
        ("sessions/s/notify", {"text": "News", "at": "2001-01-01T00:00:00Z"}),
        ("sessions/s/notify", {"text": "News", "at": "soon"}),
        ("sessions/s/notify", {"text": ""}),
        ("turns", {"message": "Hi", "ifBusy": "merge"}),
        ("turns", {"message": "Hi", "timezone": "Mars/Olympus", "stream": True}),
    ],
)
def test_bad_input_is_refused(make_agent, path, body):
    client = TestClient(create_app(make_agent()), base_url="http://localhost", client=("127.0.0.1", 1))
    answer = client.post(f"/v1/{path}", json=body)
    assert (answer.status_code, answer.json()["error"]["code"]) == (422, "invalid_input")


def test_a_session_whose_id_looks_like_an_item_of_an_inbox_can_be_deleted(make_agent):
    agent = make_agent("Hello.")
    agent.send("Hi", session_id="a/inbox/b")
    client = TestClient(create_app(agent), base_url="http://localhost", client=("127.0.0.1", 1))
    assert client.delete("/v1/sessions/a%2Finbox%2Fb").status_code == 204
    assert agent.sessions.list() == []


def test_a_user_cannot_send_events_unless_that_is_granted(make_agent):
    agent = make_agent("Told.")
    clients = [TestClient(create_app(agent, user=lambda _: "ann", grant=each)) for each in ([], ["notify"])]
    assert [each.post("/v1/sessions/s/notify", json={"text": "Paid"}).status_code for each in clients] == [403, 200]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize("yes", ["Yes.", "好的！"])
def test_a_chat_client_approves_by_typing_and_goes_on_in_its_session(make_agent, stream, yes):
    days = []
    replies = FRIDAY, call("book", day="Sunday"), "Booked.", "Bye."
    agent = make_agent(*replies, tools=[booking(days, approval=True)])
    with serving(agent) as served, openai.OpenAI(base_url=str(served.base_url.join("/v1")), api_key="no") as client:
        history, shown = [], []
        for text in ("Book two", yes, yes, "Thanks"):
            history.append(user(text))
            shown.append(ask(client, history, stream)[0])
            if len(shown) == 2:  # A retry must not approve the call that its first try brought up.
                assert ask(client, history, stream)[0] == shown[-1]
                assert days == ["Friday"]
            history.append(assistant(shown[-1]))
    assert '"Friday"' in shown[0] and '"yes"' in shown[0] and "好的" in shown[0]
    assert (shown[2:], days) == (["Booked.", "Bye."], ["Friday", "Sunday"])
    assert len(agent.sessions.list()) == 1


def test_a_chat_clients_yes_approves_no_call_that_the_client_was_not_shown(make_agent):
    days = []
    agent = make_agent(FRIDAY, call("book", day="Sunday"), "Not booked.", tools=[booking(days, approval=True)])
    with serving(agent) as served, openai.OpenAI(base_url=str(served.base_url.join("/v1")), api_key="no") as client:
        notice, turn = ask(client, [user("Book two")])
        agent.resume(turn["sessionId"], decisions=[{"type": "approve"}])
        ask(client, [user("Book two"), assistant(notice), user("yes")])
    assert days == ["Friday"]
