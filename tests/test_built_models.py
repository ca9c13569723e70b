"""A chat model that the user built is used as it is."""

from contextlib import nullcontext

import pytest
from langchain.agents import create_agent
from langchain_core.caches import InMemoryCache
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import FakeListChatModel
from langchain_core.rate_limiters import InMemoryRateLimiter
from langchain_ollama import ChatOllama
from langchain_openai import ChatOpenAI

from support.guided import TUESDAY, needs
from support.model_server import Reply, calls
from support.ports import free_port
from support.providers import THINKS, THOUGHT, point_at
from turnkeeper import ConfigError, ModelError, TextDelta
from turnkeeper.errors import ModelUnavailable
from turnkeeper.testing import ScriptedModel, call


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


class Watcher(BaseCallbackHandler):
    def __init__(self):
        self.tags, self.usage = [], []

    def on_chat_model_start(self, serialized, messages, *, tags, **_):
        self.tags.append(tags)

    def on_llm_end(self, response, **_):
        self.usage.append(response.generations[0][0].message.usage_metadata["total_tokens"])


@pytest.fixture(params=["ollama", "openai", "anthropic"])
def build(request, model_server, monkeypatch):
    point_at(model_server, monkeypatch)
    if request.param == "anthropic":
        from langchain_anthropic import ChatAnthropic

        return lambda **fields: ChatAnthropic(model="claude-sonnet-4-6", max_retries=0, **fields)
    if request.param == "ollama":
        return lambda **fields: ChatOllama(model="mock", **fields)
    return lambda **fields: ChatOpenAI(model="mock", api_key="none", max_retries=0, **fields)


def test_its_callbacks_and_config_see_every_request(make_agent, model_server, build):
    own, configured = Watcher(), Watcher()
    model_server.script = [calls("add", a=1, b=1), "2"]
    chat = build(callbacks=[own]).with_config(callbacks=[configured], tags=["mine"])
    assert make_agent(model=chat, tools=[add]).send("1 + 1?").reply == "2"
    assert own.usage == configured.usage == [15, 15]
    assert all({"mine", "nostream"} <= set(tags) for tags in own.tags)


@pytest.mark.parametrize("name", ["ollama/mock", "openai/mock", "wrapped"])
def test_the_graphs_callbacks_see_every_request_once(make_agent, model_server, name):
    watcher = Watcher()
    model_server.script = [calls("add", a=1, b=1), "2"]
    model = ChatOllama(model="mock").with_config(tags=["t"]).with_retry() if name == "wrapped" else name
    config = {"configurable": {"thread_id": "s"}, "callbacks": [watcher]}
    make_agent(model=model, tools=[add]).graph.invoke({"messages": [("user", "1 + 1?")]}, config)
    assert watcher.usage == [15, 15]


@pytest.mark.parametrize("streamed", [False, True])
def test_its_cache_and_rate_limiter_work(make_agent, model_server, build, streamed):
    class Counting(InMemoryRateLimiter):
        taken = 0

        def acquire(self, *, blocking=True):
            self.taken += 1

    limiter = Counting()
    model_server.script = [Reply(calls=[("add", {"a": 1, "b": 1})], ids=["Abc000001"]), "It is 2."]
    chat = build(cache=InMemoryCache(), rate_limiter=limiter)
    agent = make_agent(model=chat, tools=[add], clock=lambda: TUESDAY, recall_tokens=0)
    for _ in range(2):
        *_, turn = agent.stream("1 + 1?") if streamed else [agent.send("1 + 1?")]
        assert turn.calls[0].result == "2"
    assert limiter.taken == len(model_server.requests) <= 3  # A new call id makes the second request a new one.


def test_what_was_bound_is_sent_beside_the_tools(make_agent, model_server, build):
    make_agent(model=build().bind(stop=["THE END"]), tools=[add]).send("Hi")
    assert "THE END" in str(model_server.requests[0]) and len(model_server.requests[0]["tools"]) == 1


def test_its_fallback_takes_over_with_the_tools(make_agent, model_server, build):
    down = ChatOllama(model="mock", base_url=f"http://127.0.0.1:{free_port()}")
    model_server.script = [calls("add", a=1, b=1), "It is two."]
    *events, turn = make_agent(model=down.with_fallbacks([build()]), tools=[add], retries=0).stream("1 + 1?")
    assert (turn.calls[0].result, turn.reply) == ("2", "It is two.")
    assert sum(isinstance(event, TextDelta) for event in events) > 1


