"""The trace holds each request as the provider got it."""

import json
import re

import pytest
from langchain_openai import ChatOpenAI
from pydantic import BaseModel

from support.guided import add
from support.model_server import Reply, calls
from support.providers import PROVIDERS, THOUGHT, point_at

_SHOWN_APART = {"model", "messages", "input", "system", "tools", "format", "response_format", "text"}
_TRANSPORT = {"stream", "stream_options"}


class Sum(BaseModel):
    total_so_far: int


@pytest.fixture(autouse=True)
def cloud(model_server, monkeypatch):
    point_at(model_server, monkeypatch)


def traced(agent, session_id="s"):
    return [step.details for turn in agent.sessions.trace(session_id) for step in turn.steps if step.kind == "model"]


def parameters_in(body):
    if "contents" in body:  # Google's SDK renames the fields as it sends them.
        return json.loads(
            re.sub(r"(?<=[a-z])[A-Z]", lambda c: f"_{c[0].lower()}", json.dumps(body["generationConfig"]))
        )
    return {name: value for name, value in body.items() if name not in _SHOWN_APART | _TRANSPORT}


def schema_in(body):
    holder = body.get("response_format", {}).get("json_schema") or body.get("text", {}).get("format", {})
    return body.get("format") or holder.get("schema")


def assert_same(details, body):
    request, wire = details["request"], json.dumps(body, ensure_ascii=False)
    assert {name: value for name, value in details.get("parameters", {}).items() if value != []} == parameters_in(body)
    assert request.get("schema") == schema_in(body)
    assert bool(request["tools"]) == bool(body.get("tools"))
    assert (THOUGHT in json.dumps(request)) == (THOUGHT in wire)
    for message in request["messages"]:
        assert json.dumps(message["content"], ensure_ascii=False)[1:-1] in wire
        assert "contents" in body or all(f'"{call["id"]}"' in wire for call in message.get("tool_calls", ()))


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("name", PROVIDERS)
def test_the_trace_agrees_with_the_wire(make_agent, model_server, name, streamed):
    model_server.shown["capabilities"].append("thinking")
    provider = PROVIDERS[name]
    provider.serve(model_server, calls("add", a=1, b=1), Reply("Two."), Reply('{"total_so_far": 2}'))
    given = {"reasoning": "low", "max_tokens": 3000, "model_args": {"top_p": 0.5}}
    agent = make_agent(model=provider.model, tools=[add], **given)
    options = {"session_id": "s", "output": Sum}
    list(agent.stream("1 + 1?", **options)) if streamed else agent.send("1 + 1?", **options)
    steps = traced(agent)
    for details, body in zip(steps, model_server.received, strict=True):
        assert_same(details, body)
    assert [each["sampling"]["max_tokens"] for each in steps] == [3000] * len(steps)
    assert len([each for each in steps if "error" in each]) == len(model_server.refused)
    assert "low" in json.dumps(steps[0]["parameters"]).lower() and "0.5" in json.dumps(steps[0]["parameters"])


def test_a_refused_schema_is_in_the_trace_and_the_next_request_shows_none(make_agent, model_server):
    model_server.rule = lambda path, body: "response_format" in body and "response_format is not supported"
    model_server.script = ["Two.", '{"total_so_far": 2}']
    agent = make_agent(model="openai/mock")
    agent.send("1 + 1?", session_id="s", output=Sum)
    _, refused, again = traced(agent)
    assert "response_format is not supported" in refused["error"] and "schema" in refused["request"]
    assert "no_schema" in again["adjustments"] and "schema" not in again["request"]


def test_rewritten_ids_and_dropped_reasoning_show_as_sent_also_in_a_copy(make_agent, model_server):
    model_server.script = [Reply(calls=[("add", {"a": 1, "b": 1})], reasoning=THOUGHT), "Two."]
    model_server.rule = lambda path, body: THOUGHT in str(body) and "reasoning_content is unsupported"
    agent = make_agent(model="openai/kimi-k2", tools=[add])
    agent.send("1 + 1?", session_id="s")
    agent.sessions.load(json.loads(json.dumps(agent.sessions.export("s"))), session_id="copy")
    for session_id in ("s", "copy"):
        for details, body in zip(traced(agent, session_id), model_server.received, strict=True):
            assert_same(details, body)
    assert model_server.received[-1]["messages"][-1]["tool_call_id"] == "functions.add:0"


def test_each_part_of_a_paused_reply_is_a_request_of_its_own(make_agent, model_server):
    model_server.script = [Reply("Searching.", finish="pause_turn"), " Found."]
    agent = make_agent(model="anthropic/claude-sonnet-4-6")
    assert agent.send("Go", session_id="s").usage.input_tokens == 20
    first, second = traced(agent)
    assert (first["finish_reason"], second["request"]["messages"][-1]["content"]) == ("paused", "Searching.")


def test_what_was_bound_to_a_built_model_is_in_the_trace_but_no_secret(make_agent, model_server):
    body = {"provider": {"api_key": "hunter2-hunter2", "order": ["a"]}}
    chat = ChatOpenAI(model="mock", api_key="sk-hunter2", extra_body=body, seed=7)
    agent = make_agent(model=chat.bind(temperature=0.25, extra_headers={"X-Pass": "hunter2"}))
    agent.send("Hi", session_id="s")
    expected = {"seed": 7, "temperature": 0.25, "provider": {"api_key": "***", "order": ["a"]}}
    assert traced(agent)[0]["parameters"] == expected
    assert "hunter2" not in json.dumps(agent.sessions.export("s"))
