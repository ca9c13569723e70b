"""A tool's JSON Schema, brought to one draft and checked without reaching outside itself."""

import json
import re
from functools import lru_cache
from itertools import islice
from typing import Any
from urllib.parse import unquote

from jsonschema import Draft202012Validator, ValidationError

Node = dict[str, Any]

_TYPES = {name: name for name in ("object", "array", "string", "integer", "number", "boolean", "null")} | {
    "dict": "object",
    "list": "array",
    "tuple": "array",
    "str": "string",
    "int": "integer",
    "float": "number",
    "bool": "boolean",
}
_MAPS = {"properties", "patternProperties", "dependentSchemas", "$defs", "definitions"}
_LISTS = {"anyOf", "oneOf", "allOf", "prefixItems"}
_SINGLES = {"items", "additionalProperties", "unevaluatedProperties", "unevaluatedItems", "propertyNames"}
_SINGLES |= {"contains", "not", "if", "then", "else"}
# Each of these can send the validator to another document or another draft.
_OUTWARD = {"$id", "$schema", "$dynamicRef", "$recursiveRef"}


class Schema:
    def __init__(self, source: Node) -> None:
        self.nodes: dict[str, Node] = {}
        self.root = self._adopt(source, "#")
        for node in self.nodes.values():
            if "$ref" in node and unquote(str(node["$ref"])) not in self.nodes:
                del node["$ref"]
        self._validator = Draft202012Validator(self.root)

    def accepts(self, value: Any, node: Node) -> bool:
        validator = self._validator if node is self.root else self._validator.evolve(schema=node)
        return validator.is_valid(value)

    def errors(self, value: Any, limit: int) -> list[ValidationError]:
        return list(islice(self._validator.iter_errors(value), limit))

    def branches(self, node: Node, depth: int = 0) -> list[Node]:
        """The alternatives that a node allows, with references followed. For mending, not for checking."""
        if depth > 8:
            return []
        own = {key: value for key, value in node.items() if key not in ("$ref", "allOf", "anyOf", "oneOf")}
        bases = [self.nodes[unquote(node["$ref"])]] if "$ref" in node else []
        groups = [[base] for base in (*bases, *node.get("allOf", ()))]
        groups += [node[key] for key in ("anyOf", "oneOf") if key in node]
        merged = [own]
        for group in groups:
            options = [branch for option in group for branch in self.branches(option, depth + 1)]
            merged = [_merge(left, right) for left in merged for right in options][:64]
        return merged

    def properties(self) -> dict[str, Node]:
        return {k: v for branch in self.branches(self.root) for k, v in branch.get("properties", {}).items()}

    def _adopt(self, source: Any, pointer: str) -> Node:
        node: Node = {"not": {}} if source is False else {}
        for key, value in source.items() if isinstance(source, dict) else ():
            if key in _MAPS and isinstance(value, dict):
                node[key] = {k: self._adopt(v, f"{pointer}/{key}/{_escape(k)}") for k, v in value.items()}
            elif key in (*_LISTS, "items") and isinstance(value, list):
                key = "prefixItems" if key == "items" else key
                node[key] = [self._adopt(v, f"{pointer}/{key}/{i}") for i, v in enumerate(value)]
            elif key == "additionalProperties" and isinstance(value, bool):
                node[key] = value
            elif key in _SINGLES:
                node[key] = self._adopt(value, f"{pointer}/{key}")
            elif key == "type":
                names = [str(name).lower() for name in (value if isinstance(value, list) else [value])]
                if all(name in _TYPES for name in names):
                    node[key] = [_TYPES[name] for name in names] + ["null"] * (source.get("nullable") is True)
            elif _usable(key, value):
                node[key] = value
        self.nodes[pointer] = node
        return node


def schema_of(parameters: Node) -> Schema:
    return _compile(json.dumps(parameters, default=str))


@lru_cache(maxsize=512)
def _compile(source: str) -> Schema:
    return Schema(json.loads(source))


def _usable(key: str, value: Any) -> bool:
    if key in ("required", "enum"):
        return isinstance(value, list) and (key == "enum" or all(isinstance(name, str) for name in value))
    if key.startswith(("min", "max", "exclusiveM", "multipleOf")):
        return type(value) in (int, float)
    if key == "pattern":
        try:
            re.compile(value)
        except (re.error, TypeError):
            return False
    return key not in _OUTWARD and key not in _MAPS and key not in _LISTS


def _escape(key: str) -> str:
    return key.replace("~", "~0").replace("/", "~1")


def _merge(left: Node, right: Node) -> Node:
    merged = right | left
    if "properties" in left and "properties" in right:
        merged["properties"] = right["properties"] | left["properties"]
    if "required" in left and "required" in right:
        merged["required"] = left["required"] + right["required"]
    return merged
