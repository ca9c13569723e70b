"""The process's variables over those of `.env`, and the secrets among them."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from dotenv import dotenv_values

from turnkeeper.errors import ConfigError

_SECRET_NAME = re.compile(r"KEY|TOKEN(?!S)|SECRET|PASSWORD|AUTHORIZATION|COOKIE", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,200}:)[^\s/]{1,500}@")
_PASSWORD_FIELD = re.compile(r"(password=)[^\s&]+", re.IGNORECASE)
_SHORTEST_SECRET = 8


class Environment(dict[str, str]):
    """Variables, and the secrets that came by other ways, such as an argument."""

    def __init__(self, variables: Mapping[str, str], secrets: Iterable[str] = ()) -> None:
        super().__init__(variables)
        self.secrets = tuple(secrets)


def read_environment() -> dict[str, str]:
    """An empty value counts as not set."""
    try:
        saved = dotenv_values(".env", encoding="utf-8-sig") if Path(".env").is_file() else {}
    except (OSError, UnicodeDecodeError) as error:
        raise ConfigError(f"Cannot read .env ({error}). Save it as readable UTF-8 text.") from None
    return {name: value for source in (saved, os.environ) for name, value in source.items() if value}


def secrets_in(value: object, name: str = "") -> Iterator[str]:
    """The texts, at any depth, that stand under a name like a secret's."""
    if isinstance(value, Mapping):
        for key, inner in value.items():
            yield from secrets_in(inner, f"{name}.{key}")
    elif isinstance(value, list | tuple):
        for inner in value:
            yield from secrets_in(inner, name)
    elif isinstance(value, str) and _SECRET_NAME.search(name):
        yield value.removeprefix("Bearer ")


def redact(text: str, environment: Mapping[str, str]) -> str:
    """Hide passwords in URLs, and the value of each variable that is named like a secret."""
    for secret in (*secrets_in(environment), *getattr(environment, "secrets", ())):
        if len(secret) >= _SHORTEST_SECRET:
            text = text.replace(secret, "***")
    return _PASSWORD_FIELD.sub(r"\1***", _URL_PASSWORD.sub(r"\1***@", text))
