"""The `mcpServers` file, and the secrets in it."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, ValidationError

from turnkeeper.common.environment import redact
from turnkeeper.errors import ConfigError
from turnkeeper.tooling.tool import problems

_VARIABLE = re.compile(r"\$\{(?:env:)?(\w+)(?::-([^{}]*))?\}")
_SECRET_NAME = re.compile(r"KEY|TOKEN(?!S)|SECRET|PASS|AUTH(?!OR\b)|COOKIE|CREDENTIAL|(?<![A-Z])PAT(?![A-Z])", re.I)
_ASSIGNMENT = re.compile(r"([\w-]{1,64})(?:=|: )([^&]+)")
_SHORTEST_SECRET = 8

_Text = Annotated[str, BeforeValidator(lambda value: json.dumps(value) if isinstance(value, int | float) else value)]


class _Entry(BaseModel):
    """Other programs read the same file, so their keys are ignored."""

    model_config = ConfigDict(extra="ignore")

    type: Literal["stdio", "http", "streamable-http", "streamable_http", "streamableHttp", "sse"] | None = None
    command: str = ""
    args: list[_Text] = []
    env: dict[str, _Text] = {}
    cwd: str = ""
    url: str = ""
    headers: dict[str, _Text] = {}
    tools: list[str] | None = None
    approval: bool | dict[str, bool] = True


@dataclass(frozen=True)
class ServerConfig:
    name: str
    transport: Literal["stdio", "http", "sse"]
    tools: list[str] | None
    """The only tools to offer."""
    approval: bool | dict[str, bool]
    cwd: Path | None
    command: str = field(repr=False)
    args: list[str] = field(repr=False)
    env: dict[str, str] = field(repr=False)
    url: str = field(repr=False)
    headers: dict[str, str] = field(repr=False)
    variables: dict[str, str] = field(repr=False)
    """Those that the entry refers to."""

    def result(self, text: str) -> str:
        """Hide what is named like a secret. Other values, such as a folder, may be what a result is about."""
        return _hidden(text, [value for name, value in self._values() if _SECRET_NAME.search(name)], _SHORTEST_SECRET)

    def error(self, text: str) -> str:
        """Hide every value that could be a secret."""
        text = _hidden(text, [self.url, *(value for _, value in self._values())], _SHORTEST_SECRET)
        return redact(_hidden(text, [value for name, value in self._values() if _SECRET_NAME.search(name)], 3), {})

    def _values(self) -> Iterator[tuple[str, str]]:
        for source in (self.env, self.headers, self.variables):
            yield from source.items()
        yield from ((flag, value) for flag, value in pairwise(self.args) if flag.startswith("-") and "=" not in flag)
        for text in (self.url, *self.args, *self.env.values()):
            yield from _ASSIGNMENT.findall(text)
            yield from (("password", value) for value in re.findall(r"://[^/:@]*:([^/]+)@", text))


def _hidden(text: str, secrets: list[str], shortest: int) -> str:
    forms = {form for secret in secrets for form in (secret, re.sub(r"^(Bearer|Basic|Token) ", "", secret))}
    for form in sorted((form for form in forms if len(form) >= shortest), key=len, reverse=True):
        text = text.replace(form, "***")
    return text


def read_servers(file: str, environment: Mapping[str, str]) -> list[ServerConfig]:
    """No error quotes a value from the file."""
    path = Path(file).expanduser().absolute()
    try:
        content = json.loads(path.read_bytes(), object_pairs_hook=_without_repeats)
    except OSError as error:
        raise ConfigError(f"Cannot read {path} ({error.strerror}). Set AGENT_MCP_CONFIG to a JSON file.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply. See docs/mcp.md for its form.") from None
    except json.JSONDecodeError as error:
        raise ConfigError(
            f"{path} is not valid JSON at line {error.lineno}, column {error.colno} ({error.msg}). "
            "Use straight double quotes, and no comments or trailing commas."
        ) from None
    entries = content.get("mcpServers") if isinstance(content, dict) else None
    if not isinstance(entries, dict):
        raise ConfigError(f'{path} has no "mcpServers" object. Write {{"mcpServers": {{"NAME": {{...}}}}}}.')
    return [
        _server(name, entry, path, environment)
        for name, entry in entries.items()
        if not (isinstance(entry, dict) and entry.get("disabled") in (True, "true"))
    ]


def _without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    values: dict[str, Any] = {}
    for key, value in pairs:
        if key in values:
            raise ConfigError(f'The MCP file has the key "{key}" twice in one object. Rename or remove one.')
        values[key] = value
    return values


def _server(name: str, source: Any, path: Path, environment: Mapping[str, str]) -> ServerConfig:
    label = f'The MCP server "{name}" in {path}'
    if not isinstance(source, dict):
        raise ConfigError(f'{label} is not an object. Give it a "command" or a "url".')
    try:
        entry = _Entry.model_validate({key: value for key, value in source.items() if value is not None})
    except ValidationError as error:
        raise ConfigError(f"{label} is not valid ({problems(error)}). See docs/mcp.md.") from None
    variables: dict[str, str] = {}

    def value_of(match: re.Match[str]) -> str:
        value = environment.get(match[1], match[2])
        if value is None:
            raise ConfigError(f"{label} uses ${{{match[1]}}}, which is not set. Set it in the environment or in .env.")
        variables[match[1]] = value
        return value

    def drop_empty(text: str) -> str:
        return _VARIABLE.sub(value_of, text)

    command, url = drop_empty(entry.command).strip(), drop_empty(entry.url).strip()
    if bool(command) == bool(url):
        raise ConfigError(f'{label} needs either a "command" or a "url". Give exactly one.')
    if url and not url.lower().startswith(("http://", "https://")):
        raise ConfigError(f'{label} has a "url" of another kind than http:// or https://. Correct it.')
    return ServerConfig(
        name=name,
        transport="stdio" if command else "sse" if entry.type == "sse" else "http",
        tools=entry.tools,
        approval=entry.approval,
        cwd=path.parent / Path(drop_empty(entry.cwd)).expanduser() if entry.cwd else None,
        command=command,
        args=[drop_empty(each) for each in entry.args],
        env={key: drop_empty(value) for key, value in entry.env.items()},
        url=url,
        headers={key: drop_empty(value).strip() for key, value in entry.headers.items()},
        variables=variables,
    )
