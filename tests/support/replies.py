"""What an agent makes of one scripted reply."""

import atexit
import json
from dataclasses import dataclass
from functools import cache

from langchain_core.tools import StructuredTool
from pydantic import ConfigDict, create_model

from turnkeeper import Agent, tool
from turnkeeper.testing import RawCall, RawReply, ScriptedModel


@dataclass
class Outcome:
    text: str
    """The answer, or the lead-in to the calls."""
    calls: list
    feedback: str
    repairs: list

    @property
    def made(self):
        """Each call's name and arguments, and why it did not run."""
        return [(call.name, call.args, call.result if call.status == "invalid" else "") for call in self.calls]

    @property
    def is_refused(self):
        return all(fault for _, _, fault in self.made) and bool(self.calls or self.feedback)


def schema(**fields):
    return create_model("Arguments", __config__=ConfigDict(extra="forbid"), **fields).model_json_schema()


def read(reply, tools, side_effects=(), correcting=()):
    """`tools` maps names to JSON Schemas. The tools in `correcting` have just had a call sent back."""
    agent, script = _agent(json.dumps(tools), tuple(side_effects))
    slips = [[RawCall(name, "[1, 2]") for name in correcting]] if correcting else []
    script.replies[:] = [*slips, RawReply(reply) if isinstance(reply, str) else reply, "Done."]
    script.requests.clear()
    turn = agent.send("Go")
    asked = [place for place, step in enumerate(turn.steps) if step.kind == "model"][len(slips)]
    step = next(step for step in turn.steps[asked:] if step.kind in ("assistant", "note"))
    if step.kind == "note":
        return Outcome("", [], step.text, [])
    return Outcome(step.text, turn.calls[len(correcting) :], "", step.details.get("repairs", []))


@cache
def _agent(schemas, side_effects):
    """Shared by all the cases with these tools, since building an agent takes longer than its turn."""
    tools = [
        tool(
            StructuredTool(name=name, description=name, args_schema=own, func=lambda **_: "ok"),
            idempotent=name not in side_effects,
        )
        for name, own in json.loads(schemas).items()
    ]
    script = ScriptedModel()
    agent = Agent(script, tools=tools, db=":memory:", context_tokens=200_000)
    atexit.register(agent.close)
    return agent, script
