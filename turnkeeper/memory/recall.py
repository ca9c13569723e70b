"""Search over all that a user has said and been told."""

from dataclasses import replace
from datetime import UTC, datetime
from typing import TYPE_CHECKING, Any

from turnkeeper.common.text import checked_id, one_line
from turnkeeper.errors import InvalidInput, SessionNotFound
from turnkeeper.memory.ranking import QUERY_CHARS, rank
from turnkeeper.memory.records import Records, best_matches
from turnkeeper.memory.relevance import find_clues, leans_on_last_turn, subjects
from turnkeeper.results import Hit
from turnkeeper.settings import Settings
from turnkeeper.storage.entries import Entry
from turnkeeper.storage.journal import Journal
from turnkeeper.storage.search import Owner, SearchIndex, Stored, is_searchable
from turnkeeper.storage.search_terms import Scope
from turnkeeper.storage.store import Store

if TYPE_CHECKING:
    from turnkeeper.memory.meaning import Meaning

_CLEAR_CLOSENESS = 0.4
_NEWEST_BY_MEANING = 2000
_EMBEDDED_IN_A_TURN = 64


class Recall:
    def __init__(self, store: Store, settings: Settings) -> None:
        self._store = store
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
        session, all_sessions = journal.session, self._settings.recall_scope == "user"
        if not self._settings.recall_tokens or session.parent is not None or not (all_sessions or first_in_window > 1):
            return []
        terms = subjects(text)
        if not terms or (session.turns and leans_on_last_turn(text, terms)):
            return []
        owner = self._index.owner(session.user_id)
        scope = owner and (owner.scope if all_sessions else self._index.session_scope(owner, session.n))
        if owner is None or scope is None:
            return []
        clues = find_clues(self._index, scope, text, terms)
        close = self._close_in_meaning(text, owner, scope)
        # Both scales start at 1 for a match that is just clear.
        strength = {n: score / clues.enough for n, score in clues.scores.items()}
        strength |= {n: strength.get(n, 0) + closeness / _CLEAR_CLOSENESS for n, closeness in close.items()}
        if not strength:
            return []
        window = journal.turns(first_in_window, session.turns, messages_only=True)
        for message in self._index.latest(session.n, sum(map(is_searchable, window))):
            strength.pop(message, None)
        if all_sessions and session.family:  # A turn that is tried again must not see the other attempt.
            for message in self._index.in_other_branches(list(strength), session.n, session.family):
                del strength[message]
        records = Records(session.id, window, text, self._settings)
        for match in best_matches(self._index, owner, strength, self._settings.recall_tokens):
            if not records.wants(match):
                break
            by_meaning = match.message.id in close
            if not (by_meaning or clues.is_more_than_chance(match.message.text)):
                continue
            if not self._may_recall(match.message, journal):
                continue
            reply = match.reply
            if reply and not ((match.asks or len(subjects(reply.text)) > 1) and self._may_recall(reply, journal)):
                match = replace(match, reply=None)
            fitted = records.fitted(match)
            cut = any(len(shown) < len(message.text) for message, shown in fitted if message is match.message)
            # The words that matched may lie beyond the cut.
            if not cut or by_meaning or clues.shown_in(" ".join(shown for _, shown in fitted)):
                records.take(match, fitted)
        return records.references()

    def _may_recall(self, message: Stored, journal: Journal) -> bool:
        """False for a notice, such as that a call was declined, and for a turn about a fact since forgotten."""
        user_id = journal.session.user_id
        if message.session_id != journal.session.id:
            try:
                journal = self._store.journal(message.session_id, user_id)
            except SessionNotFound:  # It was deleted a moment ago.
                return False
        turn = journal.turns(message.turn, message.turn, messages_only=True)
        if any(entry.key == message.key and _is_notice(entry) for entry in turn):
            return False
        calls = [call for entry in turn for call in entry.calls]
        if any(call.name == "forget" for call in calls):
            return False
        saved = {str(call.args["fact"]).strip() for call in calls if call.name == "remember" and "fact" in call.args}
        return not saved or saved.issubset(self._store.profiles.get(user_id=user_id))

    def _close_in_meaning(self, text: str, owner: Owner, scope: Scope) -> dict[int, float]:
        if self._meaning is None:
            return {}
        closeness = self._meaning.closeness(text, owner, _NEWEST_BY_MEANING, _EMBEDDED_IN_A_TURN)
        close = {message: value for message, value in closeness.items() if value >= _CLEAR_CLOSENESS}
        if scope.session is None:
            return close
        return {n: close[n] for n, session in self._index.sessions_of(list(close)).items() if session == scope.session}


def _is_notice(entry: Entry) -> bool:
    """Whether it tells how a call or a turn failed to finish, which says nothing about its subject."""
    return entry.data.get("status", "ok") not in ("ok", "answered") or entry.finish_reason == "refusal"


def _meaning(store: Store, settings: Settings) -> "Meaning | None":
    if not settings.embeddings or settings.embeddings.lower() == "off":
        return None
    from turnkeeper.models.embeddings import Embedder

    embedder = Embedder(settings.embeddings, settings)  # It names the missing extra before NumPy is imported.
    from turnkeeper.memory.meaning import Meaning

    return Meaning(embedder, store, settings)
