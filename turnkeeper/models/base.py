"""`Model`: a LangChain chat model as the graph uses it. A subclass adds one provider's options and errors."""

import logging
import re
import threading
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, ClassVar, Literal, NoReturn
from urllib.parse import urlsplit

from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, HumanMessage
from langchain_core.prompt_values import ChatPromptValue
from langchain_core.runnables.config import ensure_config, merge_configs

from turnkeeper.common.caches import BoundedCache
from turnkeeper.common.environment import redact, secrets_in
from turnkeeper.common.threads import lazy, within
from turnkeeper.errors import ModelError, TurnkeeperError
from turnkeeper.exchange import RawReply, Request, ToolSpec
from turnkeeper.models.failures import Failure, UseFallback, read_failure
from turnkeeper.models.messages import call_ids, to_langchain, wire_tool, with_array_items
from turnkeeper.models.prices import list_price
from turnkeeper.models.replies import from_langchain
from turnkeeper.settings import Settings

OnText = Callable[[str], None]
OnStage = Callable[[str], None]
Adjustments = dict[str, bool]
"""Named changes that make a request suit a server. True marks one that holds for the model's later requests too."""

LOCAL_CONTEXT = 8192
UNKNOWN_CONTEXT = 32_768
_EFFORTS = ("none", "minimal", "low", "medium", "high", "xhigh", "max")
_LIMIT_NAMES = ("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict")
# The trace has the first row in a form of its own, and the second is about the transport.
_NOT_PARAMETERS = {
    *("model", "messages", "input", "system", "tools", "format", "response_format"),
    *("stream", "stream_options", "extra_body", "extra_headers", "extra_query", "betas", "timeout"),
}
_REQUEST_SHAPES_KEPT = 32

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Traits:
    context_tokens: int
    reply_tokens: int
    """The part of the context that is kept free for the reply."""
    takes_tools: bool = True
    guidance: Literal["always", "after_fault", "never"] = "never"
    """What the setting `auto` means for this model."""
    takes_images: bool = True
    """False only where that is known. Otherwise the server decides."""

    @property
    def prompt_tokens(self) -> int:
        return self.context_tokens - self.reply_tokens


@dataclass(frozen=True)
class Attempt:
    """One request as it goes on the wire."""

    request: Request
    """Without what this provider is not sent."""
    parameters: dict[str, Any]
    """The rest of the request's body, in the provider's terms and without secrets."""
    adjustments: tuple[str, ...]
    call_ids: dict[str, str]
    """The ids that are sent in place of the journal's."""
    send: Callable[[], RawReply]

    @property
    def sampling(self) -> dict[str, Any]:
        """The temperature and the length limit, under the same names for every provider."""
        given = self.parameters | self.parameters.get("options", {})
        limit = next((given[name] for name in _LIMIT_NAMES if name in given), None)
        both = {"temperature": given.get("temperature"), "max_tokens": limit}
        return {name: value for name, value in both.items() if value is not None}


MakeAttempt = Callable[[Attempt], RawReply]


def is_guided(settings: Settings, traits: Traits) -> bool:
    return traits.guidance == "always" if settings.guidance == "auto" else settings.guidance == "on"


