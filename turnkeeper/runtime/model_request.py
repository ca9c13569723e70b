"""One request to a model: timeout, retries, streaming, and a record of every attempt."""

import random
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from turnkeeper.common.environment import redact
from turnkeeper.common.spans import describe_exchange, model_attributes, span
from turnkeeper.common.text import storable
from turnkeeper.errors import ContextOverflow, MessageTooLong, ModelError, ModelUnavailable
from turnkeeper.exchange import RawCall, RawReply, Request, ToolSpec
from turnkeeper.memory.tokens import message_tokens, tool_tokens
from turnkeeper.models.base import Model
from turnkeeper.models.failures import timed_out
from turnkeeper.repair import StreamFilter
from turnkeeper.runtime.caller import Caller
from turnkeeper.settings import Settings

T = TypeVar("T")
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 30
_SHRINKS = 4


@dataclass(frozen=True)
class Exchange:
    request: Request
    reply: RawReply
    seconds: float
    error: str = ""

    def facts(self) -> dict[str, Any]:
        reply = self.reply
        return {
            "seconds": round(self.seconds, 3),
            "tokens": [reply.input_tokens, reply.output_tokens],
            "calls": [[call.id, call.name, call.arguments] for call in reply.calls],
            "finish": reply.finish_reason if reply.finish_reason != "stop" else "",
            "reasoning": reply.reasoning,
            "parse_error": reply.parse_error,
            "extra": reply.extra,
            "error": self.error,
        }


def retrying(work: Callable[[], T], settings: Settings, caller: Caller) -> T:
    """Only failures that can pass are tried again. No error leaves here with a secret in it."""
    attempt = 0
    while True:
        caller.check()
        try:
            return work()
        except ModelError as error:
            error.args = (redact(str(error), settings.environment),)
            if not isinstance(error, ModelUnavailable) or attempt >= settings.retries:
                raise
            pause = error.retry_after or _FIRST_PAUSE * 2**attempt * random.uniform(0.75, 1.25)
            caller.cancelled.wait(min(pause, _LONGEST_PAUSE))
            attempt += 1


def ask_model(
    model: Model,
    build: Callable[[int], Request],
    budget: int,
    settings: Settings,
    caller: Caller,
    session_id: str,
    showing: Sequence[ToolSpec] | None,
    record: Callable[[Exchange], None],
) -> RawReply:
    """`showing` turns streaming on, and gives the tools whose calls must be kept out of the stream."""
    request = build(budget)

    def attempt() -> RawReply:
        started = time.monotonic()
        deadline = None if model.timed_from_first_token else started + settings.request_timeout
        shown = StreamFilter(showing) if showing is not None and caller.listener else None

        def on_text(text: str) -> None:
            nonlocal deadline
            caller.check()
            if deadline is None:
                deadline = time.monotonic() + settings.request_timeout
            elif time.monotonic() > deadline:
                raise timed_out(model.name, settings.request_timeout)
            if shown and text:
                caller.show(shown.feed(storable(text)))

        if shown:
            caller.withdraw()
        attributes = model_attributes(model.name, session_id)
        with span("chat", attributes["request.model"], attributes, settings) as current:
            try:
                reply = _storable(model.complete(request, settings, on_text, shown is not None))
            except ModelError as error:
                caller.check()
                cause = redact(str(error), settings.environment)
                record(Exchange(request, RawReply(), time.monotonic() - started, cause))
                raise
            describe_exchange(current, request, reply)
        caller.check()
        record(Exchange(request, reply, time.monotonic() - started))
        return reply

    for _ in range(_SHRINKS):
        try:
            return retrying(attempt, settings, caller)
        except ContextOverflow as overflow:
            sent = request
            try:
                request = build((message_tokens(sent.messages) + tool_tokens(sent.tools)) * 2 // 3)
            except MessageTooLong:
                raise overflow from None
            if request == sent:
                raise
    return retrying(attempt, settings, caller)


def _storable(reply: RawReply) -> RawReply:
    calls = tuple(RawCall(storable(call.name), storable(call.arguments), storable(call.id)) for call in reply.calls)
    return replace(reply, text=storable(reply.text), reasoning=storable(reply.reasoning), calls=calls)
