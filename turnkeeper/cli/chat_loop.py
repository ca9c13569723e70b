"""The loop behind `turnkeeper chat`."""

import argparse
import re
import sys
import uuid
from collections.abc import Callable, Generator

from turnkeeper.agent import Agent, ResumeOptions
from turnkeeper.cli.approval_prompt import decide
from turnkeeper.cli.exits import Exit, exit_for
from turnkeeper.cli.keyboard import Keyboard, Lines, Piped
from turnkeeper.cli.one_shot import load_embedded_model
from turnkeeper.cli.options import command_line, turn_options
from turnkeeper.cli.printing import columns, complain, counted, explain, line
from turnkeeper.cli.screen import Screen
from turnkeeper.cli.sessions import listing
from turnkeeper.cli.steps import show_trace
from turnkeeper.cli.tools import tool_table
from turnkeeper.errors import InvalidDecision, InvalidInput, ModelError, SessionNotFound, TurnkeeperError
from turnkeeper.results import Event, Pending, Session, Status, Turn

_RECAP_TURNS = 3
_HISTORY_SESSIONS = 10
_HISTORY_TURNS = 30
_KEYS = "Alt-Enter adds a line. Up and Ctrl-R find earlier messages. Ctrl-C cancels a turn. Ctrl-D leaves."


