"""`turnkeeper sessions`."""

import argparse
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from turnkeeper.cli.options import (
    add_options,
    add_session_argument,
    add_turn_choice,
    full_id,
    named_or_latest,
    open_agent,
    open_sessions,
    whole_number,
)
from turnkeeper.cli.printing import (
    Exit,
    UsageError,
    as_json,
    call_text,
    columns,
    counted,
    inert,
    line,
    local_time,
    queued_text,
    tell,
)
from turnkeeper.cli.streams import read_json, write_text
from turnkeeper.results import Pending, SessionInfo

if TYPE_CHECKING:
    from turnkeeper.sessions import Sessions

_LISTED = 20


def add_arguments(parser: argparse.ArgumentParser) -> None:
    actions = parser.add_subparsers(title="actions", metavar="ACTION", required=True)

    def action(
        name: str, work: Callable[["Sessions", argparse.Namespace], int | None], purpose: str, own_user: bool = True
    ) -> argparse.ArgumentParser:
        sub = actions.add_parser(name, help=purpose, description=f"{purpose.capitalize()}.")
        sub.set_defaults(work=work)
        add_options(sub, *(("user", "db", "agent") if own_user else ("db", "agent")))
        return sub

    listed = action("list", _list, "list sessions, most recently used first")
    listed.add_argument("--waiting", action="store_true", help="only those with a call that waits for the user")
    listed.add_argument("-n", "--limit", type=whole_number, metavar="N", help=f"on a terminal {_LISTED}, else all")

    queue = action("waiting", _waiting, "list every user's calls that wait for an approver", own_user=False)
    queue.add_argument("--approver", metavar="ROLE", help="only this role's")

    show = action("show", _show, "print a session's messages, calls and summary")
    add_session_argument(show)
    add_turn_choice(show)

    rename = action("rename", _rename, "give a session a title")
    rename.add_argument("title", metavar="TITLE")
    add_session_argument(rename)

    export = action("export", _export, "write a whole session as JSON")
    add_session_argument(export)
    export.add_argument("-o", "--output", default="-", metavar="FILE", help="left out: standard output")
    export.add_argument("--scenario", action="store_true", help='write a scenario for "turnkeeper eval" instead')

    load = action("load", _load, "add a session from an export or a plain history, and print its id")
    load.add_argument("file", metavar="FILE", help="- is standard input")
    load.add_argument("-s", "--session", metavar="ID", help="its id; left out: the export's own, or a new one")

    fork = action("fork", _fork, "copy a session up to a turn, and print the copy's id")
    add_session_argument(fork)
    fork.add_argument("--turn", type=whole_number, metavar="N", help="the last turn to keep; left out: all")
    fork.add_argument("--new-id", metavar="ID", help="the copy's id")

    delete = action("delete", _delete, "remove every trace of these sessions")
    delete.add_argument("ids", nargs="+", metavar="ID")

    forget = action("forget", _forget, "delete all of a user's sessions and their profile", own_user=False)
    forget.add_argument("name", nargs="?", metavar="USER")
    forget.add_argument("-u", "--user", metavar="ID", help="the same as USER")

    expire = action("expire", _expire, "delete unused sessions, except those that wait for the user", own_user=False)
    expire.add_argument("--days", type=float, default=30, metavar="N", help="unused for this long (30)")
    expire.add_argument("--dry-run", action="store_true", help="print the ids and delete nothing")
    expire.add_argument("-u", "--user", metavar="ID", help="only this user's; left out: everyone's")

    for sub in (listed, queue, show):
        sub.add_argument("--json", action="store_true", help="print JSON")
    for sub in (delete, forget, expire):
        sub.add_argument("-y", "--yes", action="store_true", help="do not ask first on a terminal")


def run(args: argparse.Namespace) -> int:
    if getattr(args, "scenario", False):
        return _export_scenario(args)
    with open_sessions(args) as sessions:
        return args.work(sessions, args) or Exit.OK


def listing(found: Sequence[SessionInfo]) -> str:
    rows = [(info.id, local_time(info.used_at), str(info.turns), info.status, info.title) for info in found]
    return columns([("SESSION", "LAST USED", "TURNS", "STATUS", "TITLE"), *rows]) if rows else "No sessions."


def _list(sessions: "Sessions", args: argparse.Namespace) -> None:
    short = args.limit is None and sys.stdout.isatty() and not args.json
    found = sessions.list(user_id=args.user, waiting=args.waiting, limit=_LISTED + 1 if short else args.limit)
    if args.json:
        print(as_json(found))
    elif not found:
        tell(f'User "{args.user}" has no {"waiting " * args.waiting}sessions.')
    else:
        print(listing(found[:_LISTED] if short else found))
        if short and len(found) > _LISTED:
            tell("There are more; --limit N shows them.")


def _warnings(call: Pending) -> list[str]:
    """What an approver should know before deciding."""
    warnings = ["It may already have run."] * bool(call.attempts) + ["It is in a copy of a session."] * call.in_copy
    return warnings + [f"The user has since written: {message}" for message in call.messages]


