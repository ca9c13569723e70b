"""One turn for `ask` and `resume`: the reply on stdout, and all else on stderr."""

import argparse
import sys
from collections.abc import Callable, Generator
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from turnkeeper.cli.exits import Exit, exit_for
from turnkeeper.cli.options import command_line
from turnkeeper.cli.printing import as_json, call_text, caveat, complain, explain, inert, line, tell
from turnkeeper.cli.warm_up import WarmUp, is_embedded
from turnkeeper.errors import ModelError
from turnkeeper.results import Event, Turn

if TYPE_CHECKING:
    from turnkeeper.agent import Agent

_EXIT_CODES = "Exit codes: 0 answered, 1 error, 2 usage, 3 waiting for a decision or an answer, 4 round limit reached."


def add_output_options(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXIT_CODES
    parser.add_argument("--json", action="store_true", help="print the whole turn as JSON")
    parser.add_argument("-q", "--quiet", action="store_true", help="do not say how to continue an answered session")


def take_turn(
    agent: "Agent",
    args: argparse.Namespace,
    session_id: str,
    whole: Callable[[], Turn],
    streamed: Callable[[], Generator[Event | Turn, None, None]],
) -> Exit:
    """The turn is streamed only where a person is watching."""
    resuming = command_line(args, "resume", session_id)
    cancelled, sent = "Cancelled before anything was sent.", f"Cancelled. To finish the turn: {resuming}"
    try:
        if sys.stdout.isatty() and not args.json:
            from turnkeeper.cli.screen import Screen

            screen, warm_up = Screen(), WarmUp()
            if is_embedded(agent, args.model):
                warm_up.start(agent, args.model)
            screen.wait_for(warm_up)
            cancelled = sent
            turn = screen.follow(streamed())
        else:
            cancelled = sent
            with redirect_stdout(sys.stderr):  # A tool may print.
                turn = whole()
            if args.json or turn.reply:
                print(as_json(turn.to_dict()) if args.json else inert(turn.reply))
    except ModelError as error:
        complain(f"{explain(error)} Your message is kept; then run: {resuming}")
        return Exit.ERROR
    except KeyboardInterrupt:
        tell(cancelled)
        return Exit.INTERRUPTED
    _advise(args, turn, resuming)
    return exit_for(turn.status)


def _advise(args: argparse.Namespace, turn: Turn, resuming: str) -> None:
    for call in turn.pending:
        if call.reason == "question":
            tell(f"{line(call.name)} asks: {call.description}\nAnswer with: {resuming} --answer TEXT")
            return
        tell(f"{line(call.description)}\n  {call_text(call.name, call.args)}")
    if turn.pending:
        if not all(call.approver for call in turn.pending):
            tell(f"Decide with: {resuming} --approve   (or --reject, --edit JSON)")
        if any(call.approver for call in turn.pending):
            tell(f"The approver decides with: {resuming} --by NAME --approve   (or --reject, --edit JSON)")
        return
    if warning := caveat(turn.finish_reason, turn.status):
        tell(warning)
    if not args.quiet and not args.json:
        tell(f"Continue with: {command_line(args, 'ask', '--session', turn.session_id)} MESSAGE")
