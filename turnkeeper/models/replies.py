"""A LangChain message as a `RawReply`: unparsed calls, why it ended, and what its provider wants back."""

import json
import re
from bisect import bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import AIMessage

from turnkeeper.common.text import storable, to_json
from turnkeeper.exchange import RawCall, RawReply, Token
from turnkeeper.models.messages import GEMINI_SIGNATURES
from turnkeeper.results import is_amount

Call = dict[str, Any]
"""`id`, `name`, `args` as text, `index`, and perhaps `extra_content`."""
RAW = "raw_parts"
"""In `response_metadata`: the parts of a reply that LangChain drops or rewrites, in Chat Completions form."""
_FINISH_KEYS = ("normalized_finish_reason", "finish_reason", "stop_reason", "stopReason", "done_reason")
_CUT_OFF = re.compile(r"length|max_tokens|max_output_tokens|context_(window_)?exceeded")
_REFUSED = re.compile(r"refusal|content_filter|guardrail|sensitive")
_BROKEN = re.compile(r"error|insufficient_system_resource")
_ALWAYS_SAY_WHY = ("openai", "anthropic", "google_genai", "ollama", "deepseek", "groq", "mistralai")
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
_PLAIN_ID = re.compile(r"[A-Za-z0-9_-]{0,40}")


def from_langchain(message: AIMessage, fragments: list[dict[str, Any]], must_finish: bool) -> RawReply:
    """`fragments` are the message's `tool_call_chunks`, if it was streamed."""
    metadata, parts = message.response_metadata, message.response_metadata.get(RAW, ())
    blocks = [] if isinstance(message.content, str) else list(message.content_blocks)
    text = str(message.text)
    calls = _join_calls(_fragments(message, parts, fragments))
    field = next((name for name in ("reasoning_content", "reasoning") if any(name in part for part in parts)), "")
    reasoning = "".join(part.get(field or "thinking", "") for part in parts) or _reasoning(message, blocks)
    reply = RawReply(
        text,
        tuple(RawCall(call["name"], call["args"], call["id"]) for call in calls),
        reasoning=reasoning,
        tokens=_tokens(metadata.get("logprobs"), text if reasoning else ""),
        echo=_echo_of(message, parts, calls, field),
        **_usage(message, parts, blocks),
    )
    finish = " ".join(str(metadata[key]) for key in _FINISH_KEYS if metadata.get(key)).lower()
    if refusal := _refusal(message, parts, finish):
        return replace(reply, calls=(), echo={}, finish_reason="refusal", refusal=refusal)
    if "malformed" in finish:
        return replace(reply, parse_error=str(metadata.get("finish_reason")))
    if _BROKEN.search(finish) or (must_finish and not finish and metadata.get("model_provider") in _ALWAYS_SAY_WHY):
        raise IncompleteStreamError(finish or "The stream ended early.")
    if "pause_turn" in finish:
        return replace(reply, finish_reason="paused", echo=reply.echo | {"paused": message.content})
    return replace(reply, finish_reason="length") if _CUT_OFF.search(finish) else reply


def to_message(reply: RawReply, model: str) -> AIMessage:
    """For LangChain's callbacks. A call whose arguments are not JSON becomes one of its `invalid_tool_calls`."""
    calls = [({"id": call.id, "name": call.name}, call, parsed_arguments(call.arguments)) for call in reply.calls]
    read, written = reply.input_tokens, reply.output_tokens
    return AIMessage(
        reply.text,
        tool_calls=[head | {"args": args} for head, _, args in calls if args is not None],
        invalid_tool_calls=[head | {"args": call.arguments} for head, call, args in calls if args is None],
        usage_metadata={"input_tokens": read, "output_tokens": written, "total_tokens": read + written},
        response_metadata={"model_name": model, "finish_reason": reply.finish_reason},
    )


