"""What a chat reads from a terminal or a pipe: messages, and decisions on calls. EOFError ends the input."""

import asyncio
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, Protocol

from turnkeeper.cli.printing import inert, spelled_out
from turnkeeper.cli.screen import PROMPT, Screen
from turnkeeper.cli.streams import edit_of, not_text, piped_text
from turnkeeper.errors import InvalidInput
from turnkeeper.results import Pending

if TYPE_CHECKING:
    from turnkeeper.agent import ResumeOptions

_STATUS_SECONDS = 0.5
_WATCH_SECONDS = 1
_APPROVE = ("y", "yes", "a", "approve")
_EDIT = ("e", "edit")
_REJECT = ("n", "r", "reject")
_CHOICES = {"approve": "[y]es", "edit": "[e]dit", "reject": "[n]o"}


class Lines(Protocol):
    interactive: bool

    def message(self, draft: str = "", until: Callable[[], bool] | None = None) -> str:
        """A person finds `draft` already typed. The result is empty if `until` comes true while the line is."""

    def answer(self, prompt: str, default: str = "") -> str:
        """A reply to a question, kept out of the line history."""


class Piped:
    interactive = False

    def __init__(self) -> None:
        self._file = piped_text()

    def message(self, draft: str = "", until: Callable[[], bool] | None = None) -> str:
        try:
            text = self._file.readline()
        except UnicodeDecodeError:
            raise not_text() from None
        if not text:
            raise EOFError
        return text.removesuffix("\n")

    def answer(self, prompt: str, default: str = "") -> str:
        return self.message()


class Keyboard:
    """The history is only in memory, so deleting a session leaves no copy of its messages."""

    interactive = True

    def __init__(self, earlier: Iterable[str], commands: Iterable[str], status: Callable[[], str]) -> None:
        """`status` is shown at the right of the line for as long as it has something to say."""
        from prompt_toolkit import PromptSession
        from prompt_toolkit.completion import WordCompleter
        from prompt_toolkit.history import InMemoryHistory
        from prompt_toolkit.key_binding import KeyBindings
        from prompt_toolkit.output import create_output

        keys = KeyBindings()
        keys.add("escape", "enter")(lambda event: event.current_buffer.insert_text("\n"))
        output = create_output(sys.stdout if sys.stdout.isatty() else sys.stderr)
        self._messages: PromptSession[str] = PromptSession(
            [("bold ansicyan", PROMPT)],
            history=InMemoryHistory([inert(text) for text in earlier]),
            completer=WordCompleter(list(commands), sentence=True),
            complete_while_typing=False,
            reserve_space_for_menu=0,
            prompt_continuation="  ",
            key_bindings=keys,
            refresh_interval=_STATUS_SECONDS,
            rprompt=lambda: [("ansibrightblack", "" if self._messages.app.is_done else status())],
            output=output,
        )
        self._answers: PromptSession[str] = PromptSession(output=output)

    def message(self, draft: str = "", until: Callable[[], bool] | None = None) -> str:
        app = self._messages.app

        async def watch() -> None:
            while until:
                await asyncio.sleep(_WATCH_SECONDS)
                if await asyncio.to_thread(until) and not (app.is_done or self._messages.default_buffer.text):
                    app.erase_when_done = True
                    app.exit(result="")

        def start() -> None:
            app.erase_when_done = False
            app.create_background_task(watch())

        return self._messages.prompt(default=draft, pre_run=start)

    def answer(self, prompt: str, default: str = "") -> str:
        from prompt_toolkit.input.typeahead import clear_typeahead

        # What was typed before the question appeared cannot be an answer to it.
        keys = self._answers.input
        with keys.raw_mode():
            while keys.read_keys():
                pass
        clear_typeahead(keys)
        return self._answers.prompt([("bold", prompt)], default=default)


def decide(pending: Sequence[Pending], screen: Screen, lines: Lines) -> "ResumeOptions | str":
    """What to resume with, or else a line that is no decision and belongs to the chat."""
    if pending[0].reason == "question":
        screen.request(pending[0])
        while not (text := lines.answer("Answer: ").strip()):
            pass
        return text if text in ("/quit", "/exit") else {"answer": text}
    decisions = []
    for number, call in enumerate(pending, 1):
        screen.request(call, f"({number} of {len(pending)}) " if len(pending) > 1 else "")
        decision = _decision(call, screen, lines)
        if isinstance(decision, str):
            return decision
        decisions.append(decision | {"call_id": call.id})
    return {"decisions": decisions}


def _decision(call: Pending, screen: Screen, lines: Lines) -> dict[str, Any] | str:
    question = "Run it again?" if call.reason == "unknown_outcome" else "Run it?"
    while True:
        text = lines.answer(f"{question} {', '.join(_CHOICES[kind] for kind in call.allowed_decisions)}: ").strip()
        word, _, rest = text.partition(" ")
        word = word.lower().rstrip(",:.")
        if word in _APPROVE and not rest:
            return {"type": "approve"}
        if word in _REJECT or word == "no":
            return {"type": "reject", "message": (text if word == "no" else rest.strip()) if rest else None}
        if word in _EDIT and (not rest or rest.lstrip().startswith("{")):
            if edit := _edit(call, rest, screen, lines):
                return edit
        elif text.startswith("/") or (text and not lines.interactive):
            return text
        else:
            screen.remark('Type y, e or n; "n too much" gives a reason. Ctrl-C leaves the call waiting.')


def _edit(call: Pending, text: str, screen: Screen, lines: Lines) -> dict[str, Any] | None:
    """None if the person clears the line."""
    text = text or lines.answer("Arguments: ", spelled_out(call.args))
    while text.strip():
        try:
            return edit_of(call, text, "The edit")
        except InvalidInput as error:
            screen.remark(str(error), "red")
        text = lines.answer("Arguments: ", text) if lines.interactive else ""
    return None
