"""Settings: an argument, else `AGENT_<NAME>` in the environment, else in `.env`, else the default."""

import difflib
import math
import os
from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from types import NoneType, UnionType
from typing import Any, Literal, get_args, get_origin

from platformdirs import user_data_path

from turnkeeper.common.environment import read_environment
from turnkeeper.errors import ConfigError

_MAY_BE_ZERO = {"temperature", "retries", "wait_seconds", "recall_tokens"}
_SWITCH = dict.fromkeys(("1", "true", "yes", "on"), True) | dict.fromkeys(("0", "false", "no", "off"), False)


@dataclass(frozen=True)
class Settings:
    model: str = "ollama/qwen2.5"
    """`provider/name`, or `local`."""
    fallback_models: tuple[str, ...] = ()
    """Tried in order when the model is down or overloaded."""
    summary_model: str | None = None
    """Writes the summary in place of `model`."""
    answer_model: str | None = None
    """Writes the final answer in place of `model`."""
    answer_web_search: bool = False
    """Lets the answer model use its provider's web search."""
    system_prompt: str = "You are a helpful assistant. Reply in the user's language."
    """Your own instructions to the model."""
    temperature: float | None = None
    """Left out: 0 on Ollama and `local`, the provider's default elsewhere."""
    max_tokens: int | None = None
    """The longest reply. Left out: a quarter of the context, and on cloud models their own limit."""
    context_tokens: int | None = None
    """The context size. Left out: 8,192 on Ollama and `local`, 32,768 on a compatible server."""
    request_timeout: float = 300
    """Seconds that one model request may take."""
    retries: int = 2
    """Further attempts after a failure that can pass."""
    guidance: Literal["auto", "on", "off"] = "auto"
    """Step-by-step help with tools, for small models."""
    max_rounds: int = 5
    """Attempts to act in one turn, before the model must answer."""
    keep_turns: int = 5
    """Whole turns that stay in the window when older ones are summarized."""
    fold_turns: int = 6
    """Turns folded into the summary at a time."""
    timezone: str | None = None
    """An IANA name such as `Asia/Shanghai`. Left out: the machine's."""
    recall_tokens: int = 300
    """The budget for old messages recalled into a turn; 0 turns that off."""
    embeddings: str | None = None
    """`local` or `provider/name`, to search by meaning as well as by words."""
    tools_dir: str | None = None
    """A folder of Python files whose tools are offered beside the built-in ones."""
    approve_tools: tuple[str, ...] = ()
    """Names of further tools that need approval."""
    tool_timeout: float = 60
    """Seconds after which a tool's outcome counts as unknown."""
    max_result_chars: int = 8000
    """How much of a tool's result the model sees."""
    mcp_config: str | None = None
    """A JSON file with an `mcpServers` object."""
    documents_dir: str | None = None
    """The folder that `search_documents` and `read_document` read."""
    web_search: bool = False
    """Offers `search_web`, over Wikipedia unless `searxng_url` is set."""
    searxng_url: str | None = None
    """A SearXNG server. Setting it offers `search_web`."""
    wikipedia_url: str = "https://{language}.wikipedia.org"
    """The MediaWiki site that `search_web` uses without SearXNG."""
    geocoding_url: str = "https://geocoding-api.open-meteo.com"
    """Where `get_weather` looks up places."""
    forecast_url: str = "https://api.open-meteo.com"
    """Where `get_weather` reads the weather."""
    drafts_dir: str | None = None
    """Where `draft_email` writes. Setting it offers the tool."""
    smtp_url: str | None = field(default=None, repr=False)
    """`smtp://user:password@host:587` or `smtps://...`. Setting it offers `send_email`."""
    email_from: str | None = None
    """The sender's address."""
    db: str = field(default="", repr=False)
    """A SQLite file or a `postgresql://` URL. Left out: a file in the user's data folder."""
    keep_checkpoints: int = 20
    """Checkpoints kept for each session."""
    wait_seconds: float = 120
    """How long a turn waits for a session that another writer holds."""
    lease_seconds: float = 5
    """How soon a dead process's session is free again."""
    session_ttl_days: float | None = None
    """Makes the server expire sessions unused for this long."""
    otel_content: bool = False
    """Puts prompts, arguments and results in OpenTelemetry spans."""
    environment: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)


def load_settings(**given: Any) -> Settings:
    """An argument of None counts as left out."""
    environment = read_environment()
    kinds = {each.name: each.type for each in fields(Settings) if each.name != "environment"}
    for name in given.keys() - kinds.keys():
        close = difflib.get_close_matches(name, kinds, 1)
        hint = f'Did you mean "{close[0]}"?' if close else "See docs/settings.md."
        raise ConfigError(f'There is no setting "{name}". {hint}')
    values: dict[str, Any] = {}
    for name, kind in kinds.items():
        variable = f"AGENT_{name.upper()}"
        label, value = name, given.get(name)
        if value is None:
            label, value = variable, environment.get(variable)
        if value is not None:
            try:
                values[name] = _convert(value, kind, name in _MAY_BE_ZERO)
            except ValueError as error:
                raise ConfigError(f"{label} is {value!r}. Set it to {error}.") from None
    if not values.get("db"):
        values["db"] = str(user_data_path("turnkeeper", appauthor=False) / "turnkeeper.db")
    return Settings(**values, environment=environment)


def _convert(value: Any, kind: Any, zero_allowed: bool) -> Any:
    """Raises ValueError with a description of what is wanted."""
    if isinstance(kind, UnionType):
        kind = next(option for option in get_args(kind) if option is not NoneType)
    if kind is str:
        if not isinstance(value, str | os.PathLike):
            raise ValueError("text")
        return os.fspath(value).strip()
    if get_origin(kind) is tuple:
        items = value.split(",") if isinstance(value, str) else value
        return tuple(name for item in items if (name := _convert(item, str, False)))
    word = str(value).strip().lower()
    if kind is bool:
        if word not in _SWITCH:
            raise ValueError("on or off")
        return _SWITCH[word]
    if get_origin(kind) is Literal:
        word = ("on" if _SWITCH[word] else "off") if word in _SWITCH else word
        if word not in get_args(kind):
            raise ValueError("one of " + ", ".join(get_args(kind)))
        return word
    wanted = ("a whole number" if kind is int else "a number") + (" from 0" if zero_allowed else " above 0")
    try:
        number = kind(word)
    except ValueError:
        raise ValueError(wanted) from None
    if not math.isfinite(number) or number < 0 or (number == 0 and not zero_allowed):
        raise ValueError(wanted)
    return number
