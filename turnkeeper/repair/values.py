"""Convert a value as its schema directs, where only one conversion fits."""

import json
import re
from contextlib import suppress
from typing import Any

from turnkeeper.repair.literals import MAX_DEPTH, Unreadable, Written, parse, plain
from turnkeeper.repair.names import same_name
from turnkeeper.repair.reading import Repair, excerpt
from turnkeeper.repair.schema import Node, Schema

Mended = tuple[Any, list[Repair]]

_WHOLE = re.compile(r"([-+]?[0-9]{1,300})(?:\.0+)?")
_SCHEMA_WORDS = {"type", "description", "title", "value"}


def show(value: Any) -> str:
    return excerpt(json.dumps(value, ensure_ascii=False))


def convert(value: Any, node: Node, schema: Schema, depth: int = 0) -> Mended:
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


def restore_strings(args: dict[str, Any], schema: Schema) -> Mended:
    """Undo LangChain's parsing of string arguments that look like JSON. It touches only the top level."""
    restored, repairs = dict(args), []
    for key, node in schema.properties().items():
        value = args.get(key)
        if not isinstance(value, dict | list) or _echoes_schema(value):
            continue
        types = {name for branch in schema.branches(node) for name in branch.get("type", ["any"])}
        if types - {"null"} == {"string"}:
            restored[key] = json.dumps(value, ensure_ascii=False)
            repairs.append(Repair("value", show(value), show(restored[key])))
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
    repairs = [] if cast is value else [Repair("value", show(value), show(cast))]
    if isinstance(cast, dict):
        cast, inner = _members(cast, branch, schema, depth + 1)
        repairs += inner
    elif isinstance(cast, list):
        prefix, rest = branch.get("prefixItems", []), branch.get("items", {})
        items = [convert(v, prefix[i] if i < len(prefix) else rest, schema, depth + 1) for i, v in enumerate(cast)]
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
        item, inner = convert(item, node, schema, depth)
        if _is_null(item, node, schema) and key in known and key not in required and not schema.accepts(item, node):
            repairs.append(Repair("null", show({key: item}), ""))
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
