"""The options that commands share, and opening the agent, database and session that they name."""

import argparse
import importlib
import re
import shlex
import sys
from collections.abc import Iterator
from contextlib import closing, contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from turnkeeper.common.environment import redact
from turnkeeper.common.identity import DEFAULT_USER
from turnkeeper.errors import ConfigError, InvalidInput, SessionNotFound, TurnkeeperError
from turnkeeper.settings import load_settings

if TYPE_CHECKING:
    from turnkeeper.agent import Agent, TurnOptions
    from turnkeeper.sessions import Sessions
    from turnkeeper.storage.keys import Keys

Option = Literal["user", "session", "model", "db", "agent"]

_OPTIONS: dict[Option, tuple[tuple[str, ...], dict[str, Any]]] = {
    "user": (("-u", "--user"), {"metavar": "ID", "default": DEFAULT_USER, "help": "act as this user"}),
    "session": (("-s", "--session"), {"metavar": "ID", "help": "the session to continue or start"}),
    "model": (("-m", "--model"), {"metavar": "NAME", "help": "provider/name or local, in place of AGENT_MODEL"}),
    "db": (("--db",), {"metavar": "PATH", "help": "a SQLite file or postgresql:// URL, in place of AGENT_DB"}),
    "agent": (("--agent",), {"metavar": "SPEC", "help": "your own Agent, as module:name or file.py:name"}),
}
_GENERATED = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SHORTEST = 4
_LISTED = 5


class Database(NamedTuple):
    """The parts of an `Agent` that need no model."""

    sessions: "Sessions"
    keys: "Keys"


def add_options(parser: argparse.ArgumentParser, *names: Option) -> None:
    """Add the named common options; with none named, all of them."""
    for name in names or _OPTIONS:
        flags, details = _OPTIONS[name]
        parser.add_argument(*flags, **details)


def add_session_choice(parser: argparse.ArgumentParser) -> None:
    """For commands that start a session unless told otherwise. `chosen_session` reads it."""
    one = parser.add_mutually_exclusive_group()
    flags, details = _OPTIONS["session"]
    one.add_argument(*flags, **details)
    one.add_argument("-c", "--continue", action="store_true", dest="latest", help="continue the latest session")


def add_session_argument(parser: argparse.ArgumentParser, purpose: str = "left out: the latest session") -> None:
    """For commands that act on a session that exists. `named_or_latest` reads it."""
    one = parser.add_mutually_exclusive_group()
    one.add_argument("id", nargs="?", metavar="ID", help=purpose)
    one.add_argument("-s", "--session", metavar="ID", help="the same as ID")


