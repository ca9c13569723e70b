"""`Hooks`, and the one place where they run: in order, each on what the last returned, before anything is stored."""

import asyncio
import inspect
import json
import re
import traceback
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from concurrent.futures import wait
from contextlib import suppress
from copy import deepcopy
from dataclasses import dataclass, field, replace
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias, TypeVar

from langchain_core.messages import BaseMessage, convert_to_messages
from langgraph.types import Command, Overwrite
from pydantic_core import to_jsonable_python

from turnkeeper.calls.context import ToolContext
from turnkeeper.calls.result_text import label
from turnkeeper.calls.tool import Tool
from turnkeeper.common.environment import redact
from turnkeeper.common.file import File
from turnkeeper.common.text import one_line, storable, to_json
from turnkeeper.common.threads import background_loop
from turnkeeper.errors import Cancelled, ConfigError, HookError, Reject, Stop
from turnkeeper.exchange import ToolCall
from turnkeeper.files import incoming
from turnkeeper.files.incoming import from_block, is_file_block, read_files, screened, to_block
from turnkeeper.repair import mend_arguments
from turnkeeper.results import Turn, Usage
from turnkeeper.storage.entries import Entry, shown_text
from turnkeeper.storage.files import Change
from turnkeeper.storage.journal import Journal
from turnkeeper.storage.ledger import Outcome
from turnkeeper.storage.messages import to_new_entry

T = TypeVar("T")
_Returned: TypeAlias = T | Awaitable[T | None] | None


class Hooks:
    """Override any method, sync or async, and pass an instance in `Agent(hooks=[...])`.

    Return the value to go on with, or None to leave it as it is. Raise `Stop` to end the turn.
    Any other exception fails the turn with a `HookError`, and lets nothing through.
    """

    def on_message(self, text: str, ctx: ToolContext) -> _Returned[str]:
        """The user's words, before they are stored or sent."""
        return text

    def on_request(self, usage: Usage, ctx: ToolContext) -> _Returned[None]:
        """Before each model request, with the turn's usage so far."""
        return None

    def on_call(self, name: str, args: dict[str, Any], ctx: ToolContext) -> _Returned[dict[str, Any]]:
        """A valid call, before any approval. What is returned is validated again. `Reject` refuses this call."""
        return args

    def on_result(self, name: str, text: str, ctx: ToolContext) -> _Returned[str]:
        """A tool's result or error, before it is stored or sent."""
        return text

    def on_reply(self, text: str, ctx: ToolContext) -> _Returned[str]:
        """The model's words, before the user sees any of them."""
        return text

    def on_turn(self, turn: Turn, ctx: ToolContext) -> _Returned[None]:
        """After a turn ends or pauses, whoever started it. If this raises, `run_due` calls it again later."""
        return None


WITHHELD = "[Withheld by the application.]"
"""Stands in the history for a text that a hook stopped at, or left empty."""
STOPPED = "the application stopped the turn"
_RAN = "The tool ran, but the application withheld its result. Do not repeat the call."
_JSON_TOKEN = re.compile(r'(?P<string>"(?:[^"\\]++|\\.)*+")(?P<colon>\s*+:)?|-?\d[\d.eE+-]*+')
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
        named = f"{type(hook).__name__}.{name}"
        if name not in _POINTS:
            raise ConfigError(f"{named} would never be called. The hooks are: {', '.join(_POINTS)}.")
        given = list(inspect.signature(getattr(Hooks, name)).parameters)
        try:
            inspect.signature(method).bind(*given[1:])
        except TypeError:
            raise ConfigError(f"{named} has the wrong parameters. Give it ({', '.join(given)}).") from None
        yield name


def rejected(reject: Reject, environment: Mapping[str, str]) -> Outcome:
    reason = redact(storable(reject.reason), environment)
    return Outcome("rejected", f"Not run: the application refused this call. {reason}".strip())


class Screened(NamedTuple):
    call: ToolCall
    """With no arguments, if the hooks did not pass them."""
    outcome: Outcome | None = None
    """Set if the call is not to run."""


