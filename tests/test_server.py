"""The native routes."""

import json
import time
from datetime import UTC, datetime, timedelta
from urllib.parse import quote

import jsonschema
import pytest
import yaml
from fastapi.testclient import TestClient
from langgraph.types import interrupt

from turnkeeper import ConfigError, ModelError, tool
from turnkeeper.server import create_app
from turnkeeper.testing import RawReply, call

LOCAL = {"base_url": "http://127.0.0.1:8000", "client": ("127.0.0.1", 5)}


def local(agent, **options):
    return TestClient(create_app(agent, **options), **LOCAL)


def say(client, message="Hello", **fields):
    return client.post("/v1/turns", json={"message": message, "sessionId": "s"} | fields)


def failure(response):
    assert list(response.json()) == ["error"]
    assert response.json()["error"]["message"]
    return response.status_code, response.json()["error"]["code"]


def events(response):
    assert response.headers["content-type"].startswith("text/event-stream")
    return [(name, data) for name, data, _ in read_events(response.text.splitlines())]


def read_events(lines):
    """Each server-sent event's name, data and id, as it arrives."""
    fields = {}
    for line in lines:
        name, _, value = line.partition(": ")
        fields[name] = value
        if name == "id":
            yield fields["event"], json.loads(fields["data"]), value


def billing(approval=True):
    billed = []

    @tool(approval=approval)
    def bill(customer_name: str) -> str:
        """Bill a customer."""
        billed.append(customer_name)
        return "Billed."

    return bill, billed


def test_a_turn_opens_a_session_that_the_next_continues(make_agent):
    agent = make_agent("Hi Ada.", "Ada.")
    client = local(agent)
    first = client.post("/v1/turns", json={"userId": "u1", "message": "I am Ada"}).json()
    second = say(client, "Who am I?", userId="u1", sessionId=first["sessionId"]).json()
    fields = {"sessionId", "number", "status", "reply", "calls", "pending", "usage", "finishReason", "files", "event"}
    assert second.keys() == fields
    assert (second["number"], second["status"], second["reply"]) == (2, "answered", "Ada.")
    assert second["usage"].keys() == {"inputTokens", "outputTokens", "requests", "cachedTokens", "cost", "estimated"}
    assert agent.sessions.get(first["sessionId"], user_id="u1").turns == 2


def test_an_edited_approval_runs_once_with_its_keys_untouched(make_agent):
    bill, billed = billing()
    client = local(make_agent(call("bill", customer_name="Ada"), "Done.", tools=[bill]))
    assert say(client).json()["pending"][0]["args"] == {"customer_name": "Ada"}
    assert [each["id"] for each in client.get("/v1/sessions?waiting=true").json()["sessions"]] == ["s"]
    assert failure(client.post("/v1/sessions/s/resume", json={"decisions": []})) == (422, "invalid_decision")
    edit = {"decisions": [{"type": "edit", "edited_action": {"name": "bill", "args": {"customer_name": "Bo"}}}]}
    assert client.post("/v1/sessions/s/resume", json=edit).json()["reply"] == "Done."
    assert failure(client.post("/v1/sessions/s/resume", json=edit)) == (422, "invalid_decision")
    assert billed == ["Bo"]


def test_a_decision_that_names_its_call_is_safe_to_send_twice(make_agent):
    bill, billed = billing()
    client = local(make_agent(call("bill", customer_name="Ada"), call("bill", customer_name="Bo"), tools=[bill]))
    approve = {"decisions": [{"type": "approve", "id": say(client).json()["pending"][0]["id"]}]}
    first = client.post("/v1/sessions/s/resume", json=approve).json()
    assert failure(client.post("/v1/sessions/s/resume", json=approve)) == (422, "invalid_decision")
    assert client.post("/v1/sessions/s/resume").json() == first
    assert billed == ["Ada"]


def test_a_tools_question_is_answered(make_agent):
    def ask() -> str:
        """Ask for a colour."""
        return interrupt("Which colour?")

    client = local(make_agent(call("ask"), "Red it is.", tools=[ask]))
    assert say(client).json()["pending"][0]["question"] == "Which colour?"
    assert client.post("/v1/sessions/s/resume", json={"answer": "red"}).json()["calls"][0]["result"] == "red"


