"""The assistant message that is being written, streamed to `Agent`'s caller and to LangGraph's `messages` mode."""

from collections.abc import Mapping
from typing import Any

from langchain_core.messages import AIMessageChunk, BaseMessage, RemoveMessage
from langchain_core.messages.tool import tool_call_chunk
from langchain_core.runnables import ensure_config
from langgraph.graph.message import push_message

from turnkeeper.common.text import to_json
from turnkeeper.common.threads import lazy
from turnkeeper.exchange import RawReply
from turnkeeper.runtime.caller import Caller
from turnkeeper.storage.entries import Entry, new_key
from turnkeeper.storage.messages import usage_metadata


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
        self._caller.complete(message.text if message.is_answer else "")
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
