"""Turn what a model gave as arguments into a valid object, or say why it is not one."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from turnkeeper.exchange import ToolSpec
from turnkeeper.repair.feedback import call_shape, violations
from turnkeeper.repair.leaked_marks import without_marks
from turnkeeper.repair.literals import Unreadable, parse, plain
from turnkeeper.repair.names import find_tool
from turnkeeper.repair.reading import Draft, Repair, excerpt
from turnkeeper.repair.schema import Schema, schema_of
from turnkeeper.repair.values import convert, restore_strings, show

NAME_KEYS = ("name", "tool", "tool_name", "function", "function_name", "action", "recipient_name")
ARGUMENT_KEYS: tuple[str, ...] = (
    "arguments",
    "parameters",
    "args",
    "params",
    "input",
    "tool_input",
    "action_input",
    "kwargs",
)
ARGUMENT_KEYS += ("tool_args", "tool_arguments", "inputs")
LABEL_KEYS = ("type", "id", "index", "tool_call_id", "call_id", "thought")
_ENVELOPES = (*ARGUMENT_KEYS, "properties", "function", "tool_call", "function_call")
_MAX_LAYERS = 4
_MAX_REPAIRS = 50


@dataclass(frozen=True)
class Checked:
    args: dict[str, Any]
    repairs: tuple[Repair, ...] = ()
    problem: str = ""


def mend_arguments(args: dict[str, Any], tool: ToolSpec) -> tuple[dict[str, Any], tuple[Repair, ...], str]:
    """The mended arguments, the repairs made, and a fault that is empty if the schema accepts them."""
    checked = check(args, tool)
    return checked.args, checked.repairs, call_fault(checked.problem, tool)


def call_fault(problem: str, tool: ToolSpec) -> str:
    return problem and f"This call did not run: {problem}. {call_shape(tool)}"


def check_draft(draft: Draft, tool: ToolSpec) -> Checked:
    if draft.problem or not draft.positional:
        return Checked({}, (), draft.problem) if draft.problem else check(draft.args, tool)
    names = list(schema_of(tool.parameters).properties())
    first = draft.positional[0]
    if len(draft.positional) == 1 and not draft.args and isinstance(first, dict) and first.keys() <= set(names):
        return check(first, tool)
    named = dict(zip(names, draft.positional, strict=False))
    if len(named) < len(draft.positional) or named.keys() & draft.args.keys():
        return Checked({}, (), "each argument needs its name")
    return check(named | draft.args, tool)


def check(given: Any, spec: ToolSpec, *, restore: bool = True) -> Checked:
    """`restore` turns an object or list back into text where the schema wants a string."""
    repairs: list[Repair] = []
    try:
        schema = schema_of(spec.parameters)
        value = _unwrap(given, spec, schema, repairs)
        written = plain(value)
        value = without_marks(value, schema.properties())
        if (args := plain(value)) != written:
            repairs.append(Repair("marks", show(written), show(args)))
        if schema.accepts(args, schema.root):
            return Checked(args, tuple(repairs))
        value, restored = restore_strings(value, schema) if restore else (value, [])
        value, converted = convert(value, schema.root, schema)
        args = plain(value)
        return Checked(args, tuple((repairs + restored + converted)[:_MAX_REPAIRS]), violations(args, schema))
    except Unreadable as error:
        return Checked({}, (), error.problem)
    except Exception as error:
        # A schema from an MCP server can be wrong in any way, and jsonschema raises whatever results.
        return Checked({}, (), f"the schema of {spec.name} cannot be checked ({type(error).__name__})")


def readable(given: Any) -> dict[str, Any]:
    """The arguments of a call that will not run, as far as a history can hold them."""
    with suppress(Unreadable):
        value = parse(given)[0] if isinstance(given, str) else given
        if isinstance(value, dict):
            return dict(plain(value))
    return {}


def _unwrap(value: Any, spec: ToolSpec, schema: Schema, repairs: list[Repair]) -> dict[str, Any]:
    for layer in range(2 * _MAX_LAYERS):
        if value is None or (isinstance(value, str) and not value.strip()) or value == []:
            return {}
        if isinstance(value, str):
            inner, strict = parse(value)
            if layer or not strict:
                repairs.append(Repair("encoding" if strict else "syntax", excerpt(value), show(plain(inner))))
        else:
            inner = _contents(value, spec, schema)
            if inner is value:
                break
            repairs.append(Repair("envelope", show(plain(value)), show(plain(inner))))
        value = inner
    if not isinstance(value, dict):
        raise Unreadable("one JSON object is needed")
    return value


def _contents(value: Any, spec: ToolSpec, schema: Schema) -> Any:
    """What a needless envelope holds. A key that the tool declares is never an envelope."""
    if isinstance(value, list) and len(value) == 1 and isinstance(value[0], dict):
        return value[0]
    if not isinstance(value, dict) or value.keys() <= schema.root.get("properties", {}).keys():
        return value
    declared = schema.properties()
    if not declared and schema.root.get("additionalProperties") not in (None, False):
        return value
    naming = {k for k in NAME_KEYS if isinstance(value.get(k), str) and find_tool(value[k], [spec])}
    keys = [key for key in value if key not in naming and (key not in LABEL_KEYS or key in declared)]
    if len(keys) == 1 and (naming or keys[0] not in declared):
        key, inner = keys[0], value[keys[0]]
        wraps = key in _ENVELOPES or find_tool(str(key), [spec])
        if wraps and (isinstance(inner, dict) or (isinstance(inner, str) and inner.lstrip().startswith("{"))):
            return inner
    if naming - declared.keys():
        return {key: item for key, item in value.items() if key in declared or key not in naming}
    return value
