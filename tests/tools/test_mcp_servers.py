import json
import os
import re
import signal
import socket
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path

import pytest

from support.images import RED, seen
from support.ports import free_port
from turnkeeper import ConfigError
from turnkeeper.integrations import mcp_tools
from turnkeeper.testing import call

SCRIPT = str(Path(__file__).with_name("mcp_example_server.py"))
STDIO = {"command": sys.executable, "args": [SCRIPT]}
APPROVE = [{"type": "approve"}]
SECRET = "s3cr3t-value-123"


@pytest.fixture
def connect(make_agent, tmp_path):
    def make(servers, **options):
        (tmp_path / "mcp.json").write_text(json.dumps({"mcpServers": servers}))
        return make_agent(mcp_config="mcp.json", **options)

    return make


@pytest.fixture
def serve():
    processes, port = [], free_port()

    def start(transport):
        processes.append(subprocess.Popen([sys.executable, SCRIPT, transport, str(port)]))
        while processes[-1].poll() is None:
            with suppress(OSError), socket.create_connection(("127.0.0.1", port)):
                return f"http://127.0.0.1:{port}"
            time.sleep(0.05)
        raise AssertionError("The server did not start.")

    yield start
    for process in processes:
        process.kill()
        process.wait()


def use(agent, name, /, **args):
    agent.script.replies = [call(name, **args), "Done."]
    return agent.send("Go.", session_id="s")


def offered(agent):
    agent.script.replies = ["Hello."]
    agent.send("Hi.")
    return [spec.name for spec in agent.script.requests[-1].tools]


def assert_gone(pid):
    with pytest.raises(ProcessLookupError):
        os.kill(pid, 0)


def test_calls_are_validated_approved_and_run_in_one_process_that_ends_with_the_agent(connect):
    agent = connect({"example": STDIO}, approval={"process_id": False})
    agent.script.replies = [call("add", a=1), call("add", a=1, b=2), "Done."]
    assert [each.args for each in agent.send("Add.", session_id="s").pending] == [{"a": 1, "b": 2}]
    done = agent.resume("s", decisions=APPROVE).calls
    assert [each.status for each in done] == ["invalid", "ok"] and done[1].result == "3"
    [pid] = {int(use(agent, "process_id").calls[0].result) for _ in range(2)}
    agent.close()
    assert_gone(pid)


async def test_sync_and_async_calls_work_inside_a_running_loop(connect):
    agent = connect({"example": STDIO | {"tools": ["add"], "approval": {"add": False}}})
    assert offered(agent) == ["add"]
    assert use(agent, "add", a=1, b=2).calls[0].result == "3"
    agent.script.replies = [call("add", a=3, b=4), "Done."]
    assert (await agent.asend("Add.")).calls[0].result == "7"


@pytest.mark.slow
def test_a_death_mid_call_is_unknown_and_one_while_idle_is_unnoticed(connect, tmp_path):
    agent = connect({"example": STDIO | {"approval": False}})
    turn = use(agent, "die_once", marker=str(tmp_path / "died"))
    assert [each.reason for each in turn.pending] == ["unknown_outcome"]
    assert agent.resume("s", decisions=APPROVE).calls[0].result == "survived"
    os.kill(int(use(agent, "process_id").calls[0].result), signal.SIGKILL)
    assert use(agent, "add", a=1, b=2).calls[0].result == "3"


@pytest.mark.slow
def test_a_call_that_hangs_is_unknown_and_the_server_goes_on(connect):
    agent = connect({"example": STDIO | {"approval": False}}, tool_timeout=5)
    assert [each.reason for each in use(agent, "hang").pending] == ["unknown_outcome"]
    assert use(agent, "add", a=1, b=2).calls[0].result == "3"


@pytest.mark.slow
def test_an_http_server_gets_its_headers_and_may_die_and_return(connect, serve, tmp_path, monkeypatch):
    monkeypatch.setenv("TEAM", "blue")
    headers = {"X-Team": "${TEAM}", "Authorization": f"Bearer {SECRET}"}
    agent = connect({"remote": {"url": serve("streamable-http") + "/mcp", "headers": headers, "approval": False}})
    assert use(agent, "header", name="x-team").calls[0].result == "blue"
    assert use(agent, "header", name="authorization").calls[0].result == "***"
    assert use(agent, "die_once", marker=str(tmp_path / "died")).pending[0].reason == "unknown_outcome"
    assert '"remote" did not start' in use(agent, "add", a=1, b=2).calls[0].result
    serve("streamable-http")
    assert use(agent, "add", a=1, b=2).calls[0].result == "3"


def test_an_sse_server_works(connect, serve):
    agent = connect({"old": {"type": "sse", "url": serve("sse") + "/sse", "approval": False}})
    assert use(agent, "add", a=1, b=2).calls[0].result == "3"


@pytest.mark.slow
def test_names_are_safe_and_never_collide(connect):
    def variable() -> str:
        """The user's own."""
        return "own"

    second = STDIO | {"approval": False, "tools": ["add", "long" * 20]}
    agent = connect({"one": STDIO, "two.b": second}, tools=[variable])
    names = set(offered(agent))
    assert {"variable", "one_variable", "one_add", "two_b_add", "hang"} <= names and "add" not in names
    assert len(names) == 12 and all(re.fullmatch(r"[\w-]{1,64}", name, re.ASCII) for name in names)
    assert use(agent, next(name for name in names if name.startswith("two_b_long"))).calls[0].result == "long"


