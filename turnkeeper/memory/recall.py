"""Search over all that a user has said and been told."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from turnkeeper.common.text import checked_id, one_line
from turnkeeper.errors import InvalidInput
from turnkeeper.memory.ranking import QUERY_CHARS, rank
from turnkeeper.memory.records import Records, best_matches
from turnkeeper.memory.relevance import find_clues, leans_on_last_turn, subjects
from turnkeeper.results import Hit
from turnkeeper.settings import Settings
from turnkeeper.storage.journal import Journal
from turnkeeper.storage.search import Owner, SearchIndex, is_searchable
from turnkeeper.storage.store import Store

if TYPE_CHECKING:
    from turnkeeper.memory.meaning import Meaning

_CLEAR_CLOSENESS = 0.4
_NEWEST_BY_MEANING = 2000
_EMBEDDED_IN_A_TURN = 64


class Recall:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._index = SearchIndex(store.db)
        self._settings = settings
        self._meaning = _meaning(store, settings)

    def search(self, query: str, user_id: str, k: int) -> list[Hit]:
        if not isinstance(query, str):
            raise InvalidInput(f"The query is {one_line(repr(query), 60)}. Give text.")
        if not isinstance(k, int) or k < 0:
            raise InvalidInput(f"k is {one_line(repr(k), 60)}. Give a whole number from 0.")
        owner = self._index.owner(checked_id(user_id, "user_id"))
        query = query.strip()[:QUERY_CHARS]
        if owner is None or not query or not k:
            return []
        closeness = self._meaning.closeness(query, owner) if self._meaning else {}
        scores = dict(rank(self._index, owner, query, k, closeness))
        found = self._index.read(list(scores))
        return [
            Hit(m.text, m.role, m.session_id, m.turn, datetime.fromtimestamp(m.at, UTC), score, m.key)
            for message, score in scores.items()
            if (m := found.get(message))
        ]

    def for_message(self, text: str, journal: Journal, first_in_window: int) -> list[list[Any]]:
        """References to the old messages that bear on a new one, as `Renderer.records` reads them."""
        terms = subjects(text) if self._settings.recall_tokens and journal.session.parent is None else []
        if journal.session.turns and leans_on_last_turn(text, terms):
            return []
        owner = self._index.owner(journal.session.user_id) if terms else None
        if owner is None:
            return []
        clues = find_clues(self._index, owner, terms)
        close = self._close_in_meaning(text, owner)
        # Both scales start at 1 for a match that is just clear.
        strength = {n: score / clues.enough for n, score in clues.scores.items()}
        strength |= {n: strength.get(n, 0) + closeness / _CLEAR_CLOSENESS for n, closeness in close.items()}
        if not strength:
            return []
        window = journal.turns(first_in_window, journal.session.turns, messages_only=True)
        for message in self._index.latest(journal.session.n, sum(map(is_searchable, window))):
            strength.pop(message, None)
        if family := journal.session.family:  # A turn that is tried again must not see the other attempt.
            for message in self._index.in_other_branches(list(strength), journal.session.n, family):
                del strength[message]
        records = Records(journal.session.id, window, text, self._settings)
        for match in best_matches(self._index, owner, strength, self._settings.recall_tokens):
            if not records.wants(match):
                break
            if match.reply and not (match.asks or len(subjects(match.reply.text)) > 1):
                match = replace(match, reply=None)
            fitted = records.fitted(match)
            cut = any(len(shown) < len(message.text) for message, shown in fitted if message is match.message)
            # The words that matched may lie beyond the cut.
            if not cut or match.message.id in close or clues.shown_in(" ".join(shown for _, shown in fitted)):
                records.take(match, fitted)
        return records.references()

    def _close_in_meaning(self, text: str, owner: Owner) -> dict[int, float]:
        if self._meaning is None:
            return {}
        closeness = self._meaning.closeness(text, owner, _NEWEST_BY_MEANING, _EMBEDDED_IN_A_TURN)
        return {message: value for message, value in closeness.items() if value >= _CLEAR_CLOSENESS}


def _meaning(store: Store, settings: Settings) -> "Meaning | None":
    if not settings.embeddings or settings.embeddings.lower() == "off":
        return None
    from turnkeeper.models.embeddings import Embedder

    embedder = Embedder(settings.embeddings, settings)  # It names the missing extra before NumPy is imported.
    from turnkeeper.memory.meaning import Meaning

    return Meaning(embedder, store, settings)
