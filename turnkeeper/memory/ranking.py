"""The order of search results, on either database: BM25, with credit from neighbouring messages."""

import heapq
import math
from collections import defaultdict
from collections.abc import Mapping, Sequence

from turnkeeper.common.words import is_unspaced, keywords, words
from turnkeeper.storage.search import Indexed, Owner, SearchIndex

QUERY_CHARS = 2000
_MOST_TERMS = 64
_SEEDS = 100
_LENGTH_EFFECT = 0.1
# By distance. People name a subject once, and go on to talk about it without the name.
_NEIGHBOUR_CREDIT = {1: 0.5, 2: 0.5, 3: 0.3, 4: 0.3}
_ANSWER_CREDIT = 0.85
_MEANING_SHARE = 0.45
_MEANING_FROM_NEIGHBOURS = 0.3


def rank(
    index: SearchIndex, owner: Owner, query: str, k: int, closeness: Mapping[int, float]
) -> list[tuple[int, float]]:
    """The best `k` message ids with their scores. `closeness` is empty without embeddings."""
    holders = _whole_words(index.holders(owner.scope, _terms(query)))
    weights = {term: rarity(len(ids), owner.messages) for term, ids in holders.items()}
    matched: dict[int, float] = defaultdict(float)
    for term, ids in holders.items():
        for message in ids:
            matched[message] += weights[term]
    seeds = {*best(matched, _SEEDS + k), *best(closeness, _SEEDS // 2 + k)}
    near = {(row.session, row.place): row for row in index.around(list(seeds), max(_NEIGHBOUR_CREDIT))}
    by_words = _word_scores(near, holders, weights, owner)
    # One word asks for the messages that hold it, not for their neighbours.
    if len(holders) == 1:
        wanted = matched.keys() | _answers(near, matched)
        by_words = {message: score for message, score in by_words.items() if message in wanted}
    scores = _fused(by_words, _meaning_scores(near, closeness)) if closeness else by_words
    return [(message, scores[message]) for message in best(scores, k)]


def rarity(holders: float, messages: int) -> float:
    return math.log(1 + (max(messages - holders, 0) + 0.5) / (holders + 0.5))


def brevity(size: int, owner: Owner) -> float:
    """A long message holds many words by chance."""
    return 1 / (1 - _LENGTH_EFFECT + _LENGTH_EFFECT * size * owner.messages / max(owner.size, 1))


def best(scores: Mapping[int, float], count: int) -> list[int]:
    """Of two that are equal, the newer comes first."""
    return [message for score, message in heapq.nlargest(count, zip(scores.values(), scores, strict=True)) if score > 0]


def _terms(query: str) -> list[str]:
    return list(dict.fromkeys(keywords(query) or words(query)))[:_MOST_TERMS]


def _whole_words(holders: Mapping[str, list[int]]) -> dict[str, list[int]]:
    """Where the query is one two-character word that the user has written, its halves are not looked for."""
    pairs = [term for term in holders if len(term) == 2 and is_unspaced(term)]
    if len(pairs) == 1 and holders[pairs[0]] and holders.keys() == {pairs[0], *pairs[0]}:
        return {pairs[0]: holders[pairs[0]]}
    return dict(holders)


def _word_scores(
    near: Mapping[tuple[int, int], Indexed],
    holders: Mapping[str, Sequence[int]],
    weights: Mapping[str, float],
    owner: Owner,
) -> dict[int, float]:
    """Each term counts once for a message: in full if it holds it, and in part if a neighbour does."""
    rows = {row.id: row for row in near.values()}
    scores: dict[int, float] = defaultdict(float)
    for term, ids in holders.items():
        credit: dict[int, float] = defaultdict(float)
        for row in map(rows.__getitem__, rows.keys() & ids):
            full = weights[term] * brevity(row.size, owner)
            credit[row.id] = max(credit[row.id], full)
            for distance, share in _NEIGHBOUR_CREDIT.items():
                for step in (distance, -distance):
                    if other := near.get((row.session, row.place + step)):
                        part = _ANSWER_CREDIT if step == 1 and row.asks else share
                        part *= min(full, weights[term] * brevity(other.size, owner))
                        credit[other.id] = max(credit[other.id], part)
        for message, value in credit.items():
            scores[message] += value
    return scores


def _answers(near: Mapping[tuple[int, int], Indexed], matched: Mapping[int, float]) -> set[int]:
    questions = ((row.session, row.place + 1) for row in near.values() if row.asks and row.id in matched)
    return {near[place].id for place in questions if place in near}


def _meaning_scores(near: Mapping[tuple[int, int], Indexed], closeness: Mapping[int, float]) -> dict[int, float]:
    scores = {}
    for (session, place), row in near.items():
        around = [closeness.get(other.id, 0) for step in (-2, -1, 1, 2) if (other := near.get((session, place + step)))]
        scores[row.id] = max(closeness.get(row.id, 0), 0) + _MEANING_FROM_NEIGHBOURS * max([0, *around])
    return scores


def _fused(by_words: Mapping[int, float], by_meaning: Mapping[int, float]) -> dict[int, float]:
    fused: dict[int, float] = defaultdict(float)
    for scores, share in ((by_words, 1 - _MEANING_SHARE), (by_meaning, _MEANING_SHARE)):
        top = max(scores.values(), default=0) or 1
        for message, score in scores.items():
            fused[message] += share * score / top
    return fused
