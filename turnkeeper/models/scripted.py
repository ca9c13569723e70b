"""`ScriptedModel`, the LangChain chat model of `turnkeeper.testing`."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, Self

from langchain_core.callbacks import CallbackManagerForLLMRun
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, BaseMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langchain_core.runnables import Runnable
from langchain_core.utils.function_calling import convert_to_openai_tool
from pydantic import ConfigDict, Field, PrivateAttr

from turnkeeper.exchange import PromptMessage, RawCall, RawReply, Request, Role, ToolCall, ToolSpec
from turnkeeper.models.base import Adjustments, Listener, Model, OnText
from turnkeeper.models.failures import UseFallback
from turnkeeper.models.replies import to_message
from turnkeeper.settings import Settings

_Reply = str | RawCall | Sequence[RawCall] | RawReply | BaseException
_ROLES: dict[str, Role] = {"system": "system", "human": "user", "ai": "assistant", "tool": "tool"}
_SCRIPTED = "scripted_reply"
_CHUNK = 4


class ScriptedModel(BaseChatModel):
    """Gives its replies in order, and fails if asked for more. As a context manager, also if any is left over.

    A reply is text, a `call(...)`, a list of calls, a `RawReply`, an exception to raise,
    or a function from the request to one of these. `requests` holds what the model was sent.
    """

    model_config = ConfigDict(extra="allow")
    replies: list[Any] = Field(repr=False, exclude=True)
    requests: list[Any] = Field(default_factory=list, repr=False, exclude=True)
    _lock: threading.Lock = PrivateAttr(default_factory=threading.Lock)

    def __init__(self, *replies: _Reply | Callable[[Request], _Reply], name: str = "scripted", **fields: Any) -> None:
        """`fields` are those of any LangChain chat model, such as `profile`."""
        super().__init__(**{"replies": list(replies), "name": name, "cache": False, **fields})

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None and self.replies:
            raise AssertionError(f"The script has {len(self.replies)} replies left over: {self.replies!r}")

    def reply_to(self, request: Request, on_text: OnText) -> RawReply:
        """Take the next reply, and stream its text."""
        with self._lock:
            self.requests.append(request)
            if not self.replies:
                raise AssertionError(f"The script has no reply left for: {request.messages[-1].content[:200]!r}")
            step = self.replies.pop(0)
        reply = _raw(step(request) if callable(step) else step, len(self.requests))
        for start in range(0, len(reply.text), _CHUNK):
            on_text(reply.text[start : start + _CHUNK])
        return reply

    def bind_tools(self, tools: Sequence[Any], **kwargs: Any) -> Runnable[Any, AIMessage]:
        return self.bind(tools=[convert_to_openai_tool(tool) for tool in tools], **kwargs)

    @property
    def _llm_type(self) -> str:
        return "scripted"

    def _generate(
        self,
        messages: list[BaseMessage],
        stop: list[str] | None = None,
        run_manager: CallbackManagerForLLMRun | None = None,
        **options: Any,
    ) -> ChatResult:
        """Turnkeeper passes its own `request`. For any other caller, one is made from the messages."""
        request = options["request"]() if "request" in options else _request(messages, options.get("tools", ()))
        reply = self.reply_to(request, run_manager.on_llm_new_token if run_manager else lambda _: None)
        message = to_message(reply, self.get_name())
        message.response_metadata |= {_SCRIPTED: reply} if "request" in options else {}
        return ChatResult(generations=[ChatGeneration(message=message)])


class ScriptedAdapter(Model):
    """A script sees each request once and whole, and its replies and exceptions pass unchanged."""

    has_list_price = False
    reports_tokens = False
    _needs_timeout = False

    def _sendable(self, request: Request, settings: Settings, adjustments: Adjustments) -> Request:
        return request

    def _options(self, request: Request, settings: Settings, adjustments: Adjustments) -> dict[str, Any]:
        return {"temperature": settings.temperature, "max_tokens": request.max_tokens or settings.max_tokens}

    def _call_ids(self, request: Request) -> dict[str, str]:
        return {}

    def _invoke(
        self, runnable: Any, request: Request, ids: dict[str, str], config: Any, options: dict[str, Any]
    ) -> Any:
        # As a function, so that callbacks do not log the whole request a second time.
        return super()._invoke(runnable, request, ids, config, options | {"request": lambda: request})

    def _read(self, message: AIMessage, listener: Listener, sent: Request, stop: Sequence[str]) -> RawReply:
        reply: RawReply = message.response_metadata[_SCRIPTED]
        return reply

    def _after_empty_reply(self, reply: RawReply, sent: Request, settings: Settings) -> Adjustments:
        return {}

    def _outcome_of(self, error: Exception, request: Request, settings: Settings) -> RawReply:
        raise UseFallback(str(error)) if isinstance(error, self.falls_back_on) else error


def _raw(reply: _Reply, number: int) -> RawReply:
    if isinstance(reply, BaseException):
        raise reply
    if isinstance(reply, RawReply):
        return reply
    if isinstance(reply, str):
        return RawReply(reply)
    calls = [reply] if isinstance(reply, RawCall) else reply
    named = (RawCall(c.name, c.arguments, c.id or f"call_{number}_{place}") for place, c in enumerate(calls))
    return RawReply(calls=tuple(named), finish_reason="tool_calls")


def _request(messages: Sequence[BaseMessage], tools: Sequence[dict[str, Any]]) -> Request:
    def read(message: BaseMessage) -> PromptMessage:
        calls = tuple(ToolCall(call["id"], call["name"], call["args"]) for call in getattr(message, "tool_calls", ()))
        call_id = getattr(message, "tool_call_id", "")
        return PromptMessage(_ROLES.get(message.type, "user"), (str(message.text),), calls, call_id, message.name or "")

    functions = (tool["function"] for tool in tools if "function" in tool)
    specs = (ToolSpec(each["name"], each.get("description", ""), each["parameters"]) for each in functions)
    return Request(tuple(map(read, messages)), tuple(specs))
