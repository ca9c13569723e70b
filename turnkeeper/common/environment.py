"""The process's variables over those of `.env`, and the secrets among them."""

import os
import re
from collections.abc import Mapping
from pathlib import Path

from dotenv import dotenv_values

from turnkeeper.errors import ConfigError

_SECRET_NAME = re.compile(r"KEY|TOKEN(?!S)|SECRET|PASSWORD", re.IGNORECASE)
_URL_PASSWORD = re.compile(r"(://[^\s/:@]{0,200}:)[^\s/]{1,500}@")
_PASSWORD_FIELD = re.compile(r"(password=)[^\s&]+", re.IGNORECASE)
_SHORTEST_SECRET = 8


def read_environment() -> dict[str, str]:
    """An empty value counts as not set."""
    try:
        saved = dotenv_values(".env", encoding="utf-8-sig") if Path(".env").is_file() else {}
    except (OSError, UnicodeDecodeError) as error:
        raise ConfigError(f"Cannot read .env ({error}). Save it as readable UTF-8 text.") from None
    return {name: value for source in (saved, os.environ) for name, value in source.items() if value}


def redact(text: str, environment: Mapping[str, str]) -> str:
    """Hide passwords in URLs, and the value of each variable that is named like a secret."""
    for name, value in environment.items():
        if len(value) >= _SHORTEST_SECRET and value in text and _SECRET_NAME.search(name):
            text = text.replace(value, "***")
    return _PASSWORD_FIELD.sub(r"\1***", _URL_PASSWORD.sub(r"\1***@", text))
