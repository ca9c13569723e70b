"""From `provider/name`, or a LangChain chat model, to a `Model`. Each client is imported only when it is used."""

import logging
import os
import sys
from collections.abc import Callable, Sequence
from importlib import import_module
from typing import Any

from langchain_core.runnables import Runnable, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from pydantic import ValidationError

from turnkeeper.common.environment import redact
from turnkeeper.common.text import one_line
from turnkeeper.errors import ConfigError, ModelError
from turnkeeper.models.base import Model, with_profile
from turnkeeper.models.cloud import AnthropicModel, GeminiModel
from turnkeeper.models.scripted import ScriptedAdapter, ScriptedModel
from turnkeeper.settings import Settings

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
        return _through_langchain(provider, name, settings, tools)
    try:
        return PROVIDERS[provider](name, settings, *tools)
    except ValidationError as error:
        fault = error.errors()[0]
        where = ".".join(map(str, fault["loc"]))
        raise ConfigError(f"{spec} cannot take {where} ({fault['msg']}). Correct AGENT_MODEL_ARGS.") from None


def _args(provider: str, settings: Settings) -> dict[str, Any]:
    """They were written for the main model's provider, and another would refuse them."""
    return dict(settings.model_args) if provider == split_name(settings.model)[0] else {}


def _through_langchain(provider: str, name: str, settings: Settings, tools: Sequence[dict[str, Any]]) -> Model:
    from langchain.chat_models import init_chat_model

    for variable, value in settings.environment.items():
        os.environ.setdefault(variable, value)  # Integrations read their keys only from there, never from .env.
    retries = 0
    if provider == "google_genai":
        retries = 1  # It counts the first attempt.
        # It would warn, with every request, of each schema keyword that it leaves out.
        logging.getLogger("langchain_google_genai._function_utils").setLevel(logging.ERROR)
    given = {"temperature": settings.temperature, "max_tokens": settings.max_tokens, "max_retries": retries}
    options: dict[str, Any] = {option: value for option, value in given.items() if value is not None}
    args = _args(provider, settings)
    try:
        if provider == "anthropic":  # Its default client is the process's, which a fork would share.
            options["http_client"] = import_module("anthropic").DefaultHttpxClient()
        chat = with_profile(init_chat_model(name, model_provider=provider, **options | args), args)
    except Exception as error:
        cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error)
        raise ModelError(
            f'Cannot use "{provider}/{name}": {one_line(redact(cause, settings.environment), 200)} '
            "Install the provider's package and set its key, or set AGENT_MODEL to ollama/NAME, openai/NAME or local."
        ) from None
    return _class_for(chat)(chat, f"{provider}/{name}", tools)


def _adapt(chat: Any, settings: Settings) -> Model:
    """LangChain's wrappers are taken apart, since each model inside may be another provider's."""
    if isinstance(chat, RunnableWithFallbacks):
        models = [_adapt(each, settings) for each in chat.runnables]
        first, *others = chain = [each for model in models for each in (model, *model.fallbacks)]
        for model in chain:
            model.fallbacks = []
            model.falls_back_on += () if model is chain[-1] else chat.exceptions_to_handle
        first.fallbacks = others
        return first
    if isinstance(chat, RunnableBindingBase):
        first = _adapt(chat.bound, settings)
        for model in (first, *first.fallbacks):
            model.wrap(chat)
        return first
    if not (isinstance(chat, Runnable) and hasattr(chat, "bind_tools")):
        raise ConfigError(f'The model is a {type(chat).__name__}. Give "provider/name" or a LangChain chat model.')
    if _is_exactly(chat, "langchain_ollama", "ChatOllama"):
        from turnkeeper.models.ollama import OllamaModel

        return OllamaModel(chat, settings)  # type: ignore[arg-type]
    if _is_exactly(chat, "langchain_openai", "ChatOpenAI"):
        from turnkeeper.models.openai import OpenAIModel

        return OpenAIModel(chat)  # type: ignore[arg-type]
    return ScriptedAdapter(chat, chat.get_name()) if isinstance(chat, ScriptedModel) else _class_for(chat)(chat)


def _class_for(chat: Any) -> type[Model]:
    kind = getattr(chat, "_llm_type", "")
    return AnthropicModel if kind.startswith("anthropic") else GeminiModel if "google-generative" in kind else Model


def _is_exactly(chat: object, package: str, name: str) -> bool:
    """A subclass has overrides of its own, which ours would replace."""
    return type(chat) is getattr(sys.modules.get(package), name, None)
