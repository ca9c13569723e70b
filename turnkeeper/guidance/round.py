"""One guided round: the model names the tool that it needs, then replies as it would alone. The two are compared."""

import re
from collections.abc import Sequence

from turnkeeper.calls.tool import Tool
from turnkeeper.exchange import RawReply, Token, ToolCall
from turnkeeper.guidance.arguments import as_reply, write_call
from turnkeeper.guidance.confirming import confirmed_calls, remember_held
from turnkeeper.guidance.guided_request import Refused, ask_guided
from turnkeeper.guidance.inputs import Round
from turnkeeper.guidance.judging import HeldCall, judge, was_made
from turnkeeper.guidance.opinions import Opinions
from turnkeeper.guidance.replies import ask_user, write_answer
from turnkeeper.guidance.values import has_own_figures, is_said, without_guesses
from turnkeeper.repair import EMPTY_REPLY, ReadCall, read_reply


def guided_round(round_: Round) -> RawReply:
    """Calls for `validate` to check, or the reply."""
    opinions = Opinions(round_)
    try:
        confirmed = confirmed_calls(round_, opinions)
        return as_reply(confirmed) if confirmed else _round(round_, opinions)
    except Refused as refused:
        return refused.reply


def swallowed_look_up(round_: Round) -> RawReply | None:
    """For a capable model. Ollama drops a call that it cannot parse, and on feedback the model gives up and talks."""
    if round_.has_results or not round_.feedback.startswith(EMPTY_REPLY):
        return None
    if not any(_only_reads(round_, name) for name in round_.offered.tools):
        return None
    try:
        name = Opinions(round_).tried_tool
        calls = _missed_call(round_, round_.toolset.tools[name], tried=True)[0] if _only_reads(round_, name) else []
    except Refused as refused:
        return refused.reply
    return as_reply(calls) if calls else None


def _round(round_: Round, opinions: Opinions) -> RawReply:
    can_call = round_.traits.takes_tools
    # After results, a model that can make calls is asked nothing unless it goes on to a side effect.
    expected = None if round_.has_results and can_call else opinions.expected_tool
    if expected and (opinions.confirms if expected.side_effects else not can_call or _would_write_prose(round_)):
        call = write_call(round_, expected.name)
        if call and not was_made(round_, call):
            return _outcome(round_, *judge(round_, [call], lambda _: True))
        expected = None

    own = _own_reply(round_, expected, opinions) if can_call or not expected else RawReply()
    reading = read_reply(own, round_.toolset.specs, harmless=lambda call: _only_reads(round_, call.name))
    if written := _mended(round_, reading.calls, own.tokens):
        calls, held = judge(round_, written, lambda call: _is_seconded(round_, call, opinions))
        is_unchanged = own.calls and calls == [ToolCall(call.id, call.name, call.args) for call in reading.calls]
        return own if is_unchanged else _outcome(round_, calls, held)
    is_answer = not (reading.calls or reading.feedback)
    asks = is_answer and re.search("[?？؟]", reading.text)
    if not (is_answer or expected or round_.has_results) and _only_reads(round_, opinions.needed_tool):
        expected = round_.toolset.tools[opinions.needed_tool]  # Having tried a call, it need not be sure of the name.
    if expected and not asks and not (expected.side_effects and opinions.declines):
        calls, held = _missed_call(round_, expected, tried=not is_answer)
        if not (is_answer and expected.side_effects and any(each.lacking for each in held)):  # Else it was only talk.
            return _outcome(round_, calls, held)
    return own if is_answer else _outcome(round_, [], [])


def _would_write_prose(round_: Round) -> bool:
    """Prose in place of a look-up would be made up, and its first token tells it from a call."""
    return any(map(str.isalpha, ask_guided(round_, "check", "", max_tokens=1).text.lstrip()[:1]))


def _own_reply(round_: Round, expected: Tool | None, opinions: Opinions) -> RawReply:
    """Where a side effect is in question, the model gets the message just as it would with no guidance."""
    stamped = expected.side_effects if expected else not round_.has_results and opinions.wants_time
    ending, show = round_.feedback and f"\n\n{round_.feedback}", round_.streams_reply and not expected
    return ask_guided(round_, "", ending, show=show, stamped=stamped, logprobs=bool(round_.offered.tools))


def _only_reads(round_: Round, name: str) -> bool:
    return name in round_.toolset.tools and not round_.toolset.tools[name].side_effects


def _mended(round_: Round, calls: Sequence[ReadCall], tokens: Sequence[Token]) -> list[ToolCall]:
    """The calls of known tools, less their guesses. Doubtful arguments are written again, to be copied this time."""

    def mended(read: ReadCall) -> ToolCall | None:
        call = ToolCall(read.id, read.name, read.args)
        if read.fault:
            return write_call(round_, call.name)
        kept = without_guesses(round_, call, tokens)
        is_doubtful = len(calls) == 1 and (kept != call or has_own_figures(round_, call))
        return (is_doubtful and write_call(round_, call.name, first=kept)) or kept

    # Asked twice for the same tool's arguments, the model would write the same.
    distinct = {call.name if call.fault else call.id: call for call in calls if call.name in round_.toolset.tools}
    return list(filter(None, map(mended, distinct.values())))


def _is_seconded(round_: Round, call: ToolCall, opinions: Opinions) -> bool:
    """A side effect of the model's own runs if, asked apart, it also says that the message wants something done."""
    if not _gives_a_value(round_, call) and not opinions.confirms and opinions.declines:
        return False
    if was_made(round_, call):
        return opinions.needed_tool == call.name
    return opinions.needed_tool in round_.offered.tools or opinions.confirms


def _gives_a_value(round_: Round, call: ToolCall) -> bool:
    """Then the message is an order of its own or a correction, and no mere answer to a proposal."""
    return any(is_said(value, round_.open_turn[0].text) for value in call.args.values())


def _missed_call(round_: Round, tool: Tool, tried: bool) -> tuple[list[ToolCall], list[HeldCall]]:
    """The model named this tool, and then `tried` to call it, or wrote prose that may well claim the call.

    A side effect is put to the user, unless the model tried it and the message is itself the order.
    """

    def is_ordered(call: ToolCall) -> bool:
        return tried and (_gives_a_value(round_, call) or not round_.last_reply) and not was_made(round_, call)

    return judge(round_, list(filter(None, [write_call(round_, tool.name, has_values=tried)])), is_ordered)


def _outcome(round_: Round, calls: Sequence[ToolCall], held: Sequence[HeldCall]) -> RawReply:
    round_.withdraw_reply()
    if calls:
        return as_reply(calls)
    if not held:
        return write_answer(round_)
    if not any(each.lacking for each in held):
        remember_held(round_, [each.call for each in held])
    return ask_user(round_, held)
