"""What guidance asks of a model: schemas, short replies, stop texts and log-probabilities."""

import json
from contextlib import closing

import pytest

from support.model_server import Reply
from turnkeeper.exchange import PromptMessage, Request, Token
from turnkeeper.models.providers import load_model
from turnkeeper.settings import load_settings

SCHEMA = {"type": "object", "properties": {"z": {"type": "string"}, "a": {"type": "integer"}}}
local = pytest.mark.parametrize("name", ["ollama/mock", "openai/mock"])


@pytest.fixture
def ask(model_server):
    """Makes a request `times` times of one model, and gives the last reply."""

    def ask(name, times=1, stream=False, given=None, **fields):
        settings = load_settings(**given or {})
        request = Request((PromptMessage("user", ("Hi",)),), **fields)
        with closing(load_model(name, settings)) as model:
            return [model.complete(request, settings, lambda text: None, stream) for _ in range(times)][-1]

    return ask


@local
@pytest.mark.parametrize("stream", [False, True])
def test_a_schema_keeps_its_order_and_its_cut_off_reply_comes_back(ask, model_server, name, stream):
    model_server.script = [Reply('{"z": "h', finish="length")]
    reply = ask(name, stream=stream, schema=SCHEMA, max_tokens=7, stop=("\n",))
    body = model_server.requests[0]
    assert json.dumps(SCHEMA) in json.dumps(body.get("format") or body["response_format"])
    limits = body.get("options", body)
    assert (limits.get("num_predict") or limits["max_tokens"], limits["stop"]) == (7, ["\n"])
    assert (reply.text, reply.finish_reason) == ('{"z": "h', "length")


@local
@pytest.mark.parametrize("stream", [False, True])
def test_log_probabilities_are_those_of_the_text(ask, model_server, name, stream):
    model_server.script = [Reply("Yes, sir", reasoning="Let me see")]
    tokens = ask(name, stream=stream, logprobs=True).tokens
    assert tokens == tuple(Token(text, -0.5, ((text, -0.5), ("x", -2.0))) for text in ("Yes, ", "sir"))


@pytest.mark.parametrize(
    ("field", "asked"), [("logprobs", {"logprobs": True}), ("response_format", {"schema": SCHEMA})]
)
@pytest.mark.parametrize(("said", "refusals"), [("{} is not supported", 1), ("Bad request", 2)])
def test_a_server_that_refuses_an_option_is_asked_without_it(ask, model_server, field, asked, said, refusals):
    model_server.rule = lambda path, body: field in body and said.format(field)
    reply = ask("openai/mock", times=2, **asked)
    assert (reply.text, reply.tokens, len(model_server.refused)) == ("All right.", (), refusals)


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
def test_a_setting_that_a_server_refuses_costs_one_request(ask, model_server, field, said):
    model_server.rule = lambda path, body: body.get(field, False) is not False and said
    reply = ask("openai/mock", 2, True, {"temperature": 0, "reasoning": "low", "max_tokens": 50})
    assert (reply.text, model_server.refused) == ("All right.", [said])


@local
def test_a_model_that_thinks_regardless_is_given_room(ask, model_server, name):
    def think(body):
        limits = body.get("options", body)
        if (limits.get("num_predict") or limits["max_tokens"]) < 100 or "stop" in limits:
            return Reply(reasoning="Hmm", finish="length")
        return Reply("yes\nBecause", reasoning="Hmm, hmm")

    model_server.default = think
    assert ask(name, times=2, max_tokens=3, stop=("\n",)).text == "yes"
    assert len(model_server.requests) == 3


def test_ollama_is_asked_to_think_only_as_far_as_the_model_can(ask, model_server):
    ask("ollama/mock", given={"reasoning": "high"})
    model_server.shown["capabilities"].append("thinking")
    model_server.rule = lambda path, body: body["think"] == "high" and 'think value "high" is not supported'
    ask("ollama/mock", given={"reasoning": "high"})
    assert [body.get("think") for body in model_server.requests] == [None, True]


def test_ollamas_cloud_models_get_their_whole_context(ask, model_server):
    model_server.shown["remote_host"] = "https://ollama.com:443"
    ask("ollama/mock")
    assert model_server.requests[0]["options"]["num_ctx"] == 32768


def test_ollama_gets_and_gives_arguments_unchanged(ask, model_server):
    model_server.script = [Reply(calls=[("write", {"text": '{"a":  1}'})])]
    assert json.loads(ask("ollama/mock").calls[0].arguments) == {"text": '{"a":  1}'}
