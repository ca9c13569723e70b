"""Tell the JSON values that stand for calls from those that are data."""

import re
from collections.abc import Sequence
from typing import Any

from turnkeeper.exchange import ToolSpec
from turnkeeper.repair.arguments import ARGUMENT_KEYS, LABEL_KEYS, NAME_KEYS
from turnkeeper.repair.literals import MALFORMED
from turnkeeper.repair.names import find_tool
from turnkeeper.repair.reading import Draft
from turnkeeper.repair.schema import schema_of

Tools = Sequence[ToolSpec]

NAME = r"[^\W\d][\w.:/-]{0,127}+"
HOLDER_KEYS = ("tool_calls", "tool_call", "function_call", "function", "tool_uses", "tool_use", "calls")
VERB = re.compile(
    r"(?:\w+\.)*(?:get|set|list|find|search|web|fetch|look|check|send|create|add|update|delete|remove|cancel"
    r"|book|convert|calculate|translate|render|read|write|save|open|play|run|query)(?:up)?(?:_|[A-Z])"
)


def json_drafts(value: Any, tools: Tools, marked: bool) -> tuple[Draft, ...]:
    """The calls that a JSON value stands for. Without markup, anything unusual makes it data."""
    if isinstance(value, list):
        groups = [json_drafts(item, tools, marked) for item in value]
        if marked:
            return tuple(draft for group in groups for draft in group or (Draft("", problem=MALFORMED),))
        return tuple(draft for group in groups for draft in group) if all(groups) else ()
    if not isinstance(value, dict):
        return ()
    body = {key: item for key, item in value.items() if key not in LABEL_KEYS}
    name_key = next((key for key in NAME_KEYS if isinstance(body.get(key), str)), None)
    if name_key is None:
        return _held(body, tools, marked)
    name = body.pop(name_key)
    tool = find_tool(name, tools)
    declared = schema_of(tool.parameters).properties() if tool else {}
    key = next((key for key in ARGUMENT_KEYS if key in body), None)
    if key and (len(body) == 1 or (marked and not body.keys() & declared.keys() - {key})):
        args = body[key]
        if key in declared and key not in ("arguments", "parameters") and not isinstance(args, dict):
            args = body
        if "description" in body and isinstance(args, dict) and args.get("type") == "object":
            return (Draft(name, problem="the tool's definition was sent in place of arguments"),)
        named_like_a_tool = key == "arguments" or value.get("type") == "function" or VERB.match(name)
        likely = tool or (named_like_a_tool and isinstance(args, dict) and re.fullmatch(NAME, name))
        return (Draft(name, args),) if marked or likely else ()
    flat = body | {key: value[key] for key in LABEL_KEYS if key in value and key in declared}
    return (Draft(name, flat),) if marked or (tool and flat.keys() <= declared.keys()) else ()


def _held(body: dict[str, Any], tools: Tools, marked: bool) -> tuple[Draft, ...]:
    keys = [key for key in body if key not in ("role", "content")]
    if len(keys) != 1:
        return ()
    key, inner = keys[0], body[keys[0]]
    if key in HOLDER_KEYS:
        return json_drafts(inner, tools, marked)
    return (Draft(key, inner),) if isinstance(inner, dict) and find_tool(key, tools) else ()
