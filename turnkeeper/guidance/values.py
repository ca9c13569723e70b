"""Where a proposed value comes from. One that appears nowhere may still be right, so it is weighed by kind."""

import math
import re
from collections.abc import Iterator
from enum import IntEnum
from typing import Any

from turnkeeper.exchange import ToolSpec
from turnkeeper.guidance import wording
from turnkeeper.guidance.conversation import Conversation
from turnkeeper.guidance.wording import FILLER, stems, words


class Origin(IntEnum):
    """From the surest to the least sure."""

    GIVEN = 0
    DERIVED = 1
    """Worked out from something in the request: a date, a code, a converted number."""
    COMPOSED = 2
    """Text that is the model's to write, such as the rows of a table."""
    GUESSED = 3
    """Like nothing in the request, which does have a word or number that no value uses."""
    TRANSLATED = 4
    """Perhaps a translation, which only the model can tell."""
    MISSING = 5


_NUMBER = re.compile(r"(?<![\d.])(?:\d{1,30}(?:\.\d{1,30})?|\.\d{1,30})(?:e[-+]?\d{1,2})?", re.IGNORECASE)
_CODE = re.compile(r"\b[A-Z]+\d\w*")
_THOUSANDS = re.compile(r"(?<=\d),(?=\d{3}\b)")
_NUMBER_WORD = re.compile(
    r"\b(zero|one|two|three|four|five|six|seven|eight|nine|ten|eleven|twelve|\w+teen|(twen|thir|for|fif|six|seven"
    r"|eigh|nine)ty|hundred|thousand|[mb]illion|half|quarter|dozen|couple|pair|single|double|twice|triple|square\w*"
    r"|cube\w*|first|second|third|\w+[rfxnh]th|percent|pi|both|week\w*|month\w*|annual\w*|year\w*|decade|daily|hour"
    r"|tomorrow|today)\b|[零二两三四五六七八九十百千万亿半双俩]|一(?![下些起])|[明后]天",
    re.IGNORECASE,
)
_SCALES = (1, 1e-2, 1e2, 1e3, 1e-3, 1e6, 1e-6, 1e9, 1e-9, 60, 1 / 60, 3600, 12)
_PLACEHOLDER = re.compile(r"\W*|<.*>|\[\D*\]|\{\D*\}|n/a|none|null|unknown|string|tbd|x{3,}", re.IGNORECASE)
_PLACEHOLDER_WORDS = stems("name id number address value recipient here")
_TIME_NAMES = stems("time date datetime when day due deadline start end")
_IDENTIFIER_NAMES = stems("id number email phone account url password address recipient to")
_PROSE_NAMES = stems("body text message content subject title note description query fact summary question")
_CLOCK_OR_DATE = re.compile(r"\d:\d\d|\d{4}-\d\d|\d ?[ap]m\b", re.IGNORECASE)
_PROSE_WORDS = 5
_REFERRING = re.compile(r"\b(it|that|them|those|the|my|our)\b", re.IGNORECASE)
_BRACED_AMOUNT = re.compile(r"\{\{([^\w{}]?\d[^{}]{0,40})\}\}")


def _numbers(text: str) -> set[float]:
    return {float(found) for form in (text, _THOUSANDS.sub("", text)) for found in _NUMBER.findall(form)}


def _leaves(value: Any) -> Iterator[Any]:
    if isinstance(value, dict | list):
        for item in value.values() if isinstance(value, dict) else value:
            yield from _leaves(item)
    else:
        yield value


def is_in(value: Any, text: str) -> bool:
    """Whether every word of the value is in the text."""
    return stems(" ".join(map(str, _leaves(value)))) <= stems(text)


