"""An MCP tool's input schema, in a form that providers accept. It may accept more, since the server checks again."""

from turnkeeper.repair.schema import Node, Schema

_REFUSED_AT_THE_TOP = ("$ref", "allOf", "anyOf", "oneOf", "not", "enum", "const")


def acceptable(source: Node) -> Node:
    schema = Schema(_as_one_object(Schema(source)))
    for node in schema.nodes.values():
        if "array" in node.get("type", ()):
            node.setdefault("items", {})
        if len(node.get("type", ())) == 1:
            node["type"] = node["type"][0]
        if "properties" in node:
            node["properties"] |= {name: {} for name in node.get("required", ()) if name not in node["properties"]}
        for key in [key for key, value in node.items() if value is None and key not in ("default", "const")]:
            del node[key]
    return schema.root


def _as_one_object(schema: Schema) -> Node:
    """Alternatives at the top become one object, which requires what all of them require."""
    branches = schema.branches(schema.root) or [{}]
    forms: dict[str, list[Node]] = {}
    for branch in branches:
        for name, form in branch.get("properties", {}).items():
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
    root = {key: value for key, value in schema.root.items() if key not in (*_REFUSED_AT_THE_TOP, "required")}
    root["type"] = "object"
    root["properties"] = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in forms.items()}
    named = dict.fromkeys(branches[0].get("required", ()))
    required = [name for name in named if all(name in branch.get("required", ()) for branch in branches)]
    return root | {"required": required} if required else root
