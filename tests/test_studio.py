"""The real `langgraph dev` server, driven through its SDK."""

import json
import os
import shutil
import signal
import subprocess
import sys
import time
from contextlib import contextmanager, suppress
from pathlib import Path

import httpx
import pytest
from langgraph_sdk import get_sync_client

from support.model_server import calls
from support.ports import free_port
from turnkeeper import SessionNotFound

pytestmark = pytest.mark.slow
ROOT = Path(__file__).parent.parent
QUIET = {"LANGGRAPH_CLI_NO_ANALYTICS": "1", "LANGSMITH_TRACING": "false", "LANGGRAPH_NO_VERSION_CHECK": "true"}
SAVED = "I have saved that you like tea."
OWN_AGENT = """
from turnkeeper import Agent
from turnkeeper.studio import for_studio

def double(n: int) -> int:
    return 2 * n

graph, checkpointer = for_studio(lambda: Agent(tools=[double]))
"""


@contextmanager
def dev_server(**variables):
    port = free_port()
    command = [Path(sys.executable).with_name("langgraph"), "dev", "--no-browser", "--no-reload", "--port", str(port)]
    with Path("server.log").open("w") as log:
        server = subprocess.Popen(command, env=os.environ | QUIET | variables, stdout=log, stderr=log, process_group=0)
    try:
        for _ in range(900):
            assert server.poll() is None, Path("server.log").read_text()
            with suppress(httpx.TransportError):
                if httpx.get(f"http://127.0.0.1:{port}/ok").is_success:
                    break
            time.sleep(0.2)
        yield get_sync_client(url=f"http://127.0.0.1:{port}")
    finally:
        with suppress(ProcessLookupError):
            os.killpg(server.pid, signal.SIGKILL)
        server.wait()


def said(text):
    return {"messages": [{"role": "user", "content": text}]}


def test_the_checkout_serves_turns_approval_tokens_history_replay_and_edits(model_server, make_agent):
    shutil.copy(ROOT / "langgraph.json", "langgraph.json")
    model_server.script = [calls("remember", fact="Likes tea."), f"<think>Done.</think>{SAVED}", "Second.", "Replayed."]
    context = {"user_id": "u", "model": "openai/picked", "system_prompt": "Be brief."}
    with dev_server(AGENT_APPROVE_TOOLS="remember", AGENT_KEEP_CHECKPOINTS="6") as client:
        for origin, allowed in (("https://smith.langchain.com", True), ("https://other.example", False)):
            asking = {"Origin": origin, "Access-Control-Request-Method": "POST"}
            assert client.http.client.options("/threads", headers=asking).is_success == allowed

        schemas = client.assistants.get_schemas(client.assistants.search()[0]["assistant_id"])
        assert {"model", "system_prompt"} <= schemas["context_schema"]["properties"].keys()
        assert list(schemas["input_schema"]["properties"]) == ["messages"]

        thread = client.threads.create()["thread_id"]
        paused = client.runs.wait(thread, "agent", input=said("I like tea"), context=context)
        assert paused["__interrupt__"][0]["value"]["action_requests"][0]["args"] == {"fact": "Likes tea."}
        approved = {"resume": {"decisions": [{"type": "approve"}]}}
        parts = client.runs.stream(thread, "agent", command=approved, context=context, stream_mode="messages-tuple")
        messages = [part.data[0] for part in parts if part.event == "messages"]
        chunks = [message for message in messages if message["type"] == "AIMessageChunk"]
        assert [message["type"] for message in messages[: -len(chunks)]] == ["tool"]
        assert "".join(chunk["content"] for chunk in chunks) == SAVED and len(chunks) > 3
        reply = client.threads.get_state(thread)["values"]["messages"][-1]
        assert {chunk["id"] for chunk in chunks} == {reply["id"]}
        assert chunks[-1]["usage_metadata"] == reply["usage_metadata"] and reply["usage_metadata"]["total_tokens"]
        sent = model_server.requests[0]
        assert (sent["model"], sent["messages"][0]["content"]) == ("picked", "Be brief.")

        client.runs.wait(thread, "agent", input=said("And then?"), context=context)
        history = client.threads.get_history(thread, limit=50)
        assert len(history) == 6
        before_model = next(state["checkpoint"] for state in history if state["next"] == ["model"])
        replayed = client.runs.wait(thread, "agent", input=None, checkpoint=before_model, context=context)
        assert [message["content"] for message in replayed["messages"][-2:]] == ["And then?", "Replayed."]

        agent = make_agent()
        assert (agent.profiles.get(user_id="u"), agent.sessions.get(thread, user_id="u").turns) == (["Likes tea."], 2)
        edited = {"role": "assistant", "content": "Edited.", "id": replayed["messages"][-1]["id"]}
        client.threads.update_state(thread, {"messages": [edited]})
        assert agent.sessions.get(thread, user_id="u").messages[-1].content == "Edited."
        client.threads.delete(thread)
        with pytest.raises(SessionNotFound):
            agent.sessions.get(thread, user_id="u")


def test_a_users_own_agent_is_served_the_same_way(model_server):
    Path("my_agent.py").write_text(OWN_AGENT)
    paths = {"graphs": {"agent": "./my_agent.py:graph"}, "checkpointer": {"path": "./my_agent.py:checkpointer"}}
    Path("langgraph.json").write_text(json.dumps({"dependencies": ["."], **paths}))
    model_server.script = [calls("double", n=21), "42."]
    with dev_server() as client:
        state = client.runs.wait(client.threads.create()["thread_id"], "agent", input=said("Double 21"))
    assert [message["content"] for message in state["messages"]] == ["Double 21", "", "42", "42."]
