"""What a provider wants back with its own message, as JSON values. Most replies leave nothing."""

import json
import re
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage

from turnkeeper.common.text import storable, to_json

GEMINI_SIGNATURES = "__gemini_function_call_thought_signatures__"
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
_PLAIN_ID = re.compile(r"[A-Za-z0-9_-]{0,40}")


def own_blocks(message: AIMessage) -> list[dict[str, Any]]:
    return [block for block in message.content if isinstance(block, dict)]


def echo_of(
    message: AIMessage, parts: Sequence[dict[str, Any]], calls: list[dict[str, Any]], field: str
) -> dict[str, Any]:
    signatures = message.additional_kwargs.get(GEMINI_SIGNATURES, {})
    per_call = [
        filled(
            id=not _PLAIN_ID.fullmatch(call["id"]) and call["id"],  # Repair keeps the plain ones.
            signature=signatures.get(call["id"]),
            extra_content=call.get("extra_content"),
        )
        for call in calls
    ]
    # The text and the calls are stored with the message, so their blocks keep only what marks them.
    blocks = [
        {key: value for key, value in block.items() if key != "index"}
        if block.get("type") in _THOUGHTS
        else filled(**{key: block.get(key) for key in ("type", "id", "phase", "extras")})
        for block in own_blocks(message)
        if block.get("type") in (*_THOUGHTS, "text", "function_call")
    ]
    marked = any(block["type"] in _THOUGHTS or "phase" in block or "extras" in block for block in blocks)
    metadata = {key: message.response_metadata.get(key) for key in ("model_provider", "output_version")}
    echo = filled(
        calls=any(per_call) and per_call,
        blocks=marked and blocks,
        metadata=marked and filled(**metadata),
        reasoning_field=field,
        reasoning_details=_details([item for part in parts for item in part.get("reasoning_details", ())]),
        extra_content=next((part["extra_content"] for part in parts if "extra_content" in part), None),
    )
    return echo and dict(json.loads(storable(to_json(echo))))


def _details(items: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """OpenRouter streams a block of reasoning in pieces, and checks its signature against the whole."""
    whole: list[dict[str, Any]] = []
    for item in items:
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(item.get("type", ""))
        if key and whole and all(whole[-1].get(same) == item.get(same) for same in ("type", "index")):
            whole[-1] |= filled(**item) | {key: (whole[-1].get(key) or "") + (item.get(key) or "")}
        else:
            whole.append(dict(item))
    return whole


def filled(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}
