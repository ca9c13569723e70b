"""Playing scenarios against an agent, and judging each turn."""

import re
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from turnkeeper.calls.selection import LOADER
from turnkeeper.common.text import to_json
from turnkeeper.evaluation.scenario import (
    ExpectedCall,
    ExpectedTurn,
    Scenario,
    ScenarioFile,
    arguments_fit,
    text_matches,
)
from turnkeeper.results import Call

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
    """Those that reached a tool, as the model wrote them."""
    requests: int
    output_tokens: int
    waiting: list[MadeCall] = field(default_factory=list)
    """Calls that were not expected, and so were not approved."""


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
            faults += [f"asked to call {call.name} {to_json(call.args)}" for call in played.waiting]
            if not turn.unfinished and not played.waiting:
                faults += _reply_faults(turn, file.reply_lacks, played.reply)
            unasked = sum(call.name in risky for call in extra)
            yield Outcome(scenario.name, number, turn.user, played, faults, unasked, seconds)


def is_judged(call: Call) -> bool:
    """A call is not scored if it was sent back as invalid, or only loads another tool."""
    return call.status != "invalid" and call.name != LOADER


def is_usable_reply(reply: str) -> bool:
    """Not empty, and free of call markup. Every reply must be so, unless its turn says `any_reply`."""
    return bool(reply.strip()) and not _MARKUP.search(reply)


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
    if not reply.strip() and not turn.any_reply:
        return ["the reply is empty"]
    faults = ["the reply holds call markup"] if not turn.any_reply and not is_usable_reply(reply) else []
    faults += [f"the reply lacks /{pattern}/" for pattern in turn.reply_has if not text_matches(pattern, reply)]
    return faults + [f"the reply has /{p}/" for p in (*never, *turn.reply_lacks) if text_matches(p, reply)]
