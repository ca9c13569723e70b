"""The commands of a chat, such as `/undo`, and the state that they change."""

import argparse
import os
import re
import shlex
import unicodedata
import uuid
from collections.abc import Callable, Sequence
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from datetime import timedelta

from turnkeeper.agent import Agent, SendOptions, TurnOptions
from turnkeeper.cli.files import FileExists, file_table, save_file, show_file, version_before, version_table
from turnkeeper.cli.keyboard import Lines
from turnkeeper.cli.options import command_line, full_id
from turnkeeper.cli.printing import Exit, call_text, columns, counted, inert, line, queued_text, tokens_and_cost
from turnkeeper.cli.screen import Screen, WarmUp, is_embedded
from turnkeeper.cli.sessions import listing
from turnkeeper.cli.tools import tool_table
from turnkeeper.cli.trace import show_trace
from turnkeeper.common.file import File
from turnkeeper.common.images import check_count, read_images
from turnkeeper.errors import InvalidInput, SessionNotFound, TurnkeeperError
from turnkeeper.files.documents import EDIT_TOOL
from turnkeeper.files.incoming import MAX_FILES, read_files
from turnkeeper.files.reading import READ_TOOL
from turnkeeper.results import Message, Pending, Session, Usage

LATEST_SESSIONS = 10
_RECAP_TURNS = 3
_TURNS_READ = 50
_KEYS = "Alt-Enter adds a line. Up and Ctrl-R find earlier messages. Ctrl-C cancels a turn. Ctrl-D leaves."


@dataclass
class Chat:
    agent: Agent
    args: argparse.Namespace
    screen: Screen
    interactive: bool
    session_id: str
    warm_up: WarmUp = field(default_factory=WarmUp)
    pending: list[Pending] = field(default_factory=list)
    ending: Exit = Exit.OK
    seen: int = 0
    """The session's last turn that is on the screen."""
    resume_next: bool = False
    replace_next: tuple[str, SendOptions] | None = None
    """A message that is to take a turn's place, and its options."""
    undone: tuple[str, int] | None = None
    """The fork that `/undo` last made, and its turns then."""
    images: list[bytes] = field(default_factory=list)
    files: list[File] = field(default_factory=list)
    """These two are attached to the next message."""
    lines: Lines = field(init=False)

    @property
    def options(self) -> TurnOptions:
        return {"user_id": self.args.user, "model": self.args.model}

    @property
    def model_name(self) -> str:
        return line(self.args.model or self.agent.model_name)

    def stored(self, last: int = 0) -> Session | None:
        try:
            session = self.agent.sessions.get(self.session_id, user_id=self.args.user, last=last)
        except SessionNotFound:
            return None
        return session if session.turns else None

    def attach(self, paths: list[str]) -> None:
        """Read now, so that an unreadable file is refused before the message is typed."""
        added = read_files(paths)
        files = [*(file for file in self.files if file.name not in {new.name for new in added}), *added]
        if len(files) > MAX_FILES:
            raise InvalidInput(f"A message takes {MAX_FILES} files. Send the others with the next.")
        self.files = files
        self.screen.remark(f"Attached to your next message: {line(', '.join(file.name for file in files))}")

    def prepare_model(self) -> None:
        """Load it while the person types. From a pipe that saves no time, but an embedded model shows its progress."""
        if self.interactive or (self.screen.on_terminal and is_embedded(self.agent, self.args.model)):
            self.warm_up.start(self.agent, self.args.model)

    def recap(self) -> None:
        session = self.stored(_RECAP_TURNS)
        self.pending, self.seen = (session.pending, session.turns) if session else ([], 0)
        if session is None:
            return
        if self.interactive and self.screen.on_terminal:
            self.screen.remark(f"Session {session.id}, {counted(session.turns, 'turn')} so far: {line(session.title)}")
            self.screen.transcript(session.messages)
        if session.status == "unfinished":
            self.screen.remark("The last turn did not finish. /resume goes on with it.", "yellow")
        for item in session.inbox:
            self.screen.remark(queued_text(item))

    def has_news(self) -> bool:
        """Whether `catch_up` has something to do. An event that failed is tried again only after the next line."""
        with suppress(TurnkeeperError):
            if (session := self.stored()) and not self.agent.sessions.is_running(session.id, user_id=self.args.user):
                due = (item.at <= self.agent.now() and not (item.paused or item.error) for item in session.inbox)
                return session.turns > self.seen or (any(due) and not session.pending)
        return False

    def catch_up(self) -> None:
        """Take the session's due events, and show the turns that were not typed here."""
        if not (session := self.stored()):
            return
        taken = []
        if any(item.at <= self.agent.now() and not item.paused for item in session.inbox):
            with self.screen.busy("Taking an event's turn"):
                taken = self.agent.run_due(session_id=session.id)
        first = min([self.seen + 1, *(turn.number for turn in taken)])
        if self.agent.sessions.is_running(session.id, user_id=self.args.user) or not (session := self.stored()):
            return
        if session.turns >= first and (session := self.stored(session.turns - first + 1)):
            self.screen.transcript(session.messages)
            self.pending = session.pending
        self.seen = session.turns if session else 0


