"""Approval requests and decisions, in the form that Agent Chat UI reads and writes."""

from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, StringConstraints, TypeAdapter, ValidationError

from turnkeeper.errors import InvalidDecision, NotYoursToDecide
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
    args: dict[str, Any] | None = None
    """The arguments that were shown to whoever decides. If the call now has others, the decision is refused."""
    by: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=256)] | None = None
    """Who decided. Left out: the session's user."""


class Decisions(BaseModel):
    decisions: list[Decision]


_DECISIONS = TypeAdapter(list[Decision])


def approval_request(pending: Sequence[Pending], tools: Mapping[str, Tool]) -> dict[str, Any]:
    return {
        "action_requests": [
            {"id": call.id, "name": call.name, "args": call.args, "description": call.description}
            | ({"approver": call.approver} if call.approver else {})
            for call in pending
        ],
        "review_configs": [
            {"action_name": call.name, "allowed_decisions": ["approve", "edit", "reject"]}
            | ({"args_schema": tools[call.name].spec.parameters} if call.name in tools else {})
            for call in pending
        ],
    }


def match_decisions(
    given: object, pending: Sequence[Pending], tools: Mapping[str, Tool], user_id: str
) -> dict[str, Decision]:
    """Valid decisions by call id: for all the pending calls, or for all that one party decides.

    Unnamed ones go by position. `user_id` is the session's user.
    """
    try:
        decisions = _DECISIONS.validate_python(given)
    except ValidationError as error:
        raise InvalidDecision(f"The decisions are malformed ({problems(error)}). Give a list. {_FORMS}") from None
    if not pending:
        raise InvalidDecision("No call is waiting for a decision. To continue a turn, resume without decisions.")
    decisions = [decision.model_copy(update={"by": decision.by or user_id}) for decision in decisions]
    pending = _addressed(decisions, pending, user_id)
    waiting = ", ".join(f"{call.name} ({call.id})" for call in pending)
    if len(decisions) != len(pending):
        raise InvalidDecision(f"Got {len(decisions)} decisions. Give one for each waiting call, in order: {waiting}.")
    matched = {
        call.id if decision.call_id is None else decision.call_id: decision
        for call, decision in zip(pending, decisions, strict=True)
    }
    if matched.keys() != {call.id for call in pending}:
        raise InvalidDecision(f"A decision names a call that is not waiting, or one twice. Waiting: {waiting}.")
    return {call.id: _checked(matched[call.id], call, tools, user_id) for call in pending}


def not_yours(call: Pending) -> NotYoursToDecide:
    return NotYoursToDecide(
        f'{call.name} waits for someone with the role "{call.approver}", and the session\'s own user cannot decide it. '
        'Whoever holds that role decides: over HTTP under their own sign-in, and elsewhere named by "by".'
    )


def _addressed(decisions: Sequence[Decision], pending: Sequence[Pending], user_id: str) -> Sequence[Pending]:
    """The user and each approver decide their own calls in their own time."""
    if len(decisions) == len(pending):
        return pending
    named = {decision.call_id for decision in decisions}
    if parties := {call.approver for call in pending if call.id in named}:
        return [call for call in pending if call.approver in parties]
    by_user = all(decision.by == user_id for decision in decisions)
    return [call for call in pending if (call.approver is None) == by_user] or pending


def _checked(decision: Decision, call: Pending, tools: Mapping[str, Tool], user_id: str) -> Decision:
    if call.approver and decision.by in (user_id, user_id.strip()):
        raise not_yours(call)
    if decision.args not in (None, call.args):
        raise InvalidDecision(f"{call.name} now has other arguments than those decided on. Read it, then decide again.")
    if decision.type == "approve" and call.name not in tools:
        raise InvalidDecision(missing_tool(call.name))
    action = decision.edited_action
    if (decision.type == "edit") != (action is not None):
        raise InvalidDecision(f'"edited_action" belongs with the type "edit", and only there. {_FORMS}')
    if action is None:
        return decision
    if call.approver and action.name != call.name:  # Any other would run as the user, on the user's data.
        raise InvalidDecision(f"An approver may change the arguments of {call.name}, but not the tool. Or reject it.")
    if action.name not in tools:
        raise InvalidDecision(f'The edit names "{action.name}", which is not a tool. Use one of: {", ".join(tools)}.')
    args, _, fault = mend_arguments(action.args, tools[action.name].spec)
    if fault := fault or tools[action.name].fault(args):
        raise InvalidDecision(f"The edited arguments are not valid, so the call still waits. {fault}")
    return decision.model_copy(update={"edited_action": Action(name=action.name, args=args)})