@dataclass(frozen=True)
class HookRunner:
    """The hooks, for one user and session. Each method raises what ends the turn: `Stop` or `HookError`."""

    overrides: Overrides = field(default_factory=dict)
    context: ToolContext = field(default_factory=ToolContext)
    loop: asyncio.AbstractEventLoop | None = None
    """Where async hooks run. None: the background loop."""
    check_cancelled: Callable[[], None] = lambda: None
    on_stop: Callable[[Hooks], None] = lambda hook: None
    """Told which hook raised `Stop`."""
    environment: Mapping[str, str] = field(default_factory=dict)
    """Its secrets are kept out of error messages."""

    def __contains__(self, point: str) -> bool:
        return point in self.overrides

    @property
    def screen_replies(self) -> bool:
        """Whether a model's raw reply may hold something that a hook will take out."""
        return "on_reply" in self or "on_call" in self

    def message(self, text: str) -> str:
        return self._text("on_message", text)

    def request(self, usage: Usage) -> None:
        for hook in self.overrides.get("on_request", ()):
            self._run(hook, "on_request", object, usage)

    def turn(self, turn: Turn) -> None:
        for hook in self.overrides.get("on_turn", ()):
            with suppress(Stop):  # The turn has already ended.
                self._run(hook, "on_turn", object, turn)

    def calls(self, calls: Sequence[ToolCall], tools: Mapping[str, Tool]) -> list[Screened]:
        """A round's calls. A `Stop` becomes the outcome of its call, and none after that one is looked at."""
        if "on_call" not in self:
            return [Screened(call) for call in calls]
        screened: list[Screened] = []
        for call in calls:
            try:
                screened.append(self._call(call, tools[call.name]))
            except Reject as reject:  # The arguments may be just what the hook would not have stored.
                screened.append(Screened(replace(call, args={}), rejected(reject, self.environment)))
            except Stop as stop:
                stopped = Outcome("rejected", f"Not run: {STOPPED}.", stop=stop.reply)
                return screened + [Screened(replace(left, args={}), stopped) for left in calls[len(screened) :]]
        return screened

    def outcome(self, name: str, outcome: Outcome, on_failure: Callable[[Exception], None]) -> Outcome:
        """What to record of a tool's run. There is an outcome even if a hook fails, or the call would run again."""
        try:
            if outcome.stop:
                return replace(outcome, stop=self.reply(outcome.stop))
            text = self.result(name, outcome.text)
            outcome = replace(outcome, changes=tuple(self._change(name, change) for change in outcome.changes))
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

    def result(self, name: str, text: str) -> str:
        return self._data("on_result", text, name)

    def reply(self, text: str) -> str:
        return self._data("on_reply", text)

    def past(self, kind: str, text: str, tool: str = "") -> str:
        """A message of a history that comes from outside. There is no turn for a `Stop` to end."""
        try:
            if kind == "tool":
                return self.result(tool, text)
            return self.reply(text) if kind == "assistant" else self.message(text)
        except Stop:
            return WITHHELD

    def _change(self, tool: str, change: Change) -> Change:
        """An edit puts the model's words into a file, and anything else is the tool's."""
        if change.file is None or change.source:
            return change
        file = incoming.screened(change.file, self.reply if change.origin == "edit" else partial(self.result, tool))
        return replace(change, name=file.name, file=file)

    def _call(self, call: ToolCall, tool: Tool) -> Screened:
        whose, args, fault = "the arguments", deepcopy(call.args), tool.fault(call.args)
        for hook in () if fault else self.overrides["on_call"]:
            args = self._run(hook, "on_call", dict, call.name, args)
        if args != call.args:
            whose = "the arguments, as the application changed them,"
            args, _, fault = mend_arguments(to_jsonable_python(args, fallback=str), tool.spec)
            fault = fault or tool.fault(args)
        if fault:
            refusal = f"Not run: {whose} are not valid ({redact(fault, self.environment)})."
            return Screened(replace(call, args={}), Outcome("invalid", refusal))
        return Screened(replace(call, args=args))

    def _data(self, point: str, text: str, *before: str) -> str:
        """Of a JSON object or list, the hooks get each text inside, so they see no escapes and cannot break it."""
        if point not in self or not _is_json(text):
            return self._text(point, text, *before)
        screen = cache(lambda inner: self._data(point, inner, *before))

        def screened(token: re.Match[str]) -> str:
            inner = json.loads(token["string"]) if token["string"] else token[0]
            changed, is_value = screen(inner), token["string"] and not token["colon"]
            # A key or a number changes only if a hook takes something out of it, not if one adds to every text.
            if changed == inner or (not is_value and inner.casefold() in changed.casefold()):
                return token[0]
            return to_json(changed) + (token["colon"] or "")

        return _JSON_TOKEN.sub(screened, text)

    def _text(self, point: str, text: str, *before: str) -> str:
        if point not in self or not text.strip():
            return text
        for hook in self.overrides[point]:
            text = self._run(hook, point, str, *before, text)
        return storable(text) if text.strip() else WITHHELD  # Providers refuse an empty message.

    def _run(self, hook: Hooks, point: str, kind: type, *values: Any) -> Any:
        named = f"The hook {type(hook).__name__}.{point}"
        try:
            returned = getattr(hook, point)(*values, self.context)
            returned = self._awaited(returned) if inspect.isawaitable(returned) else returned
        except Stop:
            self.on_stop(hook)
            raise
        except Cancelled:
            raise
        except (Exception, SystemExit) as error:
            if isinstance(error, Reject):
                if point == "on_call":
                    raise
                raise HookError(f"{named} raised Reject, which only on_call and tools may. Raise Stop.") from error
            # Its own words may quote what it was to take out, and LangGraph stores a failed step's error.
            raised = f"{type(error).__name__}{_place(error, getattr(hook, point))}"
            raise HookError(f"{named} raised {raised}, so nothing was let through. Fix the hook.") from error
        if returned is not None and not isinstance(returned, kind):
            raise HookError(f"{named} returned a {type(returned).__name__}. Return a {kind.__name__}, or None.")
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


