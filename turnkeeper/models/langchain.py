"""Any LangChain chat model: one that the user built, or `provider/name` for a provider that LangChain knows."""

import os
from typing import Any, cast

from langchain_core import exceptions
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, convert_to_messages
from langchain_core.runnables import Runnable, RunnableConfig
from pydantic import ValidationError

from turnkeeper.common.text import one_line, to_json
from turnkeeper.common.threads import within
from turnkeeper.errors import ConfigError, ModelError, ModelUnavailable, TurnkeeperError
from turnkeeper.exchange import RawCall, RawReply, Request
from turnkeeper.models.base import Model, OnText, Traits, reply_room
from turnkeeper.models.failures import refused, timed_out
from turnkeeper.models.wire import wire_message, wire_tool
from turnkeeper.settings import Settings

_DEFAULT_CONTEXT = 32_768
_CUT_OFF = ("length", "max_tokens", "max_output_tokens")
# The provider runs these itself, so they never reach approval.
_WEB_SEARCH: dict[str, dict[str, Any]] = {
    "openai": {"type": "web_search"},
    "anthropic": {"type": "web_search_20250305", "name": "web_search"},
    "google_genai": {"google_search": {}},
}


class LangChainModel(Model):
    def __init__(self, chat: BaseChatModel, name: str = "", provider_tool: dict[str, Any] | None = None) -> None:
        label = getattr(chat, "model_name", None) or getattr(chat, "model", None)
        self.name = name or f"{type(chat).__name__}{f'/{label}' if isinstance(label, str) else ''}"
        self._chat = chat
        self._provider_tools = [provider_tool] if provider_tool else []

    def traits(self, settings: Settings) -> Traits:
        known = (self._chat.profile or {}).get("max_input_tokens")
        context = settings.context_tokens or known or _DEFAULT_CONTEXT
        takes_tools = type(self._chat).bind_tools is not BaseChatModel.bind_tools
        return Traits(context, reply_room(settings, context), takes_tools, "never" if takes_tools else "always")

    def complete(self, request: Request, settings: Settings, on_text: OnText, stream: bool) -> RawReply:
        try:
            # Many integrations have no timeout of their own.
            return _raw(within(settings.request_timeout, lambda: self._ask(request, on_text, stream)))
        except TurnkeeperError:
            raise
        except TimeoutError:
            raise timed_out(self.name, settings.request_timeout) from None
        except (exceptions.OutputParserException, ValidationError) as error:
            return RawReply(parse_error=str(error))
        except Exception as error:
            raise self._failure(error) from error

    def _ask(self, request: Request, on_text: OnText, stream: bool) -> AIMessage:
        tools = [*map(wire_tool, request.tools), *self._provider_tools]
        chat: Runnable[Any, Any] = self._chat.bind_tools(tools) if tools else self._chat
        messages = convert_to_messages(
            wire_message(message) | ({"name": message.name} if message.name else {}) for message in request.messages
        )
        config: RunnableConfig = {"tags": ["nostream"]}  # Raw text may hold call markup.
        options: dict[str, Any] = {"stop": list(request.stop)} if request.stop else {}
        if not stream:
            return cast(AIMessage, chat.invoke(messages, config, **options))
        chunks = []
        for chunk in chat.stream(messages, config, **options):
            chunks.append(chunk)
            on_text(str(chunk.text))
        return cast(AIMessage, chunks[0] + chunks[1:] if len(chunks) > 1 else chunks[0])

    def _failure(self, error: Exception) -> ModelError:
        detail = f"{type(error).__name__}: {error}"
        status = getattr(error, "status_code", None)
        if isinstance(error, exceptions.ContextOverflowError):
            status = 413
        if isinstance(status, int) and status >= 400:
            return refused(self.name, status, detail)
        names = " ".join(kind.__name__ for kind in type(error).__mro__)
        passing = getattr(error, "is_retryable", False) or "Connect" in names or "Timeout" in names
        kind = ModelUnavailable if passing else ModelError
        return kind(f"{self.name} failed ({one_line(detail, 300)}). Check the provider and its key, then resume.")


def from_provider(provider: str, name: str, settings: Settings, web_search: bool = False) -> Model:
    from langchain.chat_models import init_chat_model

    if web_search and provider not in _WEB_SEARCH:
        raise ConfigError(
            f"{provider} has no web search that Turnkeeper knows. "
            f"Turn AGENT_ANSWER_WEB_SEARCH off, or answer with one of: {', '.join(_WEB_SEARCH)}."
        )
    for variable, value in settings.environment.items():
        os.environ.setdefault(variable, value)  # Integrations read their keys only from there, never from .env.
    given = {"temperature": settings.temperature, "max_tokens": settings.max_tokens, "max_retries": 0}
    options: dict[str, Any] = {option: value for option, value in given.items() if value is not None}
    try:
        chat = init_chat_model(name, model_provider=provider, **options)
    except Exception as error:
        cause = error.errors()[0]["msg"] if isinstance(error, ValidationError) else str(error)
        raise ModelError(
            f'Cannot use "{provider}/{name}": {one_line(cause, 200)} '
            "Install the provider's package and set its key, or set AGENT_MODEL to ollama/NAME, openai/NAME or local."
        ) from None
    return LangChainModel(chat, f"{provider}/{name}", _WEB_SEARCH[provider] if web_search else None)


def _raw(message: AIMessage) -> RawReply:
    # The parsed form of a streamed call completes arguments that were cut off, so the fragments come first.
    unparsed: list[Any] = getattr(message, "tool_call_chunks", None) or [
        *({**call, "args": to_json(call["args"])} for call in message.tool_calls),
        *message.invalid_tool_calls,
    ]
    metadata, blocks = message.response_metadata, message.content_blocks
    reasons = {str(metadata.get(key)).lower() for key in ("finish_reason", "stop_reason", "done_reason")}
    usage: Any = message.usage_metadata or {}
    sources = {
        note["url"]: note.get("title") or note["url"]
        for block in blocks
        if block["type"] == "text"
        for note in block.get("annotations", ())
        if note["type"] == "citation" and "url" in note
    }
    return RawReply(
        str(message.text),
        tuple(RawCall(call["name"] or "", call["args"] or "", call["id"] or "") for call in unparsed),
        "length" if reasons.intersection(_CUT_OFF) or metadata.get("incomplete_details") else "stop",
        input_tokens=usage.get("input_tokens", 0),
        output_tokens=usage.get("output_tokens", 0),
        extra={"sources": sources} if sources else {},
    )
