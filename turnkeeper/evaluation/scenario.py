"""The scenario file: tools with canned results, turns with what is expected of each, and reading it from YAML."""

import json
import re
from collections.abc import Iterable, Sequence
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Literal, Self

import yaml
from jsonschema import Draft202012Validator, SchemaError
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, ValidationInfo, model_validator

from turnkeeper.calls.file_tools import edit_file, read_file
from turnkeeper.calls.tool import Tool
from turnkeeper.common.file import File
from turnkeeper.common.identity import DEFAULT_USER
from turnkeeper.common.images import check_count, from_base64
from turnkeeper.errors import InvalidInput
from turnkeeper.files.incoming import read_files
from turnkeeper.repair.literals import Written

SETTINGS = (
    "guidance",
    "max_rounds",
    "max_turn_tokens",
    "temperature",
    "max_tokens",
    "context_tokens",
    "keep_turns",
    "fold_turns",
    "recall_tokens",
    "max_result_chars",
    "timezone",
)
"""The settings that a scenario may change. None names a file, a server or a program, so a shared one is safe."""
FILE_TOOLS = (read_file.name, edit_file.name)
"""These really run, on the files of the throwaway session, so a file need not list them."""
MAX_FILE_BYTES = 10_000_000
MAX_VALUES = 1_000_000
SHIPPED = Path(__file__).parent / "scenarios"


def is_pattern(expected: Any) -> bool:
    return isinstance(expected, dict) and expected.keys() == {"matches"}


def text_matches(pattern: str, text: str) -> bool:
    return re.search(pattern, text, re.IGNORECASE | re.DOTALL) is not None


def as_text(value: Any) -> str:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=str, sort_keys=True)
    if isinstance(value, float):
        return str(int(value) if value.is_integer() else float(value))
    return str(value)


def arguments_fit(expected: dict[str, Any], given: dict[str, Any]) -> bool:
    """Whether each expected argument was given. Others are free, and case is ignored."""

    def fits(wanted: Any, value: Any) -> bool:
        if is_pattern(wanted):
            return text_matches(str(wanted["matches"]), as_text(value))
        if isinstance(value, str) and str(wanted) == value:  # A number such as 1.10, as it was typed.
            return True
        if isinstance(value, bool) and isinstance(wanted, str):
            return wanted.casefold() in (("true", "yes", "on") if value else ("false", "no", "off"))
        return as_text(wanted).casefold() == as_text(value).casefold()

    return all(name in given and fits(wanted, given[name]) for name, wanted in expected.items())


def _check_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression ({error})") from None
    return pattern


def _check_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    for expected in filter(is_pattern, arguments.values()):
        _check_pattern(str(expected["matches"]))
    return arguments


def _check_schema(schema: dict[str, Any]) -> dict[str, Any]:
    try:
        json.dumps(schema)
        Draft202012Validator.check_schema(schema)
    except (SchemaError, TypeError) as error:
        raise ValueError(f"not a JSON Schema ({getattr(error, 'message', error)})") from None
    return schema


def _check_settings(settings: dict[str, Any]) -> dict[str, Any]:
    if unknown := settings.keys() - set(SETTINGS):
        raise ValueError(f'a scenario cannot set "{min(unknown)}"; it can set {", ".join(SETTINGS)}')
    return settings


ResultStatus = Literal["ok", "error", "invalid", "rejected", "unknown"]
Pattern = Annotated[str, AfterValidator(_check_pattern)]
Arguments = Annotated[dict[str, Any], AfterValidator(_check_arguments)]


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class CannedResult(_Entry):
    when: Arguments = {}
    result: Any
    status: ResultStatus = "ok"

    @property
    def text(self) -> str:
        return (
            str(self.result)
            if isinstance(self.result, str | float)
            else json.dumps(self.result, ensure_ascii=False, default=str)
        )


