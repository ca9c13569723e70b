"""`turnkeeper chat`: the loop that reads a line and shows its turn."""

import argparse
import re
import sys
import time
import uuid
from collections.abc import Generator

from turnkeeper.agent import Agent, ResumeOptions, SendOptions
from turnkeeper.cli.chat_commands import COMMANDS, LATEST_SESSIONS, Chat
from turnkeeper.cli.keyboard import Keyboard, Piped, decide
from turnkeeper.cli.options import add_options, add_session_choice, chosen_session, command_line, open_agent
from turnkeeper.cli.printing import Exit, caveat, complain, counted, exit_for, explain, file_text, line, tokens_and_cost
from turnkeeper.cli.screen import Screen
from turnkeeper.errors import InvalidDecision, InvalidInput, ModelError, TurnkeeperError
from turnkeeper.results import Event, Pending, Turn, Usage

_HISTORY_TURNS = 30


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-f", "--file", action="append", metavar="FILE", help="attach it to the first message")
    add_session_choice(parser)
    add_options(parser, "user", "model", "db", "agent")


def run(args: argparse.Namespace) -> int:
    with open_agent(args) as agent:
        return Conversation(agent, args, chosen_session(args, agent.sessions)).run()


class Conversation:
    def __init__(self, agent: Agent, args: argparse.Namespace, session_id: str | None) -> None:
        session_id = str(uuid.uuid4()) if session_id is None else session_id
        chat = self._chat = Chat(agent, args, Screen(), sys.stdin.isatty(), session_id)
        chat.lines = Keyboard(_earlier_messages(chat), COMMANDS, chat.warm_up.status) if chat.interactive else Piped()
        self._failed = False
        self._draft = ""

    def run(self) -> Exit:
        """Until the input ends. A chat from a pipe exits as its last turn did, or with 1 if anything failed."""
        chat = self._chat
        agent, screen = chat.agent, chat.screen
        if agent.sessions.owner(chat.session_id):  # Another user's session is refused before anything is typed.
            agent.sessions.get(chat.session_id, user_id=chat.args.user, last=0)
        if chat.interactive:
            screen.remark(f"Turnkeeper · {chat.model_name} · {counted(len(agent.tools), 'tool')}", "bold")
            screen.remark("/help lists the commands. Ctrl-D leaves.")
        if chat.args.file:
            chat.attach(chat.args.file)
        chat.prepare_model()
        chat.recap()
        while True:
            try:
                self._step()
            except EOFError:
                break
            except KeyboardInterrupt:
                if not chat.interactive:
                    raise
                screen.remark("Ctrl-D or /quit leaves.")
        if chat.stored():
            screen.remark(f"Continue with: {command_line(chat.args, 'chat', '--session', chat.session_id)}", exact=True)
        return Exit.OK if chat.interactive else Exit.ERROR if self._failed else chat.ending

    def _step(self) -> None:
        chat = self._chat
        if chat.resume_next:
            chat.resume_next = False
            self._follow(chat.agent.stream_resume(chat.session_id, **chat.options))
        if chat.replace_next:
            (text, options), chat.replace_next = chat.replace_next, None
            self._replace(text, options)
        chat.catch_up()
        chat.screen.gap()
        pending, chat.pending = chat.pending, []
        text = self._ask_about(pending) if pending else self._next_message()
        word, _, rest = text.partition(" ")
        if re.fullmatch("/[a-z]+", word):
            chat.pending = pending
            self._command("/quit" if word == "/exit" else word, rest.strip())
        elif text.strip():
            self._send(text)

    def _next_message(self) -> str:
        draft, self._draft = self._draft, ""
        return self._chat.lines.message(draft, until=self._chat.has_news)

    def _send(self, text: str) -> None:
        """A message that was not taken goes back on the line, and keeps its attachments."""
        chat = self._chat
        events = chat.agent.stream(
            text, session_id=chat.session_id, images=chat.images, files=chat.files, **chat.options
        )
        if self._follow(events) or not chat.interactive:
            chat.images, chat.files = [], []
        else:
            self._draft = text

    def _replace(self, text: str, options: SendOptions) -> None:
        """One that is refused stays off the line, where it would be sent as a new turn. Up brings it back."""
        chat, waiting = self._chat, self._chat.pending
        options = options | {"session_id": chat.session_id, "user_id": chat.args.user, "model": chat.args.model}
        chat.pending = []
        if not self._follow(chat.agent.stream(text, **options)):
            chat.pending = waiting
        elif text:
            chat.images, chat.files = [], []

    def _ask_about(self, pending: list[Pending]) -> str:
        """Returns a line that turned out not to be a decision."""
        chat = self._chat
        chat.ending = Exit.NEEDS_APPROVAL
        for call in pending:
            if call.approver:
                chat.screen.request(call)
        if not (pending := [call for call in pending if not call.approver]):
            deciding = command_line(chat.args, "resume", chat.session_id)
            chat.screen.remark(f"The approver decides with: {deciding} --by NAME --approve", exact=True)
            chat.screen.remark(f"To take the call back: {deciding} --withdraw", exact=True)
            return ""
        try:
            decided = decide(pending, chat.screen, chat.lines)
        except KeyboardInterrupt:
            if not chat.interactive:
                raise
            chat.screen.remark("Left waiting. /resume asks again, and a new message declines it.")
            return ""
        if isinstance(decided, str):
            return decided
        options: ResumeOptions = {**chat.options, **decided}
        self._follow(chat.agent.stream_resume(chat.session_id, **options))
        return ""

    def _follow(self, events: Generator[Event | Turn, None, None]) -> bool:
        """Show a turn. False if it was refused, or cancelled before it began."""
        try:
            return self._show(events)
        finally:
            self._chat.seen = session.turns if (session := self._chat.stored()) else 0

    def _show(self, events: Generator[Event | Turn, None, None]) -> bool:
        chat, screen, started = self._chat, self._chat.screen, time.monotonic()
        screen.gap(after_input=True)
        began = False
        try:
            screen.wait_for(chat.warm_up)
            began = True
            turn = screen.follow(events)
        except KeyboardInterrupt:
            if not chat.interactive:
                raise
            resuming = "Cancelled. /resume goes on with that turn, or send a new message."
            screen.remark(resuming if began else "Cancelled before anything was sent.", "yellow")
            return began
        except BrokenPipeError:
            raise
        except Exception as error:
            self._report(error, " Your message is kept: /resume tries again." * isinstance(error, ModelError))
            if isinstance(error, InvalidDecision) and (session := chat.stored()):
                chat.pending = session.pending
            return not isinstance(error, InvalidInput)
        chat.pending, chat.ending = turn.pending, exit_for(turn.status)
        for file in turn.files:
            screen.remark(f"{file_text(file.name, file.version)} /show and /save take its name.")
        if warning := caveat(turn.finish_reason, turn.status):
            screen.remark(warning, "yellow")
        if not turn.pending:
            screen.remark(f"Turn {turn.number} · {_usage_line(turn.usage, time.monotonic() - started)}")
        return True

    def _command(self, word: str, rest: str) -> None:
        try:
            if word not in COMMANDS:
                raise InvalidInput(f"There is no command {word}. /help lists them; a space before it sends it as text.")
            COMMANDS[word][1](self._chat, rest)
        except TurnkeeperError as error:
            self._report(error)

    def _report(self, error: Exception, advice: str = "") -> None:
        self._failed = True
        if self._chat.screen.on_terminal:
            self._chat.screen.remark(line(explain(error)) + advice, "red")
        else:
            complain(explain(error) + advice)


def _usage_line(usage: Usage, seconds: float) -> str:
    tokens = [tokens_and_cost(usage)] if usage.input_tokens or usage.output_tokens else []
    return " · ".join([*tokens, counted(usage.requests, "request"), f"{seconds:.1f}s"])


def _earlier_messages(chat: Chat) -> list[str]:
    """The user's latest messages, oldest first, with this session's last."""
    sessions, user = chat.agent.sessions, chat.args.user
    others = [info.id for info in reversed(sessions.list(user_id=user, limit=LATEST_SESSIONS))]
    read = [sessions.get(other, user_id=user, last=_HISTORY_TURNS) for other in others if other != chat.session_id]
    read += filter(None, [chat.stored(_HISTORY_TURNS)])
    return [each.content for session in read for each in session.messages if each.role == "user" and not each.event]
