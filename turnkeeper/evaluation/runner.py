"""Playing scenarios against an agent, and judging each turn."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from turnkeeper.agent import Agent
from turnkeeper.common.text import to_json
from turnkeeper.errors import MessageTooLong
from turnkeeper.evaluation.scenario import (
    CannedTool,
    ExpectedCall,
    ExpectedTurn,
    Scenario,
    ScenarioFile,
    arguments_fit,
    found,
)
from turnkeeper.models.base import Model
from turnkeeper.tooling.signature import Signature
from turnkeeper.tooling.tool import Tool, tool

_MARKUP = re.compile(r"</?tool_(call|response)>|\"arguments\":")


@dataclass(frozen=True)
class MadeCall:
    name: str
    args: dict[str, Any]


@dataclass(frozen=True)
class Played:
    """What an agent did with one message."""

    reply: str
    calls: list[MadeCall]
    """Only those that ran."""
    requests: int
    output_tokens: int


@dataclass(frozen=True)
class Outcome:
    scenario: str
    turn: int
    user: str
    played: Played
    faults: list[str]
    """Empty when the turn is right."""
    unasked: int
    """Calls with side effects that were not expected."""
    seconds: float


Player = Callable[[str], Played]


def play(file: ScenarioFile, scenario: Scenario, opening: AbstractContextManager[Player]) -> Iterator[Outcome]:
    """Take the scenario's turns in one session. A wrong turn stays in the history, as it would for a user."""
    risky = {each.name for each in file.tools if each.side_effects}
    with opening as send:
        for number, turn in enumerate(scenario.turns, 1):
            started = time.monotonic()
            played = send(turn.user)
            seconds = round(time.monotonic() - started, 2)
            absent, extra = _unpaired(turn.calls, played.calls)
            faults = [f"did not call {call.name} {to_json(call.model_dump(mode='json')['args'])}" for call in absent]
            faults += [f"called {call.name} {to_json(call.args)}" for call in extra]
            faults += _reply_faults(turn, file.reply_lacks, played.reply)
            unasked = sum(call.name in risky for call in extra)
            yield Outcome(scenario.name, number, turn.user, played, faults, unasked, seconds)


@contextmanager
def turnkeeper_player(
    file: ScenarioFile, scenario: Scenario, model: str | Model | None, **settings: Any
) -> Iterator[Player]:
    """An agent with the scenario's tools, and a database of its own that is thrown away."""
    settings = {"approve_tools": (), "fallback_models": ()} | settings
    now = file.now if file.now is None or file.now.tzinfo else file.now.astimezone()
    with (
        TemporaryDirectory() as folder,
        Agent(
            model,
            tools=[_as_tool(each) for each in file.tools_for(scenario)],
            db=Path(folder) / "eval.db",
            system_prompt=scenario.system_prompt or file.system_prompt,
            clock=(lambda: now) if now else None,
            **settings,
        ) as agent,
    ):

        def send(message: str) -> Played:
            try:
                turn = agent.send(message, session_id="scenario")
            except MessageTooLong:
                return Played("", [], 0, 0)
            ran = [MadeCall(call.name, call.args) for call in turn.calls if call.status in ("ok", "error")]
            return Played(turn.reply, ran, turn.usage.requests, turn.usage.output_tokens)

        yield send


def _as_tool(canned: CannedTool) -> Tool:
    return tool(Signature(canned.name, canned.description, canned.parameters, lambda args, _: canned.result_for(args)))


def _unpaired(expected: Sequence[ExpectedCall], made: Sequence[MadeCall]) -> tuple[list[ExpectedCall], list[MadeCall]]:
    """Pair as many as can be, in any order: a loose expectation must not take a stricter one's call."""
    pairs: dict[int, int] = {}

    def pair(wanted: int, tried: set[int]) -> bool:
        for place, call in enumerate(made):
            fits = call.name == expected[wanted].name and arguments_fit(expected[wanted].args, call.args)
            if fits and place not in tried:
                tried.add(place)
                if place not in pairs or pair(pairs[place], tried):
                    pairs[place] = wanted
                    return True
        return False

    absent = [call for wanted, call in enumerate(expected) if not pair(wanted, set())]
    return absent, [call for place, call in enumerate(made) if place not in pairs]


def _reply_faults(turn: ExpectedTurn, never: Sequence[str], reply: str) -> list[str]:
    if not reply.strip():
        return ["the reply is empty"]
    faults = ["the reply holds call markup"] if _MARKUP.search(reply) else []
    faults += [f"the reply lacks /{pattern}/" for pattern in turn.reply_has if not found(pattern, reply)]
    return faults + [f"the reply has /{p}/" for p in (*never, *turn.reply_lacks) if found(p, reply)]
