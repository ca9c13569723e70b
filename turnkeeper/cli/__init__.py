"""The `turnkeeper` command. A subcommand is a file here with `add_arguments(parser)` and `run(args)`."""

import argparse
import io
import os
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import NoReturn

from turnkeeper.cli.printing import Exit, UsageError, complain, explain

COMMANDS = {
    "chat": "hold a conversation",
    "ask": "send one message and print the reply",
    "resume": "decide on a waiting call, or finish a turn that was cut off",
    "sessions": "list, show, export, load, fork and delete sessions",
    "files": "list, show and save a session's files",
    "recall": "search everything that a user has said and been told",
    "trace": "show every step, with exactly what the model was sent",
    "tools": "list the tools on offer",
    "doctor": "check the set-up and the model",
    "eval": "run scenarios and score a model",
    "serve": "run the HTTP service and the inspector",
    "keys": "make and revoke the service's API keys",
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise UsageError(f'{message}. See "{self.prog} --help".')


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit code."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(encoding=None if stream.isatty() else "utf-8", errors="backslashreplace")
    try:
        code = _run(list(sys.argv[1:] if argv is None else argv))
        sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes again as it exits, and would report the same failure.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return Exit.CLOSED_PIPE
    except KeyboardInterrupt:
        return Exit.INTERRUPTED
    except UsageError as error:
        complain(str(error))
        return Exit.USAGE
    except Exception as error:
        if os.environ.get("TURNKEEPER_TRACEBACK"):
            raise
        complain(explain(error))
        return Exit.ERROR
    return code


def _run(words: list[str]) -> int:
    if words and words[0] in COMMANDS:
        # Only the chosen command is imported, so none pays for another's libraries.
        command = import_module(f"turnkeeper.cli.{words[0]}")
        parser = _Parser(prog=f"turnkeeper {words[0]}", description=f"turnkeeper {words[0]}: {COMMANDS[words[0]]}.")
        command.add_arguments(parser)
        return int(command.run(parser.parse_args(words[1:])))
    parser = _Parser(
        prog="turnkeeper",
        description="A multi-turn, tool-using agent.",
        epilog='"turnkeeper COMMAND --help" gives its options. Start with "turnkeeper chat".',
    )
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    listed = parser.add_subparsers(title="commands", metavar="COMMAND", dest="command")
    for name, purpose in COMMANDS.items():
        listed.add_parser(name, help=purpose)
    if words and words[0].startswith("-") and words[0] not in ("-h", "--help", "--version"):
        parser.error(f"the command comes first, then options such as {words[0].partition('=')[0]}")
    if parser.parse_args(words).version:
        from importlib.metadata import version

        print("turnkeeper", version("turnkeeper"))
    else:
        parser.print_help()
    return Exit.OK