def _fragments(message: AIMessage, parts: Sequence[dict[str, Any]], streamed: list[dict[str, Any]]) -> list[Any]:
    """LangChain's parsed calls come last, since it completes streamed arguments that were cut off."""
    raw = [call for part in parts for call in part.get("tool_calls", ())]
    parsed = [*({**call, "args": to_json(call["args"])} for call in message.tool_calls), *message.invalid_tool_calls]
    return raw or streamed or [{**call, "index": index} for index, call in enumerate(parsed)]


def raw_calls(calls: Sequence[dict[str, Any]] | None) -> list[dict[str, Any]]:
    """A server's `tool_calls` in the form of LangChain's `tool_call_chunks`."""
    found = []
    for index, call in enumerate(calls or ()):
        function = call.get("function") or {}
        args = function.get("arguments")
        found.append(
            {
                "id": str(call.get("id") or ""),
                "name": function.get("name") or "",
                "args": args if isinstance(args, str) else "" if args is None else to_json(args),
                "index": index if call.get("index") is None else call["index"],
                "extra_content": call.get("extra_content"),
            }
        )
    return found


def _reasoning(message: AIMessage, blocks: list[Any]) -> str:
    thoughts = (block.get("reasoning", "") for block in blocks if block["type"] == "reasoning")
    return message.additional_kwargs.get("reasoning_content") or "".join(thoughts)


def _refusal(message: AIMessage, parts: Sequence[dict[str, Any]], finish: str) -> str:
    metadata = message.response_metadata
    holders = parts or [message.additional_kwargs, *_own_blocks(message)]
    words = "".join(holder.get("refusal") or "" for holder in holders)
    blocked = (metadata.get("prompt_feedback") or {}).get("block_reason")
    if words or not (blocked or _REFUSED.search(finish)):
        return words
    details = metadata.get("stop_details") or metadata.get("incomplete_details") or {}
    why = details.get("explanation") or details.get("reason") or getattr(blocked, "name", blocked)
    return f"The provider withheld the reply ({why or metadata.get('finish_reason') or 'refusal'})."


def _usage(message: AIMessage, parts: Sequence[dict[str, Any]], blocks: list[Any]) -> dict[str, Any]:
    # Some servers repeat a running total, which LangChain adds up.
    count: Any = next((part["usage"] for part in reversed(parts) if "usage" in part), message.usage_metadata or {})
    # OpenRouter and some gateways say what they charged.
    charged = (*(part.get("cost") for part in reversed(parts)), message.response_metadata.get("cost"))
    cost: Any = next((each for each in charged if each is not None), None)
    notes = (note for block in blocks for note in block.get("annotations", ()) if note["type"] == "citation")
    return {
        "input_tokens": count.get("input_tokens", 0),
        "output_tokens": count.get("output_tokens", 0),
        "extra": _filled(
            sources={note["url"]: note.get("title") or note["url"] for note in notes if "url" in note},
            cached_tokens=count.get("input_token_details", {}).get("cache_read"),
            cache_write_tokens=count.get("input_token_details", {}).get("cache_creation"),
            prompt_seconds=round((message.response_metadata.get("prompt_eval_duration") or 0) / 1e9, 3),
        )
        | ({"cost": float(cost)} if is_amount(cost) else {}),
    }


def _tokens(logprobs: Any, answer: str) -> tuple[Token, ...]:
    """A thinking model's tokens include its reasoning. Given its `answer`, those before it are left out."""
    given = logprobs.get("content") if isinstance(logprobs, dict) else logprobs
    try:
        tokens = [
            Token(t["token"], t["logprob"], tuple((a["token"], a["logprob"]) for a in t.get("top_logprobs") or ()))
            for t in given or ()
        ]
        thought = "".join(token.text for token in tokens).rfind(answer) if answer else 0
    except (LookupError, TypeError):
        return ()
    ends = list(accumulate(len(token.text) for token in tokens))
    return tuple(tokens[bisect_right(ends, thought) :] if thought > 0 else tokens)


