"""Showing a model as much of a file as there is room for: all of it, a range of lines, or the lines that match."""

import re
from collections.abc import Iterable, Sequence

from turnkeeper.common.file import File
from turnkeeper.common.text import to_json

READ_TOOL = "read_session_file"
_LONGEST_LINE = 2000
_CHARS_READ_FOR_A_START = 200_000
# The end of a record in JSON, or failing that of a sentence or a word.
_PIECE = re.compile(
    rf".{{1,{_LONGEST_LINE}}}?[}}\]],|.{{1,{_LONGEST_LINE}}}(?:\Z|[.。!?]\s*|\s)|.{{1,{_LONGEST_LINE}}}", re.S
)


def lines_of(text: str) -> list[str]:
    """A very long line counts as several, so that any part of it can be asked for: in JSON, a record each."""
    lines = text.splitlines()
    if all(len(line) <= _LONGEST_LINE for line in lines):
        return lines
    return [piece for line in lines for piece in (_PIECE.findall(line) if len(line) > _LONGEST_LINE else [line])]


def how_to_read(name: str) -> str:
    return f"call {READ_TOOL} with name={to_json(name)}, and with search (words to find) or start (a line number)"


def preview(file: File, chars: int) -> str:
    """The file for a prompt: whole if it is within `chars`, else its first lines and the way to the rest."""
    opening = f"<file name={to_json(file.name)} version={file.version}>"
    if not file.text:
        return f"{opening}[{len(file.data):,} bytes of {file.media_type}, which cannot be shown.]</file>"
    body = file.text.strip("\r\n")
    if len(body) > chars:
        shown = _within(lines_of(body[: min(chars + _LONGEST_LINE, _CHARS_READ_FOR_A_START)]), chars)
        cut = f"[Only {len(shown)} lines are shown, of a file of {len(body):,} characters. For more, "
        body = "\n".join([*shown, f"{cut}{how_to_read(file.name)}.]"])
    return f"{opening}\n{body.replace('</file>', '(/file)')}\n</file>"


def read_lines(file: File, start: int, search: str, chars: int) -> str:
    """Numbered lines from `start` on, within `chars`. With `search`, only those that hold all of its words."""
    lines, words = lines_of(file.text), search.casefold().split()
    if not 1 <= start <= len(lines):
        return f"{file.name} has lines 1 to {len(lines)}." if lines else f"{file.name} holds no text."
    places: Sequence[int] = range(start - 1, len(lines))
    if words:
        places = [place for place in places if all(map(lines[place].casefold().__contains__, words))]
        # Asked for 900, whoever means that row does not want 1900 and 9000 first.
        whole = [re.compile(rf"(?<![a-z\d]){re.escape(word)}(?![a-z\d]|\.\d)", re.I) for word in words]
        places = [place for place in places if all(each.search(lines[place]) for each in whole)] or places
        if not places:
            return f"No line of {file.name} holds all of those words. Search for fewer or others."
    shown = _within((f"{place + 1}: {lines[place]}" for place in places), chars) or [
        f"{places[0] + 1}: {lines[places[0]]}"
    ]
    counted = f", of which {len(places):,} match" if words else ""
    first = [f"Its first line is: {lines[0][: chars // 8]}"] if places[0] else []
    more = [f"[For more, call again with start={places[len(shown)] + 1}.]"] if len(shown) < len(places) else []
    return "\n".join(
        [f"{file.name}, version {file.version}, has {len(lines):,} lines{counted}.", *first, *shown, *more]
    )


def _within(lines: Iterable[str], chars: int) -> list[str]:
    kept = []
    for line in lines:
        if (chars := chars - len(line) - 1) < 0:
            break
        kept.append(line)
    return kept
