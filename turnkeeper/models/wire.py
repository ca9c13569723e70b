"""The Chat Completions form of messages and tools, which nearly every provider and library reads."""

from typing import Any

from turnkeeper.common.text import to_json
from turnkeeper.exchange import PromptMessage, ToolSpec

_VALUES = ("const", "default", "enum", "examples")
_NAMED = ("properties", "$defs", "definitions")


def wire_tool(tool: ToolSpec) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": _with_items(tool.parameters)}
    return {"type": "function", "function": function}


def wire_message(message: PromptMessage) -> dict[str, Any]:
    wire: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.calls:
        wire["tool_calls"] = [
            {
                "id": call.id,
                "type": "function",
                "function": {"name": call.name, "arguments": to_json(call.args)},
            }
            for call in message.calls
        ]
    if message.call_id:
        wire["tool_call_id"] = message.call_id
    if message.images:
        wire["images"] = [dict(vars(image)) for image in message.images]
    if message.reasoning:
        wire["reasoning_content"] = message.reasoning
    return wire


def _with_items(schema: Any, names: bool = False) -> Any:
    """OpenAI refuses an array without `items`, which MCP servers send. With `names`, the keys are not keywords."""
    if isinstance(schema, list):
        return [_with_items(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    if names:
        return {name: _with_items(inner) for name, inner in schema.items()}
    whole = {key: inner if key in _VALUES else _with_items(inner, key in _NAMED) for key, inner in schema.items()}
    return whole | {"items": {}} if "items" not in whole and "array" in (whole.get("type") or ()) else whole
