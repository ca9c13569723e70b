"""Finding old messages: by a query, or automatically for each new message.

Automatic recall takes the words of the new message (`subjects`), finds the messages that clearly share them
(`find_word_evidence`), and fits the best few into the prompt's budget (`Records`). Every step reads a fixed amount,
however long the history.
"""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from functools import cache, partial
from typing import TYPE_CHECKING, Any
from zoneinfo import ZoneInfo

from turnkeeper.common.text import checked_id, clip, one_line
from turnkeeper.common.words import FUNCTION_CHARACTERS, is_unspaced, keywords, words
from turnkeeper.errors import InvalidInput, SessionNotFound
from turnkeeper.files.documents import SMALL_FILE_BYTES, Documents, is_long_enough
from turnkeeper.memory.ranking import QUERY_CHARS, best, brevity, rank, rarity
from turnkeeper.memory.rendering import RECORDS_END, RECORDS_START
from turnkeeper.memory.tokens import count_tokens
from turnkeeper.results import Hit
from turnkeeper.settings import Settings
from turnkeeper.storage.entries import Entry
from turnkeeper.storage.files import Version
from turnkeeper.storage.journal import Journal
from turnkeeper.storage.search import Owner, SearchIndex, Stored, is_searchable
from turnkeeper.storage.search_terms import Scope
from turnkeeper.storage.store import Store

if TYPE_CHECKING:
    from turnkeeper.memory.meaning import Meaning

