"""One request to a model: retries, the timeout, streaming, and a record of every attempt."""

import random
import time
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeVar

from turnkeeper.common.environment import redact
from turnkeeper.common.spans import describe_exchange, model_attributes, span
from turnkeeper.common.text import storable
from turnkeeper.errors import ContextOverflow, ImagesRefused, MessageTooLong, ModelError, ModelUnavailable
from turnkeeper.exchange import RawCall, RawReply, Request
from turnkeeper.memory.requests import pack_request
from turnkeeper.memory.tokens import known_rate, learn_rate, message_tokens, tool_tokens
from turnkeeper.models.base import Model, Traits
from turnkeeper.models.failures import timed_out
from turnkeeper.repair import StreamFilter, wrapped_text
from turnkeeper.runtime.budget import admit_request
from turnkeeper.runtime.caller import Caller
from turnkeeper.runtime.model_callbacks import complete_with_callbacks, without_words
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.vision import asks_about_an_image, with_image_data
from turnkeeper.settings import Settings
from turnkeeper.storage.entries import Entry, drop_empty
from turnkeeper.storage.usage import count_request

T = TypeVar("T")
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 30
_SHRINKS = 4


def ask(
    run: Run,
    request: Request | Callable[[int], Request],
    purpose: str = "",
    *,
    show: bool = False,
    model: Model | None = None,
) -> RawReply:
    """Make a request and record it in the trace under `purpose`. `show` streams the text as the reply.

    Given as a function of the prompt's token budget, it is built again smaller if the server finds it too long.
    """
    asked = model or run.model
    build = request if callable(request) else lambda _: request
    traits = traits_of(run, asked)
    sent = build(traits.prompt_tokens)

    def attempt(sees: bool = traits.takes_images) -> RawReply:
        admit_request(run, purpose)
        try:
            return _Attempt(run, asked, with_image_data(run, asked, sent, sees), purpose, show).make()
        except ImagesRefused:
            if not sees or asks_about_an_image(run, asked):
                raise
        return attempt(sees=False)

    for _ in range(_SHRINKS):
        try:
            return retrying(attempt, run.settings, run.caller)
        except ContextOverflow as overflow:
            size = message_tokens(sent.messages, known_rate(run.window, asked.name)) + tool_tokens(sent.tools)
            try:
                smaller = build(size * 2 // 3)
            except MessageTooLong:
                raise overflow from None
            if smaller == sent:
                raise
            sent = smaller
    return retrying(attempt, run.settings, run.caller)


def traits_of(run: Run, model: Model) -> Traits:
    return retrying(lambda: model.traits(run.settings), run.settings, run.caller)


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


class _Attempt:
    def __init__(self, run: Run, model: Model, request: Request, purpose: str, show: bool) -> None:
        self._run, self._model, self._request, self._purpose = run, model, request, purpose
        self._held = "on_reply" in run.setup.hooks and purpose != "summary"
        """Its words may become the reply, so nobody sees them before the hooks have."""
        self._filter = StreamFilter(run.toolset.specs) if show and run.draft.watched and not self._held else None
        self._received: list[str] = []
        self._unwrapped = 0
        self._started = time.monotonic()
        self._deadline = None if model.timed_from_first_token else self._started + run.settings.request_timeout

    def make(self) -> RawReply:
        run, model, request = self._run, self._model, self._request
        if self._filter:
            run.draft.withdraw()
        attributes, stream = model_attributes(model.name, run.session_id), bool(self._filter)
        try:
            with (
                span("chat", attributes["request.model"], attributes, run.settings) as current,
                run.caller.if_cancelled(lambda: self._record(RawReply("".join(self._received), (), "stopped"))),
            ):
                reply = complete_with_callbacks(model, request, run.settings, self._on_text, stream, self._held)
                reply = _storable(reply)
                describe_exchange(current, request, without_words(reply) if self._held else reply)
        except ModelError as error:
            self._record(RawReply("".join(self._received)), redact(str(error), run.settings.environment))
            raise
        self._record(reply)
        run.draft.count(reply)
        learn_rate(model, request, reply)
        return reply

    def _on_text(self, text: str) -> None:
        timeout = self._run.settings.request_timeout
        self._run.caller.check()
        if self._deadline is None:
            self._deadline = time.monotonic() + timeout
        elif time.monotonic() > self._deadline:
            raise timed_out(self._model.name, timeout)
        self._received.append(text)
        if self._filter and text:
            self._run.draft.show(self._filter.feed(storable(self._unwrap() if self._request.schema else text)))

    def _unwrap(self) -> str:
        """What is new in a reply that is written as the one string of a JSON object."""
        [key] = (self._request.schema or {})["properties"]
        text = wrapped_text("".join(self._received), key)
        new, self._unwrapped = text[self._unwrapped :], max(len(text), self._unwrapped)
        return new

    def _record(self, reply: RawReply, error: str = "") -> None:
        run, sampling = self._run, self._model.sampling(self._request, self._run.settings)
        reply = without_words(reply) if self._held else reply
        data: dict[str, Any] = {
            "node": run.node,
            "purpose": self._purpose,
            "model": self._model.name,
            "sampling": {name: value for name, value in sampling.items() if value is not None},
            "seconds": round(time.monotonic() - self._started, 3),
            "tokens": [reply.input_tokens, reply.output_tokens],
            "calls": [[call.id, call.name, call.arguments] for call in reply.calls],
            "finish": reply.finish_reason != "stop" and reply.finish_reason,
            "reasoning": reply.reasoning,
            "parse_error": reply.parse_error,
            "extra": reply.extra,
            "error": error,
        }
        # A place stands for a message's first wording, so an edited one is recorded by its text.
        edited = {entry.seq for entry in run.window if entry.data.get("edited")}
        known = {entry.text: entry.seq for entry in run.window if entry.kind != "tool" and entry.seq not in edited}
        known[run.summary] = run.state.get("summary_seq", 0)
        request = self._request
        if edited:
            request = replace(
                request, messages=tuple(replace(m, seq=0) if m.seq in edited else m for m in request.messages)
            )

        def write() -> None:
            packed = pack_request(request, run.journal, run.turn, known)
            entry = run.journal.append(Entry("model", run.turn, reply.text, drop_empty(data | {"request": packed})))
            count_request(run.journal.db, run.user_id, entry.at, reply.input_tokens, reply.output_tokens)

        run.journal.write(write)


def _storable(reply: RawReply) -> RawReply:
    calls = tuple(RawCall(storable(call.name), storable(call.arguments), storable(call.id)) for call in reply.calls)
    texts: dict[str, Any] = {name: storable(getattr(reply, name)) for name in ("text", "reasoning", "refusal")}
    return replace(reply, calls=calls, **texts)
