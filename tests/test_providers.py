"""What each provider wants back, or refuses, against the strict mocks of `support.providers`."""

import json

import pytest
from langchain_core.tools import StructuredTool

from support.model_server import Reply, calls
from support.providers import PROVIDERS, SIGNATURE, THOUGHT, assistants, call_ids, point_at, pose_as_openai
from turnkeeper import ModelError, TextDelta
from turnkeeper.nodes.shared import model_request

PROTOCOLS = ["ollama", "openai", "mistral", "anthropic", "gemini"]
both_ways = pytest.mark.parametrize("streamed", [False, True])


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@pytest.fixture
def turn_on(make_agent, model_server, monkeypatch):
    """Runs one turn of a session, each with a new agent, as after a restart."""
    point_at(model_server, monkeypatch)
    monkeypatch.setattr(model_request, "_FIRST_PAUSE", 0)

    def run(name, *replies, streamed=False, **options):
        PROVIDERS[name].serve(model_server, *replies)
        agent = make_agent(**{"model": PROVIDERS[name].model, "tools": [add]} | options)
        *run.events, turn = agent.stream("Go", session_id="s") if streamed else [agent.send("Go", session_id="s")]
        return turn

    return run


@both_ways
@pytest.mark.parametrize("name", PROVIDERS)
def test_turns_with_calls_satisfy_each_provider(turn_on, model_server, name, streamed):
    for _ in range(2):
        two = Reply(calls=[("add", {"a": 1, "b": 2}), ("add", {"a": 3, "b": 4})])
        turn = turn_on(name, two, Reply("Three and seven."), streamed=streamed)
        assert ([made.result for made in turn.calls], turn.reply) == (["3", "7"], "Three and seven.")
        assert (turn.usage.input_tokens, turn.usage.output_tokens) == (20, 10)
    assert streamed == (sum(isinstance(event, TextDelta) for event in turn_on.events) > 1)
    # These two show their ways only by refusing, once for each agent.
    assert len(model_server.refused) == 2 * (name == "openai" or (name == "dashscope" and not streamed))


@pytest.mark.slow
@pytest.mark.parametrize("order", [1, -1])
def test_a_session_moves_through_every_provider(turn_on, order):
    for name in [*PROVIDERS][::order] * 2:
        turn = turn_on(name, calls("add", a=1, b=1), Reply("Two."), keep_turns=30)
        assert (turn.calls[0].result, turn.reply) == ("2", "Two."), name


@both_ways
@pytest.mark.parametrize(
    ("name", "mark", "count"),
    [("deepseek", THOUGHT, 2), ("groq", THOUGHT, 2), ("gemini", SIGNATURE, 1), ("openai", SIGNATURE, 2)],
)
def test_what_a_model_sent_goes_back_to_it_alone(turn_on, model_server, name, mark, count, streamed):
    turn_on(name, calls("add", a=1, b=1), Reply("Two."), streamed=streamed)
    turn_on("ollama", Reply("Yes."))
    turn_on(name, Reply("Yes."))
    assert [json.dumps(body).count(mark) for body in model_server.requests[2:]] == [0, count]


def test_kimi_gets_the_very_ids_that_it_gave(turn_on, model_server):
    turn_on("mistral", Reply("Hello."))
    turn_on("kimi", calls("add", a=1, b=1), Reply("Two."))
    assert call_ids(model_server.requests[-1]) == ["functions.add:10"]


def test_openrouters_streamed_reasoning_goes_back_in_one_piece(make_agent, model_server):
    block = {"type": "reasoning.text", "format": "anthropic-claude-v1", "index": 0}
    deltas = [{"reasoning_details": [block | piece]} for piece in ({"text": "a"}, {"text": "b"}, {"signature": "s"})]
    model_server.script = [Reply("Hello.", deltas=deltas)]
    agent = make_agent(model="openai/routed")
    list(agent.stream("Hi", session_id="s"))
    agent.send("Again", session_id="s")
    assert assistants(model_server.requests[1])[0]["reasoning_details"] == [block | {"text": "ab", "signature": "s"}]


@both_ways
def test_openai_itself_is_asked_through_responses_and_stores_nothing(turn_on, model_server, monkeypatch, streamed):
    pose_as_openai(model_server, monkeypatch)
    turn = turn_on("openai", calls("add", a=1, b=1), Reply("Two."), streamed=streamed, reasoning="low", max_tokens=99)
    body = model_server.requests[-1]
    assert (turn.reply, model_server.refused) == ("Two.", [])
    assert (body["store"], body["reasoning"], body["max_output_tokens"]) == (False, {"effort": "low"}, 99)


def test_an_array_without_items_is_offered_with_them(turn_on, model_server):
    schema = {"type": "object", "properties": {"default": {"type": "array"}}}
    turn_on("openai", Reply("Fine."), tools=[StructuredTool(name="t", description="T", args_schema=schema, func=print)])
    assert model_server.requests[0]["tools"][0]["parameters"]["properties"]["default"]["items"] == {}


