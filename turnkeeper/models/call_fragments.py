"""Whole calls from a stream's fragments.

A name may come in pieces or with every fragment, arguments may be sent again whole, a chunk may be repeated, and
two calls may share an index. LangChain only concatenates.
"""

import json
from collections.abc import Iterable
from typing import Any

Call = dict[str, Any]
"""`id`, `name`, `args` as text, `index`, and perhaps `extra_content`."""


def join_calls(fragments: Iterable[Call]) -> list[Call]:
    calls: list[Call] = []
    for given in fragments:
        piece: Call = {"index": None} | given | {key: given.get(key) or "" for key in ("id", "name", "args")}
        shared = [call for call in calls if call["index"] == piece["index"]]
        same_id = [call for call in shared if piece["id"] and call["id"] == piece["id"]]
        call = (same_id or shared)[-1] if shared else None
        if call is None or _starts_another(call, piece):
            calls.append(piece | {"pieces": [piece["args"]]})
            continue
        call["id"] = call["id"] or piece["id"]
        call["extra_content"] = call.get("extra_content") or piece.get("extra_content")
        if piece["name"].startswith(call["name"]):
            call["name"] = piece["name"]
        elif not call["name"].endswith(piece["name"]):
            call["name"] += piece["name"]
        if piece["args"]:
            call["pieces"].append(piece["args"])
    whole: list[Call] = []
    for call in calls:
        call["args"] = _arguments(call["pieces"])
        if not any(_repeats(call, earlier) for earlier in whole):
            whole.append(call)
    return whole


def parsed(arguments: str) -> dict[str, Any] | None:
    """The arguments, if they are a whole JSON object."""
    try:
        value = json.loads(arguments) if arguments.rstrip().endswith("}") else None
    except (ValueError, RecursionError):
        return None
    return value if isinstance(value, dict) else None


def _starts_another(call: Call, piece: Call) -> bool:
    if not (piece["name"] and call["name"]):
        return False
    begun, opens = any(call["pieces"]), piece["args"].lstrip()[:1] in ("", "{")
    if piece["id"] and call["id"] and piece["id"] != call["id"]:
        # A few servers make up a new id for every fragment.
        return piece["name"] != call["name"] or (opens and (begun or not piece["args"]))
    if piece["name"] != call["name"]:
        return begun and opens
    if not (opens and begun):
        return False
    so_far = "".join(call["pieces"])
    return bool(parsed(so_far)) and not (piece["args"] and so_far.endswith(piece["args"]))


def _arguments(pieces: list[str]) -> str:
    """What fits no known way of repeating is left as it came, for repair to judge."""
    joined = "".join(pieces)
    if len(pieces) < 2 or parsed(joined) is not None:
        return joined
    try:
        first, end = json.JSONDecoder().raw_decode(joined, len(joined) - len(joined.lstrip()))
    except (ValueError, RecursionError):
        # Each piece may hold all that came before it.
        growing = pieces[-1].startswith(pieces[-2]) or pieces[-1].startswith("".join(pieces[:-1]))
        return pieces[-1] if growing and parsed(pieces[-1]) is not None else joined
    rest = joined[end:]
    if first == {} and parsed(rest) is not None:
        return rest
    again = parsed(rest) == first or (joined[:end].endswith(pieces[-1]) and not rest.replace(pieces[-1], ""))
    return joined[:end] if again else joined


def _repeats(call: Call, earlier: Call) -> bool:
    """Two calls with ids of their own are two calls, however alike."""
    same_place = call["index"] == earlier["index"] and call["id"] in ("", earlier["id"])
    if call["name"] != earlier["name"] or not (same_place or "" != call["id"] == earlier["id"]):
        return False
    return call["args"] in ("", earlier["args"]) or None is not parsed(call["args"]) == parsed(earlier["args"])
