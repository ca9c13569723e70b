"""What a guided model is told.

A local server keeps one prompt in its cache, and each token outside it is waiting time. So the rules stand once, at
the start, and the requests of a session differ only in a short ending.
"""

import re
from collections.abc import Collection, Mapping, Sequence
from datetime import date, timedelta

from turnkeeper.common.text import clip, to_json
from turnkeeper.exchange import ToolCall, ToolSpec
from turnkeeper.guidance.schemas import KINDS, signature, ways_out

_RULES = f"""Only when a message ends with <plan/>, write what the user is doing in it, its kind \
({"|".join(KINDS)}), and your next steps. \
Copy every value that the user has given so far, and write null for any other.
Made-up examples, which are no part of the conversation:"""
_HONESTY = "Never say that you do or did a thing unless a tool's result shows it."
# Far from any real tool: a small model favours a tool whose name begins like one in an example.
_KILNS = [("kiln_state", {"id": 4}), ("kiln_state", {"id": 9})]
_FOR_WANG = [("yarn_shop", {"for": "老王", "count": None})]
_RED = [("yarn_shop", {"for": "Ute", "count": 2, "colour": "red"})]
_FOR_JAN = [("yarn_shop", {"for": "Jan", "count": 3})]
_EXAMPLES: list[tuple[str, str, str, Sequence[tuple[str, Mapping[str, object]]]]] = [
    ("Are kilns 4 and 9 hot?", "asks about two kilns", "question", _KILNS),
    ("Mum knitted two last week.", "shares news", "chat", []),
    ("给老王织围巾", "wants scarves for 老王", "request", _FOR_WANG),
    ('(after "Red scarves for Ute" and my "How many?") Two.', "gives the count", "detail", _RED),
    ('(after my "Drei Schals für Jan?") Ja. Was kostet das?', "confirms what I proposed", "yes", _FOR_JAN),
    ("Jan and Eva came by. Jan was cold, so he gets three.", "tells me to knit for Jan", "request", _FOR_JAN),
    ("Who invented the loom?", "asks for general knowledge", "question", []),
    ("¿Cuál dijiste que era?", "asks what I already know", "question", []),
    ("Great, thank you.", "thanks me", "thanks", []),
    ("先别织", "forbids it", "refusal", []),
]
_PLAN = " <plan/>"
_DAYS_AHEAD = 7
_QUOTED_CHARS = 200
_SAMPLE_CHARS = 40

CALL_FAILED = "\n\nYour last call failed and did not run. Say so."
NOTHING_RAN = "\n\nYou are using no tool now, so do not say that you will do or have just done anything."
ANSWER = "\n\nWrite your reply to me as JSON, in the language that I wrote in."
ASK_TO_GO_AHEAD = "\n\nYou have done nothing about this yet. Ask me whether you should go ahead."
CONFIRMS = "\n\nDoes my message begin by confirming that your last message is correct?"
CONFIRMED = "\n(I have confirmed. First do what you proposed, if you proposed an action.)"
MORE_CALLS = "\n\nDoes my message need another tool call?"
YES_OR_NO = " Answer Yes or No."


def rules(tools: Sequence[ToolSpec]) -> str:
    reply, clock = ways_out(tools)
    lines = [_RULES]
    for message, intent, kind, calls in _EXAMPLES:
        steps = [{"name": name, "parameters": args} for name, args in calls] or [{"name": reply}]
        plan = {"intent": intent, "kind": kind, "steps": steps}
        lines.append(f"{message}{_PLAN}\n{to_json(plan)}")
    lines += ["", "Your tools:", *(f"- {signature(tool)}" for tool in tools), f"- {clock}: Read the time of day."]
    lines.append(f"- {reply}: Chat, answer from what you know, or ask. Use it whenever no tool above is wanted now.")
    return "\n".join([*lines, "", _HONESTY]) if tools else ""


def plan_for(waiting: Sequence[str], has_results: bool) -> str:
    """It does not list the tools again: a small model would call each in turn."""
    waits = f"\n(You were waiting to call {' and '.join(waiting)}.)" if waiting else ""
    return ("\n\nIs any step left for my message?" if has_results else "") + waits + _PLAN


def calendar(today: date, zone: str) -> str:
    """A small model can look a day up, but not count to it."""
    tomorrow, *later = (today + timedelta(ahead) for ahead in range(1, _DAYS_AHEAD + 1))
    week = " ".join(f"Next {day:%A} is {day}." for day in later)
    return f"{week} Tomorrow, {tomorrow:%A}, is {tomorrow}. Today, {today:%A}, is {today} ({zone})."


def own_instructions(system: str) -> str:
    """What follows the rules and the calendar in a guided request's system message."""
    return re.split(r"Today, \S+, is \d{4}-\d\d-\d\d \(.*\)\.\n\n", system, maxsplit=1)[-1]


def time_is(time: str) -> str:
    return f"\n\nThe clock says {time}."


def answer_from_results(message: str) -> str:
    """The message is said again, or the reply would be in the language of the results."""
    asked = f"The user asked: {message[:_QUOTED_CHARS]}"
    return f"\n\n{asked}\nWrite the assistant's answer with the result, in that language, as JSON."


def answer_after_edits(edited: Sequence[ToolCall]) -> str:
    """The message is not said again, or the reply would report the values in it."""
    ran = " and ".join(map(shown, edited))
    return f"\n\nThe values in my message were corrected. Tell me the outcome of what really ran, {ran}.{ANSWER}"


def result_heading(call: ToolCall) -> str:
    return f"\n\nYou called {shown(call)}. Result: "


def shown(call: ToolCall) -> str:
    values = ", ".join(f"{name}={to_json(value)}" for name, value in call.args.items())
    return f"{call.name}({clip(values, _QUOTED_CHARS)})"


def write_arguments(tool: ToolSpec) -> str:
    return f"\n\nWrite the arguments of {tool.name} as JSON, with null for a value that I have not given."


def check(call: ToolCall) -> str:
    return f"\n\nHave I asked for or agreed to {shown(call)} now, with these values?"


def check_again(call: ToolCall) -> str:
    return f"\n\nYou already did {shown(call)}. Does my last message ask you to do it a second time?"


def check_further(call: ToolCall) -> str:
    return f"\n\nYou have just used {call.name}. Does my message ask for a further call, {shown(call)}?"


def check_twice(call: ToolCall) -> str:
    return f"\n\nHave I asked for {shown(call)} more than once in this message?"


def check_claim(reply: str) -> str:
    return f'\n\nText: "{reply}"\nDoes this text say that a task has been done or will be done?'


def untrue(reply: str) -> str:
    return f'\n\nNo tool has run, so "{reply}" is not true of you. If I asked for an action, say that it is not done.'


def not_done(names: Sequence[str]) -> str:
    return f"\n\nYou have not called {' or '.join(dict.fromkeys(names))}, so that is not done." if names else ""


def ask_for(call: ToolCall, names: Sequence[str]) -> str:
    wanted = f"for the {' and the '.join(names)}".replace("_", " ") if names else f"whether I want {shown(call)}"
    return f"\n\nBefore you use {call.name}, ask me {wanted}."


def as_json_like(message: str) -> str:
    return f' Write it as JSON, in the same language as "{message[:_SAMPLE_CHARS]}"'


def write_again(call: ToolCall, names: Collection[str]) -> str:
    return f"\n\nWrite the arguments of {shown(call)} as JSON, without {' or '.join(names)}."
