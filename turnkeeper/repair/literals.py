"""Read JSON and Python literals in one forward pass. Nothing is evaluated, and nothing is completed.

`json` and `ast` do not serve inside prose: each failure costs them the length of the whole text.
"""

import json
import math
import re
from contextlib import suppress
from typing import Any

from turnkeeper.repair.reading import encodable

MAX_DEPTH = 32
CUT_OFF = "the text was cut off before its end"
MALFORMED = "the text is not valid JSON"
TOO_DEEP = f"values are nested more than {MAX_DEPTH} deep"
REPEATED = "a name is given twice with different values"
BACKSLASHES = "each backslash that is meant as one must be doubled"
NOT_FINITE = "a number is not finite or is too long"

_GAP = re.compile(r"(?:\s++|(?://|#)[^\n]*+)*+")
_NUMBER = re.compile(r"[-+]?(?:(?:0|[1-9][0-9]*+)(?:\.[0-9]*+)?|\.[0-9]++)(?:[eE][-+]?[0-9]++)?")
_WORD = re.compile(r"[^\W\d][\w-]*+")
_KEYWORD = re.compile(r"([^\W\d]\w*+)\s*+[=:]")
_STRING = re.compile(
    r'''"""((?:[^"\\]++|\\.|"(?!""))*+)"""|\'\'\'((?:[^'\\]++|\\.|'(?!''))*+)\'\'\''''
    r"""|(?!\"\"\"|''')(?:"((?:[^"\\]++|\\.)*+)"|'((?:[^'\\]++|\\.)*+)'|“([^”]*+)”)"""
    r'|<escape>(.*?)<escape>|<\|"\|>(.*?)<\|"\|>',
    re.S,
)
QUOTES = ('"', "'", "“", "<escape>", '<|"|>')
_GEMMA_GROUPS = (6, 7)
_CONSTANTS = {"true": True, "false": False, "null": None, "none": None}
_WRAPPING = re.compile(r"\s*+(?:```\w*+)?")
_ANOTHER_OBJECT = re.compile(r"[\s,]*+(?=\{)")
_LEFTOVER = re.compile(r"(?:[\s`;}]|</?[\w|｜▁]++>)*+")


class Unreadable(ValueError):
    def __init__(self, problem: str, at: int = 0) -> None:
        super().__init__(problem)
        self.problem = problem
        self.at = at


class Written(float):
    """A number that keeps its digits, so that 1.10 can become the string "1.10"."""

    digits: str

    def __new__(cls, digits: str) -> "Written":
        number = super().__new__(cls, digits)
        number.digits = digits
        return number


def parse(text: str) -> tuple[Any, bool]:
    """The one value that the text holds, and whether it was strict JSON."""
    if not _UNESCAPED_DRIVE.search(text):
        with suppress(ValueError, RecursionError):
            return json.loads(text, parse_float=Written, object_pairs_hook=unique), True
    value, end = read_value(text, skip(_WRAPPING, text, 0))
    # A server that streams the arguments may send them again whole, or start with an empty object.
    while isinstance(value, dict) and (again := _ANOTHER_OBJECT.match(text, end)):
        other, end = read_value(text, again.end())
        if value and other and other != value:
            raise Unreadable("one JSON object is needed", end)
        value = value or other
    if skip(_LEFTOVER, text, end) < len(text):
        raise Unreadable(MALFORMED, end)
    return value, False


def plain(value: Any, depth: int = 0) -> Any:
    """A copy made only of what JSON and UTF-8 can hold."""
    if isinstance(value, str):
        if encodable(value) != value:
            raise Unreadable("a string holds half of a surrogate pair")
        return value
    if isinstance(value, dict | list | tuple):
        if depth >= MAX_DEPTH:
            raise Unreadable(TOO_DEEP)
        if isinstance(value, dict):
            return {plain(str(key)): plain(item, depth + 1) for key, item in value.items()}
        return [plain(item, depth + 1) for item in value]
    if isinstance(value, float):
        if not math.isfinite(value):
            raise Unreadable(NOT_FINITE)
        return float(value)
    if isinstance(value, int) and value.bit_length() > 1000:
        raise Unreadable(NOT_FINITE)
    if value is None or isinstance(value, int):
        return value
    raise Unreadable(f"a value of type {type(value).__name__} is not JSON")


def skip(pattern: re.Pattern[str], text: str, at: int) -> int:
    match = pattern.match(text, at)
    return match.end() if match else at


def read_value(text: str, at: int, depth: int = 0) -> tuple[Any, int]:
    """The value that starts here, and where it ends."""
    at = skip(_GAP, text, at)
    if text.startswith(("{", "[", "("), at):
        # A call's own wrapping takes a few levels; `plain` holds arguments to the exact limit.
        if depth > MAX_DEPTH + 4:
            raise Unreadable(TOO_DEEP, at)
        return (_object if text[at] == "{" else _array)(text, at, depth + 1)
    if text.startswith(QUOTES, at):
        return _string(text, at)
    if number := _NUMBER.match(text, at):
        if len(number[0]) > 300:
            raise Unreadable(NOT_FINITE, number.end())
        return int(number[0]) if number[0].lstrip("+-").isdigit() else Written(number[0]), number.end()
    word = _WORD.match(text, at)
    if word and word[0].lower() in _CONSTANTS:
        return _CONSTANTS[word[0].lower()], word.end()
    raise _stuck(text, word.end() if word else at)


