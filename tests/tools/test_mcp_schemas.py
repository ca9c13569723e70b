import json
import sys
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

SERVER = str(Path(__file__).with_name("mcp_changing_server.py"))
TEXT, LIST = {"type": "string"}, {"type": "array", "items": {}}


@pytest.fixture
def sent(make_agent):
    """The schema that the model is sent for the one that a server lists."""

    def offer(schema):
        Path("tools.json").write_text(json.dumps([{"name": "act", "inputSchema": {"type": "object"} | schema}]))
        server = {"command": sys.executable, "args": [SERVER, "tools.json"]}
        Path("mcp.json").write_text(json.dumps({"mcpServers": {"s": server}}))
        agent = make_agent("Hello.", mcp_config="mcp.json")
        agent.send("Hi.")
        return agent.script.requests[0].tools[0].parameters

    return offer


def of(**properties):
    return {"type": "object", "properties": properties}


@pytest.mark.parametrize(
    ("given", "mended"),
    [
        ({"type": "array"}, LIST),
        ({"type": ["array", "null"]}, {"type": ["array", "null"], "items": {}}),
        ({"anyOf": [{"type": "array", "items": {"type": "array"}}]}, {"anyOf": [{"type": "array", "items": LIST}]}),
        ({"type": "array", "items": [TEXT]}, LIST | {"prefixItems": [TEXT]}),
        ({"type": "STRING", "required": True, "description": None}, TEXT),
        ({"type": "number", "minimum": 0, "exclusiveMinimum": True}, {"type": "number", "minimum": 0}),
        ({"$ref": "#/$defs/lost"}, {}),
        (True, {}),
    ],
)
def test_what_providers_refuse_in_a_parameter_is_mended(sent, given, mended):
    assert sent(of(x=given)) == of(x=mended)
    Draft202012Validator.check_schema(of(x=mended))


@pytest.mark.parametrize(
    ("given", "mended"),
    [
        ({"type": "object", "properties": None, "required": None}, of()),
        (of() | {"required": ["x"]}, of(x={}) | {"required": ["x"]}),
        ({"$ref": "#/$defs/a", "$defs": {"a": of(x=TEXT)}}, of(x=TEXT) | {"$defs": {"a": of(x=TEXT)}}),
        (
            {"oneOf": [of(k={"const": k}, **{k: TEXT}) | {"required": ["k", k]} for k in "ab"]},
            of(k={"anyOf": [{"const": "a"}, {"const": "b"}]}, a=TEXT, b=TEXT) | {"required": ["k"]},
        ),
    ],
)
def test_the_top_is_one_plain_object(sent, given, mended):
    assert sent(given) == mended


def test_a_sound_schema_is_unchanged(sent):
    schema = of(type=TEXT, items={"default": {"type": "array"}}, n={"default": None}) | {"required": ["type"]}
    assert sent(schema) == schema
