"""The process's variables over those of `.env`, and the secrets among them.

Nothing in `.env` is skipped in silence: a lost line may be the one that asks for an approval.
"""

import io
import json
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import lru_cache
from pathlib import Path

from dotenv import dotenv_values
from dotenv.parser import Binding, parse_stream

from turnkeeper.errors import ConfigError

_SECRET_WORD = re.compile(r"SECRET|PASSW(OR)?D|PASSPHRASE|AUTHORIZATION|COOKIE|TOKEN\b|\bPASS\b")
_KEY_WORD = re.compile(r"KEYS?\b|\b(AUTH|CREDENTIALS?|PAT)\b")
"""These also name ordinary things, such as a sort key."""
_GRANTS_ACCESS = re.compile(r"API|ACCESS|PRIVATE|MASTER|ADMIN|ENCRYPT|SIGNING|LICEN[CS]E|SESSION|JWT|AUTH ?KEY")
_PUBLIC = re.compile(r"\b(PUBLIC|PUBLISHABLE|SITE KEY)\b")
_ABOUT_A_SECRET = re.compile(r"\b(PATH|FILE|DIR|SOCK|NAME|HEADER|TYPE|HOST|DOMAIN|ENDPOINT|URL|URI)$")
_PLAIN_WORDS = re.compile(r"(?:[\W_]*+(?:[A-Z]?[a-z]{1,12}+|[A-Z]{1,12}+|[^\x00-\x7f]++)(?![^\W_]))++[\W_]*+")
# Up to the last @, since people leave / and @ in a password unencoded. In a web address, digits and a / are a port.
_URL_PASSWORD = re.compile(
    r"((?<!http)(?<!https)://[^\s/:]{0,200}:|://[^\s/:\[]{0,200}:(?!\d+/))(?:\S{1,500}(?=@)|[^\s/@]{1,500}(?=…))"
)
_PASSWORD_FIELD = re.compile(r"""(password *= *)('(?:\\.|[^'\\]){0,500}'|"[^"]{0,500}"|[^\s&]+)""", re.IGNORECASE)
_ELLIPSIS = re.compile(r"(…|\.\.\.)")
SHORTEST_SECRET = 8
_SHORTEST_PART = 6
_NAME = re.compile(r"[\w.-]+")
_PROMPT, APPROVALS = "AGENT_SYSTEM_PROMPT", "AGENT_APPROVE_TOOLS"
_COMMENT = re.compile(r"""[^=]*=[ \t]*+(?:(["'])(?:\\.|(?!\1).)*+\1[ \t]*|(?!["'])[^\n]*?(?<=[ \t]))(#[^\n]*)""", re.S)
_REFERENCE = re.compile(r"\$\{([^}:]*)\}")
_SETTING_LINE = re.compile(r"\n\s*(export\s+)?AGENT_\w+\s*=")
_QUOTED = re.compile(r"""^([ \t]*(?:export[ \t]+)?(\w+)[ \t]*=[ \t]*)(["'])((?:(?!\3).)*)(?=\3[ \t]*(#|$))""", re.M)
_PATH_NAME = re.compile(r"AGENT_(DB|MCP_CONFIG|\w*MODELS?)|\w+_(DIR|PATH|FILE|HOME)")
_WINDOWS_PATH = re.compile(r"([A-Za-z]:|\.{1,2}|~|%\w+%|\\)\\")


class Environment(dict[str, str]):
    """Variables, and the secrets that came by other ways, such as an argument."""

    def __init__(self, variables: Mapping[str, str], secrets: Iterable[str] = ()) -> None:
        super().__init__(variables)
        self.secrets = tuple(secrets)


def read_environment() -> dict[str, str]:
    """An empty value counts as not set."""
    sources = (read_env_file(Path(".env")), os.environ)
    return {name: value for source in sources for name, value in source.items() if value}


def is_secret(name: str, value: str) -> bool:
    """`OPENAI_API_KEY` is. `KEYCLOAK_URL`, `STRIPE_PUBLISHABLE_KEY` and `SORT_KEY=created_at` are not."""
    words = _words(name)
    if not (_SECRET_WORD.search(words) or _KEY_WORD.search(words)):
        return False
    if _PUBLIC.search(words) and not re.search("SECRET|PASS|PRIVATE", words):
        return False
    if _ABOUT_A_SECRET.search(words) and not ("://" in value and ("?" in value or "SECRET" in words)):
        return False
    if _SECRET_WORD.search(words) or _GRANTS_ACCESS.search(words) or _SECRET_WORD.search(value.upper()):
        return True
    return value.startswith(("Bearer ", "Basic ")) or not _PLAIN_WORDS.fullmatch(value)


@lru_cache(maxsize=1000)
def _words(name: str) -> str:
    """`x-apiKey2` gives `X API KEY`."""
    return " ".join(re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)).upper()


