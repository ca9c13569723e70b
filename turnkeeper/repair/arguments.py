"""Turn what a model gave as arguments into a valid object, or say why it is not one."""

import json
import re
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from turnkeeper.exchange import ToolSpec
from turnkeeper.repair.feedback import call_shape, violations
from turnkeeper.repair.literals import MAX_DEPTH, Unreadable, Written, parse, plain, unique
from turnkeeper.repair.names import find_tool, same_name
from turnkeeper.repair.reading import Repair, WrittenCall, excerpt
from turnkeeper.repair.schema import Node, Schema, schema_of
from turnkeeper.repair.template_marks import GEMMA_QUOTE, VENDOR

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


def check_written(call: WrittenCall, tool: ToolSpec) -> Checked:
    if call.problem or not call.positional:
        return Checked({}, (), call.problem) if call.problem else check(call.args, tool)
    names = list(schema_of(tool.parameters).properties())
    first = call.positional[0]
    if len(call.positional) == 1 and not call.args and isinstance(first, dict) and first.keys() <= set(names):
        return check(first, tool)
    named = dict(zip(names, call.positional, strict=False))
    if len(named) < len(call.positional) or named.keys() & call.args.keys():
        return Checked({}, (), "each argument needs its name")
    return check(named | call.args, tool)


def check(given: Any, spec: ToolSpec, *, restore: bool = True) -> Checked:
    """`restore` turns an object or list back into text where the schema wants a string."""
    repairs: list[Repair] = []
    try:
        schema = schema_of(spec.parameters)
        value = _unwrap(given, spec, schema, repairs)
        written = plain(value)
        value = _without_marks(value, schema.properties())
        if (args := plain(value)) != written:
            repairs.append(Repair("marks", _as_json(written), _as_json(args)))
        if schema.accepts(args, schema.root):
            return Checked(args, tuple(repairs))
        value, restored = _restore_strings(value, schema) if restore else (value, [])
        value, converted = _convert(value, schema.root, schema)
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
                repairs.append(Repair("encoding" if strict else "syntax", excerpt(value), _as_json(plain(inner))))
        else:
            inner = _inside_envelope(value, spec, schema)
            if inner is value:
                break
            repairs.append(Repair("envelope", _as_json(plain(value)), _as_json(plain(inner))))
        value = inner
    if not isinstance(value, dict):
        raise Unreadable("one JSON object is needed")
    return value


def _inside_envelope(value: Any, spec: ToolSpec, schema: Schema) -> Any:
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


# Converting a value as its schema directs, where only one conversion fits.

Mended = tuple[Any, list[Repair]]

_WHOLE = re.compile(r"([-+]?[0-9]{1,300})(?:\.0+)?")
_SCHEMA_WORDS = {"type", "description", "title", "value"}


def _as_json(value: Any) -> str:
    return excerpt(json.dumps(value, ensure_ascii=False))


def _convert(value: Any, node: Node, schema: Schema, depth: int = 0) -> Mended:
    """The value mended as far as it can be. A valid one comes back as it is."""
    if depth > MAX_DEPTH or schema.accepts(value, node):
        return value, []
    branches = [branch for branch in schema.branches(node) if not _ruled_out(value, branch)]
    tried = [_to_branch(value, branch, schema, depth) for branch in branches]
    fitting = [mended for mended in tried if mended[1] and schema.accepts(mended[0], node)]
    if not fitting:
        # A partial mend lets the feedback name only what is still wrong.
        return tried[0] if len(tried) == 1 else (value, [])
    return fitting[0] if all(other == fitting[0][0] for other, _ in fitting) else (value, [])


def _restore_strings(args: dict[str, Any], schema: Schema) -> Mended:
    """Undo LangChain's parsing of string arguments that look like JSON. It touches only the top level."""
    restored, repairs = dict(args), []
    for key, node in schema.properties().items():
        value = args.get(key)
        if not isinstance(value, dict | list) or _echoes_schema(value):
            continue
        types = {name for branch in schema.branches(node) for name in branch.get("type", ["any"])}
        if types - {"null"} == {"string"}:
            restored[key] = json.dumps(value, ensure_ascii=False)
            repairs.append(Repair("value", _as_json(value), _as_json(restored[key])))
    return restored, repairs


def _ruled_out(value: Any, branch: Node) -> bool:
    """Whether the value's tag names another member of a discriminated union."""
    return isinstance(value, dict) and any(
        isinstance(node.get("const"), str) and key in value and not same_name(str(value[key]), [node["const"]])
        for key, node in branch.get("properties", {}).items()
    )


def _to_branch(value: Any, branch: Node, schema: Schema, depth: int) -> Mended:
    types = branch.get("type", [])
    cast = _cast(value, types, branch.get("enum", [branch["const"]] if "const" in branch else []))
    repairs = [] if cast is value else [Repair("value", _as_json(value), _as_json(cast))]
    if isinstance(cast, dict):
        cast, inner = _members(cast, branch, schema, depth + 1)
        repairs += inner
    elif isinstance(cast, list):
        prefix, rest = branch.get("prefixItems", []), branch.get("items", {})
        items = [_convert(v, prefix[i] if i < len(prefix) else rest, schema, depth + 1) for i, v in enumerate(cast)]
        cast = [item for item, _ in items]
        repairs += [repair for _, inner in items for repair in inner]
    return cast, repairs


