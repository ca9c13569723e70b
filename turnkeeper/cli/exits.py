"""How a command ends."""

from enum import IntEnum

from turnkeeper.results import Status


class Exit(IntEnum):
    OK = 0
    ERROR = 1
    USAGE = 2
    NEEDS_APPROVAL = 3
    MAX_ROUNDS = 4
    STOPPED = 5
    INTERRUPTED = 130
    CLOSED_PIPE = 141


class UsageError(Exception):
    """The command line itself is wrong."""


def exit_for(status: Status) -> Exit:
    return Exit.OK if status is Status.ANSWERED else Exit[status.name]
