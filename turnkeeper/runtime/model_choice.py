"""Which model takes a round, and whether in small steps."""

from collections.abc import Callable
from itertools import islice

from turnkeeper.errors import ModelUnavailable
from turnkeeper.models.base import Traits
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.state import Update


def needs_guidance(run: Run, traits: Traits | None = None) -> bool:
    if run.settings.guidance != "auto":
        return run.settings.guidance == "on"
    return (traits or run.traits).guidance == "always"


def with_fallback(run: Run, step: Callable[[Run], Update]) -> Update:
    """Take a step, again with the next model for as long as one is unavailable."""
    try:
        return step(run)
    except ModelUnavailable as error:
        if not any(islice(run.models(), run.progress.fallback + 1, None)):
            raise
        cause = str(error)
    run.draft.withdraw()
    moved = run.update(fallback=run.progress.fallback + 1)
    following = run.after(moved)
    run.note(f"Falling back from {run.model.name} to {following.model.name}: {cause}")
    return moved | with_fallback(following, step)
