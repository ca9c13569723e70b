"""Tools and shorthands for the tests of guidance."""

import json
import math
import re
from datetime import UTC, datetime

from turnkeeper import tool
from turnkeeper.exchange import RawReply, Token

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


def step(tool_name, **args):
    return {"name": tool_name, "parameters": args}


def plan(*steps, kind=""):
    kind = kind or ("request" if steps else "question")
    steps = steps or [{"name": "reply"}]
    return json.dumps({"intent": "speaks", "kind": kind, "steps": steps}, ensure_ascii=False)


def with_odds(text, **odds):
    """`text` with probabilities. A word named in `odds` gets that one, and the rest of it goes to `reply`."""

    def token(piece):
        chance = odds.get(piece, 1)
        rivals = (("reply", math.log(1 - chance)),) if chance < 1 else ()
        return Token(piece, math.log(chance), rivals)

    return RawReply(text, tokens=tuple(map(token, re.findall(r"\w+|\W", text))))


def meaning_more(text, chance=0.5):
    """A plan that ends where the model might have opened another step."""
    *tokens, bracket, brace = with_odds(text).tokens
    return RawReply(text, tokens=(*tokens, Token(bracket.text, 0, ((',{"', math.log(chance)),)), brace))


def question(text):
    return json.dumps({"question": text})


def ran(turn):
    return [(made.name, made.args) for made in turn.calls if made.status == "ok"]


def notes(turn):
    return " ".join(step.text for step in turn.steps if step.kind == "note")
