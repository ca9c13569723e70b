"""Host and Origin, keys, users, mounting and rate."""

import argparse
from pathlib import Path

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient
from test_server import LOCAL, billing, failure, local, say

from turnkeeper import ConfigError, InvalidInput
from turnkeeper.cli import keys as keys_command
from turnkeeper.server import create_app, limits
from turnkeeper.testing import call

CHAT = {"messages": [{"role": "user", "content": "Hi"}]}


def key_for(agent, user_id):
    return {"Authorization": f"Bearer {agent.keys.create(user_id)[1]}"}


def keys(*words):
    parser = argparse.ArgumentParser()
    keys_command.add_arguments(parser)
    return keys_command.run(parser.parse_args(words))


def mounted(agent, **options):
    host = FastAPI()
    host.mount("/tools/agent", create_app(agent, **options))
    return TestClient(host, **LOCAL | {"base_url": "http://127.0.0.1:8000/tools/agent"})


@pytest.mark.parametrize(
    ("headers", "code"),
    [
        ({"Origin": "https://other.example"}, "forbidden_origin"),
        ({"Origin": "null"}, "forbidden_origin"),
        ({"Origin": "http://127.0.0.1:9999"}, "forbidden_origin"),
        ({"Origin": "https://other.example", "Authorization": "Bearer anything"}, "forbidden_origin"),
        ({"Host": "other.example:8000", "Origin": "http://other.example:8000"}, "forbidden_host"),
        ({"Host": "localhost.other.example"}, "forbidden_host"),
        ({"Host": "127.0.0.1.other.example"}, "forbidden_host"),
        ({"X-Forwarded-For": "127.0.0.1"}, "unauthorized"),
    ],
)
def test_a_web_page_or_a_proxy_cannot_start_a_turn_or_approve(make_agent, headers, code):
    bill, billed = billing()
    client = local(make_agent(call("bill", customer_name="Ada"), tools=[bill]))
    say(client)
    client.headers.update(headers)
    assert failure(say(client))[1] == code
    assert failure(client.post("/v1/sessions/s/resume", json={"decisions": [{"type": "approve"}]}))[1] == code
    assert failure(client.get("/v1/sessions"))[1] == code
    assert billed == []


@pytest.mark.parametrize("host", ["localhost", "localhost:8000", "127.0.0.1:8000", "[::1]:8000", "[::1]"])
def test_the_servers_own_page_is_served(make_agent, host):
    assert local(make_agent()).get("/v1/sessions", headers={"Host": host, "Origin": f"http://{host}"}).is_success


def test_an_allowed_origin_may_call_and_read_errors(make_agent):
    client, origin = local(make_agent(), allow_origins=["https://chat.example/"]), "https://chat.example"
    client.headers["Origin"] = origin
    assert client.options("/v1/turns", headers={"Access-Control-Request-Method": "POST"}).is_success
    missing = client.get("/v1/sessions/s")
    assert (missing.status_code, missing.headers["access-control-allow-origin"]) == (404, origin)


def test_a_remote_client_needs_a_key_whatever_host_it_names(make_agent):
    client = TestClient(create_app(make_agent()), **LOCAL | {"client": ("192.0.2.1", 5)})
    assert failure(say(client)) == (401, "unauthorized")
    assert client.get("/health").json() == {"status": "ok"}


def test_a_key_works_until_it_is_revoked_and_is_never_stored(make_agent, db, capsys):
    client = local(make_agent(), require_key=True)
    assert failure(client.get("/v1/agent")) == (401, "unauthorized")
    keys("create", "--user", "ada", "--label", "laptop")
    secret = capsys.readouterr().out.strip()
    client.headers["Authorization"] = f"Bearer {secret}"
    assert client.get("/v1/me", headers={"Host": "agent.example"}).json()["userId"] == "ada"
    assert not any(secret.encode() in file.read_bytes() for file in Path().glob("agent.db*"))
    keys("list")
    listed = capsys.readouterr().out
    assert listed.endswith("user ada  laptop\n")
    assert secret not in listed
    keys("revoke", listed.split()[0])
    assert failure(client.get("/v1/agent")) == (401, "unauthorized")
    with pytest.raises(InvalidInput, match="No key has that id"):
        keys("revoke", listed.split()[0])


def test_a_placeholder_key_passes_on_loopback_only_while_there_are_no_keys(make_agent):
    agent = make_agent()
    client, placeholder = local(agent), {"Authorization": "Bearer unused"}
    assert client.get("/v1/models", headers=placeholder).is_success
    key_for(agent, "ada")
    assert client.get("/v1/models", headers=placeholder).status_code == 401
    assert client.get("/v1/models").is_success


def test_keys_can_come_from_the_environment(make_agent, monkeypatch):
    monkeypatch.setenv("AGENT_API_KEYS", f"{'b' * 20}, org:ada:{'a' * 20}")
    client = local(make_agent(), require_key=True)
    users = [client.get("/v1/me", headers={"Authorization": f"Bearer {c * 20}"}).json()["userId"] for c in "ab"]
    assert users == ["org:ada", None]
    for wrong in ("hunter2", f":{'a' * 20}", f"ada:{'a' * 20},{'a' * 20}"):
        monkeypatch.setenv("AGENT_API_KEYS", wrong)
        with pytest.raises(ConfigError, match="AGENT_API_KEYS") as raised:
            create_app(make_agent())
        assert wrong not in str(raised.value)


