"""Have a call's arguments written under its JSON Schema."""

import json
from collections.abc import Sequence

from turnkeeper.common.text import to_json
from turnkeeper.exchange import RawCall, RawReply, Request, ToolCall, ToolSpec
from turnkeeper.guidance import prompts, schemas
from turnkeeper.guidance.guided_request import ask_guided
from turnkeeper.guidance.inputs import Round
from turnkeeper.guidance.values import without_guesses
from turnkeeper.repair import mend_arguments, new_call_id

_SURE_OF_A_VALUE = 0.8


def write_call(round_: Round, name: str, first: ToolCall | None = None, has_values: bool = False) -> ToolCall | None:
    """The call may lack required values. None if the reply is unreadable.

    A schema draws values out of a model that has none, so it has to be surer of them than in a call of its own, unless
    its `first` call had the same. If it `has_values`, as when the server swallowed its call, none that is required
    may be null.
    """
    tool = round_.toolset.tools[name].spec
    if not schemas.parameters(tool) and not tool.parameters.get("additionalProperties"):
        return ToolCall("", name, {})
    ending, schema = prompts.write_arguments(tool, round_.stamp, has_values), schemas.arguments_schema(tool, has_values)
    reply = ask_guided(round_, "arguments", ending, schema=schema, logprobs=True, copies=True)
    if (call := _read(reply, tool)) is None:
        return None
    repeated = [name for name, value in call.args.items() if first and first.args.get(name) == value]
    return without_guesses(round_, call, reply.tokens, _SURE_OF_A_VALUE, trusted=repeated)


def retry_arguments(round_: Round) -> RawReply | None:
    """For a capable model whose last two calls of one tool were invalid, so that feedback did not help."""
    results = [entry.data for entry in round_.open_turn if entry.kind == "tool"]
    rounds = [entry.calls for entry in round_.open_turn if entry.calls]
    if len(rounds) < 2 or len(rounds[-1]) != 1 or not (tool := round_.toolset.tools.get(rounds[-1][0].name)):
        return None
    slips = [result for result in results if result["name"] == tool.name and result["status"] == "invalid"]
    if len(slips) != 2 or results[-1] is not slips[-1] or round_.feedback:
        return None
    ending, schema = prompts.write_arguments(tool.spec, round_.stamp).strip(), schemas.arguments_schema(tool.spec)
    reply = round_.ask(lambda budget: Request(round_.prompt(budget, ending), schema=schema, copies=True), "arguments")
    call = _read(reply, tool.spec)
    return as_reply([call]) if call and call.args.keys() >= set(schemas.required(tool.spec)) else None


def as_reply(calls: Sequence[ToolCall]) -> RawReply:
    return RawReply(calls=tuple(RawCall(call.name, to_json(call.args), new_call_id()) for call in calls))


def _read(reply: RawReply, tool: ToolSpec) -> ToolCall | None:
    """A server that does not enforce the schema may let a code fence stand around the object, or send a call."""
    text = next((call.arguments for call in reply.calls if call.name == tool.name), reply.text)
    try:
        written = json.JSONDecoder().raw_decode(text, text.index("{"))[0]
    except (ValueError, RecursionError):
        return None
    # Null is how the model says that it has no value, and a small one puts it in quotes.
    given = {k: v for k, v in written.items() if v != "null" and (v is not None or schemas.takes_null(tool, k))}
    return ToolCall("", tool.name, mend_arguments(given, tool)[0])
