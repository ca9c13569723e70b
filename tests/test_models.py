import json
from contextlib import closing

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI

from support.model_server import Reply, calls
from support.ports import free_port
from turnkeeper import ConfigError, ModelError, TextDelta
from turnkeeper.models.ollama import server_url
from turnkeeper.nodes.shared import model_request


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@pytest.fixture(autouse=True)
def no_pauses(monkeypatch):
    monkeypatch.setattr(model_request, "_FIRST_PAUSE", 0)


@pytest.fixture(params=["ollama/mock", "openai/mock", "ChatOpenAI"])
def model(request, model_server):
    if request.param == "ChatOpenAI":
        return ChatOpenAI(model="mock", api_key="none", max_retries=0, stream_usage=True)
    return request.param


@pytest.mark.parametrize("streamed", [False, True])
def test_a_turn_with_calls_runs_on_each_provider(make_agent, model_server, model, streamed):
    text = "3 和 7.\u2028Done\u0085."
    model_server.script = [Reply(calls=[("add", {"a": 1, "b": 2}), ("add", {"a": 3, "b": 4})]), text]
    agent = make_agent(model=model, tools=[add])
    *events, turn = agent.stream("Add") if streamed else [agent.send("Add")]
    assert ([made.result for made in turn.calls], turn.reply) == (["3", "7"], text)
    assert (turn.usage.input_tokens, turn.usage.output_tokens) == (20, 10)
    assert streamed == (sum(isinstance(event, TextDelta) for event in events) > 1)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("finish", ["length", "stop"])
def test_arguments_that_were_cut_off_never_run(make_agent, model_server, model, streamed, finish):
    model_server.script = [Reply(calls=[("add", '{"a": 1, "b": 2')], finish=finish), "Sorry."]
    agent = make_agent(model=model, tools=[add], guidance="off")
    *_, turn = agent.stream("Add") if streamed else [agent.send("Add")]
    assert [made.status for made in turn.calls] == ["invalid"]


def test_only_failures_that_can_pass_are_retried(make_agent, model_server, model):
    model_server.script = [Reply("busy", status=503), Reply("slow down", status=429), "Back.", Reply("bad", status=400)]
    agent = make_agent(model=model)
    assert agent.send("Hi").reply == "Back."
    with pytest.raises(ModelError, match="HTTP 400"):
        agent.send("Hi")
    assert len(model_server.requests) == 4


def test_every_request_has_a_timeout(make_agent, model_server, model):
    model_server.script = [Reply("Late.", delay=5)]
    with pytest.raises(ModelError, match="AGENT_REQUEST_TIMEOUT"):
        make_agent(model=model, request_timeout=0.5, retries=0).send("Hi")


@pytest.mark.parametrize("name", ["ollama/mock", "openai/mock"])
@pytest.mark.parametrize("broken", [Reply("Half a", finish=None), Reply("Half a", stream_error="overloaded")])
def test_a_stream_that_breaks_is_withdrawn_and_asked_again(make_agent, model_server, name, broken):
    model_server.script = [broken, "Whole."]
    events = list(make_agent(model=name).stream("Hi"))
    assert "TextWithdrawn" in [type(event).__name__ for event in events]
    assert events[-1].reply == "Whole."


@pytest.mark.parametrize(("name", "fix"), [("ollama/mock", "ollama serve"), ("openai/mock", "OPENAI_BASE_URL")])
def test_a_server_that_is_down_keeps_the_message_for_resume(make_agent, model_server, monkeypatch, name, fix):
    with monkeypatch.context() as patch:
        for variable in ("OLLAMA_HOST", "OPENAI_BASE_URL"):
            patch.setenv(variable, f"http://user:hunter2@127.0.0.1:{free_port()}")
        with pytest.raises(ModelError, match=fix) as failure:
            make_agent(model=name).send("Remember me")
    assert "\n" not in str(failure.value) and "hunter2" not in str(failure.value)
    assert make_agent(model=name).resume(failure.value.session_id).reply == "All right."
    assert model_server.requests[0]["messages"][-1]["content"].endswith("Remember me")


