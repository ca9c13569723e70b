"""Approval requests and decisions, in the form that Agent Chat UI reads and writes."""

from collections.abc import Mapping, Sequence
from typing import Any, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, TypeAdapter, ValidationError

from turnkeeper.errors import InvalidDecision
from turnkeeper.repair import mend_arguments
from turnkeeper.results import Pending
from turnkeeper.tooling.planning import missing_tool
from turnkeeper.tooling.tool import Tool, problems

_FORMS = (
    'Each is {"type": "approve"}, {"type": "reject", "message"?: ...} '
    'or {"type": "edit", "edited_action": {"name": ..., "args": {...}}}.'
)


class Action(BaseModel):
    name: str
    args: dict[str, Any]


class Decision(BaseModel):
    # A misspelt key could make an edit or a named decision apply to something else.
    model_config = ConfigDict(extra="forbid")

    type: Literal["approve", "edit", "reject"]
    edited_action: Action | None = None
    message: str | None = None
    call_id: str | None = Field(None, validation_alias=AliasChoices("call_id", "id", "tool_call_id"))


class Decisions(BaseModel):
    decisions: list[Decision]


_DECISIONS = TypeAdapter(list[Decision])


def approval_request(pending: Sequence[Pending], tools: Mapping[str, Tool]) -> dict[str, Any]:
    return {
        "action_requests": [
            {"id": call.id, "name": call.name, "args": call.args, "description": call.description} for call in pending
        ],
        "review_configs": [
            {"action_name": call.name, "allowed_decisions": ["approve", "edit", "reject"]}
            | ({"args_schema": tools[call.name].spec.parameters} if call.name in tools else {})
            for call in pending
        ],
    }


def match_decisions(given: object, pending: Sequence[Pending], tools: Mapping[str, Tool]) -> dict[str, Decision]:
    """One valid decision for each pending call, by the call's id. Unnamed ones go by position."""
    try:
        decisions = _DECISIONS.validate_python(given)
    except ValidationError as error:
        raise InvalidDecision(f"The decisions are malformed ({problems(error)}). Give a list. {_FORMS}") from None
    waiting = ", ".join(f"{call.name} ({call.id})" for call in pending)
    if not pending:
        raise InvalidDecision("No call is waiting for a decision. To continue a turn, resume without decisions.")
    if len(decisions) != len(pending):
        raise InvalidDecision(f"Got {len(decisions)} decisions. Give one for each waiting call, in order: {waiting}.")
    matched = {
        call.id if decision.call_id is None else decision.call_id: decision
        for call, decision in zip(pending, decisions, strict=True)
    }
    if matched.keys() != {call.id for call in pending}:
        raise InvalidDecision(f"A decision names a call that is not waiting, or one twice. Waiting: {waiting}.")
    for call in pending:
        if matched[call.id].type == "approve" and call.name not in tools:
            raise InvalidDecision(missing_tool(call.name))
    return {call_id: _checked(decision, tools) for call_id, decision in matched.items()}


def _checked(decision: Decision, tools: Mapping[str, Tool]) -> Decision:
    action = decision.edited_action
    if (decision.type == "edit") != (action is not None):
        raise InvalidDecision(f'"edited_action" belongs with the type "edit", and only there. {_FORMS}')
    if action is None:
        return decision
    if action.name not in tools:
        raise InvalidDecision(f'The edit names "{action.name}", which is not a tool. Use one of: {", ".join(tools)}.')
    args, _, fault = mend_arguments(action.args, tools[action.name].spec)
    if fault := fault or tools[action.name].fault(args):
        raise InvalidDecision(f"The edited arguments are not valid, so the call still waits. {fault}")
    return decision.model_copy(update={"edited_action": Action(name=action.name, args=args)})
