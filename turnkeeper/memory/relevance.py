"""Which old messages clearly bear on a new one. Every step reads a fixed amount, however long the history."""

import re
from collections import defaultdict
from dataclasses import dataclass
from functools import cache

from turnkeeper.common.words import FUNCTION_CHARACTERS, is_unspaced, keywords, words
from turnkeeper.memory.ranking import QUERY_CHARS, rarity
from turnkeeper.storage.search import SearchIndex
from turnkeeper.storage.search_terms import Scope

_MOST_TERMS = 12
_NEWEST_HOLDERS = 40
_COMMON = 0.2
"""A word in more than this share of a user's messages tells nothing."""
_UNSEEN_MESSAGES = 100
"""Added to the count, since a short history cannot show that a word is common."""
_UNKNOWN_WORD = 0.5
_CLEAR_SHARE = 0.4
_CLEAR_RARE_WORDS = 2.5
_LONE_CHARACTER = 0.5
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
_BUSY_CHARACTERS = (
    "一二三两人大小中上下来去到过生学子时年月日天地得着为以要会能可想做看用好对行多少出进开关发成作工事"
    "方面前后里外家国公文分点心意理力动自同现今明新老长高最然如果因所但而从于之其当经起只等问题样无没"
)


@dataclass(frozen=True)
class Clues:
    """What the words of a new message point to."""

    weights: dict[str, float]
    scores: dict[int, float]
    """By message id, for those that match clearly."""
    enough: float
    terms: frozenset[str]
    specific: frozenset[str]
    """The terms that are evidence by themselves, such as a name or the "cat" of "my cat"."""

    def is_more_than_chance(self, text: str) -> bool:
        """Unrelated messages often share one ordinary word, as "a unit test" and "my blood test" do."""
        shared = self.terms.intersection(words(text))
        return bool(shared & self.specific) or _word_count(shared) >= 2

    def shown_in(self, text: str) -> bool:
        return sum(self.weights.get(term, 0) for term in set(words(text))) >= self.enough


def subjects(text: str) -> list[str]:
    """The terms that say what a message is about. Small talk has none."""
    text = _request_part(text)
    if not text.isascii():
        for phrase in _CHINESE_SMALL_TALK.split():
            text = text.replace(phrase, " ")
    small_talk = _small_talk()
    return [term for term in dict.fromkeys(keywords(text)) if term not in small_talk]


def leans_on_last_turn(text: str, terms: list[str]) -> bool:
    """Whether its subject is a pronoun, as in "Is it in stock?". Old matches would offer another meaning for it."""
    leans = (len(terms) <= 1 and _PRONOUN.search(text)) or _SHORT_WITH_PRONOUN.fullmatch(text)
    return bool(leans) and not _LOOKING_BACK.search(text)


def find_clues(index: SearchIndex, scope: Scope, text: str, terms: list[str]) -> Clues:
    """A message matches clearly if it holds about half of what was said, by rarity, or several rare words."""
    messages = scope.messages + _UNSEEN_MESSAGES
    rare = rarity(1, messages)
    weights: dict[str, float] = {}
    scores: dict[int, float] = defaultdict(float)
    whole = 0.0
    for term, ids in index.holders(scope, _likely_rare(terms), _NEWEST_HOLDERS).items():
        count: float = len(ids)
        if count == _NEWEST_HOLDERS:  # There may be more, at about the rate that these show.
            count = max(count, count * (scope.last - scope.first + 1) / (scope.last - ids[-1] + 1))
        part = _LONE_CHARACTER if len(term) == 1 else 1
        if not ids:
            # Half of the pairs in Chinese text straddle two words, so an unknown pair says little.
            whole += 0 if len(term) == 2 and is_unspaced(term) else part * rare * _UNKNOWN_WORD
        elif count <= _COMMON * messages:
            weights[term] = weight = part * rarity(count, messages)
            whole += weight
            for message in ids:
                scores[message] += weight
    enough = min(_CLEAR_SHARE * whole, _CLEAR_RARE_WORDS * rare)
    clear = {message: score for message, score in scores.items() if score >= enough}
    return Clues(weights, clear, enough, frozenset(terms), frozenset(_specific_terms(_request_part(text), terms)))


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

    def promise(term: str) -> int:
        if term.isascii() or not is_unspaced(term):
            return len(term) + 4 * any(map(str.isdigit, term))
        return 1 if len(term) == 1 else 6 if FUNCTION_CHARACTERS.isdisjoint(term) else 0

    return sorted(terms, key=promise, reverse=True)[:_MOST_TERMS]


@cache
def _small_talk() -> frozenset[str]:
    return frozenset(words(_SMALL_TALK)) | set(_BUSY_CHARACTERS)