def test_a_missing_model_lists_the_installed_ones(make_agent, model_server):
    with pytest.raises(ModelError, match=r'Installed: mock:latest\. Run "ollama pull qwen2\.5"'):
        make_agent(model="ollama/qwen2.5").send("Hi")
    model_server.script = [Reply("no such model", status=404)]
    with pytest.raises(ModelError, match="Installed: mock:latest"):
        make_agent(model="openai/other").send("Hi")


def test_a_missing_key_is_named_and_the_message_kept(make_agent):
    agent = make_agent(model="openai/gpt-5")
    with pytest.raises(ModelError, match="OPENAI_API_KEY"):
        agent.send("Hi", session_id="s")
    assert agent.sessions.get("s").status == "unfinished"


@pytest.mark.parametrize("status", [400, 401])
def test_a_key_that_the_server_quotes_reaches_no_error_or_export(make_agent, model_server, monkeypatch, status):
    monkeypatch.setenv("OPENAI_API_KEY", "sk-very-secret")
    model_server.script = [Reply("Bad key sk-very-secret", status=status)]
    agent = make_agent(model=None)
    with pytest.raises(ModelError) as failure:
        agent.send("Hi", session_id="s")
    assert "very-secret" not in str(failure.value) + json.dumps(agent.sessions.export("s"))


def test_ollama_gets_a_set_context_and_whole_schemas(make_agent, model_server):
    def pick(count: int | None = None) -> None: ...

    model_server.shown["model_info"]["llama.context_length"] = 6000
    make_agent(model="ollama/mock", tools=[pick], temperature=0.3, max_tokens=99).send("Hi")
    body = model_server.requests[0]
    assert (body["options"], body["truncate"]) == ({"temperature": 0.3, "num_predict": 99, "num_ctx": 6000}, False)
    assert "integer" in json.dumps(body["tools"])


def test_a_chat_ollama_keeps_its_own_options(make_agent, model_server):
    make_agent(model=ChatOllama(model="mock", base_url=model_server.url, seed=7, reasoning=False)).send("Hi")
    body = model_server.requests[0]
    assert (body["options"]["seed"], body["options"]["num_ctx"], body["think"]) == (7, 8192, False)


@pytest.mark.parametrize(
    "slip", [Reply("error parsing tool call: x", status=500), Reply(stream_error="XML syntax error")]
)
def test_ollamas_parse_error_is_the_models_slip(make_agent, model_server, slip):
    model_server.script = [slip, "Fine."]
    assert make_agent(model="ollama/mock", tools=[add], guidance="off").send("Hi").reply == "Fine."
    assert model_server.requests[0]["messages"] != model_server.requests[1]["messages"]


def test_a_prompt_that_the_server_finds_too_long_is_sent_again_shorter(make_agent, model_server, model):
    agent = make_agent(model=model, recall_tokens=0)
    for _ in range(3):
        agent.send("word " * 200, session_id="s")
    model_server.script = [Reply("the request exceeds the available context size", status=400), "Fits."]
    assert agent.send("And?", session_id="s").reply == "Fits."
    assert len(model_server.requests[-1]["messages"]) < len(model_server.requests[-2]["messages"])


def test_reasoning_goes_back_only_to_the_model_that_sent_it(make_agent, model_server):
    model_server.script = [Reply(calls=[("add", {"a": 1, "b": 1})], reasoning="Use add."), "2"]
    agent = make_agent(model="openai/mock", tools=[add], max_tokens=50)
    agent.send("1 + 1?", session_id="s")
    agent.send("Thanks", session_id="s", model="openai/other")
    assert [body["messages"][2].get("reasoning_content") for body in model_server.requests[1:]] == ["Use add.", None]
    assert model_server.requests[0]["max_tokens"] == 50