def read_parameters(text: str, at: int) -> tuple[tuple[Any, ...], dict[str, Any], int]:
    """The positional and named values of a Python-style call, from just after its opening bracket."""
    positional: list[Any] = []
    pairs: list[tuple[str, Any]] = []
    at = skip(_GAP, text, at)
    while not text.startswith(")", at):
        if keyword := _KEYWORD.match(text, at):
            value, at = read_value(text, keyword.end(), 1)
            pairs.append((keyword[1], value))
        elif pairs:
            raise _stuck(text, skip(_WORD, text, at))
        else:
            value, at = read_value(text, at + 2 * text.startswith("**{", at), 1)
            positional.append(value)
        at = _next_item(text, at, ")")
    return tuple(positional), unique(pairs, at), at + 1


def _object(text: str, at: int, depth: int) -> tuple[dict[str, Any], int]:
    pairs = []
    at = skip(_GAP, text, at + 1)
    while not text.startswith("}", at):
        if word := _WORD.match(text, at):
            key, at = word[0], word.end()
        elif text.startswith(QUOTES, at):
            key, at = _string(text, at)
        else:
            raise _stuck(text, at)
        at = skip(_GAP, text, at)
        if not text.startswith((":", "："), at):
            raise _stuck(text, at)
        value, at = read_value(text, at + 1, depth)
        pairs.append((key, value))
        at = _next_item(text, at, "}")
    return unique(pairs, at), at + 1


def _array(text: str, at: int, depth: int) -> tuple[list[Any], int]:
    closer = "]" if text[at] == "[" else ")"
    items = []
    at = skip(_GAP, text, at + 1)
    while not text.startswith(closer, at):
        item, at = read_value(text, at, depth)
        items.append(item)
        at = _next_item(text, at, closer)
    return items, at + 1


def _next_item(text: str, at: int, closer: str) -> int:
    at = skip(_GAP, text, at)
    if text.startswith((",", "，"), at):
        return skip(_GAP, text, at + 1)
    if text.startswith(closer, at):
        return at
    raise _stuck(text, at)


def _string(text: str, at: int) -> tuple[str, int]:
    match = _STRING.match(text, at)
    if not match:
        raise Unreadable(CUT_OFF, len(text))
    body = match[match.lastindex or 0]
    if "\\" in body and match.lastindex not in _GEMMA_GROUPS:
        body = _unescape(body)
    if body is None:
        raise Unreadable(BACKSLASHES, match.end())
    return body, match.end()


def unique(pairs: list[tuple[str, Any]], at: int = 0) -> dict[str, Any]:
    result = dict(pairs)
    if len(result) < len(pairs) and any(result[k] is not v and result[k] != v for k, v in pairs):
        raise Unreadable(REPEATED, at)
    return result


def _stuck(text: str, at: int) -> Unreadable:
    return Unreadable(CUT_OFF if at >= len(text) else MALFORMED, at)


# Backslashes in a quoted string: escapes, or a Windows path that the model did not escape.

_ESCAPE = re.compile(r"\\(u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|x[0-9a-fA-F]{2}|.)", re.S)
_ESCAPES = dict(zip("ntrbf/\\\"'", "\n\t\r\b\f/\\\"'", strict=True))
_CONTROLS = frozenset("ntrbf")
# "C:\new" is valid JSON. So are "A:\nyes", "Q:\nwhy" and "Plan C:\nrest", which mean their line breaks.
_UNESCAPED_DRIVE = re.compile(r"""(?:(?<![^"'])[C-PR-Zc-h]:\\n|(?<![A-Za-z0-9\\])[C-Zc-h]:\\[trbf])[a-z]""")
_PATH = re.compile(r"""(?:[^\\]*?\b[A-Za-z]:|[^\\\s]*+)(?:\\{1,2}+[^\\<>:"|?]++)++\\{0,2}""", re.A)
_NOT_IN_A_PATH = re.compile(r"(?<!\\)\\(?:[nrt](?![a-z0-9._-])|u[0-9a-fA-F]{4})")


def _unescape(body: str) -> str | None:
    """The string that was meant, or None if some backslashes are escapes and others are not."""
    codes = set(_ESCAPE.findall(body))
    stray = any(len(code) == 1 and code not in _ESCAPES for code in codes)
    if (stray or _UNESCAPED_DRIVE.search(body)) and _PATH.fullmatch(body) and not _NOT_IN_A_PATH.search(body):
        return re.sub(r"(?<=[^\\])\\\\", r"\\", body.replace("\\\\\\\\", "\\\\").replace("\\'", "'"))
    if stray and codes & _CONTROLS:
        return None
    return _ESCAPE.sub(_character, body).encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")


def _character(match: re.Match[str]) -> str:
    code = match[1]
    return chr(int(code[1:], 16)) if len(code) > 1 else _ESCAPES.get(code, match[0])
