"""`turnkeeper ask`, and the single turn that it shares with `resume`: the reply on stdout, and all else on stderr."""

import argparse
import sys
from collections.abc import Callable, Generator
from contextlib import redirect_stdout
from typing import TYPE_CHECKING

from turnkeeper.cli.options import (
    add_options,
    add_session_choice,
    chosen_session,
    command_line,
    open_agent,
    turn_options,
    whole_number,
)
from turnkeeper.cli.printing import (
    Exit,
    UsageError,
    as_json,
    call_text,
    caveat,
    complain,
    exit_for,
    explain,
    file_text,
    inert,
    line,
    tell,
)
from turnkeeper.cli.streams import not_text, piped_text
from turnkeeper.errors import ModelError
from turnkeeper.results import Event, Turn

if TYPE_CHECKING:
    from turnkeeper.agent import Agent

_EXIT_CODES = "Exit codes: 0 answered, 1 error, 2 usage, 3 waiting for a decision or an answer, 4 round limit reached."


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", metavar="MESSAGE", help="text from a pipe is added after it")
    parser.add_argument("-f", "--file", action="append", metavar="FILE", help="send this document too; may be repeated")
    parser.add_argument("--image", action="append", metavar="FILE", help="send this image too; may be repeated")
    parser.add_argument("--request-id", metavar="ID", help="sending it again returns the same turn")
    replacing = "replace this turn and all later ones; with no message, send its own again"
    parser.add_argument("--replace-turn", type=whole_number, metavar="N", help=replacing)
    add_output_options(parser)
    add_session_choice(parser)
    add_options(parser, "user", "model", "db", "agent")


def run(args: argparse.Namespace) -> int:
    from turnkeeper.agent import SendOptions
    from turnkeeper.turns import MAX_MESSAGE_CHARS, new_session_id

    # One character over the limit is enough for the agent to refuse the message.
    parts = (" ".join(word for word in args.words if word != "-"), _piped(MAX_MESSAGE_CHARS + 1))
    message = "\n\n".join(part for part in parts if part.strip())
    if not (message or args.image or args.file or args.replace_turn is not None):
        raise UsageError('There is no message. Write turnkeeper ask "your message", or pipe text in.')
    with open_agent(args) as agent:
        chosen = chosen_session(args, agent.sessions)
        session_id = new_session_id(args.user, args.request_id) if chosen is None else chosen
        options: SendOptions = {
            **turn_options(args),
            "session_id": session_id,
            "request_id": args.request_id,
            "images": args.image,
            "files": args.file,
            "replace_turn": args.replace_turn,
            "if_busy": "wait",
            "yes_words": None,
        }
        return take_turn(
            agent, args, session_id, lambda: agent.send(message, **options), lambda: agent.stream(message, **options)
        )


def _piped(limit: int) -> str:
    if sys.stdin is None or sys.stdin.isatty():
        return ""
    try:
        text = piped_text().read(limit)
    except UnicodeDecodeError:
        raise not_text() from None
    return text if len(text) == limit else text.rstrip("\n")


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
            from turnkeeper.cli.screen import Screen, WarmUp, is_embedded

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
    if not args.quiet and not args.json:
        for file in turn.files:
            saving = command_line(args, "files", "save", file.name, "--session", turn.session_id)
            tell(f"{file_text(file.name, file.version)} Save it with: {saving}")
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
