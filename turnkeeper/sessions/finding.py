"""Finding a user's sessions by what was said in them, or by their id."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from turnkeeper.common.text import one_line, storable
from turnkeeper.common.words import is_unspaced, keywords, words
from turnkeeper.results import Hit, SessionInfo
from turnkeeper.sessions.views import session_info
from turnkeeper.storage.search import Owner, SearchIndex, Stored
from turnkeeper.storage.store import Store

_SHORTEST_ID_START = 4
"""Fewer characters would match a random id by chance."""
_MOST_WORDS = 32
_SNIPPET_CHARS = 160
_LEAD_CHARS = 30


@dataclass(frozen=True)
class Found:
    session: SessionInfo
    match: str
    turn: int | None = None


def find_sessions(store: Store, user_id: str, query: str, best: Sequence[Hit]) -> Iterator[Found]:
    """Each session once: by its id, then those of the `best` hits, then any other whose text or title matches."""
    query, seen = storable(query.strip()), set()
    for row in store.catalog.starting_with(query, user_id):
        if len(query) >= _SHORTEST_ID_START or row.id == query:
            seen.add(row.id)
            yield Found(session_info(row), row.id)
    for message in _matches(SearchIndex(store.db), user_id, query, best):
        if message.session_id not in seen:
            seen.add(message.session_id)
            session = store.catalog.find(message.session_id)
            if session and session.user_id == user_id:
                yield Found(session_info(session), _snippet(message.text, query), message.turn)
    for row in store.catalog.titled(query, user_id) if query else ():
        if row.id not in seen:
            yield Found(session_info(row), row.title)


def _matches(index: SearchIndex, user_id: str, query: str, best: Sequence[Hit]) -> Iterator[Hit | Stored]:
    yield from best
    if owner := index.owner(user_id):
        for message in _by_words(index, owner, query):
            yield from index.read([message]).values()
        # The index holds digests of whole words, so a part of one is looked for in the text itself.
        for message in index.containing(owner, query.split()[:_MOST_WORDS]):
            yield from index.read([message]).values()


def _by_words(index: SearchIndex, owner: Owner, query: str) -> list[int]:
    """Of each session, the message that holds most of the words. One Chinese character is too little to go by."""
    terms = [term for term in dict.fromkeys(keywords(query) or words(query)) if len(term) > 1 or not is_unspaced(term)]
    counts = Counter(message for ids in index.holders(owner.scope, terms[:_MOST_WORDS]).values() for message in ids)
    sessions, chosen = index.sessions_of(list(counts)), dict[int, int]()
    for message in sorted(sessions, key=lambda message: (counts[message], message), reverse=True):
        chosen.setdefault(sessions[message], message)
    return list(chosen.values())


def _snippet(text: str, query: str) -> str:
    word = re.search("|".join(map(re.escape, sorted(query.split(), key=len, reverse=True))), text, re.IGNORECASE)
    start = max(word.start() - _LEAD_CHARS, 0) if word else 0
    return ("…" if start else "") + one_line(text[start:], _SNIPPET_CHARS)
