"""`ollama/NAME`, and a `ChatOllama` that the user built."""

import json
import re
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any, ClassVar, cast

import httpx
from langchain_core.exceptions import IncompleteStreamError
from langchain_core.messages import BaseMessage
from langchain_ollama import ChatOllama
from ollama import ResponseError
from pydantic import PrivateAttr

from turnkeeper.errors import ConfigError, ModelError, ModelUnavailable
from turnkeeper.exchange import TOP_LOGPROBS, RawReply, Request
from turnkeeper.models.base import (
    LOCAL_CONTEXT,
    UNKNOWN_CONTEXT,
    Adjustments,
    Model,
    Traits,
    as_subclass,
    is_remote,
    nearest_effort,
    reply_room,
)
from turnkeeper.models.failures import Failure, UseFallback, not_installed, read_failure
from turnkeeper.models.messages import serialized
from turnkeeper.models.replies import RAW, raw_calls
from turnkeeper.settings import Settings

# Models sold as "4B" count up to about 4.5 billion parameters.
_SMALL_MODEL = 4.5e9
_CLOUD_HOST = "ollama.com"
_CLOUD_TAG = re.compile(r":([^:/]*-)?cloud$", re.IGNORECASE)
# By default the last 64 tokens are penalized, the prompt's among them, so a model rewords the name that it should copy.
_NO_PENALTY = {"repeat_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
_USUAL_THINK_VALUES = (False, "low", "medium", "high")


class OllamaModel(Model):
    has_list_price = False
    _takes_schema = True
    _REFUSALS: ClassVar[dict[str, str]] = {"no_think_levels": r"think value"}  # Older servers take few.

    def __init__(self, chat: ChatOllama, settings: Settings, options: dict[str, Any] | None = None) -> None:
        """`options` are those for which `ChatOllama` has no field. Its own outrank the settings."""
        self._shown: dict[str, Any] | None = None
        super().__init__(as_subclass(chat, RawChatOllama), f"ollama/{chat.model}")
        self._own_options = chat._chat_params([])["options"] | (options or {})
        self._has_own_client = self._needs_timeout = bool(chat.client_kwargs or chat.sync_client_kwargs)
        self._http = chat._client._client if self._has_own_client else _client(chat.base_url, settings)
        self.chat._http = self._http

    @property
    def profile(self) -> Mapping[str, Any]:
        """LangChain has none for Ollama's models, so it is made from what the server has said of this one."""
        shown = self._shown or {}
        abilities = shown.get("capabilities", ("tools", "vision"))
        values = (shown.get("thinking") or {}).get("values") or _USUAL_THINK_VALUES
        sizes = (size for key, size in (shown.get("model_info") or {}).items() if key.endswith(".context_length"))
        return {
            "max_input_tokens": next(sizes, None),
            "tool_calling": "tools" in abilities,
            "image_inputs": "vision" in abilities,
            "reasoning_output": "thinking" in abilities,
            "reasoning_effort_levels": [value or "none" for value in values if value is not True],
            "structured_output": not (shown and self._is_cloud()),
            **super().profile,
        }

    def traits(self, settings: Settings) -> Traits:
        small = 0 < _parameter_count(self._show(settings)) <= _SMALL_MODEL
        profile, cloud = self.profile, self._is_cloud()
        trained, takes_tools = profile["max_input_tokens"], profile["tool_calling"]
        usual = (trained or UNKNOWN_CONTEXT) if cloud else LOCAL_CONTEXT
        wanted = self._own_options.get("num_ctx") or settings.context_tokens or usual
        context = min(wanted, trained or wanted)
        # Guidance rests on `format`, which the cloud ignores.
        guidance: Any = "always" if not takes_tools else "never" if cloud else "always" if small else "after_fault"
        return Traits(context, reply_room(settings, context), takes_tools, guidance, profile["image_inputs"])

    def close(self) -> None:
        super().close()
        if not self._has_own_client:
            self._http.close()

    def _is_cloud(self) -> bool:
        """A local server passes on a cloud model's description unchanged, so often only the tag shows it."""
        tagged = _CLOUD_TAG.search(self.chat.model)
        return bool(tagged or (self._shown or {}).get("remote_host")) or self._http.base_url.host == _CLOUD_HOST

    def _sendable(self, request: Request, settings: Settings, adjustments: Adjustments) -> Request:
        self._show(settings)
        return super()._sendable(request, settings, adjustments)

    def _options(self, request: Request, settings: Settings, adjustments: Adjustments) -> dict[str, Any]:
        traits, bound = self.traits(settings), {name: value for name, value in self._bound.items() if name != "tools"}
        limit = traits.reply_tokens if settings.max_tokens or not self._is_cloud() else None
        options: dict[str, Any] = {"temperature": settings.temperature or 0} | ({"num_predict": limit} if limit else {})
        options |= (_NO_PENALTY if request.copies else {}) | self._own_options
        options |= {"num_ctx": traits.context_tokens} | bound.get("options", {})
        if stop := [*request.stop, *(bound.pop("stop", None) or ())]:
            options["stop"] = stop
        if request.max_tokens:
            options["num_predict"] = request.max_tokens
        given: dict[str, Any] = {"reasoning": self._think(request, settings, adjustments)} | bound
        if request.logprobs:
            given |= {"logprobs": True, "top_logprobs": TOP_LOGPROBS}
        return given | {"options": options} | ({} if request.schema is None else {"format": request.schema})

    def _think(self, request: Request, settings: Settings, adjustments: Adjustments) -> bool | str | None:
        if self.chat.reasoning is not None:
            return cast(bool | str, self.chat.reasoning)
        # Reasoning would use up a short reply's tokens, and may escape a schema.
        least = request.schema is not None or request.max_tokens or "least_reasoning" in adjustments
        effort, profile = "off" if least else settings.reasoning, self.profile
        if effort is None or not profile["reasoning_output"]:
            return False if effort == "off" else None
        levels = () if "no_think_levels" in adjustments else profile["reasoning_effort_levels"]
        level = nearest_effort(effort, levels)
        return level if level in levels and level != "none" else effort != "off"

    def _body(self, chat: Any, options: dict[str, Any]) -> dict[str, Any]:
        return dict(chat._chat_params([], **options))

    def _after_refusal(self, failure: Failure, sent: Request, tried: Collection[str]) -> Adjustments:
        # Its grammar takes only part of JSON Schema, and no `\d` in a pattern. The reply is validated anyway.
        if sent.schema and re.search(r"schema|grammar", failure.detail, re.IGNORECASE) and "no_schema" not in tried:
            return {"no_schema": False}
        return super()._after_refusal(failure, sent, tried)

    def _after_empty_reply(self, reply: RawReply, sent: Request, settings: Settings) -> Adjustments:
        """Thinking is on by default, and counts against `num_predict`. Unless it was asked for, it gives way."""
        unasked = settings.reasoning is None and self.chat.reasoning is None and "reasoning" not in self._bound
        if unasked and reply.finish_reason == "length" and not (sent.schema or sent.max_tokens):
            return {"least_reasoning": False}
        return super()._after_empty_reply(reply, sent, settings)

    def _explain(self, failure: Failure, settings: Settings) -> ModelError:
        url, name = self._http.base_url, self.chat.model
        if failure.unreachable:
            return ModelUnavailable(
                f'Cannot reach Ollama at {url}. Start it with "ollama serve", set OLLAMA_HOST, '
                "or set AGENT_MODEL=local to run without a server."
            )
        if failure.status == 404:
            return not_installed("Ollama", name, self._installed(), f'Run "ollama pull {name}" or set AGENT_MODEL.')
        if "does not support tools" in failure.detail:
            return ModelError(f"{self.name} has no tool support of its own. Set AGENT_GUIDANCE to auto or on.")
        if failure.unreadable:
            return ModelError(f"{url} does not answer as Ollama does. Check OLLAMA_HOST.")
        return super()._explain(failure, settings)

    def _show(self, settings: Settings) -> dict[str, Any]:
        if self._shown is None:
            seconds = min(settings.request_timeout, 30)
            try:
                response = _checked(self._http.post("/api/show", json={"model": self.chat.model}, timeout=seconds))
                self._shown = dict(response.json())
            except (httpx.HTTPError, ResponseError, ValueError, TypeError) as error:
                explained = self._explain(read_failure(error, settings), settings)
                raise UseFallback(str(explained)) if isinstance(error, self.falls_back_on) else explained from None
        return self._shown

    def _installed(self) -> list[str]:
        with suppress(httpx.HTTPError, ValueError, LookupError, TypeError):
            return [model["name"] for model in self._http.get("/api/tags", timeout=5).json()["models"]]
        return []


def by_name(name: str, settings: Settings, args: dict[str, Any]) -> OllamaModel:
    fields = {key: value for key, value in args.items() if key in ChatOllama.model_fields}
    options = {key: value for key, value in args.items() if key not in fields}
    # Unvalidated, it builds no clients of its own, which would go unused.
    chat = ChatOllama(model=name, **fields) if fields else ChatOllama.model_construct(model=name)
    return OllamaModel(chat, settings, options.pop("options", {}) | options)


def server_url(host: str | None) -> httpx.URL:
    """Read OLLAMA_HOST as Ollama does: the port is 11434 only where no scheme is given."""
    given = (host or "").strip() or "127.0.0.1"
    given = f"https://{given}" if given == _CLOUD_HOST else given
    bare = "://" not in given
    try:
        url = httpx.URL(f"http://{'127.0.0.1' if given[0] == ':' else ''}{given}" if bare else given)
    except httpx.InvalidURL:
        raise ConfigError("OLLAMA_HOST is not an address. Write host, host:port or a URL.") from None
    if bare and not re.search(r":\d+$", given.partition("/")[0]):
        url = url.copy_with(port=11434)
    return url.copy_with(host="127.0.0.1") if url.host == "0.0.0.0" else url


def _client(host: str | None, settings: Settings) -> httpx.Client:
    url = server_url(host or settings.environment.get("OLLAMA_HOST"))
    key = settings.environment.get("OLLAMA_API_KEY", "").strip()
    return httpx.Client(
        base_url=url,
        headers={"Authorization": f"Bearer {key}"} if key else None,
        timeout=settings.request_timeout,
        limits=httpx.Limits(max_connections=None),
        trust_env=is_remote(str(url)),
        follow_redirects=True,
    )


def _parameter_count(shown: dict[str, Any]) -> float:
    if count := (shown.get("model_info") or {}).get("general.parameter_count"):
        return float(count)
    size = re.fullmatch(r"(\d+\.?\d*)([MB])", (shown.get("details") or {}).get("parameter_size", ""))
    return float(size[1]) * (1e9 if size[2] == "B" else 1e6) if size else 0


class RawChatOllama(ChatOllama):
    """Posts past the `ollama` client, whose types strip nested schemas, call ids and `truncate`."""

    _http: httpx.Client = PrivateAttr()

    def _chat_params(self, messages: list[BaseMessage], stop: list[str] | None = None, **kwargs: Any) -> dict[str, Any]:
        given = {name: value for name, value in super()._chat_params([], stop, **kwargs).items() if value is not None}
        wires = [serialized(message, self._wire_message, "ollama") for message in messages]
        # Always streamed: hanging up is the only way to make the server stop a cancelled request.
        return given | {"messages": wires, "stream": True, "truncate": False}

    def _wire_message(self, message: BaseMessage) -> dict[str, Any]:
        wire = dict(self._convert_messages_to_ollama_messages([message])[0])
        if not wire["images"]:
            del wire["images"]
        return wire | {"tool_name": message.name} if message.type == "tool" else wire

    def _create_chat_stream(
        self, messages: list[BaseMessage], stop: list[str] | None = None, **kwargs: Any
    ) -> Iterator[dict[str, Any]]:
        parts: list[dict[str, Any]] = []
        done = False
        with self._http.stream("POST", "/api/chat", json=self._chat_params(messages, stop, **kwargs)) as response:
            for line in _lines(response):
                if done:  # Read to the end, so that the connection can be used again.
                    continue
                said = line.setdefault("message", {})
                calls = said.get("tool_calls") or ()
                if calls or said.get("thinking"):
                    parts.append({"tool_calls": raw_calls(calls), "thinking": said.get("thinking") or ""})
                    said["tool_calls"] = [call for call in calls if _is_well_formed(call)]
                if done := line.get("done", False):
                    line |= {RAW: parts, "done_reason": line.get("done_reason") or "stop"}
                yield line
        if not done:
            raise IncompleteStreamError("The stream ended early.")


def _checked(response: httpx.Response) -> httpx.Response:
    if response.is_error:
        error = ResponseError(response.read().decode(errors="replace"), response.status_code)
        vars(error)["response"] = response  # For its Retry-After.
        raise error
    return response


def _lines(response: httpx.Response) -> Iterator[dict[str, Any]]:
    """`iter_lines` also splits at Unicode line breaks, which JSON strings may hold."""
    rest = b""
    for data in chain(_checked(response).iter_bytes(), [b"\n"]):
        *whole, rest = (rest + data).split(b"\n")
        for line in map(json.loads, filter(bytes.strip, whole)):
            if "error" in line:
                raise ResponseError(str(line["error"]))
            yield line


def _is_well_formed(call: dict[str, Any]) -> bool:
    """LangChain raises for any other."""
    function = call.get("function") or {}
    return isinstance(function.get("name"), str) and isinstance(function.get("arguments"), dict)
