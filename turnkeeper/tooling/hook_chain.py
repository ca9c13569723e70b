"""Running an agent's hooks in order, each on what the one before it returned."""

import asyncio
import inspect
import traceback
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import wait
from copy import deepcopy
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from turnkeeper.common.text import one_line, storable
from turnkeeper.common.threads import background_loop
from turnkeeper.errors import Cancelled, ConfigError, HookError, Stop
from turnkeeper.hooks import Hooks
from turnkeeper.results import Usage
from turnkeeper.tooling.context import ToolContext

WITHHELD = "[Withheld by the application.]"
"""Stands in the history for a text that a hook stopped at, or left empty."""
_POINTS = [name for name in vars(Hooks) if name.startswith("on_")]
_CANCEL_CHECK_SECONDS = 0.1

Overrides = Mapping[str, Sequence[Hooks]]
"""For each method that any hook overrides, the hooks that do."""


def overrides(hooks: Iterable[Hooks]) -> Overrides:
    if not isinstance(hooks, Iterable):
        raise ConfigError("hooks is not a list. Pass hooks=[YourHooks()].")
    found: dict[str, list[Hooks]] = {}
    for hook in hooks:
        if not isinstance(hook, Hooks):
            raise ConfigError(f"{one_line(repr(hook), 60)} is not an instance of Hooks. Pass hooks=[YourHooks()].")
        for point in _overridden(hook):
            found.setdefault(point, []).append(hook)
    return found


def _overridden(hook: Hooks) -> Iterable[str]:
    """A guard that would silently never run, or fail in every turn, is refused at the start."""
    for name in dir(hook):
        method = getattr(hook, name) if name.startswith("on_") else None
        if not callable(method) or getattr(method, "__func__", None) is getattr(Hooks, name, Hooks):
            continue
        label = f"{type(hook).__name__}.{name}"
        if name not in _POINTS:
            raise ConfigError(f"{label} would never be called. The hooks are: {', '.join(_POINTS)}.")
        given = list(inspect.signature(getattr(Hooks, name)).parameters)
        try:
            inspect.signature(method).bind(*given[1:])
        except TypeError:
            raise ConfigError(f"{label} has the wrong parameters. Give it ({', '.join(given)}).") from None
        yield name


@dataclass(frozen=True)
class HookChain:
    """The hooks, for one user and session. Each method raises what ends the turn: `Stop` or `HookError`."""

    overrides: Overrides = field(default_factory=dict)
    context: ToolContext = field(default_factory=ToolContext)
    loop: asyncio.AbstractEventLoop | None = None
    """Where async hooks run. None: the background loop."""
    check_cancelled: Callable[[], None] = lambda: None
    on_stop: Callable[[Hooks], None] = lambda hook: None
    """Told which hook raised `Stop`."""

    def __contains__(self, point: str) -> bool:
        return point in self.overrides

    def message(self, text: str) -> str:
        return self._text("on_message", text)

    def request(self, usage: Usage) -> None:
        for hook in self.overrides.get("on_request", ()):
            self._run(hook, "on_request", object, usage)

    def call(self, name: str, args: dict[str, Any]) -> dict[str, Any]:
        args = deepcopy(args)
        for hook in self.overrides.get("on_call", ()):
            args = self._run(hook, "on_call", dict, name, args)
        return args

    def result(self, name: str, text: str) -> str:
        return self._text("on_result", text, name)

    def reply(self, text: str) -> str:
        return self._text("on_reply", text)

    def past(self, kind: str, text: str, tool: str = "") -> str:
        """A message of a history that comes from outside. There is no turn for a `Stop` to end."""
        try:
            if kind == "tool":
                return self.result(tool, text)
            return self.reply(text) if kind == "assistant" else self.message(text)
        except Stop:
            return WITHHELD

    def _text(self, point: str, text: str, *before: str) -> str:
        if point not in self or not text.strip():
            return text
        for hook in self.overrides[point]:
            text = self._run(hook, point, str, *before, text)
        return storable(text) if text.strip() else WITHHELD  # Providers refuse an empty message.

    def _run(self, hook: Hooks, point: str, kind: type, *values: Any) -> Any:
        label = f"The hook {type(hook).__name__}.{point}"
        try:
            returned = getattr(hook, point)(*values, self.context)
            returned = self._awaited(returned) if inspect.isawaitable(returned) else returned
        except Stop:
            self.on_stop(hook)
            raise
        except Cancelled:
            raise
        except (Exception, SystemExit) as error:
            # Its own words may quote what it was to take out, and LangGraph stores a failed step's error.
            raised = f"{type(error).__name__}{_place(error, getattr(hook, point))}"
            raise HookError(f"{label} raised {raised}, so nothing was let through. Fix the hook.") from error
        if returned is not None and not isinstance(returned, kind):
            raise HookError(f"{label} returned a {type(returned).__name__}. Return a {kind.__name__}, or None.")
        return values[-1] if returned is None else returned

    def _awaited(self, value: Awaitable[Any]) -> Any:
        async def result() -> Any:
            return await value

        task = asyncio.run_coroutine_threadsafe(result(), self.loop or background_loop())
        try:
            while not wait([task], _CANCEL_CHECK_SECONDS).done and not task.cancelled():
                self.check_cancelled()
            return task.result()
        finally:
            task.cancel()


def _place(error: BaseException, method: Callable[..., Any]) -> str:
    """The last line in the hook's own file that the error passed."""
    file = getattr(getattr(inspect.unwrap(method), "__code__", None), "co_filename", "")
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    return f" at {Path(file).name}:{lines[-1]}" if lines else ""
