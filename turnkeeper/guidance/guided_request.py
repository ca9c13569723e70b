"""Guided requests: one shared start, and a short ending for each purpose."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from turnkeeper.exchange import PromptMessage, RawReply, Request, ToolSpec
from turnkeeper.guidance import prompts
from turnkeeper.guidance.inputs import Round
from turnkeeper.memory.prompt import without_tool_roles
from turnkeeper.memory.tokens import count_tokens, tool_tokens
from turnkeeper.models.base import Traits


class Refused(Exception):
    """The provider refused a request, which ends the round wherever it stands."""

    def __init__(self, reply: RawReply) -> None:
        self.reply = reply


def ask_guided(
    round_: Round, purpose: str, ending: str, *, show: bool = False, stamped: bool = False, **options: Any
) -> RawReply:
    """Ask about the open turn. `ending` follows its message and results, and `options` go into the `Request`.

    The system message gives the date. Only with `stamped` does the turn's message give the time too.
    """
    start, tools = fixed_start(round_.offered.specs, round_.traits, round_.stamp)

    def request(budget: int) -> Request:
        usual = list(round_.prompt(budget - tool_tokens(tools) - count_tokens("".join((*start, ending)))))
        own = usual.pop(0).pieces if usual[0].role == "system" else ()
        kept = max(place for place, message in enumerate(usual) if message.role == "user")
        messages = [each if stamped and n == kept else _unstamped(each, round_.stamp) for n, each in enumerate(usual)]
        system = [PromptMessage("system", (*start, *own))] if start or own else []
        return Request(
            (*system, *_ending_in(messages if tools else without_tool_roles(messages), ending)), tools, **options
        )

    reply = round_.ask(request, purpose, show=show)
    if reply.finish_reason == "refusal":
        raise Refused(reply)
    return reply


def fixed_start(tools: Sequence[ToolSpec], traits: Traits, stamp: str) -> tuple[tuple[str, ...], tuple[ToolSpec, ...]]:
    """The start of every system message, and the tools that go beside it to a model whose template takes them."""
    listed = prompts.tool_list(tools) if tools and not traits.takes_tools else ""
    return tuple(filter(None, (listed, stamp and prompts.today(stamp)))), () if listed else tuple(tools)


def _unstamped(message: PromptMessage, now: str) -> PromptMessage:
    """Without a stamp of today's. A small model copies it into calls and replies, even over the user's own dates."""
    *before, text = message.pieces or ("",)
    if message.role != "user" or not (before and now and str(before[-1]).startswith(f"[{prompts.day_in(now)} ")):
        return message
    return replace(message, pieces=(*before[:-1], text), seq=0)


def _ending_in(messages: list[PromptMessage], ending: str) -> list[PromptMessage]:
    """Some templates refuse two user messages in a row."""
    *earlier, last = messages
    if not ending:
        return messages
    if last.role != "user":
        return [*messages, PromptMessage("user", (ending.strip(),))]
    return [*earlier, replace(last, pieces=(*last.pieces, ending), seq=0)]