def test_a_server_gets_only_its_own_variables_and_secrets_stay_out_of_the_trace(connect, monkeypatch):
    monkeypatch.setenv("MINE", SECRET)
    env = {"API_TOKEN": "${MINE}", "ROOT": "${NOT_SET:-/srv/documents}", "PORT": 80}
    agent = connect({"example": STDIO | {"env": env, "approval": False}})
    results = [use(agent, "variable", name=name).calls[0].result for name in ("API_TOKEN", "ROOT", "PORT", "MINE")]
    assert results == ["***", "/srv/documents", "80", "unset"]
    failed = use(agent, "variable", name="API_TOKEN", fail=True).calls[0]
    assert failed.status == "error" and "Refused ***" in failed.result
    assert SECRET not in repr(agent.sessions.trace("s"))


def test_a_server_that_cannot_start_is_named_with_its_last_words(connect, capfd):
    code = "import os, sys; print(os.environ['X']); sys.exit(f'Bad login {os.environ[\"X\"]} {sys.argv[2]}')"
    entry = {"command": sys.executable, "args": ["-c", code, "--api-key", "abcd"], "env": {"X": SECRET}}
    with pytest.raises(ConfigError, match=r'"broken" did not start.*Bad login \*\*\* \*\*\*$'):
        connect({"broken": entry})
    assert capfd.readouterr() == ("", "")


def test_a_missing_program_is_named(connect, tmp_path):
    with pytest.raises(ConfigError, match=r'"lost" did not start.*no-such-program'):
        connect({"lost": {"command": str(tmp_path / "no-such-program")}})


def test_a_silent_server_is_given_up_and_ended(connect, monkeypatch, tmp_path):
    monkeypatch.setattr(mcp_tools, "_LEAST_START_SECONDS", 0)
    with pytest.raises(ConfigError, match=r'"mute" did not start \(no answer in 0.5 seconds'):
        connect({"mute": {"command": "sh", "args": ["-c", "echo $$ > pid; cat > heard"], "cwd": "."}}, tool_timeout=0.5)
    assert_gone(int((tmp_path / "pid").read_text()))


def test_an_http_refusal_gives_the_status_and_no_secret(connect, web):
    with pytest.raises(ConfigError, match=r'"remote" did not start \(it answered 501') as caught:
        connect({"remote": {"url": f"{web.url}/mcp?key={SECRET}"}})
    assert SECRET not in str(caught.value)


def test_an_unknown_tool_in_an_entry_lists_the_real_ones(connect):
    with pytest.raises(ConfigError, match=r'no tool "ad". Its tools are: add, '):
        connect({"example": STDIO | {"approval": {"ad": False}}})


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ('{"mcpServers": {"a": {"command": SECRET}}}', "line 1, column"),
        ('{"tools": {}}', 'no "mcpServers"'),
        ("", "not valid JSON"),
        ('{"mcpServers": {}, "servers": {"a": {}}}', "both"),
        ('{"servers": {"a": {"command": "x", "env": {"K": "${input:api-key}"}}}}', "Set API_KEY"),
        ('{"servers": {"a": {"command": "x", "envFile": "lost.env"}}}', "envFile"),
        ('{"mcpServers": {"a": {}, "a": {}}}', '"a" twice'),
        ('{"mcpServers": {"a": "SECRET"}}', "not an object"),
        ('{"mcpServers": {"a": {}}}', '"command" or a "url"'),
        ('{"mcpServers": {"a": {"url": "SECRET"}}}', "http://"),
        ('{"mcpServers": {"a": {"command": "x", "args": "SECRET"}}}', "args: Input should be a valid list"),
        ('{"mcpServers": {"a": {"command": "x", "env": {"K": "${NOT_SET}"}}}}', "${NOT_SET}, which is not set"),
        ("[" * 100_000, "nested too deeply"),
    ],
    ids=range(13),
)
def test_a_faulty_file_is_explained_without_its_values(make_agent, tmp_path, content, cause):
    (tmp_path / "mcp.json").write_text(content)
    with pytest.raises(ConfigError, match=re.escape(cause)) as caught:
        make_agent(mcp_config="mcp.json")
    assert "SECRET" not in str(caught.value)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_windows_file_is_read_and_a_disabled_server_left_alone(make_agent, tmp_path, encoding):
    (tmp_path / "mcp.json").write_text('{"mcpServers":\r\n{"a": {"disabled": true}}}', encoding=encoding)
    assert "get_weather" in offered(make_agent(mcp_config="mcp.json", tools=None))


@pytest.mark.slow
def test_an_image_in_a_result_reaches_the_model(connect, tmp_path):
    (path := tmp_path / "shot.png").write_bytes(RED)
    agent = connect({"example": STDIO | {"approval": False}})
    assert use(agent, "screenshot", path=str(path)).calls[0].result == "[Image 1]"
    assert seen(agent.script.requests[-1]) == [RED]
