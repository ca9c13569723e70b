"""The one place where tools run."""

import asyncio
import inspect
import math
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, Future, wait
from contextlib import aclosing
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

from langchain_core.messages import ToolMessage
from langchain_core.runnables import ensure_config, patch_config
from langchain_core.runnables.config import get_callback_manager_for_config, set_config_context
from langchain_core.tools import BaseTool, ToolException
from langgraph.errors import GraphBubbleUp
from pydantic import ValidationError

from turnkeeper.calls.context import ToolContext
from turnkeeper.calls.hooks import HookRunner, rejected
from turnkeeper.calls.langchain_tool import unpacked
from turnkeeper.calls.progress import with_progress
from turnkeeper.calls.result_text import MAX_ITEMS, ResultImages, as_artifact, as_data, as_text
from turnkeeper.calls.tool import Tool
from turnkeeper.common.environment import redact
from turnkeeper.common.file import File
from turnkeeper.common.spans import span
from turnkeeper.common.text import one_line, to_json
from turnkeeper.common.threads import background_loop, spawn
from turnkeeper.common.unobserved import unobserved
from turnkeeper.errors import Cancelled, HookError, OutcomeUnknown, Reject, Stop
from turnkeeper.exchange import ToolCall, ToolSpec
from turnkeeper.files.tool_files import ToolFiles
from turnkeeper.settings import Settings
from turnkeeper.storage.ledger import Ledger, Outcome

_CANCEL_CHECK_SECONDS = 0.1
_NO_OUTCOME = (OutcomeUnknown, Cancelled, CancelledError, asyncio.CancelledError)
_STOPPED = "The tool ended the turn, with the reply that follows."
_ERROR_CHARS = 2000
_ERROR_CHARS_READ = 100_000
"""Far more than is shown, so that no secret is cut before it is hidden."""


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
    state: Mapping[str, Any] = field(default_factory=dict)
    """The graph's, for tools that ask for it."""
    hooks: HookRunner = field(default_factory=HookRunner)

    def run(self, attempts: Sequence[Attempt]) -> None:
        """Run attempts that the ledger shows as started, side by side.

        Each writes its own outcome to the ledger. One that has none on return has an unknown outcome.
        """
        limits = [attempt.tool.policy.get("timeout", self.settings.tool_timeout) for attempt in attempts]
        if len(attempts) > 1:  # A sub-agent keeps its time limit itself, but needs a thread to run beside another.
            limits = [math.inf if each.tool.sub_agent else limit for each, limit in zip(attempts, limits, strict=True)]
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
        with (
            self.ledger.running(call.id, attempt.number),
            span("execute_tool", tool.name, attributes, self.settings) as current,
        ):
            current.content("tool.call.arguments", lambda: call.args)
            failures: list[Exception] = []
            work = partial(self._call, attempt, limit, tasks)
            run = partial(with_progress, call, attempt.context, self.settings.environment, work)
            outcome = self._outcome(attempt, run, failures)
            if outcome is None or outcome.status != "ok":
                current.fail("tool_error" if outcome else "unknown_outcome")
            if outcome is not None:
                current.content("tool.call.result", lambda: outcome.text)
                self.ledger.finish(call.id, attempt.number, outcome, synced=tool.side_effects)
            if failures:
                raise failures[0]

    def _outcome(self, attempt: Attempt, run: Callable[[], Outcome], failures: list[Exception]) -> Outcome | None:
        tool, call, started = attempt.tool, attempt.call, time.perf_counter()
        report = partial(reported, tool.spec, call, environment=self.settings.environment)

        def passed(run: Callable[[], Outcome]) -> Outcome:
            return self.hooks.outcome(tool.name, self._caught(tool, run), failures.append)

        try:
            if "on_result" in self.hooks:  # The callbacks hear of the result only as the hooks leave it.
                outcome = report(lambda: passed(partial(unobserved, run)))
            else:
                outcome = passed(run if isinstance(tool.source, BaseTool) else partial(report, run))
        except GraphBubbleUp:
            self.ledger.pause(call.id, attempt.number)
            raise
        except _NO_OUTCOME:
            return None
        return replace(outcome, seconds=round(time.perf_counter() - started, 3))

    def _caught(self, tool: Tool, run: Callable[[], Outcome]) -> Outcome:
        try:
            return _ungrouped(run)
        except (GraphBubbleUp, *_NO_OUTCOME):
            raise
        except Reject as reject:
            return rejected(reject, self.settings.environment)
        except Stop as stop:
            return Outcome("error", _STOPPED, stop=redact(stop.reply, self.settings.environment))
        except (Exception, SystemExit) as error:
            if tool.sub_agent and isinstance(error, HookError):  # The turn fails, and resumes inside the child.
                raise
            # A hook would not know half of a secret, so it gets the error uncut.
            chars = _ERROR_CHARS_READ if "on_result" in self.hooks else _ERROR_CHARS
            return _explained(tool, error, self.settings.environment, chars)

    def _call(self, attempt: Attempt, limit: float | None, tasks: list[Future[Any]], context: ToolContext) -> Outcome:
        deadline = time.monotonic() + (limit or float("inf"))

        def resolved(value: Any) -> Any:
            if not inspect.isawaitable(value) and not inspect.isasyncgen(value):
                return value
            task = asyncio.run_coroutine_threadsafe(_awaited(value), self.loop or background_loop())
            tasks.append(task)
            self._wait(task, deadline)
            if not task.done():
                task.cancel()
            if isinstance(result := task.result(), SystemExit):
                raise result
            return result

        context = replace(context, _call_id=attempt.call.id, _state=self.state)
        returned = unpacked(resolved(attempt.tool.signature.invoke(attempt.call.args, context)))
        if isinstance(returned.content, Outcome):  # An evaluation replays a saved one.
            return returned.content
        outcome = _checked(attempt.tool, resolved(returned.content), context.files)
        return replace(outcome, artifact=as_artifact(returned.artifact))