def _new(chat: Chat, _: str) -> None:
    chat.session_id, chat.pending, chat.ending = str(uuid.uuid4()), [], Exit.OK
    chat.seen = 0
    chat.screen.remark("A new session.")


def _list(chat: Chat, _: str) -> None:
    chat.screen.show(listing(chat.agent.sessions.list(user_id=chat.args.user, limit=LATEST_SESSIONS)))


def _open(chat: Chat, given: str) -> None:
    if not given:
        raise InvalidInput("Write /open and a session's id, or its start. /sessions lists them.")
    sessions, user = chat.agent.sessions, chat.args.user
    chat.session_id = sessions.get(full_id(sessions, given, user), user_id=user, last=0).id
    chat.recap()


def _model(chat: Chat, name: str) -> None:
    if not name:
        chat.screen.remark(f"The model is {chat.model_name}. /model NAME changes it.")
        return
    model = chat.agent.model(name)
    if not is_embedded(chat.agent, name):  # Check that it exists. Asking an embedded model would load it.
        model.traits(chat.agent.settings)
    chat.args.model = name
    chat.prepare_model()
    chat.screen.remark(f"The model is now {chat.model_name}.")


def _image(chat: Chat, given: str) -> None:
    if not given:
        chat.images = []
        chat.screen.remark("No image is attached. /image FILE attaches one to your next message.")
        return
    files = read_images(_paths(given))
    check_count(len(chat.images) + len(files))
    chat.images += [file.data for file in files]
    chat.screen.remark(f"{counted(len(chat.images), 'image')} will go with your next message.")


def _file(chat: Chat, given: str) -> None:
    if given:
        chat.attach(_paths(given))
    else:
        chat.files = []
        chat.screen.remark("No file is attached. /file PATH attaches one to your next message.")


def _paths(given: str) -> list[str]:
    if not os.path.isfile(os.path.expanduser(given)):  # noqa: PTH111, PTH113
        with suppress(ValueError):  # A terminal quotes or escapes the files that are dragged into it.
            return shlex.split(given)
    return [given]


def _files(chat: Chat, _: str) -> None:
    chat.screen.show(file_table(_session_files(chat)))


def _show(chat: Chat, given: str) -> None:
    file, rest = _named_file(chat, given)
    if rest:
        raise InvalidInput(f'"{rest}" is not a version. Write /show NAME, or /show NAME 2.')
    show_file(chat.screen, file, version_before(chat.agent.sessions, chat.session_id, chat.args.user, file))


def _versions(chat: Chat, given: str) -> None:
    name = _named_file(chat, given)[0].name
    chat.screen.show(version_table(chat.agent.sessions.versions(chat.session_id, name, user_id=chat.args.user)))


def _save(chat: Chat, given: str) -> None:
    file, output = _named_file(chat, given)
    output = output.strip("'\"") or "."
    try:
        chat.screen.remark(save_file(file, output, replace=False))
    except FileExists as error:
        if not chat.interactive:
            raise FileExists(f"{error} Give another path after the name.") from None
        agreed = _agrees(chat, f"{line(str(error))} Replace it?")
        chat.screen.remark(save_file(file, output, replace=True) if agreed else "Nothing was saved.")


def _session_files(chat: Chat) -> list[File]:
    return chat.agent.sessions.files(chat.session_id, user_id=chat.args.user) if chat.stored() else []


