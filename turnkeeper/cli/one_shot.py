"""One turn for `ask` and `resume`: the reply on stdout, and all else on stderr."""

import argparse
import sys
from collections.abc import Callable, Generator
from contextlib import redirect_stdout, suppress
from typing import TYPE_CHECKING

from turnkeeper.cli.exits import Exit, exit_for
from turnkeeper.cli.options import command_line
from turnkeeper.cli.printing import as_json, call_text, complain, explain, inert, line, tell
from turnkeeper.errors import ModelError
from turnkeeper.results import Event, Status, Turn

if TYPE_CHECKING:
    from turnkeeper.agent import Agent

_EXIT_CODES = "Exit codes: 0 answered, 1 error, 2 usage, 3 waiting for a decision or an answer, 4 round limit reached."


def add_output_options(parser: argparse.ArgumentParser) -> None:
    parser.epilog = _EXIT_CODES
    parser.add_argument("--json", action="store_true", help="print the whole turn as JSON")
    parser.add_argument("-q", "--quiet", action="store_true", help="do not say how to continue an answered session")


def load_embedded_model(agent: "Agent", args: argparse.Namespace) -> None:
    """Before anything is drawn in place, which would hide the download's progress bar."""
    spec = args.model or agent.setup.models[0]
    if isinstance(spec, str) and spec.partition("/")[0] == "local":
        tell("Loading the model…")
        with suppress(ModelError):  # The turn reports it, and keeps the message.
            agent.setup.model(spec).traits(agent.setup.settings)


def take_turn(
    agent: "Agent",
    args: argparse.Namespace,
    session_id: str,
    whole: Callable[[], Turn],
    streamed: Callable[[], Generator[Event | Turn, None, None]],
) -> Exit:
    """The turn is streamed only where a person is watching."""
    resuming = command_line(args, "resume", session_id)
    try:
        if sys.stdout.isatty() and not args.json:
            from turnkeeper.cli.screen import Screen

            load_embedded_model(agent, args)
            turn = Screen().follow(streamed())
        else:
            with redirect_stdout(sys.stderr):  # A tool may print.
                turn = whole()
            if args.json or turn.reply:
                print(as_json(turn.to_dict()) if args.json else inert(turn.reply))
    except ModelError as error:
        complain(f"{explain(error)} Your message is kept; then run: {resuming}")
        return Exit.ERROR
    except KeyboardInterrupt:
        tell(f"Cancelled. To finish the turn: {resuming}")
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
        tell(f"Decide with: {resuming} --approve   (or --reject, --edit JSON)")
        return
    if turn.status == Status.MAX_ROUNDS:
        tell("The round limit was reached, so this answer may be incomplete.")
    if not args.quiet and not args.json:
        tell(f"Continue with: {command_line(args, 'ask', '--session', turn.session_id)} MESSAGE")
