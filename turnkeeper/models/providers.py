"""From `provider/name`, or a LangChain chat model, to a `Model`. A provider is one entry in `PROVIDERS`."""

import sys
from collections.abc import Callable
from typing import Any

from turnkeeper.errors import ConfigError
from turnkeeper.models.base import Model
from turnkeeper.settings import Settings

_OLLAMA_OPTIONS = (
    "num_ctx",
    "num_predict",
    "temperature",
    "top_k",
    "top_p",
    "seed",
    "repeat_penalty",
    "stop",
)


def _ollama(name: str, settings: Settings) -> Model:
    from turnkeeper.models.ollama import OllamaModel

    return OllamaModel(name, settings.environment.get("OLLAMA_HOST"), _ollama_headers(settings))


def _openai(name: str, settings: Settings) -> Model:
    from turnkeeper.models.openai import OpenAIModel

    return OpenAIModel(name, settings.environment)


def _local(name: str, settings: Settings) -> Model:
    from turnkeeper.models.local import LocalModel

    return LocalModel(name)


# Each imports its client only when it is used.
PROVIDERS: dict[str, Callable[[str, Settings], Model]] = {
    "ollama": _ollama,
    "openai": _openai,
    "local": _local,
}


def split_name(spec: str) -> tuple[str, str]:
    provider, _, name = spec.strip().partition("/")
    if not provider or ":" in provider or not (name or provider == "local"):
        raise ConfigError(
            f'The model "{spec}" is not of the form provider/name. Write ollama/NAME, openai/NAME or local.'
        )
    return provider.lower(), name


def load_model(spec: object, settings: Settings, web_search: bool = False) -> Model:
    if isinstance(spec, Model):
        return spec
    if isinstance(spec, str):
        provider, name = split_name(spec)
        if provider in PROVIDERS and not web_search:
            return PROVIDERS[provider](name, settings)

    from langchain_core.language_models import BaseChatModel

    from turnkeeper.models.langchain import LangChainModel, from_provider

    if isinstance(spec, str):
        return from_provider(*split_name(spec), settings, web_search)
    if "langchain_ollama" in sys.modules and type(spec) is sys.modules["langchain_ollama"].ChatOllama:
        return _from_chat_ollama(spec, settings)
    if not isinstance(spec, BaseChatModel):
        raise ConfigError(f'The model is a {type(spec).__name__}. Give "provider/name" or a LangChain chat model.')
    return LangChainModel(spec)


def _from_chat_ollama(chat: Any, settings: Settings) -> Model:
    """Taken apart, so that it too gets a set context size, raw replies and guidance."""
    from turnkeeper.models.ollama import OllamaModel

    options = {name: getattr(chat, name) for name in _OLLAMA_OPTIONS if getattr(chat, name) is not None}
    fields = {"think": chat.reasoning, "keep_alive": chat.keep_alive}
    return OllamaModel(
        chat.model,
        chat.base_url or settings.environment.get("OLLAMA_HOST"),
        (chat.client_kwargs or {}).get("headers") or _ollama_headers(settings),
        options,
        {name: value for name, value in fields.items() if value is not None},
    )


def _ollama_headers(settings: Settings) -> dict[str, str]:
    key = settings.environment.get("OLLAMA_API_KEY")
    return {"Authorization": f"Bearer {key.strip()}"} if key else {}