class Sources:
    """What one call's values may have come from."""

    def __init__(self, conversation: Conversation, tool: ToolSpec, args: dict[str, Any]) -> None:
        self._tool = tool
        self._request = conversation.request_for(tool)
        self._used = " ".join(map(str, _leaves(args)))
        own = wording.name_words(" ".join([tool.name, *tool.parameters.get("properties", ())]))
        self._own = stems(own) | FILLER
        facts = conversation.facts()
        # "Reserve a book" does not mean the one from last week, though its words recall that.
        if not wording.acts(tool) or self._spare_words() or _REFERRING.search(self._request):
            facts = f"{facts}\n{conversation.recalled}"
        self._facts = stems(facts)
        self._text = facts.casefold()
        self._said = stems(" ".join(turn.reply for turn in conversation.earlier))
        self._numbers = _numbers(facts)
        self._asked_numbers = _numbers(self._request)

    def plain(self, value: Any) -> Any:
        """Without the template braces that a small model puts around an amount which it copies."""
        if isinstance(value, list):
            return [self.plain(item) for item in value]
        return _BRACED_AMOUNT.sub(r"\1", value) if isinstance(value, str) and "{{" not in self._text else value

    def origin(self, name: str, value: Any) -> Origin:
        schema = self._tool.parameters.get("properties", {}).get(name, {})
        if "enum" in schema or value is None or isinstance(value, bool) or value == schema.get("default"):
            return Origin.GIVEN
        if isinstance(value, int | float):
            if "id" in wording.name_words(name).split() or (value > 999 and name.lower().endswith("_number")):
                return self._identifier(value)
            return self._number(value)
        if isinstance(value, str):
            return self._string(stems(wording.name_words(name)), value)
        leaves = list(_leaves(value))
        if leaves and all(isinstance(leaf, int | float) for leaf in leaves):
            return min(map(self._number, leaves))
        return Origin.GIVEN if stems(" ".join(map(str, leaves))) <= self._facts else Origin.COMPOSED

    def _number(self, value: float) -> Origin:
        size = abs(value)
        if size in self._numbers:
            return Origin.GIVEN
        scaled = size < 1e300 and any(
            math.isclose(size, number * scale) for number in self._asked_numbers for scale in _SCALES
        )
        if size in (0, 1) or scaled or _NUMBER_WORD.search(self._request):
            return Origin.DERIVED
        used = _numbers(self._used)
        used |= {round(number * 100, 9) for number in used}  # A rate of 0.25 has used the "25%".
        return Origin.GUESSED if _numbers(_CODE.sub("", self._request)) - used else Origin.MISSING

    def _identifier(self, value: float) -> Origin:
        if value in self._numbers:
            return Origin.GIVEN
        return Origin.DERIVED if abs(value) < 100 and _NUMBER_WORD.search(self._request) else Origin.MISSING

    def _string(self, name: set[str], value: str) -> Origin:
        parts = stems(value)
        written = bool(value.strip()) and value.casefold() in self._text
        if _PLACEHOLDER.fullmatch(value) and not written:
            return Origin.MISSING
        if (_CLOCK_OR_DATE.search(value) and len(words(value)) < 10) or name & _TIME_NAMES:
            if parts <= self._facts and written:
                return Origin.GIVEN
            return Origin.DERIVED if wording.TIME.search(self._request) else Origin.MISSING
        identifier = ("@" in value and " " not in value) or bool(name & _IDENTIFIER_NAMES)
        if parts and parts <= self._own | _PLACEHOLDER_WORDS and (identifier or parts & self._own - FILLER):
            return Origin.GIVEN if written and not identifier and len(parts) > 2 else Origin.MISSING
        if parts <= self._facts and (written or "@" not in value):
            return Origin.GIVEN
        if name & _PROSE_NAMES or (len(words(value)) >= _PROSE_WORDS and not identifier):
            return Origin.COMPOSED if self._spare_words() or stems(value) & self._said else self._if_reused(parts)
        if identifier and re.search(r"[\d@/]", value):
            spelled = value.isdigit() and len(value) < 3 and _NUMBER_WORD.search(self._request)
            squeezed = "".join(words(value)).casefold() in "".join(words(self._request)).casefold()
            return Origin.DERIVED if spelled or squeezed else Origin.MISSING
        if numbers := _numbers(value):
            return max(Origin.DERIVED, min(map(self._number, numbers)))
        return self._name(value, parts)

    def _name(self, value: str, parts: set[str]) -> Origin:
        if parts <= self._facts | self._said or parts & stems(self._request) - self._own:
            return Origin.DERIVED
        if wording.NOT_LATIN.search(self._request):
            return Origin.TRANSLATED
        spare = self._spare_words()
        if value.istitle():  # A proper name comes from another one, or from a word that is spelled like it.
            named = set(re.findall(r"(?<=[\w,] )[^\W\d_]+", self._request))
            spare = [w for w in spare if (w in named and w[0].isupper()) or w[0].upper() == value[0]]
            spare = [word for word in spare if not wording.TIME.fullmatch(word)]
        if not spare:
            return Origin.MISSING
        return Origin.DERIVED if value.istitle() or value.isupper() else Origin.GUESSED

    def _if_reused(self, parts: set[str]) -> Origin:
        return Origin.COMPOSED if parts & self._facts - self._own else Origin.MISSING

    def _spare_words(self) -> list[str]:
        """Words of the request that neither name the tool nor went into a value as they are."""
        taken = self._own | stems(self._used)
        return [word for word in words(self._request) if not stems(word) <= taken and not word.isdigit()]
