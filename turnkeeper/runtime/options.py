"""A turn ends with the options that it was sent with, however long it is paused and whoever resumes it.

Its user message keeps those that can be stored. The others have to be passed again.
"""

from typing import Any

from turnkeeper.errors import InvalidInput
from turnkeeper.runtime.budget import checked_rounds
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.state import awaits_reply
from turnkeeper.storage.entries import drop_empty
from turnkeeper.storage.journal import text_key


def options_to_keep(run: Run) -> tuple[dict[str, Any], list[str]]:
    """Data for the message that opens a turn, and the texts to store with it. True stands for an object."""
    model, prompt = run.given("model"), run.given("system_prompt")
    texts = [prompt] if prompt and isinstance(prompt, str) else []
    options = {
        "model": model if isinstance(model, str) else bool(model),
        "system_prompt": text_key(texts[0]) if texts else bool(prompt),
        "output": bool(run.caller.output),
    }
    rounds = checked_rounds(run.given("max_rounds") or None)
    return {"max_rounds": rounds, "deps": run.given("deps") is not None, "options": drop_empty(options)}, texts


def missing_options(run: Run) -> list[str]:
    """Those that the open turn was sent with, that were not stored, and that this run was not given."""
    if not run.sent_with or not awaits_reply(run.state) or run.journal.session.parent:  # Its parent was checked.
        return []
    at_hand = {
        "deps": run.given("deps") is not None,
        "output": bool(run.caller.output),
        "model": bool(run.option("model")),
        "system_prompt": bool(run.option("system_prompt")),
    }
    return [name for name, found in at_hand.items() if name in run.sent_with and not found]


def check_options(run: Run) -> None:
    if missing := " and ".join(missing_options(run)):
        raise InvalidInput(
            f"This turn was sent with its own {missing}, which the session does not keep. "
            f"Pass {missing} again to resume it. Nothing was changed, and any call that waited still waits."
        )
