"""Fork an agent, kill it at random moments and race it against itself, then audit every session.

Then make random moves on waiting calls, as `soak_moves.py` describes.

The seed fixes the delays and the choices. Where exactly a kill lands is up to the operating system.
"""

import argparse
import itertools
import os
import random
import sys
import tempfile
import time
import uuid
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from soak_moves import Desk
from soak_workload import FORKS, Log, audit, fork, open_agent, settle

from turnkeeper import Agent, InvalidDecision, SessionBusy, SessionNotFound

KILLS_A_SESSION = 10
KILLS_A_BATCH = 20
RACES_A_BATCH = 4
MOST_STEPS = 12
LONGEST_DELAY = 0.03
"""A kill comes a random delay after a random number of steps, so a slow machine gets as far as a quick one."""
LEASE_SECONDS = 0.1
STUCK_SECONDS = 120
RACERS = 3
MOVES_A_DESK = 100
RACES = ("messages", "request", "approval", "direct")


@dataclass
class Report:
    faults: list[str] = field(default_factory=list)
    seen: Counter[str] = field(default_factory=Counter)


class Preloaded:
    """A session's agent, made before the fork. A worker takes it over, or opens its own beside it."""

    def __init__(self, db: str, folder: Path, **settings: Any) -> None:
        self.session_id = uuid.uuid4().hex
        self.log = Log(folder / self.session_id)
        self.step: Callable[[], object] = lambda: time.sleep(0.001)
        self.open = lambda: open_agent(db, self.log, lambda: self.step(), **settings)
        self.agent = self.open()

    def reopen(self) -> None:
        self.agent.close()
        self.agent = self.open()


def fork_a_reader(agent: Agent, log: Log, session_id: str) -> None:
    """In mid-turn, as a tool with a process pool does. Its reading and closing must not disturb the turn."""
    if child := os.fork():
        os.waitpid(child, 0)
        return
    try:
        log.add("forked", "")
        assert not has_turns(agent, session_id) or agent.sessions.get(session_id, last=0).id == session_id
        agent.close()
    except Exception as error:
        log.add("failed", f"a reader forked in mid-turn: {error!r}")
    finally:
        os._exit(0)


def work_until_killed(preloaded: Preloaded, inherit: bool, life: int, seed: float, ready: Any) -> None:
    """Pick up after the last kill in one of the three ways that a caller can, then take turn after turn."""
    chance, log, session_id = random.Random(seed), preloaded.log, preloaded.session_id
    steps_left = itertools.count(chance.randint(0, MOST_STEPS), -1)
    fork_at = chance.randint(0, MOST_STEPS * 2)

    def step() -> None:
        if (left := next(steps_left)) == 0:
            ready.send(None)
        if left == fork_at:
            fork_a_reader(agent, log, session_id)
        time.sleep(0.001)

    preloaded.step = step
    agent = preloaded.agent if inherit else preloaded.open()

    def send(message: str) -> None:
        turn = agent.send(message, session_id=session_id, request_id=message)
        settle(agent, log, turn, lambda: chance.random() < 0.5)

    sent = [name for event, name in log.counts() if event == "sent"]
    way = chance.choice(["resume", "send again", "new message"]) if sent else "new message"
    step()
    if way == "send again":
        send(sent[-1])
    elif way == "resume" and has_turns(agent, session_id):
        settle(agent, log, agent.resume(session_id), lambda: chance.random() < 0.5)
    for number in itertools.count():
        message = f"{chance.choice(['pay', 'mail'])} n{life}x{number}"
        log.add("sent", message)
        send(message)


def has_turns(agent: Agent, session_id: str) -> bool:
    try:
        return bool(agent.sessions.get(session_id, last=0).turns)
    except SessionNotFound:
        return False


