"""A LangChain message as a `RawReply`: unparsed calls, why it ended, and what its provider wants back."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import AIMessage

from turnkeeper.common.text import to_json
from turnkeeper.exchange import RawCall, RawReply, Token
from turnkeeper.models.call_fragments import join_calls
from turnkeeper.models.messages import GEMINI_SIGNATURES

RAW = "raw_parts"
"""In `response_metadata`: the parts of a reply that LangChain drops or rewrites, in Chat Completions form."""
_FINISH_KEYS = ("normalized_finish_reason", "finish_reason", "stop_reason", "stopReason", "done_reason")
_CUT_OFF = re.compile(r"length|max_tokens|max_output_tokens|context_(window_)?exceeded")
_REFUSED = re.compile(r"refusal|content_filter|guardrail|sensitive")
_BROKEN = re.compile(r"error|insufficient_system_resource")
_ALWAYS_SAY_WHY = ("openai", "anthropic", "google_genai", "ollama", "deepseek", "groq", "mistralai")
_THOUGHTS = ("thinking", "redacted_thinking", "reasoning")
_PLAIN_ID = re.compile(r"[A-Za-z0-9_-]{0,40}")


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
        echo=_echo(message, parts, calls, field),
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
    holders = parts or [message.additional_kwargs, *_own_blocks(message)]
    words = "".join(holder.get("refusal") or "" for holder in holders)
    blocked = (metadata.get("prompt_feedback") or {}).get("block_reason")
    if words or not (blocked or _REFUSED.search(finish)):
        return words
    details = metadata.get("stop_details") or metadata.get("incomplete_details") or {}
    why = details.get("explanation") or details.get("reason") or getattr(blocked, "name", blocked)
    return f"The provider withheld the reply ({why or metadata.get('finish_reason') or 'refusal'})."


def _own_blocks(message: AIMessage) -> list[dict[str, Any]]:
    return [block for block in message.content if isinstance(block, dict)]


def _echo(
    message: AIMessage, parts: Sequence[dict[str, Any]], calls: list[dict[str, Any]], field: str
) -> dict[str, Any]:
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
    return _filled(
        calls=any(per_call) and per_call,
        blocks=marked and blocks,
        metadata=marked and _filled(**metadata),
        reasoning_field=field,
        reasoning_details=_details([item for part in parts for item in part.get("reasoning_details", ())]),
        extra_content=next((part["extra_content"] for part in parts if "extra_content" in part), None),
    )


def _details(items: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """OpenRouter streams a block of reasoning in pieces, and checks its signature against the whole."""
    whole: list[dict[str, Any]] = []
    for item in items:
        key = {"reasoning.text": "text", "reasoning.summary": "summary"}.get(item.get("type", ""))
        if key and whole and all(whole[-1].get(same) == item.get(same) for same in ("type", "index")):
            whole[-1] |= _filled(**item) | {key: (whole[-1].get(key) or "") + (item.get(key) or "")}
        else:
            whole.append(dict(item))
    return whole


def _usage(messages: Sequence[AIMessage], parts: Sequence[dict[str, Any]], blocks: list[Any]) -> dict[str, Any]:
    # Some servers repeat a running total, which LangChain adds up.
    counts: list[Any] = [part["usage"] for part in parts if "usage" in part][-1:]
    counts = counts or [message.usage_metadata or {} for message in messages]
    notes = (note for block in blocks for note in block.get("annotations", ()) if note["type"] == "citation")
    return {
        "input_tokens": sum(count.get("input_tokens", 0) for count in counts),
        "output_tokens": sum(count.get("output_tokens", 0) for count in counts),
        "extra": _filled(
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
    start = 0
    while start < len(tokens) and (thought := thought - len(tokens[start].text)) >= 0 and after_thinking:
        start += 1
    return tuple(tokens[start:])


def _filled(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value}
