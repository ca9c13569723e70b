"""What a LangGraph user expects of any agent: streams, callbacks, usage, and LangChain's tool features."""

import asyncio
import threading

import pytest
from langchain.tools import ToolRuntime
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessageChunk, RemoveMessage
from langchain_core.runnables import RunnableLambda
from langchain_core.tools import tool as langchain_tool
from langgraph.types import Command

from support.model_server import calls
from turnkeeper import TextDelta, tool
from turnkeeper.errors import ModelUnavailable
from turnkeeper.testing import RawReply, call

THREAD = {"configurable": {"thread_id": "s"}}
HELLO = {"messages": [("user", "Hello")]}


def double(n: int) -> int:
    return 2 * n


def streamed(agent, given=HELLO):
    return [message for message, _ in agent.graph.stream(given, THREAD, stream_mode="messages")]


def as_a_client_joins(parts):
    held = {}
    for part in parts:
        if isinstance(part, RemoveMessage):
            del held[part.id]
        else:
            held[part.id] = held[part.id] + part if part.id in held else part
    return list(held.values())


def essentials(messages):
    return [(m.id, m.text, getattr(m, "tool_calls", None), getattr(m, "usage_metadata", None)) for m in messages]


def test_the_stream_adds_up_to_the_states_messages_without_markup_or_reasoning(make_agent):
    written = 'Let me see. <tool_call>{"name": "double", "arguments": {"n": 21}}</tool_call>'
    answer = RawReply("<think>Easy.</think>The answer is forty-two.", input_tokens=9, output_tokens=5)
    agent = make_agent(written, answer, tools=[double])
    parts = streamed(agent)
    kept = agent.graph.get_state(THREAD).values["messages"][1:]
    assert essentials(as_a_client_joins(parts)) == essentials(kept)
    assert [message.text for message in kept] == ["Let me see.", "42", "The answer is forty-two."]
    assert sum(isinstance(part, AIMessageChunk) and part.id == kept[-1].id for part in parts) > 4
    assert kept[-1].usage_metadata == {"input_tokens": 9, "output_tokens": 5, "total_tokens": 14}


def test_text_that_is_not_the_reply_is_removed_from_the_stream(make_agent):
    agent = make_agent("I will. <tool_call>{", "Done now.", tools=[double])
    parts = streamed(agent)
    assert any(isinstance(part, RemoveMessage) for part in parts)
    assert [message.text for message in as_a_client_joins(parts)] == ["Done now."]


@pytest.mark.parametrize("model", ["openai/mock", "ollama/mock"])
async def test_a_remote_models_reply_is_streamed_once_and_its_summary_not_at_all(make_agent, model_server, model):
    model_server.script = ["First.", "The second reply.", "<summary>THE SUMMARY</summary>"]
    agent = make_agent(model=model, keep_turns=1, fold_turns=1, guidance="off")
    await agent.graph.ainvoke(HELLO, THREAD)
    parts = [message async for message, _ in agent.graph.astream(HELLO, THREAD, stream_mode="messages")]
    assert "".join(part.text for part in parts) == "The second reply."
    assert len(parts) > 2 and agent.sessions.get("s").summary == "THE SUMMARY"


class Seen(BaseCallbackHandler):
    def __init__(self):
        self.events, self.nodes = [], []

    def on_chain_start(self, serialized, inputs, *, name=None, metadata=None, **_):
        if name == (metadata or {}).get("langgraph_node"):
            self.nodes.append(name)

    def on_llm_end(self, response, **_):
        self.events.append("request")

    def on_tool_end(self, output, **_):
        self.events.append("tool")


WAYS = {
    "graph": lambda agent, seen: agent.graph.invoke(HELLO, THREAD | {"callbacks": [seen]}),
    "send": lambda agent, seen: agent.send("Hello", callbacks=[seen]),
    "stream": lambda agent, seen: list(agent.stream("Hello", callbacks=[seen])),
    "asend": lambda agent, seen: asyncio.run(agent.asend("Hello", callbacks=[seen])),
    "inside a runnable": lambda agent, seen: RunnableLambda(lambda text: list(agent.stream(text))).invoke(
        "Hello", {"callbacks": [seen]}
    ),
}


@pytest.mark.parametrize("remote", [False, True])
@pytest.mark.parametrize("way", WAYS)
def test_callbacks_see_each_request_and_tool_run_once(make_agent, model_server, way, remote):
    model_server.script, seen = [calls("double", n=1), "Two."], Seen()
    agent = make_agent(call("double", n=1), "Two.", tools=[double], **({"model": "openai/mock"} if remote else {}))
    WAYS[way](agent, seen)
    assert seen.events == ["request", "tool", "request"]
    assert " ".join(seen.nodes).removeprefix("__start__ ") == "begin model validate tools model validate"


