"""Which model takes a round, and whether in small steps."""

from collections.abc import Callable
from itertools import islice

from turnkeeper.errors import ModelUnavailable
from turnkeeper.files.documents import EDIT_TOOL
from turnkeeper.models.base import Traits, is_guided
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.state import Update


def needs_guidance(run: Run, traits: Traits | None = None) -> bool:
    return is_guided(run.settings, traits or run.traits)


def needs_help_to_edit(run: Run) -> bool:
    """A local model of any size drops rows when it retypes a table, and does so rather than call the edit tool."""
    is_local = run.settings.guidance == "auto" and run.traits.guidance != "never"
    return (is_local or needs_guidance(run)) and any(tool.name == EDIT_TOOL for tool in run.file_tools)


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
