"""Which tools a round offers, when all of them would crowd the conversation out of the context.

The choice is worked out from the window alone, so a restart makes the same one. It changes only when a message or a
call needs a tool that is not on offer, since each change costs the server's cached prompt.
"""

import math
import re
from collections import Counter
from collections.abc import Iterator, Sequence
from functools import lru_cache

from turnkeeper.calls.signature import Signature
from turnkeeper.calls.tool import Tool, tool
from turnkeeper.common.words import keywords
from turnkeeper.exchange import ToolSpec
from turnkeeper.memory.tokens import tool_tokens
from turnkeeper.storage.entries import Entry

LOADER = "load_other_tool"
_MATCHES_A_MESSAGE = 3
_MESSAGE_CHARS = 2000
_NAME_WEIGHT = 3


def loader(specs: Sequence[ToolSpec]) -> Tool:
    """Names every tool, so the model can ask for one that shares no word with the message, as in another language."""
    names = {"type": "string", "enum": [spec.name for spec in specs]}
    return tool(
        Signature(
            LOADER,
            "Load one of your other tools, so that you can call it.",
            {"type": "object", "properties": {"name": names}, "required": ["name"]},
            lambda args, _: f"{args['name']} is loaded. Call it now.",
        ),
        idempotent=True,
    )


def select_tools(specs: Sequence[ToolSpec], window: Sequence[Entry], budget: int) -> list[str]:
    """Names, in the order of `specs`. The first that fit are offered until others are needed; the stalest give way."""
    frame = tool_tokens(specs[:1]) * 2 - tool_tokens(list(specs[:1]) * 2)
    cost = {spec.name: tool_tokens([spec]) - frame for spec in specs}

    def fitting(names: Sequence[str]) -> list[str]:
        kept: list[str] = []
        room = budget - frame
        for name in dict.fromkeys(names):
            if cost[name] <= room or not kept:
                kept.append(name)
                room -= cost[name]
        return kept

    offered = fitting([name for name in cost if cost[name] <= budget - frame])
    for needed in _needs(specs, window):
        offered = fitting([*(name for name in needed if name in cost), *offered])
    return [name for name in cost if name in offered]


def _needs(specs: Sequence[ToolSpec], window: Sequence[Entry]) -> Iterator[list[str]]:
    """For each message, the tools that it matches best or that it calls."""
    names = {spec.name: _terms(spec.name) for spec in specs}
    terms = {spec.name: names[spec.name] | _terms(spec.description) for spec in specs}
    holders = Counter(term for each in terms.values() for term in each)
    for entry in window:
        if entry.kind != "user":
            yield [str(call.args.get("name")) if call.name == LOADER else call.name for call in entry.calls]
            continue
        said = _terms(entry.text[:_MESSAGE_CHARS])
        scores = {
            name: math.fsum(
                math.log(len(specs) / holders[term]) * (_NAME_WEIGHT if term in names[name] else 1)
                for term in said & held
            )
            for name, held in terms.items()
        }
        ranked = sorted(scores, key=lambda name: -scores[name])[:_MATCHES_A_MESSAGE]
        yield [name for name in ranked if scores[name] > scores[ranked[0]] / 2]


@lru_cache(maxsize=2000)
def _terms(text: str) -> frozenset[str]:
    return frozenset(keywords(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", text)))
