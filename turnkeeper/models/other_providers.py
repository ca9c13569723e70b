"""`provider/name` for any other provider that LangChain knows."""

import logging
import os
from collections.abc import Sequence
from importlib import import_module
from typing import Any

from langchain.chat_models import init_chat_model
from pydantic import ValidationError

from turnkeeper.common.environment import redact
from turnkeeper.common.text import one_line
from turnkeeper.errors import ModelError
from turnkeeper.models.adapter import LangChainModel
from turnkeeper.settings import Settings

_THINKING_TOKENS = {"minimal": 1024, "low": 2048, "medium": 8192}
_MOST_THINKING_TOKENS = 16_384


def by_name(
    provider: str, name: str, settings: Settings, args: dict[str, Any], tools: Sequence[dict[str, Any]]
) -> LangChainModel:
    for variable, value in settings.environment.items():
        os.environ.setdefault(variable, value)  # Integrations read their keys only from there, never from .env.
    retries = 0
    if provider == "google_genai":
        retries = 1  # It counts the first attempt.
        # It would warn, with every request, of each schema keyword that it leaves out.
        logging.getLogger("langchain_google_genai._function_utils").setLevel(logging.ERROR)
    given = {"temperature": settings.temperature, "max_tokens": settings.max_tokens, "max_retries": retries}
    options: dict[str, Any] = {option: value for option, value in given.items() if value is not None}
    try:
        if provider == "anthropic":  # Its default client is the process's, which a fork would share.
            options["http_client"] = import_module("anthropic").DefaultHttpxClient()
        chat = init_chat_model(name, model_provider=provider, **options | args)
        if settings.reasoning:
            options |= _reasoning(provider, settings.reasoning, chat)
            chat = init_chat_model(name, model_provider=provider, **options | args)
    except Exception as error:
        cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error)
        raise ModelError(
            f'Cannot use "{provider}/{name}": {one_line(redact(cause, settings.environment), 200)} '
            "Install the provider's package and set its key, or set AGENT_MODEL to ollama/NAME, openai/NAME or local."
        ) from None
    return LangChainModel(chat, f"{provider}/{name}", tools)


def _reasoning(provider: str, effort: str, chat: Any) -> dict[str, Any]:
    """By the model's profile. Older models have no levels, and take a number of tokens."""
    profile = chat.profile or {}
    levels = profile.get("reasoning_effort_levels") or (() if profile else ("low", "medium", "high"))
    level = effort if effort in levels or not levels else levels[0 if effort in ("off", "minimal") else -1]
    tokens = _THINKING_TOKENS.get(effort, _MOST_THINKING_TOKENS)
    if profile.get("reasoning_output") is False:
        return {}
    if provider == "anthropic":
        if effort == "off":
            return {"thinking": {"type": "disabled"}}
        budget = {"thinking": {"type": "enabled", "budget_tokens": min(tokens, chat.max_tokens - 1)}}
        adaptive = {"thinking": {"type": "adaptive"}, "reasoning_effort": level}
        return {"temperature": None, **(adaptive if levels else budget)}  # Thinking takes no temperature.
    if provider == "google_genai":
        return {"reasoning_effort": level} if levels else {"thinking_budget": 0 if effort == "off" else tokens}
    return {"reasoning_effort": "none" if effort == "off" else effort}
