"""A LangChain message as a `RawReply`: unparsed calls, why it ended, and what its provider wants back."""

import re
from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate
from typing import Any

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import AIMessage

from turnkeeper.common.text import to_json
from turnkeeper.exchange import RawCall, RawReply, Token
from turnkeeper.models.call_fragments import join_calls
from turnkeeper.models.echo import echo_of, filled, own_blocks

RAW = "raw_parts"
"""In `response_metadata`: the parts of a reply that LangChain drops or rewrites, in Chat Completions form."""
_FINISH_KEYS = ("normalized_finish_reason", "finish_reason", "stop_reason", "stopReason", "done_reason")
_CUT_OFF = re.compile(r"length|max_tokens|max_output_tokens|context_(window_)?exceeded")
_REFUSED = re.compile(r"refusal|content_filter|guardrail|sensitive")
_BROKEN = re.compile(r"error|insufficient_system_resource")
_ALWAYS_SAY_WHY = ("openai", "anthropic", "google_genai", "ollama", "deepseek", "groq", "mistralai")


def from_langchain(messages: Sequence[AIMessage], fragments: list[dict[str, Any]], must_finish: bool) -> RawReply:
    """Only a reply that was paused has several messages. `fragments` are its `tool_call_chunks`, if it streamed."""
    message = messages[-1]
    metadata, parts = message.response_metadata, message.response_metadata.get(RAW, ())
    blocks = [block for each in messages if not isinstance(each.content, str) for block in each.content_blocks]
    text = "".join(str(each.text) for each in messages)
    calls = join_calls(_fragments(message, parts, fragments))
    field = next((name for name in ("reasoning_content", "reasoning") if any(name in part for part in parts)), "")
    reasoning = "".join(part.get(field or "thinking", "") for part in parts) or _reasoning(message, blocks)
    reply = RawReply(
        text,
        tuple(RawCall(call["name"], call["args"], call["id"]) for call in calls),
        reasoning=reasoning,
        tokens=_tokens(metadata.get("logprobs"), text if reasoning else ""),
        echo=echo_of(message, parts, calls, field),
        **_usage(messages, parts, blocks),
    )
    finish = " ".join(str(metadata[key]) for key in _FINISH_KEYS if metadata.get(key)).lower()
    if refusal := _refusal(message, parts, finish):
        return replace(reply, calls=(), echo={}, finish_reason="refusal", refusal=refusal)
    if "malformed" in finish:
        return replace(reply, parse_error=str(metadata.get("finish_reason")))
    if _BROKEN.search(finish) or (must_finish and not finish and metadata.get("model_provider") in _ALWAYS_SAY_WHY):
        raise IncompleteStreamError(finish or "The stream ended early.")
    return replace(reply, finish_reason="length") if _CUT_OFF.search(finish) or "pause_turn" in finish else reply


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
    holders = parts or [message.additional_kwargs, *own_blocks(message)]
    words = "".join(holder.get("refusal") or "" for holder in holders)
    blocked = (metadata.get("prompt_feedback") or {}).get("block_reason")
    if words or not (blocked or _REFUSED.search(finish)):
        return words
    details = metadata.get("stop_details") or metadata.get("incomplete_details") or {}
    why = details.get("explanation") or details.get("reason") or getattr(blocked, "name", blocked)
    return f"The provider withheld the reply ({why or metadata.get('finish_reason') or 'refusal'})."


def _usage(messages: Sequence[AIMessage], parts: Sequence[dict[str, Any]], blocks: list[Any]) -> dict[str, Any]:
    # Some servers repeat a running total, which LangChain adds up.
    counts: list[Any] = [part["usage"] for part in parts if "usage" in part][-1:]
    counts = counts or [message.usage_metadata or {} for message in messages]
    notes = (note for block in blocks for note in block.get("annotations", ()) if note["type"] == "citation")
    return {
        "input_tokens": sum(count.get("input_tokens", 0) for count in counts),
        "output_tokens": sum(count.get("output_tokens", 0) for count in counts),
        "extra": filled(
            sources={note["url"]: note.get("title") or note["url"] for note in notes if "url" in note},
            cached_tokens=counts[-1].get("input_token_details", {}).get("cache_read"),
            prompt_seconds=round((messages[-1].response_metadata.get("prompt_eval_duration") or 0) / 1e9, 3),
        ),
    }


def _tokens(logprobs: Any, after_thinking: str) -> tuple[Token, ...]:
    """Given the text of a reply that began with thinking, only that text's tokens."""
    given = logprobs.get("content") if isinstance(logprobs, dict) else logprobs
    try:
        tokens = [
            Token(t["token"], t["logprob"], tuple((a["token"], a["logprob"]) for a in t.get("top_logprobs") or ()))
            for t in given or ()
        ]
        thought = "".join(token.text for token in tokens).rfind(after_thinking) if after_thinking else 0
    except (LookupError, TypeError):
        return ()
    ends = list(accumulate(len(token.text) for token in tokens))
    return tuple(tokens[bisect_right(ends, thought) :] if thought > 0 else tokens)
