"""A scripted model, for testing an agent without a real one."""

import threading
from collections.abc import Callable, Sequence
from typing import Any, Self

from turnkeeper.common.text import to_json
from turnkeeper.exchange import RawCall, RawReply, Request
from turnkeeper.models.base import Model, OnText, Traits, reply_room
from turnkeeper.settings import Settings

__all__ = ["RawCall", "RawReply", "ScriptedModel", "call"]

_Reply = str | RawCall | Sequence[RawCall] | RawReply | BaseException
_CHUNK = 4


def call(name: str, /, **args: Any) -> RawCall:
    """A scripted reply that calls a tool. A list of them makes several calls at once."""
    return RawCall(name, to_json(args))


class ScriptedModel(Model):
    """Gives its replies in order, and fails if asked for more. As a context manager, also if any is left over.

    A reply is text, a `call(...)`, a list of calls, a `RawReply`, an exception to raise,
    or a function from the request to one of these. `requests` holds what the model was sent.
    """

    def __init__(self, *replies: _Reply | Callable[[Request], _Reply], name: str = "scripted") -> None:
        self.name = name
        self.replies = list(replies)
        self.requests: list[Request] = []
        self._lock = threading.Lock()

    def traits(self, settings: Settings) -> Traits:
        context = settings.context_tokens or 32_768
        return Traits(context, reply_room(settings, context))

    def complete(self, request: Request, settings: Settings, on_text: OnText, stream: bool) -> RawReply:
        with self._lock:
            self.requests.append(request)
            if not self.replies:
                raise AssertionError(f"The script has no reply left for: {request.messages[-1].content[:200]!r}")
            step = self.replies.pop(0)
        reply = _raw(step(request) if callable(step) else step, len(self.requests))
        for start in range(0, len(reply.text), _CHUNK):
            on_text(reply.text[start : start + _CHUNK])
        return reply

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, *_: object) -> None:
        if kind is None and self.replies:
            raise AssertionError(f"The script has {len(self.replies)} replies left over: {self.replies!r}")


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
