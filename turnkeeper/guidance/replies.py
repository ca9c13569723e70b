"""Having the reply written: an answer, or a question about a call that was held back."""

import unicodedata
from dataclasses import dataclass, replace

from turnkeeper.exchange import RawReply, ToolCall
from turnkeeper.guidance import prompts, schemas
from turnkeeper.guidance.guided_request import ask_guided, read_stamp
from turnkeeper.guidance.plan import first_object
from turnkeeper.repair import read_reply
from turnkeeper.runtime.run import Run

_QUESTION_TOKENS = 160


@dataclass(frozen=True)
class Held:
    """A call that waits for the user."""

    call: ToolCall
    lacking: list[str]
    """The values to ask for. With none, it lacks only the user's word."""


def write_answer(run: Run, caution: str = "") -> RawReply:
    """Never a call: none may reach `validate` unless it was judged."""
    if run.open_turn[-1].kind == "tool":
        ending = caution + prompts.ANSWER_FROM_RESULTS
    else:
        ending = caution or (f"\n[{stamp.time}]" if (stamp := read_stamp(run.open_turn[0])) else "")
    reply = ask_guided(run, "reply", ending, show=run.setup.answer_model is None)
    if is_prose(run, reply):
        return reply
    run.note("The reply was no answer, so it is written again under a schema.")
    again = _write(run, "reply", caution + prompts.PLAIN_REPLY, None)
    return again if is_prose(run, again) else RawReply()


def write_question(run: Run, held: Held) -> RawReply:
    """Only a question passes, so the reply cannot be a claim that the call ran. Failing that, the call is shown."""
    call, lacking = held.call, held.lacking
    reply = _write(run, "your_question", prompts.ask_for(call, lacking), _QUESTION_TOKENS)
    asks = any("QUESTION MARK" in unicodedata.name(character, "") for character in reply.text)
    if asks and is_prose(run, reply) and reply.text != run.open_turn[0].text:
        return reply
    run.note("The reply asked nothing, so the call is shown in its place.")
    return RawReply(f"{call.name}: {', '.join(lacking)}?" if lacking else f"{prompts.shown(call)}?")


def _write(run: Run, key: str, ending: str, max_tokens: int | None) -> RawReply:
    reply = ask_guided(run, key, ending, schema=schemas.text_schema(key), max_tokens=max_tokens)
    try:
        return replace(reply, text=first_object(reply.text)[key].strip())
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError):
        return reply


def is_prose(run: Run, reply: RawReply) -> bool:
    reading = read_reply(reply, run.toolset.specs)
    is_ours = reading.text.startswith(('{"user"', '{"your_question"', '{"reply"'))
    return bool(reading.text) and not (reading.calls or reading.feedback or is_ours)
