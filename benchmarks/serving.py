"""Many sessions at once through `turnkeeper serve` and through `langgraph dev`, on one graph and a mock model.

python benchmarks/serving.py [--sessions 200] [--turns 3] [--delay 1] [--only turnkeeper]
"""

import argparse
import json
import math
import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
import uuid
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any

from turnkeeper.errors import SessionNotFound
from turnkeeper.sessions import Sessions
from turnkeeper.storage.store import Store

PROGRAMS = Path(sys.executable).parent
CONFIG = Path(__file__).parents[1] / "langgraph.json"
TIMEOUT = 600
FAILURES = (OSError, HTTPException, LookupError, ValueError)


class MockModel(ThreadingHTTPServer):
    """Speaks Chat Completions. After the delay, it acknowledges the newest parcel in the prompt."""

    daemon_threads = True
    request_queue_size = 1024
    delay = 0.0


class MockHandler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: MockModel

    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        parcel = re.findall(r"parcel-\w+", json.dumps(body["messages"][-1]))[-1:]
        message = {"role": "assistant", "content": f"Noted {''.join(parcel)}."}
        choice = {"index": 0, "delta" if body.get("stream") else "message": message, "finish_reason": "stop"}
        text = json.dumps({"id": "1", "object": "chat.completion", "created": 0, "model": "mock", "choices": [choice]})
        data = (f"data: {text}\n\ndata: [DONE]\n\n" if body.get("stream") else text).encode()
        time.sleep(self.server.delay)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if body.get("stream") else "application/json")
        self.send_header("Content-Length", str(len(data)))
        self.end_headers()
        self.wfile.write(data)

    def log_message(self, *_: object) -> None:
        pass


def request(port: int, path: str, body: object = None) -> Any:
    with closing(HTTPConnection("127.0.0.1", port, timeout=TIMEOUT)) as connection:
        method, data = ("GET", None) if body is None else ("POST", json.dumps(body))
        connection.request(method, path, data, {"Content-Type": "application/json"})
        response = connection.getresponse()
        answer = response.read()
    if response.status >= 300:
        raise HTTPException(f"{response.status} {answer[:200]!r}")
    return json.loads(answer)


class Turnkeeper:
    name, health = "turnkeeper serve", "/health"

    def options(self, sessions: int) -> list[str]:
        return []

    def open(self, port: int) -> str:
        return str(uuid.uuid4())

    def send(self, port: int, session: str, user: str, text: str) -> str:
        return str(request(port, "/v1/turns", {"userId": user, "sessionId": session, "message": text})["reply"])


class LangGraphDev:
    name, health = "langgraph dev", "/ok"

    def options(self, sessions: int) -> list[str]:
        # A job for each session, and none of the development aids that cost time.
        jobs = ["--n-jobs-per-worker", str(sessions)]
        return [*jobs, "--no-browser", "--no-reload", "--allow-blocking", "--server-log-level", "WARNING"]

    def open(self, port: int) -> str:
        return str(request(port, "/threads", {})["thread_id"])

    def send(self, port: int, session: str, user: str, text: str) -> str:
        run = {
            "assistant_id": "agent",
            "input": {"messages": [{"role": "user", "content": text}]},
            "context": {"user_id": user},
            "durability": "exit",
        }
        state = request(port, f"/threads/{session}/runs/wait", run)
        if "messages" not in state:
            raise ValueError(str(state)[:200])
        return str(state["messages"][-1]["content"])


Server = Turnkeeper | LangGraphDev


@dataclass
class Conversation:
    session: str
    user: str
    expected: list[str] = field(default_factory=list)
    seconds: list[float] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    def hold(self, server: Server, port: int, turns: int) -> None:
        for _ in range(turns):
            parcel = f"parcel-{uuid.uuid4().hex[:8]}"
            text, wanted, began = f"Please note {parcel}.", f"Noted {parcel}.", time.perf_counter()
            self.expected += [text, wanted]
            try:
                if (reply := server.send(port, self.session, self.user, text)) != wanted:
                    raise ValueError(f"The reply was {reply!r}.")
                self.seconds.append(time.perf_counter() - began)
            except FAILURES as error:
                self.errors.append(repr(error))

    def intact(self, sessions: Sessions) -> bool:
        with suppress(SessionNotFound):
            return [each.content for each in sessions.get(self.session, user_id=self.user).messages] == self.expected
        return False