def test_a_fallback_lasts_for_the_turn_and_its_reasoning_goes_back_to_it_alone(make_agent, model_server):
    first, second = (ChatOpenAI(model=name, api_key="none", max_retries=0) for name in ("first", "second"))
    model_server.script = [Reply("down", status=503), Reply(calls=[("add", {"a": 1, "b": 1})], **THINKS), "2"]
    agent = make_agent(model=first.with_fallbacks([second]), tools=[add])
    turn = agent.send("1 + 1?", session_id="s")
    agent.send("Thanks", session_id="s")
    sent = [(body["model"], THOUGHT in str(body)) for body in model_server.requests]
    assert sent == [("first", False), ("second", False), ("second", True), ("first", False)]
    asked = [step.details["model"] for step in turn.steps if step.kind == "model"]
    assert asked == ["ChatOpenAI/first", "ChatOpenAI/second", "ChatOpenAI/second"]


@pytest.mark.parametrize(("handled", "falls_back"), [(Exception, True), (KeyError, False)])
def test_its_fallback_takes_the_errors_that_it_was_given_for(make_agent, model_server, build, handled, falls_back):
    model_server.script = [Reply("bad", status=400)]
    agent = make_agent(model=build().with_fallbacks([ScriptedModel("Spare.")], exceptions_to_handle=(handled,)))
    with nullcontext() if falls_back else pytest.raises(ModelError, match="HTTP 400"):
        assert agent.send("Hi").reply == "Spare."
    assert len(model_server.requests) == 1


def test_its_own_fallbacks_come_before_the_agents(make_agent):
    chat = ScriptedModel(OSError(), OSError()).with_fallbacks([ScriptedModel("Own.", ModelUnavailable("down"))])
    agent = make_agent(model=chat, fallback_models=[ScriptedModel("The agent's.")], retries=0)
    assert [agent.send("Hi").reply for _ in range(2)] == ["Own.", "The agent's."]


def test_a_summary_or_answer_model_keeps_its_fallback(make_agent):
    def failing(*replies):
        return ScriptedModel(*[OSError()] * len(replies)).with_fallbacks([ScriptedModel(*replies)])

    helpers = {"summary_model": failing("<summary>They met.</summary>"), "answer_model": failing("One.", "Two.")}
    agent = make_agent("draft", "draft", keep_turns=1, fold_turns=1, **helpers)
    assert [agent.send("Hi", session_id="s").reply for _ in range(2)] == ["One.", "Two."]
    assert agent.sessions.get("s").summary == "They met."


def test_its_own_retry_does_not_show_two_replies_as_one(make_agent, model_server, build):
    model_server.script = [Reply("Half a reply", stream_error="Overloaded"), "Whole."]
    chat = build().with_retry(wait_exponential_jitter=False)
    *events, turn = make_agent(model=chat, retries=0).stream("Hi")
    shown = ""
    for event in events:
        shown = shown + event.text if isinstance(event, TextDelta) else ""
    assert shown == turn.reply == "Whole."


def test_a_subclass_is_sent_only_what_any_chat_model_takes(make_agent, model_server):
    class Mine(ChatOllama):
        pass

    model_server.script = [needs("add"), calls("add", a=1, b=2), "3."]
    assert make_agent(model=Mine(model="mock"), tools=[add], guidance="on").send("1 + 2").reply == "3."


def test_a_model_that_cannot_bind_tools_fails_as_a_model_does(make_agent):
    with pytest.raises(ModelError, match="NotImplementedError"):
        make_agent(model=FakeListChatModel(responses=["Hi"]), tools=[add], guidance="off").send("Hi")


def test_a_scripted_model_serves_langchains_own_agent():
    script = ScriptedModel(call("add", a=1, b=2), lambda request: f"It is {request.messages[-1].content}.")
    state = create_agent(script, [add]).invoke({"messages": [("user", "1 + 2?")]})
    assert (state["messages"][-1].text, script.requests[0].tools[0].name) == ("It is 3.", "add")


def test_half_a_reply_is_withdrawn_when_its_fallback_answers(make_agent, model_server, build):
    model_server.script = [Reply("Half a reply", stream_error="Overloaded"), "Whole."]
    *events, turn = make_agent(model=build().with_fallbacks([build()]), retries=0).stream("Hi")
    shown = ""
    for event in events:
        shown = shown + event.text if isinstance(event, TextDelta) else ""
    assert shown == turn.reply == "Whole."


def test_a_runnable_that_is_no_chat_model_is_refused(make_agent):
    with pytest.raises(ConfigError, match="RunnableSequence"):
        make_agent(model=ChatOllama(model="mock") | str)