@pytest.mark.parametrize("asking", [{"json": {"stream": True}}, {"headers": {"Accept": "text/event-stream"}}])
def test_a_stream_names_its_session_first_and_ends_with_the_turn(make_agent, asking):
    bill, _ = billing(approval=False)
    preamble = RawReply("Let me do that for you.", (call("bill", customer_name="Ada"),))
    client = local(make_agent(preamble, "已开票。\u2028Done.", tools=[bill]))
    body = {"message": "Bill Ada"} | asking.get("json", {})
    seen = events(client.post("/v1/turns", json=body, headers=asking.get("headers")))
    names = [name for name, _ in seen]
    assert [name for name in names if name != "text"] == ["session", "withdraw", "call", "result", "turn"]
    assert seen[0][1] == {"sessionId": seen[-1][1]["sessionId"]}
    kept = seen[names.index("withdraw") :]
    assert "".join(data["text"] for name, data in kept if name == "text") == seen[-1][1]["reply"]


def test_a_failed_turn_names_the_session_to_resume(make_agent):
    client = local(make_agent(ModelError("No."), ModelError("No."), "Back."))
    failed = client.post("/v1/turns", json={"message": "Hi"})
    assert failure(failed) == (502, "model_error")
    resume = f"/v1/sessions/{failed.json()['error']['sessionId']}/resume"
    assert events(client.post(resume, json={"stream": True}))[-1] == ("error", failed.json())
    assert client.post(resume).json()["reply"] == "Back."


def test_an_idempotency_key_returns_the_same_turn(make_agent):
    client = local(make_agent("Once."))
    first, again, other = (
        client.post("/v1/turns", json={"message": text}, headers={"Idempotency-Key": "k"}) for text in "AAB"
    )
    assert first.json() == again.json()
    assert failure(other) == (422, "invalid_input")


@pytest.mark.parametrize("session_id", ["s", "team/会话 1?#%", "a/events"])
def test_a_session_is_read_forked_exported_deleted_and_loaded(make_agent, db, session_id):
    client, path = local(make_agent("One.", "Two.")), f"/v1/sessions/{quote(session_id, safe='')}"
    for text in ("First", "Second"):
        say(client, text, sessionId=session_id)
    assert [each["content"] for each in client.get(f"{path}?last=1").json()["messages"]] == ["Second", "Two."]
    (traced,) = client.get(f"{path}/trace?turn=1").json()["turns"]
    assert {"request", "input_tokens"} <= traced["steps"][1]["details"].keys()
    assert [point["turn"] for point in client.get(f"{path}/stats").json()["points"]] == [1, 2]
    assert client.post(f"{path}/fork", json={"turn": 1, "newId": "f"}).json()["turns"] == 1
    assert [each["id"] for each in client.get("/v1/sessions?limit=1&offset=1").json()["sessions"]] == [session_id]
    before, export = client.get(path).json(), client.get(f"{path}/export").json()
    assert client.delete(path).status_code == 204
    assert failure(client.get(path)) == (404, "session_not_found")
    assert client.post("/v1/sessions", json=export).status_code == 201
    assert client.get(path).json()["messages"] == before["messages"]
    assert client.post("/v1/sessions?userId=bo&sessionId=b", json=export).json()["userId"] == "bo"


def test_search_gives_each_of_the_users_sessions_once_with_a_passage(make_agent):
    client = local(make_agent(*["Noted."] * 4))
    say(client, "Filler words. " * 40 + "I am allergic to peanuts.")
    say(client, "No peanuts, then.")
    say(client, "Weather?", sessionId="other")
    say(client, "I sell peanuts.", sessionId="theirs", userId="bo")
    (found,) = client.get("/v1/sessions?q=allergic+peanuts").json()["sessions"]
    assert found["id"] == "s"
    assert "allergic to peanuts" in found["match"]
    assert "match" not in client.get("/v1/sessions").json()["sessions"][0]


