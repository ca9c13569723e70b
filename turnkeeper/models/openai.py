"""`openai/NAME`, at OpenAI or any compatible server, and a `ChatOpenAI` that the user built."""

import logging
import re
from collections.abc import Sequence
from contextlib import suppress
from typing import Any
from urllib.parse import urlsplit

import openai
from langchain_openai import ChatOpenAI

from turnkeeper.errors import ConfigError, ModelError, ModelUnavailable
from turnkeeper.exchange import TOP_LOGPROBS, RawReply, Request
from turnkeeper.models.adapter import LangChainModel, as_subclass
from turnkeeper.models.base import UNKNOWN_CONTEXT, OnText, Traits, is_remote, reply_room
from turnkeeper.models.chat_openai import RawChatOpenAI
from turnkeeper.models.failures import Failure, not_installed, read_failure
from turnkeeper.settings import Settings

_OFFICIAL_URL = "https://api.openai.com/v1"
_OFFICIAL_CONTEXT = 128_000
_NO_KEY = "none"
_SHORTEST_RESPONSE = 16
# Nothing is stored at OpenAI, so reasoning has to travel with the messages.
_RESPONSES = {"use_responses_api": True, "store": False, "include": ["reasoning.encrypted_content"]}
# A server's refusal shows a quirk, which then holds for its later requests. The first new match counts.
_QUIRKS = {
    "responses": r"/responses\b|responses api",
    "no_logprobs": r"logprobs",
    "no_schema": r"response_format|json_schema|text\.format",
    "no_usage": r"stream_options",
    "no_stream": r"verified to stream|stream(ing)?\W+(is )?(not |un)supported|not support\W+stream",
    "stream": r"\bstream",
    "reasoning_everywhere": r"(?=.*reasoning_content).*(missing|passed back|required)",
    "no_effort": r"reasoning[._ ]effort|\bthinking\b.*(unknown|unsupported|not supported)",
    "no_reasoning_back": r"reasoning_content|messages.*\breasoning\b",
    "signatures": r"thought_signature",
    "new_limit": r"max_completion_tokens",
    "no_include": r"encrypted.content.*not supported",
    "no_temperature": r"temperature.*(support|only)|(support|only).*temperature",
}
_BY_NAME = {"deepseek-": "reasoning_everywhere", "gemini": "signatures"}


class OpenAIModel(LangChainModel):
    def __init__(self, chat: ChatOpenAI, name: str = "", provider_tools: Sequence[dict[str, Any]] = ()) -> None:
        super().__init__(chat, name, provider_tools)
        self.chat = as_subclass(chat, RawChatOpenAI)
        self._quirks = {quirk for word, quirk in _BY_NAME.items() if word in chat.model_name.lower()}

    def sampling(self, request: Request, settings: Settings) -> dict[str, Any]:
        temperature = None if "no_temperature" in self._quirks else self.chat.temperature
        return {"temperature": temperature, "max_tokens": request.max_tokens or self.chat.max_tokens}

    def _send(
        self, request: Request, settings: Settings, on_text: OnText, stream: bool, bound: dict[str, Any]
    ) -> RawReply:
        """A refused request is sent again at once, for as long as the refusal shows what to change."""
        quirks = self._quirks | _shown_by(request)
        shown: set[str] = set()
        while True:
            whole = "no_stream" in quirks and "stream" not in quirks
            options = bound | {"quirks": tuple(sorted(quirks))} | ({"stream": False} if whole else {})
            try:
                reply = super()._send(request, settings, on_text, stream or "stream" in quirks, options)
                break
            except (openai.APIStatusError, ValueError) as error:
                quirk, lasting = self._quirk(read_failure(error, settings), request, quirks)
                if not quirk:
                    raise
                quirks.add(quirk)
                shown |= {quirk} if lasting else set()
                if quirk == "responses":
                    self.chat = self.chat.model_copy(update=_RESPONSES)
        for quirk in shown & {"no_temperature", "no_effort"}:
            logging.getLogger(__name__).warning(
                "%s refuses the %s that is set, so it is left out.", self.name, quirk[3:]
            )
        self._quirks |= shown
        return reply

    def _quirk(self, failure: Failure, request: Request, known: set[str]) -> tuple[str, bool]:
        """What to try next, and whether it is the server's way or may be only this request's fault."""
        said = failure.detail[:1000].lower()
        if "no generations found" in said and not known & {"stream", "no_stream"}:
            return "no_stream", False  # It answered a request for a stream in one piece.
        error = failure.as_error(self.name, 0)
        refusal = failure.status in (400, 404, 422, 501) and type(error) is ModelError and not failure.as_reply()
        for quirk, sign in _QUIRKS.items():
            if quirk not in known and (refusal or quirk in ("no_logprobs", "no_schema")) and re.search(sign, said):
                return quirk, "invalid schema" not in said
        optional = {"no_logprobs": request.logprobs, "no_schema": request.schema is not None}
        guesses = (quirk for quirk, sent in optional.items() if sent and quirk not in known)
        return next(guesses, "") if refusal and failure.status != 404 else "", False

    def _options(self, request: Request, settings: Settings, bound: dict[str, Any]) -> dict[str, Any]:
        options = super()._options(request, settings, bound)
        responses = self.chat._use_responses_api(bound)
        if request.max_tokens:
            options["max_tokens"] = max(request.max_tokens, _SHORTEST_RESPONSE if responses else 1)
        if request.schema is not None:
            schema = {"name": "reply", "schema": request.schema}
            if responses:
                options["text"] = {"format": {"type": "json_schema", "strict": False, **schema}}
            else:
                options["response_format"] = {"type": "json_schema", "json_schema": schema}
        if request.logprobs and not responses:
            options |= {"logprobs": True, "top_logprobs": TOP_LOGPROBS}
        return options


