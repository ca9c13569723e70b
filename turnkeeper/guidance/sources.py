"""Which of a call's values the conversation literally holds."""

from typing import Any

from turnkeeper.common.text import to_json
from turnkeeper.common.words import figures, words
from turnkeeper.exchange import ToolCall
from turnkeeper.guidance import schemas
from turnkeeper.guidance.inputs import Round

_COMPOSED_WORDS = 12


def values_not_in_conversation(round_: Round, call: ToolCall) -> list[str]:
    """The parameters whose values stand neither in the conversation nor as their defaults."""
    records = (piece if isinstance(piece, str) else piece.text for piece in round_.recalled())
    arguments = (to_json(made.args) for entry in round_.window for made in entry.calls)
    text = "\n".join(
        [round_.instructions, round_.summary, *records, *(entry.text for entry in round_.window), *arguments]
    )
    said, declared = set(words(text)), schemas.parameters(round_.toolset.tools[call.name].spec)
    return [
        name
        for name, value in call.args.items()
        if value != declared.get(name, {}).get("default") and not _is_said(value, text, said)
    ]


def is_composed(value: Any) -> bool:
    """A list or a long text is the model's to write, so no one wording of it is likely."""
    return isinstance(value, list | dict) or (isinstance(value, str) and len(words(value)) > _COMPOSED_WORDS)


def _is_said(value: Any, text: str, said: set[str]) -> bool:
    """Each number or id must be there whole, and of other text half the words."""
    written = f"{value:f}" if isinstance(value, float) else str(value)
    if isinstance(value, bool) or not (is_composed(value) or figures(written) <= figures(text)):
        return False
    parts = words(written)
    has_words = 2 * sum(part in said for part in parts) >= len(parts) if parts else bool(written) and written in text
    return isinstance(value, int | float) or has_words