def test_a_session_is_saved_as_a_scenario(make_agent):
    client = local(make_agent("Hi."))
    say(client, "Good morning")
    assert "Good morning" in str(yaml.safe_load(client.get("/v1/sessions/s/scenario").text))


def test_the_agent_describes_itself(make_agent):
    client = local(make_agent("A.", "B.", tools=[billing()[0]]))
    for user in "ab":
        say(client, userId=user, sessionId=user)
    info = client.get("/v1/agent").json()
    assert (info["model"], info["userId"], info["users"]) == ("scripted", None, ["b", "a"])
    assert "customer_name" in info["tools"][0]["parameters"]["properties"]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (b"{", (422, "invalid_json")),
        (b'{"message": "\xff"}', (422, "invalid_json")),
        (b'{"message": NaN}', (422, "invalid_json")),
        (b"", (422, "invalid_input")),
        (b"null", (422, "invalid_input")),
        (b"[]", (422, "invalid_input")),
        (b'{"message": 5}', (422, "invalid_input")),
        (b'{"message": " "}', (422, "invalid_input")),
        (b'{"message": " ", "stream": true}', (422, "invalid_input")),
        (b'{"message": "Hi", "userID": "ada"}', (422, "invalid_input")),
        (b'{"message": "Hi", "\\ud800": 1}', (422, "invalid_input")),
        (b'{"message": "Hi", "userId": ""}', (422, "invalid_input")),
        (b'{"message": "Hi", "sessionId": "\\ud800\\u0000"}', (422, "invalid_input")),
        pytest.param(b"[" * 65 + b"]" * 65, (422, "too_deeply_nested"), id="deep"),
        pytest.param(b"[" * 200_000 + b"]" * 200_000, (422, "too_deeply_nested"), id="very deep"),
        pytest.param(b" " * (2 * 2**20 + 1), (413, "body_too_large"), id="large"),
        pytest.param(b'{"message": "%s"}' % (b"word " * 100_000), (413, "message_too_long"), id="long"),
    ],
)
def test_bad_input_is_refused_and_leaves_nothing(make_agent, body, expected):
    agent = make_agent(context_tokens=1024)  # Too small to take a long message as a file.
    response = local(agent).post("/v1/turns", content=body, headers={"Content-Type": "application/json"})
    assert failure(response) == expected
    assert agent.sessions.list() == []


def test_a_body_saved_with_a_bom_or_a_broken_character_is_read(make_agent):
    body = '\ufeff{"message": "Hi \\ud83d"}\r\n'.encode()
    response = local(make_agent("Hi.")).post("/v1/turns", content=body, headers={"Content-Type": "application/json"})
    assert response.json()["reply"] == "Hi."


def test_routing_errors_have_the_same_shape(make_agent):
    client = local(make_agent())
    assert failure(client.get("/nowhere")) == (404, "not_found")
    assert failure(client.get("/static/nothing.js")) == (404, "not_found")
    assert failure(client.get("/v1/turns")) == (405, "method_not_allowed")
    assert failure(client.get("/v1/sessions?limit=many")) == (422, "invalid_input")
    assert failure(client.post("/v1/turns", data={"message": "Hi"})) == (415, "unsupported_media_type")


def test_an_unforeseen_error_is_logged_without_secrets_and_not_shown(make_agent, monkeypatch, caplog):
    secret = "sk-very-secret-value"
    monkeypatch.setenv("OPENAI_API_KEY", secret)

    def broken(**_):
        raise RuntimeError(f"Leaked {secret}")

    agent = make_agent()
    monkeypatch.setattr(agent.sessions, "list", broken)
    response = local(agent).get("/v1/sessions")
    assert failure(response) == (500, "internal_error")
    assert "Leaked" not in response.text
    assert "Leaked ***" in caplog.text


def test_limits_come_from_arguments_or_the_environment(make_agent, monkeypatch):
    monkeypatch.setenv("AGENT_MAX_BODY_BYTES", "50")
    agent = make_agent("Hi.")
    assert say(local(agent), "x" * 60).status_code == 413
    assert say(local(agent, max_body_bytes=500), "x" * 60).status_code == 200
    assert local(agent).post("/v1/sessions", json={"history": [{"role": "user", "content": "x" * 60}]}).is_success
    for wrong in ({"max_turns": 0}, {"max_turn": 1}, {"allow_origins": ["*"]}):
        with pytest.raises(ConfigError):
            create_app(agent, **wrong)


