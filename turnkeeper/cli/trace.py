"""`turnkeeper trace`."""

import argparse

from turnkeeper.cli.exits import UsageError
from turnkeeper.cli.files import write_text
from turnkeeper.cli.options import add_options, add_session_argument, add_turn_choice, named_or_latest, open_sessions
from turnkeeper.cli.printing import as_json


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_session_argument(parser)
    add_turn_choice(parser)
    form = parser.add_mutually_exclusive_group()
    form.add_argument("--brief", action="store_true", help="one line a step")
    form.add_argument("--json", action="store_true", help="print the steps as JSON")
    form.add_argument("--html", metavar="FILE", help="write the inspector's view as one file")
    add_options(parser, "user", "db", "agent")


def run(args: argparse.Namespace) -> int:
    if args.html and args.last is not None:
        raise UsageError("--html writes the whole session, or one --turn. Leave out --last.")
    with open_sessions(args) as sessions:
        session_id = named_or_latest(args, sessions)
        if args.html:
            from turnkeeper.inspector import trace_html

            write_text(args.html, trace_html(sessions, session_id, args.user, args.turn))
            return 0
        turns = sessions.trace(session_id, user_id=args.user, turn=args.turn, last=args.last)
    if args.json:
        print(as_json(turns))
    else:
        from turnkeeper.cli.screen import Screen
        from turnkeeper.cli.steps import show_trace

        show_trace(Screen(), turns, brief=args.brief)
    return 0
