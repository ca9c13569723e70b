"""What a tool asked with `interrupt()`, and what it was answered. Each is a note in the journal."""

from collections.abc import Iterable
from dataclasses import replace

from pydantic_core import to_jsonable_python

from turnkeeper.common.text import to_json
from turnkeeper.exchange import ToolCall
from turnkeeper.results import Question
from turnkeeper.storage.entries import Data, Entry
from turnkeeper.storage.journal import Journal


def as_words(value: object) -> str:
    return value if isinstance(value, str) else to_json(to_jsonable_python(value, fallback=str))


def note_question(journal: Journal, turn: int, call: ToolCall, text: str, seconds: float) -> None:
    """Call inside `journal.write`. A replayed step asks its open question again, which is noted only once."""
    if Question(call.id, text) not in questions_of(journal.notes(turn, turn)):
        data = Data(node="tools", asks=call.id, name=call.name, seconds=round(seconds, 3))
        journal.append(Entry("note", turn, text, data))


def note_answer(journal: Journal, call_id: str, answer: object) -> None:
    journal.record(Entry("note", journal.session.turns, as_words(answer), {"node": "tools", "answers": call_id}))


def questions_of(notes: Iterable[Entry]) -> list[Question]:
    questions: list[Question] = []
    latest: dict[str, int] = {}
    for note in notes:
        if call_id := note.data.get("asks"):
            latest[call_id] = len(questions)
            questions.append(Question(call_id, note.text))
        elif (place := latest.get(note.data.get("answers", ""))) is not None:
            questions[place] = replace(questions[place], answer=note.text)
    return questions