def _named_file(chat: Chat, given: str) -> tuple[File, str]:
    """The file that a line starts with, at any version that follows, and the rest of the line.

    A name may hold spaces, quoted or not. With no name, it is the file that changed last.
    """
    if not (names := [file.name for file in _session_files(chat)]):
        raise InvalidInput("This session has no files yet. /file PATH attaches one to your next message.")
    given = unicodedata.normalize("NFC", given or names[0])
    known = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
    if not (match := re.fullmatch(rf"""(['"]?)({known})\1(?: +v?([0-9]{{1,9}}))?(?: +(.+))?""", given)):
        raise InvalidInput(f'This session has no file "{given}". /files lists them.')
    version = int(match[3]) if match[3] else None
    return chat.agent.sessions.file(chat.session_id, match[2], user_id=chat.args.user, version=version), match[4] or ""


def _undo(chat: Chat, _: str) -> None:
    """Goes on in a fork, so that the record of what ran is not lost."""
    session, sessions, user = chat.stored(1), chat.agent.sessions, chat.args.user
    if session is None:
        chat.screen.remark("There is no turn to take back.")
        return
    fork = sessions.fork(session.id, user_id=user, turn=session.turns - 1)
    kept = f"\nTo bring it back: /open {session.id}"
    if chat.undone == (session.id, session.turns):  # An earlier /undo made this fork, and nothing was added.
        sessions.delete(session.id, user_id=user)
        kept = ""
    chat.session_id, chat.undone, chat.pending, chat.ending = fork.id, (fork.id, fork.turns), [], Exit.OK
    chat.seen, taken = fork.turns, line(session.messages[0].content, 40)
    chat.screen.remark(f'Took back turn {session.turns}, "{taken}", in a copy of the session.{kept}', exact=True)
    for waiting in (call for call in session.pending if call.approver and kept):
        chat.screen.remark(
            f"Still waits for its approver: {line(call_text(waiting.name, waiting.args), 200)}", "yellow"
        )
    _name_side_effects(chat, session.messages)


def _name_side_effects(chat: Chat, messages: Sequence[Message]) -> None:
    """Of turns that are taken back. The files go back with them, so an edit of one is undone."""
    harmless = {EDIT_TOOL, READ_TOOL, *(name for name, tool in chat.agent.tools.items() if not tool.side_effects)}
    for call in (call for message in messages for call in message.calls):
        if call.status in ("ok", "error", "unknown") and call.name not in harmless:
            chat.screen.remark(f"Not undone: {line(call_text(call.name, call.args), 200)}", "yellow")


def _retry(chat: Chat, given: str) -> None:
    if session := _turns_to_replace(chat, given):
        chat.replace_next = "", {"replace_turn": session.messages[0].turn}


def _edit(chat: Chat, given: str) -> None:
    """The message keeps its attachments, beside any that were attached since."""
    if not (session := _turns_to_replace(chat, given)):
        return
    turn, sessions, user = session.messages[0].turn, chat.agent.sessions, chat.args.user
    said = [message for message in session.messages if message.turn == turn and message.role == "user"]
    if any(message.event for message in said):
        raise InvalidInput(f"Turn {turn} began with an event, not with your message. /retry gets another reply to it.")
    chat.screen.remark(f"Editing turn {turn}. Ctrl-C or an empty line leaves it as it is.")
    text = ""
    with suppress(KeyboardInterrupt) if chat.interactive else nullcontext():
        text = chat.lines.message(inert("\n\n".join(message.content for message in said)))
    if not text.strip():
        chat.screen.remark("Nothing was changed.")
        return
    images = [sessions.image(session.id, image.id, user_id=user) for message in said for image in message.images]
    sent = [each for each in session.versions if each.turn == turn and each.origin == "sent"]
    files = [sessions.file(session.id, each.name, user_id=user, version=each.version) for each in sent]
    by_name = {file.name: file for file in (*files, *chat.files)}
    chat.replace_next = text, {"replace_turn": turn, "images": images + chat.images, "files": list(by_name.values())}