def _own_blocks(message: AIMessage) -> list[dict[str, Any]]:
    return [] if isinstance(message.content, str) else [block for block in message.content if isinstance(block, dict)]


def _echo_of(
    message: AIMessage, parts: Sequence[dict[str, Any]], calls: list[dict[str, Any]], field: str
) -> dict[str, Any]:
    """What the provider wants back with this message, as JSON values. Most replies leave nothing."""
    signatures = message.additional_kwargs.get(GEMINI_SIGNATURES, {})
    per_call = [
        _filled(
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
        else _filled(**{key: block.get(key) for key in ("type", "id", "phase", "extras")})
        for block in _own_blocks(message)
        if block.get("type") in (*_THOUGHTS, "text", "function_call")
    ]
    marked = any(block["type"] in _THOUGHTS or "phase" in block or "extras" in block for block in blocks)
    metadata = {key: message.response_metadata.get(key) for key in ("model_provider", "output_version")}
    echo = _filled(
        calls=any(per_call) and per_call,
        blocks=marked and blocks,
        metadata=marked and _filled(**metadata),
        reasoning_field=field,
        reasoning_details=_joined_details([item for part in parts for item in part.get("reasoning_details", ())]),
        extra_content=next((part["extra_content"] for part in parts if "extra_content" in part), None),
    )
    return echo and dict(json.loads(storable(to_json(echo))))


def _joined_details(items: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """OpenRouter streams a block of reasoning in pieces, and checks its signature against the whole."""
    whole: list[dict[str, Any]] = []
    for item in items:
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(item.get("type", ""))
        if key and whole and all(whole[-1].get(same) == item.get(same) for same in ("type", "index")):
            whole[-1] |= _filled(**item) | {key: (whole[-1].get(key) or "") + (item.get(key) or "")}
        else:
            whole.append(dict(item))
    return whole


def _filled(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}


def _join_calls(fragments: Iterable[Call]) -> list[Call]:
    """Whole calls from a stream's fragments, which LangChain only concatenates.

    A name may come in pieces or with every fragment, arguments may be sent again whole, a chunk may be repeated, and
    two calls may share an index.
    """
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
        call["args"] = _joined_arguments(call["pieces"])
        if not any(_repeats(call, earlier) for earlier in whole):
            whole.append(call)
    return whole


def parsed_arguments(arguments: str) -> dict[str, Any] | None:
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
    return bool(parsed_arguments(so_far)) and not (piece["args"] and so_far.endswith(piece["args"]))


def _joined_arguments(pieces: list[str]) -> str:
    """What fits no known way of repeating is left as it came, for repair to judge."""
    joined = "".join(pieces)
    if len(pieces) < 2 or parsed_arguments(joined) is not None:
        return joined
    try:
        first, end = json.JSONDecoder().raw_decode(joined, len(joined) - len(joined.lstrip()))
    except (ValueError, RecursionError):
        # Each piece may hold all that came before it.
        growing = pieces[-1].startswith(pieces[-2]) or pieces[-1].startswith("".join(pieces[:-1]))
        return pieces[-1] if growing and parsed_arguments(pieces[-1]) is not None else joined
    rest = joined[end:]
    if first == {} and parsed_arguments(rest) is not None:
        return rest
    again = parsed_arguments(rest) == first or (joined[:end].endswith(pieces[-1]) and not rest.replace(pieces[-1], ""))
    return joined[:end] if again else joined


def _repeats(call: Call, earlier: Call) -> bool:
    """Two calls with ids of their own are two calls, however alike."""
    same_place = call["index"] == earlier["index"] and call["id"] in ("", earlier["id"])
    if call["name"] != earlier["name"] or not (same_place or "" != call["id"] == earlier["id"]):
        return False
    args = parsed_arguments(call["args"])
    return call["args"] in ("", earlier["args"]) or (args is not None and args == parsed_arguments(earlier["args"]))
