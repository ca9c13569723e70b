"""A request suits the model: by its profile first, then by what its refusals and empty replies show."""

import json
import time
from email.utils import formatdate

import pytest
from pydantic import BaseModel, Field

from support.guided import NO_TOOL, add, needs, ran, values
from support.model_server import Reply, calls
from support.providers import THOUGHT, binds_thinking, point_at, pose_as_openai, prefix_signature, thinking_blocks
from turnkeeper import ModelError

local = pytest.mark.parametrize("name", ["ollama/mock", "openai/mock"])
ADDING = '<tool_call>{"name": "add", "arguments": {"a": 1, "b": 2}}</tool_call>'


class Place(BaseModel):
    name: str
    country: str = Field("NO", pattern=r"^\w\w$")


@pytest.fixture(autouse=True)
def cloud(model_server, monkeypatch):
    point_at(model_server, monkeypatch)


def schema_in(body):
    return body.get("format") or body.get("response_format", {}).get("json_schema", {}).get("schema")


def limit_in(body):
    return body.get("options", body).get("num_predict") or body.get("max_tokens")


def guided_answer(body):
    """What a sound model says to each request of the turn "1 + 2"."""
    last = str(body["messages"][-1]["content"])
    if "Which tool" in last:
        return NO_TOOL if "still need" in last else needs("add")
    if "Write the arguments" in last:
        return values(a=1, b=2)
    return "3." if body["messages"][-1]["role"] == "tool" or "Result of" in last else ADDING


def adds(agent):
    turn = agent.send("1 + 2")
    return (ran(turn), turn.reply) == ([("add", {"a": 1, "b": 2})], "3.")


# Thinking blocks


@pytest.mark.parametrize(("has_beta", "streamed"), [(True, False), (True, True), (False, False)])
def test_claude_goes_on_when_the_prompt_before_its_thinking_changes(make_agent, model_server, has_beta, streamed):
    def think(body):
        last, signed = str(body["messages"][-1]), {"signature": prefix_signature(body, body["messages"])}
        if body.get("tools") and "Keep adding" in str(body["messages"]):
            number = len(model_server.requests)
            return Reply(calls=[("add", {"a": number, "b": 1})], ids=[f"toolu_{number}"], reasoning=THOUGHT, **signed)
        text = '{"name": "Oslo"}' if "schema" in last else "<summary>Oslo</summary>" if "summary>" in last else "Oslo."
        return Reply(text, reasoning=THOUGHT, **signed)

    model_server.default, model_server.rule = think, binds_thinking(model_server, has_beta)
    agent = make_agent(model="anthropic/claude-fable-5-1", tools=[add], keep_turns=2, fold_turns=2, max_rounds=2)
    for _ in range(6):
        *_, turn = agent.stream("Where?", session_id="s") if streamed else [agent.send("Where?", session_id="s")]
        assert turn.reply == "Oslo."
    assert agent.sessions.get("s").summary
    assert bool(thinking_blocks(model_server.requests[-1])) == has_beta
    assert agent.send("Where?", output=Place).output.name == "Oslo"
    assert agent.send("Keep adding").reply == "Oslo."
    assert (len(model_server.refused) == 1) == has_beta


def test_reasoning_that_a_compatible_server_finds_stale_is_left_out_of_that_request(make_agent, model_server):
    details = {"reasoning_details": [{"type": "reasoning.encrypted", "data": "sealed"}]}
    stale = Reply("Invalid `signature` in `thinking` block", status=400)
    model_server.script = [Reply("One.", fields=details), stale, "Two.", "Three."]
    agent = make_agent(model="openai/routed")
    assert [agent.send("Go", session_id="s").reply for _ in range(3)] == ["One.", "Two.", "Three."]
    assert ["sealed" in str(body) for body in model_server.requests] == [False, True, False, True]


# Profiles


@pytest.mark.parametrize(
    ("name", "reasoning", "kind", "effort"),
    [
        ("claude-fable-5-1", "off", None, "low"),
        ("claude-sonnet-5-5", "off", None, "low"),
        ("claude-sonnet-5", "off", "disabled", None),
        ("claude-opus-5-5", "max", "adaptive", "max"),
        ("claude-opus-4-6", "minimal", "adaptive", "low"),
        ("claude-opus-4-5", "max", "enabled", "high"),
        ("claude-haiku-4-5", "low", "enabled", None),
        ("claude-next", "high", "adaptive", "high"),
    ],
)
def test_claude_is_sent_only_the_thinking_that_it_takes(make_agent, model_server, name, reasoning, kind, effort):
    make_agent(model=f"anthropic/{name}", reasoning=reasoning, temperature=0).send("Hi")
    [body] = model_server.received
    assert (body.get("thinking", {}).get("type"), body.get("output_config", {}).get("effort")) == (kind, effort)
    assert "temperature" not in body


