"""What a guided model is told.

A local server keeps one prompt in its cache, and each token outside it is waiting time. So the rules stand once, at
the start, and the requests of a session differ only in a short ending.
"""

import json
from collections.abc import Collection, Sequence
from datetime import date, timedelta

from turnkeeper.common.text import clip, to_json
from turnkeeper.exchange import ToolCall, ToolSpec
from turnkeeper.guidance.schemas import signature

_RULES = """Talk with the user in their language. Say that a thing is done only if a tool's result shows it.
When a message ends with (JSON), write instead what the user is doing in it, and your next steps. A step is a tool \
that the user wants used now, or else "{reply}". Use every value that the user has given so far, and write null for \
any other. Examples, with made-up tools:"""
_EXAMPLES: list[tuple[str, str, list[tuple[str, dict[str, object]]]]] = [
    ("Are gates 4 and 9 open?", "asks about two gates", [("gate", {"id": 4}), ("gate", {"id": 9})]),
    ("I ordered one yesterday.", "only makes a remark", []),
    ("帮我订披萨", "asks me to order, but not how many", [("order", {"item": "披萨", "count": None})]),
    ('(to my "Zwei Tee?") Ja. Was kostet das?', "agrees, and asks more", [("order", {"item": "Tee", "count": 2})]),
    ("Which was cheaper?", "asks about what I already know", []),
    ("先别订", "tells me not to", []),
    ("Perfect, that's all.", "ends the conversation", []),
]
_DAYS_AHEAD = 7
_ARGUMENT_CHARS = 200

PLAN = "\n(JSON)"
PLAN_AGAIN = "\n\nIs any step left for my message?\n(JSON)"
ANSWER_FROM_RESULTS = "\n\nNow answer my message from this, in its language."
NOTHING_DONE = "\n\n(Your last call failed and did not run. Say so, in my language.)"
YES = "Yes"
PLAIN_REPLY = '\n\nWrite your reply to me, in my language, as JSON: {"reply": "..."}'


def way_out(tools: Sequence[ToolSpec]) -> str:
    """The step that calls nothing. A small model takes it more readily than an empty list."""
    name = "reply"
    while any(tool.name == name for tool in tools):
        name += "_to_user"
    return name


def rules(tools: Sequence[ToolSpec]) -> str:
    lines = [_RULES.format(reply=way_out(tools))]
    for message, intent, calls in _EXAMPLES:
        steps = [{"name": name, "arguments": args} for name, args in calls] or [{"name": way_out(tools)}]
        lines.append(f"{message} {json.dumps({'user': intent, 'steps': steps}, ensure_ascii=False)}")
    return "\n".join([*lines, "", "Your tools:", *(f"- {signature(tool)}" for tool in tools)]) if tools else ""


def calendar(today: date, zone: str) -> str:
    """A small model can look a day up, but not count to it."""
    days = [f"{today + timedelta(ahead):%A %Y-%m-%d}" for ahead in range(_DAYS_AHEAD + 1)]
    return f"Today is {days[0]} ({zone}). Tomorrow is {days[1]}. Then come {', '.join(days[2:])}."


def result_heading(call: ToolCall) -> str:
    return f"\n\nYou called {shown(call)}. Result: "


def shown(call: ToolCall) -> str:
    values = ", ".join(f"{name}={to_json(value)}" for name, value in call.args.items())
    return f"{call.name}({clip(values, _ARGUMENT_CHARS)})"


def write_arguments(tool: ToolSpec) -> str:
    return f"\n\nWrite the arguments of {tool.name} as JSON, with null for a value that I have not given."


def check(call: ToolCall) -> str:
    return f"\n\nHave I asked for or agreed to {shown(call)} now, with these values? Answer {YES} or No."


def check_twice(call: ToolCall) -> str:
    return f"\n\nHave I asked for {shown(call)} more than once in this message? Answer {YES} or No."


def not_done(names: Sequence[str]) -> str:
    return f"\n\nYou have not called {' or '.join(dict.fromkeys(names))}, so that is not done."


def ask_for(call: ToolCall, names: Sequence[str]) -> str:
    wanted = f"the {' and the '.join(names)}".replace("_", " ") if names else f"my consent to {shown(call)}"
    return f'\n\nFirst you need {wanted}. Ask me for it, in the language of my message: {{"your_question": "..."}}'


def write_again(call: ToolCall, names: Collection[str]) -> str:
    return f"\n\nWrite the arguments of {shown(call)} as JSON, without {' or '.join(names)}."
