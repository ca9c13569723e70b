"""The calls that a model proposes, and how sure it was of each part."""

import json
import math
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from itertools import accumulate, takewhile
from typing import Any

from turnkeeper.exchange import RawReply, Token, ToolCall, ToolSpec
from turnkeeper.guidance import schemas

Span = tuple[int, int]
UNREADABLE = (ValueError, LookupError, TypeError, AttributeError, RecursionError)
_BETWEEN = re.compile(r"[\s,:]*+")


@dataclass(frozen=True)
class Proposal:
    call: ToolCall
    chance: float | None = None
    """The probability of the tool's name. None, like `certainty`, where the server gives no probabilities."""
    certainty: float | None = None
    """That probability against the probability of replying instead."""
    values: dict[str, float] = field(default_factory=dict)
    """The probability of each argument's value."""


@dataclass(frozen=True)
class Plan:
    proposals: list[Proposal]
    """The calls before the first way out."""
    kind: str = ""
    """What the model took the user's message for: one of `schemas.KINDS`."""
    wants_time: bool = False
    goes_on: float = 0
    """The probability that the model meant to open another step where its last call ended the plan."""

    @property
    def asks_to_act(self) -> bool:
        return self.kind in ("request", "detail", "yes")

    def extends(self, other: "Plan") -> bool:
        """It has the other's calls, and then new ones. Made to write a step, a model may only repeat itself."""
        old, new = ([proposal.call for proposal in plan.proposals] for plan in (other, self))
        added = new[len(old) :]
        return new[: len(old)] == old and bool(added) and not any(call in old for call in added)


def first_reply(tools: Sequence[ToolSpec]) -> tuple[str, ...]:
    """Once a plan's steps begin so, the rest is not worth waiting for."""
    return tuple(f'[{{"name":{space}"{schemas.ways_out(tools)[0]}"' for space in ("", " "))


def read_plan(reply: RawReply, tools: Sequence[ToolSpec]) -> Plan | None:
    """None if the reply is no plan: it was cut off, or the server ignores schemas."""
    (way_out, clock), specs = schemas.ways_out(tools), {tool.name: tool for tool in tools}
    try:
        stopped = reply.finish_reason != "length" and reply.text.rstrip().endswith('"steps":')
        written = first_object(reply.text + "[]}" * stopped)
        steps = list(takewhile(lambda step: step["name"] not in (way_out, clock), written["steps"]))
        values = [step.get("parameters", step.get("arguments")) for step in steps]  # Unconstrained, it may use either.
        calls = [ToolCall("", s["name"], given(specs[s["name"]], own)) for s, own in zip(steps, values, strict=True)]
        wants_time = [step["name"] for step in written["steps"][:1]] == [clock]
    except UNREADABLE:
        return None
    try:
        odds = _Odds(reply.tokens)
        spans = odds.steps()
        proposals = [odds.of(call, step, way_out) for call, step in zip(calls, spans[: len(calls)], strict=True)]
        goes_on = odds.of_another(spans[-1]) if len(spans) == len(calls) > 0 else 0
    except UNREADABLE:
        proposals, goes_on = [Proposal(call) for call in calls], 0
    return Plan(proposals, str(written.get("kind")), wants_time, goes_on)


def first_object(text: str) -> Any:
    """A server that does not enforce the schema may let a code fence stand around it."""
    return json.JSONDecoder().raw_decode(text, text.index("{"))[0]


def given(tool: ToolSpec, written: dict[str, Any]) -> dict[str, Any]:
    """Null is how the model says that it has no value, unless the parameter takes null."""
    return {name: value for name, value in written.items() if value is not None or schemas.takes_null(tool, name)}


class _Odds:
    """Finds the tokens of each part of a plan. It parses their own text, in which a split character is garbled."""

    def __init__(self, tokens: Sequence[Token]) -> None:
        self._text = "".join(token.text for token in tokens)
        ends = list(accumulate(len(token.text) for token in tokens))
        self._tokens = list(zip([0, *ends], ends, tokens, strict=False))

    def steps(self) -> list[Span]:
        return list(self._items(self._members(self._text.index("{"))["steps"][0]))

    def of(self, call: ToolCall, step: Span, way_out: str) -> Proposal:
        members = self._members(step[0])
        first = self._within(members["name"][0] + 1, members["name"][1])[0]
        # A model that begins "order" has chosen `lookup_order` as surely as one that begins "lookup".
        tool = math.exp(first.logprob) + _rival(first, *call.name.split("_")[1:])
        nothing = _rival(first, way_out)
        spans = self._members([*members.values()][-1][0])
        values = {name: self._probability(*span) for name, span in spans.items()}
        return Proposal(call, tool, tool / (tool + nothing) if nothing else 1.0, values)

    def of_another(self, step: Span) -> float:
        closing = self._within([*self._members(step[0]).values()][-1][1] - 1, len(self._text))
        return max(sum(math.exp(odds) for text, odds in token.alternatives if "{" in text) for token in closing)

    def _probability(self, start: int, end: int) -> float:
        """Only of the value's own text: a quote or a space that the schema forced says nothing about it."""
        quoted = self._text[start] == '"'
        content = self._within(start + quoted, end - quoted)
        return (1 - _rival(self._within(start - 1, end)[0], "null")) * math.exp(sum(t.logprob for t in content))

    def _within(self, start: int, end: int) -> list[Token]:
        return [token for begins, ends, token in self._tokens if begins < end and ends > start]

    def _members(self, start: int) -> dict[str, Span]:
        items = list(self._items(start))
        return {self._text[a + 1 : b - 1]: value for (a, b), value in zip(items[::2], items[1::2], strict=True)}

    def _items(self, start: int) -> Iterator[Span]:
        """What stands directly inside the array or object at `start`."""
        end = start + 1
        while (gap := _BETWEEN.match(self._text, end)) and self._text[gap.end()] not in "]}":
            end = json.JSONDecoder().raw_decode(self._text, gap.end())[1]
            yield gap.end(), end


def _rival(token: Token, *words: str) -> float:
    """The probability that the model would have begun one of `words` in this token's place."""
    others = ((text.strip(' "'), logprob) for text, logprob in token.alternatives if text != token.text)
    return min(sum(math.exp(odds) for text, odds in others if text and any(w.startswith(text) for w in words)), 1)
