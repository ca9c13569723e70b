"""The Chat Completions form of messages and tools, which nearly every provider and library reads."""

from typing import Any

from turnkeeper.common.text import to_json
from turnkeeper.exchange import PromptMessage, ToolSpec


def wire_tool(tool: ToolSpec) -> dict[str, Any]:
    function = {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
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
    if message.reasoning:
        wire["reasoning_content"] = message.reasoning
    return wire