class Conversation:
    def __init__(self, agent: Agent, args: argparse.Namespace, session_id: str | None) -> None:
        self._agent = agent
        self._args = args
        self._user: str = args.user
        self._session_id = str(uuid.uuid4()) if session_id is None else session_id
        self._screen = Screen()
        self._commands: dict[str, tuple[str, Callable[[str], None]]] = {
            "/new": ("start a new session", self._new),
            "/sessions": ("list your latest sessions", self._list),
            "/open": ("go on with the session whose id follows", self._open),
            "/resume": ("finish the last turn, or decide on a waiting call", self._resume),
            "/trace": ("show the last turn's steps", self._trace),
            "/tools": ("list the tools", lambda _: self._screen.show(tool_table(agent))),
            "/help": ("show this", self._help),
            "/quit": ("leave", _leave),
        }
        self._lines: Lines = Keyboard(self._earlier(), self._commands) if sys.stdin.isatty() else Piped()
        self._pending: list[Pending] = []
        self._ending = Exit.OK
        self._failed = False

    def hold(self) -> Exit:
        """Until the input ends. A chat from a pipe exits as its last turn did, or with 1 if anything failed."""
        agent, screen = self._agent, self._screen
        if agent.setup.store.catalog.find(self._session_id):
            agent.sessions.get(self._session_id, user_id=self._user, last=0)
        if self._lines.interactive:
            model = self._args.model or agent.setup.models[0]
            name = model if isinstance(model, str) else agent.setup.model(model).name
            screen.remark(f"Turnkeeper · {line(name)} · {counted(len(agent.setup.toolbox.tools), 'tool')}", "bold")
            screen.remark("/help lists the commands. Ctrl-D leaves.")
        if screen.on_terminal:
            load_embedded_model(agent, self._args)
        self._recap()
        while True:
            try:
                self._step()
            except EOFError:
                break
            except KeyboardInterrupt:
                if not self._lines.interactive:
                    raise
                screen.remark("Ctrl-D or /quit leaves.")
        if self._stored():
            screen.remark(
                f"Continue with: {command_line(self._args, 'chat', '--session', self._session_id)}", exact=True
            )
        return Exit.OK if self._lines.interactive else Exit.ERROR if self._failed else self._ending

    def _step(self) -> None:
        self._screen.gap()
        pending, self._pending = self._pending, []
        text = self._ask_about(pending) if pending else self._lines.message()
        word, _, rest = text.partition(" ")
        if re.fullmatch("/[a-z]+", word):
            self._pending = pending
            self._command("/quit" if word == "/exit" else word, rest.strip())
        elif text.strip():
            self._follow(self._agent.stream(text, session_id=self._session_id, **turn_options(self._args)))

    def _ask_about(self, pending: list[Pending]) -> str:
        """Returns a line that turned out not to be a decision."""
        self._ending = Exit.NEEDS_APPROVAL
        try:
            decided = decide(pending, self._screen, self._lines)
        except KeyboardInterrupt:
            if not self._lines.interactive:
                raise
            self._screen.remark("Left waiting. /resume asks again, and a new message declines it.")
            return ""
        if isinstance(decided, str):
            return decided
        options: ResumeOptions = {**turn_options(self._args), **decided}
        self._follow(self._agent.stream_resume(self._session_id, **options))
        return ""

    def _follow(self, events: Generator[Event | Turn, None, None]) -> None:
        screen = self._screen
        screen.gap(after_input=True)
        try:
            turn = screen.follow(events)
        except KeyboardInterrupt:
            if not self._lines.interactive:
                raise
            screen.remark("Cancelled. /resume goes on with that turn, or send a new message.", "yellow")
        except BrokenPipeError:
            raise
        except Exception as error:
            self._report(error, " Your message is kept: /resume tries again." * isinstance(error, ModelError))
            if isinstance(error, InvalidDecision) and (session := self._stored()):
                self._pending = session.pending
        else:
            self._pending, self._ending = turn.pending, exit_for(turn.status)
            if turn.status == Status.MAX_ROUNDS:
                screen.remark("The round limit was reached, so this answer may be incomplete.", "yellow")

    def _command(self, word: str, rest: str) -> None:
        try:
            if word not in self._commands:
                raise InvalidInput(f"There is no command {word}. /help lists them; a space before it sends it as text.")
            self._commands[word][1](rest)
        except TurnkeeperError as error:
            self._report(error)

    def _report(self, error: Exception, advice: str = "") -> None:
        self._failed = True
        if self._screen.on_terminal:
            self._screen.remark(line(explain(error)) + advice, "red")
        else:
            complain(explain(error) + advice)

    def _recap(self) -> None:
        session = self._stored(_RECAP_TURNS)
        self._pending = session.pending if session else []
        if session is None:
            return
        if self._lines.interactive and self._screen.on_terminal:
            self._screen.remark(f"Session {session.id}, {counted(session.turns, 'turn')} so far.")
            self._screen.transcript(session.messages)
        if session.status == "unfinished":
            self._screen.remark("The last turn did not finish. /resume goes on with it.", "yellow")

    def _stored(self, last: int = 0) -> Session | None:
        try:
            session = self._agent.sessions.get(self._session_id, user_id=self._user, last=last)
        except SessionNotFound:
            return None
        return session if session.turns else None

    def _earlier(self) -> list[str]:
        """The user's latest messages, oldest first, with this session's last."""
        sessions = self._agent.sessions
        recent = sessions.list(user_id=self._user, limit=_HISTORY_SESSIONS)
        others = [info.id for info in reversed(recent) if info.id != self._session_id]
        read = [sessions.get(other, user_id=self._user, last=_HISTORY_TURNS) for other in others]
        read += filter(None, [self._stored(_HISTORY_TURNS)])
        return [message.content for session in read for message in session.messages if message.role == "user"]

    def _new(self, _: str) -> None:
        self._session_id, self._pending, self._ending = str(uuid.uuid4()), [], Exit.OK
        self._screen.remark("A new session.")

    def _list(self, _: str) -> None:
        self._screen.show(listing(self._agent.sessions.list(user_id=self._user, limit=_HISTORY_SESSIONS)))

    def _open(self, session_id: str) -> None:
        if not session_id:
            raise InvalidInput("Write /open and a session's id. /sessions lists them.")
        self._session_id = self._agent.sessions.get(session_id, user_id=self._user, last=0).id
        self._recap()

    def _resume(self, _: str) -> None:
        session = self._stored()
        if session and session.pending:
            self._pending = session.pending
        elif session and session.status == "unfinished":
            self._follow(self._agent.stream_resume(session.id, **turn_options(self._args)))
        else:
            self._screen.remark("There is nothing to resume.")

    def _trace(self, _: str) -> None:
        if not self._stored():
            self._screen.remark("There is no turn yet.")
            return
        show_trace(self._screen, self._agent.sessions.trace(self._session_id, user_id=self._user, last=1), brief=True)
        self._screen.remark(
            f"In full: {command_line(self._args, 'trace', self._session_id, '--last', '1')}", exact=True
        )

    def _help(self, _: str) -> None:
        self._screen.show(columns([(name, purpose) for name, (purpose, _) in self._commands.items()]))
        self._screen.remark(_KEYS)


def _leave(_: str) -> None:
    raise EOFError
