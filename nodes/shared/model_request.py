"""Requests to a model: which model, retries and fallback, the timeout, streaming, and a record of every attempt."""

import random
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from itertools import islice
from typing import Any, TypeVar

from langchain_core.outputs import ChatGeneration, LLMResult
from langchain_core.runnables.config import ensure_config, get_callback_manager_for_config
from langgraph.constants import TAG_NOSTREAM

from turnkeeper.caller import Caller
from turnkeeper.common.environment import redact
from turnkeeper.common.spans import describe_exchange, model_attributes, span
from turnkeeper.common.text import storable
from turnkeeper.common.unobserved import unobserved
from turnkeeper.errors import ContextOverflow, ImagesRefused, MessageTooLong, ModelError, ModelUnavailable
from turnkeeper.exchange import RawCall, RawReply, Request
from turnkeeper.files.documents import EDIT_TOOL
from turnkeeper.files.showing import edit_results
from turnkeeper.guidance.inputs import Round
from turnkeeper.memory.rendering import pack_request
from turnkeeper.memory.tokens import known_rate, learn_rate, message_tokens, metered, tool_tokens
from turnkeeper.models.base import Attempt, Model, Traits, is_guided
from turnkeeper.models.failures import UseFallback, only_reasoned, timed_out
from turnkeeper.models.messages import to_langchain
from turnkeeper.models.replies import to_message
from turnkeeper.nodes.shared.joining import check_inbox
from turnkeeper.nodes.shared.options import admit_request
from turnkeeper.nodes.shared.prompting import asks_about_an_image, build_prompt, renderer, with_image_data
from turnkeeper.nodes.shared.replacing import settings_for
from turnkeeper.nodes.shared.run import Run
from turnkeeper.nodes.shared.state import Update
from turnkeeper.repair import StreamFilter, read_reply, wrapped_text
from turnkeeper.results import Usage
from turnkeeper.settings import Settings
from turnkeeper.storage.entries import Entry, entry_data
from turnkeeper.storage.usage import count_request

T = TypeVar("T")
_FIRST_PAUSE = 0.5
_LONGEST_PAUSE = 30
_SHRINKS = 4
_FOLLOW_UPS = ("check", "arguments", "question", "reply")
_WITHHELD = "[Held back for the hooks.]"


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
    check_inbox(run)
    build = request if callable(request) else lambda _: request
    show = show and not edit_results(run.open_turn)  # It may claim an edit that failed, or retype one that did not.
    if model is None or model is run.model:  # Its fallbacks take over the whole step, since they may need guidance.
        return _ask(run, run.model, build, purpose, show)

    def for_a_fallback(budget: int) -> Request:
        """What one model wants back, another refuses."""
        built = build(budget)
        return replace(built, messages=tuple(replace(m, reasoning="", echo=None) for m in built.messages))

    return with_own_fallbacks(
        model, lambda own: _ask(run, own, build if own is model else for_a_fallback, purpose, show)
    )


def as_round(run: Run) -> Round:
    """For guidance, which makes requests of its own."""
    return Round(
        window=run.window,
        open_turn=[entry for entry in run.open_turn if "superseded" not in entry.data],
        instructions=run.instructions,
        summary=run.summary,
        toolset=run.toolset,
        offered=run.offered,
        traits=run.traits,
        feedback=run.progress.feedback,
        streams_reply=run.setup.answer_model is None,
        ask=partial(ask, run),
        prompt=partial(build_prompt, run),
        recalled=lambda: renderer(run).records(run.open_turn[0]),
        entries_of=lambda turn: run.journal.turns(turn, turn),
        note=run.note,
        withdraw_reply=run.draft.withdraw,
        may_keep_calls="on_call" not in run.hooks,
    )


def with_own_fallbacks(model: Model, work: Callable[[Model], T]) -> T:
    """For a request that is no round of a turn: it goes on to each model that `.with_fallbacks()` added."""
    *earlier, last = model, *model.fallbacks
    for each in earlier:
        with suppress(ModelUnavailable):
            return work(each)
    return work(last)


def _ask(run: Run, asked: Model, build: Callable[[int], Request], purpose: str, show: bool) -> RawReply:
    traits = traits_of(run, asked)
    sent = build(traits.prompt_tokens)

    def attempt(sees: bool = traits.takes_images) -> RawReply:
        try:
            return _Recorder(run, asked, purpose, show).complete(with_image_data(run, asked, sent, sees))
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
            if not isinstance(error, ModelUnavailable) or isinstance(error, UseFallback) or attempt >= settings.retries:
                raise
            pause = error.retry_after or _FIRST_PAUSE * 2**attempt * random.uniform(0.75, 1.25)
            caller.cancelled.wait(min(pause, _LONGEST_PAUSE))
            attempt += 1


