"""`turnkeeper doctor`: check the set-up, try a few calls, and recommend settings."""

import argparse

from turnkeeper.cli.exits import Exit
from turnkeeper.cli.printing import line


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-m", "--model", help="provider/name; left out: AGENT_MODEL")
    parser.add_argument("--db", help="a SQLite file or a postgresql:// URL; left out: AGENT_DB")
    parser.add_argument("--no-calls", action="store_true", help="send the model no message")


def run(args: argparse.Namespace) -> int:
    from turnkeeper.evaluation.checkup import check_up

    levels = set()
    for finding in check_up(args.model, args.db, trial=not args.no_calls):
        levels.add(finding.level)
        print(f"{finding.level:<7} {finding.subject:<12} {line(finding.text)}", flush=True)
    if levels == {"ok"}:
        print("No setting needs to change.")
    return Exit.ERROR if "failed" in levels else Exit.OK
