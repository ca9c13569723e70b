"""The file that lists MCP servers, as Claude, Cursor, Copilot or VS Code writes it, and the secrets in it."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import pairwise
from pathlib import Path
from typing import Annotated, Any, Literal

import json5
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from turnkeeper.calls.tool import problems
from turnkeeper.common.environment import SHORTEST_SECRET, is_secret, read_env_file, redact
from turnkeeper.common.text import to_json
from turnkeeper.errors import ConfigError

_VARIABLE = re.compile(r"\$\{(?:input:(?P<input>[^{}]+)|(?:env:)?(?P<name>\w+|/)(?::-(?P<default>[^{}]*))?)\}")
_BARE_VARIABLE = re.compile(r"(?<!\S)\$([A-Z_][A-Z0-9_]*)$")
_ASSIGNMENT = re.compile(r"([\w-]{1,64})(?:=|: )([^&]+)")

_Text = Annotated[str, BeforeValidator(lambda value: json.dumps(value) if isinstance(value, int | float) else value)]


class _Entry(BaseModel):
    """Other programs read the same file, so their keys are ignored."""

    model_config = ConfigDict(extra="ignore")

    type: Literal["stdio", "local", "http", "streamable-http", "streamable_http", "streamableHttp", "sse"] | None = None
    command: str = ""
    args: list[_Text] = []
    env: dict[str, _Text] = {}
    env_file: str = Field("", alias="envFile")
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

    def redact_result(self, text: str) -> str:
        """Hide what is named like a secret. Other values, such as a folder, may be what a result is about."""
        return _hidden(text, self._secrets(), SHORTEST_SECRET)

    def redact_error(self, text: str) -> str:
        """Hide every value that could be a secret."""
        text = _hidden(text, [self.url, *(value for _, value in self._values())], SHORTEST_SECRET)
        return redact(_hidden(text, self._secrets(), 3), {})

    def _secrets(self) -> list[str]:
        return [value for name, value in self._values() if is_secret(name, value)]

    def _values(self) -> Iterator[tuple[str, str]]:
        for source in (self.env, self.headers, self.variables):
            yield from source.items()
        yield from ((flag, value) for flag, value in pairwise(self.args) if flag.startswith("-") and "=" not in flag)
        for text in (self.url, *self.args, *self.env.values()):
            yield from _ASSIGNMENT.findall(text)
            yield from (("password", value) for value in re.findall(r"://[^/:@]*:([^/]+)@", text))


def _hidden(text: str, secrets: list[str], shortest: int) -> str:
    forms = {form for secret in secrets for form in (secret, re.sub(r"^(Bearer|Basic|Token) ", "", secret))}
    forms |= {to_json(form)[1:-1] for form in forms}  # As it stands inside a JSON result.
    for form in sorted((form for form in forms if len(form) >= shortest), key=len, reverse=True):
        text = text.replace(form, "***")
    return text


def read_servers(file: str, environment: Mapping[str, str]) -> list[ServerConfig]:
    """No error quotes a value from the file."""
    path = Path(file).expanduser().absolute()
    content = _read_json(path)
    if isinstance(content.get("mcp"), dict) and "mcpServers" not in content:  # VS Code's settings.json.
        content = content["mcp"]
    entries = content.get("mcpServers", content.get("servers"))
    if not isinstance(entries, dict):
        raise ConfigError(
            f'{path} has no "mcpServers" or "servers" object. Write {{"mcpServers": {{"NAME": {{...}}}}}}.'
        )
    if content.get("mcpServers") is not None and content.get("servers"):
        raise ConfigError(f'{path} has both "mcpServers" and "servers". Put all the servers under one of them.')
    workspace = path.parent.parent if path.parent.name in (".vscode", ".github", ".cursor") else path.parent
    editor_variables = {
        "workspaceFolder": str(workspace),
        "workspaceFolderBasename": workspace.name,
        "userHome": os.path.expanduser("~"),  # noqa: PTH111  # Path.home() raises for a user with no home.
        "pathSeparator": os.sep,
        "/": os.sep,
    }
    defaults = {
        _input_variable(str(each.get("id"))): each["default"]
        for each in (content["inputs"] if isinstance(content.get("inputs"), list) else ())
        if isinstance(each, dict) and isinstance(each.get("default"), str)
    }
    known = {**defaults, **environment, **editor_variables}
    # VS Code starts a server in the workspace, and its files' relative paths count on that.
    folder = None if "mcpServers" in content else workspace
    return [
        _server(name, entry, path, known, folder)
        for name, entry in entries.items()
        if not (isinstance(entry, dict) and entry.get("disabled") in (True, "true"))
    ]


def _read_json(path: Path) -> dict[str, Any]:
    """With the comments and trailing commas that editors allow."""
    try:
        data = path.read_bytes()
        content = json5.loads(data.decode(json.detect_encoding(data)), allow_duplicate_keys=False)
    except OSError as error:
        raise ConfigError(f"Cannot read {path} ({error.strerror}). Set AGENT_MCP_CONFIG to a JSON file.") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise ConfigError(f"{path} is nested too deeply. See docs/mcp.md for its form.") from None
    except ValueError as error:
        if repeated := re.search(r'Duplicate key (".*")', str(error)):
            raise ConfigError(f"{path} has the key {repeated[1]} twice in one object. Rename or remove one.") from None
        place = re.search(r":(\d+) .* column (\d+)", str(error), re.DOTALL)
        where = f" at line {place[1]}, column {place[2]}" if place else ""
        raise ConfigError(f"{path} is not valid JSON{where}. Check its commas, and use straight quotes.") from None
    return content if isinstance(content, dict) else {}


def _input_variable(input_id: str) -> str:
    """The variable that stands in for a value which an editor would prompt for."""
    return re.sub(r"\W", "_", input_id).upper()


def _server(name: str, source: Any, path: Path, known: Mapping[str, str], folder: Path | None) -> ServerConfig:
    label = f'The MCP server "{name}" in {path}'
    if not isinstance(source, dict):
        raise ConfigError(f'{label} is not an object. Give it a "command" or a "url".')
    try:
        entry = _Entry.model_validate({key: value for key, value in source.items() if value is not None})
    except ValidationError as error:
        raise ConfigError(f"{label} is not valid ({problems(error)}). See docs/mcp.md.") from None
    variables: dict[str, str] = {}

    def value_of(match: re.Match[str]) -> str:
        variable = match["name"] or _input_variable(match["input"])
        value = known.get(variable, match["default"])
        if value is None:
            raise ConfigError(
                f"{label} uses {match[0]}, which is not set. Set {variable} in the environment or in .env."
            )
        variables[f"secret {variable}" if match["input"] else variable] = value
        return value

    def expand(text: str) -> str:
        return _VARIABLE.sub(value_of, text)

    def expand_value(text: str) -> str:
        """Copilot also takes `$NAME`. In arguments that is left alone, since it may be meant for a shell."""
        return expand(_BARE_VARIABLE.sub(lambda match: f"${{{match[1]}}}" if match[1] in known else match[0], text))

    def locate(text: str) -> Path:
        return (folder or path.parent) / Path(expand(text)).expanduser()

    env: dict[str, str] = {}
    if entry.env_file:
        if not (env_file := locate(entry.env_file)).is_file():
            raise ConfigError(f'{label} has an "envFile" that does not exist. Correct its path.')
        env = {key: value for key, value in read_env_file(env_file).items() if value is not None}
    command, url = expand(entry.command).strip(), expand(entry.url).strip()
    if bool(command) == bool(url):
        raise ConfigError(f'{label} needs either a "command" or a "url". Give exactly one.')
    if url and not url.lower().startswith(("http://", "https://")):
        raise ConfigError(f'{label} has a "url" of another kind than http:// or https://. Correct it.')
    return ServerConfig(
        name=name,
        transport="stdio" if command else "sse" if entry.type == "sse" else "http",
        tools=None if "*" in (entry.tools or ()) else entry.tools,
        approval=entry.approval,
        cwd=locate(entry.cwd) if entry.cwd else folder,
        command=command,
        args=[expand(each) for each in entry.args],
        env=env | {key: expand_value(value) for key, value in entry.env.items()},
        url=url,
        headers={key: expand_value(value).strip() for key, value in entry.headers.items()},
        variables=variables,
    )