def secrets_in(value: object, name: str = "") -> Iterator[str]:
    """The texts, at any depth, that stand under a name like a secret's."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from secrets_in(inner, f"{name}.{key}")
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from secrets_in(inner, name)
    elif hasattr(value, "get_secret_value"):
        yield str(value.get_secret_value())
    elif isinstance(value, str) and is_secret(name, value):
        yield value.strip().removeprefix("Bearer ")


def redact(text: str, environment: Mapping[str, str]) -> str:
    """Hide passwords in addresses, and the value of each variable that is named like a secret.

    Redact before you cut. Libraries do not, so the part of a secret beside an ellipsis is hidden too.
    """
    if not text:
        return text
    secrets = {*secrets_in(environment), *getattr(environment, "secrets", ())}
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= SHORTEST_SECRET:
            text = _without_parts(text.replace(secret, "***"), secret)
    return _PASSWORD_FIELD.sub(r"\1***", _URL_PASSWORD.sub(r"\1***", text))


def _without_parts(text: str, secret: str) -> str:
    pieces = _ELLIPSIS.split(text)
    for place in range(1, len(pieces), 2):
        before, after = pieces[place - 1], pieces[place + 1]
        head = before.find(secret[:_SHORTEST_PART], -len(secret))
        if head >= 0 and secret.startswith(before[head:]):
            pieces[place - 1] = before[:head] + "***"
        tail = after.rfind(secret[-_SHORTEST_PART:], 0, len(secret))
        if tail >= 0 and secret.endswith(after[: tail + _SHORTEST_PART]):
            pieces[place + 1] = "***" + after[tail + _SHORTEST_PART :]
    return "".join(pieces)


def read_env_file(path: Path) -> dict[str, str | None]:
    try:
        data = path.read_bytes() if path.is_file() else b""
    except OSError as error:
        raise ConfigError(f"Cannot read {path} ({error.strerror}). Make it readable.") from None
    # UTF-8, 16 or 32. What is in another encoding does no harm in a comment, and is refused in a value.
    text = io.StringIO(data.decode(json.detect_encoding(data), "replace"), newline=None).read()
    text = _QUOTED.sub(_keep_backslashes, text)
    earlier: dict[str, str | None] = {}
    for binding in parse_stream(io.StringIO(text)):
        # The line is not quoted, since it may hold a secret.
        if fault := _syntax_fault(binding) or _lost_text(binding, earlier):
            source = binding.original.string
            line = binding.original.line + source.removesuffix(source.lstrip()).count("\n")
            raise ConfigError(f"Line {line} of {path.absolute()} {fault}.")
        earlier[binding.key or ""] = binding.value
    return dotenv_values(stream=io.StringIO(text))


def _keep_backslashes(match: re.Match[str]) -> str:
    r"""In a path, `\n` and `\t` are no escapes. One whose backslashes are all doubled was written with escapes."""
    start, name, quote, value = match.group(1, 2, 3, 4)
    if (_PATH_NAME.fullmatch(name) or _WINDOWS_PATH.match(value)) and "\\" in value.replace("\\\\", ""):
        value = value.replace("\\", "\\\\")
    return start + quote + value


def _syntax_fault(binding: Binding) -> str:
    name, value = binding.key, binding.value
    if "\0" in binding.original.string or "\ufffd" in f"{name}{value}":
        return "is not UTF-8 text. Save the file as UTF-8"
    if binding.error or (name and (not _NAME.fullmatch(name) or (value is None and name.startswith("AGENT_")))):
        return "cannot be read. Write NAME=value with any quote closed, or start a comment with #"
    if value and _SETTING_LINE.search(value):
        return "opens a quote that takes in the settings below it. Close the quote"
    return ""


def _lost_text(binding: Binding, earlier: Mapping[str, str | None]) -> str:
    """The fault of a valid line that would drop part of what was written for one of our settings."""
    name, value = binding.key or "", binding.value or ""
    if not name.startswith("AGENT_"):
        return ""
    references = _REFERENCE.findall(value)
    if earlier.get(name) and earlier[name] != value and name not in references:
        return f"sets {name} a second time, which would drop the first value. Keep one line, with all of the value"
    if name in (_PROMPT, APPROVALS) and any(each not in earlier and each not in os.environ for each in references):
        return f"has a ${{...}} that names no variable, and would be dropped from {name}. Set it, or remove the $"
    if (comment := _COMMENT.match(binding.original.string.lstrip())) and _may_be_text(name, *comment.groups()):
        return f"has a # that would cut {name} short. Put the whole value in quotes, or the comment on its own line"
    return ""


def _may_be_text(name: str, quote: str | None, comment: str) -> bool:
    """Whether what dotenv takes for a comment may be the rest of the value."""
    attached = bool(comment[1:2].strip())  # As in "Project #2".
    if quote:  # An unescaped quote inside the prompt ends it early.
        return name == _PROMPT and attached and quote in comment
    if name == APPROVALS:
        return attached or "," in comment
    return name == _PROMPT or (attached and name.endswith(("_DIR", "_DB", "_CONFIG")))
