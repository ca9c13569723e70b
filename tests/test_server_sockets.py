"""Over real sockets, where clients hang up and turns overlap."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from http.client import HTTPConnection

import httpx
import pytest
import uvicorn
from test_server import failure, say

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
