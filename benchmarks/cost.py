"""What a turn costs in CPU, memory, disk and prompt bytes, beside other agents, on a mock that answers at once.

Each result is saved as it comes, and the same command goes on from there. Delete the results file to start anew.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from cost_agents import AGENTS, ALTERNATING, CROWD
from cost_report import LONG, draw_chart, tables, update_page
from cost_workload import MockServer

from turnkeeper.sessions import Sessions
from turnkeeper.storage.store import Store

Result = dict[str, Any]
_OUTSIDE = ("AGENT_", "OPENAI_", "LANGSMITH_", "LANGCHAIN_", "OTEL_", "PYTHONDONTWRITEBYTECODE")
_DAY = 86_400


def run(command: list[Any], folder: str, **variables: str) -> str:
    """In an empty folder and without the caller's settings, so that every agent has its defaults."""
    environment = {name: value for name, value in os.environ.items() if not name.startswith(_OUTSIDE)}
    return subprocess.check_output(command, cwd=folder, env=environment | variables, text=True)


def conversation(name: str, turns: int) -> Result:
    with tempfile.TemporaryDirectory() as folder, MockServer() as server:
        command = [sys.executable, Path(__file__).absolute().with_name("cost_agents.py"), name, str(turns)]
        output = run(command, folder, OPENAI_BASE_URL=server.url, OPENAI_API_KEY="mock")
        server.shutdown()
        disk = sum(file.stat().st_size for file in Path(folder).iterdir())
        totals = {"disk": disk, "prompt": server.fresh_bytes, "recalls": server.recalls}
        return json.loads(output.splitlines()[-1]) | {name: total / turns for name, total in totals.items()}


def start_up() -> Result:
    """CPU seconds of each whole process."""
    turnkeeper = Path(sys.executable).with_name("turnkeeper")
    commands = {
        "importing `create_agent`": [sys.executable, "-c", "from langchain.agents import create_agent"],
        "`turnkeeper --help`": [turnkeeper, "--help"],
        "`turnkeeper sessions list`": [turnkeeper, "sessions", "list"],
    }
    seconds = {}
    with tempfile.TemporaryDirectory() as folder:
        fill(f"{folder}/agent.db", 1000)
        for name, command in commands.items():
            run(command, folder, AGENT_DB="agent.db")  # The first run compiles bytecode.
            before = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
            run(command, folder, AGENT_DB="agent.db")
            seconds[name] = sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - before
    return seconds


def fill(path: str, count: int) -> None:
    """Sessions of one message, 100 for each user. Only the first 100 are old enough to expire."""
    now = time.time()
    rows = [
        (f"s{n}", f"u{n // 100}" if n >= 100 else "default", now - (40 * _DAY if n < 100 else n)) for n in range(count)
    ]

    def write() -> None:
        sql = "INSERT INTO sessions (id, user_id, used_at, created_at, turns, last_seq) VALUES (?, ?, ?, 0, 1, 1)"
        store.db.query_many(sql, rows)
        store.db.query(
            "INSERT INTO journal (session, seq, turn, kind, at, text, data) "
            "SELECT n, 1, 1, 'user', used_at, 'Hello', '{}' FROM sessions"
        )

    with closing(Store(path)) as store:
        store.db.atomic(write)


def many_sessions(count: int) -> Result:
    """CPU ms of the same work in a database of `count` sessions."""
    with tempfile.TemporaryDirectory() as folder:
        fill(f"{folder}/agent.db", count)
        with closing(Store(f"{folder}/agent.db")) as store:
            sessions, spent = Sessions(store), {}
            for name, act in (("Listing", sessions.list), ("Expiring", sessions.expire)):
                started = time.process_time()
                if len(act()) != 100:
                    raise SystemExit(f"{name} did not find the 100 sessions.")
                spent[name] = (time.process_time() - started) * 1000
            return spent


def measures(args: argparse.Namespace, number: int) -> Iterator[tuple[str, Callable[[], Result]]]:
    for name in args.agents:
        yield name, partial(conversation, name, args.turns)
    yield ALTERNATING, partial(conversation, ALTERNATING, args.turns)
    if not args.only_agents:
        if number < args.long_runs:
            yield LONG, partial(conversation, "Turnkeeper", args.long_turns)
            yield CROWD, partial(conversation, CROWD, args.sessions)
        yield "start-up", start_up
        for count in (1000, 100_000):
            yield f"{count:,} sessions", partial(many_sessions, count)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="a JSON Lines file for the raw results")
    parser.add_argument("--docs", type=Path, help="the folder in which to update benchmarks.md and images/cost.svg")
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--turns", type=int, default=300)
    parser.add_argument("--long-turns", type=int, default=3000)
    parser.add_argument("--long-runs", type=int, default=3)
    parser.add_argument("--sessions", type=int, default=10_000)
    parser.add_argument("--agents", nargs="*", choices=AGENTS, default=list(AGENTS))
    parser.add_argument("--only-agents", action="store_true", help="skip the long runs, start-up and many sessions")
    args = parser.parse_args()

    results: dict[str, list[Result]] = {}
    args.results.touch()
    for name, result in map(json.loads, args.results.read_text().splitlines()):
        results.setdefault(name, []).append(result)
    for number in range(args.runs):
        for name, measure in measures(args, number):
            if len(results.setdefault(name, [])) <= number:
                results[name].append(measure())
                with args.results.open("a") as file:
                    print(json.dumps([name, results[name][-1]]), file=file)
                print(f"Run {number + 1}: {name}", file=sys.stderr)
    print(tables(results))
    if args.docs:
        update_page(results, args.docs / "benchmarks.md")
        draw_chart(results, args.docs / "images" / "cost.svg")


if __name__ == "__main__":
    main()