def reply_room(settings: Settings, context_tokens: int) -> int:
    return min(settings.max_tokens or min(context_tokens // 4, 8192), context_tokens * 3 // 4)


def is_remote(url: str) -> bool:
    """A proxy that is set for the internet cannot reach this machine's own server."""
    parts = urlsplit(url)
    return parts.scheme == "https" or parts.hostname not in ("127.0.0.1", "localhost", "::1")


def nearest_effort(effort: str, levels: Collection[str] | None) -> str:
    """The closest of a model's levels to a value of AGENT_REASONING. Only `off` ever becomes `none`."""
    wanted = "none" if effort == "off" else effort
    known = [level for level in reversed(_EFFORTS) if level in (levels or ()) and (level != "none" or effort == "off")]
    return min(known, key=lambda level: abs(_EFFORTS.index(level) - _EFFORTS.index(wanted)), default=wanted)


class Model:
    timed_from_first_token = False
    """For a model that cannot be stopped while it reads the prompt: a timeout would only throw that work away."""
    byte_rate: float | None = None
    """The tokens that a byte of non-ASCII text took in a recent prompt, by the server's count."""
    falls_back_on: tuple[type[BaseException], ...] = ()
    """The exceptions for which `.with_fallbacks()` named another model."""
    has_list_price = True
    """False for a model on one's own hardware, which spares loading the table of prices."""
    reports_tokens = True
    """False if a reply without token counts means that there were none, so that none are estimated."""

    _needs_timeout = True
    """Many clients have no timeout, and are then waited for on a thread."""
    _takes_schema = False
    _REFUSALS: ClassVar[dict[str, str]] = {
        "no_thinking_blocks": r"signature.{0,9}thinking|block_binding|invalid.encrypted.content",
        "no_effort": r"reasoning[._ ]effort|\bthinking.*(unknown|unsupported|not supported)|only works in thinking",
        "no_temperature": r"temperature.*(support|only|deprecated)|(support|only).*temperature",
    }
    """Each adjustment, and the words of a refusal that calls for it. The first new match counts."""

    def __init__(self, chat: Any, name: str = "", provider_tools: Sequence[dict[str, Any]] = ()) -> None:
        """A model has a `name` if it was built from the settings. One that the user built keeps its own effort."""
        label = getattr(chat, "model_name", None) or getattr(chat, "model", None)
        self.name = name or f"{type(chat).__name__}{f'/{label}' if isinstance(label, str) else ''}"
        self.chat = chat
        self.fallbacks: list[Model] = []
        """Those that `.with_fallbacks()` added, in order."""
        self._named = bool(name)
        self._provider_tools = list(provider_tools)
        self._wrappers: list[Any] = []
        self._bound: dict[str, Any] = {}
        self._learnt: Adjustments = {}
        self._shapes: BoundedCache[_Shape] = BoundedCache(_REQUEST_SHAPES_KEPT)
        if name and self.profile.get("temperature") is False and getattr(chat, "temperature", None) is not None:
            log.warning("%s takes no temperature, so it is left out.", name)
            chat.temperature = None

    @property
    def profile(self) -> Mapping[str, Any]:
        """LangChain's record of what the model can do."""
        return getattr(self.chat, "profile", None) or {}

    def load(self, on_stage: OnStage | None = None) -> None:
        """Load a model that runs in this process. `on_stage` is told what takes the time."""

    def traits(self, settings: Settings) -> Traits:
        """May ask the server, and so raise ModelError."""
        context = settings.context_tokens or self.profile.get("max_input_tokens") or self._usual_context()
        binds = getattr(type(self.chat), "bind_tools", None) is not BaseChatModel.bind_tools
        takes_tools = binds and self.profile.get("tool_calling") is not False
        room, takes_images = reply_room(settings, context), self.profile.get("image_inputs") is not False
        return Traits(context, room, takes_tools, "never" if takes_tools else "always", takes_images)

    def price(self, reply: RawReply) -> float | None:
        """What the reply and its prompt cost at list prices, in US dollars. None if that is not known."""
        return list_price(*self._listed_as, reply) if self.has_list_price and self._listed_as else None

    @lazy
    def _listed_as(self) -> tuple[str, str, str] | None:
        """The provider, model and address. LangChain's models name the first two for its tracing."""
        names = self.chat._get_ls_params() if isinstance(self.chat, BaseChatModel) else {}
        provider, model = names.get("ls_provider"), names.get("ls_model_name")
        url = getattr(getattr(self.chat, "root_client", None), "base_url", "")
        return (provider, model, str(url)) if provider and model else None

    def complete(
        self,
        request: Request,
        settings: Settings,
        on_text: OnText,
        stream: bool,
        make: MakeAttempt = lambda attempt: attempt.send(),
    ) -> RawReply:
        """The model's reply, or a ModelError. `make` sends each attempt, and is where a caller records it.

        A request is sent again at once if its refusal or its empty reply shows what to change. Failures that can pass
        are the caller's to retry. `on_text` gets text as it comes, and raises to stop a request that nobody waits for.
        """
        adjustments = self._learnt | self._implied_by(request)
        tried = set(adjustments)
        errors: list[ModelError] = []
        while True:
            sent = self._sendable(request, settings, adjustments)
            try:
                reply = make(self._attempt(sent, request.stop, settings, on_text, stream, adjustments))
            except ModelError as error:
                failure = getattr(error, "failure", None)
                errors.append(error)
                if not (failure and (change := self._after_refusal(failure, sent, tried))):
                    # A 404 for an adjusted request only shows that the adjustment was a wrong guess.
                    raise errors[0] if failure and failure.status == 404 else error from error.__cause__
            else:
                change = self._after_empty_reply(reply, sent, settings) if _is_empty(reply, request) else {}
                if change.keys() <= tried:
                    if not _is_empty(reply, request):
                        self._learn(adjustments)
                    return reply
            adjustments = adjustments | change
            tried |= change.keys()

    def wrap(self, wrapper: Any) -> None:
        """Keep what `.bind()`, `.with_config()` or `.with_retry()` put around the chat model."""
        self._wrappers.append(wrapper)
        self._bound |= wrapper.kwargs

    def close(self) -> None:
        """Release connections."""
        for fallback in self.fallbacks:
            fallback.close()

    # What a provider's subclass may change.

    def _usual_context(self) -> int:
        return UNKNOWN_CONTEXT

    def _implied_by(self, request: Request) -> Adjustments:
        return {}

    def _sendable(self, request: Request, settings: Settings, adjustments: Adjustments) -> Request:
        """The request without what this provider cannot take."""
        if "no_schema" in adjustments or not self._takes_schema or self.profile.get("structured_output") is False:
            request = replace(request, schema=None)
        if "room_to_think" in adjustments:
            short = (request.max_tokens or 0) < self.traits(settings).reply_tokens
            request = replace(request, max_tokens=None if short else request.max_tokens, stop=())
        if "no_thinking_blocks" in adjustments:
            plain = (
                replace(m, reasoning="", echo=m.echo and {"calls": m.echo.get("calls", ())}) for m in request.messages
            )
            request = replace(request, messages=tuple(plain))
        return request

    def _options(self, request: Request, settings: Settings, adjustments: Adjustments) -> dict[str, Any]:
        """The keyword arguments of one `invoke`."""
        options: dict[str, Any] = {"stop": list(request.stop)} if request.stop else {}
        if "no_temperature" in adjustments:
            options["temperature"] = None
        thinks = self.profile.get("reasoning_output") is not False and "no_effort" not in adjustments
        if thinks and self._named and settings.reasoning and not self._has_own_effort():
            options |= self._effort_options(settings.reasoning, adjustments)
        options |= {name: value for name, value in self._bound.items() if name != "tools"}
        limit = next((name for name in ("max_tokens", "max_output_tokens") if hasattr(self.chat, name)), None)
        return options | {limit: request.max_tokens} if limit and request.max_tokens else options

    def _has_own_effort(self) -> bool:
        """AGENT_MODEL_ARGS outranks AGENT_REASONING."""
        names = ("reasoning_effort", "reasoning", "thinking", "thinking_budget", "thinking_config")
        return any(getattr(self.chat, name, None) is not None for name in names)

    def _effort_options(self, effort: str, adjustments: Adjustments) -> dict[str, Any]:
        return {"reasoning_effort": nearest_effort(effort, self.profile.get("reasoning_effort_levels"))}

    def _call_ids(self, request: Request) -> dict[str, str]:
        return call_ids(request.messages, self.name)

    def _chat_for(self, adjustments: Adjustments) -> Any:
        return self.chat

    def _body(self, chat: Any, options: dict[str, Any]) -> dict[str, Any]:
        """What the client would send with these options. Where it cannot be asked, what it says of itself."""
        if hasattr(chat, "_get_request_payload"):
            payload: dict[str, Any] = chat._get_request_payload([HumanMessage(".")], **options)
            return payload | (payload.get("extra_body") or {})
        described = {name: getattr(chat, name, None) for name in ("temperature", *_LIMIT_NAMES)}
        described |= getattr(chat, "_default_params", None) or getattr(chat, "_identifying_params", {})
        plain = {name: value for name, value in described.items() if isinstance(value, str | int | float)}
        return plain | (getattr(chat, "model_kwargs", None) or {}) | options

    def _read(self, message: AIMessage, listener: "Listener", sent: Request, stop: Sequence[str]) -> RawReply:
        must_finish = listener.streamed and getattr(self.chat, "require_finish_signal", None) is not False
        return _as_asked(from_langchain(message, listener.fragments, must_finish), sent, stop)

    def _after_refusal(self, failure: Failure, sent: Request, tried: Collection[str]) -> Adjustments:
        """The next adjustment to try, if the failure shows one."""
        said = failure.detail[:1000].lower()
        for name, words in self._REFUSALS.items() if failure.is_refusal else ():
            if name not in tried and re.search(words, said):
                # Stale thinking and a schema that the server cannot compile are faults of this request alone.
                return {name: name != "no_thinking_blocks" and "invalid schema" not in said}
        return {}

    def _after_empty_reply(self, reply: RawReply, sent: Request, settings: Settings) -> Adjustments:
        cut_off = reply.finish_reason == "length"
        if (reply.reasoning or (cut_off and not reply.text)) and (sent.max_tokens or sent.stop):
            return {"room_to_think": True}  # It reached the limit or a stop text while thinking.
        # Some servers apply a schema to the model's own markup too, and then let nothing through.
        return {"no_schema": False} if sent.schema and not cut_off else {}

    def _explain(self, failure: Failure, settings: Settings) -> ModelError:
        return failure.as_error(self.name, settings.request_timeout)

    def _outcome_of(self, error: Exception, request: Request, settings: Settings) -> RawReply:
        """Some of a client's exceptions stand for a reply, such as one that was filtered."""
        return read_failure(error, settings).as_reply() or self._fail(error, request, settings)

    def _fail(self, error: Exception, request: Request, settings: Settings) -> NoReturn:
        """Raise a client's exception as a ModelError, which carries the `failure` for `complete` to act on."""
        failure = read_failure(error, settings)
        explained = (request.images and failure.as_images_refused(self.name)) or self._explain(failure, settings)
        if isinstance(error, self.falls_back_on):
            explained = UseFallback(str(explained))
        vars(explained)["failure"] = failure
        # A server's words may quote the key, so its error stays out of the traceback.
        raise explained from (None if failure.status else error)

    def _learn(self, adjustments: Adjustments) -> None:
        """Called only once a request with these adjustments has been answered."""
        new = [name for name, lasting in adjustments.items() if lasting and name not in self._learnt]
        for name in {"no_temperature", "no_effort"}.intersection(new):
            log.warning("%s refuses the %s that is set, so it is left out.", self.name, name.removeprefix("no_"))
        self._learnt = self._learnt | dict.fromkeys(new, True)

    # One attempt.

    def _attempt(
        self,
        request: Request,
        stop: Sequence[str],
        settings: Settings,
        on_text: OnText,
        stream: bool,
        adjustments: Adjustments,
    ) -> Attempt:
        """`stop` holds the stop texts that the caller asked for, which the server may not be told."""
        chat, options = self._chat_for(adjustments), self._options(request, settings, adjustments)
        try:
            key = id(chat), tuple(map(id, request.tools)), repr(options)
            shape = self._shapes.get(key, lambda: self._shape(chat, request.tools, options, settings))
        except Exception as error:  # The client's own checks, before anything is sent.
            self._fail(error, request, settings)
        ids = self._call_ids(request)
        streams = stream or "stream" in adjustments

        def send() -> RawReply:
            listener = (_StreamListener if streams else Listener)(on_text)
            # The tag keeps raw text, which may hold call markup, out of LangGraph's stream of messages.
            config = merge_configs(ensure_config(), {"tags": ["nostream"], "callbacks": [listener]})
            invoke = partial(self._invoke, shape.runnable, request, ids, config, options)
            try:
                message = within(settings.request_timeout, invoke) if self._needs_timeout else invoke()
                return self._read(message, listener, request, stop)
            except _Interrupted as interruption:
                raise interruption.__cause__ or interruption from None
            except Exception as error:
                if isinstance(error, TurnkeeperError) and not isinstance(error, self.falls_back_on):
                    raise
                return self._outcome_of(error, request, settings)
            finally:
                listener.abandoned.set()

        sent = replace(request, tools=shape.sent_tools)
        return Attempt(sent, shape.parameters, tuple(sorted(adjustments)), ids, send)

    def _invoke(
        self, runnable: Any, request: Request, ids: dict[str, str], config: Any, options: dict[str, Any]
    ) -> Any:
        # Given a list, LangChain would validate every message again.
        prompt = ChatPromptValue.model_construct(messages=to_langchain(request, ids))
        return runnable.invoke(prompt, config, **options)

    def _shape(self, chat: Any, tools: tuple[ToolSpec, ...], options: dict[str, Any], settings: Settings) -> "_Shape":
        sent_tools = tuple(replace(tool, parameters=with_array_items(tool.parameters)) for tool in tools)
        other_tools = [*self._provider_tools, *self._bound.get("tools", ())]
        runnable = chat.bind_tools([*map(wire_tool, sent_tools), *other_tools]) if tools or other_tools else chat
        body = self._body(chat, getattr(runnable, "kwargs", {}) | options)
        parameters = {name: value for name, value in body.items() if name not in _NOT_PARAMETERS}
        parameters |= {"tools": other_tools} if other_tools else {}
        for wrapper in self._wrappers:  # Their arguments are among the options.
            runnable = wrapper.model_copy(update={"bound": runnable, "kwargs": {}})
        return _Shape(runnable, _recordable(parameters, settings), sent_tools, tools)


@dataclass(frozen=True)
class _Shape:
    """What all requests with the same tools and options share."""

    runnable: Any
    parameters: dict[str, Any]
    sent_tools: tuple[ToolSpec, ...]
    given_tools: tuple[ToolSpec, ...]
    """Kept alive, since the cache's key holds their ids."""


def with_profile(chat: Any, args: Mapping[str, Any]) -> Any:
    """A `profile` in AGENT_MODEL_ARGS corrects the keys that it gives. LangChain would drop all the others."""
    if "profile" in args:
        chat.profile = (chat._resolve_model_profile() or {}) | args["profile"]
    return chat


def as_subclass(chat: BaseChatModel, subclass: type[BaseChatModel]) -> Any:
    """A copy that shares the model's clients, callbacks, cache and rate limiter."""
    copy = subclass.model_construct(chat.model_fields_set, **dict(chat))
    for name, value in (chat.__pydantic_private__ or {}).items():
        setattr(copy, name, value)
    return copy


class _Interrupted(BaseException):
    """Carries an error of `on_text`. LangChain would log an Exception, and `.with_retry()` would try again."""


class Listener(BaseCallbackHandler):
    """Takes the chunks of an `invoke`, which unlike `stream` uses the model's cache."""

    def __init__(self, on_text: OnText) -> None:
        self._on_text = on_text
        self._muted = False
        self.abandoned = threading.Event()
        self.streamed = False
        self.fragments: list[dict[str, Any]] = []

    def on_chat_model_start(self, *_: Any, **__: Any) -> None:
        """Without this, LangChain would render the whole prompt as text, for `on_llm_start`."""

    def on_llm_error(self, error: BaseException, **_: Any) -> None:
        """Under `.with_retry()` another try follows, and its text cannot go after half a reply."""
        self._muted, self.fragments = self.streamed, []

    def on_llm_new_token(self, token: Any, *, chunk: Any = None, **_: Any) -> None:
        if self.abandoned.is_set():
            raise _Interrupted
        self.streamed = True
        self.fragments += getattr(getattr(chunk, "message", None), "tool_call_chunks", ())
        try:
            self._on_text("" if self._muted else token if isinstance(token, str) else str(chunk.message.text))
        except Exception as error:
            raise _Interrupted from error


class _StreamListener(Listener):
    """A model that can stream does so for a handler with these two methods, as it does for LangGraph's."""

    def tap_output_iter(self, run_id: object, output: Iterator[Any]) -> Iterator[Any]:
        return output

    tap_output_aiter = tap_output_iter


def _is_empty(reply: RawReply, request: Request) -> bool:
    """A request for one token only has the prompt read, and expects no answer."""
    said = reply.text.strip() or reply.calls or reply.parse_error or reply.finish_reason in ("refusal", "paused")
    return not said and request.max_tokens != 1


def _as_asked(reply: RawReply, sent: Request, stop: Sequence[str]) -> RawReply:
    """The reply as it would be from a server that honours stop texts and schemas."""
    # LM Studio takes a thinking model's output for reasoning until a closing tag, which the schema forbids.
    if sent.schema and not reply.text.strip() and reply.reasoning.lstrip().startswith("{"):
        reply = replace(reply, text=reply.reasoning, reasoning="", echo={})
    ends = [reply.text.index(text) for text in stop if text in reply.text]
    return replace(reply, text=reply.text[: min(ends)], finish_reason="stop") if ends and not reply.refusal else reply


def _recordable(value: Any, settings: Settings, path: str = "") -> Any:
    """As JSON values, without secrets."""
    if isinstance(value, Mapping):
        given = ((str(name), inner) for name, inner in value.items() if inner is not None)
        return {name: _recordable(inner, settings, f"{path}.{name}") for name, inner in given}
    if isinstance(value, list | tuple):
        return [_recordable(inner, settings, path) for inner in value]
    if value is None or isinstance(value, int | float):
        return value
    return "***" if "headers" in path or any(secrets_in(value, path)) else redact(str(value), settings.environment)
