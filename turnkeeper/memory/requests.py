"""A request as references to its parts, and back: the journal keeps each text once, and loses none."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from turnkeeper.common.text import to_json
from turnkeeper.exchange import PromptMessage, Quote, Request, ToolCall
from turnkeeper.memory.rendering import DELETED, Renderer, quote
from turnkeeper.models.wire import wire_message
from turnkeeper.storage.entries import Entry, call_data, drop_empty, image_refs, read_image_refs
from turnkeeper.storage.journal import Journal

_SHORT_TEXT = 24


def pack_request(request: Request, journal: Journal, turn: int, known: dict[str, int]) -> dict[str, Any]:
    """Call inside `journal.write`. `known` gives the places of texts that the journal already has.

    A message becomes its place in the journal, as a step from the one before, or else an object with its pieces.
    """

    def place(text: str) -> int:
        return known.get(text) or journal.intern(text, turn)

    def piece(value: str | Quote) -> Any:
        if isinstance(value, Quote):
            return [value.session_id, value.key, len(value.text)]
        return value if len(value) <= _SHORT_TEXT else place(value)

    messages: list[Any] = []
    previous = 0
    for message in request.messages:
        if message.seq:
            messages.append(message.seq - previous)
            previous = message.seq
        else:
            others = {"calls": call_data(message.calls), "call_id": message.call_id, "name": message.name}
            others["images"] = image_refs(message.images)
            messages.append({message.role: [piece(p) for p in message.pieces]} | drop_empty(others))
    tools = [[tool.name, tool.description, tool.parameters] for tool in request.tools]
    return drop_empty(
        {
            "messages": messages,
            "tools": tools and place(to_json(tools)),
            "schema": request.schema and place(to_json(request.schema)),
            "max_tokens": request.max_tokens,
            "stop": list(request.stop),
        }
    )


def unpack_requests(entries: Sequence[Entry], journal: Journal, missing: str = DELETED) -> dict[int, dict[str, Any]]:
    """Each `model` entry's request in Chat Completions form, by its place. `missing` stands for a lost quote."""
    packed = {entry.seq: entry.data for entry in entries if entry.kind == "model"}
    parts = journal.at_places(sorted({place for data in packed.values() for place in _places(data["request"])}))

    def piece(value: Any) -> str | Quote:
        if isinstance(value, list):
            return quote(journal, *value) or missing
        return value if isinstance(value, str) else parts[value].text

    def unpack(request: dict[str, Any], render: Renderer) -> dict[str, Any]:
        messages, place = [], 0
        for item in request["messages"]:
            if isinstance(item, int):
                place += item
                message = render(parts[place])
            else:
                role = next(iter(item))
                calls = tuple(ToolCall(**call) for call in item.get("calls", ()))
                message = PromptMessage(role, tuple(map(piece, item[role])), calls)
                images = read_image_refs(item.get("images", ()))
                message = replace(message, call_id=item.get("call_id", ""), images=images)
            messages.append(wire_message(message))
        tools = json.loads(parts[request["tools"]].text) if "tools" in request else []
        return request | {
            "messages": messages,
            "tools": [dict(zip(("name", "description", "parameters"), tool, strict=True)) for tool in tools],
            **({"schema": json.loads(parts[request["schema"]].text)} if "schema" in request else {}),
        }

    return {seq: unpack(data["request"], Renderer(journal, data["model"], missing)) for seq, data in packed.items()}


def _places(request: dict[str, Any]) -> Iterator[int]:
    yield from (request[name] for name in ("tools", "schema") if name in request)
    place = 0
    for item in request["messages"]:
        if isinstance(item, int):
            place += item
            yield place
        else:
            yield from (piece for piece in next(iter(item.values())) if isinstance(piece, int))