class _Recorder:
    """Streams a request's reply, and puts each attempt that goes on the wire in the trace."""

    def __init__(self, run: Run, model: Model, purpose: str, show: bool) -> None:
        self._run, self._model, self._purpose = run, model, purpose
        self._shows = show and run.draft.watched and "on_reply" not in run.hooks
        self._filter: StreamFilter | None = None
        if self._shows:
            run.caller.replying_to = run.window[-1].seq

    def complete(self, request: Request) -> RawReply:
        self._schema = request.schema
        settings = settings_for(self._run, self._purpose)
        reply = self._model.complete(request, settings, self._on_text, self._shows, self._make)
        # At temperature 0 another round would end the same way, and a request with a limit of its own expects it.
        if reply.finish_reason == "length" and not request.max_tokens and _is_only_reasoning(reply):
            raise only_reasoned(self._model.name)
        return reply

    def _make(self, attempt: Attempt) -> RawReply:
        run, model, request = self._run, self._model, attempt.request
        admit_request(run, self._purpose)
        self._received: list[str] = []
        self._unwrapped = 0
        self._started = time.monotonic()
        self._deadline = None if model.timed_from_first_token else self._started + run.settings.request_timeout
        continues = self._filter and request.messages[-1].role == "assistant"
        if self._shows and not continues:
            run.draft.withdraw()
            self._filter = StreamFilter(run.toolset.specs)
        attributes = model_attributes(model.name, run.session_id)
        try:
            with (
                span("chat", attributes["request.model"], attributes, run.settings) as current,
                run.caller.if_cancelled(lambda: self._record(attempt, self._so_far(request, "stopped"))),
            ):
                reply = _storable(self._send_unobserved(attempt) if run.hooks.screen_replies else attempt.send())
                describe_exchange(current, self._disclosed_request(request), self._disclosed(reply))
        except ModelError as error:
            self._record(attempt, self._so_far(request, "stop"), redact(str(error), run.settings.environment))
            raise
        self._record(attempt, metered(model, request, reply))
        run.draft.count(reply)
        learn_rate(model, request, reply)
        return reply

    def _send_unobserved(self, attempt: Attempt) -> RawReply:
        """LangChain's callbacks get the request and the reply only as far as those can be disclosed."""
        callbacks, name = get_callback_manager_for_config(ensure_config()), self._model.name
        callbacks.add_tags([TAG_NOSTREAM], inherit=False)
        messages = to_langchain(self._disclosed_request(attempt.request), attempt.call_ids)
        (started,) = callbacks.on_chat_model_start({}, [messages], name=name)
        try:
            reply = unobserved(attempt.send)
        except BaseException as error:
            started.on_llm_error(error)
            raise
        message = to_message(replace(self._disclosed(reply), echo={}), name)
        started.on_llm_end(LLMResult(generations=[[ChatGeneration(message=message)]]))
        return reply

    def _disclosed(self, reply: RawReply) -> RawReply:
        """What may be stored and reported of a reply that the hooks have yet to see."""
        hooks = self._run.hooks
        if not hooks.screen_replies or not ("on_reply" in hooks or self._may_hold_a_call(reply)):
            return reply
        text, parse_error = (said and _WITHHELD for said in (reply.text, reply.parse_error))
        calls = tuple(replace(call, arguments="{}") for call in reply.calls) if "on_call" in hooks else reply.calls
        return replace(reply, text=text, calls=calls, reasoning="", parse_error=parse_error, refusal="", tokens=())

    def _may_hold_a_call(self, reply: RawReply) -> bool:
        if reply.calls or reply.parse_error or self._schema:
            return True
        reading = read_reply(reply, self._run.toolset.specs)
        return bool(reading.calls or reading.feedback)

    def _disclosed_request(self, request: Request) -> Request:
        """The ending of a guided round's follow-up may quote the model's plan or its draft of the reply."""
        if not self._run.hooks.screen_replies or self._purpose not in _FOLLOW_UPS or not request.schema:
            return request
        *earlier, last = request.messages
        return replace(request, messages=(*earlier, replace(last, pieces=(*last.pieces[:-1], _WITHHELD), seq=0)))

    def _so_far(self, request: Request, finish_reason: str) -> RawReply:
        """A request that failed before any text came is taken to have cost nothing."""
        reply = RawReply("".join(self._received), (), finish_reason)
        return metered(self._model, request, reply, cut_off=True) if reply.text or finish_reason == "stopped" else reply

    def _on_text(self, text: str) -> None:
        timeout = self._run.settings.request_timeout
        self._run.caller.check()
        if self._deadline is None:
            self._deadline = time.monotonic() + timeout
        elif time.monotonic() > self._deadline:
            raise timed_out(self._model.name, timeout)
        self._received.append(text)
        if self._filter and text:
            self._run.draft.show(self._filter.feed(storable(self._unwrap() if self._schema else text)))

    def _unwrap(self) -> str:
        """What is new in a reply that is written as the one string of a JSON object."""
        [key] = (self._schema or {})["properties"]
        text = wrapped_text("".join(self._received), key)
        new, self._unwrapped = text[self._unwrapped :], max(len(text), self._unwrapped)
        return new

    def _record(self, attempt: Attempt, reply: RawReply, error: str = "") -> None:
        run, request, reply = self._run, self._disclosed_request(attempt.request), self._disclosed(reply)
        data: dict[str, Any] = {
            "node": run.node,
            "purpose": self._purpose,
            "withheld": list(run.toolset.withheld),
            "max_rounds": run.progress.max_rounds,
            "model": self._model.name,
            "sampling": attempt.sampling,
            "parameters": attempt.parameters,
            "adjustments": list(attempt.adjustments),
            "call_ids": attempt.call_ids,
            "seconds": round(time.monotonic() - self._started, 3),
            "tokens": [reply.input_tokens, reply.output_tokens],
            "calls": [[call.id, call.name, call.arguments] for call in reply.calls],
            "finish": reply.finish_reason != "stop" and reply.finish_reason,
            "reasoning": reply.reasoning,
            "parse_error": reply.parse_error,
            "extra": reply.extra,
            "error": error,
        }
        # A `seq` refers to a message's original text, so an edited message is stored inline.
        edited = {entry.seq for entry in run.window if entry.data.get("edited")}
        # The window may hold only the start of a result, or of a message that became a file.
        whole = (e for e in run.window if e.kind != "tool" and "read_on" not in e.data)
        known = {entry.text: entry.seq for entry in whole if entry.seq not in edited}
        known[run.summary] = run.state.get("summary_seq", 0)
        if edited:
            request = replace(
                request, messages=tuple(replace(m, seq=0) if m.seq in edited else m for m in request.messages)
            )

        def write() -> None:
            packed = pack_request(request, run.journal, run.turn, known)
            entry = run.journal.append(Entry("model", run.turn, reply.text, entry_data(data | {"request": packed})))
            usage = Usage.of_request(reply.input_tokens, reply.output_tokens, reply.extra)
            count_request(run.journal.db, run.user_id, entry.at, usage)

        run.journal.write(write)


