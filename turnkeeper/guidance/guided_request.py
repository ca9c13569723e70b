"""Guided requests: one shared start, with no tool roles, and an ending for each purpose."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import date
from typing import Any, NamedTuple

from turnkeeper.exchange import PromptMessage, RawReply, Request, ToolSpec
from turnkeeper.guidance import prompts
from turnkeeper.guidance.inputs import Round
from turnkeeper.memory.tokens import count_tokens


class Stamp(NamedTuple):
    day: date
    time: str
    zone: str


def stamp_of(round_: Round) -> Stamp | None:
    """The turn's latest: a result has one if it came on a later day than the message."""
    return read_stamp(next((entry.data["stamp"] for entry in reversed(round_.open_turn) if "stamp" in entry.data), ""))


def read_stamp(stamp: str) -> Stamp | None:
    parts = stamp.split(" ", 3)
    return Stamp(date.fromisoformat(parts[1]), parts[2], parts[3]) if len(parts) == 4 else None


class Refused(Exception):
    """The provider refused a request, which ends the round wherever it stands."""

    def __init__(self, reply: RawReply) -> None:
        self.reply = reply


def ask_guided(round_: Round, purpose: str, ending: str, *, show: bool = False, **options: Any) -> RawReply:
    """Ask about the open turn. `ending` follows its message and results, and `options` go into the `Request`."""

    def request(budget: int) -> Request:
        return Request(_messages(round_, budget, ending), **options)

    reply = round_.ask(request, purpose, show=show)
    if reply.finish_reason == "refusal":
        raise Refused(reply)
    return reply


def fixed_start(tools: Sequence[ToolSpec], now: Stamp | None) -> tuple[str, ...]:
    """What every request starts with, the part that changes least first."""
    parts = prompts.rules(tools), prompts.calendar(now.day, now.zone) if now else ""
    return tuple(piece for part in parts if part for piece in (part, "\n\n"))


def _messages(round_: Round, budget: int, ending: str) -> tuple[PromptMessage, ...]:
    stamp = stamp_of(round_)
    start = fixed_start(round_.offered.specs, stamp)
    usual = list(round_.prompt(budget - count_tokens("".join((*start, ending)))))
    own = usual.pop(0).pieces if usual[0].role == "system" else ()
    messages = [PromptMessage("system", (*start, *own))] if start or own else []
    *earlier, current = _turns(usual)
    for turn in earlier:
        answer = turn[-1] if turn[-1].role == "assistant" and not turn[-1].calls else PromptMessage("assistant", ("…",))
        messages += [_as_one_message(turn, stamp), replace(answer, reasoning="", echo=None)]
    return (*messages, _as_one_message(current, stamp, ending))


def _turns(messages: Sequence[PromptMessage]) -> list[list[PromptMessage]]:
    turns: list[list[PromptMessage]] = []
    for message in messages:
        if message.role == "user" or not turns:
            turns.append([])
        turns[-1].append(message)
    return turns


def _as_one_message(turn: Sequence[PromptMessage], now: Stamp | None, ending: str = "") -> PromptMessage:
    """The user's message with the turn's results. Shown its own calls, a small model makes them again."""
    calls = {call.id: call for message in turn for call in message.calls}
    *before, text = turn[0].pieces
    # Today's stamps are left out: a small model copies the time into any call that lacks one.
    if before and now and f" {now.day} " in str(before[-1]):
        before.pop()
    results = (message for message in turn if message.role == "tool")
    shown = (piece for result in results for piece in (prompts.result_heading(calls[result.call_id]), *result.pieces))
    images = tuple(image for message in turn for image in message.images)
    return PromptMessage("user", tuple(filter(None, (*before, text, *shown, ending))), images=images)
