"""Reading `.env`. Nothing in it is skipped in silence: a lost line may be the one that asks for an approval."""

import io
import json
import re
from pathlib import Path

from dotenv import dotenv_values
from dotenv.parser import Binding, parse_stream

from turnkeeper.errors import ConfigError

_NAME = re.compile(r"[\w.-]+")
_SETTING_LINE = re.compile(r"\n\s*(export\s+)?AGENT_\w+\s*=")
_QUOTED = re.compile(r"""^([ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*)(["'])((?:(?!\3).)*)(?=\3[ \t]*(#|$))""", re.M)
_PATH_NAME = re.compile(r"AGENT_(DB|MCP_CONFIG|\w*MODELS?)|\w+_(DIR|PATH|FILE|HOME)")
_WINDOWS_PATH = re.compile(r"([A-Za-z]:|\.{1,2}|~|%\w+%|\\)\\")


def read_env_file(path: Path) -> dict[str, str | None]:
    try:
        data = path.read_bytes() if path.is_file() else b""
    except OSError as error:
        raise ConfigError(f"Cannot read {path} ({error.strerror}). Make it readable.") from None
    # UTF-8, 16 or 32. What is in another encoding does no harm in a comment, and is refused in a value.
    text = io.StringIO(data.decode(json.detect_encoding(data), "replace"), newline=None).read()
    text = _QUOTED.sub(_keep_backslashes, text)
    for binding in parse_stream(io.StringIO(text)):
        if fault := _fault(binding):  # The line is not quoted, since it may hold a secret.
            source = binding.original.string
            line = binding.original.line + source.removesuffix(source.lstrip()).count("\n")
            raise ConfigError(f"Line {line} of {path.absolute()} {fault}.")
    return dotenv_values(stream=io.StringIO(text))


def _keep_backslashes(match: re.Match[str]) -> str:
    r"""In a path, `\n` and `\t` are no escapes. One whose backslashes are all doubled was written with escapes."""
    start, name, quote, value = match.group(1, 2, 3, 4)
    if (_PATH_NAME.fullmatch(name) or _WINDOWS_PATH.match(value)) and "\\" in value.replace("\\\\", ""):
        value = value.replace("\\", "\\\\")
    return start + quote + value


def _fault(binding: Binding) -> str:
    name, value = binding.key, binding.value
    if "\0" in binding.original.string or "\ufffd" in f"{name}{value}":
        return "is not UTF-8 text. Save the file as UTF-8"
    if binding.error or (name and (not _NAME.fullmatch(name) or (value is None and name.startswith("AGENT_")))):
        return "cannot be read. Write NAME=value with any quote closed, or start a comment with #"
    if value and _SETTING_LINE.search(value):
        return "opens a quote that takes in the settings below it. Close the quote"
    return ""
