"""Settings: an argument, else `AGENT_<NAME>` in the environment, else in `.env`, else the default."""

import logging
import os
import re
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, fields, replace
from difflib import get_close_matches
from functools import cache
from typing import Annotated, Any, Literal, TypeVar, cast

from platformdirs import user_data_path
from pydantic import BeforeValidator, Field, StringConstraints, TypeAdapter, ValidationError
from pydantic_core import from_json

from turnkeeper.common.environment import APPROVALS, Environment, read_environment, secrets_in
from turnkeeper.errors import ConfigError

log = logging.getLogger("turnkeeper")
_SWITCH = dict.fromkeys(("1", "true", "yes"), "on") | dict.fromkeys(("0", "false", "no"), "off")


def _word(value: object) -> str:
    word = str(value).strip().lower()
    return _SWITCH.get(word, word)


def _names(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    return [name for name in value.replace("，", ",").split(",") if name.strip()]


Text = Annotated[
    str,
    StringConstraints(strip_whitespace=True),
    BeforeValidator(lambda value: os.fspath(value) if isinstance(value, os.PathLike) else value),
]
Names = Annotated[tuple[Text, ...], BeforeValidator(_names)]
Switch = Annotated[bool, BeforeValidator(_word)]
Count = Annotated[int, Field(ge=0), BeforeValidator(str)]  # As text, True is refused and not taken for 1.
PositiveCount = Annotated[int, Field(gt=0), BeforeValidator(str)]
Number = Annotated[float, Field(ge=0, allow_inf_nan=False), BeforeValidator(str)]
PositiveNumber = Annotated[float, Field(gt=0, allow_inf_nan=False), BeforeValidator(str)]
Guidance = Annotated[Literal["auto", "on", "off"], BeforeValidator(_word)]
RecallScope = Annotated[Literal["session", "user"], BeforeValidator(_word)]
Reasoning = Annotated[Literal["off", "minimal", "low", "medium", "high", "xhigh", "max"], BeforeValidator(_word)]
JsonObject = Annotated[
    Mapping[str, Any], BeforeValidator(lambda value: from_json(value) if isinstance(value, str) else value)
]


@dataclass(frozen=True)
class Settings:
    model: Text = "ollama/qwen2.5"
    """`provider/name`, or `local`."""
    fallback_models: Names = ()
    """Tried in order when the model is down or overloaded."""
    summary_model: Text | None = None
    """Writes the summary in place of `model`."""
    answer_model: Text | None = None
    """Writes the final answer in place of `model`."""
    answer_web_search: Switch = False
    """Lets the answer model use its provider's web search."""
    system_prompt: Text = "You are a helpful assistant. Reply in the user's language."
    """Your own instructions to the model."""
    temperature: Number | None = None
    """Left out: 0 on Ollama and `local`, the provider's default elsewhere."""
    max_tokens: PositiveCount | None = None
    """The longest reply. Left out: a quarter of the context, and on cloud models their own limit."""
    context_tokens: PositiveCount | None = None
    """The context size. Left out: 8,192 on Ollama and `local`, 32,768 on a compatible server."""
    reasoning: Reasoning | None = None
    """How much the model thinks before it answers. Left out: the provider's default."""
    model_args: JsonObject = field(default_factory=dict, repr=False, hash=False)
    """Further arguments for the LangChain class of a model that is given by name."""
    request_timeout: PositiveNumber = 300
    """Seconds that one model request may take."""
    retries: Count = 2
    """Further attempts after a failure that can pass."""
    guidance: Guidance = "auto"
    """Step-by-step help with tools, for small models."""
    max_rounds: PositiveCount = 5
    """Attempts to act in one turn, before the model must answer."""
    max_turn_tokens: PositiveCount | None = None
    """The most tokens, in and out, that one turn's model requests may use."""
    keep_turns: PositiveCount = 5
    """Whole turns that stay in the window when older ones are summarized."""
    fold_turns: PositiveCount = 6
    """Turns folded into the summary at a time."""
    timezone: Text | None = None
    """An IANA name such as `Asia/Shanghai`. Left out: the machine's."""
    recall_tokens: Count = 300
    """The budget for old messages recalled into a turn; 0 turns that off."""
    recall_scope: RecallScope = "session"
    """Where those messages come from: this `session`, or any session of the `user`."""
    embeddings: Text | None = None
    """`local` or `provider/name`, to search by meaning as well as by words."""
    tools_dir: Text | None = None
    """A folder of Python files whose tools are offered beside the built-in ones."""
    approve_tools: Names = ()
    """Names of further tools that need approval."""
    yes_words: Names = ()
    """A message that is only one of these approves the user's own waiting calls."""
    tool_timeout: PositiveNumber = 60
    """Seconds after which a tool's outcome counts as unknown."""
    max_result_chars: PositiveCount = 8000
    """How much of a tool's result the model sees."""
    mcp_config: Text | None = None
    """A JSON file that lists MCP servers."""
    documents_dir: Text | None = None
    """The folder that `search_documents` and `read_document` read."""
    web_search: Switch = False
    """Offers `search_web`, over Wikipedia unless `searxng_url` is set."""
    web_contact: Text | None = None
    """An email address or URL, which the web tools give in their User-Agent."""
    searxng_url: Text | None = None
    """A SearXNG server. Setting it offers `search_web`."""
    wikipedia_url: Text = "https://{language}.wikipedia.org"
    """The MediaWiki site that `search_web` uses without SearXNG."""
    geocoding_url: Text = "https://geocoding-api.open-meteo.com"
    """Where `get_weather` looks up places."""
    forecast_url: Text = "https://api.open-meteo.com"
    """Where `get_weather` reads the weather."""
    drafts_dir: Text | None = None
    """Where `draft_email` writes. Setting it offers the tool."""
    smtp_url: Text | None = field(default=None, repr=False)
    """`smtp://user:password@host:587` or `smtps://...`. Setting it offers `send_email`."""
    email_from: Text | None = None
    """The sender's address."""
    db: Text = field(default="", repr=False)
    """A SQLite file or a `postgresql://` URL. Left out: a file in the user's data folder."""
    keep_checkpoints: PositiveCount = 20
    """Checkpoints kept for each session."""
    wait_seconds: Number = 120
    """How long a turn waits for a session that another writer holds."""
    lease_seconds: PositiveNumber = 5
    """How soon a dead process's session is free again."""
    session_ttl_days: PositiveNumber | None = None
    """Makes the server expire sessions unused for this long."""
    otel_content: Switch = False
    """Puts prompts, arguments and results in OpenTelemetry spans."""
    environment: Mapping[str, str] = field(default_factory=dict, repr=False, compare=False)


_Fields = TypeVar("_Fields")
_SERVER_NAMES = ("api_keys", "allow_origins", "max_turns")
_WANTED = {
    "string_type": "text",
    "tuple_type": "names separated by commas",
    "bool_parsing": "on or off",
    "literal_error": "{expected}",
    "int_parsing": "a whole number",
    "float_parsing": "a number",
    "finite_number": "a number",
    "greater_than": "a number above 0",
    "greater_than_equal": "a number from 0",
}


def load_settings(**given: Any) -> Settings:
    environment = read_environment()
    _check_spelling(environment)
    settings = parse_settings(Settings, given, environment)
    db = settings.db or str(user_data_path("turnkeeper", appauthor=False) / "turnkeeper.db")
    return replace(settings, db=db, environment=Environment(environment, secrets_in(settings.model_args)))


def parse_settings(kind: type[_Fields], given: Mapping[str, Any], environment: Mapping[str, str]) -> _Fields:
    """Fill each field of a dataclass from an argument that is not None, else from `AGENT_<NAME>`."""
    shown = _fields(kind)
    for name in given.keys() - shown.keys():
        close = get_close_matches(name, shown, 1)
        hint = f'Did you mean "{close[0]}"?' if close else "See docs/settings.md."
        raise ConfigError(f'There is no setting "{name}". {hint}')
    values = {name: environment[_variable(name)] for name in shown if _variable(name) in environment}
    values |= {name: value for name, value in given.items() if value is not None}
    try:
        parsed: _Fields = _validator(cast(type, kind)).validate_python(values)
    except ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        label = _variable(name) if given.get(name) is None else name
        value = repr(values[name]) if shown[name] else "not valid"
        wanted = _WANTED.get(problem["type"], "a JSON object").format_map(problem.get("ctx", {}))
        raise ConfigError(f"{label} is {value}. Set it to {wanted}.") from None
    return parsed


@cache
def _validator(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def _fields(kind: Any) -> dict[str, bool]:
    """The name of each setting, and whether an error may show its value."""
    return {each.name: each.repr for each in fields(kind) if each.name != "environment"}


def _check_spelling(variables: Iterable[str]) -> None:
    known = {_variable(name) for name in (*_fields(Settings), *_SERVER_NAMES)}
    for variable in variables:
        if variable == "APPROVE_TOOLS" or _meant_variable(variable, [APPROVALS], cutoff=0.7):
            raise ConfigError(f"There is no setting {variable}, so its tools would run unasked. Rename it {APPROVALS}.")
        if meant := _meant_variable(variable, known):
            log.warning("There is no setting %s, so it is ignored. Did you mean %s?", variable, meant)


def _meant_variable(variable: str, known: Collection[str], cutoff: float = 0.8) -> str | None:
    """The one of `known` that `variable` misspells, if any. Other programs have `AGENT_` variables too."""
    first, _, rest = re.sub(r"\W", "_", variable.upper()).partition("_")
    if variable in known or not get_close_matches(first, ["AGENT"], 1, 0.8):
        return None
    names = [name.removeprefix("AGENT_") for name in known]
    reordered = [name for name in names if sorted(name.split("_")) == sorted(rest.split("_"))]
    close = reordered or get_close_matches(rest, names, 1, cutoff)
    return _variable(close[0]) if close else None


def _variable(name: str) -> str:
    return f"AGENT_{name.upper()}"
