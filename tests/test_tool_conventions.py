"""What a LangChain user expects of a tool's run."""

from typing import Annotated

import pytest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import ToolMessage
from langchain_core.runnables import RunnableConfig, RunnableLambda
from langchain_core.tools import BaseTool, InjectedToolCallId
from langchain_core.tools import tool as langchain_tool
from langgraph.prebuilt import InjectedState, ToolRuntime
from langgraph.types import Command

from turnkeeper import tool
from turnkeeper.testing import call

each_kind = pytest.mark.parametrize("kind", [tool, langchain_tool], ids=["plain", "langchain"])


class Watcher(BaseCallbackHandler):
    def __init__(self):
        self.events, self.runs, self.parents = [], [], {}

    def on_tool_start(self, serialized, input_str, *, run_id, inputs, **_):
        self.events.append((serialized["name"], inputs))
        self.runs.append(run_id)

    def on_tool_end(self, output, **_):
        self.events.append(output.content)

    def on_tool_error(self, error, **_):
        self.events.append(str(error))

    def on_chain_start(self, serialized, inputs, *, parent_run_id, name=None, **_):
        self.parents[name] = parent_run_id


def watched(agent):
    watcher = Watcher()
    agent.graph.invoke({"messages": [("user", "Go")]}, {"configurable": {"thread_id": "s"}, "callbacks": [watcher]})
    return watcher


@each_kind
@pytest.mark.parametrize("is_async", [False, True])
def test_callbacks_see_each_run_once_with_what_it_calls_beneath_it(make_agent, kind, is_async):
    def shout(word: str) -> str:
        """Shout."""
        if not word:
            raise ValueError("no word")
        return RunnableLambda(str.upper, name="upper").invoke(word)

    async def shout_async(word: str) -> str:
        """Shout."""
        return shout(word)

    made = kind(shout_async if is_async else shout)
    watcher = watched(make_agent(call(made.name, word="hi"), call(made.name, word=""), "Ok.", tools=[made]))
    assert watcher.events == [(made.name, {"word": "hi"}), "HI", (made.name, {"word": ""}), "no word"]
    assert watcher.parents["upper"] == watcher.runs[0]


def test_callbacks_get_no_secret_from_an_error(make_agent, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "sk-very-secret")

    def fail():
        raise ValueError("bad key sk-very-secret")

    assert watched(make_agent(call("fail"), "Ok.", tools=[fail])).events[-1] == "bad key ***"


@each_kind
def test_injected_parameters_are_filled_and_hidden(make_agent, kind):
    seen = {}

    def look(
        item: str,
        runtime: ToolRuntime[dict],
        config: RunnableConfig,
        call_id: Annotated[str, InjectedToolCallId],
        state: Annotated[dict, InjectedState],
    ) -> int:
        """Look."""
        seen.update(ids={runtime.tool_call_id, call_id}, thread=config["configurable"]["thread_id"])
        assert state == runtime.state
        return runtime.context[item]

    agent = make_agent(call("look", item="lamp"), "30", tools=[kind(look)], deps={"lamp": 30})
    made = agent.send("Lamp?", session_id="s").calls[0]
    assert (made.result, seen) == ("30", {"ids": {made.id}, "thread": "s"})
    assert list(agent.script.requests[0].tools[0].parameters["properties"]) == ["item"]


def test_a_tool_class_keeps_its_own_state(make_agent):
    class Counter(BaseTool):
        name: str = "count"
        description: str = "Count."
        total: int = 0

        def _run(self, by: int, runtime: ToolRuntime, run_manager=None) -> int:
            self.total += by * runtime.context
            return self.total if run_manager else 0

    agent = make_agent(call("count", by=1), call("count", by=2), "Ok.", tools=[Counter()], deps=10)
    assert [made.result for made in agent.send("Count").calls] == ["10", "30"]


@pytest.mark.parametrize(
    ("value", "status", "result"),
    [
        (["a", "b"], "ok", '["a","b"]'),
        ([{"type": "text", "text": "A"}, {"type": "audio", "base64": "AAAA"}], "ok", "A\n[Content of the type audio"),
        ([{"type": "file", "name": "a.txt"}], "ok", '[{"type":"file","name":"a.txt"}]'),
        (ToolMessage("No stock.", tool_call_id="x", status="error"), "error", "No stock."),
        (Command(update={"messages": [ToolMessage("Saved.", tool_call_id="x")]}), "ok", "Saved."),
        (Command(update={"colour": "red"}), "error", "was not applied"),
    ],
)
def test_langchains_forms_of_result_are_read(make_agent, value, status, result):
    @langchain_tool
    def give():
        """Give."""
        return value

    made = make_agent(call("give"), "Ok.", tools=[give]).send("Go").calls[0]
    assert made.status == status and result in made.result
