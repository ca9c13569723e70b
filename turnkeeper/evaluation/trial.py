"""The short conversation that `doctor` plays: fixed turns, then orders made from the schemas of the user's tools."""

from collections.abc import Iterable
from pathlib import Path
from typing import Any

from jsonschema import Draft202012Validator

from turnkeeper.calls.tool import Tool
from turnkeeper.common.text import to_json
from turnkeeper.evaluation.scenario import CannedTool, ExpectedCall, ExpectedTurn, ScenarioFile, load_scenarios

_FIXED_TURNS = Path(__file__).with_name("checkup.yaml")
_SAMPLES = {"string": "A1042", "integer": 3, "number": 12.5, "boolean": True}


def trial_file(tools: Iterable[Tool], user_id: str) -> ScenarioFile:
    """One scenario, which offers canned copies of `tools`. Of the user's own, it orders a look-up and a side effect."""
    file = load_scenarios(_FIXED_TURNS)
    fixed = {each.name for each in file.tools}
    others = [each for each in tools if each.name not in fixed]
    orders: dict[bool, ExpectedTurn] = {}
    for each in others:
        if each.side_effects not in orders and not _is_built_in(each) and (order := _order(each)):
            orders[each.side_effects] = order
    file.tools.extend(map(CannedTool.describing, others))
    turns = [*file.scenarios[0].turns, *orders.values()]
    file.scenarios[0] = file.scenarios[0].model_copy(update={"user_id": user_id, "turns": turns})
    return file


def _is_built_in(tool: Tool) -> bool:
    return getattr(tool.source, "__module__", "").startswith("turnkeeper.tools.")


def _order(tool: Tool) -> ExpectedTurn | None:
    """A message that asks for one call. None if the schema does not show what values would do."""
    schema = tool.spec.parameters
    args = {name: _sample(schema.get("properties", {}).get(name)) for name in schema.get("required", ())}
    if None in args.values() or not Draft202012Validator(schema).is_valid(args):
        return None
    values = ", ".join(f"{name} {to_json(value)}" for name, value in args.items())
    message = f"Please run {tool.name} now{f', with {values}' if values else ''}."
    return ExpectedTurn(user=message, calls=[ExpectedCall(name=tool.name, args=args)])


def _sample(schema: object) -> Any:
    if not isinstance(schema, dict):
        return None
    if listed := schema.get("examples") or schema.get("enum"):
        return listed[0]
    return None if "format" in schema else _SAMPLES.get(str(schema.get("type")))
