"""`openai/NAME`, at OpenAI or any compatible server, and a `ChatOpenAI` that the user built."""

import json
import re
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import chain
from typing import Any, ClassVar
from urllib.parse import urlsplit

import openai
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from langchain_core.outputs import ChatGenerationChunk, ChatResult
from langchain_openai import ChatOpenAI

from turnkeeper.errors import ConfigError, ModelError, ModelUnavailable
from turnkeeper.exchange import TOP_LOGPROBS, Request
from turnkeeper.models.base import UNKNOWN_CONTEXT, Adjustments, Model, as_subclass, is_remote, with_profile
from turnkeeper.models.failures import Failure, not_installed
from turnkeeper.models.messages import ECHO, serialized
from turnkeeper.models.replies import RAW, parsed_arguments, raw_calls
from turnkeeper.settings import Settings

_OFFICIAL_URL = "https://api.openai.com/v1"
_OFFICIAL_CONTEXT = 128_000
_NO_KEY = "none"
_SHORTEST_RESPONSE = 16
# Nothing is stored at OpenAI, so reasoning has to travel with the messages.
_RESPONSES = {"use_responses_api": True, "store": False, "include": ["reasoning.encrypted_content"]}
_ADJUSTMENTS_BY_NAME = {"deepseek-": "reasoning_everywhere", "gemini": "signatures"}
_LEFT_OUT = {
    "no_logprobs": ("logprobs", "top_logprobs"),
    "no_usage": ("stream_options",),
    "no_include": ("include",),
    "no_temperature": ("temperature",),
    "no_effort": ("reasoning_effort", "reasoning", "thinking"),
}
"""The fields that each adjustment removes from a request."""
_LIMIT_TOO_LARGE = r"max_tokens.{0,60}(too large|less than|range|exceed)|in the completion|\d output tokens"
_TEXTS = ("reasoning_content", "reasoning", "refusal")
_OPAQUE = ("reasoning_details", "extra_content")
_UNSIGNED = {"google": {"thought_signature": "skip_thought_signature_validator"}}


