"""What a message takes over from earlier turns. A small model garbles text that it has to type again."""

import re

from turnkeeper.exchange import ToolCall, ToolSpec
from turnkeeper.guidance import wording
from turnkeeper.guidance.asking import Asker

_POINTS_AT_TABLE = re.compile(r"\b(that|this|the) table\b|(这|那)[个张份]?表", re.IGNORECASE)
_LEADING = re.compile(r"^\W*((now|please|then|and|ok|okay|good|great|thanks)\W+)*", re.IGNORECASE)
_BODIES = ("body", "text", "content", "message")


def handed_on_call(asker: Asker) -> ToolCall | None:
    """For a bare order such as "Now send that email", that tool with the arguments of the last turn's one call."""
    conversation, message = asker.conversation, asker.conversation.message
    last = conversation.previous.steps
    if conversation.steps or len(last) != 1 or last[0].status != "ok" or not wording.POINTING.search(message):
        return None
    before, said = last[0].call, wording.words(_LEADING.sub("", message).lower())
    ordered = [
        tool
        for tool in asker.tools
        if (name := wording.name_words(tool.name)).split()[:1] == said[:1]
        and wording.stems(" ".join(said)) <= wording.stems(f"{name} it that the please now for me")
    ]
    if len(ordered) != 1 or ordered[0].name == before.name:
        return None
    parameters = ordered[0].parameters
    if not set() < set(parameters.get("required", ())) <= before.args.keys() <= parameters.get("properties", {}).keys():
        return None
    asker.note(f"Gave {ordered[0].name} the arguments of {before.name}.")
    return ToolCall("", ordered[0].name, before.args)


def tool_followed_up(asker: Asker) -> ToolSpec | None:
    """For a message such as "And Oslo?", which only gives a new name or number, the tool that was just read."""
    conversation, message = asker.conversation, asker.conversation.message
    used = {step.call.name for step in conversation.previous.steps if step.status == "ok" and step.call.args}
    if conversation.steps or len(used) != 1 or not wording.FOLLOW_UP.search(message):
        return None
    new = [word for word in wording.words(message) if not wording.stems(word) <= wording.FILLER]
    if not new or not all(word[0].isupper() or word.isdigit() for word in new):
        return None
    return next((tool for tool in asker.tools if tool.name in used and wording.reads(tool)), None)


def with_table(asker: Asker, call: ToolCall, tool: ToolSpec) -> ToolCall:
    """The call with the latest table as its body, if the message points at one that the body does not hold."""
    conversation = asker.conversation
    body = next((name for name in _BODIES if isinstance(call.args.get(name), str)), None)
    if not body or not _POINTS_AT_TABLE.search(conversation.message) or wording.mentions("table", tool):
        return call
    steps = [*(step for turn in conversation.earlier for step in turn.steps), *conversation.steps]
    tables = [step.result for step in steps if step.status == "ok" and wording.TABLE.fullmatch(step.result)]
    if not tables or tables[-1].strip() in call.args[body]:
        return call
    asker.note(f"Copied the table into the {body} of {call.name}.", args=call.args)
    return ToolCall(call.id, call.name, call.args | {body: tables[-1]})
