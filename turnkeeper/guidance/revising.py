"""Changing one row of the last call. Asked for the whole table again, a small model disturbs the other rows."""

import json
from typing import Any

from turnkeeper.exchange import ToolCall
from turnkeeper.guidance import prompts, wording
from turnkeeper.guidance.asking import Asker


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
    """The only row whose first cell the message names or, failing that, the only one that it has a word of."""
    said = wording.stems(message) - wording.FILLER
    by_label = [place for place, row in enumerate(rows) if set() < wording.stems(row[0]) - wording.FILLER <= said]
    by_word = [place for place, row in enumerate(rows) if wording.stems(" ".join(row)) & said]
    meant = by_label or by_word
    return meant[0] if len(meant) == 1 else None


def _headers(args: dict[str, Any], width: int) -> list[str]:
    named = (value for value in args.values() if _is_texts(value) and len(set(value)) == len(value) == width)
    return next(named, [f"column {number + 1}" for number in range(width)])


def _rewrite(asker: Asker, headers: list[str], row: list[str]) -> list[str] | None:
    message = asker.conversation.message
    schema = {"type": "object", "properties": {name: {"type": "string"} for name in headers}, "required": headers}
    # A small model keeps a cell that it can see, so one that is to go is not shown.
    going = wording.stems(" ".join(wording.REPLACED.findall(message))) - wording.FILLER
    shown = {
        name: "?" if going and wording.stems(cell) == going else cell for name, cell in zip(headers, row, strict=True)
    }
    reply = asker.about("revise", prompts.revising(message, shown), schema=schema)
    try:
        cells = [json.loads(reply.text)[name] for name in headers]
    except (ValueError, LookupError, TypeError):
        return None
    if not _is_texts(cells) or "?" in set(cells) - set(row):
        return None
    added = wording.stems(" ".join(cells)) - wording.stems(" ".join(row))
    return cells if added & wording.stems(message) else None
