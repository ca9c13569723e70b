"""Having only a call's arguments written, held to the tool's schema."""

from typing import Any

from turnkeeper.exchange import ToolCall, ToolSpec
from turnkeeper.guidance import prompts
from turnkeeper.guidance.asking import Asker
from turnkeeper.repair import mend_arguments, read_object, read_reply


def valid_values(args: dict[str, Any], tool: ToolSpec) -> dict[str, Any]:
    """Those arguments of a faulty call that fit their parameters. They tell it from the calls beside it."""
    partial = ToolSpec(tool.name, tool.description, tool.parameters | {"required": []})
    valid: dict[str, Any] = {}
    for name in tool.parameters.get("properties", {}):
        if name in args:
            mended, _, fault = mend_arguments({name: args[name]}, partial)
            valid |= {} if fault else mended
    # Where each fits and the whole does not, nothing shows which to keep.
    return {} if mend_arguments(valid, partial)[2] else valid


def filled_call(asker: Asker, tool: ToolSpec, kept: dict[str, Any] | None = None) -> ToolCall | None:
    conversation, kept = asker.conversation, kept or {}
    if not tool.parameters.get("properties"):
        return ToolCall("", tool.name, {})
    question = prompts.filling(conversation.request_for(tool), tool, bool(conversation.steps))
    reply = asker.about("arguments", question, schema=_starting_with(kept, tool.parameters))
    whole = [made for made in read_reply(reply, [tool]).calls if made.name == tool.name]
    args, _, fault = (whole[0].args, (), whole[0].fault) if whole else read_object(reply, tool)
    if fault:
        asker.note(f"Dropped {tool.name}: {fault}")
        return None
    return ToolCall("", tool.name, args | kept)


def _starting_with(kept: dict[str, Any], schema: dict[str, Any]) -> dict[str, Any]:
    """The model has to write the kept values first, so the rest are those that go with them."""
    if not kept:
        return schema
    fixed = {name: {"const": value} for name, value in kept.items()}
    others = {name: part for name, part in schema["properties"].items() if name not in kept}
    return schema | {
        "properties": fixed | others,
        "required": list(dict.fromkeys([*kept, *schema.get("required", ())])),
    }
