"""What a turn may spend, in tokens and in rounds."""

from turnkeeper.errors import InvalidInput, Stop
from turnkeeper.results import Usage
from turnkeeper.runtime.run import Run
from turnkeeper.sessions.views import usage_of
from turnkeeper.storage.entries import Entry
from turnkeeper.storage.origins import loaded_through

_OVER_BUDGET = "I stopped before finishing, because this turn reached its limit of {:,} tokens."


def usage_so_far(run: Run) -> Usage:
    """From the journal, so that it holds through an approval or a restart."""
    return usage_of(run.journal.turns(run.turn, run.turn))


def admit_request(run: Run, purpose: str) -> None:
    """Raises Stop if the request is not to be made."""
    # A summary follows the reply, and without it every later turn would cost more.
    limit = None if purpose == "summary" else run.settings.max_turn_tokens
    if limit is None and "on_request" not in run.setup.hooks:
        return
    usage = usage_so_far(run)
    run.hooks.request(usage)
    if limit is not None and usage.input_tokens + usage.output_tokens >= limit:
        raise Stop(_OVER_BUDGET.format(limit))


def checked_rounds(rounds: object) -> int:
    """0 if none was given."""
    if rounds is None:
        return 0
    if isinstance(rounds, bool) or not isinstance(rounds, int) or not 0 < rounds < 2**30:
        raise InvalidInput(f"max_rounds is {rounds!r}. Give a whole number from 1.")
    return rounds


def own_rounds(run: Run, window: list[Entry]) -> int:
    """The limit that this call gives, else the one that the turn was sent with, else 0. A file gives none."""
    if run.max_rounds:
        return checked_rounds(run.max_rounds)
    message = next((entry for entry in reversed(window) if entry.kind == "user"), None)
    if message is None or "max_rounds" not in message.data:
        return 0
    return int(message.data["max_rounds"]) if message.seq > loaded_through(run.journal.db, run.journal.session.n) else 0
