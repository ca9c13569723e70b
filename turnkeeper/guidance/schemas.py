"""A tool as a guided model meets it: one short line to read, and a schema that constrains what it writes."""

from collections.abc import Collection, Sequence
from typing import Any

from turnkeeper.common.text import to_json
from turnkeeper.exchange import ToolSpec
from turnkeeper.repair.schema import Node, Schema, schema_of

_DEEPEST = 5
# Servers refuse or mishandle most other keywords. Validation still applies them.
_ENFORCED = ("type", "enum", "const", "minItems", "maxItems")
_ANY_VALUE: list[Node] = [
    *({"type": kind} for kind in ("string", "number", "boolean", "null", "array")),
    {"type": "object", "additionalProperties": True},
]


def parameters(tool: ToolSpec) -> dict[str, Node]:
    """The required ones first, which is the only order that a server's grammar allows."""
    needed = required(tool)
    return dict(sorted(schema_of(tool.parameters).properties().items(), key=lambda item: item[0] not in needed))


def required(tool: ToolSpec) -> list[str]:
    schema = schema_of(tool.parameters)
    branches = schema.branches(schema.root)
    return [name for name in schema.properties() if all(name in each.get("required", ()) for each in branches)]


def takes_null(tool: ToolSpec, name: str) -> bool:
    schema = schema_of(tool.parameters)
    branches = schema.branches(schema.properties().get(name, {}))
    return any("null" in each.get("type", ()) or None in each.get("enum", ()) for each in branches)


def signature(tool: ToolSpec) -> str:
    fields = _fields(parameters(tool), required(tool), schema_of(tool.parameters), 0)
    return f"{tool.name}({fields}): {' '.join(tool.description.split())}"


def arguments_schema(tool: ToolSpec, has_values: bool = False) -> Node:
    """Any value may be null, so that the model is never forced to invent one, except required ones that it has."""
    schema = schema_of(tool.parameters)
    known = [name for name in required(tool) if has_values and not takes_null(tool, name)]
    values = {
        name: {"anyOf": _options(node, schema, 1) + [{"type": "null"}] * (name not in known)}
        for name, node in parameters(tool).items()
    }
    return _object(values, required(tool), bool(schema.root.get("additionalProperties")))


def text_schema(key: str, **limits: object) -> Node:
    return _object({key: {"type": "string", **limits}})


def _object(properties: dict[str, Any], needed: Sequence[str] | None = None, open_ended: bool = False) -> Node:
    return {
        "type": "object",
        "properties": properties,
        "required": list(properties if needed is None else needed),
        "additionalProperties": open_ended,
    }


def _options(node: Node, schema: Schema, depth: int) -> list[Node]:
    """The alternatives that `node` allows, with references followed."""
    options = []
    for branch in schema.branches(node) if depth < _DEEPEST else [{}]:
        for kind in branch.get("type") or [None]:
            option = {key: value for key, value in (branch | {"type": kind}).items() if key in _ENFORCED}
            if kind == "array":
                option["items"] = _one_of(_options(branch.get("items", {}), schema, depth + 1))
            elif kind == "object":
                inner = {k: _one_of(_options(v, schema, depth + 1)) for k, v in branch.get("properties", {}).items()}
                option = _object(inner, branch.get("required", ()), bool(branch.get("additionalProperties", not inner)))
            elif kind is None:
                del option["type"]
            elif option == {"type": "string"}:  # Refused a number, a model writes prose. Repair makes it text.
                options.append({"type": "number"})
            # Some grammars read an empty schema as "any object".
            options += [option] if option else _ANY_VALUE
    return [option for option in options if depth > 1 or option.get("type") != "null"]


def _one_of(options: list[Node]) -> Node:
    return options[0] if len(options) == 1 else {"anyOf": options}


def _fields(properties: dict[str, Node], needed: Collection[str], schema: Schema, depth: int) -> str:
    def field(name: str, node: Node) -> str:
        about = " ".join(str(node.get("description", "")).split())
        default = f" = {to_json(node['default'])}" if node.get("default") is not None else ""
        shape = _shape(node, schema, depth + 1)
        return f"{name}{'' if name in needed else '?'}: {shape}{default}{f' ({about})' if about else ''}"

    return ", ".join(field(name, node) for name, node in properties.items())


def _shape(node: Node, schema: Schema, depth: int) -> str:
    def shape(branch: Node) -> str:
        if "enum" in branch or "const" in branch:
            return "|".join(map(to_json, branch.get("enum") or [branch.get("const")]))
        if "properties" in branch:
            return f"{{{_fields(branch['properties'], branch.get('required', ()), schema, depth)}}}"
        if "items" in branch:
            return f"[{_shape(branch['items'], schema, depth + 1)}]"
        return str(branch.get("format") or "|".join(branch.get("type", ["any"])))

    shapes = map(shape, schema.branches(node)) if depth < _DEEPEST else ["any"]
    return "|".join(dict.fromkeys(each for each in shapes if each != "null")) or "null"
