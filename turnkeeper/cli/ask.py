"""`turnkeeper ask`."""

import argparse
import sys

from turnkeeper.cli.exits import UsageError
from turnkeeper.cli.files import not_text, piped_text
from turnkeeper.cli.one_shot import add_output_options, take_turn
from turnkeeper.cli.options import add_options, add_session_choice, chosen_session, open_agent, turn_options


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("words", nargs="*", metavar="MESSAGE", help="text from a pipe is added after it")
    parser.add_argument("--image", action="append", metavar="FILE", help="send this image too; may be repeated")
    parser.add_argument("--request-id", metavar="ID", help="sending it again returns the same turn")
    add_output_options(parser)
    add_session_choice(parser)
    add_options(parser, "user", "model", "db", "agent")


def run(args: argparse.Namespace) -> int:
    from turnkeeper.agent import SendOptions
    from turnkeeper.runtime.turns import MAX_MESSAGE_CHARS, new_session_id

    # One character over the limit is enough for the agent to refuse the message.
    parts = (" ".join(word for word in args.words if word != "-"), _piped(MAX_MESSAGE_CHARS + 1))
    message = "\n\n".join(part for part in parts if part.strip())
    if not (message or args.image):
        raise UsageError('There is no message. Write turnkeeper ask "your message", or pipe text in.')
    with open_agent(args) as agent:
        chosen = chosen_session(args, agent.sessions)
        session_id = new_session_id(args.user, args.request_id) if chosen is None else chosen
        options: SendOptions = {
            **turn_options(args),
            "session_id": session_id,
            "request_id": args.request_id,
            "images": args.image,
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
