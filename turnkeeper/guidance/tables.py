"""Tables, a row at a time. Asked for a whole table, a small model misplaces cells and disturbs other rows."""

import json
import re
from typing import Any

from turnkeeper.exchange import ToolCall, ToolSpec
from turnkeeper.guidance import prompts, wording
from turnkeeper.guidance.asking import Asker

_WORKING_DAYS = 5
_FACT_CHARS = 80


def week_call(asker: Asker, tool: ToolSpec) -> ToolCall | None:
    """For a message about a week and a tool that takes headers and rows, a call with a row for each day.

    A line of this turn's results that names a day is that day's entry, and the model fills the other days.
    """
    message, steps = asker.conversation.message, asker.conversation.steps
    week, properties = prompts.week_named(message), tool.parameters.get("properties", {})
    by_depth = {_depth(properties.get(name)): name for name in tool.parameters.get("required", ())}
    if not week or by_depth.keys() != {1, 2} or len(tool.parameters["required"]) != 2:
        return None
    lines = [line.strip("- ") for step in steps if step.status == "ok" for line in step.result.splitlines()]
    known = {
        day: "; ".join(line for line in lines if len(line) <= _FACT_CHARS and re.search(pattern, line, re.I))
        for day, pattern in week.items()
    }
    days = [day for number, day in enumerate(week) if number < _WORKING_DAYS or known[day]]
    written = _cells(asker, "schedule", prompts.scheduling(message), days)
    if written is None:
        return None
    rows = [[day, known[day] or entry] for day, entry in zip(days, written, strict=True)]
    headers = ["日期", "安排"] if wording.CHINESE.search(message) else ["Day", "Plan"]
    return ToolCall("", tool.name, {by_depth[1]: headers, by_depth[2]: rows})


def _depth(schema: Any) -> int:
    """How many arrays deep its strings lie."""
    return 1 + _depth(schema.get("items")) if isinstance(schema, dict) and schema.get("type") == "array" else 0


def revised_call(asker: Asker) -> ToolCall | None:
    """The last turn's call with one row rewritten, if the message asks for a change that singles out a row."""
    conversation = asker.conversation
    message = conversation.message
    if conversation.steps or not wording.REPLACING.search(message) or wording.is_inquiry(message):
        return None
    harmless = {tool.name for tool in asker.tools if not wording.changes(tool)}
    for step in reversed(conversation.previous.steps):
        if step.status != "ok" or step.call.name not in harmless:
            continue
        args = step.call.args
        for name, rows in args.items():
            if _is_grid(rows) and (place := _row_meant(rows, message)) is not None:
                row = _rewrite(asker, _headers(args, len(rows[place])), rows[place])
                changed = [*rows[:place], row, *rows[place + 1 :]]
                return ToolCall("", step.call.name, args | {name: changed}) if row else None
    return None


def _is_texts(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(cell, str) for cell in value)


def _is_grid(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(map(_is_texts, value))


def _row_meant(rows: list[list[str]], message: str) -> int | None:
    """The only row that the message names by position, else by its first cell, else by any word in it."""
    said = wording.stems(message) - wording.FILLER
    by_label = [place for place, row in enumerate(rows) if set() < wording.stems(row[0]) - wording.FILLER <= said]
    by_word = [place for place, row in enumerate(rows) if wording.stems(" ".join(row)) & said]
    meant = wording.rows_counted(message, len(rows)) or by_label or by_word
    return meant[0] if len(meant) == 1 else None


def _headers(args: dict[str, Any], width: int) -> list[str]:
    named = (value for value in args.values() if _is_texts(value) and len(set(value)) == len(value) == width)
    return next(named, [f"column {number + 1}" for number in range(width)])


def _rewrite(asker: Asker, headers: list[str], row: list[str]) -> list[str] | None:
    message = asker.conversation.message
    said = wording.stems(message) - wording.FILLER
    label = wording.stems(row[0])
    named = [place for place, cell in enumerate(row) if wording.stems(cell) & said - label]
    if len(named) == 1 and (found := wording.REPLACEMENT.search(message[-200:])):
        entry = found[1] or found[2]
        return [entry[0].upper() + entry[1:] if place in named else cell for place, cell in enumerate(row)]
    going = wording.stems(" ".join(wording.REPLACED.findall(message))) - wording.FILLER
    # A small model tends to keep a cell that it can see, so the second try hides those that may have to go.
    hidden = {
        place
        for place, cell in enumerate(row)
        if wording.stems(cell) == going or (place and wording.stems(cell) & said)
    }
    for hiding in (set(), hidden or set(range(1, len(row)))):
        shown = {name: "?" if place in hiding else row[place] for place, name in enumerate(headers)}
        cells = _cells(asker, "revise", prompts.revising(message, shown), headers)
        if cells is None:
            return None
        added = wording.stems(" ".join(cells)) - wording.stems(" ".join(row))
        kept = any(going and wording.stems(cell) == going for cell in cells)
        echoed = any(wording.stems(message) <= wording.stems(cell) for cell in cells)
        if added & said and not kept and not echoed:
            return cells
    return None


def _cells(asker: Asker, purpose: str, question: tuple[str, ...], names: list[str]) -> list[str] | None:
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in names}, "required": names}
    reply = asker.about(purpose, question, schema=schema)
    try:
        written = json.loads(reply.text)
        cells = [written[name] for name in names]
    except (ValueError, LookupError, TypeError):
        return None
    return cells if _is_texts(cells) else None
