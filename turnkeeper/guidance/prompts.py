"""What a guided model is told.

A local server keeps one prompt in its cache, and each token outside it is waiting time. So the requests of a round
differ only in a short ending.
"""

import re
from collections.abc import Sequence
from datetime import date, timedelta

from turnkeeper.common.text import clip, to_json
from turnkeeper.exchange import ToolCall, ToolSpec
from turnkeeper.guidance.schemas import signature

_DAYS_AHEAD = 7
_QUOTED_CHARS = 200
_SAMPLE_CHARS = 40

AGREES = "\n\nDid I just say yes to what you proposed, or no, or neither? Answer as JSON."
WHICH_CALL = '\n\nWhich tool do you call first? Answer as JSON: {"tool": its name}'


def tool_list(tools: Sequence[ToolSpec]) -> str:
    """For a model whose template has no place for tools."""
    return "\n".join(["You have these tools:", *(f"- {signature(tool)}" for tool in tools), "\n"])


def day_in(stamp: str) -> str:
    return " ".join(stamp.split()[:2])


def today(stamp: str) -> str:
    """A small model can look a day up, but not count to it."""
    day = date.fromisoformat(stamp.split()[1])
    week = (day + timedelta(ahead) for ahead in range(1, _DAYS_AHEAD + 1))
    return f"The next days are {', '.join(f'{each:%A} {each:%m-%d}' for each in week)}. Today, {day:%A}, is {day}.\n\n"


def own_instructions(system: str) -> str:
    """What follows the tools and the date in a guided request's system message."""
    return re.split(r"Today, \S+, is \d{4}-\d\d-\d\d(?: \(.*\))?\.\n\n", system, maxsplit=1)[-1]


def which_tool(clock: str, none: str, has_results: bool) -> str:
    return (
        f"\n\nWhich tool does my message {'still need' if has_results else 'need now'}? Answer as JSON: "
        f'{{"tool": its name, "{clock}" to read the time, or "{none}" if you can reply without one}}'
    )


def is_go_ahead(message: str) -> str:
    return f'\n\nIs "{clip(message, _QUOTED_CHARS)}" a go-ahead? Answer as JSON: {{"answer": "go" or "wait"}}'


def write_arguments(tool: ToolSpec, stamp: str, has_values: bool = False) -> str:
    """Unless the year stands close by, a small model writes the one that it was trained in."""
    year = stamp and f"The year is {stamp.split()[1][:4]}. "
    or_null = "" if has_values else ", and write null for any that was not given"
    return (
        f"\n\n{year}Write the arguments of {tool.name} as JSON on one line. "
        f"Copy each value from our conversation{or_null}."
    )


def ask_for(call: ToolCall, lacking: Sequence[str]) -> str:
    wanted = f"for the {' and the '.join(lacking)}".replace("_", " ") if lacking else "whether you should go ahead"
    return f"\n\nYou have not called {call.name} yet. Ask me {wanted}, in one short question."


def write_reply(message: str) -> str:
    """Instructed in English, a small model answers in English, unless it is pointed to the user's words."""
    return f'\n\nWrite your reply to me as JSON, in the same language as "{message[:_SAMPLE_CHARS]}"'


def for_the_user(call: ToolCall) -> str:
    """In no language, and in no form that repair reads as a call."""
    values = (f"{name}: {value if isinstance(value, str) else to_json(value)}" for name, value in call.args.items())
    return " · ".join([f"**{call.name}**", *values])
