"""`ollama/NAME`, over Ollama's own HTTP API.

Its Python client strips nested tool schemas and cannot turn off silent truncation, so it is not used here.
"""

import json
import re
from collections.abc import Mapping
from contextlib import AbstractContextManager, suppress
from typing import Any

import httpx

from turnkeeper.common.text import to_json
from turnkeeper.errors import ConfigError, ModelError, ModelUnavailable
from turnkeeper.exchange import TOP_LOGPROBS, PromptMessage, RawCall, RawReply, Request, Token
from turnkeeper.models.base import LOCAL_CONTEXT, Model, OnText, Traits, reply_room
from turnkeeper.models.failures import not_installed, refused
from turnkeeper.models.transport import client, error_text, failures, lines
from turnkeeper.models.wire import wire_tool
from turnkeeper.settings import Settings

# Models sold as "4B" count up to about 4.5 billion parameters.
_SMALL_MODEL = 4.5e9
_PARSE_ERROR = re.compile(
    r"pars(e|ing).{0,40}(tool|call)|tool.{0,40}pars|invalid character|unexpected end of JSON|XML syntax", re.I
)


class OllamaModel(Model):
    def __init__(
        self,
        name: str,
        host: str | None,
        headers: Mapping[str, str] | None = None,
        options: Mapping[str, Any] | None = None,
        fields: Mapping[str, Any] | None = None,
    ) -> None:
        """`options` and `fields` go into each request, and outrank the settings."""
        self.name = f"ollama/{name}"
        self._model = name
        self._options = dict(options or {})
        self._fields = dict(fields or {})
        self._shown: dict[str, Any] | None = None
        self._http = client(server_url(host), headers)

    def traits(self, settings: Settings) -> Traits:
        if self._shown is None:
            seconds = min(settings.request_timeout, 30)
            with self._failures(seconds):
                response = self._http.post("/api/show", json={"model": self._model}, timeout=seconds)
                if response.is_error:
                    raise self._refusal(response.status_code, error_text(response))
                self._shown = response.json()
        info = self._shown.get("model_info") or {}
        trained = next((size for key, size in info.items() if key.endswith(".context_length")), None)
        wanted = self._options.get("num_ctx") or settings.context_tokens or LOCAL_CONTEXT
        context = min(wanted, trained or wanted)
        takes_tools = "tools" in self._shown.get("capabilities", ["tools"])
        small = 0 < _parameter_count(self._shown) <= _SMALL_MODEL
        guidance: Any = "always" if small or not takes_tools else "after_fault"
        return Traits(context, reply_room(settings, context), takes_tools, guidance)

    def complete(self, request: Request, settings: Settings, on_text: OnText, stream: bool) -> RawReply:
        # Always streamed: hanging up is the only way to make the server stop a cancelled request.
        body, seconds = self._body(request, settings), settings.request_timeout
        text: list[str] = []
        reasoning: list[str] = []
        calls: list[RawCall] = []
        tokens: list[Token] = []
        line: dict[str, Any] = {}
        with (
            self._failures(seconds),
            self._http.stream("POST", "/api/chat", json=body, timeout=seconds) as response,
        ):
            if response.is_error:
                return self._slip(response.status_code, error_text(response))
            for line in map(json.loads, lines(response)):
                if "error" in line:
                    return self._slip(500, str(line["error"]))
                message = line.get("message") or {}
                text.append(message.get("content") or "")
                reasoning.append(message.get("thinking") or "")
                calls += map(_raw_call, message.get("tool_calls") or ())
                tokens += map(_token, line.get("logprobs") or ())
                on_text(text[-1])
        if not line.get("done"):
            raise ModelUnavailable(f"Ollama stopped in mid-reply for {self._model}. Check its log, then resume.")
        return RawReply(
            "".join(text),
            tuple(calls),
            line.get("done_reason") or "stop",
            "".join(reasoning),
            input_tokens=line.get("prompt_eval_count", 0),
            output_tokens=line.get("eval_count", 0),
            extra={"prompt_seconds": round(line.get("prompt_eval_duration", 0) / 1e9, 3)},
            tokens=tuple(tokens),
        )

    def installed(self) -> list[str]:
        with suppress(httpx.HTTPError, ValueError, LookupError, TypeError):
            return [model["name"] for model in self._http.get("/api/tags", timeout=5).json()["models"]]
        return []

    def close(self) -> None:
        self._http.close()

    def _body(self, request: Request, settings: Settings) -> dict[str, Any]:
        traits = self.traits(settings)
        options = {
            "temperature": settings.temperature or 0,
            "num_predict": traits.reply_tokens,
        } | self._options
        options["num_ctx"] = traits.context_tokens
        if request.max_tokens:
            options["num_predict"] = request.max_tokens
        if request.stop:
            options["stop"] = list(request.stop)
        body = self._fields | {
            "model": self._model,
            "messages": [_message(message) for message in request.messages],
            "options": options,
            "stream": True,
            "truncate": False,
        }
        if request.logprobs:
            body |= {"logprobs": True, "top_logprobs": TOP_LOGPROBS}
        if request.tools:
            body["tools"] = [wire_tool(tool) for tool in request.tools]
        if request.schema is not None:
            body["format"] = request.schema
        if request.schema is not None or request.max_tokens:
            body.setdefault("think", False)  # Reasoning would use up a short reply's tokens.
        return body

    def _slip(self, status: int, detail: str) -> RawReply:
        if status == 500 and _PARSE_ERROR.search(detail):
            return RawReply(parse_error=detail)
        raise self._refusal(status, detail)

    def _refusal(self, status: int, detail: str) -> ModelError:
        if status == 404:
            fix = f'Run "ollama pull {self._model}" or set AGENT_MODEL.'
            return not_installed("Ollama", self._model, self.installed(), fix)
        if "does not support tools" in detail:
            return ModelError(f"{self.name} has no tool support of its own. Set AGENT_GUIDANCE to auto or on.")
        return refused(self.name, status, detail)

    def _failures(self, seconds: float) -> AbstractContextManager[None]:
        url = self._http.base_url
        unreachable = (
            f'Cannot reach Ollama at {url}. Start it with "ollama serve", set OLLAMA_HOST, '
            "or set AGENT_MODEL=local to run without a server."
        )
        return failures(self.name, seconds, unreachable, f"{url} does not answer as Ollama does. Check OLLAMA_HOST.")


