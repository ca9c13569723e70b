"""Text as search terms. The same function reads what is indexed and what is asked."""

import re
import unicodedata
from functools import cache, lru_cache

from turnkeeper.common.caches import BoundedCache, message_cache

_LONGEST_WORD = 64
_LONGEST_KEPT = 4000
_CHARS_A_TERM = 40
_WORDS: BoundedCache[tuple[str, ...]] = message_cache()
# Thai, kana, Han and Hangul, in which spaces do not mark off words.
_UNSPACED = (
    "\u0e01-\u0e4e\u3005\u3007\u3041-\u3096\u30a1-\u30fa\u30fc\u3400-\u9fff\uac00-\ud7a3\uf900-\ufaff"
    "\U00020000-\U000323af"
)
_RUN = rf"([{_UNSPACED}]+)|([^\W_{_UNSPACED}]+)"
_ASCII_WORD = re.compile("[a-z0-9]+")
_ACCENTS = "[\u0300-\u036f]"
_CONTRACTION = r"n['’]t\b|['’](?:s|m|d|re|ve|ll)\b"
# All of 12.75, 10:30, INV-500, -5 or 5万 is one value, so none of them says its digits alone.
_FIGURE = re.compile(
    r"(?:(?<![\w.])[-.](?=\d))?[A-Za-z\d]++(?:(?:[-_.@]|(?<=\d)[,:/](?=\d))[A-Za-z\d]++)*+[十百千万亿萬億]*+"
)
_GROUPING = re.compile(r"(?<=\d)[,' ](?=\d{3}(?!\d))")
_FUNCTION_WORDS = """
a about above after again all also am an and another any anyone anything are as at be because been before being both
but by ca can cannot could did do does doing done down during each else ever for from had has have having he her here
hers herself him himself his how i if in into is it its itself just may me might more most much must my myself no nor
not now of off on once only or other our ours out over shall she should so some someone something such than that the
their theirs them themselves then there these they this those through to too under until up us very was we were what
when where which while who whom whose why will with wo would you your yours yourself
"""
FUNCTION_CHARACTERS = frozenset("的了是在我你您他她它们吗呢吧啊呀嘛和与或也都就还又很这那哪什么怎谁个些把被给有不没请")
# The forms that no suffix rule reaches. Those with a second common meaning, such as "left", are not listed.
_IRREGULAR = """
ate:eat eaten:eat became:become began:begin begun:begin bought:buy broke:break broken:break brought:bring built:build
came:come caught:catch children:child chose:choose chosen:choose drank:drink drawn:draw drew:draw driven:drive
drove:drive fed:feed feet:foot fell:fall felt:feel flew:fly flown:fly forgot:forget forgotten:forget fought:fight
found:find gave:give given:give goes:go gone:go got:get gotten:get grew:grow grown:grow heard:hear held:hold
kept:keep knew:know known:know led:lead lent:lend lost:lose made:make meant:mean men:man met:meet mice:mouse paid:pay
ran:run ridden:ride rode:ride said:say sang:sing sat:sit saw:see seen:see sent:send slept:sleep sold:sell
spent:spend spoke:speak spoken:speak stole:steal stolen:steal stood:stand sung:sing swam:swim taken:take
taught:teach teeth:tooth thought:think threw:throw thrown:throw told:tell took:take understood:understand went:go
woke:wake women:woman won:win wore:wear worn:wear written:write wrote:write
"""


def words(text: str) -> list[str]:
    """Lower-cased stems, in order. Chinese gives each character and each pair of neighbouring characters."""
    if known := _WORDS.find(text):  # A message is indexed, and then compared with each of the next few.
        return list(known)
    terms: list[str] = []
    for unspaced, word in _runs(text):
        terms += _pieces(unspaced) if unspaced else [_stem(word[:_LONGEST_WORD])]
    if terms and len(text) <= _LONGEST_KEPT:
        _WORDS.put(text, tuple(terms), len(text) + _CHARS_A_TERM * len(terms))
    return terms


def keywords(text: str) -> list[str]:
    """The `words` of a text that say what it is about: no "the", "what" or "的"."""
    terms: list[str] = []
    for unspaced, word in _runs(text):
        if unspaced:
            terms += [piece for piece in _pieces(unspaced) if not FUNCTION_CHARACTERS.issuperset(piece)]
        elif word not in _function_words():
            terms.append(_stem(word[:_LONGEST_WORD]))
    return terms


def figures(text: str) -> set[str]:
    """A text's numbers, dates and ids, with 1,200.50 as 1200.5."""
    found = _FIGURE.findall(_GROUPING.sub("", unicodedata.normalize("NFKC", text).lower()))
    with_digits = (each for each in found if re.search(r"\d", each))
    return {each.rstrip("0").removesuffix(".") if re.fullmatch(r"-?\d+\.\d+", each) else each for each in with_digits}


def is_unspaced(term: str) -> bool:
    """Whether the term is one or two characters of a script such as Chinese, and so perhaps no word."""
    return not term.isascii() and bool(re.match(f"[{_UNSPACED}]", term))


def _runs(text: str) -> list[tuple[str, str]]:
    if text.isascii() and "'" not in text:  # The same result, in a third of the time.
        return [("", word) for word in _ASCII_WORD.findall(text.lower())]
    text = unicodedata.normalize("NFC", re.sub(_ACCENTS, "", unicodedata.normalize("NFKD", text)))
    return re.findall(_RUN, re.sub(_CONTRACTION, "", text.casefold()))


def _pieces(run: str) -> list[str]:
    return [run[start:end] for start in range(len(run)) for end in (start + 1, start + 2) if end <= len(run)]


@lru_cache(maxsize=20_000)
def _stem(word: str) -> str:
    from Stemmer import Stemmer  # type: ignore[import-not-found]

    # A stemmer may not be shared between threads, and costs little to make.
    return str(Stemmer("english", 0).stemWord(_irregular().get(word, word)))


@cache
def _function_words() -> frozenset[str]:
    return frozenset(_FUNCTION_WORDS.split())


@cache
def _irregular() -> dict[str, str]:
    return dict(pair.split(":") for pair in _IRREGULAR.split())