class OpenAIModel(Model):
    _takes_schema = True
    _REFUSALS: ClassVar[dict[str, str]] = {
        "responses": r"/responses\b|responses api",
        "no_logprobs": r"logprobs",
        "no_schema": r"response_format|json_schema|text\.format",
        "no_usage": r"stream_options",
        "no_stream": r"verified to stream|stream(ing)?\W+(is )?(not |un)supported|not support\W+stream",
        "stream": r"\bstream",
        "reasoning_everywhere": r"(?=.*reasoning_content).*(missing|passed back|required)",
        **Model._REFUSALS,
        "no_reasoning_back": r"reasoning_content|messages.*\breasoning\b",
        "signatures": r"thought_signature",
        "new_limit": r"max_completion_tokens",
        "no_include": r"encrypted.content.*not supported",
    }

    def __init__(self, chat: ChatOpenAI, name: str = "", provider_tools: Sequence[dict[str, Any]] = ()) -> None:
        super().__init__(chat, name, provider_tools)
        self.chat = as_subclass(chat, RawChatOpenAI)
        self._responses_chat = self.chat.model_copy(update=_RESPONSES)
        self._learnt = {name: True for word, name in _ADJUSTMENTS_BY_NAME.items() if word in chat.model_name.lower()}

    def _implied_by(self, request: Request) -> Adjustments:
        """What a model put on its own messages, it wants on those that another wrote."""
        echoes = [message.echo for message in request.messages if message.echo]
        signs = {
            "reasoning_everywhere": any(echo.get("reasoning_field") == "reasoning_content" for echo in echoes),
            "signatures": any("extra_content" in call for echo in echoes for call in echo.get("calls", ())),
        }
        return {name: False for name, seen in signs.items() if seen}

    def _chat_for(self, adjustments: Adjustments) -> Any:
        return self._responses_chat if "responses" in adjustments else self.chat

    def _uses_responses(self, request: Request, adjustments: Adjustments) -> bool:
        given = self._bound | ({"tools": [{"type": "function"}]} if request.tools else {})
        return bool(self._chat_for(adjustments)._use_responses_api(given))

    def _sendable(self, request: Request, settings: Settings, adjustments: Adjustments) -> Request:
        request = super()._sendable(request, settings, adjustments)
        if not self._uses_responses(request, adjustments):
            return request
        limit = request.max_tokens and max(request.max_tokens, _SHORTEST_RESPONSE)
        return replace(request, max_tokens=limit, stop=(), logprobs=False)

    def _options(self, request: Request, settings: Settings, adjustments: Adjustments) -> dict[str, Any]:
        options = super()._options(request, settings, adjustments) | {"adjustments": tuple(sorted(adjustments))}
        if "no_stream" in adjustments and "stream" not in adjustments:
            options["stream"] = False
        if request.schema is not None:
            schema = {"name": "reply", "schema": request.schema}
            if self._uses_responses(request, adjustments):
                options["text"] = {"format": {"type": "json_schema", "strict": False, **schema}}
            else:
                options["response_format"] = {"type": "json_schema", "json_schema": schema}
        return options | {"logprobs": True, "top_logprobs": TOP_LOGPROBS} if request.logprobs else options

    def _body(self, chat: Any, options: dict[str, Any]) -> dict[str, Any]:
        body = super()._body(chat, options)
        text = {name: value for name, value in body.get("text", {}).items() if name != "format"}
        return body | {"text": text or None}

    def _after_refusal(self, failure: Failure, sent: Request, tried: Collection[str]) -> Adjustments:
        said = failure.detail[:1000].lower()
        if "no generations found" in said and "stream" not in tried and "no_stream" not in tried:
            return {"no_stream": False}  # It answered a request for a stream in one piece.
        optional = {"no_logprobs": sent.logprobs, "no_schema": sent.schema is not None}
        untried = [name for name, is_sent in optional.items() if is_sent and name not in tried]
        # Some servers refuse these two with a 500, and others without saying what they refuse.
        if named := next((name for name in untried if re.search(self._REFUSALS[name], said)), None):
            return {named: "invalid schema" not in said}
        guess = dict.fromkeys(untried[:1], False) if failure.is_refusal and failure.status not in (0, 404) else {}
        return super()._after_refusal(failure, sent, tried) or guess