def server_url(host: str | None) -> httpx.URL:
    """Read OLLAMA_HOST as Ollama does: the port is 11434 only where no scheme is given."""
    given = (host or "").strip() or "127.0.0.1"
    bare = "://" not in given
    try:
        url = httpx.URL(f"http://{'127.0.0.1' if given[0] == ':' else ''}{given}" if bare else given)
    except httpx.InvalidURL:
        raise ConfigError("OLLAMA_HOST is not an address. Write host, host:port or a URL.") from None
    if bare and not re.search(r":\d+$", given.partition("/")[0]):
        url = url.copy_with(port=11434)
    return url.copy_with(host="127.0.0.1") if url.host == "0.0.0.0" else url


def _message(message: PromptMessage) -> dict[str, Any]:
    wire: dict[str, Any] = {"role": message.role, "content": message.content}
    if message.calls:
        wire["tool_calls"] = [{"id": c.id, "function": {"name": c.name, "arguments": c.args}} for c in message.calls]
    if message.call_id:
        wire |= {"tool_call_id": message.call_id, "tool_name": message.name}
    if message.reasoning:
        wire["thinking"] = message.reasoning
    return wire


def _raw_call(call: dict[str, Any]) -> RawCall:
    function = call.get("function") or {}
    arguments = function.get("arguments") or {}
    text = arguments if isinstance(arguments, str) else to_json(arguments)
    return RawCall(function.get("name") or "", text, call.get("id") or "")


def _token(given: dict[str, Any]) -> Token:
    alternatives = tuple((each["token"], each["logprob"]) for each in given.get("top_logprobs") or ())
    return Token(given["token"], given["logprob"], alternatives)


def _parameter_count(shown: dict[str, Any]) -> float:
    if count := (shown.get("model_info") or {}).get("general.parameter_count"):
        return float(count)
    size = re.fullmatch(r"(\d+\.?\d*)([MB])", (shown.get("details") or {}).get("parameter_size", ""))
    return float(size[1]) * (1e9 if size[2] == "B" else 1e6) if size else 0
