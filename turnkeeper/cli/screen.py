"""Turns, transcripts and the model's loading, drawn for a person."""

import os
import sys
import threading
import time
from collections.abc import Callable, Generator, Sequence
from contextlib import AbstractContextManager, closing, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from rich.cells import cell_len
from rich.console import Console, ConsoleOptions, RenderableType, RenderResult
from rich.live import Live
from rich.segment import Segment
from rich.spinner import Spinner
from rich.text import Text

from turnkeeper.cli.markdown import Reply
from turnkeeper.cli.printing import call_text, caveat, file_text, image_text, inert, line, spelled_out
from turnkeeper.results import (
    Call,
    CallFinished,
    CallProgress,
    CallStarted,
    Event,
    Message,
    Pending,
    TextDelta,
    TextWithdrawn,
    Turn,
)

if TYPE_CHECKING:
    from turnkeeper.agent import Agent

_STDERR = 2
PROMPT = "› "
_FRAMES_A_SECOND = 8
_MARKS = {
    "ok": ("✓", "green"),
    "error": ("✗", "red"),
    "invalid": ("✗", "yellow"),
    "rejected": ("–", "yellow"),
    "unknown": ("?", "yellow"),
    "pending": ("…", "yellow"),
}


def is_embedded(agent: "Agent", model: str | None) -> bool:
    """Whether the model runs in this process."""
    return (model or agent.model_name).partition("/")[0] == "local"


class WarmUp:
    """Gets the model ready in the background, and says how far that is."""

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
        """Whether the loading has ended."""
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


class _Console(Console):
    def on_broken_pipe(self) -> None:
        raise BrokenPipeError


class Screen:
    """On a terminal everything is drawn in place. In a pipe, replies are plain and remarks go to stderr."""

    def __init__(self) -> None:
        self.console = _Console(file=sys.stdout, markup=False, emoji=False, highlight=False)
        self.on_terminal = sys.stdout.isatty()
        self._aside = self.console if self.on_terminal else _Console(file=sys.stderr)
        self._spaced = False

    def show(self, text: str, style: str = "") -> None:
        self._print(self.console, Text(inert(text), style))

    def remark(self, text: str, style: str = "dim", *, exact: bool = False) -> None:
        """`exact` text, such as a command to copy, gets no line breaks of ours."""
        self._print(self._aside, Text(inert(text), style), wrap=self.on_terminal and not exact)

    def gap(self, *, after_input: bool = False) -> None:
        """One empty line, however often it is asked for."""
        if self.on_terminal and (after_input or not self._spaced):
            self.console.print()
        self._spaced = self.on_terminal

    def reply(self, text: str) -> None:
        self._spaced = False
        if self.on_terminal:
            self.console.print(Reply(text))
        else:
            print(inert(text), file=self.console.file, flush=True)

    def wait_for(self, warm_up: WarmUp) -> None:
        if warm_up.wait(0):
            return
        spinner = Spinner("dots", style="cyan")
        with self._live(spinner):
            while status := warm_up.status():
                spinner.update(text=Text(f"{status} · Ctrl-C cancels", "dim"))
                warm_up.wait(1 / _FRAMES_A_SECOND)

    def busy(self, doing: str) -> AbstractContextManager[object]:
        return self._live(Spinner("dots", Text(doing, "dim"), style="cyan"))

    def follow(self, events: Generator[Event | Turn, None, None]) -> Turn:
        """Show a turn as it runs. Streamed text stays erasable until the turn has ended."""
        working, called = _Working(), False
        with closing(events), self._live(working):
            for event in events:
                if isinstance(event, TextDelta):
                    working.text += event.text
                elif isinstance(event, TextWithdrawn):
                    text, working.text = working.text, ""
                    if event.kept and self.on_terminal:
                        self.reply(text)
                    elif event.kept:
                        self.remark(text)
                elif isinstance(event, CallProgress):
                    said = line(event.data if isinstance(event.data, str) else spelled_out(event.data), 200)
                    if not self.on_terminal and working.progress.get(event.call.id) != said:
                        self.remark(f"{line(event.call.name)}: {said}")
                    working.progress[event.call.id] = said
                elif isinstance(event, CallStarted):
                    working.calls = working.calls | {event.call.id: event.call}
                elif isinstance(event, CallFinished):
                    working.calls = {key: call for key, call in working.calls.items() if key != event.call.id}
                    self._print(self._aside, _finished(event.call, self._aside.width))
                    called = True
                else:
                    turn = event
            working.done = True
        if called:
            self.gap()
        if turn.reply:
            self.reply(turn.reply)
        return turn

    def request(self, call: Pending, count: str = "") -> None:
        """Every argument in full: what is approved must be what was seen."""
        asks = call.reason == "question"
        heading = f"{line(call.name)} asks:" if asks else line(call.description)
        self.remark(f"{count}{heading}", "bold yellow")
        rows = [f"{line(name)}: {spelled_out(value)}" for name, value in call.args.items()] or ["(no arguments)"]
        for row in call.description.split("\n") if asks else rows:
            self.remark(f"  {row}", "", exact=not asks)
        for message in call.messages:
            self.remark(f"  The user has since written: {spelled_out(message)}", "yellow", exact=True)

    def transcript(self, messages: Sequence[Message], *, whole: bool = False) -> None:
        """`whole` adds turn numbers, and each call's arguments and result in full."""
        for message in messages:
            if message.role == "user":
                if not self._spaced:
                    self.console.print()
                if whole:
                    self.show(f"Turn {message.turn} · {message.at.astimezone():%Y-%m-%d %H:%M}", "dim")
                mark, style = ("Event: ", "bold magenta") if message.event else (PROMPT, "bold")
                self.show(mark + message.content.replace("\n", "\n  "), style)
                for image in message.images:
                    self.show(f"  {image_text(vars(image))}", "dim")
                for name, version in message.files:
                    self.show(f"  {file_text(name, version)}", "dim")
                self.gap()
            elif message.role == "assistant":
                if message.content:
                    self.reply(message.content)
                if warning := caveat(message.finish_reason, "stopped" if message.stopped else ""):
                    self.show(warning, "yellow")
                if message.interrupted:
                    self.show("The reply was cancelled here.", "yellow")
                for call in message.calls:
                    self._print(self.console, _finished(call, None if whole else self.console.width))
                if message.calls:
                    self.gap()

    def _live(self, changing: RenderableType) -> AbstractContextManager[object]:
        """Meanwhile, what a tool or a library prints goes above the changing part, and not through it."""
        if not self.on_terminal:
            return nullcontext()
        return Live(
            changing,
            console=self.console,
            transient=True,
            refresh_per_second=_FRAMES_A_SECOND,
            redirect_stderr=sys.stderr.isatty(),
        )

    def _print(self, console: Console, text: Text, wrap: bool = False) -> None:
        console.print(text, soft_wrap=not wrap)
        self._spaced = False


