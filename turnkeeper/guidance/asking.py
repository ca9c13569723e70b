"""Guided requests: one shared start, with no tool roles, and an ending for each purpose."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from turnkeeper.exchange import PromptMessage, Quote, RawReply, Request, ToolSpec
from turnkeeper.guidance import prompts, wording
from turnkeeper.guidance.conversation import Conversation
from turnkeeper.memory.tokens import count_tokens

Pieces = tuple[str | Quote, ...]
_ENDING_TOKENS = 60


class Ask(Protocol):
    def __call__(self, request: Callable[[int], Request], purpose: str, *, show: bool) -> RawReply: ...


@dataclass(frozen=True)
class Asker:
    conversation: Conversation
    tools: Sequence[ToolSpec]
    prompt: Callable[[int], Sequence[PromptMessage]]
    """The usual prompt, within a budget of tokens."""
    ask: Ask
    note: Callable[..., None]
    """Puts a remark in the trace."""

    def about(
        self,
        purpose: str,
        question: Pieces,
        *,
        schema: dict[str, Any] | None = None,
        max_tokens: int | None = None,
        stop: tuple[str, ...] = (),
    ) -> RawReply:
        """Ask something about the open turn. The question quotes the user's message."""

        def request(budget: int) -> Request:
            messages = self._messages(budget, question, quoting=True, with_tools=True)
            return Request(messages, schema=schema, max_tokens=max_tokens, stop=stop)

        return self.ask(request, purpose, show=False)

    def reply(
        self,
        ending: str,
        *,
        show: bool,
        with_tools: bool = True,
        max_tokens: int | None = None,
        stop: tuple[str, ...] = (),
    ) -> RawReply:
        def request(budget: int) -> Request:
            messages = self._messages(budget, (ending,), quoting=False, with_tools=with_tools)
            return Request(messages, max_tokens=max_tokens, stop=stop)

        return self.ask(request, "reply", show=show)

    def _messages(self, budget: int, ending: Pieces, quoting: bool, with_tools: bool) -> tuple[PromptMessage, ...]:
        listed = prompts.tool_list(self.tools) if with_tools else ""
        today = self.conversation.today
        dated = prompts.today_is(today, self.conversation.zone) if today else ""
        usual = list(self.prompt(budget - count_tokens(listed) - _ENDING_TOKENS))
        own = usual.pop(0).pieces if usual[0].role == "system" else ()
        # The summary comes last, so that a new one leaves the tools in the cache.
        parts = [part for part in (*own[:1], listed, dated) if part]
        system = (*[piece for part in parts for piece in ("\n\n", part)][1:], *own[1:])
        *earlier, current = _split_turns(usual)
        messages = [PromptMessage("system", system)] if system else []
        for turn in earlier:
            said, results = self._said(turn[0]), _results(turn)
            closing = prompts.answering(str(said[-1]), bool(results))
            reply = turn[-1].pieces if turn[-1].role == "assistant" and not turn[-1].calls else ("...",)
            messages += [_user(*said, *results, closing), PromptMessage("assistant", reply)]
        said, results = self._said(current[0]), _results(current)
        if quoting and not results:
            said = said[:-1]
        elif quoting:  # A long message would not fit twice.
            ending = tuple(_short(piece) for piece in ending)
        return (*messages, _user(*said, *results, *ending))

    def _said(self, message: PromptMessage) -> Pieces:
        """Without the time of day, unless it matters: a small model takes it for part of the request."""
        *before, text = message.pieces
        stamped = before and str(before[-1]).startswith("[") and str(self.conversation.today) in str(before[-1])
        if stamped and not wording.TIME_OF_DAY.search(str(text)):
            before.pop()
        return (*before, text)


def _user(*pieces: str | Quote) -> PromptMessage:
    return PromptMessage("user", tuple(filter(None, pieces)))


def _short(piece: str | Quote) -> str | Quote:
    return piece[:300] if isinstance(piece, str) else piece


def _split_turns(messages: Sequence[PromptMessage]) -> list[list[PromptMessage]]:
    turns: list[list[PromptMessage]] = []
    for message in messages:
        if message.role == "user" or not turns:
            turns.append([])
        turns[-1].append(message)
    return turns


def _results(turn: Sequence[PromptMessage]) -> Pieces:
    calls = {call.id: call for message in turn for call in message.calls}
    return tuple(
        piece
        for message in turn
        if message.role == "tool"
        for piece in (prompts.result_heading(calls[message.call_id]), *message.pieces)
    )
