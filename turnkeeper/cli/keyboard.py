"""Where a chat's lines come from: a person at a terminal, or a pipe. Both raise EOFError at the end."""

import sys
from collections.abc import Callable, Iterable
from typing import Protocol

from turnkeeper.cli.files import not_text, piped_text
from turnkeeper.cli.printing import inert
from turnkeeper.cli.screen import PROMPT

_STATUS_SECONDS = 0.5


class Lines(Protocol):
    interactive: bool

    def message(self) -> str: ...

    def answer(self, prompt: str, default: str = "") -> str:
        """A reply to a question, kept out of the line history."""


class Piped:
    interactive = False

    def __init__(self) -> None:
        self._file = piped_text()

    def message(self) -> str:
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

    def message(self) -> str:
        return self._messages.prompt()

    def answer(self, prompt: str, default: str = "") -> str:
        from prompt_toolkit.input.typeahead import clear_typeahead

        # What was typed before the question appeared cannot be an answer to it.
        keys = self._answers.input
        with keys.raw_mode():
            while keys.read_keys():
                pass
        clear_typeahead(keys)
        return self._answers.prompt([("bold", prompt)], default=default)
