"""The points of the chart: prompt size and time against turn number."""

from collections.abc import Iterator
from itertools import pairwise
from operator import itemgetter
from typing import TYPE_CHECKING, Any

from turnkeeper.storage.entries import Entry, by_turn

if TYPE_CHECKING:
    from turnkeeper.sessions import Sessions

MAX_POINTS = 200
_TURNS_READ = 200
Point = dict[str, Any]


def turn_stats(sessions: "Sessions", session_id: str, user_id: str) -> list[Point]:
    """Each point has `turn`, `tokens` (its largest prompt) and `seconds` (in models and tools, summed).

    Either is None where nothing was measured, as in a loaded history.
    A long session is thinned to MAX_POINTS, which keep the slowest and the largest turn of each stretch.
    """
    # `Sessions.trace` would rebuild every prompt, which the chart does not need.
    journal = sessions._store.journal(session_id, user_id)
    points = [
        _point(entries[0].turn, entries)
        for first in range(1, journal.session.turns + 1, _TURNS_READ)
        for entries in by_turn(journal.turns(first, first + _TURNS_READ - 1))
    ]
    return points if len(points) <= MAX_POINTS else [points[0], *_peaks(points[1:-1]), points[-1]]


def _peaks(points: list[Point]) -> Iterator[Point]:
    stretches = MAX_POINTS // 2 - 1
    for start, end in pairwise(len(points) * place // stretches for place in range(stretches + 1)):
        slowest, *others = sorted(points[start:end], key=lambda point: point["seconds"] or 0, reverse=True)
        largest = max(others, key=lambda point: point["tokens"] or 0)
        yield from sorted((slowest, largest), key=itemgetter("turn"))


def _point(number: int, entries: list[Entry]) -> Point:
    prompts = [entry.data["tokens"][0] for entry in entries if entry.kind == "model"]
    seconds = round(sum(entry.data.get("seconds", 0) for entry in entries), 3)
    return {
        "turn": number,
        "tokens": max(prompts, default=0) or None,
        "seconds": seconds if prompts or seconds else None,
    }
