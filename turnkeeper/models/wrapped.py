"""A chat model inside LangChain's `.bind()`, `.with_config()`, `.with_retry()` and `.with_fallbacks()`.

The wrappers run as the user built them. Each chat model inside is asked through its own adapter, since a fallback
may be another provider's.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from langchain_core.runnables import Runnable, RunnableConfig, RunnableWithFallbacks
from langchain_core.runnables.base import RunnableBindingBase
from langchain_core.runnables.config import ensure_config, get_callback_manager_for_config, set_config_context

from turnkeeper.errors import ModelError
from turnkeeper.exchange import RawReply, Request
from turnkeeper.models.adapter import LangChainModel
from turnkeeper.models.base import OnText, Traits
from turnkeeper.models.failures import Failure
from turnkeeper.settings import Settings

WRAPPERS = (RunnableBindingBase, RunnableWithFallbacks)


class WrappedModel(LangChainModel):
    def __init__(self, wrapper: Runnable[Any, Any], adapt: Callable[[Any], LangChainModel]) -> None:
        self._inner: dict[int, LangChainModel] = {}
        _replace_chats(wrapper, lambda chat: self._inner.setdefault(id(chat), adapt(chat)))
        self._first = next(iter(self._inner.values()))
        self.name, self.chat = self._first.name, wrapper

    def traits(self, settings: Settings) -> Traits:
        """Those of the first model that answers."""
        errors = []
        for model in self._inner.values():
            try:
                return model.traits(settings)
            except ModelError as error:
                errors.append(error)
        raise errors[0]

    def sampling(self, request: Request, settings: Settings) -> dict[str, Any]:
        bound = getattr(self.chat, "kwargs", {})
        return {name: bound.get(name, value) for name, value in self._first.sampling(request, settings).items()}

    def ask(
        self, request: Request, settings: Settings, on_text: OnText, stream: bool, bound: dict[str, Any]
    ) -> RawReply:
        shown = False

        def ask_one(model: LangChainModel, options: dict[str, Any]) -> RawReply:
            silent = shown  # Another attempt's text cannot follow half a reply.

            def pass_on(text: str) -> None:
                nonlocal shown
                shown = shown or bool(text)
                on_text("" if silent else text)

            author = None if model is self._first else model.name
            messages = tuple(
                message if (message.echo or {}).get("fallback") == author else replace(message, echo=None, reasoning="")
                for message in request.messages
            )
            reply = model.ask(replace(request, messages=messages), settings, pass_on, stream, options)
            return replace(reply, echo=reply.echo | {"fallback": author}) if author else reply

        runnable = _replace_chats(self.chat, lambda chat: _Step(partial(ask_one, self._inner[id(chat)])))
        prompt = [(message.role, message.content) for message in request.messages]  # Only for the wrappers' callbacks.
        reply: RawReply = runnable.invoke(prompt, ensure_config())
        return reply

    def explain(self, failure: Failure, settings: Settings) -> ModelError:
        return self._first.explain(failure, settings)  # When all fail, LangChain raises the first one's error.

    def close(self) -> None:
        for model in self._inner.values():
            model.close()


class _Step(Runnable[Any, RawReply]):
    """Stands where a chat model stood, and takes the config and the arguments that were meant for it."""

    def __init__(self, ask: Callable[[dict[str, Any]], RawReply]) -> None:
        self._ask = ask

    def invoke(self, input: Any, config: RunnableConfig | None = None, **kwargs: Any) -> RawReply:
        config = ensure_config(config)
        # A list of handlers would be merged with itself further down, and a manager holds each once.
        config["callbacks"] = get_callback_manager_for_config(config)
        with set_config_context(config) as context:
            return context.run(self._ask, kwargs)


def _replace_chats(runnable: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(runnable, RunnableBindingBase):
        return runnable.model_copy(update={"bound": _replace_chats(runnable.bound, change)})
    if isinstance(runnable, RunnableWithFallbacks):
        first, *others = (_replace_chats(each, change) for each in runnable.runnables)
        return runnable.model_copy(update={"runnable": first, "fallbacks": others})
    return change(runnable)
