"""`turnkeeper recall`."""

import argparse

from turnkeeper.cli.options import add_options, open_agent, whole_number
from turnkeeper.cli.printing import as_json, inert, line, local_time, tell

_SHOWN_CELLS = 400


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="+", metavar="QUERY", help="what to look for")
    parser.add_argument("-k", "--limit", type=whole_number, default=10, metavar="N", help="how many hits (10)")
    parser.add_argument("--full", action="store_true", help="print each message whole")
    parser.add_argument("--json", action="store_true", help="print the hits as JSON")
    add_options(parser, "user", "db", "agent")


def run(args: argparse.Namespace) -> int:
    with open_agent(args) as agent:
        hits = agent.recall(" ".join(args.words), user_id=args.user, k=args.limit)
    if args.json:
        print(as_json(hits))
        return 0
    for hit in hits:
        text = inert(hit.text).replace("\n", "\n  ") if args.full else line(hit.text, _SHOWN_CELLS)
        print(f"{local_time(hit.at)} · {hit.role} · session {hit.session_id}, turn {hit.turn}\n  {text}\n")
    if not hits:
        tell("Nothing was found.")
    return 0