def _finished(call: Call, width: int | None) -> Text:
    mark, colour = _MARKS[call.status]
    named, result = call_text(call.name, call.args), inert(call.result).replace("\n", "\n    ")
    if width is not None:
        named, result = line(named, max(width - 22, 20)), line(call.result, max(width - 5, 20))
    facts = [call.status] * (call.status != "ok") + [f"{call.seconds:.1f}s"] * (call.seconds >= 0.1)
    return Text.assemble(
        (f"{mark} ", colour),
        named,
        ("".join(f" · {fact}" for fact in facts), "dim"),
        (f"\n    {result}" if result else "", "dim"),
    )


class _Working:
    """The part of the screen that changes: the end of the reply so far, and what is running."""

    def __init__(self) -> None:
        self.text = ""
        self.calls: dict[str, Call] = {}
        self.progress: dict[str, str] = {}
        self.done = False
        self._started = time.monotonic()
        self._spinner = Spinner("dots", style="cyan")
        self._drawn: tuple[tuple[str, int], list[list[Segment]]] = (("", 0), [])

    def __rich_console__(self, console: Console, options: ConsoleOptions) -> RenderResult:
        if self.done:
            return
        text, width = self.text, options.max_width
        if self._drawn[0] != (text, width):
            lines = console.render_lines(Reply(text), options.update(height=None), pad=False) if text else []
            self._drawn = ((text, width), lines)
        # What has scrolled off the screen could not be erased.
        room = max(console.height - 3, 2)
        running = list(self.calls.values())[: room - 1]
        for segments in self._drawn[1][-(room - len(running)) :]:
            yield from (*segments, Segment.line())
        frame = self._spinner.render(time.monotonic())
        assert isinstance(frame, Text)
        for call in running:
            said = f" · {line(self.progress[call.id], width // 2)}" if call.id in self.progress else ""
            named = line(call_text(call.name, call.args), max(width - 3 - cell_len(said), 10))
            yield Text.assemble(frame, " ", named, (said, "dim"))
        doing = "Running" if running else "Writing" if text else "Waiting for the model"
        waited = f" {doing} · {time.monotonic() - self._started:.0f}s · Ctrl-C cancels"
        yield Text.assemble(" " if running else frame, (waited, "dim"))
