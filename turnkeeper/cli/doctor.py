"""`turnkeeper doctor`: check the set-up, play a short trial with guidance on and off, and recommend settings."""

import argparse
from collections.abc import Iterable
from typing import TYPE_CHECKING

from turnkeeper.cli.options import add_options, open_agent
from turnkeeper.cli.printing import Exit, line

if TYPE_CHECKING:
    from turnkeeper.evaluation.checkup import Finding


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_options(parser, "model", "db", "agent", "user")
    parser.add_argument("--no-calls", action="store_true", help="send the model no message")


def run(args: argparse.Namespace) -> int:
    from turnkeeper.evaluation.checkup import check_agent, check_up

    if not args.agent:
        return _report(check_up(args.model, args.db, trial=not args.no_calls))
    with open_agent(args) as agent:
        return _report(check_agent(agent, args.model, args.user, trial=not args.no_calls))


def _report(findings: Iterable["Finding"]) -> Exit:
    levels = set()
    for finding in findings:
        levels.add(finding.level)
        print(f"{finding.level:<7} {finding.subject:<12} {line(finding.text)}", flush=True)
    if not levels & {"advice", "failed"}:
        print("No setting needs to change.")
    return Exit.ERROR if "failed" in levels else Exit.OK
