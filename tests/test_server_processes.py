"""`turnkeeper serve` as real processes, which are stopped and killed."""

import argparse
import re
import socket
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from test_server import failure, say

from support.model_server import calls
from support.waiting import until
from turnkeeper import Agent, ConfigError
from turnkeeper.cli import serve

COMMAND = [sys.executable, "-c", "import sys; from turnkeeper.cli import main; sys.exit(main())"]
OWN_AGENT = '''
from turnkeeper import Agent, tool

@tool(approval=True)
def bill(customer: str) -> str:
    """Bill a customer."""
    with open("billed.txt", "a") as file:
        file.write(customer)
    return "Billed."

agent = Agent(tools=[bill], lease_seconds=3)
'''


@pytest.fixture
def start(model_server):
    """Starts a server process, and returns a function that waits for it and gives a client."""
    Path("shop.py").write_text(OWN_AGENT)
    with ExitStack() as stack:

        def started(name, *options):
            log = Path(f"{name}.log")
            with log.open("w") as output:
                command = [*COMMAND, "serve", "shop:agent", "--port", "0", *options]
                process = stack.enter_context(subprocess.Popen(command, stdout=output, stderr=output))
            stack.callback(process.kill)

            def client():
                until(lambda: "Ctrl+C" in log.read_text() or process.poll() is not None, 120)
                assert process.poll() is None, log.read_text()
                url = re.search(r"http://[\d.]+:\d+", log.read_text())[0]
                return stack.enter_context(httpx.Client(base_url=url, timeout=60, trust_env=False))

            return process, client

        yield started


def run_serve(*words):
    parser = argparse.ArgumentParser()
    serve.add_arguments(parser)
    return serve.run(parser.parse_args(words))


@pytest.mark.parametrize("words", [("--host", "0.0.0.0"), ("--require-key",)])
def test_it_refuses_to_start_without_the_keys_that_it_needs(words):
    with pytest.raises(ConfigError, match="turnkeeper keys create"):
        run_serve(*words, "--port", "0")


def test_a_port_in_use_is_named():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(ConfigError, match="another --port"):
        run_serve("--port", str(taken.getsockname()[1]))


def test_a_missing_extra_is_named():
    code = "import sys; sys.modules['fastapi'] = None; " + COMMAND[-1]
    ended = subprocess.run([sys.executable, "-c", code, "serve"], capture_output=True, text=True)
    assert ended.returncode != 0
    assert '"server" extra' in ended.stderr
    assert "Traceback" not in ended.stderr


@pytest.mark.slow
def test_shutdown_finishes_what_it_can_and_leaves_the_rest_resumable(start, model_server):
    quick, slow = threading.Event(), threading.Event()
    model_server.script += [lambda _: quick.wait(60) and "In time.", lambda _: slow.wait(60) and "Too late."]
    process, connect = start("server", "--shutdown-seconds", "3")
    client = connect()
    client.get("/v1/sessions?q=my-illness", headers={"Authorization": "Bearer my-password"})
    with ThreadPoolExecutor() as pool:
        finished = pool.submit(say, client, sessionId="quick")
        until(lambda: len(model_server.requests) == 1)
        stopped = pool.submit(say, client, sessionId="slow")
        until(lambda: len(model_server.requests) == 2)
        process.terminate()
        quick.set()
        assert process.wait(60) == 0
    slow.set()
    assert finished.result().json()["reply"] == "In time."
    assert (*failure(stopped.result()), stopped.result().json()["error"]["sessionId"]) == (503, "cancelled", "slow")
    with Agent(tools=[], wait_seconds=0) as agent:
        assert agent.resume("slow").reply == "All right."
    log = Path("server.log").read_text()
    assert "GET /v1/sessions" in log
    assert not re.search("my-illness|my-password|Traceback", log)


@pytest.mark.slow
def test_two_processes_share_postgres_and_killing_one_loses_nothing(start, model_server, postgres, monkeypatch):
    monkeypatch.setenv("AGENT_DB", postgres.new_database())
    created = subprocess.run([*COMMAND, "keys", "create", "--user", "ada"], capture_output=True, text=True, check=True)
    (doomed, connect_first), (_, connect_second) = start("first", "--require-key"), start("second", "--require-key")
    first, second = connect_first(), connect_second()
    first.headers["Authorization"] = second.headers["Authorization"] = f"Bearer {created.stdout.strip()}"
    never = threading.Event()
    model_server.script += ["One.", calls("bill", customer="Bo"), *[lambda _: never.wait(60) and "Lost."] * 2]

    assert say(first, "Hello").json()["reply"] == "One."
    assert say(second, "Bill Bo").json()["status"] == "needs_approval"
    repeatable = {"json": {"message": "Another"}, "headers": {"Idempotency-Key": "k"}}
    with ThreadPoolExecutor() as pool:
        cut_off = [
            pool.submit(first.post, "/v1/sessions/s/resume", json={"decisions": [{"type": "approve"}]}),
            pool.submit(first.post, "/v1/turns", **repeatable),
        ]
        until(lambda: len(model_server.requests) == 4)
        doomed.kill()
        assert all(isinstance(each.exception(), httpx.TransportError) for each in cut_off)
    never.set()

    assert second.post("/v1/sessions/s/resume").json()["reply"] == "All right."
    assert second.post("/v1/turns", **repeatable).json()["number"] == 1
    said = [each["content"] for each in second.get("/v1/sessions/s").json()["messages"]]
    assert said == ["Hello", "One.", "Bill Bo", "", "Billed.", "All right."]
    assert [each["status"] for each in second.get("/v1/sessions").json()["sessions"]] == ["answered"] * 2
    assert Path("billed.txt").read_text() == "Bo"
