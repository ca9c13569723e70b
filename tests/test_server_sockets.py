"""Over real sockets, where clients hang up and turns overlap."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import httpx
import pytest
import uvicorn
from test_server import billing, failure, read_events, say

from support.waiting import until
from turnkeeper.server import create_app, listening
from turnkeeper.testing import call


@contextmanager
def serving(agent, **options):
    listener = listening.listen(*listening.resolve("127.0.0.1", 0), 0)
    server = uvicorn.Server(uvicorn.Config(create_app(agent, **options), log_config=None, ws="none"))
    thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
    url = f"http://127.0.0.1:{listener.getsockname()[1]}"
    thread.start()
    try:
        with httpx.Client(base_url=url, timeout=60, trust_env=False) as client:
            yield client
    finally:
        server.should_exit = True
        thread.join()


@pytest.fixture
def gate():
    """A scripted reply that waits until `gate.set()`."""
    opened = threading.Event()
    opened.reply = lambda request: opened.wait(60) and "Late."
    yield opened
    opened.set()


@pytest.mark.parametrize("stream", [False, True])
def test_hanging_up_frees_the_session_at_once(make_agent, gate, stream):
    agent = make_agent(gate.reply, "Next.", wait_seconds=20)
    with serving(agent) as client:
        body = json.dumps({"message": "One", "sessionId": "s", "stream": stream})
        with closing(HTTPConnection("127.0.0.1", client.base_url.port)) as connection:
            connection.request("POST", "/v1/turns", body, {"Content-Type": "application/json"})
            until(lambda: agent.script.requests)
        assert say(client, "Two").json()["reply"] == "Next."
        gate.set()
    assert [each.content for each in agent.sessions.get("s").messages if each.role == "user"] == ["One", "Two"]


def test_a_turn_with_an_idempotency_key_outlives_its_connection(make_agent, gate):
    runs = []

    def pay() -> str:
        """Pay."""
        runs.append(1)
        return gate.reply(None)

    body, headers = {"message": "Pay", "stream": True}, {"Idempotency-Key": "k"}
    with serving(make_agent(call("pay"), "Paid.", tools=[pay])) as client:
        with client.stream("POST", "/v1/turns", json=body, headers=headers):
            until(lambda: runs)
        client.get("/health")
        gate.set()
        again = client.post("/v1/turns", json={"message": "Pay"}, headers=headers).json()
    assert (again["reply"], again["calls"][0]["status"], runs) == ("Paid.", "ok", [1])


@pytest.mark.parametrize("same_process", [True, False])
def test_a_client_rejoins_a_running_turn_where_it_left_off(make_agent, db, gate, same_process):
    agent = make_agent(call("bill", customer_name="Ada"), gate.reply, tools=[billing(approval=False)[0]])
    body, path = {"message": "Bill Ada", "sessionId": "s", "stream": True}, "/v1/sessions/s/events"
    with serving(agent) as first, serving(make_agent()) as second:
        with first.stream("POST", "/v1/turns", json=body, headers={"Idempotency-Key": "k"}) as begun:
            last_id = next(event_id for name, _, event_id in read_events(begun.iter_lines()) if name == "call")
        client, after = first if same_process else second, {"Last-Event-ID": last_id}
        assert failure(client.get(path, params={"userId": "bo"}, headers=after)) == (404, "session_not_found")
        assert failure(first.get(path, headers={"Last-Event-ID": f"{last_id}0"})) == (422, "invalid_input")
        with client.stream("GET", path, headers=after) as rejoined:
            gate.set()
            seen = list(read_events(rejoined.iter_lines()))
        names = [name for name, _, _ in seen if name != "text"]
        assert names == ["session", *([] if same_process else ["withdraw"]), "result", "turn"]
        assert "".join(data["text"] for name, data, _ in seen if name == "text") == seen[-1][1]["reply"] == "Late."
        assert '"Late."' in client.get(path, headers=after).text
        assert client.get(path, headers={"Last-Event-ID": seen[-1][2]}).status_code == 204
        assert client.get(path).status_code == 204


@pytest.mark.parametrize(("same_process", "told"), [(True, (503, "cancelled")), (False, (409, "session_busy"))])
def test_a_turn_is_cancelled_through_any_process_and_can_be_resumed(make_agent, db, gate, same_process, told):
    agent = make_agent(gate.reply, "Resumed.")
    with serving(agent) as first, serving(make_agent()) as second, ThreadPoolExecutor() as pool:
        client, asked = first if same_process else second, pool.submit(say, first)
        until(lambda: agent.script.requests)
        assert failure(client.post("/v1/sessions/s/cancel", json={"userId": "bo"})) == (404, "session_not_found")
        assert client.get("/v1/sessions/s").json()["running"]
        assert client.post("/v1/sessions/s/cancel").status_code == 204
        assert not client.get("/v1/sessions/s").json()["running"]
        gate.set()
        assert failure(asked.result()) == told
        assert "cancelled" in client.get("/v1/sessions/s/events", headers={"Last-Event-ID": "gone.1"}).text
        assert first.post("/v1/sessions/s/resume").json()["reply"] == "Resumed."
        assert client.post("/v1/sessions/s/cancel").status_code == 204


@pytest.mark.parametrize("limit", ["max_turns", "max_caller_turns"])
def test_one_turn_too_many_is_refused_until_there_is_room(make_agent, gate, limit):
    agent = make_agent(gate.reply, "Now.")
    with serving(agent, **{limit: 1}) as client, ThreadPoolExecutor() as pool:
        first = pool.submit(say, client)
        until(lambda: agent.script.requests)
        assert failure(say(client, sessionId="t")) == (429, "too_many_turns")
        assert client.get("/v1/sessions/s").json()["status"] == "unfinished"
        gate.set()
        assert first.result().json()["reply"] == "Late."
        assert say(client, sessionId="t").json()["reply"] == "Now."


def test_more_turns_wait_for_the_model_at_once_than_there_are_pooled_threads(make_agent):
    together = threading.Barrier(45)
    agent = make_agent(*[lambda request: f"Number {together.wait(60)}."] * together.parties)
    with serving(agent) as client, ThreadPoolExecutor(together.parties) as pool:
        replies = pool.map(lambda n: say(client, sessionId=f"s{n}").json()["reply"], range(together.parties))
        assert len(set(replies)) == together.parties


def test_a_chunked_body_is_measured_as_it_arrives(make_agent):
    def post(text):
        body = json.dumps({"message": text}).encode()
        chunks = (body[start : start + 100] for start in range(0, len(body), 100))
        return client.post("/v1/turns", content=chunks, headers={"Content-Type": "application/json"})

    with serving(make_agent("Hi."), max_body_bytes=1000) as client:
        assert failure(post("x" * 1000)) == (413, "body_too_large")
        assert post("x" * 500).json()["reply"] == "Hi."