def test_a_claude_that_must_think_gets_its_lowest_effort_after_one_refusal(make_agent, model_server):
    model_server.rule = lambda _, body: "thinking" in body and '"thinking.type.disabled" is not supported.'
    agent = make_agent(model="anthropic/claude-next", reasoning="off")
    assert [agent.send("Hi").reply for _ in range(2)] == ["All right."] * 2
    assert (len(model_server.refused), model_server.requests[-1]["output_config"]) == (1, {"effort": "low"})


@pytest.mark.parametrize(
    ("name", "reasoning", "profile", "effort"),
    [
        ("gpt-6-astra", "off", {}, "low"),
        ("gpt-5.6", "off", {}, "none"),
        ("gpt-5.6", "minimal", {}, "low"),
        ("gpt-5.1", "max", {}, "high"),
        ("gpt-4o", "high", {}, None),
        ("gpt-6-astra", "off", {"reasoning_effort_levels": ["minimal", "high"]}, "minimal"),
        ("unheard-of", "xhigh", {}, "xhigh"),
    ],
)
def test_openai_is_sent_the_nearest_effort_in_its_profile(
    make_agent, model_server, monkeypatch, name, reasoning, profile, effort
):
    pose_as_openai(model_server, monkeypatch)
    make_agent(model=f"openai/{name}", reasoning=reasoning, model_args={"profile": profile}).send("Hi")
    assert [body.get("reasoning", {}).get("effort") for body in model_server.received] == [effort]


def test_a_profile_that_the_user_corrects_keeps_its_other_keys(make_agent, model_server):
    given = {"temperature": 0, "model_args": {"profile": {"max_input_tokens": 2000}}}
    agent = make_agent(model="openai/gpt-6-astra", **given)
    agent.send("Hi")
    assert "temperature" not in model_server.requests[0]
    agent.send("word " * 2000, session_id="s")
    assert [file.name for file in agent.sessions.files("s")] == ["message-1.txt"]


@pytest.mark.parametrize("name", ["ollama/mock", "openai/mock", "anthropic/claude-next"])
def test_a_model_whose_profile_denies_it_tools_is_guided(make_agent, model_server, name):
    model_server.default = guided_answer
    assert adds(make_agent(model=name, tools=[add], model_args={"profile": {"tool_calling": False}}))
    assert not any(body.get("tools") for body in model_server.requests)


@pytest.mark.parametrize(
    ("thinking", "reasoning", "think"),
    [
        (None, "high", None),
        ([False, True], "high", True),
        ([False, True], "off", False),
        (["low", "medium", "high"], "off", "low"),
        (["low", "medium", "high"], "max", "high"),
    ],
)
def test_ollama_is_asked_to_think_only_as_the_model_can(make_agent, model_server, thinking, reasoning, think):
    if thinking:
        model_server.shown |= {"capabilities": ["tools", "thinking"], "thinking": {"values": thinking}}
    make_agent(model="ollama/mock", reasoning=reasoning).send("Hi")
    assert model_server.requests[0].get("think") == think


@pytest.mark.parametrize(
    ("name", "shown", "context"),
    [
        ("big:cloud", {}, 32768),
        ("big:120b-Cloud", {}, 32768),
        ("mine", {"remote_host": "https://ollama.com:443"}, 32768),
        ("word-cloud", {}, 8192),
        ("cloud:7b", {}, 8192),
    ],
)
def test_ollamas_cloud_models_get_their_whole_context(make_agent, model_server, name, shown, context):
    model_server.installed, model_server.shown = [name], model_server.shown | shown
    make_agent(model=f"ollama/{name}").send("Hi")
    options = model_server.requests[0]["options"]
    assert (options["num_ctx"], "num_predict" in options) == (context, context == 8192)


# Refusals