def test_old_sessions_expire_on_a_timer(make_agent):
    now = [datetime(2030, 1, 1, tzinfo=UTC)]
    agent = make_agent("Hi.", clock=lambda: now[0], session_ttl_days=1e-6)
    with local(agent) as client:
        say(client)
        assert len(agent.sessions.list()) == 1
        now[0] += timedelta(seconds=1)
        deadline = time.monotonic() + 30
        while agent.sessions.list() and time.monotonic() < deadline:
            time.sleep(0.02)
        assert agent.sessions.list() == []


def test_the_inspector_is_served_and_no_page_needs_the_internet(make_agent):
    agent = make_agent()
    client = local(agent, require_key=True)
    page = client.get("/")
    assert page.headers["content-type"].startswith("text/html")
    assert page.headers["content-security-policy"].startswith("default-src 'self'")
    assert client.get("/static/index.html").text == page.text
    assert client.get("/docs").status_code == client.get("/redoc").status_code == 404
    assert local(agent, inspector=False).get("/").status_code == 404


def test_answers_match_the_openapi_document(make_agent):
    client = local(make_agent(call("bill", customer_name="Ada"), "Done.", "Hi.", tools=[billing()[0]]))
    document, one = client.get("/openapi.json").json(), "/v1/sessions/{session_id}"
    requests = [
        ("post", "/v1/turns", {"message": "Bill Ada", "sessionId": "s"}),
        ("post", "/v1/turns", {}),
        ("get", "/v1/sessions", None),
        ("get", "/v1/approvals", None),
        ("get", "/v1/approvals/count", None),
        ("get", f"{one}/decision", None),
        ("get", "/v1/usage", None),
        ("get", f"{one}/images/{{image_id}}", None),
        ("post", f"{one}/check-edit", {"callId": "call_1_0", "args": {"customer_name": "Bo"}}),
        ("post", f"{one}/resume", {"decisions": [{"type": "approve"}]}),
        *(("get", f"{one}{part}", None) for part in ("", "/trace", "/export", "/stats", "/scenario")),
        ("post", f"{one}/fork", {}),
        ("patch", one, {"title": "Bills", "metadata": {"plan": "pro"}}),
        ("post", f"{one}/notify", {"text": "News", "at": (datetime.now(UTC) + timedelta(days=1)).isoformat()}),
        ("delete", f"{one}/inbox/{{item_id}}", None),
        ("post", f"{one}/cancel", None),
        ("get", f"{one}/events", None),
        ("get", f"{one}/files", None),
        ("get", f"{one}/files/{{name}}", None),
        ("get", f"{one}/files/{{name}}/versions", None),
        ("post", "/v1/ag-ui", {}),
        ("post", "/v1/ai-sdk", {}),
        ("get", "/v1/ai-sdk/{session_id}/stream", None),
        ("post", "/v1/sessions", {"history": [{"role": "user", "content": "Hi"}]}),
        ("post", "/v1/chat/completions", {"messages": [{"role": "user", "content": "Hi"}]}),
        *(("get", path, None) for path in ("/v1/me", "/v1/agent", "/v1/models", "/v1/models/{model}", "/health")),
        ("delete", one, None),
        ("get", one, None),
    ]
    described = {(method, path) for path, methods in document["paths"].items() for method in methods}
    assert described == {(method, path) for method, path, _ in requests}
    for method, path, body in requests:
        response = client.request(
            method, path.format(session_id="s", model="m", name="a.md", image_id="0" * 32, item_id="r"), json=body
        )
        listed = document["paths"][path][method]["responses"]
        answer = listed.get(str(response.status_code)) or listed["4XX"]
        assert response.status_code < 500
        if response.content:
            content = answer["content"][response.headers["content-type"]]
        if response.headers.get("content-type") == "application/json" and response.content:
            jsonschema.validate(response.json(), content["schema"] | {"components": document["components"]})
    assert "HTTPValidationError" not in document["components"]["schemas"]
