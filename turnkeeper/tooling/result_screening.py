"""Putting a tool's outcome to the hooks, before the ledger, a callback or a span has it."""

from collections.abc import Callable
from dataclasses import replace

from turnkeeper.errors import Cancelled, HookError, Stop
from turnkeeper.storage.ledger import Outcome, Progress
from turnkeeper.tooling.hook_chain import HookChain
from turnkeeper.tooling.planning import MAY_HAVE_RUN
from turnkeeper.tooling.result_images import label

_RAN = "The tool ran, but the application withheld its result. Do not repeat the call."
_NOT_RUN = "Not run: the application stopped the turn."
_STOPPED = "The tool ended the turn, with the reply that follows."


def screened(hooks: HookChain, name: str, outcome: Outcome, on_failure: Callable[[Exception], None]) -> Outcome:
    """The outcome to record. There is one even if a hook fails, because a call that ran must not run again."""
    try:
        if outcome.stop:
            return replace(outcome, stop=hooks.reply(outcome.stop))
        text = hooks.result(name, outcome.text)
    except Stop as stop:
        return Outcome(outcome.status, _RAN, stop=stop.reply)
    except (HookError, Cancelled) as failure:
        on_failure(failure)
        return Outcome(outcome.status, _RAN)
    if text == outcome.text:
        return outcome
    # An artifact is the same result in another form, which the hook has not seen. An image goes with its label.
    files = tuple(file for number, file in enumerate(outcome.files, 1) if label(number) in text)
    return replace(outcome, text=text, artifact=None, images=tuple(file.image for file in files), files=files)


def left_by_stop(progress: Progress) -> Outcome:
    """The result of a call that was still open when its turn was stopped."""
    return progress.outcome or (MAY_HAVE_RUN if progress.attempts else Outcome("rejected", _NOT_RUN))


def stopped_by_tool(reply: str) -> Outcome:
    return Outcome("error", _STOPPED, stop=reply)
