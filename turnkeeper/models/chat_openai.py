"""`ChatOpenAI`, keeping what compatible servers send beside OpenAI's fields, and sending it back."""

import json
from itertools import chain
from typing import Any

from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_openai import ChatOpenAI

from turnkeeper.models.call_fragments import parsed
from turnkeeper.models.messages import ECHO
from turnkeeper.models.replies import RAW, raw_calls

_TEXTS = ("reasoning_content", "reasoning", "refusal")
_OPAQUE = ("reasoning_details", "extra_content")
_LEFT_OUT = {
    "no_logprobs": ("logprobs", "top_logprobs"),
    "no_schema": ("response_format", "text"),
    "no_usage": ("stream_options",),
    "no_include": ("include",),
    "no_temperature": ("temperature",),
    "no_effort": ("reasoning_effort", "reasoning", "thinking"),
}
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class ErrorBody(Exception):
    """An error that came with HTTP 200."""

    def __init__(self, body: Any) -> None:
        self.body = body
        self.code = body.get("code") if isinstance(body, dict) else None


class RawChatOpenAI(ChatOpenAI):
    """Takes `quirks`, the names in `openai._QUIRKS` that hold for the server, as an argument of each call."""

    def _get_request_payload(self, input_: Any, *, stop: list[str] | None = None, **kwargs: Any) -> dict[str, Any]:
        quirks = kwargs.pop("quirks", ())
        given = input_
        if self.use_responses_api is False:  # LangChain would search an assistant's text for audio, letter by letter.
            given = [each.model_copy(update={"content": ""}) if _is_plain_reply(each) else each for each in input_]
        payload = super()._get_request_payload(given, stop=stop, **kwargs)
        extra = dict(payload.get("extra_body") or {})
        if "messages" in payload:
            _echo_back(payload["messages"], input_, quirks)
            if "old_limit" in quirks and "new_limit" not in quirks and "max_completion_tokens" in payload:
                payload["max_tokens"] = payload.pop("max_completion_tokens")
            # The SDK walks its own arguments by their types, at a third of a request's CPU. It would also
            # parse a reply to `response_format`, and raise if that is cut off.
            extra |= {name: payload.pop(name) for name in ("messages", "tools", "response_format") if name in payload}
            payload["messages"] = []
        for name in chain.from_iterable(_LEFT_OUT.get(quirk, ()) for quirk in quirks):
            payload.pop(name, None)
            extra.pop(name, None)
        return payload | {"extra_body": extra}

    def _convert_chunk_to_generation_chunk(
        self, chunk: dict[str, Any], default_chunk_class: type, base_generation_info: dict[str, Any] | None
    ) -> ChatGenerationChunk | None:
        choice = (chunk.get("choices") or [{}])[0]
        said = choice.get("delta") or {}
        part = _raw_part(said)
        calls = [
            {
                "index": call["index"],
                "id": call["id"] or None,
                "function": {"name": call["name"], "arguments": call["args"]},
            }
            for call in part.get("tool_calls", ())
        ]
        choice["delta"] = {"role": "assistant", "content": _text(said), "tool_calls": calls}
        chunk["choices"] = [choice]
        generation = super()._convert_chunk_to_generation_chunk(chunk, default_chunk_class, base_generation_info)
        if generation and (usage := getattr(generation.message, "usage_metadata", None)):
            part["usage"] = usage
        if generation and part:
            generation.message.response_metadata[RAW] = [part]
        return generation

    def _create_chat_result(self, response: Any, generation_info: dict[str, Any] | None = None) -> ChatResult:
        data = json.loads(response) if isinstance(response, str) else response
        data = data if isinstance(data, dict) else data.model_dump(warnings=False)
        if data.get("error") or not data.get("choices"):
            raise ErrorBody(data.get("error") or "The reply has no choices.")
        choice = data["choices"][0]
        said = choice.get("message") or {}
        plain = choice | {"message": {"role": "assistant", "content": _text(said)}}
        result = super()._create_chat_result(data | {"choices": [plain]}, generation_info)
        message, part = result.generations[0].message, _raw_part(said)
        assert isinstance(message, AIMessage)
        for index, call in enumerate(part.get("tool_calls", ())):
            call["index"] = index
            if (args := parsed(call["args"])) is not None:
                message.tool_calls.append({"type": "tool_call", "id": call["id"], "name": call["name"], "args": args})
        message.response_metadata[RAW] = [part]
        return result


def _is_plain_reply(message: BaseMessage) -> bool:
    return message.type == "ai" and isinstance(message.content, str)


def _text(said: dict[str, Any]) -> str:
    content = said.get("content") or ""
    return content if isinstance(content, str) else "".join(b.get("text", "") for b in content if b["type"] == "text")


def _raw_part(said: dict[str, Any]) -> dict[str, Any]:
    part = {name: said[name] for name in _TEXTS if said.get(name) and isinstance(said[name], str)}
    part |= {name: said[name] for name in _OPAQUE if said.get(name)}
    return part | {"tool_calls": raw_calls(said["tool_calls"])} if said.get("tool_calls") else part


def _echo_back(wires: list[dict[str, Any]], messages: list[BaseMessage], quirks: tuple[str, ...]) -> None:
    for wire, message in zip(wires, messages, strict=True):
        if message.type != "ai":
            continue
        echo, calls = message.response_metadata.get(ECHO, {}), wire.get("tool_calls", ())
        if _is_plain_reply(message):
            wire["content"] = message.content
        wire |= {name: echo[name] for name in _OPAQUE if name in echo}
        if "no_reasoning_back" not in quirks:
            if reasoning := message.additional_kwargs.get("reasoning_content"):
                wire[echo.get("reasoning_field", "reasoning_content")] = reasoning
            if "reasoning_everywhere" in quirks:
                wire.setdefault("reasoning_content", "")
        for call, own in zip(calls, echo.get("calls", ()), strict=False):
            call |= {"extra_content": own["extra_content"]} if "extra_content" in own else {}
        if calls and "signatures" in quirks and "reasoning_details" not in wire:
            calls[0].setdefault("extra_content", _UNSIGNED)