def test_a_guided_round_goes_straight_to_guide(make_agent):
    agent = make_agent("Hi.", guidance="on")
    assert [next(iter(update)) for update in agent.graph.stream(HELLO, THREAD)] == ["begin", "guide", "validate"]


def test_the_agents_decision_is_a_resume_command(make_agent):
    class Inputs(BaseCallbackHandler):
        def on_chain_start(self, serialized, inputs, **_):
            given.append(inputs)

    agent, given = make_agent(call("double", n=1), "Two.", tools=[tool(double, approval=True)]), []
    agent.send("Hello", session_id="s")
    assert agent.resume("s", decisions=[{"type": "approve"}], callbacks=[Inputs()]).reply == "Two."
    assert sum(isinstance(each, Command) for each in given) == 1


def test_a_tool_reads_the_state_and_keeps_its_artifact_from_the_model(make_agent):
    @langchain_tool(response_format="content_and_artifact")
    def first_words(runtime: ToolRuntime) -> tuple[str, dict]:
        """Read."""
        return runtime.state["messages"][0].text, {"rows": [1, 2]}

    agent = make_agent(call("first_words"), "Done.", tools=[first_words])
    result = agent.graph.invoke(HELLO, THREAD)["messages"][2]
    assert (result.text, result.artifact) == ("Hello", {"rows": [1, 2]})
    assert agent.script.requests[-1].messages[-1].content == "Hello"


def test_a_return_direct_tool_ends_the_turn_with_its_whole_result_unless_it_fails(make_agent):
    @langchain_tool(return_direct=True)
    def report(lines: int) -> str:
        """Report."""
        return "line " * (300 // lines)

    agent = make_agent(call("report", lines=0), call("report", lines=1), tools=[report], max_result_chars=200)
    turn = agent.send("Report")
    assert (turn.reply, turn.status, turn.usage.requests) == ("line " * 300, "answered", 2)


def test_a_refusal_ends_the_turn_after_one_request_and_runs_nothing(make_agent):
    agent = make_agent(RawReply("Half a", (call("double", n=1),), "refusal", refusal="Not that."), tools=[double])
    *_, turn = agent.stream("Hello", session_id="s")
    assert (turn.reply, turn.finish_reason, turn.calls, turn.usage.requests) == ("Not that.", "refusal", [], 1)
    assert turn.to_dict()["finish_reason"] == agent.sessions.get("s").messages[-1].finish_reason == "refusal"


@pytest.mark.parametrize("reason", ["length", "refusal"])
def test_the_last_request_at_the_round_limit_gives_its_finish_reason(make_agent, reason):
    agent = make_agent(call("double", n=1), RawReply("So far", finish_reason=reason), tools=[double], max_rounds=1)
    turn = agent.send("Hello")
    assert (turn.reply, turn.finish_reason, turn.status) == ("So far", reason, "max_rounds")


def test_a_cut_off_reply_is_marked_and_a_cut_off_summary_is_not_kept(make_agent):
    cut = RawReply("Once upon a", finish_reason="length")
    agent = make_agent("One.", cut, cut, keep_turns=1, fold_turns=1)
    assert agent.send("1", session_id="s").finish_reason == "stop"
    turn = agent.send("2", session_id="s")
    assert (turn.finish_reason, agent.sessions.get("s").summary) == ("length", "")
    assert "cut off at the token limit" in turn.steps[-1].text


def half_a_reply(agent, then):
    def reply_to(request, on_text):
        on_text("Half a reply ")
        then()

    vars(agent.script)["reply_to"] = reply_to


def test_a_request_stopped_in_mid_reply_is_in_the_trace_when_the_stream_closes(make_agent):
    agent, released = make_agent(temperature=0, max_tokens=50), threading.Event()
    half_a_reply(agent, released.wait)
    events = agent.stream("Hello", session_id="s")
    assert isinstance(next(events), TextDelta)
    events.close()
    step = agent.sessions.trace("s")[0].steps[-2]
    released.set()
    assert (step.text, step.details["finish_reason"]) == ("Half a reply ", "stopped")
    assert step.details["sampling"] == {"temperature": 0, "max_tokens": 50}


def test_a_request_that_fails_in_mid_reply_keeps_its_text_in_the_trace(make_agent):
    def fail():
        raise ModelUnavailable("Overloaded.")

    agent = make_agent(retries=0)
    half_a_reply(agent, fail)
    with pytest.raises(ModelUnavailable):
        agent.send("Hello", session_id="s")
    step = agent.sessions.trace("s")[0].steps[-1]
    assert (step.text, step.details["error"]) == ("Half a reply ", "Overloaded.")


def test_arguments_alone_after_an_invalid_call_are_that_call(make_agent):
    agent = make_agent(call("double"), '{"n": 2}', "Four.", tools=[double])
    assert [made.status for made in agent.send("Double 2").calls] == ["invalid", "ok"]