@pytest.mark.parametrize(
    ("field", "said"),
    [
        ("temperature", "Unsupported value: 'temperature' does not support 0 with this model."),
        ("reasoning_effort", "Unrecognized request argument supplied: reasoning_effort"),
        ("max_tokens", "'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead."),
        ("stream_options", "Extra inputs are not permitted: stream_options"),
        ("stream", "Your organization must be verified to stream this model."),
    ],
)
def test_a_setting_that_a_server_refuses_costs_one_request(make_agent, model_server, field, said):
    model_server.rule = lambda path, body: body.get(field, False) is not False and said
    agent = make_agent(model="openai/mock", temperature=0, reasoning="low", max_tokens=50)
    assert [list(agent.stream("Hi"))[-1].reply for _ in range(2)] == ["All right."] * 2
    assert model_server.refused == [said]


def test_an_effort_that_is_named_only_as_the_errors_parameter_is_left_out(make_agent, model_server):
    model_server.script = [Reply("Unsupported value: 'none'.", status=400, fields={"param": "reasoning.effort"})]
    make_agent(model="openai/mock", reasoning="off", model_args={"use_responses_api": True}).send("Hi")
    assert ["reasoning" in body for body in model_server.requests] == [True, False]


def test_an_older_ollama_that_takes_no_level_is_told_to_think(make_agent, model_server):
    model_server.shown["capabilities"].append("thinking")
    model_server.rule = lambda path, body: body["think"] == "high" and 'think value "high" is not supported'
    make_agent(model="ollama/mock", reasoning="high").send("Hi")
    assert [body["think"] for body in model_server.received] == ["high", True]


@pytest.mark.parametrize(
    ("name", "said"),
    [
        ("openai/mock", "This feature needs the Responses API."),
        ("openai/mock", "temperature is not supported here"),
        ("anthropic/claude-sonnet-4-6", "adaptive thinking is not supported on this model"),
        ("ollama/mock", 'think value "low" is not supported'),
    ],
)
def test_an_adjustment_that_did_not_help_is_not_kept(make_agent, model_server, name, said):
    model_server.shown["capabilities"].append("thinking")
    model_server.script = [Reply(said, status=400), Reply("Not found", status=404)]
    agent = make_agent(model=name, temperature=0.5, reasoning="low")
    with pytest.raises(ModelError, match=said[:12]):
        agent.send("Hi")
    assert agent.send("Hi", user_id="another").reply == "All right."
    first, adjusted, later = ({**body, "messages": None} for body in model_server.requests)
    assert first == later != adjusted


@pytest.mark.parametrize("field", ["logprobs", "response_format"])
@pytest.mark.parametrize("said", ["{} is not supported", "Bad request"])
def test_a_server_that_refuses_an_option_is_asked_without_it(make_agent, model_server, field, said):
    model_server.default, model_server.rule = guided_answer, lambda path, body: field in body and said.format(field)
    agent = make_agent(model="openai/mock", tools=[add], guidance="on")
    assert adds(agent)
    model_server.refused.clear()
    assert adds(agent)
    assert bool(model_server.refused) == (said == "Bad request"), "only a refusal that names the option is remembered"


def test_a_schema_that_ollama_cannot_compile_is_left_out_of_that_request(make_agent, model_server):
    model_server.rule = lambda path, body: "\\\\w" in json.dumps(body.get("format")) and "failed to parse grammar"
    model_server.script = ["Oslo.", '{"name": "Oslo"}']
    assert make_agent(model="ollama/mock").send("Where?", output=Place).output.name == "Oslo"
    assert len(model_server.refused) == 1


@pytest.mark.parametrize(
    ("name", "busy"),
    [
        ("google_genai/gemini-3.5-flash", lambda: {"fields": {"details": [{"retryDelay": "7.5s"}]}}),
        ("openai/gemini-3.5-flash", lambda: {"fields": {"details": [{"retryDelay": "7.5s"}]}}),
        ("anthropic/claude-next", lambda: {"headers": {"Retry-After": "7.5"}}),
        ("ollama/mock", lambda: {"headers": {"Retry-After": formatdate(time.time() + 3600, usegmt=True)}}),
    ],
)
def test_the_wait_that_a_server_asks_for_is_read(make_agent, model_server, name, busy):
    model_server.script = [Reply("Slow down", status=429, **busy())]
    with pytest.raises(ModelError) as failure:
        make_agent(model=name, retries=0).send("Hi")
    assert failure.value.retry_after == (pytest.approx(3600, abs=300) if "ollama" in name else 7.5)


# Limits, schemas and thinking models


@local
def test_every_guided_request_has_a_limit_and_a_schema_keeps_its_order(make_agent, model_server, name):
    model_server.default = guided_answer
    assert adds(make_agent(model=name, tools=[add], guidance="on", context_tokens=8000))
    assert [limit_in(body) for body in model_server.requests] == [32, 2000, 2000]
    model_server.script = ["Oslo.", '{"name": "Oslo"}']
    make_agent(model=name, context_tokens=8000).send("Where?", output=Place)
    body = model_server.requests[-1]
    assert (list(schema_in(body)["properties"]), limit_in(body)) == (["name", "country"], 2000)


