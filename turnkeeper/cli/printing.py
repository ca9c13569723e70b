"""Plain output and exit codes. Text from users, models and tools passes through `inert` before it is printed."""

import json
import re
import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from datetime import datetime
from enum import IntEnum
from typing import Any

from turnkeeper.errors import ConfigError, TurnkeeperError
from turnkeeper.results import Queued, Status, Usage

# Controls other than tab and newline, line separators, bidi embeddings, overrides and isolates, and lone surrogates.
_ACTIVE = r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]"

_CAVEATS = {
    "length": "The reply was cut off at the token limit. Ask for the rest, or raise AGENT_MAX_TOKENS.",
    "refusal": "The model or its provider refused to answer.",
    "max_rounds": "The round limit was reached, so this answer may be incomplete.",
    "stopped": "The turn was stopped by a hook, a tool or its budget of tokens.",
}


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


def inert(text: str) -> str:
    """Characters that a terminal would act on are shown as escapes, such as `\\x1b`."""
    return re.sub(_ACTIVE, lambda found: ascii(found[0])[1:-1], text.replace("\r\n", "\n"))


def line(text: str, width: int = 2000) -> str:
    """One inert line of at most `width` terminal cells."""
    from rich.cells import cell_len, set_cell_size

    flat = " ".join(inert(text[: width * 8]).split())
    return flat if cell_len(flat) <= width else set_cell_size(flat, width - 1).rstrip() + "…"


def as_json(value: object, indent: int | None = 2) -> str:
    """Exact for a parser, and inert on a terminal."""
    text = json.dumps(value, ensure_ascii=False, indent=indent, default=_json_value)
    return re.sub(_ACTIVE, lambda found: json.dumps(found[0])[1:-1].replace("\x7f", r"\u007f"), text)


def spelled_out(value: object) -> str:
    """One line of JSON in which nothing is invisible, for what a person is asked to approve."""
    return "".join(char if char.isprintable() else json.dumps(char)[1:-1] for char in as_json(value, None))


def call_text(name: str, args: dict[str, Any]) -> str:
    return f"{line(name)}({', '.join(f'{line(key)}={spelled_out(value)}' for key, value in args.items())})"


def columns(rows: Sequence[Sequence[str]]) -> str:
    """A table that lines up with wide characters. On a terminal, its last column is cut to fit."""
    from shutil import get_terminal_size

    from rich.cells import cell_len

    cells = [[line(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) + 2 for column in zip(*cells, strict=True)][:-1]
    room = max(get_terminal_size().columns - sum(widths), 20) if sys.stdout.isatty() else 2000
    return "\n".join(
        (
            "".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(row, widths, strict=False))
            + line(row[-1], room)
        ).rstrip()
        for row in cells
    )


def local_time(moment: datetime) -> str:
    return f"{moment.astimezone():%Y-%m-%d %H:%M}"


def image_text(image: Mapping[str, Any]) -> str:
    return f"[{image['media_type']}, {image['width']}×{image['height']}]"


def file_text(name: str, version: int) -> str:
    return f"[{line(name)}, version {version}]"


def queued_text(item: Queued) -> str:
    what = f"Event for {local_time(item.at)}" if item.event else "Waiting message"
    failure = f" (its last try failed: {line(item.error, 200)})" if item.error else ""
    return f"{what}{', paused' * item.paused}: {line(item.text, 200)}{failure}"


def tokens_and_cost(usage: Usage) -> str:
    about = "about " if usage.estimated else ""
    cached = f" ({usage.cached_tokens:,} cached)" if usage.cached_tokens else ""
    tokens = f"{about}{counted(usage.input_tokens, 'token')} in{cached}, {usage.output_tokens:,} out"
    return tokens if usage.cost is None else f"{tokens} · {about}${usage.cost:,.{4 if usage.cost >= 0.001 else 6}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def caveat(finish_reason: str, status: str = "") -> str:
    """Why a reply may not be a whole answer. Empty if it is one."""
    return _CAVEATS.get(finish_reason) or _CAVEATS.get(status, "")


def tell(text: str) -> None:
    """A remark for the person, kept out of whatever reads stdout."""
    sys.stdout.flush()
    print(inert(text), file=sys.stderr)


def complain(text: str) -> None:
    print("turnkeeper:", inert(" ".join(text.splitlines()))[:4000], file=sys.stderr)


def explain(error: Exception) -> str:
    """An error's message, with no secret in it."""
    from turnkeeper.common.environment import read_environment, redact

    if isinstance(error, TurnkeeperError):
        text = str(error)
    else:
        text = f"{type(error).__name__}: {error} (TURNKEEPER_TRACEBACK=1 shows where.)"
    try:
        return redact(text, read_environment())
    except ConfigError:
        return redact(text, {})


def _json_value(value: Any) -> Any:
    return value.isoformat() if isinstance(value, datetime) else asdict(value)
