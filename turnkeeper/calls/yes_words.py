"""A typed yes: which messages are one, and which waiting calls it may approve."""

import unicodedata
from collections.abc import Iterable, Sequence

from turnkeeper.storage.cards import Waiting

_LONGEST_CHARS = 200
_QUESTION_MARKS = "?¿؟"


def is_yes(message: str, yes_words: Iterable[str]) -> bool:
    """Whether the message is only one of these words. With a question mark it is a doubt, not consent."""
    return len(message) <= _LONGEST_CHARS and _plain(message) in set(map(_plain, yes_words)) - {""}


def approved_by_yes(waiting: Sequence[Waiting]) -> list[str]:
    """The ids of the user's own calls. They are decided together, so one that needs more than a yes holds them all."""
    own = [each for each in waiting if each.card.approver is None]
    is_plain = all(each.card.reason == "approval" and "approve" in each.card.allowed for each in own)
    return [each.id for each in own] if is_plain else []


def _plain(text: str) -> str:
    """Without case, full-width forms, extra spaces and closing punctuation."""
    text = " ".join(unicodedata.normalize("NFKC", text).casefold().split())
    closing = {mark for mark in text if unicodedata.category(mark).startswith("P") and mark not in _QUESTION_MARKS}
    return text.rstrip("".join(closing) + " ~")
