"""Tools and shorthands for the tests of guidance."""

import json
from datetime import UTC, datetime

TUESDAY = datetime(2026, 3, 10, 9, 0, tzinfo=UTC)
WAY_OUT = "<tool_call>"


def get_weather(city: str) -> str:
    """Get the weather in a city."""
    return f"21 degrees in {city}"


def lookup_order(order_id: str) -> dict:
    """Look up an order."""
    return {"status": "shipped", "city": "Leeds"}


def book_table(date: str, guests: int, phone: str = "") -> str:
    """Book a table."""
    return "Booked."


def send_email(to: str, body: str) -> str:
    """Send an email."""
    return "Sent."


def get_agenda() -> str:
    """Read the user's agenda. Use it before planning."""
    return "Meeting on Wednesday"


def render_grid(headers: list[str], rows: list[list[str]]) -> str:
    """Make a grid. Use it to show a plan."""
    return "\n".join(f"| {' | '.join(row)} |" for row in (headers, ["---"] * len(headers), *rows))


TOOLS = [get_weather, lookup_order, book_table, send_email, get_agenda, render_grid]


def proposal(name, **args):
    return "<tool_call>" + json.dumps([{"name": name, "arguments": args}], ensure_ascii=False)


def ran(turn):
    return [(made.name, made.args) for made in turn.calls if made.status == "ok"]


def notes(turn):
    return " ".join(step.text for step in turn.steps if step.kind == "note")
