"""The one place where tools run."""

import asyncio
import inspect
import time
from collections.abc import Awaitable, Callable, Sequence
from concurrent.futures import CancelledError, Future, wait
from dataclasses import dataclass
from functools import partial
from typing import Any

from langgraph.errors import GraphBubbleUp
from pydantic import ValidationError
from pydantic_core import to_jsonable_python

from turnkeeper.common.environment import redact
from turnkeeper.common.spans import span
from turnkeeper.common.text import one_line, to_json
from turnkeeper.common.threads import background_loop, spawn
from turnkeeper.errors import Cancelled, OutcomeUnknown
from turnkeeper.exchange import ToolCall
from turnkeeper.results import CallStatus
from turnkeeper.settings import Settings
from turnkeeper.storage.ledger import Ledger, Outcome
from turnkeeper.tooling.context import ToolContext
from turnkeeper.tooling.tool import Tool

_CANCEL_CHECK_SECONDS = 0.1


@dataclass(frozen=True)
class Attempt:
    tool: Tool
    call: ToolCall
    number: int
    context: ToolContext


@dataclass(frozen=True)
class Executor:
    ledger: Ledger
    settings: Settings
    loop: asyncio.AbstractEventLoop | None
    """Where async tools run. None: the background loop."""
    check_cancelled: Callable[[], None]

    def run(self, attempts: Sequence[Attempt]) -> None:
        """Run attempts that the ledger shows as started, side by side.

        Each writes its own outcome to the ledger. One that has none on return has an unknown outcome.
        """
        limits = [attempt.tool.policy.get("timeout", self.settings.tool_timeout) for attempt in attempts]
        tasks: list[list[Future[Any]]] = [[] for _ in attempts]
        started = time.monotonic()
        try:
            threads = {
                place: spawn(partial(self._attempt, attempts[place], limit, tasks[place]))
                for place, limit in enumerate(limits)
                if limit is not None
            }
            for place, limit in enumerate(limits):
                if limit is None:
                    self._attempt(attempts[place], None, tasks[place])
            for place, thread in threads.items():
                self._wait(thread, started + (limits[place] or 0))
        finally:
            for task in (task for own in tasks for task in own):
                task.cancel()
        for thread in threads.values():
            if thread.done():
                thread.result()

    def _wait(self, future: Future[Any], deadline: float) -> None:
        while not future.done() and (left := deadline - time.monotonic()) > 0:
            wait([future], min(left, _CANCEL_CHECK_SECONDS))
            self.check_cancelled()

    def _attempt(self, attempt: Attempt, limit: float | None, tasks: list[Future[Any]]) -> None:
        tool, call = attempt.tool, attempt.call
        attributes = {"tool.name": tool.name, "tool.call.id": call.id, "tool.type": "function"}
        with span("execute_tool", tool.name, attributes, self.settings) as current:
            current.content("tool.call.arguments", lambda: call.args)
            outcome = self._outcome(attempt, limit, tasks)
            if outcome is None or outcome.status != "ok":
                current.fail("tool_error" if outcome else "unknown_outcome")
            if outcome is not None:
                current.content("tool.call.result", lambda: outcome.text)
                self.ledger.finish(call.id, attempt.number, outcome, synced=tool.side_effects)

    def _outcome(self, attempt: Attempt, limit: float | None, tasks: list[Future[Any]]) -> Outcome | None:
        tool, call, started = attempt.tool, attempt.call, time.perf_counter()
        try:
            value = tool.signature.invoke(call.args, attempt.context)
            if inspect.isawaitable(value):
                task = asyncio.run_coroutine_threadsafe(_awaited(value), self.loop or background_loop())
                tasks.append(task)
                self._wait(task, time.monotonic() + (limit or float("inf")))
                if not task.done():
                    task.cancel()
                value = task.result()
            status, text = _checked(tool, value)
        except GraphBubbleUp:
            self.ledger.pause(call.id, attempt.number)
            raise
        except (OutcomeUnknown, Cancelled, CancelledError):
            return None
        except Exception as error:
            status, text = _explained(tool, error)
            text = redact(text, self.settings.environment)
        return Outcome(status, text, round(time.perf_counter() - started, 3))


async def _awaited(value: Awaitable[Any]) -> Any:
    return await value


def _checked(tool: Tool, value: Any) -> tuple[CallStatus, str]:
    text = _as_text(value)
    try:
        if tool.signature.returns is not None:
            tool.signature.returns.validate_python((value,), strict=_has_plain_type(value))
    except ValidationError as error:
        return "error", (
            f"Error: {tool.name} ran, but its result is not of the type that it declares "
            f"({error.errors()[0]['msg']}). Do not rely on it, and do not call it again for this. It was: {text}"
        )
    return "ok", text


def _has_plain_type(value: Any) -> bool:
    """A lax check would pass "12" as a number; a strict one would refuse a dict in place of a model."""
    return isinstance(value, str | bytes | bool | int | float)


def _as_text(value: Any) -> str:
    if value is None:
        return "Done."
    if isinstance(value, str):
        return value or "(no text)"
    try:
        return to_json(to_jsonable_python(value, fallback=str))
    except ValueError:  # The tool has run, so its result is kept in some form.
        return repr(value)


def _explained(tool: Tool, error: Exception) -> tuple[CallStatus, str]:
    cause = one_line(f"{type(error).__name__}: {error}", 2000)
    if tool.side_effects and "Timeout" in type(error).__name__:
        return "unknown", (
            f"{tool.name} timed out ({cause}). It may still have taken effect: tell the user, and do not repeat it."
        )
    return "error", (
        f"Error: {tool.name} raised {cause}\n"
        "If other arguments would put this right, call it again with them. Otherwise tell the user what went wrong."
    )
