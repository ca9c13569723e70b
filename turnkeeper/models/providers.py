"""From `provider/name`, or a LangChain chat model, to a `Model`. Each client is imported only when it is used."""

import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from turnkeeper.errors import ConfigError
from turnkeeper.models.base import Model
from turnkeeper.settings import Settings

if TYPE_CHECKING:
    from turnkeeper.models.adapter import LangChainModel

# The provider runs these itself, so they never reach approval.
_WEB_SEARCH: dict[str, dict[str, Any]] = {
    "openai": {"type": "web_search"},
    "anthropic": {"type": "web_search_20250305", "name": "web_search"},
    "google_genai": {"google_search": {}},
}


def _ollama(name: str, settings: Settings) -> Model:
    from turnkeeper.models.ollama import by_name

    return by_name(name, settings, _args("ollama", settings))


def _openai(name: str, settings: Settings, *tools: dict[str, Any]) -> Model:
    from turnkeeper.models.openai import NamedOpenAIModel

    return NamedOpenAIModel(name, settings, _args("openai", settings), tools)


def _local(name: str, settings: Settings) -> Model:
    from turnkeeper.models.local import LocalModel

    return LocalModel(name)


PROVIDERS: dict[str, Callable[..., Model]] = {"ollama": _ollama, "openai": _openai, "local": _local}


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
    if not isinstance(spec, str):
        return _adapt(spec, settings)
    provider, name = split_name(spec)
    if web_search and provider not in _WEB_SEARCH:
        raise ConfigError(
            f"{provider} has no web search that Turnkeeper knows. "
            f"Turn AGENT_ANSWER_WEB_SEARCH off, or answer with one of: {', '.join(_WEB_SEARCH)}."
        )
    tools = [_WEB_SEARCH[provider]] if web_search else []
    if provider not in PROVIDERS:
        from turnkeeper.models.other_providers import by_name

        return by_name(provider, name, settings, _args(provider, settings), tools)
    try:
        return PROVIDERS[provider](name, settings, *tools)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        raise ConfigError(f"{spec} cannot take {where} ({fault['msg']}). Correct AGENT_MODEL_ARGS.") from None


def _args(provider: str, settings: Settings) -> dict[str, Any]:
    """They were written for the main model's provider, and another would refuse them."""
    return dict(settings.model_args) if provider == split_name(settings.model)[0] else {}


def _adapt(chat: Any, settings: Settings) -> "LangChainModel":
    from langchain_core.runnables import Runnable

    from turnkeeper.models.adapter import LangChainModel
    from turnkeeper.models.wrapped import WRAPPERS, WrappedModel

    if isinstance(chat, WRAPPERS):
        return WrappedModel(chat, lambda inner: _adapt(inner, settings))
    if not (isinstance(chat, Runnable) and hasattr(chat, "bind_tools")):
        raise ConfigError(f'The model is a {type(chat).__name__}. Give "provider/name" or a LangChain chat model.')
    if _is_exactly(chat, "langchain_ollama", "ChatOllama"):
        from turnkeeper.models.ollama import OllamaModel

        return OllamaModel(chat, settings)  # type: ignore[arg-type]
    if _is_exactly(chat, "langchain_openai", "ChatOpenAI"):
        from turnkeeper.models.openai import OpenAIModel

        return OpenAIModel(chat)  # type: ignore[arg-type]
    return LangChainModel(chat)


def _is_exactly(chat: object, package: str, name: str) -> bool:
    """A subclass has overrides of its own, which ours would replace."""
    return type(chat) is getattr(sys.modules.get(package), name, None)