def add_turn_choice(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--turn", type=whole_number, metavar="N", help="only this turn")
    parser.add_argument("--last", type=whole_number, metavar="N", help="only the latest N turns")


def whole_number(text: str) -> int:
    if not text.isdecimal() or len(text) > 9:
        raise argparse.ArgumentTypeError(f"{text!r} is not a whole number from 0")
    return int(text)


def chosen_session(args: argparse.Namespace, sessions: "Sessions") -> str | None:
    if args.latest:
        return _latest(args, sessions)
    return None if args.session is None else full_id(sessions, args.session, args.user, generated_only=True)


def named_or_latest(args: argparse.Namespace, sessions: "Sessions") -> str:
    named: str | None = args.session if args.id is None else args.id
    return _latest(args, sessions) if named is None else full_id(sessions, named, args.user)


def command_line(args: argparse.Namespace, command: str, *words: str) -> str:
    """A command to paste into a shell, with the same user, database and agent, and no password."""
    parts = ["turnkeeper", command, *words]
    for name in ("user", "db", "agent") if command in ("trace", "files") else ("user", "model", "db", "agent"):
        if (value := getattr(args, name)) and (name, value) != ("user", DEFAULT_USER):
            parts += [f"--{name}", redact(value, {})]
    return shlex.join(parts)


def open_agent(args: argparse.Namespace) -> "Agent":
    """The agent that the options name, for use in a `with` block. Pass `turn_options(args)` to its turns."""
    from turnkeeper.agent import Agent

    db = getattr(args, "db", None)
    if spec := getattr(args, "agent", None):
        if db:
            raise ConfigError("--db cannot change the database of your own agent. Leave it out, or set db= there.")
        return load_agent(spec)
    with redirect_stdout(sys.stderr):  # A file in the tools folder may print.
        return Agent(getattr(args, "model", None), db=db)


def turn_options(args: argparse.Namespace) -> "TurnOptions":
    """The user's own agent is already built, so there `--model` goes with each turn."""
    return {"user_id": args.user, "model": args.model if args.agent else None}


@contextmanager
def open_data(args: argparse.Namespace) -> Iterator["Agent | Database"]:
    """The sessions and keys. Without `--agent`, this loads neither LangGraph nor a model."""
    from turnkeeper.sessions import Sessions
    from turnkeeper.storage.keys import Keys
    from turnkeeper.storage.store import Store

    if args.agent:
        with open_agent(args) as agent:
            yield agent
    else:
        with closing(Store(load_settings(db=args.db).db)) as store:
            yield Database(Sessions(store), Keys(store.db, store.now))


@contextmanager
def open_sessions(args: argparse.Namespace) -> Iterator["Sessions"]:
    with open_data(args) as data:
        yield data.sessions


def load_agent(spec: str) -> "Agent":
    """`module:name` or `file.py:name`, where the name is an Agent or a function that returns one."""
    from turnkeeper.agent import Agent

    source, _, name = spec.rpartition(":")
    if not source or not name.isidentifier():
        raise ConfigError(f'"{spec}" does not name an agent. Write module:name or file.py:name, such as app:agent.')
    try:
        with redirect_stdout(sys.stderr):
            found = getattr(_import(source), name, None)
            if found is None:
                raise ConfigError(f'{source} has no "{name}". Name the variable that holds your Agent.')
            agent = found() if callable(found) and not isinstance(found, Agent) else found
    except TurnkeeperError:
        raise
    except Exception as error:
        raise ConfigError(f"Cannot load {spec}: {type(error).__name__}: {error}") from error
    if not isinstance(agent, Agent):
        raise ConfigError(f"{spec} is a {type(agent).__name__}. Name an Agent, or a function that returns one.")
    return agent


def _latest(args: argparse.Namespace, sessions: "Sessions") -> str:
    for info in sessions.list(user_id=args.user, limit=1):
        return info.id
    raise InvalidInput(f'User "{args.user}" has no sessions yet. Start one with "turnkeeper chat".')


def _import(source: str) -> object:
    """As `python file.py` would, a file finds the modules beside it."""
    if not source.endswith(".py"):
        sys.path.insert(0, str(Path.cwd()))
        return importlib.import_module(source)
    from importlib.util import module_from_spec, spec_from_file_location

    path = Path(source).expanduser().resolve()
    name = f"_agent_{path.stem}" if path.stem in sys.modules else path.stem
    found = spec_from_file_location(name, path)
    if not path.is_file() or found is None or found.loader is None:
        raise ConfigError(f"There is no file {source}. Give its path from the current folder.")
    sys.path[:0] = [str(path.parent), str(Path.cwd())]
    module = sys.modules[name] = module_from_spec(found)
    found.loader.exec_module(module)
    return module


def full_id(sessions: "Sessions", given: str, user_id: str, *, generated_only: bool = False) -> str:
    """The id of the user's session that is named so, else of the one whose id starts so, else `given`.

    A command that changes a session passes `generated_only`: `order-1` must not start, approve or delete `order-12`.
    """
    try:
        return sessions.get(given, user_id=user_id, last=0).id
    except SessionNotFound:
        if generated_only and (len(given) < _SHORTEST or not re.fullmatch("[0-9a-f-]+", given)):
            return given
    ids = [info.id for info in sessions.list(user_id=user_id) if info.id.startswith(given)]
    ids = [each for each in ids if not generated_only or _GENERATED.fullmatch(each)]
    if len(ids) > 1:
        some = ", ".join(ids[:_LISTED]) + ", …" * (len(ids) > _LISTED)
        raise InvalidInput(f'{len(ids)} sessions start with "{given}": {some}. Give more of the id.')
    return ids[0] if ids else given
