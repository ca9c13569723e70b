"""Hooks and budgets over HTTP, in a terminal and around a sub-agent."""

import io
import sys

import pytest
from fastapi.testclient import TestClient

from support.guards import CARD, REDACT, assert_nowhere, hide, hook, raising
from turnkeeper import Stop, Usage
from turnkeeper.cli import main
from turnkeeper.server import create_app
from turnkeeper.testing import RawReply, call

SAID = f"My card is {CARD}."
NO = Stop("Not that.")
APP = """
from turnkeeper import Agent, Hooks, Stop

class Closed(Hooks):
    def on_request(self, usage, ctx):
        raise Stop("We are closed.")

def agent():
    return Agent(tools=[], hooks=[Closed()])
"""


def served(agent, **options):
    app = create_app(agent, user=lambda request: "ann", grant=["load", "instruct"], **options)
    return TestClient(app, raise_server_exceptions=False)


def chat(client, *texts, **fields):
    messages = [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(texts)]
    return client.post("/v1/chat/completions", json={"messages": messages} | fields)


def test_a_client_that_resends_what_was_redacted_stays_in_its_session(make_agent):
    agent = make_agent("One.", "Two.", hooks=[REDACT])
    client = served(agent)
    first, second = chat(client, SAID), chat(client, SAID, "One.", "More.")
    assert first.headers["x-session-id"] == second.headers["x-session-id"]
    assert_nowhere(agent)


def test_a_clients_history_passes_with_the_requests_deps(make_agent):
    agent = make_agent("Fine.", hooks=[hook(on_message=lambda text, ctx: text.replace(ctx.deps, "[card]"))])
    client = served(agent, deps=lambda request, user_id: CARD)
    assert chat(client, SAID, "Noted.", "More.").status_code == 200
    assert client.post("/v1/sessions", json={"history": [{"role": "user", "content": SAID}]}).status_code == 201
    assert_nowhere(agent)


@pytest.mark.parametrize("stream", [False, True])
def test_the_plain_model_is_guarded_and_counted(make_agent, stream):
    agent = make_agent(RawReply(SAID, input_tokens=7), hooks=[REDACT])
    answer = chat(served(agent), SAID, SAID, SAID, model="turnkeeper-plain", stream=stream)
    assert hide(SAID) in answer.text
    assert agent.sessions.usage(user_id="ann") == Usage(7, 0, 1)
    assert_nowhere(agent, answer.text)


@pytest.mark.parametrize("model", ["turnkeeper", "turnkeeper-plain"])
@pytest.mark.parametrize("point", ["on_message", "on_request", "on_reply"])
def test_a_stop_is_an_ordinary_reply(make_agent, model, point):
    answer = chat(served(make_agent("Raw.", hooks=[hook(**{point: raising(NO)})])), "Hello.", model=model).json()
    assert (answer["choices"][0]["message"]["content"], answer["turnkeeper"]["status"]) == (NO.reply, "stopped")


def test_a_stopped_turn_reads_back_as_stopped(make_agent):
    client = served(make_agent(hooks=[hook(on_request=raising(NO))]))
    client.post("/v1/turns", json={"message": "Hello.", "sessionId": "s"})
    session = client.get("/v1/sessions/s").json()
    assert (session["status"], [message["stopped"] for message in session["messages"]]) == ("stopped", [False, True])


def test_a_failing_hook_tells_neither_the_client_nor_the_log_what_it_saw(make_agent, caplog):
    agent = make_agent(hooks=[hook(on_message=lambda text, ctx: int(text))])
    answer = served(agent).post("/v1/turns", json={"message": SAID})
    assert (answer.status_code, answer.json()["error"]["code"]) == (500, "hook_error")
    assert_nowhere(agent, answer.text, caplog.text)


def test_a_user_may_lower_the_rounds_but_not_raise_them(make_agent):
    client = served(make_agent(call("missing"), RawReply("Enough.", output_tokens=3)))
    assert client.post("/v1/turns", json={"message": "Go.", "maxRounds": 6}).status_code == 403
    assert client.post("/v1/turns", json={"message": "Go.", "maxRounds": 1}).json()["status"] == "max_rounds"
    assert client.get("/v1/usage?since=2020-01-01T00:00Z").json() == {
        "inputTokens": 0,
        "outputTokens": 3,
        "requests": 2,
        "cachedTokens": 0,
        "cost": None,
        "estimated": False,
    }
    assert client.get("/v1/usage?until=2020-01-01T00:00Z").json()["requests"] == 0


def test_the_terminal_says_that_a_turn_was_stopped(tmp_path, capsys, monkeypatch, model_server):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO()))
    monkeypatch.setattr(sys, "path", list(sys.path))
    (tmp_path / "closed_shop.py").write_text(APP)
    assert main(["ask", "--agent", "closed_shop.py:agent", "Hello."]) == 5
    printed = capsys.readouterr()
    assert printed.out == "We are closed.\n"
    assert "The turn was stopped" in printed.err


def test_a_sub_agents_results_pass_the_parents_hooks(make_agent):
    def find() -> str:
        return SAID

    clerk = make_agent(call("find"), "Found.", tools=[find])
    delegate = clerk.as_tool(name="clerk", description="Finds cards.")
    make_agent(call("clerk", message="Find it."), "Done.", tools=[delegate], hooks=[REDACT]).send("Hello.")
    assert clerk.script.requests[-1].messages[-1].content == hide(SAID)
    assert_nowhere(clerk)
