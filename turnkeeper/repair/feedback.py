"""What a model is told after a slip. It shows the right shape and never repeats the wrong one."""

import json
from collections.abc import Sequence
from typing import Any

from jsonschema import ValidationError

from turnkeeper.exchange import ToolSpec
from turnkeeper.repair.reading import excerpt
from turnkeeper.repair.schema import Node, Schema, schema_of

_MAX_ERRORS = 4
_MAX_LISTED = 30


def call_shape(tool: ToolSpec) -> str:
    """One sentence that shows how to call the tool."""
    return f"Call {tool.name} with arguments of the form {outline(tool)}."


def outline(spec: ToolSpec) -> str:
    schema = schema_of(spec.parameters)
    return excerpt(_sketch(schema.root, schema), 800) if schema.properties() else "{}"


def next_step(tools: Sequence[ToolSpec]) -> str:
    if not tools:
        return "No tool can be called now. Answer the user in plain text."
    names = ", ".join(tool.name for tool in tools[:_MAX_LISTED]) + ", …" * (len(tools) > _MAX_LISTED)
    return f"Answer the user in plain text, or call one of these tools by name with JSON arguments: {names}."


def violations(value: Any, schema: Schema) -> str:
    """What keeps the value from being valid, or nothing."""
    return "; ".join(dict.fromkeys(_explain(error, schema) for error in schema.errors(value, _MAX_ERRORS)))


def _explain(error: ValidationError, schema: Schema) -> str:
    path = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in error.absolute_path)
    place = excerpt(path.removeprefix("."), 80)
    node: Any = error.schema
    value: Any = error.instance
    if error.validator == "required":
        missing = [f'"{place}.{key}"' if place else f'"{key}"' for key in node["required"] if key not in value]
        return f"{', '.join(missing)} {'is' if len(missing) == 1 else 'are'} required"
    if error.validator == "additionalProperties":
        extra = ", ".join(f'"{key}"' for key in value if key not in node.get("properties", {}))
        return f"{excerpt(extra, 80)} must be left out" + (f' of "{place}"' if place else "")
    if error.validator in ("anyOf", "oneOf"):
        near = [inner for inner in error.context or () if inner.validator != "type" or inner.path]
        if len({inner.schema_path[0] for inner in near}) == 1:
            return _explain(near[0], schema)
    subject = f'"{place}"' if place else "the whole"
    if error.validator in ("type", "enum", "const", "anyOf", "oneOf"):
        return f"{subject} must be {excerpt(_sketch(node, schema), 400)}"
    return f"{subject} must satisfy {error.validator} {excerpt(json.dumps(error.validator_value), 80)}"


def _sketch(node: Node, schema: Schema, depth: int = 0) -> str:
    forms = dict.fromkeys(_form(branch, schema, depth) for branch in schema.branches(node))
    return " or ".join(form for form in forms if form != "<null>" or len(forms) == 1)


def _form(node: Node, schema: Schema, depth: int) -> str:
    if "enum" in node or "const" in node:
        choices = node.get("enum", [node.get("const")])
        listed = " or ".join(json.dumps(choice, ensure_ascii=False) for choice in choices[:_MAX_LISTED])
        return listed + " or …" * (len(choices) > _MAX_LISTED)
    if depth < 4 and node.get("properties"):
        required = node.get("required", ())
        members = (
            f'"{key}": {_sketch(member, schema, depth + 1)}' + ("" if key in required else " (optional)")
            for key, member in node["properties"].items()
        )
        return "{" + ", ".join(members) + "}"
    if depth < 4 and node.get("prefixItems"):
        return "[" + ", ".join(_sketch(item, schema, depth + 1) for item in node["prefixItems"]) + "]"
    if depth < 4 and node.get("items"):
        return f"[{_sketch(node['items'], schema, depth + 1)}, ...]"
    return f"<{' or '.join(node.get('type', ['value']))}>"
