"""Having the reply written: an answer, or a question about a call that was held back."""

import re
from dataclasses import dataclass, replace
from typing import Any

from turnkeeper.exchange import RawReply, ToolCall
from turnkeeper.guidance import prompts, schemas
from turnkeeper.guidance.guided_request import ask_guided
from turnkeeper.repair import read_reply, wrapped_text
from turnkeeper.runtime.run import Run

_QUESTION = r'^[^"\\\n!！。]+[?？؟]$'
_QUESTION_TOKENS = 100


@dataclass(frozen=True)
class Held:
    """A call that waits for the user."""

    call: ToolCall
    lacking: list[str]
    """The values to ask for. With none, it lacks only the user's word."""


def write_answer(run: Run, told: str = "") -> RawReply:
    """Under a schema, since a model that has been shown plans goes on writing them. `told` is a last word to it."""
    message, last = run.open_turn[0], run.open_turn[-1]
    ending = told + (prompts.answer_from_results(message.text) if last.kind == "tool" else prompts.ANSWER)
    reply = _write(run, "reply", ending, schema=schemas.text_schema("reply"), show=run.setup.answer_model is None)
    # No call may reach `validate` unless it was judged.
    return reply if is_prose(run, reply) else RawReply()


def write_question(run: Run, held: Held) -> RawReply:
    """Only a question passes, so that the reply does not report the call as done. Failing that, the call is shown."""
    call, lacking = held.call, held.lacking
    ending = prompts.ask_for(call, lacking, run.open_turn[0].text)
    reply = _write(
        run, "question", ending, schema=schemas.text_schema("question", pattern=_QUESTION), max_tokens=_QUESTION_TOKENS
    )
    if re.match(_QUESTION, reply.text) and is_prose(run, reply):
        return reply
    run.note("The reply asked nothing, so the call is shown in its place.")
    return RawReply(f"{call.name}: {', '.join(lacking)}?" if lacking else f"{prompts.shown(call)}?")


def _write(run: Run, key: str, ending: str, **options: Any) -> RawReply:
    reply = ask_guided(run, key, ending, **options)
    return replace(reply, text=wrapped_text(reply.text, key).strip())


def is_prose(run: Run, reply: RawReply) -> bool:
    reading = read_reply(reply, run.toolset.specs)
    is_ours = re.match(r'\W*(json\s*)?\{\s*"(user|steps)":', reading.text)
    return bool(reading.text) and not (reading.calls or reading.feedback or is_ours)
