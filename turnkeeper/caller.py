"""Whoever waits for a turn: what is streamed to them, and how they cancel it."""

import asyncio
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any

from langchain_core.messages import AIMessageChunk, BaseMessage, RemoveMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.runnables import ensure_config
from langgraph.graph.message import push_message
from pydantic import BaseModel

from turnkeeper.calls.hooks import Hooks
from turnkeeper.common.file import File
from turnkeeper.common.text import to_json
from turnkeeper.common.threads import lazy
from turnkeeper.errors import Cancelled, TurnkeeperError
from turnkeeper.exchange import RawReply
from turnkeeper.results import CallProgress, Event, TextDelta, TextWithdrawn, Usage
from turnkeeper.storage.entries import Entry, new_key
from turnkeeper.storage.messages import usage_metadata

CALLER_KEY = "__turnkeeper_caller"


@dataclass
class Caller:
    listener: Callable[[Event], object] | None = None
    loop: asyncio.AbstractEventLoop | None = None
    """The caller's event loop, on which async tools run."""
    output: type[BaseModel] | None = None
    files: tuple[File, ...] = ()
    """Sent with the message. They go round the graph's input, which LangGraph would store and report."""
    replaces: int = 0
    """The turn whose place the message takes."""
    is_event: bool = False
    """The message is the application's, not the user's."""
    user_wrote_again: Callable[[], bool] = lambda: False
    """For a sub-agent: whether a message waits to join the user's turn."""
    replying_to: int = 0
    """The `seq` of the message that the streamed text follows."""
    spent: Usage = field(default_factory=Usage)
    """For a sub-agent: what the rest of the user's turn has used."""
    tokens_left: int | None = None
    """For a sub-agent: what the budgets of the agents above it still allow."""
    on_progress: Callable[[Any], None] | None = None
    """For a sub-agent: reports its tools' progress as that of the parent's call."""
    stopped_by: list[Hooks] = field(default_factory=list)
    cancelled: threading.Event = field(default_factory=threading.Event)
    _shown: list[str] = field(default_factory=list)
    _last_writes: list[Callable[[], None]] = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def emit(self, event: Event) -> None:
        if self.listener:
            self.listener(event)

    def report(self, event: CallProgress) -> None:
        self.emit(event)
        if self.on_progress:
            self.on_progress(event.data)

    def show(self, text: str) -> None:
        if text and self.listener:
            self._shown.append(text)
            self.emit(TextDelta(text))

    def withdraw(self, kept: bool = False) -> None:
        if self._shown:
            self._shown.clear()
            self.emit(TextWithdrawn(kept))

    @property
    def shown(self) -> str:
        """The text that has been streamed since the last withdrawal."""
        return "".join(self._shown)

    def complete(self, reply: str) -> None:
        """Make what has been streamed add up to exactly the reply."""
        if not reply.startswith(self.shown):
            self.withdraw()
        self.show(reply[len(self.shown) :])

    def check(self) -> None:
        if self.cancelled.is_set():
            raise Cancelled("The turn was cancelled. Resume it, or send a new message.")

    def cancel(self) -> None:
        with self._lock:
            self.cancelled.set()
            while self._last_writes:
                with suppress(TurnkeeperError):  # The session may be gone, and cancelling must still free it.
                    self._last_writes.pop()()

    @contextmanager
    def if_cancelled(self, write: Callable[[], None]) -> Iterator[None]:
        """Cancelling during the block calls `write` at once, while the turn still holds its session."""
        self._last_writes.append(write)
        try:
            yield
        finally:
            if self.cancelled.is_set():
                self.cancel()
            with self._lock, suppress(ValueError):
                self._last_writes.remove(write)
            self.check()


class Draft:
    """Its chunks carry the id that the message will have, so that a client ends up with one message."""

    def __init__(self, caller: Caller, saved: Mapping[str, Any]) -> None:
        self._caller = caller
        self.key: str = saved.get("key") or new_key()
        """Chosen before the reply is validated, so that validating twice records one message."""
        self.tokens: list[int] = saved.get("tokens", [0, 0])
        """In and out, over all of the requests that it took."""
        self._pushed: str = saved.get("pushed", "")

    def saved(self) -> dict[str, Any]:
        return {"key": self.key, "tokens": self.tokens, "pushed": self._pushed}

    @property
    def watched(self) -> bool:
        return self._caller.listener is not None or self._graph_streams

    def count(self, reply: RawReply) -> None:
        self.tokens = [self.tokens[0] + reply.input_tokens, self.tokens[1] + reply.output_tokens]

    def show(self, text: str) -> None:
        self._caller.show(text)
        if text and self._graph_streams:
            self._pushed += text
            _push(AIMessageChunk(content=text, id=self.key))

    def withdraw(self) -> None:
        """What was shown is not the reply. Clients join chunks by id, so the next try gets another."""
        self._caller.withdraw()
        if self._pushed:
            if self._graph_streams:
                _push(RemoveMessage(self.key))
            self.key, self._pushed = f"{self.key}_", ""

    def key_for(self, text: str) -> str:
        if not text.startswith(self._pushed):
            self.withdraw()
        return self.key

    def finish(self, message: Entry) -> None:
        """Make what has been streamed add up to the recorded message. LangGraph sends one that had no chunk whole."""
        self._caller.complete(message.text)
        if not message.is_answer:
            self._caller.withdraw(kept=True)
        if self._pushed and self._graph_streams:
            last = AIMessageChunk(
                content=message.text[len(self._pushed) :],
                id=self.key,
                tool_call_chunks=[
                    tool_call_chunk(name=call.name, args=to_json(call.args), id=call.id, index=index)
                    for index, call in enumerate(message.calls)
                ],
                usage_metadata=usage_metadata(*self.tokens),
                response_metadata={"finish_reason": message.finish_reason},
                chunk_position="last",
            )
            _push(last)

    @lazy
    def _graph_streams(self) -> bool:
        """As a chat model decides whether to stream: by a callback handler that taps output."""
        handlers = getattr(ensure_config().get("callbacks"), "handlers", ())
        return any(hasattr(handler, "tap_output_iter") for handler in handlers)


def _push(message: BaseMessage) -> None:
    push_message(message, state_key=None)
