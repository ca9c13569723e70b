"""A LangChain chat model as a `Model`. Subclasses add a provider's options and learn from its errors."""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage
from langchain_core.runnables.config import ensure_config, merge_configs

from turnkeeper.common.threads import within
from turnkeeper.errors import ModelError, TurnkeeperError
from turnkeeper.exchange import RawReply, Request
from turnkeeper.models.base import UNKNOWN_CONTEXT, Model, OnText, Traits, reply_room
from turnkeeper.models.failures import Failure, read_failure
from turnkeeper.models.messages import to_langchain
from turnkeeper.models.replies import from_langchain
from turnkeeper.models.wire import wire_tool
from turnkeeper.settings import Settings

_MOST_PAUSES = 5


class LangChainModel(Model):
    runs_callbacks = True
    _times_out = False
    """Whether the client has our timeout. Many have none, and are then waited for on a thread."""

    def __init__(self, chat: Any, name: str = "", provider_tools: Sequence[dict[str, Any]] = ()) -> None:
        label = getattr(chat, "model_name", None) or getattr(chat, "model", None)
        self.name = name or f"{type(chat).__name__}{f'/{label}' if isinstance(label, str) else ''}"
        self.chat = chat
        self._provider_tools = provider_tools
        self._always_thinks = False

    def traits(self, settings: Settings) -> Traits:
        profile = getattr(self.chat, "profile", None) or {}
        context = settings.context_tokens or profile.get("max_input_tokens") or UNKNOWN_CONTEXT
        takes_tools = getattr(type(self.chat), "bind_tools", None) is not BaseChatModel.bind_tools
        room, takes_images = reply_room(settings, context), profile.get("image_inputs") is not False
        return Traits(context, room, takes_tools, "never" if takes_tools else "always", takes_images)

    def sampling(self, request: Request, settings: Settings) -> dict[str, Any]:
        limit = getattr(self.chat, "max_tokens", None) or getattr(self.chat, "max_output_tokens", None)
        return {"temperature": getattr(self.chat, "temperature", None), "max_tokens": limit}

    def complete(self, request: Request, settings: Settings, on_text: OnText, stream: bool) -> RawReply:
        over = threading.Event()

        def pass_on(text: str) -> None:
            if over.is_set():
                raise _Interrupted
            try:
                on_text(text)
            except Exception as error:
                raise _Interrupted from error

        try:
            ask = partial(self.ask, request, settings, pass_on, stream, {})
            return ask() if self._times_out else within(settings.request_timeout, ask)
        except _Interrupted as interruption:
            raise interruption.__cause__ or interruption from None
        except TurnkeeperError:
            raise
        except Exception as error:
            failure = read_failure(error, settings)
            if reply := failure.as_reply():
                return reply
            if request.images and (refusal := failure.as_images_refused(self.name)):
                raise refusal from None
            # A server's words may quote the key, so its error stays out of the traceback.
            raise self.explain(failure, settings) from (None if failure.status else error)
        finally:
            over.set()

    def ask(
        self, request: Request, settings: Settings, on_text: OnText, stream: bool, bound: dict[str, Any]
    ) -> RawReply:
        """Raises the provider's own errors. `bound` holds what the user gave to `.bind()`."""
        limited = bool(request.max_tokens or request.stop)
        if not (limited and self._always_thinks):
            reply = self._send(request, settings, on_text, stream, bound)
            if not (limited and reply.reasoning) or reply.text or reply.calls:
                return _stopped(reply, request.stop)
            self._always_thinks = True  # It was told not to, and reached the limit or a stop text while thinking.
        roomy = replace(request, max_tokens=max(request.max_tokens or 0, self.traits(settings).reply_tokens), stop=())
        return _stopped(self._send(roomy, settings, on_text, stream, bound), request.stop)

    def explain(self, failure: Failure, settings: Settings) -> ModelError:
        return failure.as_error(self.name, settings.request_timeout)

    def _options(self, request: Request, settings: Settings, bound: dict[str, Any]) -> dict[str, Any]:
        """The keyword arguments of one `invoke`."""
        options: dict[str, Any] = {"stop": list(request.stop)} if request.stop else {}
        anthropic = getattr(self.chat, "_llm_type", "").startswith("anthropic")
        if anthropic and "cache_control" not in self.chat.model_kwargs:
            options["cache_control"] = {"type": "ephemeral"}
        return options | bound

    def _send(
        self, request: Request, settings: Settings, on_text: OnText, stream: bool, bound: dict[str, Any]
    ) -> RawReply:
        options = self._options(request, settings, bound)
        tools = [*map(wire_tool, request.tools), *self._provider_tools, *options.pop("tools", ())]
        chat = self.chat.bind_tools(tools) if tools else self.chat
        messages = to_langchain(request, self.name)
        listener = (_StreamListener if stream else _Listener)(on_text)
        # The tag keeps raw text, which may hold call markup, out of LangGraph's stream of messages.
        config = merge_configs(ensure_config(), {"tags": ["nostream"], "callbacks": [listener]})
        paused: list[AIMessage] = []
        while True:
            message = chat.invoke([*messages, *paused], config, **options)
            # Anthropic pauses a long run of its own tools, and goes on when the reply so far is sent back.
            if message.response_metadata.get("stop_reason") != "pause_turn" or len(paused) == _MOST_PAUSES:
                break
            paused.append(message)
        must_finish = listener.streamed and getattr(self.chat, "require_finish_signal", None) is not False
        return from_langchain([*paused, message], listener.fragments, must_finish)


def as_subclass(chat: BaseChatModel, subclass: type[BaseChatModel]) -> Any:
    """A copy that shares the model's clients, callbacks, cache and rate limiter."""
    copy = subclass.model_construct(chat.model_fields_set, **dict(chat))
    for name, value in (chat.__pydantic_private__ or {}).items():
        setattr(copy, name, value)
    return copy


class _Interrupted(BaseException):
    """Carries an error of `on_text`. LangChain would log an Exception, and try the model's fallbacks."""


class _Listener(BaseCallbackHandler):
    """Takes the chunks of an `invoke`, which unlike `stream` uses the model's cache."""

    def __init__(self, on_text: OnText) -> None:
        self._on_text = on_text
        self.streamed = False
        self.fragments: list[dict[str, Any]] = []

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        self.streamed = True
        self.fragments += getattr(getattr(chunk, "message", None), "tool_call_chunks", ())
        self._on_text(token if isinstance(token, str) else str(chunk.message.text))


class _StreamListener(_Listener):
    """A model that can stream does so for a handler with these two methods, as it does for LangGraph's."""

    def tap_output_iter(self, run_id: object, output: Iterator[Any]) -> Iterator[Any]:
        return output

    tap_output_aiter = tap_output_iter


def _stopped(reply: RawReply, stop: Sequence[str]) -> RawReply:
    """For where the server was not told the stop texts."""
    ends = [reply.text.index(text) for text in stop if text in reply.text]
    return replace(reply, text=reply.text[: min(ends)], finish_reason="stop") if ends and not reply.refusal else reply