_CLEAR_CLOSENESS = 0.4
_NEWEST_BY_MEANING = 2000
_EMBEDDED_IN_A_TURN = 64
_MOST_TERMS = 12
_NEWEST_MATCHES_PER_TERM = 40
_COMMON_SHARE = 0.2
"""A word in more than this share of a user's messages tells nothing."""
_UNSEEN_MESSAGES = 100
"""Added to the number of messages, since a short history cannot show that a word is common."""
_UNKNOWN_WORD_WEIGHT = 0.5
_CLEAR_SHARE = 0.4
_CLEAR_RARE_WORDS = 2.5
_LONE_CHARACTER_WEIGHT = 0.5
_PRONOUN = re.compile(r"\b(it|them)\b", re.IGNORECASE)
_SHORT_WITH_PRONOUN = re.compile(r"\w{0,2}它\w{0,5}\W*")
_LOOKING_BACK = re.compile(
    r"\b(was|were|did|earlier|before|again|last|ago|remember|remind)\b|之前|以前|上次|记得", re.I
)
_OWNED = re.compile(r"\b(?:my|our)\s+(\w+)|我们?[的家](\w{1,2})", re.IGNORECASE)
_NAME_OR_NUMBER = re.compile(r"(?<=[^\W_A-Z] )[A-Z][a-z]+|[A-Za-z]*\d[A-Za-z\d]{2,}|[A-Za-z]+\d+")
_QUESTION_ABOUT_ONESELF = re.compile(r"(\b(I|we)\b|我).*[?？]", re.IGNORECASE)
_ASKING_FOR_HELP = re.compile(r"\b(how|can|could|should|would)\b|怎么|怎样|如何|该|能|可以|[帮给教]我", re.IGNORECASE)
# Greetings, thanks, and the words in which one asks for anything at all.
_SMALL_TALK = """
hello hi hey hiya morning afternoon evening night day today bye goodbye later soon thanks thank thx cheers welcome
please sorry ok okay yes yeah yep nope sure fine good great nice cool awesome perfect wow oh ah hmm haha lol right
alright well really lot much bit sounds sense see look go get let make like want need know think tell say ask give
show write help try use remember remind recall mention note noted talk earlier ago last next one thing way still
anyway maybe continue appreciate glad happy problem understood done
"""
_CHINESE_SMALL_TALK = """
你好 您好 大家好 早上好 晚上好 下午好 早安 晚安 谢谢 多谢 感谢 再见 拜拜 好的 好吧 好啊 很好 太好了 不错 没问题
没关系 不客气 对不起 可以 明白 知道 收到 记得 记住 告诉 帮我 帮忙 一下 一个 之前 以前 上次 今天 最近 怎么样
继续 辛苦 哈 嗯 哦 说
"""
# Each is part of so many words that it means little alone.
_AMBIGUOUS_CHARACTERS = (
    "一二三两人大小中上下来去到过生学子时年月日天地得着为以要会能可想做看用好对行多少出进开关发成作工事"
    "方面前后里外家国公文分点心意理力动自同现今明新老长高最然如果因所但而从于之其当经起只等问题样无没"
)
_CANDIDATES = 8
_MOST_MATCHES = 3
_NEAR_THE_BEST = 0.5
_QUESTION_WEIGHT = 0.8
"""A question about a fact repeats the new message's words more often than the fact does."""
_CHARS_IN_A_TOKEN = 4
_SHORTEST_CUT = 20
_LEAST_TOKENS_FOR_BEST = 100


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
        hits = [
            Hit(m.text, m.role, m.session_id, m.turn, datetime.fromtimestamp(m.at, UTC), score, m.key)
            for message, score in scores.items()
            if (m := found.get(message))
        ]
        return list(self._with_current_versions(hits, user_id))[:k]

    def _with_current_versions(self, hits: Sequence[Hit], user_id: str) -> Iterator[Hit]:
        """A hit that shows an old version of a file is marked, and the current version goes before the first such."""
        shown: set[Version] = set()
        for hit in hits:
            version, documents = self._file_shown(hit, user_id)
            if version is None or documents is None:
                yield hit
            elif version.turn <= hit.turn:
                yield from [hit] * (version not in shown)
                shown.add(version)
            else:
                if version not in shown:
                    shown.add(version)
                    text = clip(documents.read(version).text, SMALL_FILE_BYTES)
                    yield replace(hit, text=text, role="assistant", turn=version.turn, key=version.message)
                yield replace(hit, outdated=True)

    def _file_shown(self, hit: Hit, user_id: str) -> tuple[Version | None, Documents | None]:
        if not is_long_enough(hit.text):
            return None, None
        try:
            journal = self._store.journal(hit.session_id, user_id)
        except SessionNotFound:  # It was deleted a moment ago.
            return None, None
        documents, message = Documents(journal.files), journal.find(hit.key)
        return documents.file_shown_by(message) if message else None, documents

    def for_message(self, text: str, journal: Journal, window: Sequence[Entry]) -> list[list[Any]]:
        """References to the old messages that bear on a new one, as `Renderer.records` reads them."""
        session, all_sessions = journal.session, self._settings.recall_scope == "user"
        has_older = window[0].turn > 1 if window else session.turns > 0
        if not self._settings.recall_tokens or session.parent is not None or not (all_sessions or has_older):
            return []
        terms = subjects(text)
        if not terms or (session.turns and refers_to_last_turn(text, terms)):
            return []
        owner = self._index.owner(session.user_id)
        scope = owner and (owner.scope if all_sessions else self._index.session_scope(owner, session.n))
        if owner is None or scope is None:
            return []
        evidence = find_word_evidence(self._index, scope, text, terms)
        close = self._close_in_meaning(text, owner, scope)
        # Both scales start at 1 for a match that is just clear.
        strength = {n: score / evidence.threshold for n, score in evidence.scores.items()}
        strength |= {n: strength.get(n, 0) + closeness / _CLEAR_CLOSENESS for n, closeness in close.items()}
        if not strength:
            return []
        # Turns beyond the session's last are about to be replaced by this message.
        passed_over = [*window, *journal.turns(session.turns + 1, 2**31 - 1, messages_only=True)]
        for message in self._index.latest(session.n, sum(map(is_searchable, passed_over))):
            strength.pop(message, None)
        if all_sessions and session.family:  # A turn that is tried again must not see the other attempt.
            for message in self._index.in_other_branches(list(strength), session.n, session.family):
                del strength[message]
        records = Records(session.id, window, text, self._settings)
        may_recall = partial(self._may_recall, cache(partial(self._turn, journal)), session.user_id)
        for match in best_matches(self._index, owner, strength, self._settings.recall_tokens):
            if not records.wants(match):
                break
            by_meaning = match.message.id in close
            if not (by_meaning or evidence.is_more_than_chance(match.message.text)):
                continue
            if not may_recall(match.message):
                continue
            reply = match.reply
            if reply and not ((match.asks or len(subjects(reply.text)) > 1) and may_recall(reply)):
                match = replace(match, reply=None)
            fitted = records.fitted(match)
            cut = any(len(shown) < len(message.text) for message, shown in fitted if message is match.message)
            # The words that matched may lie beyond the cut.
            if not cut or by_meaning or evidence.shown_in(" ".join(shown for _, shown in fitted)):
                records.take(match, fitted)
        return records.references(journal)

    def _turn(self, journal: Journal, session_id: str, number: int) -> list[Entry]:
        """The messages of a turn in this session or another of its user's."""
        if session_id != journal.session.id:
            try:
                journal = self._store.journal(session_id, journal.session.user_id)
            except SessionNotFound:  # It was deleted a moment ago.
                return []
        return journal.turns(number, number, messages_only=True)

    def _may_recall(self, read_turn: Callable[[str, int], list[Entry]], user_id: str, message: Stored) -> bool:
        """False for a notice, such as that a call was declined, and for a turn about a fact since forgotten."""
        turn = read_turn(message.session_id, message.turn)
        if not turn or any(entry.key == message.key and _is_notice(entry) for entry in turn):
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


