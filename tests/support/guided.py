"""Tools and shorthands for the tests of guidance."""

import json
import math
import re
from datetime import UTC, datetime

from turnkeeper import tool
from turnkeeper.exchange import RawCall, RawReply, Token

TUESDAY = datetime(2026, 3, 10, 9, 0, tzinfo=UTC)


@tool(idempotent=True)
def get_weather(city: str, days: int = 1) -> str:
    """Get the weather in a city."""
    return f"21 degrees in {city}"


@tool(idempotent=True)
def add(a: float, b: float) -> float:
    """Add two numbers."""
    return a + b


def wire(to: str, amount: float) -> str:
    """Send money."""
    return "Sent."


def kill(name: str, force: bool = False) -> str:
    """End a program."""
    return "Ended."


@tool(idempotent=True)
def grid(headers: list[str], rows: list[list[str]]) -> str:
    """Make a table."""
    return "\n".join(" | ".join(row) for row in (headers, *rows))


TOOLS = [get_weather, add, wire, kill, grid]


def needs(name, sure=1):
    """The answer to "Which tool does my message need?"."""
    return with_odds(json.dumps({"tool": name}), **{name: sure}) if sure < 1 else json.dumps({"tool": name})


NO_TOOL = needs("none")
CALL_BEGINS, PROSE_BEGINS = "", "It"
"""The first token of the model's own reply, which is asked for where a look-up is expected."""
YES, NO, NEITHER, GO, WAIT = (json.dumps({"answer": word}) for word in ("yes", "no", "neither", "go", "wait"))


def values(**args):
    return json.dumps(args, ensure_ascii=False)


def with_odds(text, **odds):
    """`text` with probabilities. A word that `odds` does not name is certain."""
    pieces = re.findall(r"\w+|\W", text)
    return RawReply(text, tokens=tuple(Token(piece, math.log(odds.get(piece, 1))) for piece in pieces))


def unsure(name, args, **odds):
    """A native call, with the probabilities of the tokens that it was written in."""
    written = with_odds(json.dumps({"name": name, "arguments": args}, ensure_ascii=False), **odds)
    return RawReply(calls=(RawCall(name, json.dumps(args), "call_1"),), tokens=written.tokens)


def question(text):
    return json.dumps({"question": text})


def ran(turn):
    return [(made.name, made.args) for made in turn.calls if made.status == "ok"]


def notes(turn):
    return " ".join(step.text for step in turn.steps if step.kind == "note")