@pytest.mark.parametrize(("key_user", "query"), [("bo", ""), ("bo", "?userId=ada"), (None, "?userId=bo"), (None, "")])
def test_another_users_session_is_not_found_on_any_route(make_agent, key_user, query):
    bill, billed = billing()
    agent = make_agent(call("bill", customer_name="Ada"), tools=[bill])
    agent.send("Bill Ada", user_id="ada", session_id="s")
    before = agent.sessions.export("s", user_id="ada")
    client = local(agent, require_key=True, grant=["inspect", "load"])
    client.headers.update(key_for(agent, key_user))
    approve = {"decisions": [{"type": "approve"}]}
    requests = [
        *(("GET", f"/v1/sessions/s{part}", None) for part in ("", "/trace", "/export", "/stats", "/scenario")),
        ("DELETE", "/v1/sessions/s", None),
        ("POST", "/v1/sessions/s/fork", {}),
        ("POST", "/v1/sessions", {"sessionId": "s", "history": CHAT["messages"]}),
    ]
    for stream in ({"stream": False}, {"stream": True}):
        requests += [
            ("POST", "/v1/turns", {"sessionId": "s", "message": "Hi"} | stream),
            ("POST", "/v1/sessions/s/resume", approve | stream),
            ("POST", "/v1/chat/completions", CHAT | {"sessionId": "s"} | stream),
            ("POST", "/v1/chat/completions", CHAT | {"sessionId": "s"} | approve | stream),
        ]
    for method, path, body in requests:
        assert failure(client.request(method, path + query, json=body)) == (404, "session_not_found"), path
    assert not client.get(f"/v1/sessions{query}").json().get("sessions")
    assert billed == []
    assert agent.sessions.export("s", user_id="ada")["journal"] == before["journal"]


def test_only_a_back_end_names_users_and_models(make_agent, model_server):
    agent = make_agent("Scripted.")
    client = local(agent, require_key=True, grant=["inspect", "choose_model"])
    client.headers.update(key_for(agent, None))
    assert say(client, userId="bo", model="openai/other").json()["reply"] == "All right."
    assert client.get("/v1/sessions?user_id=bo").json()["sessions"][0]["id"] == "s"
    client.headers.update(key_for(agent, "ada"))
    assert failure(say(client, sessionId="a", model="openai/other")) == (403, "forbidden")
    assert failure(client.get("/v1/sessions?userId=bo")) == (403, "forbidden")
    assert client.get("/v1/agent").json()["users"] == []
    assert client.post("/v1/chat/completions", json=CHAT | {"user": "bo"}).is_success
    assert len(agent.sessions.list(user_id="ada")) == 1


def test_mounted_it_asks_for_a_key_unless_told_otherwise(make_agent):
    agent = make_agent("Hi.")
    client = mounted(agent)
    assert failure(say(client)) == (401, "unauthorized")
    assert client.get("/v1/sessions", headers=key_for(agent, "ada")).is_success
    assert client.get("/").text == client.get("/static/index.html").text
    assert client.get("/openapi.json").json()["servers"] == [{"url": "/tools/agent"}]
    assert say(mounted(agent, require_key=False)).json()["reply"] == "Hi."


def from_cookie(request):
    return request.cookies.get("user")


async def from_cookie_later(request):
    return from_cookie(request)


@pytest.mark.parametrize("user", [from_cookie, from_cookie_later])
def test_the_host_application_supplies_the_user(make_agent, user):
    agent = make_agent("Hi.")
    client = mounted(agent, user=user)
    assert failure(say(client)) == (401, "unauthorized")
    client.headers.update({"Cookie": "user=ada", "Host": "shop.example", "Origin": "https://shop.example"})
    assert say(client).is_success
    assert agent.sessions.get("s", user_id="ada").turns == 1
    assert failure(client.get("/v1/sessions?userId=bo")) == (403, "forbidden")
    client.headers["Origin"] = "https://other.example"
    assert failure(say(client)) == (403, "forbidden_origin")


def test_each_caller_has_a_rate_of_their_own(make_agent, monkeypatch):
    now = [0]
    monkeypatch.setattr(limits, "time", argparse.Namespace(monotonic=lambda: now[0]))
    agent = make_agent()
    client, ada = local(agent, requests_per_minute=2), key_for(agent, "ada")
    assert [client.get("/v1/models", headers=ada).status_code for _ in range(2)] == [200, 200]
    refused = client.get("/v1/models", headers=key_for(agent, "ada"))
    assert (*failure(refused), refused.headers["retry-after"]) == (429, "rate_limited", "30")
    assert client.get("/v1/models", headers=key_for(agent, "bo")).is_success
    now[0] = 31
    assert [client.get("/v1/models", headers=ada).status_code for _ in range(2)] == [200, 429]
