import json
from pathlib import Path
from typing import Literal

import pytest
from pydantic import ConfigDict, create_model

from turnkeeper.calls import read_reply
from turnkeeper.exchange import RawCall, RawReply, ToolSpec


def tool(name, **fields):
    model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
    return ToolSpec(name, "", model.model_json_schema())


TOOLS = (
    tool("get_weather", city=(str, ...), days=(int, 1)),
    tool("render_table", headers=(list[str], ...), rows=(list[list[str]], ...)),
    tool("get_user_profile", user_id=(str, ...)),
    tool("set_alarm", time=(str, ...), repeat=(bool, False), sound=(Literal["bell", "chime"], "bell")),
)
LINES = Path(__file__).with_name("broken-calls.jsonl").read_text(encoding="utf-8").splitlines()


def with_defaults(call):
    properties = next(spec for spec in TOOLS if spec.name == call.name).parameters["properties"]
    return {key: node["default"] for key, node in properties.items() if "default" in node} | call.args


def is_refused(reading):
    return all(call.fault for call in reading.calls) and bool(reading.calls or reading.feedback)


@pytest.mark.parametrize("case", [json.loads(line) for line in LINES], ids=lambda case: case["id"])
def test_a_broken_reply_has_its_labelled_outcome(case):
    calls = tuple(RawCall(c["name"], c["arguments"], c.get("id", "")) for c in case["tool_calls"])
    reading = read_reply(RawReply(case["content"], calls, case.get("finish_reason", "stop")), TOOLS)
    if "run" in case["expect"]:
        assert [call.fault for call in reading.calls if call.fault] == []
        assert [{"name": c.name, "args": with_defaults(c)} for c in reading.calls] == case["expect"]["run"]
    elif "feedback" in case["expect"]:
        assert is_refused(reading)
    else:
        assert (reading.calls, reading.feedback) == ((), "")
        assert reading.text == case["content"].rpartition("</think>")[2].strip()
