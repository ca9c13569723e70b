"""What commands read from pipes, files and options, and write to files."""

import io
import json
import sys
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from turnkeeper.cli.printing import spelled_out
from turnkeeper.errors import InvalidInput
from turnkeeper.results import Pending

MAX_FILE_BYTES = 500_000_000


def piped_text() -> io.TextIOWrapper:
    """Standard input as UTF-8, without a BOM and with plain newlines. Call it before anything has been read."""
    assert isinstance(sys.stdin, io.TextIOWrapper)
    sys.stdin.reconfigure(encoding="utf-8-sig", errors="strict", newline=None)
    return sys.stdin


def not_text() -> InvalidInput:
    return InvalidInput("Standard input is not UTF-8 text. Convert it, as with iconv -t utf-8, and pipe it again.")


def read_json(name: str) -> Any:
    """`-` is standard input."""
    label = "Standard input" if name == "-" else name
    too_big = InvalidInput(f"{label} is over {MAX_FILE_BYTES // 10**6} MB. Load a smaller session.")
    try:
        if name != "-" and Path(name).stat().st_size > MAX_FILE_BYTES:
            raise too_big
        with nullcontext(sys.stdin.buffer) if name == "-" else Path(name).open("rb") as file:
            data = file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InvalidInput(f"Cannot read {name}: {error.strerror}. Check the path.") from None
    if len(data) > MAX_FILE_BYTES:
        raise too_big
    return parse_json(data, label)


def parse_json(data: str | bytes, label: str) -> Any:
    try:
        return json.loads(data)
    except json.JSONDecodeError as error:
        cut = not error.doc[error.pos :].strip() or error.msg.startswith("Unterminated")
        problem = "it ends too soon" if cut else error.msg.removesuffix(" at")
        place = f"line {error.lineno}, column {error.colno}"
        raise InvalidInput(f"{label} is not valid JSON at {place}: {problem}. Correct it and try again.") from None
    except UnicodeDecodeError as error:
        raise InvalidInput(f"{label} is not UTF-8 text (byte {error.start}). Save it as UTF-8.") from None
    except (RecursionError, ValueError):
        raise InvalidInput(f"{label} is nested too deeply, or holds an enormous number. Simplify it.") from None


def edit_of(call: Pending, text: str, label: str) -> dict[str, Any]:
    args = parse_json(text, label)
    if not isinstance(args, dict):
        raise InvalidInput(f"{label} is not a JSON object. Give all the arguments, as in {spelled_out(call.args)}.")
    return {"type": "edit", "edited_action": {"name": call.name, "args": args}}


def write_text(name: str, text: str) -> None:
    """`-` is standard output."""
    if name == "-":
        print(text)
        return
    try:
        Path(name).write_text(text + "\n", encoding="utf-8")
    except OSError as error:
        raise InvalidInput(f"Cannot write {name}: {error.strerror}. Give another path.") from None
