"""`ollama/NAME`, and a `ChatOllama` that the user built."""

import re
from contextlib import suppress
from typing import Any

import httpx
from langchain_ollama import ChatOllama
from ollama import ResponseError

from turnkeeper.errors import ConfigError, ModelError, ModelUnavailable
from turnkeeper.exchange import TOP_LOGPROBS, RawReply, Request
from turnkeeper.models.adapter import LangChainModel, as_subclass
from turnkeeper.models.base import LOCAL_CONTEXT, UNKNOWN_CONTEXT, OnText, Traits, is_remote, reply_room
from turnkeeper.models.chat_ollama import RawChatOllama, checked
from turnkeeper.models.failures import Failure, not_installed, read_failure
from turnkeeper.settings import Settings

# Models sold as "4B" count up to about 4.5 billion parameters.
_SMALL_MODEL = 4.5e9
_CLOUD_HOST = "ollama.com"
# By default the last 64 tokens are penalized, the prompt's among them, so a model rewords the name that it should copy.
_NO_PENALTY = {"repeat_penalty": 1.0, "presence_penalty": 0.0, "frequency_penalty": 0.0}
_THINK = {"off": False, "minimal": "low", "xhigh": "high", "max": "high"}


class OllamaModel(LangChainModel):
    def __init__(self, chat: ChatOllama, settings: Settings, options: dict[str, Any] | None = None) -> None:
        """`options` are those for which `ChatOllama` has no field. Its own outrank the settings."""
        super().__init__(as_subclass(chat, RawChatOllama), f"ollama/{chat.model}")
        self._own_options = chat._chat_params([])["options"] | (options or {})
        self._shown: dict[str, Any] | None = None
        self._takes_levels = True
        self._borrowed = bool(chat.client_kwargs or chat.sync_client_kwargs)
        self._times_out = not self._borrowed
        self._http = self.chat._http = chat._client._client if self._borrowed else _client(chat.base_url, settings)

    def traits(self, settings: Settings) -> Traits:
        shown = self._show(settings)
        info = shown.get("model_info") or {}
        trained = next((size for key, size in info.items() if key.endswith(".context_length")), None)
        cloud = bool(shown.get("remote_host")) or self._http.base_url.host == _CLOUD_HOST
        usual = (trained or UNKNOWN_CONTEXT) if cloud else LOCAL_CONTEXT
        wanted = self._own_options.get("num_ctx") or settings.context_tokens or usual
        context = min(wanted, trained or wanted)
        takes_tools = "tools" in shown.get("capabilities", ["tools"])
        small = 0 < _parameter_count(shown) <= _SMALL_MODEL
        # Guidance rests on `format`, which the cloud ignores.
        guidance: Any = "always" if not takes_tools else "never" if cloud else "always" if small else "after_fault"
        takes_images = "vision" in shown.get("capabilities", ["vision"])
        return Traits(context, reply_room(settings, context), takes_tools, guidance, takes_images)

    def sampling(self, request: Request, settings: Settings) -> dict[str, Any]:
        room = self.traits(settings).reply_tokens if self._shown is not None else None
        return {
            "temperature": self._own_options.get("temperature", settings.temperature or 0),
            "max_tokens": request.max_tokens or self._own_options.get("num_predict", room),
        }

    def explain(self, failure: Failure, settings: Settings) -> ModelError:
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
        return super().explain(failure, settings)

    def close(self) -> None:
        if not self._borrowed:
            self._http.close()

    def _options(self, request: Request, settings: Settings, bound: dict[str, Any]) -> dict[str, Any]:
        context, sampling = self.traits(settings).context_tokens, self.sampling(request, settings)
        options = self._own_options | {"temperature": sampling["temperature"], "num_predict": sampling["max_tokens"]}
        options = (_NO_PENALTY if request.copies else {}) | options | {"num_ctx": context} | bound.get("options", {})
        bound = dict(bound)
        if stop := [*request.stop, *(bound.pop("stop", None) or ())]:
            options["stop"] = stop
        if request.max_tokens:
            options["num_predict"] = request.max_tokens
        given: dict[str, Any] = {"reasoning": self._think(request, settings)} | bound | {"options": options}
        if request.logprobs:
            given |= {"logprobs": True, "top_logprobs": TOP_LOGPROBS}
        return given if request.schema is None else given | {"format": request.schema}

    def _think(self, request: Request, settings: Settings) -> Any:
        if self.chat.reasoning is not None:
            return self.chat.reasoning
        if request.schema is not None or request.max_tokens:
            return False  # Reasoning would use up a short reply's tokens.
        level = _THINK.get(settings.reasoning or "", settings.reasoning)
        if level and "thinking" not in self._show(settings).get("capabilities", ()):
            return None
        return level and (level if self._takes_levels else True)

    def _send(
        self, request: Request, settings: Settings, on_text: OnText, stream: bool, bound: dict[str, Any]
    ) -> RawReply:
        try:
            return super()._send(request, settings, on_text, stream, bound)
        except ResponseError as error:
            if not (self._takes_levels and error.status_code == 400 and "think value" in str(error)):
                raise
        self._takes_levels = False  # Older servers take a level for few models.
        return super()._send(request, settings, on_text, stream, bound)

    def _show(self, settings: Settings) -> dict[str, Any]:
        if self._shown is None:
            seconds = min(settings.request_timeout, 30)
            try:
                response = checked(self._http.post("/api/show", json={"model": self.chat.model}, timeout=seconds))
                self._shown = dict(response.json())
            except (httpx.HTTPError, ResponseError, ValueError, TypeError) as error:
                raise self.explain(read_failure(error, settings), settings) from None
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