class NamedOpenAIModel(OpenAIModel):
    """Built from the settings, which its errors can therefore name."""

    _times_out = True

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
            "reasoning_effort": "none" if settings.reasoning == "off" else settings.reasoning,
        } | (_RESPONSES if self._official or provider_tools else {"use_responses_api": False})
        known = {each for key, field in ChatOpenAI.model_fields.items() for each in (key, field.alias)}
        body = {key: value for key, value in args.items() if key not in known} | args.get("extra_body", {})
        if settings.reasoning == "off" and name.startswith("deepseek-"):
            fields["reasoning_effort"], body = None, {"thinking": {"type": "disabled"}} | body
        fields |= {key: value for key, value in args.items() if key in known} | {"extra_body": body or None}
        super().__init__(ChatOpenAI(**fields), f"openai/{name}", provider_tools)
        if not self._official:
            self._quirks.add("old_limit")  # Many servers ignore `max_completion_tokens` without a word.

    def traits(self, settings: Settings) -> Traits:
        context = settings.context_tokens or (_OFFICIAL_CONTEXT if self._official else UNKNOWN_CONTEXT)
        return Traits(context, reply_room(settings, context))

    def complete(self, request: Request, settings: Settings, on_text: OnText, stream: bool) -> RawReply:
        if self._official and not self._key:
            raise self._no_key()
        return super().complete(request, settings, on_text, stream)

    def explain(self, failure: Failure, settings: Settings) -> ModelError:
        if failure.unreachable:
            return ModelUnavailable(f"Cannot reach {self._url}. Check that the server is up, and OPENAI_BASE_URL.")
        if failure.unreadable:
            return ModelError(f"{self._url} does not answer in OpenAI's format. Check OPENAI_BASE_URL.")
        if failure.status == 404:
            fix = "Set AGENT_MODEL, or check that OPENAI_BASE_URL is right (most end in /v1)."
            return not_installed(self._url, self.chat.model_name, self._installed(), fix)
        return self._no_key() if failure.status == 401 and not self._key else super().explain(failure, settings)

    def close(self) -> None:
        self._http.close()

    def _no_key(self) -> ModelError:
        return ModelError(f"{self.name} needs a key. Set OPENAI_API_KEY in the environment or in .env.")

    def _installed(self) -> list[str]:
        with suppress(openai.OpenAIError, ValueError, AttributeError, TypeError):
            return [model.id for model in self.chat.root_client.models.list(timeout=5).data]
        return []


def _shown_by(request: Request) -> set[str]:
    """What a model put on its own messages, it wants on those that another wrote."""
    echoes = [message.echo for message in request.messages if message.echo]
    signs = {
        "reasoning_everywhere": any(echo.get("reasoning_field") == "reasoning_content" for echo in echoes),
        "signatures": any("extra_content" in call for echo in echoes for call in echo.get("calls", ())),
    }
    return {quirk for quirk, seen in signs.items() if seen}


def _checked_url(text: str) -> str:
    with suppress(ValueError):
        url = urlsplit(text.strip())
        if url.scheme in ("http", "https") and url.hostname and url.port != 0:
            return text.strip().rstrip("/")
    raise ConfigError("OPENAI_BASE_URL is not a URL. Write it in full, as in http://127.0.0.1:8080/v1.")
