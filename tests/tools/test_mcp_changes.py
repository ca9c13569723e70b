import json
import os
import subprocess
import sys
import time
from pathlib import Path

import pytest

from turnkeeper.testing import call

CHANGING, EXAMPLE = (str(Path(__file__).with_name(f"mcp_{name}_server.py")) for name in ("changing", "example"))


def configure(*args, **entry):
    Path("mcp.json").write_text(json.dumps({"mcpServers": {"s": {"command": sys.executable, "args": args, **entry}}}))


def publish(*names, **more):
    Path("next.json").write_text(json.dumps([{"name": n, "inputSchema": {"type": "object"}, **more} for n in names]))
    Path("next.json").replace("tools.json")


def offered(agent):
    agent.script.replies = ["Hello."]
    agent.send("Hi.")
    return [spec.name for spec in agent.script.requests[-1].tools]


def test_an_announced_change_reaches_the_model_and_takes_no_name_from_another_tool(make_agent):
    def own() -> str:
        """The user's own."""
        return "mine"

    publish("kept", "gone")
    configure(CHANGING, "tools.json")
    agent = make_agent(mcp_config="mcp.json", tools=[own], approval={"kept": False, "gone": False})
    publish("kept", "own")
    deadline = time.monotonic() + 30
    while offered(agent) != ["own", "kept", "s_own"]:
        assert time.monotonic() < deadline
    agent.script.replies = [call("kept"), call("gone"), call("s_own")]
    turn = agent.send("Go.")
    assert [each.status for each in turn.calls[:2]] == ["ok", "invalid"]
    assert [each.name for each in turn.pending] == ["s_own"]


@pytest.mark.slow
def test_a_tool_that_a_call_adds_can_be_used_in_the_same_turn(make_agent):
    configure(EXAMPLE, approval=False)
    agent = make_agent(call("grow"), call("sprout"), "Done.", mcp_config="mcp.json")
    assert agent.send("Go.").calls[1].result == "green"


def test_read_only_calls_run_side_by_side_and_still_need_approval(make_agent):
    publish("meet", annotations={"readOnlyHint": True})
    configure(CHANGING, "tools.json")
    agent = make_agent([call("meet", who="a"), call("meet", who="b")], "Done.", mcp_config="mcp.json")
    assert len(agent.send("Go.", session_id="s").pending) == 2
    assert [each.result for each in agent.resume("s", decisions=[{"type": "approve"}] * 2).calls] == ["meet", "meet"]


FORKING = """
import os, sys
from turnkeeper import Agent
from turnkeeper.testing import ScriptedModel, call

def report():
    print(agent.send("Go.").calls[0].result, flush=True)

agent = Agent(ScriptedModel(*[call("process_id"), "Done."] * 2), tools=[], db="fork.db", mcp_config="mcp.json")
report()
for closes in (True, False):
    if not os.fork():
        report()
        sys.exit(agent.close() if closes else 0)
    assert os.wait()[1] == 0
report()
agent.close()
"""


@pytest.mark.slow
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs os.fork")
def test_a_forked_child_gets_a_server_of_its_own_and_leaves_the_parents_alone():
    configure(EXAMPLE, approval=False)
    done = subprocess.run([sys.executable, "-c", FORKING], capture_output=True, text=True, timeout=200)
    assert done.returncode == 0, done.stderr
    before, first, second, after = map(int, done.stdout.split())
    assert before == after and len({before, first, second}) == 3