@pytest.mark.parametrize("name", PROTOCOLS)
@pytest.mark.parametrize(
    "broken", [Reply("Half a", finish=None), Reply("Half a", stream_error="Overloaded"), Reply("busy", status=503)]
)
def test_a_reply_that_breaks_off_is_asked_for_again(turn_on, model_server, name, broken):
    with pytest.raises(ModelError):
        turn_on(name, broken, Reply("Whole."), streamed=True, retries=0)
    assert len(model_server.requests) == 1, "the client retried by itself"
    assert turn_on(name, broken, Reply("Whole."), streamed=True).reply == "Whole."


@both_ways
@pytest.mark.parametrize(
    ("name", "reply", "why"),
    [
        ("mistral", Reply(refusal="I cannot help."), "I cannot help."),
        ("mistral", Reply(calls=[("add", {"a": 1, "b": 1})], finish="content_filter"), "content_filter"),
        ("mistral", Reply("content_filter: the prompt was filtered", status=400), "was filtered"),
        ("openai", Reply(refusal="I cannot help."), "I cannot help."),
        ("openai", Reply("Well", finish="content_filter"), "content_filter"),
        ("anthropic", Reply(calls=[("add", {"a": 1, "b": 1})], finish="refusal"), "refusal"),
        ("gemini", Reply(finish="SAFETY"), "SAFETY"),
        ("gemini", Reply(refusal="PROHIBITED_CONTENT"), "PROHIBITED_CONTENT"),
    ],
)
def test_a_refusal_ends_the_turn_after_one_request(turn_on, model_server, name, reply, why, streamed):
    turn = turn_on(name, reply, streamed=streamed)
    assert (turn.finish_reason, list(turn.calls), len(model_server.requests)) == ("refusal", [], 1)
    assert why in turn.reply


@both_ways
@pytest.mark.parametrize(
    ("name", "finish"), [*((name, "length") for name in PROTOCOLS), ("anthropic", "model_context_window_exceeded")]
)
def test_a_reply_cut_off_at_the_limit_is_marked(turn_on, name, finish, streamed):
    turn = turn_on(name, Reply("It began", finish=finish), streamed=streamed)
    assert (turn.reply, turn.finish_reason) == ("It began", "length")


@both_ways
def test_anthropic_goes_on_after_a_pause(turn_on, model_server, streamed):
    turn = turn_on("anthropic", Reply("Searching.", finish="pause_turn"), Reply(" Found."), streamed=streamed)
    assert (turn.reply, model_server.requests[1]["messages"][-1]["role"]) == ("Searching. Found.", "assistant")


@pytest.mark.parametrize(
    ("name", "slip"),
    [
        ("groq", Reply("tool_use_failed: <function=add", status=400)),
        ("groq", Reply(stream_error="tool_use_failed: <function=add")),
        ("gemini", Reply(finish="MALFORMED_FUNCTION_CALL")),
    ],
)
def test_a_call_that_the_server_could_not_parse_gets_feedback(turn_on, model_server, name, slip):
    assert turn_on(name, slip, Reply("Fine."), streamed=True, retries=0).reply == "Fine."
    assert "could not be read" in json.dumps(model_server.requests[1])


@pytest.mark.parametrize(
    ("name", "reasoning", "sent"),
    [
        ("groq", "high", '"reasoning_effort": "high"'),
        ("groq", "off", '"reasoning_effort": "none"'),
        ("anthropic", "minimal", '"effort": "low"'),
        ("anthropic", "off", '"thinking": {"type": "disabled"}'),
        ("gemini", "max", '"HIGH"'),
        ("ollama", "off", '"think": false'),
        ("ollama", "max", '"think": "high"'),
    ],
)
def test_the_reasoning_setting_is_sent_in_the_providers_terms(turn_on, model_server, name, reasoning, sent):
    model_server.shown["capabilities"].append("thinking")
    turn_on(name, Reply("Fine."), reasoning=reasoning)
    assert sent in json.dumps(model_server.requests[0])


@pytest.mark.parametrize(("name", "own"), [("ollama", "min_p"), ("groq", "min_p"), ("anthropic", "top_k")])
def test_extra_arguments_reach_the_provider(turn_on, model_server, name, own):
    turn_on(name, Reply("Fine."), model_args={"top_p": 0.5, own: 1})
    body = model_server.requests[0]
    assert body.get("options", body).items() >= {"top_p": 0.5, own: 1}.items()


@pytest.mark.parametrize("name", PROTOCOLS)
@pytest.mark.parametrize("status", [200, 502])
def test_a_web_page_becomes_a_short_message(turn_on, name, status):
    page = "<!DOCTYPE html>\n<html><head><title>Bad &amp; Gateway</title></head><body><p>nginx</p></body></html>"
    with pytest.raises(ModelError) as failure:
        turn_on(name, Reply(page, status=status, page=True), retries=0)
    assert "<" not in str(failure.value) and (status == 200 or "Bad & Gateway" in str(failure.value))