def _is_json(text: str) -> bool:
    try:
        return text.lstrip()[:1] in ("{", "[") and json.loads(text, parse_int=str) is not None
    except (ValueError, RecursionError):
        return False


def _place(error: BaseException, method: Callable[..., Any]) -> str:
    """The last line in the hook's own file that the error passed."""
    file = getattr(getattr(inspect.unwrap(method), "__code__", None), "co_filename", "")
    lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == file]
    return f" at {Path(file).name}:{lines[-1]}" if lines else ""


STOP_KEY = "__turnkeeper_stop"
"""In a run's config: the reply of a `Stop` that its input met."""


@dataclass
class InputScreen:
    hooks: HookRunner
    journal: Journal | None = None
    """What this holds already has passed."""
    stop: str = ""
    """The reply to end the turn with, once the input has been screened."""

    def input(self, given: Any) -> Any:
        """A state update or a `Command`."""
        if isinstance(given, Command):
            return replace(given, update=self.input(given.update), resume=self.resume(given.resume))
        if isinstance(given, list | tuple):
            return [(key, self._messages(value) if key == "messages" else value) for key, value in given]
        if isinstance(given, Mapping) and "messages" in given:
            return {**given, "messages": self._messages(given["messages"])}
        return given

    def resume(self, value: Any) -> Any:
        """The user's words in it: each decision's message, or each text in the answer to a tool's question."""
        if isinstance(value, Mapping) and isinstance(value.get("decisions"), list | tuple):
            return {**value, "decisions": [self._decision(decision) for decision in value["decisions"]]}
        if isinstance(value, Mapping):
            return {key: self.resume(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.resume(item) for item in value]
        return self.words(value) if isinstance(value, str) else value

    def words(self, text: str) -> str:
        """What the user says now."""
        try:
            return self.hooks.message(text)
        except Stop as stop:
            self.stop = self.stop or stop.reply
            return WITHHELD

    def file(self, file: File) -> File:
        """One that the user sends now."""
        return screened(file, self.words)

    def _block(self, block: Any) -> Any:
        return to_block(self.file(read_files([from_block(block)])[0])) if is_file_block(block) else block

    def _decision(self, decision: Any) -> Any:
        if isinstance(decision, Mapping) and isinstance(decision.get("message"), str):
            return {**decision, "message": self.words(decision["message"])}
        return decision

    def _messages(self, given: Any) -> Any:
        if isinstance(given, Overwrite):
            return Overwrite(self._messages(given.value))
        messages = convert_to_messages(given if isinstance(given, list) else [given])
        return [self._message(message, message is messages[-1]) for message in messages]

    def _message(self, message: BaseMessage, is_last: bool) -> BaseMessage:
        if message.type in ("system", "remove"):
            return message
        if isinstance(message.content, list) and any(map(is_file_block, message.content)):
            message = message.model_copy(update={"content": list(map(self._block, message.content))})
        entry = to_new_entry(message)
        stored = self.journal.find(entry.key) if self.journal and entry.key else None
        if stored and entry.text in (stored.text, shown_text(stored)):
            return message
        text = self._screened(entry, is_new=is_last and stored is None)
        if text == entry.text:
            return message
        # The hooks see the text whole, as the model would: a secret may span two blocks.
        blocks = [] if isinstance(message.content, str) or text == WITHHELD else message.content
        others = [block for block in blocks if isinstance(block, dict) and block.get("type") != "text"]
        content = [{"type": "text", "text": text}, *others] if others else text
        return message.model_copy(update={"content": content} | ({"artifact": None} if entry.kind == "tool" else {}))

    def _screened(self, entry: Entry, is_new: bool) -> str:
        if is_new and entry.kind == "user":
            return self.words(entry.text)
        return self.hooks.past(entry.kind, entry.text, entry.data.get("name", ""))
