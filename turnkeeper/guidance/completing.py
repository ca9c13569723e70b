"""What the message spells out and the proposal left out. A small model writes the least call that is valid."""

import re
from typing import Any

from turnkeeper.common.text import to_json
from turnkeeper.exchange import ToolCall, ToolSpec
from turnkeeper.guidance import wording
from turnkeeper.guidance.asking import Asker

_NEGATION = re.compile(
    r"\b(no(?!\.? ?\d)|not|non|never|neither|without|exclud\w+|except|skip\w*|omit\w*|ignor\w+|less|off"
    r"|disabl\w+|false|instead|rather|other than|leav\w+)\b|n['’]t\b|[不别没无非]|除了",
    re.IGNORECASE,
)
_SWITCH_WORDS = wording.FILLER | wording.stems("include allow enable")
_NAME = r"[A-Z][\w-]+(?: [A-Z][\w-]+){0,3}"
_MORE_NAMES = re.compile(rf"(?:, {_NAME}){{0,6}},? and {_NAME}(?=[,.?!;]|$| (?:for|from|in|on|at|to\w*|now|right)\b)")


def completed(asker: Asker, calls: list[ToolCall]) -> list[ToolCall]:
    """Only for tools that change nothing, and messages that rule nothing out."""
    message = asker.conversation.message
    if _NEGATION.search(message):
        return calls
    for tool in asker.tools:
        own = [call for call in calls if call.name == tool.name]
        if not own or wording.changes(tool):
            continue
        if options := _options_named(message, tool, calls):
            asker.note(f"Gave {tool.name} the options that the message names.", args=options)
            calls = [ToolCall(c.id, c.name, c.args | options) if c.name == tool.name else c for c in calls]
        if len(calls) == 1 and (others := _for_other_names(message, calls[0])):
            asker.note(f"Called {tool.name} for each name that the message lists.")
            return calls + others
    return calls


def _options_named(message: str, tool: ToolSpec, calls: list[ToolCall]) -> dict[str, Any]:
    """The switches and choices that no call sets, where words of the message have no other use than to name them."""
    given = {name for call in calls if call.name == tool.name for name in call.args}
    used = wording.stems(" ".join(f"{wording.name_words(c.name)} {to_json(list(c.args.values()))}" for c in calls))
    said = wording.stems(message)
    options: dict[str, Any] = {}
    for name, schema in tool.parameters.get("properties", {}).items():
        if name in given or not isinstance(schema, dict):
            continue
        forms = [form for form in (schema, *schema.get("anyOf", ())) if isinstance(form, dict)]
        choices: dict[str | bool, set[str]] = {
            choice: wording.stems(choice) - wording.FILLER
            for form in forms
            for choice in form.get("enum", ())
            if isinstance(choice, str)
        }
        if any(form.get("type") == "boolean" for form in forms):
            choices = {True: wording.stems(wording.name_words(name)) - _SWITCH_WORDS}
        named = [choice for choice, words in choices.items() if words and words <= said]
        if len(named) == 1 and choices[named[0]] - used and named[0] != schema.get("default"):
            options[name] = named[0]
    return options


def _for_other_names(message: str, call: ToolCall) -> list[ToolCall]:
    """After a call for Paris alone, those for the rest of "Paris, Rome and Oslo"."""
    values = to_json(list(call.args.values()))
    for parameter, value in call.args.items():
        if not isinstance(value, str) or not re.fullmatch(_NAME, value) or value not in message:
            continue
        listed = _MORE_NAMES.match(message.partition(value)[2])
        names = re.findall(_NAME, listed[0]) if listed else []
        if names and not any(name in values for name in names):
            return [ToolCall("", call.name, call.args | {parameter: name}) for name in names]
    return []
