"""Read structured output: one JSON object of a given shape."""

import re
from typing import Any

from pydantic_core import from_json

from turnkeeper.exchange import RawReply, ToolSpec
from turnkeeper.repair.arguments import check
from turnkeeper.repair.feedback import outline
from turnkeeper.repair.literals import CUT_OFF, MALFORMED, Unreadable, read_value
from turnkeeper.repair.names import find_tool
from turnkeeper.repair.reading import Repair
from turnkeeper.repair.scan import scan

_START = re.compile(r"""(?:\[\s*+)?\{(?=\s*+(?:["'“}/]|\w++\s*+:|\Z))""")
_MAX_OBJECTS = 32


def read_object(reply: RawReply, spec: ToolSpec) -> tuple[dict[str, Any], tuple[Repair, ...], str]:
    """The object, the repairs made, and a fault that is empty if `spec.parameters` accepts it."""
    try:
        # Only a call's arguments pass through the client that parses strings.
        results = [check(given, spec, restore=bool(reply.calls)) for given in _candidates(reply, spec)]
    except Unreadable as error:
        return {}, (), _fault(error.problem, spec)
    if not results:
        return {}, (), _fault("it holds no JSON object", spec)
    valid = [result for result in results if not result.problem]
    if any(result.args != valid[0].args for result in valid):
        return {}, (), _fault("it holds several different objects", spec)
    best = valid[0] if valid else results[-1]
    return best.args, best.repairs, best.problem and _fault(best.problem, spec)


def _candidates(reply: RawReply, spec: ToolSpec) -> list[Any]:
    if reply.finish_reason == "length":
        raise Unreadable(CUT_OFF)
    if reply.calls:
        return [call.arguments for call in reply.calls[:_MAX_OBJECTS]]
    if reply.parse_error:
        raise Unreadable(MALFORMED)
    found = scan(reply.text, [spec])
    drafts = [draft for block in found.blocks for draft in block.drafts]
    if any(find_tool(draft.name, [spec]) for draft in drafts) and not reply.text.lstrip().startswith("{"):
        return [draft.args for draft in drafts[:_MAX_OBJECTS] if not draft.problem]
    # An object may look like a call, and must then still be read whole.
    text = found.text + "".join(reply.text.removeprefix("\ufeff")[b.start : b.end] for b in found.blocks)
    values: list[Any] = []
    at = 0
    while len(values) < _MAX_OBJECTS and (start := _START.search(text, at)):
        value, at = read_value(text, start.start())
        values.append(value)
    return values


def _fault(problem: str, spec: ToolSpec) -> str:
    shape = outline(spec)
    return f"Your reply could not be used: {problem}. Reply with only one JSON object of the form {shape}."


def wrapped_text(text: str, key: str) -> str:
    """The string in `{"key": "..."}`, as far as it has been written. Text that is no such object is itself."""
    try:
        written = from_json(text, allow_partial="trailing-strings") if text.lstrip().startswith("{") else None
    except ValueError:
        return text
    if written is None or written.keys() - {key}:
        return text if text.strip() else ""
    return str(written.get(key, ""))
