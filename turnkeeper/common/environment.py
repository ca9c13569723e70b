"""The process's variables over those of `.env`, and the secrets among them."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from turnkeeper.common.env_file import read_env_file

_SECRET_NAME = re.compile(r"KEY|TOKEN(?!S)|SECRET|PASSWORD|AUTHORIZATION|COOKIE", re.IGNORECASE)
# Up to the last @, since people leave / and @ in a password unencoded. In a web address, digits and a / are a port.
_URL_PASSWORD = re.compile(
    r"((?<!http)(?<!https)://[^\s/:]{0,200}:|://[^\s/:\[]{0,200}:(?!\d+/))(?:\S{1,500}(?=@)|[^\s/@]{1,500}(?=…))"
)
_PASSWORD_FIELD = re.compile(r"""(password *= *)('(?:\\.|[^'\\]){0,500}'|"[^"]{0,500}"|[^\s&]+)""", re.IGNORECASE)
_ELLIPSIS = re.compile(r"(…|\.\.\.)")
_SHORTEST_SECRET = 8
_SHORTEST_PART = 6


class Environment(dict[str, str]):
    """Variables, and the secrets that came by other ways, such as an argument."""

    def __init__(self, variables: Mapping[str, str], secrets: Iterable[str] = ()) -> None:
        super().__init__(variables)
        self.secrets = tuple(secrets)


def read_environment() -> dict[str, str]:
    """An empty value counts as not set."""
    sources = (read_env_file(Path(".env")), os.environ)
    return {name: value for source in sources for name, value in source.items() if value}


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
    elif isinstance(value, str) and _SECRET_NAME.search(name):
        yield value.strip().removeprefix("Bearer ")


def redact(text: str, environment: Mapping[str, str]) -> str:
    """Hide passwords in addresses, and the value of each variable that is named like a secret.

    Redact before you cut. Libraries do not, so the part of a secret beside an ellipsis is hidden too.
    """
    secrets = {*secrets_in(environment), *getattr(environment, "secrets", ())}
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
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
