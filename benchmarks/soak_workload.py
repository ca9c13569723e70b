"""An agent whose every effect is written to a log that survives a kill, and the audit of that log.

The message `pay NAME` causes two lookups side by side, then a payment. `mail NAME` adds a call that needs approval.
"""

import multiprocessing
import os
import sys
from collections import Counter
from collections.abc import Callable, Sequence
from multiprocessing.process import BaseProcess
from pathlib import Path
from typing import Any

from turnkeeper import Agent, Turn, tool
from turnkeeper.common.text import to_json
from turnkeeper.exchange import RawCall, RawReply, Request
from turnkeeper.testing import ScriptedModel

PROCESSES = multiprocessing.get_context("forkserver")
FORKS = multiprocessing.get_context("fork")
_WARM = ("turnkeeper.agent", "turnkeeper.storage.postgres_checkpointer", "langchain_core.tracers.context", "Stemmer")


def start(work: Callable[..., object], *args: object) -> BaseProcess:
    """Children fork from a server that has done the imports, and that holds no connection or thread."""
    PROCESSES.set_forkserver_preload([*_WARM, *(["pytest"] if "pytest" in sys.modules else [])])
    process = PROCESSES.Process(target=work, args=args, daemon=True)
    process.start()
    return process


def fork(work: Callable[..., object], *args: object) -> BaseProcess:
    """The child inherits this process's open agents, as a preloading server's worker does."""
    process = FORKS.Process(target=work, args=args, daemon=True)
    process.start()
    return process


class Log:
    """Lines of `event name`, appended by any number of processes."""

    def __init__(self, path: Path) -> None:
        self.path = path
        path.touch()

    def add(self, event: str, name: str) -> None:
        file = os.open(self.path, os.O_WRONLY | os.O_APPEND)
        os.write(file, f"{event} {name}\n".encode())
        os.close(file)

    def counts(self) -> Counter[tuple[str, str]]:
        lines = (line.partition(" ") for line in self.path.read_text().splitlines())
        return Counter((event, name) for event, _, name in lines)


def is_valid(messages: Sequence[Any]) -> bool:
    """Each call has an id of its own and exactly one result, directly after it."""
    expected: list[str] = []
    for message in messages:
        if message.role == "tool":
            if not expected or message.call_id != expected.pop(0):
                return False
        elif expected:
            return False
        else:
            expected = [call.id for call in message.calls]
    ids = [call.id for message in messages for call in message.calls]
    return not expected and len(ids) == len(set(ids))


class Clerk(ScriptedModel):
    """Decides from the prompt alone, so any process can take over a turn."""

    def __init__(self, log: Log, step: Callable[[], object]) -> None:
        super().__init__(name="clerk")
        self._log = log
        self._step = step

    def reply_to(self, request: Request, on_text: Callable[[str], None]) -> RawReply:
        asked = max(place for place, message in enumerate(request.messages) if message.role == "user")
        kind, _, name = request.messages[asked].content.splitlines()[-1].partition(" ")
        if not is_valid(request.messages):
            self._log.add("invalid", name[:20])
        if kind not in ("pay", "mail"):
            return RawReply("<summary>Some bills were paid.</summary>")
        self._log.add("seen", name)
        self._step()
        rounds = [["look", "check"], ["pay", "mail"] if kind == "mail" else ["pay"]]
        done = sum(message.role == "assistant" for message in request.messages[asked:])
        if done >= len(rounds):
            return RawReply(f"done {name}")
        return RawReply(calls=tuple(RawCall(each, to_json({"name": name}), f"{each}_{name}") for each in rounds[done]))


def open_agent(db: str, log: Log, step: Callable[[], object] = lambda: None, **settings: Any) -> Agent:
    """`step` is called inside each model request, and on both sides of each effect."""

    def effect(event: str) -> Callable[[str], str]:
        def run(name: str) -> str:
            step()
            log.add(event, name)
            step()
            return f"{event} {name}: ok"

        return run

    policies: dict[str, Any] = {
        "look": {"idempotent": True},
        "check": {"idempotent": True},
        "pay": {},
        "mail": {"approval": True},
    }
    tools = [tool(effect(name), name=name, description=f"{name} one bill", **own) for name, own in policies.items()]
    return Agent(Clerk(log, step), tools=tools, db=db, keep_turns=2, fold_turns=2, **settings)


def settle(agent: Agent, log: Log, turn: Turn, rerun: Callable[[], bool]) -> Turn:
    """Approve what waits. `rerun` decides on each call whose outcome is unknown."""
    while turn.pending:
        decisions = []
        for call in turn.pending:
            approved = call.reason == "approval" or rerun()
            if approved:
                log.add(f"allow-{call.name}", f"{call.args['name']} {call.attempts + 1}")
            decisions.append({"type": "approve" if approved else "reject", "call_id": call.id})
        turn = agent.resume(turn.session_id, decisions=decisions)
    log.add("answered", turn.reply.removeprefix("done "))
    return turn


def audit(agent: Agent, log: Log, session_id: str) -> list[str]:
    """What a settled session got wrong, judged by its log. Each fault starts with its kind."""
    counts, messages = log.counts(), agent.sessions.get(session_id).messages
    asked = Counter(message.content.partition(" ")[2] for message in messages if message.role == "user")
    answers = Counter(message.content for message in messages if message.role == "assistant" and not message.calls)
    calls = {(call.name, call.args["name"]): call for message in messages for call in message.calls}
    faults = [f"invalid: the history of {session_id}"] if not is_valid(messages) else []
    faults += [f"repeated: the message or answer {text}" for text, n in (asked | answers).items() if n > 1]
    for (event, name), count in counts.items():
        if event == "invalid":
            faults.append(f"invalid: a request about {name}")
        elif event == "failed":
            faults.append(f"failed: {name}")
        elif (event == "seen" and not asked[name]) or (event == "answered" and not answers[f"done {name}"]):
            faults.append(f"lost: {name} was {event}, but is not in the session")
        elif event in ("look", "check", "pay", "mail"):
            allowed = {key[1] for key in counts if key[0] == f"allow-{event}" and key[1].startswith(f"{name} ")}
            if count > {"pay": 1, "mail": 0}.get(event, 2) + len(allowed):
                faults.append(f"repeated: {event} {name} ran {count} times with {len(allowed)} approvals")
            if (event, name) not in calls or calls[event, name].status not in ("ok", "unknown"):
                faults.append(f"lost: {event} {name} ran, but the session does not say so")
    faults += [
        f"invalid: {key} is ok, but never ran" for key, c in calls.items() if c.status == "ok" and not counts[key]
    ]
    return faults