@contextmanager
def running(server: Server, folder: Path, model_port: int, sessions: int) -> Iterator[int]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    shutil.copy(CONFIG, folder)
    outside = ("AGENT_", "OPENAI_", "OTEL_", "LANGSMITH_", "LANGCHAIN_")
    environment = {name: value for name, value in os.environ.items() if not name.startswith(outside)} | {
        "AGENT_DB": str(folder / "agent.db"),
        "AGENT_MODEL": "openai/mock",
        "OPENAI_BASE_URL": f"http://127.0.0.1:{model_port}/v1",
        "LANGGRAPH_CLI_NO_ANALYTICS": "1",
        "LANGGRAPH_NO_VERSION_CHECK": "true",
        "LANGSMITH_TRACING": "false",
    }
    program, verb = server.name.split()
    command = [str(PROGRAMS / program), verb, "--port", str(port), *server.options(sessions)]
    log = folder / "log.txt"
    with log.open("w") as out, subprocess.Popen(command, cwd=folder, env=environment, stdout=out, stderr=out) as child:
        try:
            deadline = time.monotonic() + TIMEOUT
            while not answers(port, server.health):
                if child.poll() is not None or time.monotonic() > deadline:
                    sys.exit(f"{server.name} did not start:\n{log.read_text()[-2000:]}")
                time.sleep(0.2)
            yield port
        finally:
            child.kill()


def answers(port: int, path: str) -> bool:
    with suppress(*FAILURES):
        return bool(request(port, path))
    return False


def measure(server: Server, model_port: int, sessions: int, turns: int) -> str:
    with tempfile.TemporaryDirectory() as folder:
        with running(server, Path(folder), model_port, sessions) as port, ThreadPoolExecutor(sessions) as pool:
            Conversation(server.open(port), "warm-up").hold(server, port, 1)
            talks = [Conversation(server.open(port), f"user-{number}") for number in range(sessions)]
            began = time.perf_counter()
            list(pool.map(lambda talk: talk.hold(server, port, turns), talks))
            elapsed = time.perf_counter() - began
        with closing(Store(str(Path(folder, "agent.db")))) as store:
            intact = sum(talk.intact(Sessions(store)) for talk in talks)
    errors = [error for talk in talks for error in talk.errors]
    if errors:
        print(f"{server.name}, first error: {errors[0]}", file=sys.stderr)
    seconds = sorted(each for talk in talks for each in talk.seconds)
    median, p95 = (seconds[math.ceil(len(seconds) * share) - 1] if seconds else math.nan for share in (0.5, 0.95))
    rate = len(seconds) / elapsed
    return f"| `{server.name}` | {rate:.1f} | {median:.1f} s | {p95:.1f} s | {len(errors)} | {intact} of {sessions} |"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--sessions", type=int, default=200)
    parser.add_argument("--turns", type=int, default=3, help="in each session, one after another")
    parser.add_argument("--delay", type=float, default=1, help="seconds that each model request takes")
    parser.add_argument("--only", choices=["turnkeeper", "langgraph"])
    args = parser.parse_args()
    model = MockModel(("127.0.0.1", 0), MockHandler)
    model.delay = args.delay
    threading.Thread(target=model.serve_forever, daemon=True).start()
    print(f"{args.sessions} sessions of {args.turns} turns, {args.delay:g} s a request, {os.cpu_count()} cores\n")
    print("| Server | Turns a second | Median | 95th percentile | Errors | Sessions intact |\n" + "|---" * 6 + "|")
    for server in (Turnkeeper(), LangGraphDev()):
        if server.name.startswith(args.only or ""):
            print(measure(server, model.server_port, args.sessions, args.turns), flush=True)


if __name__ == "__main__":
    main()
