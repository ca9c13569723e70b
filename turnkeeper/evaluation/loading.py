"""Reading a scenario file."""

import re
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import yaml
from pydantic import ValidationError

from turnkeeper.errors import InvalidInput
from turnkeeper.evaluation.scenario import ScenarioFile
from turnkeeper.repair.literals import Written
from turnkeeper.tooling.tool import Tool

MAX_FILE_BYTES = 10_000_000
MAX_VALUES = 1_000_000
SHIPPED = Path(__file__).parent / "scenarios"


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
