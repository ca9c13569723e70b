"""Getting the model ready in the background, and saying how far that is."""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from turnkeeper.cli.printing import line

if TYPE_CHECKING:
    from turnkeeper.agent import Agent

_STDERR = 2


def is_embedded(agent: "Agent", model: str | None) -> bool:
    """Whether the model runs in this process."""
    return (model or agent.model_name).partition("/")[0] == "local"


class WarmUp:
    def __init__(self) -> None:
        self._thread: threading.Thread | None = None
        self._stage = ""
        self._started = 0.0

    def start(self, agent: "Agent", model: str | None) -> None:
        unmute = _mute_native_stderr() if is_embedded(agent, model) and sys.stderr.isatty() else None

        def report(stage: str) -> None:
            if self._thread is thread:  # Otherwise the model has been changed since.
                self._stage = stage

        def work() -> None:
            with suppress(Exception):  # The turn meets the same fault, reports it and keeps the message.
                agent.warm_up(model, on_stage=report)
            if unmute:
                unmute()

        thread = self._thread = threading.Thread(target=work, daemon=True)
        self._stage, self._started = "Preparing the model", time.monotonic()
        thread.start()

    def wait(self, seconds: float) -> bool:
        """Whether it has ended."""
        if self._thread:
            self._thread.join(seconds)
        return not (self._thread and self._thread.is_alive())

    def status(self) -> str:
        """Empty once it has ended."""
        return "" if self.wait(0) else f"{line(self._stage, 200)} · {time.monotonic() - self._started:.0f}s"


def _mute_native_stderr() -> Callable[[], object]:
    """Native code writes past `sys.stderr`, so an engine's progress bars would run through the line being typed.

    Returns what undoes it. Python keeps its own copy of the stream for good, since log handlers hold on to it.
    """
    if sys.stderr.fileno() == _STDERR:
        sys.stderr = os.fdopen(os.dup(_STDERR), "w", 1, sys.stderr.encoding, sys.stderr.errors)
    with Path(os.devnull).open("wb") as nowhere:
        os.dup2(nowhere.fileno(), _STDERR)
    return partial(os.dup2, sys.stderr.fileno(), _STDERR)
