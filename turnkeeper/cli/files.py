"""`turnkeeper files`: list, show and save a session's files. The chat's commands share these functions."""

import argparse
import difflib
import os
import shutil
import sys
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from turnkeeper.cli.options import add_options, add_session_argument, named_or_latest, open_sessions, whole_number
from turnkeeper.cli.printing import Exit, UsageError, as_json, columns, line, tell
from turnkeeper.cli.screen import Screen
from turnkeeper.common.file import File
from turnkeeper.errors import InvalidInput
from turnkeeper.results import VersionInfo

if TYPE_CHECKING:
    from turnkeeper.sessions import Sessions

_MOST_LINES_ALIGNED = 2000
_DIFF_COLOURS = {"-": "red", "+": "green", "@": "cyan"}
_ORIGINS = {
    "sent": "an attachment",
    "message": "a message",
    "reply": "a reply",
    "edit": "an edit",
    "tool": "a tool",
    "state": "a tool's state",
}


class FileExists(InvalidInput):
    """Saving would replace a file on disk."""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", dest="action", required=True)
    listed = actions.add_parser("list", help="list the newest version of each file")
    add_session_argument(listed)
    listed.add_argument("--json", action="store_true", help="print JSON")
    show = actions.add_parser("show", help="print a file's text, and what changed in that version")
    save = actions.add_parser("save", help="write a file to disk")
    versions = actions.add_parser("versions", help="list a file's versions")
    for action in (show, save, versions):
        action.add_argument("name", metavar="NAME", help='as "files list" shows it')
        add_session_argument(action)
    versions.set_defaults(version=None)
    for action in (show, save):
        action.add_argument("--version", type=whole_number, metavar="N", help="left out: the newest")
    show.add_argument("--changes", action="store_true", help="print only what changed")
    save.add_argument("-o", "--output", default=".", metavar="PATH", help="a file or folder; - is standard output")
    save.add_argument("-f", "--force", action="store_true", help="replace a file that is there")
    for action in (listed, show, save, versions):
        add_options(action, "user", "db", "agent")


def run(args: argparse.Namespace) -> int:
    with open_sessions(args) as sessions:
        session_id = named_or_latest(args, sessions)
        if args.action == "list":
            files = sessions.files(session_id, user_id=args.user)
            print(as_json([file.describe() for file in files]) if args.json else file_table(files))
            return Exit.OK
        file = sessions.file(session_id, args.name, user_id=args.user, version=args.version)
        if args.action == "versions":
            print(version_table(sessions.versions(session_id, file.name, user_id=args.user)))
        elif args.action == "show":
            show_file(Screen(), file, version_before(sessions, session_id, args.user, file), whole=not args.changes)
        elif args.output != "-":
            try:
                tell(save_file(file, args.output, replace=args.force))
            except FileExists as error:
                raise FileExists(f"{error} Add --force to replace it, or give another --output.") from None
        elif sys.stdout.isatty():
            raise UsageError('A terminal would act on the raw bytes. Send them to a pipe, or use "files show".')
        else:
            sys.stdout.buffer.write(file.data)
    return Exit.OK


def file_table(files: Sequence[File]) -> str:
    rows = [(str(file.version), f"{len(file.data):,}", file.name) for file in files]
    return columns([("VERSION", "BYTES", "NAME"), *rows]) if rows else "No files."


def version_table(versions: Sequence[VersionInfo]) -> str:
    rows = [(str(each.version), str(each.turn), f"{each.size:,}", _ORIGINS[each.origin]) for each in versions]
    return columns([("VERSION", "TURN", "BYTES", "FROM"), *rows])


def version_before(sessions: "Sessions", session_id: str, user_id: str, file: File) -> File | None:
    """Numbers have gaps where a turn was replaced or the file was deleted."""
    numbers = (each.version for each in sessions.versions(session_id, file.name, user_id=user_id))
    before = max((number for number in numbers if number < file.version), default=0)
    return sessions.file(session_id, file.name, user_id=user_id, version=before) if before else None


def show_file(screen: Screen, file: File, before: File | None, *, whole: bool = True) -> None:
    """In a pipe, stdout gets the text or else the changes, and the rest goes to stderr."""
    screen.remark(f"{line(file.name)} · version {file.version}", "bold")
    if not file.text:
        screen.remark("It has no text to show. Save it to open it.")
        return
    if whole and file.media_type == "text/markdown":
        screen.reply(file.text.removesuffix("\n"))
    elif whole:
        screen.show(file.text.removesuffix("\n"))
    if before is None:
        screen.remark("This is its first version.")
        return
    screen.gap()
    changes = list(_changes(before.text.splitlines(), file.text.splitlines()))
    screen.remark(f"Changed since version {before.version}:" if changes else "No line of it changed.")
    for change in changes:
        if whole:
            screen.remark(change, _DIFF_COLOURS.get(change[0], "dim"), exact=True)
        else:
            screen.show(change, _DIFF_COLOURS.get(change[0], "dim"))


def _changes(old: list[str], new: list[str]) -> Iterator[str]:
    """A unified diff. That can take quadratic time, so for a long file it is just the lines that went and came."""
    if max(len(old), len(new)) <= _MOST_LINES_ALIGNED:
        yield from list(difflib.unified_diff(old, new, n=1, lineterm=""))[2:]
        return
    for mark, extra in (("-", Counter(old) - Counter(new)), ("+", Counter(new) - Counter(old))):
        yield from (mark + text for text in extra.elements())
    if old != new and Counter(old) == Counter(new):
        yield "@@ The same lines, in another order. @@"


def save_file(file: File, output: str, *, replace: bool) -> str:
    """Write to `output`, or into it if it is a folder. Returns what to tell the person."""
    path = Path(os.path.expanduser(output))  # noqa: PTH111 (Path.expanduser raises for an unknown user.)
    if os.path.isdir(path) or output.endswith(("/", os.sep)):  # noqa: PTH112
        # No name holds a slash, but on Windows "C:x" is on another drive, and "x:y" is a stream of the file x.
        path /= file.name.replace(":", "_")
    try:
        if replace:
            _replace(path, file.data)
        else:
            with path.open("xb") as opened:
                opened.write(file.data)
    except FileExistsError:
        raise FileExists(f"{path} exists.") from None
    except OSError as error:
        raise InvalidInput(f"Cannot write {path}: {error.strerror}. Give another path.") from None
    return f"Saved version {file.version} of {file.name} as {path}."


def _replace(path: Path, data: bytes) -> None:
    """The old file stays whole if writing fails. A link is replaced, and not followed out of the folder."""
    with TemporaryDirectory(dir=path.parent) as folder:
        (new := Path(folder, "new")).write_bytes(data)
        if path.is_file():
            shutil.copymode(path, new)
        new.replace(path)
