"""Journal entries as the LangChain messages that the graph's state holds, and back."""

import zlib
from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, ToolMessage
from langchain_core.messages.ai import UsageMetadata

from turnkeeper.storage.entries import Data, Entry, Kind, entry_data, result_key, shown_text

_MARK = "turnkeeper"
"""In `response_metadata`: the entry's place, turn and data, and a checksum that tells an edited copy."""
_KINDS: dict[str, Kind] = {"human": "user", "ai": "assistant", "tool": "tool"}
_NOT_IN_THE_MARK = ("calls", "cap", "repairs", "original", "tokens", "artifact")


def to_message(entry: Entry, session_id: str) -> AnyMessage:
    text, calls = shown_text(entry), entry.data.get("calls", [])
    data = {name: value for name, value in entry.data.items() if name not in _NOT_IN_THE_MARK}
    metadata: dict[str, Any] = {_MARK: [entry.seq, entry.turn, data, _checksum(session_id, entry.key, text, calls)]}
    if entry.kind == "user":
        return HumanMessage(text, id=entry.key, response_metadata=metadata)
    if entry.kind == "assistant":
        metadata |= {"finish_reason": entry.finish_reason} if entry.finish_reason != "stop" else {}
        usage = usage_metadata(*entry.data.get("tokens", (0, 0)))
        return AIMessage(text, id=entry.key, tool_calls=calls, usage_metadata=usage, response_metadata=metadata)
    return ToolMessage(
        text,
        id=entry.key,
        tool_call_id=entry.call_id,
        name=entry.data["name"],
        status="success" if entry.data["status"] == "ok" else "error",
        artifact=entry.data.get("artifact"),
        response_metadata=metadata,
    )


def to_entry(message: BaseMessage) -> Entry:
    """A message that the journal does not have yet gets place and turn 0."""
    mark = message.response_metadata.get(_MARK)
    if not mark:
        return to_new_entry(message)
    seq, turn, data = mark[:3]
    calls = _calls(message)
    data = data | {"calls": calls} if calls else data
    return Entry(_KINDS.get(message.type, "user"), turn, _text(message), data, message.id, seq)


def to_new_entry(message: BaseMessage) -> Entry:
    if isinstance(message, ToolMessage):
        data: Data = {"name": message.name or "tool", "status": "ok" if message.status == "success" else "error"}
        return Entry("tool", 0, _text(message), data, result_key(message.tool_call_id))
    kind = _KINDS.get(message.type, "user")
    return Entry(kind, 0, _text(message), entry_data({"calls": _calls(message)}), message.id)


def is_intact(message: BaseMessage, session_id: str) -> bool:
    """Whether the message is as this session's journal gave it."""
    checksum = _checksum(session_id, message.id, _text(message), _calls(message))
    return checksum in message.response_metadata.get(_MARK, ())[3:]


def newest_place(messages: Sequence[object]) -> int:
    """Of the messages that were appended, not inserted by an edit."""
    marks = (m.response_metadata.get(_MARK) for m in messages if isinstance(m, BaseMessage))
    return max((mark[0] for mark in marks if mark and "order" not in mark[2]), default=0)


def usage_metadata(input_tokens: int, output_tokens: int) -> UsageMetadata:
    total = input_tokens + output_tokens
    return UsageMetadata(input_tokens=input_tokens, output_tokens=output_tokens, total_tokens=total)


def _text(message: BaseMessage) -> str:
    return message.content if isinstance(message.content, str) else str(message.text)


def _calls(message: BaseMessage) -> list[dict[str, Any]]:
    calls = message.tool_calls if isinstance(message, AIMessage) else ()
    return [{"id": call["id"], "name": call["name"], "args": call["args"]} for call in calls]


def _checksum(session_id: str, key: str | None, text: str, calls: list[dict[str, Any]]) -> int:
    return zlib.crc32(f"{session_id} {key} {text} {calls}".encode("utf-8", "replace"))