def _turns_to_replace(chat: Chat, given: str) -> Session | None:
    """The session from the named turn on, or its last turn. None if the person would rather keep them."""
    last = session.turns if (session := chat.stored()) else 0
    if not last:
        raise InvalidInput("There is no turn yet. Send a message first.")
    turn = int(given) if re.fullmatch("[0-9]{1,9}", given) else 0 if given else last
    if not 1 <= turn <= last:
        raise InvalidInput(
            f'There is no turn "{line(given, 40)}". Give a number from 1 to {last}, or none for the last.'
        )
    session = chat.stored(last - turn + 1)
    if not session or not session.messages:
        raise InvalidInput(f"Turn {turn} has no messages left. Send a new one.")
    if turn < last and chat.interactive:
        first, later = line(session.messages[0].content, 40), counted(last - turn, "later turn")
        if not _agrees(chat, f'Replace turn {turn}, "{first}", and drop {later}?'):
            chat.screen.remark("Nothing was changed.")
            return None
    _name_side_effects(chat, session.messages)
    return session


def _agrees(chat: Chat, question: str) -> bool:
    return chat.lines.answer(f"{question} [y/N] ").strip().lower() in ("y", "yes")


def _rename(chat: Chat, title: str) -> None:
    if not (session := chat.stored()):
        raise InvalidInput("The session is stored with its first message. Send that, and then rename it.")
    info = chat.agent.sessions.update(session.id, user_id=chat.args.user, title=title) if title else session
    chat.screen.remark(f'The title is "{line(info.title)}".' + " /rename TITLE changes it." * (not title))


def _usage(chat: Chat, _: str) -> None:
    sessions, user, session = chat.agent.sessions, chat.args.user, chat.stored()
    pages = range(session.turns if session else 0, 0, -_TURNS_READ)
    turns = (
        each for end in pages for each in sessions.trace(chat.session_id, user_id=user, turn=end, last=_TURNS_READ)
    )
    totals = {
        "This session": sum((turn.usage for turn in turns), Usage()),
        "All sessions, last 24 hours": sessions.usage(user_id=user, since=timedelta(days=1)),
        "All sessions, ever": sessions.usage(user_id=user),
    }
    rows = [(name, counted(usage.requests, "request"), tokens_and_cost(usage)) for name, usage in totals.items()]
    chat.screen.show(columns(rows))


def _resume(chat: Chat, _: str) -> None:
    session = chat.stored()
    if session and session.pending:
        chat.pending = session.pending
    elif session and session.status == "unfinished":
        chat.resume_next = True
    else:
        chat.screen.remark("There is nothing to resume.")


def _trace(chat: Chat, _: str) -> None:
    if not chat.stored():
        chat.screen.remark("There is no turn yet.")
        return
    show_trace(chat.screen, chat.agent.sessions.trace(chat.session_id, user_id=chat.args.user, last=1), brief=True)
    chat.screen.remark(f"In full: {command_line(chat.args, 'trace', chat.session_id, '--last', '1')}", exact=True)


def _help(chat: Chat, _: str) -> None:
    chat.screen.show(columns([(name, purpose) for name, (purpose, _) in COMMANDS.items()]))
    chat.screen.remark(_KEYS)


def _leave(chat: Chat, _: str) -> None:
    raise EOFError


COMMANDS: dict[str, tuple[str, Callable[[Chat, str], None]]] = {
    "/new": ("start a new session", _new),
    "/sessions": ("list your latest sessions", _list),
    "/open": ("go on with the session whose id, or its start, follows", _open),
    "/rename": ("give the session the title that follows", _rename),
    "/model": ("show the model, or change to the one whose name follows", _model),
    "/image": ("attach the image that follows to your next message; alone, attach none", _image),
    "/file": ("attach the document that follows to your next message; alone, attach none", _file),
    "/files": ("list the session's files", _files),
    "/show": ("show a file and what changed in it: /show [NAME [VERSION]]", _show),
    "/versions": ("list a file's versions: /versions [NAME]", _versions),
    "/save": ("write a file to disk: /save [NAME [VERSION] [PATH]]", _save),
    "/retry": ("get another reply in place of the last, or of an earlier turn's: /retry [TURN]", _retry),
    "/edit": ("change your last message, or an earlier turn's, and send it again: /edit [TURN]", _edit),
    "/undo": ("take back the last turn", _undo),
    "/resume": ("finish the last turn, or decide on a waiting call", _resume),
    "/trace": ("show the last turn's steps", _trace),
    "/usage": ("show the tokens and cost so far", _usage),
    "/tools": ("list the tools", lambda chat, _: chat.screen.show(tool_table(chat.agent))),
    "/help": ("show this", _help),
    "/quit": ("leave", _leave),
}
