"""Having the reply written: an answer, or a question about a call that was held back."""

import re
from dataclasses import dataclass, replace
from typing import Any

from turnkeeper.exchange import RawReply, ToolCall
from turnkeeper.guidance import prompts, schemas
from turnkeeper.guidance.guided_request import ask_guided
from turnkeeper.guidance.plan import UNREADABLE, first_object
from turnkeeper.repair import read_reply
from turnkeeper.runtime.run import Run

_QUESTION_TOKENS = 100


@dataclass(frozen=True)
class Held:
    """A call that waits for the user."""

    call: ToolCall
    lacking: list[str]
    """The values to ask for. With none, it lacks only the user's word."""


def write_answer(run: Run, told: str = "", language: str = "") -> RawReply:
    """Never a call: none may reach `validate` unless it was judged. `told` is a last word to the model."""
    ending = told + prompts.answer_now(run.open_turn[-1].kind == "tool", language)
    reply = ask_guided(run, "reply", ending, show=run.setup.answer_model is None)
    if is_prose(run, reply):
        return reply
    run.note("The reply was no answer, so it is written again under a schema.")
    again = _write(run, "reply", told + prompts.PLAIN_REPLY, schema=schemas.reply_schema())
    return again if is_prose(run, again) else RawReply()


def write_question(run: Run, held: Held, language: str) -> RawReply:
    """Only a question passes, so that the reply does not report the call as done. Failing that, the call is shown."""
    call, lacking = held.call, held.lacking
    ending = prompts.ask_for(call, lacking, language)
    reply = _write(run, "question", ending, schema=schemas.question_schema(), max_tokens=_QUESTION_TOKENS)
    if re.match(schemas.QUESTION, reply.text) and is_prose(run, reply):
        return reply
    run.note("The reply asked nothing, so the call is shown in its place.")
    return RawReply(f"{call.name}: {', '.join(lacking)}?" if lacking else f"{prompts.shown(call)}?")


def _write(run: Run, key: str, ending: str, **options: Any) -> RawReply:
    reply = ask_guided(run, key, ending, **options)
    try:
        return replace(reply, text=first_object(reply.text)[key].strip())
    except UNREADABLE:
        return reply


def is_prose(run: Run, reply: RawReply) -> bool:
    reading = read_reply(reply, run.toolset.specs)
    is_ours = re.match(r'\W*(json\s*)?\{\s*"(language|question|reply)":', reading.text)
    return bool(reading.text) and not (reading.calls or reading.feedback or is_ours)
