"""Hooks under the things that watch or host a graph: spans, LangSmith and `langgraph dev`."""

import json
from pathlib import Path
from unittest.mock import MagicMock

import pytest
from langchain_core.tools import tool as langchain_tool
from langchain_core.tracers.langchain import wait_for_all_tracers
from langsmith import Client, tracing_context
from test_studio import dev_server, said
from test_telemetry import spans  # noqa: F401

from support.guards import CARD, REDACT, on_disk
from support.model_server import calls

APP = f"""
from turnkeeper import Agent, Hooks, Stop
from turnkeeper.studio import for_studio

class Guard(Hooks):
    async def on_message(self, text, ctx):
        if "lawsuit" in text:
            raise Stop(f"Not now, {{ctx.user_id}}.")
        return text.replace("{CARD}", "[card]")

graph, checkpointer = for_studio(lambda: Agent(tools=[], hooks=[Guard()]))
"""


@langchain_tool
def find() -> str:
    """Find the card."""
    return CARD


def test_neither_a_span_nor_langsmith_gets_what_was_taken_out(make_agent, model_server, spans):  # noqa: F811
    model_server.script = [calls("find"), CARD]
    client = MagicMock(spec=Client)
    with tracing_context(enabled=True, client=client):
        make_agent(model=None, tools=[find], hooks=[REDACT], otel_content=True).send(CARD)
    wait_for_all_tracers()
    for sent in ("".join(span.to_json() for span in spans()), repr(client.mock_calls)):
        assert "[card]" in sent
        assert CARD not in sent


@pytest.mark.slow
def test_a_langgraph_server_screens_its_input(model_server):
    Path("guarded.py").write_text(APP)
    served = {"graphs": {"agent": "./guarded.py:graph"}, "checkpointer": {"path": "./guarded.py:checkpointer"}}
    Path("langgraph.json").write_text(json.dumps({"dependencies": ["."]} | served))
    model_server.script = ["Noted."]
    with dev_server() as client:
        thread, ann = client.threads.create()["thread_id"], {"user_id": "ann"}
        client.runs.wait(thread, "agent", input=said(CARD), context=ann)
        parts = list(client.runs.stream(thread, "agent", input=said("A lawsuit."), context=ann, stream_mode="values"))
    texts = [message["content"] for message in parts[-1].data["messages"]]
    assert texts == ["[card]", "Noted.", "[Withheld by the application.]", "Not now, ann."]
    assert CARD not in on_disk()