@dataclass(frozen=True)
class WordEvidence:
    """The old messages that share words with a new one, and how much each word counts."""

    weights: dict[str, float]
    scores: dict[int, float]
    """By message id, for those that match clearly."""
    threshold: float
    terms: frozenset[str]
    specific: frozenset[str]
    """The terms that are evidence by themselves, such as a name or the "cat" of "my cat"."""

    def is_more_than_chance(self, text: str) -> bool:
        """Unrelated messages often share one ordinary word, as "a unit test" and "my blood test" do."""
        shared = self.terms.intersection(words(text))
        return bool(shared & self.specific) or _word_count(shared) >= 2

    def shown_in(self, text: str) -> bool:
        """Whether this text by itself matches clearly."""
        return sum(self.weights.get(term, 0) for term in set(words(text))) >= self.threshold


def subjects(text: str) -> list[str]:
    """The terms that say what a message is about. Small talk has none."""
    text = _request_part(text)
    if not text.isascii():
        for phrase in _CHINESE_SMALL_TALK.split():
            text = text.replace(phrase, " ")
    small_talk = _small_talk()
    return [term for term in dict.fromkeys(keywords(text)) if term not in small_talk]


def refers_to_last_turn(text: str, terms: list[str]) -> bool:
    """Whether the subject is a pronoun, as in "Is it in stock?". Old matches could be taken for what it means."""
    has_pronoun = (len(terms) <= 1 and _PRONOUN.search(text)) or _SHORT_WITH_PRONOUN.fullmatch(text)
    return bool(has_pronoun) and not _LOOKING_BACK.search(text)


def find_word_evidence(index: SearchIndex, scope: Scope, text: str, terms: list[str]) -> WordEvidence:
    """An old message matches clearly if it has about half of the terms, weighted by rarity, or several rare ones."""
    messages = scope.messages + _UNSEEN_MESSAGES
    rare = rarity(1, messages)
    weights: dict[str, float] = {}
    scores: dict[int, float] = defaultdict(float)
    whole = 0.0
    for term, ids in index.holders(scope, _likely_rare(terms), _NEWEST_MATCHES_PER_TERM).items():
        count: float = len(ids)
        if count == _NEWEST_MATCHES_PER_TERM:  # There may be more, at about the rate that these show.
            count = max(count, count * (scope.last - scope.first + 1) / (scope.last - ids[-1] + 1))
        part = _LONE_CHARACTER_WEIGHT if len(term) == 1 else 1
        if not ids:
            # Half of the pairs in Chinese text straddle two words, so an unknown pair says little.
            whole += 0 if len(term) == 2 and is_unspaced(term) else part * rare * _UNKNOWN_WORD_WEIGHT
        elif count <= _COMMON_SHARE * messages:
            weights[term] = weight = part * rarity(count, messages)
            whole += weight
            for message in ids:
                scores[message] += weight
    threshold = min(_CLEAR_SHARE * whole, _CLEAR_RARE_WORDS * rare)
    clear = {message: score for message, score in scores.items() if score >= threshold}
    return WordEvidence(
        weights, clear, threshold, frozenset(terms), frozenset(_specific_terms(_request_part(text), terms))
    )


def _request_part(text: str) -> str:
    """Around a long pasted text, the request stands first or last."""
    return text if len(text) <= QUERY_CHARS else f"{text[: QUERY_CHARS // 2]} {text[-QUERY_CHARS // 2 :]}"


def _specific_terms(text: str, terms: list[str]) -> list[str]:
    """All of them, if the message asks for something that only the conversation can tell."""
    if _LOOKING_BACK.search(text) or (_QUESTION_ABOUT_ONESELF.search(text) and not _ASKING_FOR_HELP.search(text)):
        return terms
    owned = (match[1] or match[2] for match in _OWNED.finditer(text))
    return words(" ".join([*owned, *_NAME_OR_NUMBER.findall(text)]))


