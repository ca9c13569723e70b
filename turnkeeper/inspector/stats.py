"""The points of the chart: prompt size and time against turn number."""

from typing import TYPE_CHECKING, Any

from turnkeeper.storage.entries import Entry

if TYPE_CHECKING:
    from turnkeeper.sessions import Sessions

MAX_POINTS = 200


def turn_stats(sessions: "Sessions", session_id: str, user_id: str) -> list[dict[str, Any]]:
    """Each point has `turn`, `tokens` (its largest prompt) and `seconds` (in models and tools, summed).

    A long session is sampled evenly, first and last turn included, and only the sampled turns are read.
    """
    # `Sessions.trace` would rebuild every prompt, which the chart does not need.
    journal = sessions._store.journal(session_id, user_id)
    return [_point(number, journal.turns(number, number)) for number in _sample(journal.session.turns)]


def _sample(turns: int) -> list[int]:
    count = min(turns, MAX_POINTS)
    return [1 + place * (turns - 1) // max(count - 1, 1) for place in range(count)]


def _point(number: int, entries: list[Entry]) -> dict[str, Any]:
    return {
        "turn": number,
        "tokens": max((entry.data["tokens"][0] for entry in entries if entry.kind == "model"), default=0),
        "seconds": round(sum(entry.data.get("seconds", 0) for entry in entries), 3),
    }