class CannedTool(_Entry):
    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")
    description: str = ""
    parameters: Annotated[dict[str, Any], AfterValidator(_check_schema)] = {"type": "object", "properties": {}}
    side_effects: bool = False
    approval: bool = False
    return_direct: bool = False
    results: list[CannedResult] = []

    @classmethod
    def describing(cls, tool: Tool, results: Sequence[CannedResult] = ()) -> Self:
        """All that a model can learn of a real tool, with no way to run it."""
        return cls.model_construct(
            name=tool.name,
            description=tool.spec.description,
            parameters=tool.spec.parameters,
            side_effects=tool.side_effects,
            approval=bool(tool.policy.get("approval")),
            return_direct=tool.return_direct,
            results=list(results),
        )

    def refusal_of(self, arguments: dict[str, Any]) -> CannedResult | None:
        """An `invalid` result stands for the tool's own validators, so it fits only the very same arguments."""
        return next((each for each in self.results if each.status == "invalid" and each.when == arguments), None)

    def canned_for(self, arguments: dict[str, Any]) -> CannedResult:
        fitting = (each for each in self.results if each.status != "invalid" and arguments_fit(each.when, arguments))
        return next(fitting, CannedResult(result="No result." if self.results else "Done."))

    def result_for(self, arguments: dict[str, Any]) -> str:
        return self.canned_for(arguments).text


class NamedCall(_Entry):
    name: str
    args: Arguments = {}


class ExpectedCall(NamedCall):
    edited: NamedCall | None = None
    """What the user makes of the call when asked to approve it."""
    after_hooks: dict[str, Any] | None = None
    """All of its arguments, once the application's `on_call` has changed those that `args` leaves out."""
    result: Any = None
    """For this call alone, in place of the tool's `results`."""
    status: ResultStatus = "ok"
    hidden_tools: list[str] | None = None
    """Those that are not on offer once it has its `result`."""


class ExpectedTurn(_Entry):
    user: str = ""
    images: list[str] = []
    """Each in base64, never a path: a shared file must not read its runner's disk."""
    files: dict[str, str | bytes] = {}
    """Their content, by name."""
    max_rounds: int | None = Field(default=None, gt=0, lt=2**30)
    now: datetime | None = None
    system_prompt: str | None = None
    hidden_tools: list[str] | None = None
    """These three hold from this turn on."""
    recalled: list[str] = []
    """What was said in the user's other sessions, for recall to find."""
    calls: list[ExpectedCall] = []
    unfinished: bool = False
    """The turn is cut off once its calls are made, as one that waits, failed or was cancelled."""
    stopped: str = ""
    """Once its calls are made the turn ends with this reply, as one that a hook or a tool stopped."""
    any_reply: bool = False
    """An empty reply, or one that looks like a call, is no fault."""
    reply_has: list[Pattern] = []
    reply_lacks: list[Pattern] = []

    def attachments(self) -> tuple[list[bytes], list[File]]:
        check_count(len(self.images))
        files = [File(name, data) for name, data in self.files.items()]
        return [from_base64(image).data for image in self.images], files

    @model_validator(mode="after")
    def _can_be_sent(self) -> Self:
        if not (self.user.strip() or self.images or self.files):
            raise ValueError('a turn needs a message under "user", or "images" or "files"')
        read_files(self.attachments()[1])
        return self


class Scenario(_Entry):
    name: str
    user_id: str = DEFAULT_USER
    system_prompt: str | None = None
    tools: list[str] | None = None
    """The names on offer. Left out, all of the file's."""
    turns: list[ExpectedTurn] = Field(min_length=1)


