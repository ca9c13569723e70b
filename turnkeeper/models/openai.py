"""`openai/NAME`: Chat Completions, at OpenAI or any compatible server.

The SDK carries the request, but the reply is read as plain JSON: typed parsing costs more CPU than the
rest of a turn, and LangChain's parser completes arguments that were cut off.
"""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from typing import Any

import openai

from turnkeeper.errors import ModelError, ModelUnavailable
from turnkeeper.exchange import RawCall, RawReply, Request
from turnkeeper.models.base import Model, OnText, Traits, reply_room
from turnkeeper.models.failures import not_installed, refused, timed_out
from turnkeeper.models.wire import wire_message, wire_tool
from turnkeeper.settings import Settings
from turnkeeper.text import to_json

_OFFICIAL_URL = "https://api.openai.com/v1"
_OFFICIAL_CONTEXT = 128_000
_COMPATIBLE_CONTEXT = 32_768


class OpenAIModel(Model):
    def __init__(self, name: str, environment: Mapping[str, str]) -> None:
        self.name = f"openai/{name}"
        self._model = name
        self._url = environment.get("OPENAI_BASE_URL", _OFFICIAL_URL).rstrip("/")
        self._official = self._url == _OFFICIAL_URL
        self._key = environment.get("OPENAI_API_KEY", "").strip()
        # The SDK insists on a key, which local servers do not ask for.
        self._client = openai.OpenAI(api_key=self._key or "none", base_url=self._url, max_retries=0)

    def traits(self, settings: Settings) -> Traits:
        context = settings.context_tokens or (_OFFICIAL_CONTEXT if self._official else _COMPATIBLE_CONTEXT)
        return Traits(context, reply_room(settings, context))

    def complete(self, request: Request, settings: Settings, on_text: OnText, stream: bool) -> RawReply:
        if self._official and not self._key:
            raise ModelError(f"{self.name} needs a key. Set OPENAI_API_KEY in the environment or in .env.")
        body, seconds = self._body(request, settings, stream), settings.request_timeout
        try:
            try:
                return self._post(body, seconds, on_text)
            except openai.BadRequestError:
                if body.pop("response_format", None) is None:
                    raise
                return self._post(body, seconds, on_text)  # Not every server takes a schema.
        except openai.APITimeoutError:
            raise timed_out(self.name, seconds) from None
        except openai.APIConnectionError:
            raise ModelUnavailable(
                f"Cannot reach {self._url}. Check that the server is up, and OPENAI_BASE_URL."
            ) from None
        except openai.NotFoundError:
            fix = "Set AGENT_MODEL, or check that OPENAI_BASE_URL is right (most end in /v1)."
            raise not_installed(self._url, self._model, self._installed(), fix) from None
        except openai.APIStatusError as error:
            if error.code == "tool_use_failed":
                return RawReply(parse_error=error.message)
            wait = error.response.headers.get("retry-after")
            raise refused(self.name, error.status_code, _detail(error), wait) from None
        except openai.APIError as error:
            raise refused(self.name, 500, _detail(error)) from None
        except (json.JSONDecodeError, AttributeError, TypeError):
            raise ModelError(f"{self._url} does not answer in OpenAI's format. Check OPENAI_BASE_URL.") from None

    def close(self) -> None:
        self._client.close()

    def _body(self, request: Request, settings: Settings, stream: bool) -> dict[str, Any]:
        body: dict[str, Any] = {"model": self._model, "messages": [wire_message(m) for m in request.messages]}
        if request.tools:
            body["tools"] = [wire_tool(tool) for tool in request.tools]
        if request.schema is not None:
            body["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "reply", "schema": request.schema},
            }
        if request.stop:
            body["stop"] = list(request.stop)
        if settings.temperature is not None:
            body["temperature"] = settings.temperature
        if limit := request.max_tokens or settings.max_tokens:
            # Many compatible servers read only the old name, and OpenAI's newer models only the new one.
            body["max_completion_tokens" if self._official else "max_tokens"] = limit
        if stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        return body

    def _post(self, body: dict[str, Any], seconds: float, on_text: OnText) -> RawReply:
        # Given a dict, the SDK would walk all of it in search of files.
        path, content = "/chat/completions", to_json(body).encode("utf-8", "replace")
        options: openai.RequestOptions = {"timeout": seconds}
        if not body.get("stream"):
            return self._read([self._client.post(path, content=content, cast_to=object, options=options)], None)
        with self._client.post(
            path, content=content, cast_to=object, options=options, stream=True, stream_cls=openai.Stream[object]
        ) as chunks:
            return self._read(chunks, on_text)

    def _read(self, chunks: Iterable[Any], on_text: OnText | None) -> RawReply:
        """A whole reply reads as a stream of one chunk."""
        text: list[str] = []
        reasoning: list[str] = []
        calls = _Calls()
        usage: dict[str, Any] = {}
        finish = ""
        for chunk in chunks:
            if chunk.get("error"):
                raise refused(self.name, 500, to_json(chunk["error"]))
            usage = chunk.get("usage") or usage
            for choice in (chunk.get("choices") or ())[:1]:
                part = choice.get("delta") or choice.get("message") or {}
                finish = choice.get("finish_reason") or finish
                text.append(_text(part.get("content")) or part.get("refusal") or "")
                reasoning.append(part.get("reasoning_content") or part.get("reasoning") or "")
                for call in part.get("tool_calls") or ():
                    calls.add(call, whole=on_text is None)
                if on_text:
                    on_text(text[-1])
        if on_text and not finish:
            raise ModelUnavailable(f"{self.name} stopped in mid-reply. Check the server, then resume.")
        cached = (usage.get("prompt_tokens_details") or {}).get("cached_tokens")
        return RawReply(
            "".join(text),
            calls.whole(),
            finish or "stop",
            "".join(reasoning),
            input_tokens=usage.get("prompt_tokens") or 0,
            output_tokens=usage.get("completion_tokens") or 0,
            extra={"cached_tokens": cached} if cached else {},
        )

    def _installed(self) -> list[str]:
        with suppress(openai.OpenAIError, ValueError, AttributeError, TypeError):
            return [model.id for model in self._client.models.list(timeout=5).data]
        return []


class _Calls:
    """Joins the fragments of streamed calls. Some servers give no index, or 0 for every call."""

    def __init__(self) -> None:
        self._calls: list[dict[str, Any]] = []
        self._by_index: dict[int | None, dict[str, Any]] = {}

    def add(self, fragment: dict[str, Any], whole: bool) -> None:
        function, call_id = fragment.get("function") or {}, fragment.get("id") or ""
        call = self._by_index.get(fragment.get("index"))
        if whole or call is None or (function.get("name") and call["name"] and call_id != call["id"]):
            call = self._by_index[fragment.get("index")] = {"id": call_id, "name": "", "arguments": []}
            self._calls.append(call)
        call["name"] = call["name"] or function.get("name") or ""
        arguments = function.get("arguments") or ""
        call["arguments"].append(arguments if isinstance(arguments, str) else to_json(arguments))

    def whole(self) -> tuple[RawCall, ...]:
        return tuple(RawCall(call["name"], "".join(call["arguments"]), str(call["id"])) for call in self._calls)


def _text(content: str | list[dict[str, Any]] | None) -> str:
    if isinstance(content, list):
        return "".join(block.get("text", "") for block in content if block.get("type") == "text")
    return content or ""


def _detail(error: openai.APIError) -> str:
    message = error.body.get("message") if isinstance(error.body, dict) else None
    return " ".join(str(part) for part in (error.code, message or error.message) if part)