def _members(value: dict[str, Any], branch: Node, schema: Schema, depth: int) -> Mended:
    known, extra = branch.get("properties", {}), branch.get("additionalProperties")
    required = branch.get("required", ())
    members: dict[str, Any] = {}
    repairs = []
    for key, item in value.items():
        meant = None if key in known else same_name(key, known)
        if meant and meant not in value and meant not in members:
            repairs.append(Repair("parameter", excerpt(key), meant))
            key = meant
        node = known.get(key, extra if isinstance(extra, dict) else {})
        item, inner = _convert(item, node, schema, depth)
        if _is_null(item, node, schema) and key in known and key not in required and not schema.accepts(item, node):
            repairs.append(Repair("null", _as_json({key: item}), ""))
        else:
            members[key] = item
            repairs += inner
    return members, repairs


def _cast(value: Any, types: list[str], choices: list[Any]) -> Any:
    if _echoes_schema(value) and "value" in value and types and "object" not in types:
        return _cast(value["value"], types, choices) if not _echoes_schema(value["value"]) else value
    if isinstance(value, str):
        alike = [c for c in choices if isinstance(c, str) and c.casefold() == value.strip().casefold()]
        if len(alike) == 1 and value not in choices:
            return alike[0]
        if "string" not in types and value not in choices:
            return _from_text(value, types)
    elif isinstance(value, int | float) and not isinstance(value, bool):
        digits = value.digits if isinstance(value, Written) else str(value)
        numeric = "number" in types or "integer" in types
        if not numeric and ("string" in types or digits in choices):
            return digits
    return value


def _from_text(text: str, types: list[str]) -> Any:
    if "integer" in types and (whole := _WHOLE.fullmatch(text.strip())):
        return int(whole[1])
    with suppress(Unreadable):
        value = parse(text)[0]
        if isinstance(value, str):
            value = parse(value)[0]
        plain(value)
        if not types or _type_of(value) in types:
            return value
    return text


def _type_of(value: Any) -> str:
    kinds = ((bool, "boolean"), (int, "number"), (float, "number"), (list, "array"), (dict, "object"))
    return next((name for kind, name in kinds if isinstance(value, kind)), "string" if value is not None else "null")


def _is_null(value: Any, node: Node, schema: Schema) -> bool:
    if value not in ("null", "None"):
        return value is None
    # Where words are expected, "None" may be a choice that is not on offer.
    return not any("enum" in branch or "string" in branch.get("type", ()) for branch in schema.branches(node))


def _echoes_schema(value: Any) -> bool:
    """Small Llama models write {"type": "string", "value": "Oslo"}, or copy the schema outright."""
    return (
        isinstance(value, dict)
        and value.keys() <= _SCHEMA_WORDS
        and value.get("type") in ("string", "integer", "number", "boolean", "array")
    )


# Template marks that a server's own parser left in a call's keys and values.

_LEAKED = "a value holds template marks, so write each value plainly"

_TAG = rf"</?{VENDOR}(?:arg_key|arg_value|parameter|tool_call)(?:[= ][^<>]{{0,80}})?>"
_MARK = re.compile(rf"{GEMMA_QUOTE}|<escape>|{_TAG}")
_OPENING = re.compile(rf"(?:{GEMMA_QUOTE}|<{VENDOR}arg_value>\n?)++(?! )")
_CLOSING = re.compile(
    rf"(?<! )(?:{GEMMA_QUOTE}|\n?</{VENDOR}(?:arg_value|parameter)>)(?:{GEMMA_QUOTE}|\s|{_TAG}){{0,8}}+\Z"
)
_NEXT_KEY = re.compile(rf"""(?:(?:{GEMMA_QUOTE}|<escape>), ?|<{VENDOR}(?:arg_key>|parameter(?:=| name=")))([\w-]++)""")
_QUOTED_CALL = re.compile(rf"call:[\w.-]{{1,128}}+\{{|<{VENDOR}(?:tool_call>|function=|invoke )")


def _without_marks(args: dict[str, Any], declared: Collection[str]) -> dict[str, Any]:
    """Raises `Unreadable` if a value has swallowed the next argument. Markup that a value is about stays in it."""
    cleaned: dict[str, Any] = _cleaned(args)
    missing = set(declared) - cleaned.keys()
    for value in cleaned.values():
        if isinstance(value, str) and missing.intersection(_NEXT_KEY.findall(value)) and not _QUOTED_CALL.search(value):
            raise Unreadable(_LEAKED)
    return cleaned


def _cleaned(value: Any) -> Any:
    if isinstance(value, dict):
        return unique([(_cleaned_key(str(key)), _cleaned(item)) for key, item in value.items()])
    if isinstance(value, list):
        return [_cleaned(item) for item in value]
    return _cleaned_text(value) if isinstance(value, str) and "<" in value else value


def _cleaned_key(key: str) -> str:
    if not _MARK.search(key):
        return key
    words = _MARK.sub(" ", key).split()
    if len(words) != 1:
        raise Unreadable(_LEAKED)
    return words[0]


def _cleaned_text(text: str) -> str:
    if pair := re.fullmatch(r"<escape>(.*)<escape>", text, re.S):
        inner = pair[1]
    else:
        inner = text[opening.end() :] if (opening := _OPENING.match(text)) else text
        inner = _CLOSING.sub("", inner)
    return text if _MARK.search(inner) or _MARK.fullmatch(text) else inner
