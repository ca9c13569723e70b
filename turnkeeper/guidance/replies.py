"""Having the reply written: an answer, or a question about a call that was held back."""

import re
import unicodedata
from dataclasses import dataclass, replace
from typing import Any

from turnkeeper.exchange import RawReply, ToolCall
from turnkeeper.guidance import prompts, schemas
from turnkeeper.guidance.guided_request import ask_guided
from turnkeeper.guidance.inputs import Round
from turnkeeper.repair import read_reply, wrapped_text

_QUESTION = r'[^"\\\n!！。]+[?？؟]'
# llama.cpp matches a pattern against the JSON as it is written, so a bare quote must not pass.
_ANY_TEXT = r'([^"\\]|\\.)*'
_QUESTION_TOKENS = 100
_SAMPLE_CHARS = 400


@dataclass(frozen=True)
class UnconfirmedCall:
    """A call that waits for the user."""

    call: ToolCall
    lacking: list[str]
    """The values to ask for. With none, it lacks only the user's word."""


def write_answer(round_: Round, told: str = "") -> RawReply:
    """Under a schema, since a model that has been shown plans goes on writing them. `told` is a last word to it."""
    message, has_results = round_.open_turn[0].text, round_.open_turn[-1].kind == "tool"
    if edited := _edited(round_):
        ending = told + prompts.answer_after_edits(edited)
    else:
        ending = told + (prompts.answer_from_results(message) if has_results else prompts.ANSWER)
    start = round_.traits.escapes_in_patterns and _first_letter(message)
    limits = {"pattern": f"^{start}{_ANY_TEXT}$"} if start else {}
    schema, show = schemas.text_schema("reply", **limits), round_.streams_reply
    reply = _write(round_, "reply", ending, schema=schema, show=show, copies=has_results)
    # No call may reach `validate` unless it was judged.
    return reply if is_prose(round_, reply) else RawReply()


def write_question(round_: Round, unconfirmed: UnconfirmedCall | None) -> RawReply:
    """Only a question passes, so that the reply does not report a thing as done. Failing that, the call is shown."""
    message = round_.open_turn[0].text
    ending = prompts.ask_for(unconfirmed.call, unconfirmed.lacking) if unconfirmed else prompts.ASK_TO_GO_AHEAD
    schema = schemas.text_schema("question", pattern=f"^{_first_letter(message)}{_QUESTION}$")
    reply = _write(
        round_, "question", ending + prompts.as_json_like(message), schema=schema, max_tokens=_QUESTION_TOKENS
    )
    if re.fullmatch(_QUESTION, reply.text) and reply.text != message.strip() and is_prose(round_, reply):
        return reply
    round_.note("The model asked no question of its own.")
    if not unconfirmed:
        return RawReply()
    name = unconfirmed.call.name
    shown = RawReply(
        f"{name}: {', '.join(unconfirmed.lacking)}?" if unconfirmed.lacking else f"{prompts.shown(unconfirmed.call)}?"
    )
    # Repair reads this reply next, and must not find a call in it.
    return shown if is_prose(round_, shown) else RawReply(f"{name}?")


def _edited(round_: Round) -> list[ToolCall]:
    """The turn's calls that a person changed, as they ran."""
    changed = {entry.call_id for entry in round_.open_turn if entry.kind == "tool" and "notice" in entry.data}
    return [call for entry in round_.open_turn for call in entry.calls if call.id in changed]


def _first_letter(message: str) -> str:
    """A pattern. Instructed in English, a small model answers in English, unless it has to begin in another script."""
    letters = [letter for letter in message[:_SAMPLE_CHARS] if letter.isalpha()]
    others = "".join(letter for letter in letters if "LATIN" not in unicodedata.name(letter, ""))
    return r"[^\t\n -~]" if len(others.encode()) > len(letters) - len(others) else ""


def _write(round_: Round, key: str, ending: str, **options: Any) -> RawReply:
    reply = ask_guided(round_, key, ending, **options)
    return replace(reply, text=wrapped_text(reply.text, key).strip())


def is_prose(round_: Round, reply: RawReply) -> bool:
    reading = read_reply(reply, round_.toolset.specs)
    is_ours = re.match(r'\W*(json\s*)?\{\s*"(intent|steps)":', reading.text)
    return bool(reading.text) and not (reading.calls or reading.feedback or is_ours)