class ScenarioFile(_Entry):
    now: datetime | None = None
    system_prompt: str | None = None
    settings: Annotated[dict[str, Any], AfterValidator(_check_settings)] = {}
    reply_lacks: list[Pattern] = []
    tools: list[CannedTool] = []
    scenarios: list[Scenario] = Field(min_length=1)

    def tools_for(self, scenario: Scenario) -> list[CannedTool]:
        return [each for each in self.tools if scenario.tools is None or each.name in scenario.tools]

    @model_validator(mode="after")
    def _names_resolve(self, info: ValidationInfo) -> Self:
        """Pydantic's validation context, if given, holds the user's own agent's tools, which replace the file's."""
        results = {each.name: each.results for each in self.tools}
        if len(results) < len(self.tools):
            raise ValueError("two tools share a name; rename one")
        fix = 'add it under "tools"'
        if info.context is not None:
            self.tools[:] = [CannedTool.describing(each, results.get(each.name, ())) for each in info.context]
            fix = f"the agent's tools are: {', '.join(each.name for each in self.tools) or 'none'}"
        for scenario in self.scenarios:
            offered = [each.name for each in self.tools_for(scenario)]
            expected = [call for turn in scenario.turns for call in turn.calls]
            named = [each.name for call in expected for each in (call, call.edited) if each]
            for name in [*(scenario.tools or ()), *named]:
                if name not in offered and name not in FILE_TOOLS:
                    raise ValueError(
                        f'scenario "{scenario.name}" names the tool "{name}", which it is not offered; {fix}'
                    )
        return self


class ScenarioError(InvalidInput):
    """A scenario file cannot be read."""


class _Loader(yaml.SafeLoader):
    """Leaves as text what YAML 1.1 would change: `01234` is octal there, `19:30` is 1170, and `NO` is false."""

    yaml_implicit_resolvers: dict[Any, Any] = {}  # noqa: RUF012


class _Number(Written):
    def __str__(self) -> str:
        """Where text is wanted, `1.10` keeps its zero."""
        return self.digits


for _tag, _pattern in {
    "null": "~|null|Null|NULL|",
    "bool": "true|True|TRUE|false|False|FALSE",
    "int": "0|-?[1-9][0-9]*",
    "float": r"-?(0|[1-9][0-9]*)\.[0-9]+([eE][-+][0-9]+)?|\.[0-9]+",
    "merge": "<<",
}.items():
    _Loader.add_implicit_resolver(f"tag:yaml.org,2002:{_tag}", re.compile(rf"(?:{_pattern})\Z"), None)
_Loader.add_constructor("tag:yaml.org,2002:float", lambda loader, node: _Number(node.value))


def load_scenarios(path: Path, tools: Iterable[Tool] | None = None) -> ScenarioFile:
    """Read a scenario file, or raise ScenarioError with the place of the first mistake.

    `tools` are offered in place of the file's, with the file's results.
    """
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ScenarioError(f"{path} is over {MAX_FILE_BYTES:,} bytes. Split it.")
        data = yaml.load(path.read_bytes(), _Loader)
        if not isinstance(data, dict):
            raise ScenarioError(f'{path} holds no scenarios. Start it with a "scenarios:" list.')
        if _expands_too_far(data):
            raise ScenarioError(f"{path} expands to over {MAX_VALUES:,} values. Use fewer aliases.")
        return ScenarioFile.model_validate(data, context=tools)
    except ScenarioError:  # It is a ValueError too, and must not be called a mistake in the YAML.
        raise
    except OSError as error:
        raise ScenarioError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except RecursionError:
        raise ScenarioError(f"{path} is nested too deeply. Flatten it.") from None
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(str(p + 1 if isinstance(p, int) else p) for p in first["loc"])
        cause = first["msg"].removeprefix("Value error, ").removesuffix(".")
        if first["type"] == "extra_forbidden":
            cause = "no such key; check its spelling"
        raise ScenarioError(f"{path}: {place + ': ' if place else ''}{cause}.") from None
    except (yaml.YAMLError, ValueError) as error:
        raise ScenarioError(f"{path} is not valid YAML: {' '.join(str(error).split())}") from None


def _expands_too_far(data: Any) -> bool:
    waiting = [data]
    for _ in range(MAX_VALUES):
        if not waiting:
            return False
        value = waiting.pop()
        if isinstance(value, dict | list):
            waiting.extend(value.values() if isinstance(value, dict) else value)
        if len(waiting) > MAX_VALUES:
            break
    return True
