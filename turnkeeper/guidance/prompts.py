"""What a guided model is told.

Every request of a session starts alike and differs only in its last message, since a local server keeps one
prompt in its cache and each token outside it is waiting time.
"""

import json
import re
from collections.abc import Sequence
from datetime import date, timedelta
from typing import Any

from turnkeeper.exchange import ToolCall, ToolSpec
from turnkeeper.guidance import wording

# Asked for a call, a small model always makes one. These give it something harmless to choose.
WAYS_OUT = {
    "small_talk": "Respond to a greeting, thanks, a goodbye, or a personal remark.",
    "general_knowledge": "Answer a general question, give advice or write something, when no other tool fits.",
    "recall_conversation": "Answer a question about what was said earlier.",
}
_TOOLS = """You have access to the following tools:
<tools>{tools}</tools>

When asked for tool calls, output only this format:
<tool_call>[{{"name": "tool_name", "arguments": {{"argument": "value"}}}}]</tool_call>
Otherwise, talk with the user in plain words."""
_WEEKDAYS = ("Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday")
_CHINESE_WEEKDAYS = ("一", "二", "三", "四", "五", "六", "[日天]")
_NEAR_DAYS = {"tomorrow|明[天早晚]": 1, "day after tomorrow|后天": 2, "yesterday|昨天": -1}
_ARGUMENT_CHARS = 80
# Told the same in Chinese, a model trained on English replies, in Chinese, that it knows only English.
_IN_CHINESE = "\n\nRespond to this as the assistant, in Chinese."


def _json(value: Any) -> str:
    return json.dumps(value, ensure_ascii=False)


def ways_out(tools: Sequence[ToolSpec]) -> list[str]:
    return [name for name in WAYS_OUT if not any(name in tool.name for tool in tools)]


def tool_list(tools: Sequence[ToolSpec]) -> str:
    harmless = [ToolSpec(name, WAYS_OUT[name], {}) for name in ways_out(tools)]
    return _TOOLS.format(tools=_json([_listed(tool) for tool in (*tools, *harmless)])) if tools else ""


def _listed(tool: ToolSpec) -> dict[str, Any]:
    properties = tool.parameters.get("properties", {})
    listed = {"name": tool.name, "description": " ".join(tool.description.split()), "parameters": properties}
    if set(required := tool.parameters.get("required", [])) != set(properties):
        listed["required"] = required
    if "$defs" in tool.parameters:
        listed["$defs"] = tool.parameters["$defs"]
    return listed


def today_is(today: date, zone: str) -> str:
    return f"Today is {_WEEKDAYS[today.weekday()]} {today} ({zone})."


def dates_named(message: str, today: date) -> str:
    """Spell out the days that the message names, which a small model cannot count."""
    days = dict(_NEAR_DAYS)
    for number, name in enumerate(_WEEKDAYS):
        chinese = f"(周|星期|礼拜){_CHINESE_WEEKDAYS[number]}"
        days[f"(?<!last )(?<!next ){name}|(?<![上下]){chinese}"] = (number - today.weekday()) % 7
        days[f"下{chinese}"] = number - today.weekday() + 7
    found = [(re.search(pattern, message, re.IGNORECASE), ahead) for pattern, ahead in days.items()]
    return "".join(f"\n({named[0]} is {today + timedelta(ahead)})" for named, ahead in found if named)


def week_named(message: str) -> dict[str, str]:
    """For a message about a whole week, each day's name in its language, with a pattern that finds the day."""
    if not re.search(r"(this|next|the|my) week\b|weekly|[本这下一]周(?![一二三四五六日天末])", message, re.IGNORECASE):
        return {}
    chinese = wording.CHINESE.search(message)
    return {
        f"周{number.strip('[]')[0]}" if chinese else name: f"{name}|(周|星期){number}"
        for name, number in zip(_WEEKDAYS, _CHINESE_WEEKDAYS, strict=True)
    }


def result_heading(call: ToolCall) -> str:
    values = ", ".join(value if isinstance(value, str) else _json(value) for value in call.args.values())
    return f"\n{call.name}({values if len(values) <= _ARGUMENT_CHARS else '...'}) returned: "


def proposing(message: str, again: bool) -> tuple[str, ...]:
    opening = "\n\nOutput the next tool call" if again else "Output the tool calls"
    return (f'{opening} for this message: "', message, '"')


def filling(request: str, tool: ToolSpec, with_results: bool) -> tuple[str, ...]:
    opening = "\n\nUsing these facts, output" if with_results else "Output"
    return (f'{opening} the arguments of {tool.name} as JSON for this message: "', request, '"')


def scheduling(message: str) -> tuple[str, ...]:
    return ('\n\nOutput JSON with one short, useful activity for each day, for this message: "', message, '"')


def revising(message: str, row: dict[str, str]) -> tuple[str, ...]:
    return (f'Row: {_json(row)}\nChange: "', message, '"\nOutput the row after the change, as JSON.')


def checking(request: str, tool: ToolSpec, strict: bool) -> tuple[str, ...]:
    purpose = wording.purpose(tool)
    occasion = re.search(r"\basks to ([^.]+)", " ".join(tool.description.split()))
    if strict and occasion and wording.suits(request, tool):  # It has the user's word for the act.
        purpose = occasion[1]
    question = "Does this message ask you to" if strict else "Would it help to"
    return ('Message: "', request, f'"\n{question} {purpose}? Answer Yes or No.')


def translating(request: str) -> tuple[str, ...]:
    return ('Translate this message into English, as JSON: "', request, '"')


def answering(message: str, with_results: bool) -> str:
    """The end of a turn's message. It stays the same once the turn is history, and so stays cached."""
    if wording.CHINESE.search(message):
        return "\n\n请根据以上结果，用中文简短回答。" if with_results else _IN_CHINESE
    return "\n\nAnswer me in plain words, using the result." if with_results else ""


def insisting(message: str, with_results: bool) -> str:
    if wording.CHINESE.search(message):
        return "\n\n请用中文告诉我以上结果，包括其中的数字。" if with_results else "\n\n请简短回复。"
    if with_results:
        return "\n\nThis has been done. Tell me in a sentence what it returned, with the exact values."
    return "\n\nAnswer in plain words, from what you know and what was said above."


def introducing(message: str) -> str:
    if wording.CHINESE.search(message):
        return "\n\n请用一句简短的中文介绍这个表格。"
    return "\n\nIntroduce this table in a few words."


def asking_for(message: str, names: Sequence[str]) -> str:
    if wording.CHINESE.search(message):
        return f"\n\n我还没有提供 {'、'.join(names)}。请用中文问我一个简短的问题来获取它。"
    return f"\n\nI have not given the {' and '.join(names)} yet. Ask me for it, in one short question."


def plain_question(message: str, names: Sequence[str]) -> str:
    if wording.CHINESE.search(message):
        return f"请提供 {'、'.join(names)}，好吗？"
    return f"Could you tell me the {' and the '.join(names)}?"
