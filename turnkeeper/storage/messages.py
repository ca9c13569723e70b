"""Journal entries as the LangChain messages that the graph's state holds, and back."""

from collections.abc import Sequence
from typing import Any

from langchain_core.messages import AIMessage, AnyMessage, BaseMessage, HumanMessage, ToolMessage

from turnkeeper.common.text import clip
from turnkeeper.storage.entries import Entry, Kind, result_key

_MARK = "turnkeeper"
_KINDS: dict[str, Kind] = {"human": "user", "ai": "assistant", "tool": "tool"}
_ONLY_IN_JOURNAL = ("calls", "cap", "repairs")


def to_message(entry: Entry) -> AnyMessage:
    data = {name: value for name, value in entry.data.items() if name not in _ONLY_IN_JOURNAL}
    common: dict[str, Any] = {"id": entry.key, "response_metadata": {_MARK: [entry.seq, entry.turn, data]}}
    if entry.kind == "user":
        return HumanMessage(entry.text, **common)
    if entry.kind == "assistant":
        return AIMessage(entry.text, tool_calls=entry.data.get("calls", []), **common)
    return ToolMessage(
        clip(entry.text, entry.data.get("cap", len(entry.text))),
        tool_call_id=entry.call_id,
        name=entry.data["name"],
        status="success" if entry.data["status"] == "ok" else "error",
        **common,
    )


def to_entry(message: BaseMessage) -> Entry:
    """A message that the journal does not have yet gets place and turn 0."""
    seq, turn, data = message.response_metadata.get(_MARK) or (0, 0, {})
    key = message.id
    if isinstance(message, AIMessage) and message.tool_calls:
        calls = [{"id": c["id"], "name": c["name"], "args": c["args"]} for c in message.tool_calls]
        data = data | {"calls": calls}
    elif not seq and isinstance(message, ToolMessage):
        key = result_key(message.tool_call_id)
        data = {"name": message.name or "tool", "status": "ok" if message.status == "success" else "error"}
    text = message.content if isinstance(message.content, str) else str(message.text)
    return Entry(_KINDS.get(message.type, "user"), turn, text, data, key, seq)


def is_recorded(message: BaseMessage) -> bool:
    return _MARK in message.response_metadata


def newest_place(messages: Sequence[object]) -> int:
    marks = (m.response_metadata.get(_MARK) for m in messages if isinstance(m, BaseMessage))
    return max((mark[0] for mark in marks if mark), default=0)
