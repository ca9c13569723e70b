"""Regenerate a call's arguments under its JSON Schema."""

from collections.abc import Collection

from turnkeeper.common.text import to_json
from turnkeeper.exchange import RawCall, RawReply, Request, ToolCall, ToolSpec
from turnkeeper.guidance import prompts, schemas
from turnkeeper.guidance.guided_request import ask_guided
from turnkeeper.guidance.inputs import Round
from turnkeeper.guidance.plan import UNREADABLE, first_object, given
from turnkeeper.repair import new_call_id


def retry_arguments(round_: Round) -> RawReply | None:
    """For a capable model whose last two calls of one tool were invalid, so that feedback did not help."""
    results = [entry.data for entry in round_.open_turn if entry.kind == "tool"]
    rounds = [entry.calls for entry in round_.open_turn if entry.calls]
    if len(rounds) < 2 or len(rounds[-1]) != 1 or not (tool := round_.toolset.tools.get(rounds[-1][0].name)):
        return None
    slips = [result for result in results if result["name"] == tool.name and result["status"] == "invalid"]
    if len(slips) != 2 or results[-1] is not slips[-1] or round_.feedback:
        return None
    ending, schema = prompts.write_arguments(tool.spec).strip(), schemas.arguments_schema(tool.spec)
    reply = round_.ask(lambda budget: Request(round_.prompt(budget, ending), schema=schema, copies=True), "arguments")
    call = _read(reply, tool.spec)
    return as_reply([call]) if call else None


def rewrite_without(round_: Round, call: ToolCall, names: Collection[str]) -> ToolCall | None:
    """The call as the model writes it when it may not use these optional parameters. None if other values change."""
    tool = round_.toolset.tools[call.name].spec
    ending = prompts.write_again(call, names)
    again = _read(
        ask_guided(round_, "arguments", ending, schema=schemas.arguments_schema(tool, names), copies=True), tool
    )
    return again if again and all(call.args.get(name) == value for name, value in again.args.items()) else None


def as_reply(calls: list[ToolCall]) -> RawReply:
    return RawReply(calls=tuple(RawCall(call.name, to_json(call.args), new_call_id()) for call in calls))


def _read(reply: RawReply, tool: ToolSpec) -> ToolCall | None:
    """None unless it has every required value."""
    try:
        args = given(tool, first_object(reply.text))
    except UNREADABLE:
        return None
    return ToolCall("", tool.name, args) if args.keys() >= set(schemas.required(tool)) else None
