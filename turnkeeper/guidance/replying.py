"""Having the reply written, and checking that it uses what the tools returned."""

import json
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

from turnkeeper.calls import read_reply
from turnkeeper.exchange import RawReply
from turnkeeper.guidance import prompts, wording
from turnkeeper.guidance.asking import Asker
from turnkeeper.guidance.conversation import Step

_TABLE = re.compile(r"\|.*\|\n\|[-:| ]+\|(\n\|.*\|)*\n?")
_EXCUSE = re.compile(
    r"\b(provided|available|given) (tools?|functions?)\b|\btool calls?\b|\bas an? (text-based )?(AI|language model)"
    r"|\b(don.t|do not) have (the ability|access|real-time|personal)|\) returned:",
    re.IGNORECASE,
)
_ACKNOWLEDGEMENT = wording.stems("ok done true success successful successfully none null")


def is_answer(asker: Asker, reply: RawReply) -> bool:
    """Whether it speaks to the user, and not of the tools or of what it cannot do."""
    reading = read_reply(reply, asker.tools)
    if reading.calls or reading.feedback or not wording.words(reading.text):
        return False
    names = [*prompts.WAYS_OUT, *(tool.name for tool in asker.tools if "_" in tool.name)]
    message = asker.conversation.message
    asked_about_tools = re.search(r"tool|function|工具", message, re.IGNORECASE)
    return bool(asked_about_tools) or not (_EXCUSE.search(reading.text) or any(n in reading.text for n in names))


def write_reply(asker: Asker, missing: Sequence[str], show: bool) -> RawReply:
    message, steps = asker.conversation.message, asker.conversation.steps
    if missing:
        return _ask_user(asker, missing, show)
    if steps and steps[-1].status == "ok" and _TABLE.fullmatch(steps[-1].result):
        return _present_table(asker, steps[-1].result, show)
    first = asker.reply(prompts.answering(message, bool(steps)), show=show)
    if first.calls:
        return first
    usable = is_answer(asker, first)
    if usable and not _ignores_results(asker, first.text):
        return first
    asker.note("The reply left out a result." if usable else "The reply was no answer.")
    second = asker.reply(prompts.insisting(message, bool(steps)), show=show, with_tools=bool(steps))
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
    reply = asker.reply(prompts.answering(asker.conversation.message, True), show=show, stop=("|", "\n"))
    lead_in = read_reply(reply, asker.tools).text if is_answer(asker, reply) else ""
    return replace(reply, text=f"{lead_in}\n\n{table}".strip(), calls=(), finish_reason="stop", parse_error="")


def _ignores_results(asker: Asker, text: str) -> bool:
    known = wording.stems(asker.conversation.message) | wording.FILLER | _ACKNOWLEDGEMENT
    acting = {tool.name for tool in asker.tools if wording.acts(tool) or wording.records(tool)}
    said = wording.stems(re.sub(r"(?<=\d),(?=\d{3})", "", text))
    looked_up = [s for s in asker.conversation.steps if s.status == "ok" and s.call.name not in acting]
    return any((news := _news(step) - known) and not news & said for step in looked_up)


def _news(step: Step) -> set[str]:
    """The words of a result, less its keys and what the call itself said."""
    text = step.result
    with suppress(ValueError, RecursionError):
        text = str(json.loads(text, object_hook=lambda found: list(found.values())))
    return wording.stems(text) - wording.stems(f"{step.call.name} {step.call.args}")