def test_a_session_goes_on_with_another_provider(make_agent, model_server):
    model_server.script = [calls("add", a=1, b=1), "2"]
    make_agent(model="ollama/mock", tools=[add]).send("1 + 1?", session_id="s")
    make_agent(model="openai/mock", tools=[add]).send("Thanks", session_id="s")
    _, _, made, result, *_ = model_server.requests[-1]["messages"]
    assert made["tool_calls"][0]["id"] == result["tool_call_id"] != ""


def test_any_langchain_chat_model_answers(make_agent):
    assert make_agent(model=GenericFakeChatModel(messages=iter([AIMessage("Hello.")]))).send("Hi").reply == "Hello."


def test_other_providers_go_through_langchain(make_agent, model_server, monkeypatch):
    variables = {"AZURE_OPENAI_ENDPOINT": model_server.url, "AZURE_OPENAI_API_KEY": "k", "OPENAI_API_VERSION": "1"}
    monkeypatch.delenv("OPENAI_BASE_URL")
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    assert make_agent(model="azure_openai/mock").send("Hi").reply == "All right."
    with pytest.raises(ModelError, match="nobody/x"):
        make_agent(model="nobody/x").send("Hi")


@pytest.mark.parametrize("name", ["qwen2.5", "ollama:qwen2.5", "ollama/", "/x"])
def test_a_name_without_a_provider_is_refused(make_agent, name):
    with pytest.raises(ConfigError, match="provider/name"):
        make_agent(model=name)


@pytest.mark.parametrize(
    ("host", "url"),
    [
        (None, "http://127.0.0.1:11434"),
        ("box", "http://box:11434"),
        ("box:80", "http://box"),
        (":9", "http://127.0.0.1:9"),
        ("0.0.0.0", "http://127.0.0.1:11434"),
        ("[::1]", "http://[::1]:11434"),
        ("ollama.com", "https://ollama.com"),
        ("https://box/ollama", "https://box/ollama"),
    ],
)
def test_ollama_host_is_read_as_ollama_reads_it(host, url):
    assert str(server_url(host)) == url


def test_a_proxy_is_not_used_for_ollama_on_this_machine(make_agent, model_server, monkeypatch):
    monkeypatch.setenv("HTTP_PROXY", f"http://127.0.0.1:{free_port()}")
    assert make_agent(model="ollama/mock").send("Hi").reply == "All right."


@pytest.mark.parametrize("name", ["ollama/mock", "openai/mock", "ChatOllama"])
def test_a_caller_who_stops_listening_ends_the_request_quietly(make_agent, model_server, caplog, name):
    model_server.script = ["Once upon a time. " * 2000]
    chat = ChatOllama(model="mock").with_retry().with_fallbacks([ChatOllama(model="mock")])
    agent = make_agent(model=chat if name == "ChatOllama" else name)
    with closing(agent.stream("Hi", session_id="s")) as events:
        next(events)
    assert agent.send("Enough", session_id="s").reply == "All right."
    assert (len(model_server.requests), caplog.text) == (2, "")


def test_an_edited_message_is_sent_as_it_now_stands(make_agent, model_server, model):
    agent, config = make_agent(model=model), {"configurable": {"thread_id": "s"}}
    agent.send("I like tea", session_id="s")
    agent.send("Really", session_id="s")
    reply = agent.graph.get_state(config).values["messages"][1]
    agent.graph.update_state(config, {"messages": [AIMessage("Tea it is.", id=reply.id)]})
    agent.send("Good", session_id="s")
    assert [body["messages"][2]["content"] for body in model_server.requests[1:]] == ["All right.", "Tea it is."]


def test_a_cut_off_summary_is_not_kept(make_agent, model_server):
    model_server.default = lambda body: Reply("Half", finish="length") if "write a summary" in str(body) else "Yes."
    agent = make_agent(model="openai/mock", keep_turns=1, fold_turns=1)
    for _ in range(3):
        agent.send("Hi", session_id="s")
    assert any("write a summary" in str(body) for body in model_server.requests)
    assert not any("Half" in str(body) for body in model_server.requests)