def _waiting(sessions: "Sessions", args: argparse.Namespace) -> None:
    found = sessions.waiting(approver=args.approver)
    rows = []
    for info in found:
        for call in info.pending:
            whose = info.id, info.user_id, local_time(info.used_at), call.approver or ""
            rows += [(*whose, call_text(call.name, call.args)), *(("", "", "", "", text) for text in _warnings(call))]
    if args.json:
        print(as_json(found))
    elif rows:
        print(columns([("SESSION", "USER", "LAST USED", "APPROVER", "CALL"), *rows]))
    else:
        tell("No call waits for an approver.")


def _show(sessions: "Sessions", args: argparse.Namespace) -> None:
    session = sessions.get(named_or_latest(args, sessions), user_id=args.user, turn=args.turn, last=args.last)
    if args.json:
        print(as_json(session))
        return
    from turnkeeper.cli.screen import Screen

    screen = Screen()
    screen.show(f"Session {session.id} · {counted(session.turns, 'turn')} · {session.status}", "bold")
    screen.show(line(session.title))
    if session.summary:
        screen.show("\nSummary", "dim")
        screen.reply(session.summary)
    screen.transcript(session.messages, whole=True)
    for item in session.inbox:
        screen.show(queued_text(item), "dim")
    for call in session.pending:
        screen.show(f"Waiting: {line(call.description)}\n  {call_text(call.name, call.args)}", "yellow")


def _rename(sessions: "Sessions", args: argparse.Namespace) -> None:
    info = sessions.update(named_or_latest(args, sessions), user_id=args.user, title=args.title)
    tell(f'Session {info.id} is now "{line(info.title)}".')


def _export(sessions: "Sessions", args: argparse.Namespace) -> None:
    write_text(args.output, as_json(sessions.export(named_or_latest(args, sessions), user_id=args.user)))


def _export_scenario(args: argparse.Namespace) -> int:
    from turnkeeper.evaluation import scenario_from_session

    with open_agent(args) as agent:
        write_text(args.output, scenario_from_session(agent, named_or_latest(args, agent.sessions), args.user))
    return Exit.OK


def _load(sessions: "Sessions", args: argparse.Namespace) -> None:
    info = sessions.load(read_json(args.file), user_id=args.user, session_id=args.session)
    print(info.id)
    tell(f"Loaded {counted(info.turns, 'turn')}.")


def _fork(sessions: "Sessions", args: argparse.Namespace) -> None:
    print(sessions.fork(named_or_latest(args, sessions), user_id=args.user, turn=args.turn, new_id=args.new_id).id)


def _delete(sessions: "Sessions", args: argparse.Namespace) -> int:
    # All are looked up first, so that one mistyped id deletes nothing.
    ids = dict.fromkeys(full_id(sessions, given, args.user, generated_only=True) for given in args.ids)
    found = [sessions.get(session_id, user_id=args.user, last=0) for session_id in ids]
    if not _confirmed(args, lambda: f"{listing(found)}\nDelete {counted(len(found), 'session')}"):
        return Exit.ERROR
    for session in found:
        sessions.delete(session.id, user_id=args.user)
    tell(f"Deleted {counted(len(found), 'session')}.")
    return Exit.OK


def _forget(sessions: "Sessions", args: argparse.Namespace) -> int:
    if len(named := {args.name, args.user} - {None}) != 1:
        raise UsageError("Name one user to forget, as in turnkeeper sessions forget default.")
    user = named.pop()
    if not _confirmed(
        args, lambda: f'Delete the profile and {counted(len(sessions.list(user_id=user)), "session")} of "{user}"'
    ):
        return Exit.ERROR
    tell(f'Deleted the profile and {counted(sessions.forget_user(user), "session")} of "{user}".')
    return Exit.OK


def _expire(sessions: "Sessions", args: argparse.Namespace) -> int:
    due = sessions.expire(args.days, user_id=args.user, dry_run=True)
    if due and not args.dry_run:
        whose = "all users" if args.user is None else f'"{args.user}"'
        if not _confirmed(args, lambda: f"Delete {counted(len(due), 'session')} of {whose}"):
            return Exit.ERROR
        due = sessions.expire(args.days, user_id=args.user)
    for session_id in due:
        print(session_id)
    tell(
        f"{'Would delete' if args.dry_run else 'Deleted'} {counted(len(due), 'session')} unused for {args.days:g} days."
    )
    return Exit.OK


def _confirmed(args: argparse.Namespace, question: Callable[[], str]) -> bool:
    """A script is not asked: it has nobody to answer."""
    if args.yes or sys.stdin is None or not sys.stdin.isatty():
        return True
    print(inert(question()), "for good? [y/N] ", end="", file=sys.stderr, flush=True)
    if sys.stdin.readline().strip().lower() in ("y", "yes"):
        return True
    tell("Nothing was deleted.")
    return False
