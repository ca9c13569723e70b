"""From the messages that match a new one to the few records that go into its prompt."""

from bisect import bisect_right
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from turnkeeper.memory.ranking import best, brevity
from turnkeeper.memory.rendering import RECORDS_END, RECORDS_START
from turnkeeper.memory.tokens import count_tokens
from turnkeeper.settings import Settings
from turnkeeper.storage.entries import Entry
from turnkeeper.storage.search import Owner, SearchIndex, Stored

_CANDIDATES = 8
_MOST_MATCHES = 3
_NEAR_THE_BEST = 0.5
_QUESTION = 0.8
"""A question about a fact repeats the new message's words more often than the fact does."""
_CHARS_IN_A_TOKEN = 4
_SHORTEST_CUT = 20
_LEAST_SHARE = 100


@dataclass(frozen=True)
class Match:
    message: Stored
    score: float
    asks: bool
    reply: Stored | None
    """What the other side said to it."""


def best_matches(index: SearchIndex, owner: Owner, strength: Mapping[int, float], tokens: int) -> list[Match]:
    """Texts are read only as far as `tokens` could show."""
    candidates = best(strength, _CANDIDATES)
    near = {(row.session, row.place): row for row in index.around(candidates, 1)}
    rows = {row.id: row for row in near.values() if row.id in candidates}
    following = {n: after.id for n, row in rows.items() if (after := near.get((row.session, row.place + 1)))}
    chars = tokens * _CHARS_IN_A_TOKEN
    found = index.read(list({*rows, *following.values()}), chars)
    matches = []
    for message in (found[n] for n in rows if n in found):
        row, reply = rows[message.id], found.get(following.get(message.id, 0))
        if message.role == "user" and reply and reply.turn == message.turn:
            if reply.role == "tool" or reply.calls:
                reply = index.end_of_turn(row, message.turn, chars)
        elif message.role == "tool" or not row.asks:
            reply = None
        score = strength[row.id] * brevity(row.size, owner) ** 0.5 * (_QUESTION if row.asks else 1)
        matches.append(Match(message, score, bool(row.asks), reply))
    return sorted(matches, key=lambda match: (match.score, match.message.id), reverse=True)


class Records:
    """Takes matches, best first, while they fit the budget and add something to the prompt."""

    def __init__(self, session_id: str, window: Sequence[Entry], text: str, settings: Settings) -> None:
        self._session_id = session_id
        self._zone = ZoneInfo(settings.timezone) if settings.timezone else None
        self._room = settings.recall_tokens - count_tokens(RECORDS_START + RECORDS_END)
        self._longest = settings.recall_tokens * _CHARS_IN_A_TOKEN
        self._texts = {self._plain(said) for said in (text, *(entry.text for entry in window))}
        self._keys = {(session_id, entry.key) for entry in window}
        self._keys |= {(ref[0] or session_id, ref[1]) for entry in window for ref in entry.data.get("recalled", ())}
        self._scores: list[float] = []
        self._taken: list[tuple[Stored, str]] = []

    def wants(self, match: Match) -> bool:
        return len(self._scores) < _MOST_MATCHES and match.score >= _NEAR_THE_BEST * max(self._scores, default=0)

    def fitted(self, match: Match) -> list[tuple[Stored, str]]:
        """Those of the match and its reply that are new, each with as much of its text as there is room for."""
        pair = [message for message in (match.message, match.reply) if message]
        # A fork holds copies of what the prompt already shows.
        self._texts.update(self._plain(m.text) for m in pair if (m.session_id, m.key) in self._keys)
        new = [message for message in pair if self._is_new(message)]
        # The best match leaves room for another.
        room = self._room if self._scores else min(self._room, max(self._room * 3 // 4, _LEAST_SHARE))
        fitted = []
        for place, message in enumerate(sorted(new, key=lambda message: len(message.text))):
            if shown := self._cut(message, room // (len(new) - place)):
                fitted.append((message, shown))
                room -= self._cost(message, shown)
        return fitted if len(fitted) == len(new) else []

    def take(self, match: Match, fitted: Sequence[tuple[Stored, str]]) -> None:
        for message, shown in fitted:
            self._room -= self._cost(message, shown)
            self._texts.add(self._plain(message.text))
        self._taken += fitted
        if any(message is match.message for message, _ in fitted):
            self._scores.append(match.score)

    def references(self) -> list[list[Any]]:
        """Oldest first, so that a correction follows what it corrects."""
        return [
            [None if m.session_id == self._session_id else m.session_id, m.key, self._label(m, shown), len(shown)]
            for m, shown in sorted(self._taken, key=lambda taken: (taken[0].at, taken[0].id))
        ]

    def _is_new(self, message: Stored) -> bool:
        return self._plain(message.text) not in self._texts

    def _plain(self, text: str) -> str:
        return " ".join(text[: self._longest].casefold().split())

    def _cut(self, message: Stored, room: int) -> str:
        text = message.text
        if self._cost(message, text) <= room:
            return text
        length = bisect_right(range(len(text)), room, key=lambda end: self._cost(message, text[:end])) - 1
        return text[:length] if length >= _SHORTEST_CUT else ""

    def _cost(self, message: Stored, shown: str) -> int:
        return count_tokens(f"- {self._label(message, shown)}: {shown}\n")

    def _label(self, message: Stored, shown: str) -> str:
        speaker = "tool result" if message.role == "tool" else message.role
        cut = ", cut short" if len(shown) < len(message.text) else ""
        return f"{datetime.fromtimestamp(message.at, self._zone):%Y-%m-%d} {speaker}{cut}"
