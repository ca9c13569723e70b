"""Having the reply written, and checking that it uses what the tools returned."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

from turnkeeper.exchange import RawReply
from turnkeeper.guidance import prompts, wording
from turnkeeper.guidance.asking import Asker
from turnkeeper.guidance.conversation import Step
from turnkeeper.repair import read_reply

_TOOL_TALK = re.compile(r"\b(provided|available|given) (tools?|functions?)\b|\btool calls?\b|\) returned:", re.I)
_EXCUSE = re.compile(
    r"\b(don.t|do not) have (the ability|the capabilit|access|real-time|personal (data|info))|只能.?用英", re.I
)
_LEAD_IN_TOKENS = 18
"""A longer lead-in retells the table, often wrongly, and is dropped."""
_ACKNOWLEDGEMENT = wording.stems("ok done true success successful successfully none null")


def is_answer(asker: Asker, reply: RawReply) -> bool:
    """Whether it speaks to the user, and not of the tools or of what it cannot do."""
    reading = read_reply(reply, asker.tools)
    if reading.calls or reading.feedback or not wording.words(reading.text):
        return False
    return not (_speaks_of_tools(asker, reading.text) or is_excuse(reply) or _is_stale(asker, reading.text))


def _is_stale(asker: Asker, text: str) -> bool:
    """Whether it answers a question by copying one that was put to the user before."""
    conversation = asker.conversation
    copied = any(turn.reply == text and turn.message != conversation.message for turn in conversation.earlier)
    return copied and text.endswith("?") and bool(wording.LOOKING_BACK.search(conversation.message))


def is_excuse(reply: RawReply) -> bool:
    return bool(_EXCUSE.search(reply.text))


def _speaks_of_tools(asker: Asker, text: str) -> bool:
    if re.search(r"tool|function|what can you|工具", asker.conversation.message, re.IGNORECASE):
        return False
    names = [*prompts.WAYS_OUT, *(tool.name for tool in asker.tools if "_" in tool.name)]
    return bool(_TOOL_TALK.search(text)) or any(name in text for name in names)


def write_reply(asker: Asker, missing: Sequence[str], show: bool) -> RawReply:
    message, steps = asker.conversation.message, asker.conversation.steps
    if missing:
        return _ask_user(asker, missing, show)
    if steps and steps[-1].status == "ok" and wording.TABLE.fullmatch(steps[-1].result):
        return _present_table(asker, steps[-1].result, show)
    first = asker.reply(prompts.answering(message, bool(steps)), show=show)
    if read_reply(first, asker.tools).calls:
        return first
    usable = is_answer(asker, first)
    if usable and not _ignores_results(asker, first.text):
        return first
    asker.note("The reply left out a result." if usable else "The reply was no answer.")
    # Leaving the tools out costs the cached prompt, so it is kept for when they are the trouble.
    with_tools = bool(wording.words(first.text)) and not _speaks_of_tools(asker, first.text)
    second = asker.reply(prompts.insisting(message, bool(steps)), show=show, with_tools=with_tools)
    better = is_answer(asker, second) and not _ignores_results(asker, second.text)
    return first if usable and not better else second


def _ask_user(asker: Asker, missing: Sequence[str], show: bool) -> RawReply:
    message = asker.conversation.message
    reply = asker.reply(prompts.asking_for(message, missing), show=show)
    if is_answer(asker, reply) and wording.ASKS_BACK.search(reply.text):
        return reply
    asker.note("The reply did not ask for the missing value.")
    return RawReply(prompts.plain_question(message, missing))


def _present_table(asker: Asker, table: str, show: bool) -> RawReply:
    """The model writes only the lead-in: copying a table is slow, and it changes cells."""
    ending = prompts.introducing(asker.conversation.message)
    reply = asker.reply(ending, show=show, max_tokens=_LEAD_IN_TOKENS, stop=("|",))
    usable = reply.finish_reason != "length" and is_answer(asker, reply)
    return RawReply(f"{read_reply(reply, asker.tools).text}\n\n{table}" if usable else table)


def _ignores_results(asker: Asker, text: str) -> bool:
    known = wording.stems(asker.conversation.message) | wording.FILLER | _ACKNOWLEDGEMENT
    acting = {tool.name for tool in asker.tools if wording.changes(tool)}
    said = wording.stems(re.sub(r"(?<=\d),(?=\d{3})", "", text))
    looked_up = [s for s in asker.conversation.steps if s.status == "ok" and s.call.name not in acting]
    return any((news := _news(step) - known) and not news & said for step in looked_up)


def _news(step: Step) -> set[str]:
    """The words of a result, less its keys and what the call itself said."""
    text = step.result
    with suppress(ValueError, RecursionError):
        text = str(json.loads(text, object_hook=lambda found: list(found.values())))
    return wording.stems(text) - wording.stems(f"{step.call.name} {step.call.args}")