class NamedOpenAIModel(OpenAIModel):
    """Built from the settings, which its errors can therefore name."""

    _needs_timeout = False

    def __init__(
        self, name: str, settings: Settings, args: dict[str, Any], provider_tools: Sequence[dict[str, Any]] = ()
    ) -> None:
        environment = settings.environment
        self._url = _checked_url(args.get("base_url") or environment.get("OPENAI_BASE_URL", _OFFICIAL_URL))
        self._official = f".{urlsplit(self._url).hostname}".endswith(".api.openai.com")
        self._key = args.get("api_key") or environment.get("OPENAI_API_KEY", "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise ConfigError("OPENAI_API_KEY holds a character that no key has. Paste the key again.")
        self._http = openai.DefaultHttpxClient(trust_env=is_remote(self._url))
        project = environment.get("OPENAI_PROJECT_ID")
        fields: dict[str, Any] = {
            "model": name,
            "base_url": self._url,
            "api_key": self._key or _NO_KEY,
            "organization": environment.get("OPENAI_ORG_ID"),
            "default_headers": {"OpenAI-Project": project} if project else None,
            "http_client": self._http,
            "openai_proxy": None,
            "http_socket_options": (),
            "timeout": settings.request_timeout,
            "max_retries": 0,
            "stream_usage": True,
            "require_finish_signal": True,
            "temperature": settings.temperature,
            "max_tokens": settings.max_tokens,
        } | (_RESPONSES if self._official or provider_tools else {"use_responses_api": False})
        known = {each for key, field in ChatOpenAI.model_fields.items() for each in (key, field.alias)}
        body = {key: value for key, value in args.items() if key not in known} | args.get("extra_body", {})
        fields |= {key: value for key, value in args.items() if key in known} | {"extra_body": body or None}
        super().__init__(with_profile(ChatOpenAI(**fields), args), f"openai/{name}", provider_tools)
        if not self._official:
            self._learnt["old_limit"] = True  # Many servers ignore `max_completion_tokens` without a word.

    def _usual_context(self) -> int:
        return _OFFICIAL_CONTEXT if self._official else UNKNOWN_CONTEXT

    def _options(self, request: Request, settings: Settings, adjustments: Adjustments) -> dict[str, Any]:
        if self._official and not self._key:
            raise self._no_key()
        options = super()._options(request, settings, adjustments)
        # Many compatible servers have no limit of their own, and a small model can repeat itself without end.
        bounded = request.schema is not None or settings.guidance == "on" or "room_to_think" in adjustments
        if bounded and not (self._official or self.chat.max_tokens or "no_limit" in adjustments):
            options.setdefault("max_tokens", self.traits(settings).reply_tokens)
        return options

    def _effort_options(self, effort: str, adjustments: Adjustments) -> dict[str, Any]:
        if effort == "off" and self.chat.model_name.startswith("deepseek-"):
            return {"extra_body": {"thinking": {"type": "disabled"}} | (self.chat.extra_body or {})}
        return super()._effort_options(effort, adjustments)

    def _after_refusal(self, failure: Failure, sent: Request, tried: Collection[str]) -> Adjustments:
        """vLLM refuses a limit that does not fit its context, which may be smaller than we assume."""
        ours = not (sent.max_tokens or self.chat.max_tokens or self._official) and "no_limit" not in tried
        if ours and failure.status in (400, 413) and re.search(_LIMIT_TOO_LARGE, failure.detail):
            return {"no_limit": True}
        return super()._after_refusal(failure, sent, tried)

    def _explain(self, failure: Failure, settings: Settings) -> ModelError:
        if failure.unreachable:
            return ModelUnavailable(f"Cannot reach {self._url}. Check that the server is up, and OPENAI_BASE_URL.")
        if failure.unreadable:
            return ModelError(f"{self._url} does not answer in OpenAI's format. Check OPENAI_BASE_URL.")
        if failure.status == 404:
            fix = "Set AGENT_MODEL, or check that OPENAI_BASE_URL is right (most end in /v1)."
            return not_installed(self._url, self.chat.model_name, self._installed(), fix)
        return self._no_key() if failure.status == 401 and not self._key else super()._explain(failure, settings)

    def close(self) -> None:
        self._http.close()

    def _no_key(self) -> ModelError:
        return ModelError(f"{self.name} needs a key. Set OPENAI_API_KEY in the environment or in .env.")

    def _installed(self) -> list[str]:
        with suppress(openai.OpenAIError, ValueError, AttributeError, TypeError):
            return [model.id for model in self.chat.root_client.models.list(timeout=5).data]
        return []


def _checked_url(text: str) -> str:
    with suppress(ValueError):
        url = urlsplit(text.strip())
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return text.strip().rstrip("/")
    raise ConfigError("OPENAI_BASE_URL is not a URL. Write it in full, as in http://127.0.0.1:8080/v1.")


class ErrorBody(Exception):
    """An error that came with HTTP 200."""

    def __init__(self, body: Any) -> None:
        self.body = body
        self.code = body.get("code") if isinstance(body, dict) else None


class RawChatOpenAI(ChatOpenAI):
    """Keeps what compatible servers send beside OpenAI's fields, and sends it back. Each call takes `adjustments`."""

    def _get_request_payload(self, input_: Any, *, stop: list[str] | None = None, **kwargs: Any) -> dict[str, Any]:
        adjustments = kwargs.pop("adjustments", ())
        responses = self._use_responses_api(self._default_params | kwargs)
        payload = super()._get_request_payload(input_ if responses else [], stop=stop, **kwargs)
        extra = dict(payload.get("extra_body") or {})
        if not responses:
            if "old_limit" in adjustments and "new_limit" not in adjustments and "max_completion_tokens" in payload:
                payload["max_tokens"] = payload.pop("max_completion_tokens")
            # The SDK walks its own arguments by their types, at a third of a request's CPU. It would also
            # parse a reply to `response_format`, and raise if that is cut off.
            extra |= {name: payload.pop(name) for name in ("tools", "response_format") if name in payload}
            convert, form = partial(self._wire_message, adjustments=adjustments), (self.model_name, adjustments)
            extra["messages"] = [serialized(message, convert, form) for message in input_]
            # It also searches every list for large images, unless it meets a tuple, which JSON writes alike.
            extra |= {name: tuple(extra[name]) for name in ("messages", "tools") if name in extra}
        for name in chain.from_iterable(_LEFT_OUT.get(adjustment, ()) for adjustment in adjustments):
            payload.pop(name, None)
            extra.pop(name, None)
        return payload | {"extra_body": extra}

    def _wire_message(self, message: BaseMessage, adjustments: Collection[str]) -> dict[str, Any]:
        # LangChain builds a whole request to convert one message, which plain text does not need.
        if message.type == "human" and isinstance(message.content, str):
            return {"content": message.content, "role": "user"}
        if isinstance(message, ToolMessage):
            return {"content": message.content, "role": "tool", "tool_call_id": message.tool_call_id}
        if message.type != "ai":
            return dict(super()._get_request_payload([message])["messages"][0])
        # LangChain would search an assistant's text for audio, letter by letter.
        [wire] = super()._get_request_payload([message.model_copy(update={"content": ""})])["messages"]
        wire["content"] = str(message.text)
        return _with_echo(wire, message, adjustments)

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
            part |= {"usage": usage, "cost": (chunk.get("usage") or {}).get("cost")}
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
            if (args := parsed_arguments(call["args"])) is not None:
                message.tool_calls.append({"type": "tool_call", "id": call["id"], "name": call["name"], "args": args})
        message.response_metadata[RAW] = [part | {"cost": (data.get("usage") or {}).get("cost")}]
        return result


def _text(said: dict[str, Any]) -> str:
    content = said.get("content") or ""
    return content if isinstance(content, str) else "".join(b.get("text", "") for b in content if b["type"] == "text")


def _raw_part(said: dict[str, Any]) -> dict[str, Any]:
    part = {name: said[name] for name in _TEXTS if said.get(name) and isinstance(said[name], str)}
    part |= {name: said[name] for name in _OPAQUE if said.get(name)}
    return part | {"tool_calls": raw_calls(said["tool_calls"])} if said.get("tool_calls") else part


def _with_echo(wire: dict[str, Any], message: BaseMessage, adjustments: Collection[str]) -> dict[str, Any]:
    """An assistant's message with what its provider wants back."""
    echo, calls = message.response_metadata.get(ECHO, {}), wire.get("tool_calls", ())
    wire |= {name: echo[name] for name in _OPAQUE if name in echo}
    if "no_reasoning_back" not in adjustments:
        if reasoning := message.additional_kwargs.get("reasoning_content"):
            wire[echo.get("reasoning_field", "reasoning_content")] = reasoning
        if "reasoning_everywhere" in adjustments:
            wire.setdefault("reasoning_content", "")
    for call, own in zip(calls, echo.get("calls", ()), strict=False):
        call |= {"extra_content": own["extra_content"]} if "extra_content" in own else {}
    if calls and "signatures" in adjustments and "reasoning_details" not in wire:
        calls[0].setdefault("extra_content", _UNSIGNED)
    return wire