def run_kills(db: str, folder: Path, kills: int, chance: random.Random, report: Report) -> None:
    sessions = [Preloaded(db, folder, lease_seconds=LEASE_SECONDS) for _ in range(KILLS_A_BATCH // KILLS_A_SESSION)]
    # Sessions take turns, so that a dead holder's lease has mostly run out by the next visit.
    for life, preloaded in zip(range(kills), itertools.cycle(sessions)):
        session_id, inherit = preloaded.session_id, chance.random() < 0.5
        waiting, ready = FORKS.Pipe(duplex=False)
        child = fork(work_until_killed, preloaded, inherit, life, chance.random(), ready)
        ready.close()
        if not waiting.poll(STUCK_SECONDS):
            report.faults.append(f"failed: a worker in {session_id} got stuck")
        # The parent reads or closes while the worker writes. Else it is the first to open what the kill left.
        if (way := chance.random()) < 0.25:
            preloaded.reopen()
        elif way < 0.5:
            has_turns(preloaded.agent, session_id)
        time.sleep(chance.uniform(0, LONGEST_DELAY))
        child.kill()
        child.join()
        if child.exitcode != -9:
            report.faults.append(f"failed: a worker in {session_id} ended by itself")
        report.seen["kills"] += 1
        report.seen["kills of a worker on its parent's agent"] += inherit
        if has_turns(preloaded.agent, session_id):
            report.seen[f"kills that left a turn {preloaded.agent.sessions.get(session_id, last=0).status}"] += 1
    for preloaded in sessions:
        preloaded.agent.close()
        finish(db, preloaded.log, preloaded.session_id, report)


def race(preloaded: Preloaded, kind: str, place: int, line: Any) -> None:
    log, session_id = preloaded.log, preloaded.session_id
    with preloaded.agent if place else preloaded.open() as agent:
        line.wait(STUCK_SECONDS)
        if kind == "approval":
            with suppress(InvalidDecision):
                agent.resume(session_id, decisions=[{"type": "approve"}])
                log.add("won", "approval")
        elif kind == "direct" and place:
            with suppress(SessionBusy):
                config: Any = {"configurable": {"thread_id": session_id}}
                state = agent.graph.invoke({"messages": [("user", f"pay r{place}")]}, config)
                log.add("answered", state["messages"][-1].text.removeprefix("done "))
        else:
            name = "r0" if kind == "request" else f"r{place}"
            turn = agent.send(f"pay {name}", session_id=session_id, request_id=name)
            log.add("answered", name if turn.reply == f"done {name}" else f"{name}, as {turn.reply!r},")


def run_races(db: str, folder: Path, races: int, report: Report) -> None:
    for kind in itertools.islice(itertools.cycle(RACES), races):
        preloaded = Preloaded(db, folder)
        log, session_id = preloaded.log, preloaded.session_id
        if kind == "approval":
            preloaded.agent.send("mail r0", session_id=session_id)
            log.add("allow-mail", "r0 1")
        line = FORKS.Barrier(RACERS)
        racers = [fork(race, preloaded, kind, place, line) for place in range(RACERS)]
        preloaded.agent.close()
        for child in racers:
            child.join()
            if child.exitcode:
                report.faults.append(f"failed: a racer in {session_id} ({kind})")
        if kind == "approval" and log.counts()["won", "approval"] != 1:
            report.faults.append(f"failed: not exactly one approval counted in {session_id}")
        report.seen["races"] += 1
        finish(db, log, session_id, report)


def finish(db: str, log: Log, session_id: str, report: Report) -> None:
    with open_agent(db, log) as agent:
        if has_turns(agent, session_id):
            settle(agent, log, agent.resume(session_id), lambda: False)
        settle(agent, log, agent.send("pay last", session_id=session_id), lambda: False)
        report.faults += audit(agent, log, session_id)
        session = agent.sessions.get(session_id)
        calls = [call for message in session.messages for call in message.calls]
        report.seen["turns"] += session.turns
        report.seen["forks in mid-turn"] += log.counts()["forked", ""]
        report.seen["calls"] += len(calls)
        report.seen["calls closed as unknown"] += sum(call.status == "unknown" for call in calls)
        report.seen["reruns approved"] += sum(e.startswith("allow") and n[-2:] != " 1" for e, n in log.counts())
        agent.sessions.delete(session_id)


def run_moves(db: str, moves: int, chance: random.Random, report: Report) -> None:
    for made in range(0, moves, MOVES_A_DESK):
        desk = Desk(db, seed := chance.randrange(10_000))
        try:
            desk.play(min(MOVES_A_DESK, moves - made))
        except AssertionError as fault:
            report.faults.append(f"{str(fault) or 'invalid: a request'} (the moves of seed {seed})")
        report.seen.update({f"moves: {name}": count for name, count in desk.seen.items()})


def soak(db: str | None, kills: int, races: int, seed: int, moves: int = 0) -> Report:
    report = Report()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        db = db or str(folder / "soak.db")
        chance = random.Random(seed)
        while report.seen["kills"] < kills or report.seen["races"] < races:
            if left := kills - report.seen["kills"]:
                run_kills(db, folder, min(left, KILLS_A_BATCH), chance, report)
            run_races(db, folder, min(races - report.seen["races"], RACES_A_BATCH), report)
            print(f"{report.seen['kills']} kills, {report.seen['races']} races: {report.faults}", file=sys.stderr)
        run_moves(db, moves, chance, report)
    return report


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--db", help="a SQLite file or a postgresql:// URL; left out, a temporary file")
    parser.add_argument("--kills", type=int, default=2000)
    parser.add_argument("--races", type=int, default=100)
    parser.add_argument("--moves", type=int, default=10_000)
    parser.add_argument("--seed", type=int, default=1)
    args = parser.parse_args()
    report = soak(args.db, args.kills, args.races, args.seed, args.moves)
    for name, count in sorted(report.seen.items()):
        print(f"{count:6} {name}")
    for kind in ("lost", "repeated", "invalid", "failed"):
        print(f"{sum(fault.startswith(kind) for fault in report.faults):6} {kind}")
    print(*report.faults, sep="\n")
    return bool(report.faults)


if __name__ == "__main__":
    sys.exit(main())