def _word_count(terms: frozenset[str]) -> float:
    """In a script without spaces, the terms overlap, and a word is about two characters."""
    unspaced = {term for term in terms if is_unspaced(term)}
    return len(terms - unspaced) + len(set("".join(unspaced)) - FUNCTION_CHARACTERS) / 2


def _likely_rare(terms: list[str]) -> list[str]:
    """Long words are the rarer ones, and a pair of characters is likelier a word if neither is a particle."""

    def likely_rarity(term: str) -> int:
        if term.isascii() or not is_unspaced(term):
            return len(term) + 4 * any(map(str.isdigit, term))
        return 1 if len(term) == 1 else 6 if FUNCTION_CHARACTERS.isdisjoint(term) else 0

    return sorted(terms, key=likely_rarity, reverse=True)[:_MOST_TERMS]


@cache
def _small_talk() -> frozenset[str]:
    return frozenset(words(_SMALL_TALK)) | set(_AMBIGUOUS_CHARACTERS)


@dataclass(frozen=True)
class Match:
    message: Stored
    score: float
    asks: bool
    reply: Stored | None
    """The answer to `message`, which is recalled with it."""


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
        score = strength[row.id] * brevity(row.size, owner) ** 0.5 * (_QUESTION_WEIGHT if row.asks else 1)
        matches.append(Match(message, score, bool(row.asks), reply))
    return sorted(matches, key=lambda match: (match.score, match.message.id), reverse=True)


class Records:
    """Takes matches, best first, while they fit the budget and add something to the prompt."""

    def __init__(self, session_id: str, window: Sequence[Entry], text: str, settings: Settings) -> None:
        self._session_id = session_id
        self._zone = ZoneInfo(settings.timezone) if settings.timezone else None
        self._room = settings.recall_tokens - count_tokens(RECORDS_START + RECORDS_END)
        self._longest = settings.recall_tokens * _CHARS_IN_A_TOKEN
        self._texts = {self._normalized(said) for said in (text, *(entry.text for entry in window))}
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
        self._texts.update(self._normalized(m.text) for m in pair if (m.session_id, m.key) in self._keys)
        new = [message for message in pair if self._is_new(message)]
        # The best match leaves room for another.
        room = self._room if self._scores else min(self._room, max(self._room * 3 // 4, _LEAST_TOKENS_FOR_BEST))
        fitted = []
        for place, message in enumerate(sorted(new, key=lambda message: len(message.text))):
            if shown := self._cut(message, room // (len(new) - place)):
                fitted.append((message, shown))
                room -= self._cost(message, shown)
        return fitted if len(fitted) == len(new) else []

    def take(self, match: Match, fitted: Sequence[tuple[Stored, str]]) -> None:
        for message, shown in fitted:
            self._room -= self._cost(message, shown)
            self._texts.add(self._normalized(message.text))
        self._taken += fitted
        if any(message is match.message for message, _ in fitted):
            self._scores.append(match.score)

    def references(self, journal: Journal) -> list[list[Any]]:
        """Oldest first, so that a correction follows what it corrects."""
        references = []
        for message, shown in sorted(self._taken, key=lambda taken: (taken[0].at, taken[0].id)):
            source = None if message.session_id == self._session_id else message.session_id
            entry = journal.quoted(source, message.key)
            label = self._label(message, shown, is_event=entry is not None and "event" in entry.data)
            references.append([source, message.key, label, len(shown)])
        return references

    def _is_new(self, message: Stored) -> bool:
        return self._normalized(message.text) not in self._texts

    def _normalized(self, text: str) -> str:
        return " ".join(text[: self._longest].casefold().split())

    def _cut(self, message: Stored, room: int) -> str:
        text = message.text
        if self._cost(message, text) <= room:
            return text
        length = bisect_right(range(len(text)), room, key=lambda end: self._cost(message, text[:end])) - 1
        return text[:length] if length >= _SHORTEST_CUT else ""

    def _cost(self, message: Stored, shown: str) -> int:
        return count_tokens(f"- {self._label(message, shown)}: {shown}\n")

    def _label(self, message: Stored, shown: str, is_event: bool = False) -> str:
        speaker = "event" if is_event else "tool result" if message.role == "tool" else message.role
        cut = ", cut short" if len(shown) < len(message.text) else ""
        return f"{datetime.fromtimestamp(message.at, self._zone):%Y-%m-%d} {speaker}{cut}"