def _is_only_reasoning(reply: RawReply) -> bool:
    """Some providers send the reasoning apart, some leave it in the text, and some keep it to themselves."""
    if reply.calls or reply.parse_error:
        return False
    reading = read_reply(RawReply(reply.text), ())
    return not reply.text.strip() or bool(reading.reasoning and not reading.text and not reading.calls)


def _storable(reply: RawReply) -> RawReply:
    calls = tuple(RawCall(storable(call.name), storable(call.arguments), storable(call.id)) for call in reply.calls)
    texts: dict[str, Any] = {name: storable(getattr(reply, name)) for name in ("text", "reasoning", "refusal")}
    return replace(reply, calls=calls, **texts)


def needs_guidance(run: Run, traits: Traits | None = None) -> bool:
    return is_guided(run.settings, traits or run.traits)


def needs_help_to_edit(run: Run) -> bool:
    """A local model of any size drops rows when it retypes a table, and does so rather than call the edit tool."""
    is_local = run.settings.guidance == "auto" and run.traits.guidance != "never"
    return (is_local or needs_guidance(run)) and any(tool.name == EDIT_TOOL for tool in run.file_tools)


def with_fallback(run: Run, step: Callable[[Run], Update]) -> Update:
    """Take a step, again with the next model for as long as one is unavailable."""
    try:
        return step(run)
    except ModelUnavailable as error:
        if not any(islice(run.models(), run.progress.fallback + 1, None)):
            raise
        cause = str(error)
    run.draft.withdraw()
    moved = run.update(fallback=run.progress.fallback + 1)
    following = run.after(moved)
    run.note(f"Falling back from {run.model.name} to {following.model.name}: {cause}")
    return moved | with_fallback(following, step)
