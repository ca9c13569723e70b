"""`openai/NAME`: Chat Completions, at OpenAI or any compatible server.

The reply is read as plain JSON: the SDK costs a quarter of a turn's CPU, and LangChain's parser completes
arguments that were cut off.
"""

import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import httpx

from turnkeeper.common.text import to_json
from turnkeeper.errors import ConfigError, ModelError, ModelUnavailable
from turnkeeper.exchange import RawCall, RawReply, Request
from turnkeeper.models.base import Model, OnText, Traits, reply_room
from turnkeeper.models.failures import not_installed, refused
from turnkeeper.models.transport import client, error_text, failures, lines
from turnkeeper.models.wire import wire_message, wire_tool
from turnkeeper.settings import Settings

_OFFICIAL_URL = "https://api.openai.com/v1"
_OFFICIAL_CONTEXT = 128_000
_COMPATIBLE_CONTEXT = 32_768
_HEADERS = {"OPENAI_ORG_ID": "OpenAI-Organization", "OPENAI_PROJECT_ID": "OpenAI-Project"}


class OpenAIModel(Model):
    def __init__(self, name: str, environment: Mapping[str, str]) -> None:
        self.name = f"openai/{name}"
        self._model = name
        self._url = environment.get("OPENAI_BASE_URL", _OFFICIAL_URL).rstrip("/")
        self._official = self._url == _OFFICIAL_URL
        self._key = environment.get("OPENAI_API_KEY", "").strip()
        if not (self._key.isascii() and self._key.isprintable()):
            raise ConfigError("OPENAI_API_KEY holds a character that no key has. Paste the key again.")
        headers = {header: environment[variable] for variable, header in _HEADERS.items() if variable in environment}
        headers |= {"Content-Type": "application/json"} | (
            {"Authorization": f"Bearer {self._key}"} if self._key else {}
        )
        self._http = client(_checked_url(self._url), headers)

    def traits(self, settings: Settings) -> Traits:
        context = settings.context_tokens or (_OFFICIAL_CONTEXT if self._official else _COMPATIBLE_CONTEXT)
        return Traits(context, reply_room(settings, context))

    def complete(self, request: Request, settings: Settings, on_text: OnText, stream: bool) -> RawReply:
        if self._official and not self._key:
            raise self._no_key()
        body, seconds = self._body(request, settings, stream), settings.request_timeout
        unreachable = f"Cannot reach {self._url}. Check that the server is up, and OPENAI_BASE_URL."
        unreadable = f"{self._url} does not answer in OpenAI's format. Check OPENAI_BASE_URL."
        with failures(self.name, seconds, unreachable, unreadable):
            return self._post(body, seconds, on_text)

    def close(self) -> None:
        self._http.close()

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
        content = to_json(body).encode("utf-8", "replace")
        with self._http.stream("POST", "/chat/completions", content=content, timeout=seconds) as response:
            if response.is_success:
                if body.get("stream") and "json" not in response.headers.get("content-type", ""):
                    return self._read(_events(response), on_text)
                return self._read([json.loads(response.read())], None)
            status, detail = response.status_code, error_text(response)
        if status == 400 and body.pop("response_format", None):  # Not every server takes a schema.
            return self._post(body, seconds, on_text)
        if detail.startswith("tool_use_failed"):
            return RawReply(parse_error=detail)
        if status == 404:
            fix = "Set AGENT_MODEL, or check that OPENAI_BASE_URL is right (most end in /v1)."
            raise not_installed(self._url, self._model, self._installed(), fix)
        if status == 401 and not self._key:
            raise self._no_key()
        raise refused(self.name, status, detail, response.headers.get("retry-after"))

    def _no_key(self) -> ModelError:
        return ModelError(f"{self.name} needs a key. Set OPENAI_API_KEY in the environment or in .env.")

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
        with suppress(httpx.HTTPError, ValueError, LookupError, TypeError):
            return [model["id"] for model in self._http.get("/models", timeout=5).json()["data"]]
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


def _events(response: httpx.Response) -> Iterator[Any]:
    for line in lines(response):
        if line.startswith(b"data:") and (data := line[5:].strip()) not in (b"", b"[DONE]"):
            yield json.loads(data)


def _checked_url(text: str) -> httpx.URL:
    with suppress(httpx.InvalidURL):
        if (url := httpx.URL(text)).scheme in ("http", "https") and url.host:
            return url
    raise ConfigError("OPENAI_BASE_URL is not a URL. Write it in full, as in http://127.0.0.1:8080/v1.")