def test_a_limit_of_ours_that_the_server_has_no_room_for_is_left_out(make_agent, model_server):
    too_large = "'max_tokens' is too large: 8192. This model's maximum context length is 4096 tokens."
    model_server.default = guided_answer
    model_server.rule = lambda path, body: body.get("max_tokens", 0) > 4096 and too_large
    assert adds(make_agent(model="openai/mock", tools=[add], guidance="on"))
    assert model_server.refused == [too_large]


@local
@pytest.mark.parametrize("reasoning", ["", "Let me see"])
def test_log_probabilities_are_those_of_the_answer(make_agent, model_server, name, reasoning):
    model_server.script = [Reply(needs("add"), reasoning=reasoning), "Add what?"]
    turn = make_agent(model=name, tools=[add], guidance="on").send("Add 1")
    assert turn.reply == "Add what?", "at the mock's 61%, the model is not sure of the tool"


@local
def test_a_model_that_thinks_regardless_is_given_room(make_agent, model_server, name):
    def think(body):
        if limit_in(body) < 100 or "stop" in body.get("options", body):
            return Reply(reasoning="Hmm", finish="length")
        return Reply(guided_answer(body), reasoning="Hmm, hmm")

    model_server.default = think
    assert adds(make_agent(model=name, tools=[add], guidance="on"))
    assert len(model_server.requests) == 4


def test_ollamas_default_thinking_gives_way_when_it_uses_up_the_reply(make_agent, model_server):
    model_server.shown["capabilities"].append("thinking")
    model_server.default = lambda body: Reply(reasoning="Hmm", finish="length") if "think" not in body else "25."
    agent = make_agent(model="ollama/mock")
    assert [agent.send("Primes?").reply for _ in range(2)] == ["25."] * 2
    assert [body.get("think") for body in model_server.requests] == [None, False] * 2


@pytest.mark.parametrize(
    ("name", "reply"),
    [
        ("ollama/mock", Reply(reasoning="Hmm", finish="length")),
        ("openai/mock", Reply(reasoning="Hmm", finish="length")),
        ("openai/mock", Reply("<think>Hmm, let me", finish="length")),
        ("anthropic/claude-next", Reply(reasoning="Hmm", signature="c2ln", finish="length")),
        ("google_genai/gemini-3.5-flash", Reply(finish="length")),
    ],
)
def test_reasoning_that_uses_up_the_reply_names_the_settings_at_once(make_agent, model_server, name, reply):
    model_server.script = [reply]
    agent = make_agent(model=name, reasoning="high")
    with pytest.raises(ModelError, match="AGENT_MAX_TOKENS or lower AGENT_REASONING"):
        agent.send("Primes?", session_id="s")
    assert (len(model_server.requests), agent.resume("s").reply) == (1, "All right.")


@local
def test_a_model_that_answers_nothing_under_a_schema_is_asked_without(make_agent, model_server, name):
    model_server.default = lambda body: "" if schema_in(body) else guided_answer(body)
    assert adds(make_agent(model=name, tools=[add], guidance="on"))


@pytest.mark.parametrize("streamed", [False, True])
def test_json_that_comes_as_reasoning_is_the_answer_only_under_a_schema(make_agent, model_server, streamed):
    model_server.default = lambda body: Reply(**{"reasoning" if schema_in(body) else "text": guided_answer(body)})
    agent = make_agent(model="openai/mock", tools=[add], model_args={"profile": {"tool_calling": False}})
    *_, turn = agent.stream("1 + 2") if streamed else [agent.send("1 + 2")]
    assert (ran(turn), turn.reply, len(model_server.requests)) == ([("add", {"a": 1, "b": 2})], "3.", 4)
    model_server.script = [Reply(reasoning='{"name": "add", "arguments": {"a": 1, "b": 2}}'), "Fine."]
    assert make_agent(model="openai/mock", tools=[add]).send("1 + 2").calls == []


def test_ollama_gives_arguments_unchanged(make_agent, model_server):
    def write(text: str) -> str:
        """Write a file."""
        return text

    model_server.script = [calls("write", text='{"a":  1}')]
    assert make_agent(model="ollama/mock", tools=[write]).send("Write").calls[0].result == '{"a":  1}'
