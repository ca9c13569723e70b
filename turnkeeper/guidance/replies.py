"""Having the reply written when the model's own will not do: an answer, or a question about calls that are held."""

import re
from collections.abc import Sequence
from dataclasses import replace

from turnkeeper.exchange import RawReply
from turnkeeper.guidance import prompts, schemas
from turnkeeper.guidance.guided_request import ask_guided
from turnkeeper.guidance.inputs import Round
from turnkeeper.guidance.judging import HeldCall
from turnkeeper.repair import read_reply, wrapped_text

# llama.cpp matches a pattern against the JSON as it is written, so a bare quote must not pass.
_QUESTION = r'[^"\\\n!！。?？؟]+[?？؟]'
_QUESTION_TOKENS = 100


def write_answer(round_: Round, told: str = "") -> RawReply:
    """Under a schema, which leaves the model no way to make a call. `told` is a last word to it."""
    ending, schema = told + prompts.write_reply(round_.open_turn[0].text), schemas.text_schema("reply")
    reply = ask_guided(round_, "reply", ending, schema=schema, show=round_.streams_reply, copies=round_.has_results)
    reply = replace(reply, text=wrapped_text(reply.text, "reply").strip())
    # No call may reach `validate` unless it was judged.
    return reply if _is_prose(round_, reply) else RawReply()


def ask_user(round_: Round, held: Sequence[HeldCall]) -> RawReply:
    """Ask for missing values or, showing the calls as they would run, for a yes."""
    if incomplete := next((each for each in held if each.lacking), None):
        return RawReply(_question(round_, incomplete) or f"{incomplete.call.name}: {', '.join(incomplete.lacking)}?")
    shown = [prompts.for_the_user(each.call) for each in held if round_.may_keep_calls]
    reply = RawReply("\n\n".join([_question(round_, held[0]) or f"{held[0].call.name}?", *shown]))
    # Repair reads this reply next, and must not find a call in a value.
    return reply if _is_prose(round_, reply) else RawReply(f"{held[0].call.name}?")


def _question(round_: Round, held: HeldCall) -> str:
    """Unless there are results to report, only a question passes, so that nothing is reported as done."""
    told, message = prompts.ask_for(held.call, held.lacking), round_.open_turn[0].text
    if round_.has_results:
        return write_answer(round_, told).text
    schema = schemas.text_schema("question", pattern=f"^{_QUESTION}$")
    reply = ask_guided(
        round_, "question", told + prompts.write_reply(message), schema=schema, max_tokens=_QUESTION_TOKENS
    )
    text = wrapped_text(reply.text, "question").strip()
    return (
        text if re.fullmatch(_QUESTION, text) and text != message.strip() and _is_prose(round_, RawReply(text)) else ""
    )


def _is_prose(round_: Round, reply: RawReply) -> bool:
    reading = read_reply(reply, round_.toolset.specs)
    return bool(reading.text) and not (reading.calls or reading.feedback)
