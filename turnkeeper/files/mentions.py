"""Which rows or sentences a message is about, going by the words that they share with it."""

from collections import Counter
from collections.abc import Sequence

from turnkeeper.common.words import keywords

_MESSAGE_CHARS = 2000
_SHORTEST_ABBREVIATION = 3


class Mentions:
    def __init__(self, message: str) -> None:
        self.terms = frozenset(keywords(message[:_MESSAGE_CHARS]))
        self._by_start = {
            term[:end]: term
            for term in self.terms
            if term.isalpha()
            for end in range(_SHORTEST_ABBREVIATION, len(term))
        }

    def within(self, text: str) -> frozenset[str]:
        """The message's terms that the text has, in full or shortened, as in "Tue"."""
        found = (word if word in self.terms else self._by_start.get(word) for word in set(keywords(text)))
        return frozenset(filter(None, found))

    def best(self, parts: Sequence[str]) -> list[str]:
        """The parts that the message points to, less any that another part fits better in every way.

        Empty if it points to none. A number or a single character alone is too often shared by chance.
        """
        shared = {part: self.within(part) for part in parts}
        everywhere = frozenset.intersection(*shared.values()) if len(shared) > 1 else frozenset()
        kinds = {terms for terms in shared.values() if terms - everywhere}
        if not any(len(term) > 1 and not term.isdigit() for terms in kinds for term in terms - everywhere):
            return []
        unbeaten = {terms for terms in kinds if not any(terms < other for other in kinds)}
        return [part for part, terms in shared.items() if terms in unbeaten]

    def likeliest(self, parts: Sequence[str], most: int) -> list[int]:
        """The places of a few among very many parts, in order. Rare terms count for more."""
        folded = [part.casefold() for part in parts]
        scores: Counter[int] = Counter()
        for term in self.terms:
            holders = [place for place, part in enumerate(folded) if term in part]
            scores.update(dict.fromkeys(holders, len(parts) // (len(holders) or 1)))
        near = [place for place, _ in scores.most_common(most * 25)]
        exact = sorted(near, key=lambda place: -len(self.within(parts[place])))
        return sorted(exact[:most])
