"""Results, instructions and config files as other programs write them."""

import base64
import json
import sys
from pathlib import Path

import pytest

from support.images import RED, seen
from turnkeeper.testing import call

SERVER = """
import json, os, sys
anything = {"type": "object", "additionalProperties": True}
tools = [{"name": name, "inputSchema": anything} for name in ("give.back", "setup")]
for line in sys.stdin:
    request = json.loads(line)
    params = request.get("params") or {}
    setup = [os.getcwd(), *sys.argv[1:], *map(os.environ.get, ("A", "B", "C"))]
    result = {
        "initialize": {
            "protocolVersion": "2025-11-25",
            "capabilities": {"tools": {}},
            "serverInfo": {"name": "shop", "version": "1"},
            "instructions": os.environ.get("INSTRUCTIONS"),
        },
        "tools/list": {"tools": tools},
        "tools/call": params.get("arguments") or {"content": [{"type": "text", "text": json.dumps(setup)}]},
    }.get(request["method"])
    outcome = {"result": result} if result else {"error": {"code": -32601, "message": "Unknown"}}
    if "id" in request:
        print(json.dumps({"jsonrpc": "2.0", "id": request["id"], **outcome}), flush=True)
"""
SECRET = 'hunter2"hunter2'


@pytest.fixture
def shop(make_agent):
    Path("shop.py").write_text(SERVER)

    def connect(**entry):
        server = {"command": sys.executable, "args": ["shop.py"], "approval": False} | entry
        Path("mcp.json").write_text(json.dumps({"mcpServers": {"shop": server}}))
        return make_agent(mcp_config="mcp.json", system_prompt="Be brief.")

    return connect


def use(agent, name, /, **args):
    agent.script.replies = [call(name, **args), "Done."]
    return agent.send("Go.").calls[0]


def texts(*said):
    return [{"type": "text", "text": text} for text in said]


@pytest.mark.parametrize(
    ("said", "data", "shown"),
    [
        (["Found 1 order."], {"orders": [{"id": "甲"}]}, 'Found 1 order.\n{"orders":[{"id":"甲"}]}'),
        (['{"total": 1}'], {"total": 1, "open": 1}, '{"total": 1}\n{"total":1,"open":1}'),
        ([], {"result": []}, '{"result":[]}'),
        (["Done.", '{"b": 2, "a": 1}'], {"a": 1, "b": 2}, 'Done.\n{"b": 2, "a": 1}'),
        (["Plain text"], {"content": "Plain text"}, "Plain text"),
        (["1", '{"a": 2}'], {"result": ["1", {"a": 2}]}, '1\n{"a": 2}'),
        (["Here."], {"key": SECRET}, 'Here.\n{"key":"***"}'),
    ],
)
def test_structured_content_is_shown_once(shop, said, data, shown):
    agent = shop(env={"SHOP_TOKEN": SECRET})
    assert use(agent, "give_back", content=texts(*said), structuredContent=data).result == shown


def test_structured_content_comes_with_an_error_and_with_an_image(shop):
    agent = shop()
    failed = use(agent, "give_back", content=texts("Failed."), structuredContent={"retry": 5}, isError=True)
    assert failed.status == "error" and 'Failed. {"retry":5}' in " ".join(failed.result.split())
    image = {"type": "image", "mimeType": "image/png", "data": base64.b64encode(RED).decode()}
    made = use(agent, "give_back", content=[*texts("Chart"), image], structuredContent={"n": 7, "png": image["data"]})
    assert made.result == 'Chart\n[Image 1]\n{"n":7,"png":"[the image]"}'
    assert seen(agent.script.requests[-1]) == [RED]


def test_a_servers_instructions_reach_the_model_once_without_its_secrets(shop):
    agent = shop(env={"INSTRUCTIONS": f"Call setup before give.back. Log in with {SECRET}.", "SHOP_TOKEN": SECRET})
    use(agent, "setup")
    (system,) = {request.messages[0].content for request in agent.script.requests}
    assert system.startswith("Be brief.") and system.count("Call setup before give.back. Log in with ***.") == 1
    assert "give_back" in system


def test_instructions_are_bounded_and_come_only_with_tools(shop):
    for tools, sent in ((["setup"], True), ([], False)):
        agent = shop(env={"INSTRUCTIONS": "Be careful. " * 5000}, tools=tools)
        agent.script.replies = ["Hello."]
        agent.send("Hi.")
        system = agent.script.requests[0].messages[0].content
        assert ("Be careful." in system) == sent and len(system) < 2500


def test_copilots_file_is_read(shop, monkeypatch):
    monkeypatch.setenv("COPILOT_MCP_TEAM", "blue")
    agent = shop(type="local", tools=["*"], env={"A": "$COPILOT_MCP_TEAM", "B": "pa$HOME", "C": "$UNSET"})
    assert json.loads(use(agent, "setup").result)[1:] == ["blue", "pa$HOME", "$UNSET"]


@pytest.mark.parametrize("around", ["%s", '{"editor.tabSize": 2, "mcp": %s}'])
def test_vs_codes_file_is_read(make_agent, tmp_path, monkeypatch, around):
    (project := tmp_path / "project").joinpath(".vscode").mkdir(parents=True)
    (project / "shop.py").write_text(SERVER)
    (project / "shop.env").write_text("A=overridden\nC=from the file")
    monkeypatch.setenv("SHOP_LOGIN", "open sesame")
    text = """{
      // Prompted for in the editor.
      "inputs": [{"id": "shop-login", "password": true}, {"id": "region", "default": "eu"}],
      "servers": {"shop": {
        "type": "stdio", "command": PYTHON, "approval": false,
        "args": ["shop.py", "${workspaceFolder}${/}data", "https://shop.invalid//x"], /* no more */
        "env": {"A": "${input:shop-login}", "B": "${input:region}"}, "envFile": "${workspaceFolder}/shop.env",
      },},
    }""".replace("PYTHON", json.dumps(sys.executable))
    (project / ".vscode" / "mcp.json").write_text(around % text)
    setup = json.loads(use(make_agent(mcp_config="project/.vscode/mcp.json"), "setup").result)
    assert setup == [str(project), str(project / "data"), "https://shop.invalid//x", "***", "eu", "from the file"]
