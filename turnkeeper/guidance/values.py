"""Which of a call's values are guesses: the conversation does not hold them, and the model was unsure of them."""

import json
import math
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import accumulate
from typing import Any

from turnkeeper.common.text import to_json
from turnkeeper.common.words import figures, words
from turnkeeper.exchange import Token, ToolCall
from turnkeeper.guidance import schemas
from turnkeeper.guidance.inputs import Round

_LIKELY = 0.5
_COMPOSED_WORDS = 12


def without_guesses(
    round_: Round, call: ToolCall, tokens: Sequence[Token], least: float = _LIKELY, trusted: Sequence[str] = ()
) -> ToolCall:
    """`tokens` are those of the reply that holds the call, and `least` the probability that makes a value no guess."""
    doubtful = {name: value for name, value in not_said(round_, call).items() if name not in trusted}
    guessed = [name for name, value in doubtful.items() if _probability(name, value, tokens) < least]
    if guessed:
        round_.note(f"Left out a guess at {', '.join(guessed)} in {call.name}.")
    return replace(call, args={name: value for name, value in call.args.items() if name not in guessed})


def has_own_figures(round_: Round, call: ToolCall) -> bool:
    """A small model is sure of a round amount, of the year that it was trained in, and of the message's time stamp."""
    return any(figures(str(value)) for value in not_said(round_, call).values())


def is_said(value: Any, text: str) -> bool:
    """Each number or id must be there whole, and of other text half the words."""
    written = f"{value:f}" if isinstance(value, float) else str(value)
    if isinstance(value, bool) or not figures(written) <= figures(text):
        return False
    parts, said = words(written), set(words(text))
    has_words = 2 * sum(part in said for part in parts) >= len(parts) if parts else bool(written) and written in text
    return isinstance(value, int | float) or has_words


def not_said(round_: Round, call: ToolCall) -> dict[str, Any]:
    """The values that stand neither in the conversation nor as defaults."""
    records = (piece if isinstance(piece, str) else piece.text for piece in round_.recalled())
    arguments = (to_json(made.args) for entry in round_.window for made in entry.calls)
    text = "\n".join(
        [round_.instructions, round_.summary, *records, *(entry.text for entry in round_.window), *arguments]
    )
    declared = schemas.parameters(round_.toolset.tools[call.name].spec)
    return {
        name: value
        for name, value in call.args.items()
        if value != declared.get(name, {}).get("default") and not is_composed(value) and not is_said(value, text)
    }


def is_composed(value: Any) -> bool:
    """A list or a long text is the model's to write, so no one wording of it is likely."""
    return isinstance(value, list | dict) or (isinstance(value, str) and len(words(value)) > _COMPOSED_WORDS)


def _probability(name: str, value: Any, tokens: Sequence[Token]) -> float:
    """Of the value's own text, without its quotes. 1 where the server gives no probabilities."""
    text, ends = "".join(token.text for token in tokens), list(accumulate(len(token.text) for token in tokens))
    found: dict[str, float] = {}
    for key in re.finditer(rf'"{re.escape(name)}"\s*:\s*', text):
        with suppress(ValueError, RecursionError):
            written, end = json.JSONDecoder().raw_decode(text, key.end())
            start, end = key.end() + isinstance(written, str), end - isinstance(written, str)
            own = (
                t for t, ends_at in zip(tokens, ends, strict=True) if ends_at - len(t.text) < end and ends_at > start
            )
            found[str(written)] = math.exp(sum(token.logprob for token in own))
    # The tokens' text may differ from the value: repair changes types, and a server garbles a split character.
    return found.get(str(value), min(found.values(), default=1))
