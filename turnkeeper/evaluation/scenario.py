"""The scenario file: tools with canned results, and turns with what is expected of each."""

import json
import re
from datetime import datetime
from pathlib import Path
from typing import Annotated, Any, Self

import yaml
from jsonschema import Draft202012Validator, SchemaError
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError, model_validator

from turnkeeper.errors import InvalidInput

MAX_FILE_BYTES = 1_000_000
MAX_VALUES = 200_000
SHIPPED = Path(__file__).parent / "scenarios"


class ScenarioError(InvalidInput):
    """A scenario file cannot be read."""


def _check_pattern(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression ({error})") from None
    return pattern


def _is_pattern(expected: Any) -> bool:
    return isinstance(expected, dict) and expected.keys() == {"matches"}


def _check_arguments(arguments: dict[str, Any]) -> dict[str, Any]:
    for expected in filter(_is_pattern, arguments.values()):
        _check_pattern(str(expected["matches"]))
    return arguments


def _check_schema(schema: dict[str, Any]) -> dict[str, Any]:
    try:
        json.dumps(schema)
        Draft202012Validator.check_schema(schema)
    except (SchemaError, TypeError) as error:
        raise ValueError(f"not a JSON Schema ({getattr(error, 'message', error)})") from None
    return schema


Pattern = Annotated[str, AfterValidator(_check_pattern)]
Arguments = Annotated[dict[str, Any], AfterValidator(_check_arguments)]


def found(pattern: str, text: str) -> bool:
    return re.search(pattern, text, re.IGNORECASE | re.DOTALL) is not None


def as_text(value: Any) -> str:
    if isinstance(value, dict | list):
        return json.dumps(value, ensure_ascii=False, default=str, sort_keys=True)
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def arguments_fit(expected: dict[str, Any], given: dict[str, Any]) -> bool:
    """Whether each expected argument was given. Others are free, and case is ignored."""

    def fits(wanted: Any, value: Any) -> bool:
        if _is_pattern(wanted):
            return found(str(wanted["matches"]), as_text(value))
        return as_text(wanted).casefold() == as_text(value).casefold()

    return all(name in given and fits(wanted, given[name]) for name, wanted in expected.items())


class _Entry(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, coerce_numbers_to_str=True)


class CannedResult(_Entry):
    when: Arguments = {}
    result: Any


class CannedTool(_Entry):
    name: str = Field(pattern=r"^[A-Za-z0-9_-]{1,64}$")
    description: str
    parameters: Annotated[dict[str, Any], AfterValidator(_check_schema)] = {"type": "object", "properties": {}}
    side_effects: bool = False
    """Counted when it runs unasked. The agent is not told."""
    results: list[CannedResult] = []

    def result_for(self, arguments: dict[str, Any]) -> str:
        fitting = (each.result for each in self.results if arguments_fit(each.when, arguments))
        result = next(fitting, "No result." if self.results else "Done.")
        if isinstance(result, str):
            return result
        return json.dumps(result, ensure_ascii=False, default=str)


class ExpectedCall(_Entry):
    name: str
    args: Arguments = {}


class ExpectedTurn(_Entry):
    user: str = Field(pattern=r"\S")
    calls: list[ExpectedCall] = []
    reply_has: list[Pattern] = []
    reply_lacks: list[Pattern] = []


class Scenario(_Entry):
    name: str
    system_prompt: str | None = None
    tools: list[str] | None = None
    """The names on offer. Left out, all of the file's."""
    turns: list[ExpectedTurn] = Field(min_length=1)


class ScenarioFile(_Entry):
    now: datetime | None = None
    system_prompt: str | None = None
    reply_lacks: list[Pattern] = []
    tools: list[CannedTool] = []
    scenarios: list[Scenario] = Field(min_length=1)

    def tools_for(self, scenario: Scenario) -> list[CannedTool]:
        return [each for each in self.tools if scenario.tools is None or each.name in scenario.tools]

    @model_validator(mode="after")
    def _names_resolve(self) -> Self:
        declared = [each.name for each in self.tools]
        if len(set(declared)) < len(declared):
            raise ValueError("two tools share a name; rename one")
        for scenario in self.scenarios:
            offered = [each.name for each in self.tools_for(scenario)]
            expected = [call.name for turn in scenario.turns for call in turn.calls]
            for name in [*(scenario.tools or ()), *expected]:
                if name not in offered:
                    raise ValueError(
                        f'scenario "{scenario.name}" names the tool "{name}", which it is not '
                        'offered; add it under "tools"'
                    )
        return self


def load_scenarios(path: Path) -> ScenarioFile:
    """Read a scenario file, or raise ScenarioError with the place of the first mistake."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ScenarioError(f"{path} is over {MAX_FILE_BYTES:,} bytes. Split it.")
        data = yaml.safe_load(path.read_bytes())
        if not isinstance(data, dict):
            raise ScenarioError(f'{path} holds no scenarios. Start it with a "scenarios:" list.')
        if _expands_too_far(data):
            raise ScenarioError(f"{path} expands to over {MAX_VALUES:,} values. Use fewer aliases.")
        return ScenarioFile.model_validate(data)
    except ScenarioError:  # It is a ValueError too, and must not be called a mistake in the YAML.
        raise
    except OSError as error:
        raise ScenarioError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except RecursionError:
        raise ScenarioError(f"{path} is nested too deeply. Flatten it.") from None
    except ValidationError as error:
        first = error.errors()[0]
        place = ".".join(str(p + 1 if isinstance(p, int) else p) for p in first["loc"])
        cause = first["msg"].removeprefix("Value error, ")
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