def _ungrouped(run: Callable[[], Outcome]) -> Outcome:
    """A task group wraps whatever its tasks raise. An error with a meaning of its own is taken out of the group."""
    try:
        return run()
    except BaseExceptionGroup as group:
        for kinds in (_NO_OUTCOME, GraphBubbleUp, Stop, Reject):
            for error in (each for each in _leaves(group) if isinstance(each, kinds)):
                raise error from group
        raise


def _leaves(error: BaseException) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        yield from (leaf for inner in error.exceptions for leaf in _leaves(inner))
    else:
        yield error


async def _awaited(value: Any) -> Any:
    """Gives an async generator's items as a generator's. Returns a SystemExit, which if raised would end the loop."""
    try:
        if not inspect.isasyncgen(value):
            return await value
        items = []
        async with aclosing(value):
            async for item in value:
                items.append(item)
                if len(items) > MAX_ITEMS:
                    break
        return iter(items)
    except SystemExit as error:
        return error


def _checked(tool: Tool, value: Any, files: ToolFiles) -> Outcome:
    found = ResultImages()
    data = as_data(value, lambda each: files.add(each) if isinstance(each, File) else found.take(each))
    text = as_text(data)
    # A database's row is no dict, but the model gets one. What a generator gave is spent, and goes unchecked.
    if not isinstance(value, Iterator) and (fault := _type_fault(tool, value)) and _type_fault(tool, data):
        return Outcome(
            "error",
            f"Error: {tool.name} ran, but its result is not of the type that it declares "
            f"({fault}). Do not rely on it, and do not call it again for this. It was: {text}",
        )
    images = tuple(file.image for file in found.files)
    return Outcome("ok", text, images=images, files=tuple(found.files), changes=tuple(files.changes))


def _type_fault(tool: Tool, value: Any) -> str:
    # A lax check would pass "12" as a number; a strict one would refuse a dict in place of a model.
    strict = isinstance(value, str | bytes | bool | int | float)
    try:
        if tool.signature.returns is not None:
            tool.signature.returns.validate_python((value,), strict=strict)
    except ValidationError as error:
        return error.errors()[0]["msg"]
    return ""


def _explained(tool: Tool, error: BaseException, environment: Mapping[str, str], chars: int) -> Outcome:
    errors = list(_leaves(error))
    said = "; ".join(f"{type(each).__name__}: {each}" for each in errors)
    cause = one_line(redact(said[:_ERROR_CHARS_READ], environment), chars)
    # HTTP clients and SDKs have timeout classes of their own, which share no base.
    if tool.side_effects and any("Timeout" in kind.__name__ for each in errors for kind in type(each).__mro__):
        return Outcome(
            "unknown",
            f"{tool.name} timed out ({cause}). It may still have taken effect: tell the user, and do not repeat it.",
        )
    return Outcome(
        "error",
        f"Error: {tool.name} raised {cause}\n"
        "If other arguments would put this right, call it again with them. Otherwise tell the user what went wrong.",
    )


def reported(spec: ToolSpec, call: ToolCall, run: Callable[[], Outcome], environment: Mapping[str, str]) -> Outcome:
    """Models and chains that the tool calls are reported as its children."""
    config = ensure_config()
    described = {"name": spec.name, "description": spec.description}
    manager = get_callback_manager_for_config(config).on_tool_start(
        described, to_json(call.args), name=spec.name, inputs=call.args, tool_call_id=call.id
    )
    try:
        with set_config_context(patch_config(config, callbacks=manager.get_child())) as context:
            outcome = context.run(run)
    except BaseException as error:
        shown = redact(str(error), environment)
        manager.on_tool_error(error if shown == str(error) else ToolException(shown), tool_call_id=call.id)
        raise
    status = "success" if outcome.status == "ok" else "error"
    message = ToolMessage(outcome.text, name=spec.name, tool_call_id=call.id, artifact=outcome.artifact, status=status)
    manager.on_tool_end(message, name=spec.name)
    return outcome
