"""Approval requests and decisions, in the form that Agent Chat UI reads and writes."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal

from pydantic import AliasChoices, BaseModel, ConfigDict, Field, StringConstraints, TypeAdapter, ValidationError
from pydantic.json_schema import SkipJsonSchema

from turnkeeper.calls.planning import missing_tool, with_policy
from turnkeeper.calls.tool import Tool, Toolset, problems
from turnkeeper.errors import InvalidDecision, NotYoursToDecide
from turnkeeper.exchange import ToolCall
from turnkeeper.repair import mend_arguments
from turnkeeper.storage.cards import Card, Waiting
from turnkeeper.storage.entries import Data
from turnkeeper.storage.ledger import digest_of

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

    type: Literal["approve", "edit", "reject", "withdraw"]
    """With `withdraw`, the session's user takes back a call that waits for an approver."""
    edited_action: Action | None = None
    message: str | None = None
    call_id: str | None = Field(None, validation_alias=AliasChoices("call_id", "id", "tool_call_id"))
    """The `id` of the pending call. It is new each time that the call is asked about."""
    args: dict[str, Any] | None = None
    """The arguments that were shown to whoever decides. If the call now has others, the decision is refused."""
    by: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=256)] | None = None
    """Who decided. Left out: the session's user."""
    by_position: SkipJsonSchema[bool] = Field(False, exclude=True)
    """A front end filled in `call_id`, so that does not show that whoever decided has seen this asking."""


class Decisions(BaseModel):
    decisions: list[Decision]


_DECISIONS = TypeAdapter(list[Decision])


def tool_at(tools: Mapping[str, Tool], path: str) -> Tool | None:
    """The tool that `Waiting.tool` names, through any sub-agents."""
    name, _, rest = path.partition(".")
    tool = tools.get(name)
    if tool is None or not rest:
        return tool
    return tool_at(tool.sub_agent.tools, rest) if tool.sub_agent else None


def under_policy(waiting: Sequence[Waiting], tools: Mapping[str, Tool]) -> list[Waiting]:
    """With the approvers and allowed decisions that the tools name now."""
    return [replace(each, card=with_policy(each.card, tool_at(tools, each.tool))) for each in waiting]


def approval_request(waiting: Sequence[Waiting], tools: Mapping[str, Tool]) -> dict[str, Any]:
    pending = [each.pending for each in waiting]
    return {
        "action_requests": [
            {"id": call.id, "name": call.name, "args": call.args, "description": call.description}
            | {name: value for name in ("approver", "in_copy", "messages") if (value := getattr(call, name))}
            for call in pending
        ],
        "review_configs": [
            {"action_name": each.card.name, "allowed_decisions": list(each.card.allowed)}
            | ({"args_schema": tool.spec.parameters} if (tool := tool_at(tools, each.tool)) else {})
            for each in waiting
        ],
    }


def read_decisions(given: object, user_id: str) -> list[Decision]:
    try:
        decisions = _DECISIONS.validate_python(given)
    except ValidationError as error:
        raise InvalidDecision(f"The decisions are malformed ({problems(error)}). Give a list. {_FORMS}") from None
    return [decision.model_copy(update={"by": decision.by or user_id}) for decision in decisions]


def match_decisions(
    given: object, waiting: Sequence[Waiting], toolset_of: Callable[[Waiting], Toolset], user_id: str
) -> list[tuple[Waiting, Decision]]:
    """A valid decision for each waiting call, or for each that one party decides.

    Unnamed ones go by position. `user_id` is the session's user.
    """
    decisions = read_decisions(given, user_id)
    if not waiting:
        raise InvalidDecision("No call is waiting for a decision. To continue a turn, resume without decisions.")
    waiting = _addressed(decisions, waiting, user_id)
    listed = ", ".join(f"{each.card.name} ({each.id})" for each in waiting)
    if len(decisions) != len(waiting):
        raise InvalidDecision(f"Got {len(decisions)} decisions. Give one for each waiting call, in order: {listed}.")
    matched = {
        each.id if decision.call_id is None else decision.call_id: decision
        for each, decision in zip(waiting, decisions, strict=True)
    }
    if matched.keys() != {each.id for each in waiting}:
        raise InvalidDecision(
            "A decision names a call that is not waiting, or one twice. A call that is asked about again has a new id, "
            f"so read it before you decide. Waiting: {listed}."
        )
    return [(each, _checked(matched[each.id], each, toolset_of(each), user_id)) for each in waiting]


def check_not_sent_again(decision: Decision, waiting: Waiting, earlier: Callable[[], Sequence[Data]]) -> None:
    """A decision that names no asking must not approve a repeat if it could be an earlier decision, sent again.

    `earlier` gives the turn's recorded decisions.
    """
    if decision.type not in ("approve", "edit") or (decision.call_id is not None and not decision.by_position):
        return
    card = waiting.card
    alike = [each for each in earlier() if each["decision"]["type"] == decision.type]
    # No turn has returned a card that was cut off, so whatever the decision is, it was made for an earlier one.
    if (waiting.cut_off and card.attempts) or any(_is_repeat(card, each) for each in alike):
        raise InvalidDecision(
            f"{waiting.pending.description} This turn has already had a decision, and this may be the same one, "
            f"sent again. To decide on the repeat, give {waiting.id!r} as the call_id."
        )


def _is_repeat(card: Card, decided: Data) -> bool:
    """Whether the card's call has been started or asked about before, or is the decided call, made once more."""
    call = ToolCall("", decided["call"]["name"], decided["call"]["args"])
    ran = decided["decision"].get("edited_action", {"name": call.name, "args": decided.get("shown", call.args)})
    is_same = card.digest == digest_of(call) or ran == {"name": card.name, "args": card.args}
    return bool(card.attempts) or card.number > 1 or is_same


def not_yours(card: Card) -> NotYoursToDecide:
    return NotYoursToDecide(
        f'{card.name} waits for someone with the role "{card.approver}", and the session\'s own user cannot decide it. '
        'Whoever holds that role decides: over HTTP under their own sign-in, and elsewhere named by "by". '
        'Before it has started, the user can take it back with {"type": "withdraw"}.'
    )


def _addressed(decisions: Sequence[Decision], waiting: Sequence[Waiting], user_id: str) -> Sequence[Waiting]:
    """The user and each approver decide their own calls in their own time."""
    if len(decisions) == len(waiting):
        return waiting
    named = [each for each in waiting if each.id in {decision.call_id for decision in decisions}]
    withdrawing = all(decision.type == "withdraw" for decision in decisions)
    if named:
        parties = {each.card.approver for each in named}
        return named if withdrawing else [each for each in waiting if each.card.approver in parties]
    own = not withdrawing and all(decision.by == user_id for decision in decisions)
    return [each for each in waiting if (each.card.approver is None) == own] or waiting


def _checked(decision: Decision, waiting: Waiting, toolset: Toolset, user_id: str) -> Decision:
    card, by_user = waiting.card, decision.by in (user_id, user_id.strip())
    if decision.type == "withdraw":
        if not by_user:
            raise InvalidDecision("Only the session's user can withdraw a call. Reject it instead.")
        if card.attempts:
            raise InvalidDecision(f"{card.name} has already been started, so it is too late to withdraw it.")
    elif card.approver and by_user:
        raise not_yours(card)
    elif decision.type not in card.allowed:
        raise InvalidDecision(f'{card.name} does not allow "{decision.type}". Use one of: {", ".join(card.allowed)}.')
    if decision.type == "edit" and waiting.last_attempt:
        raise InvalidDecision(f"It is too late to edit the call. {waiting.pending.description}")
    if decision.args not in (None, card.args):
        raise InvalidDecision(f"{card.name} now has other arguments than those decided on. Read it, then decide again.")
    if decision.type == "approve" and card.name not in toolset.decidable:
        raise InvalidDecision(missing_tool(card.name))
    action = decision.edited_action
    if (decision.type == "edit") != (action is not None):
        raise InvalidDecision(f'"edited_action" belongs with the type "edit", and only there. {_FORMS}')
    if action is None:
        return decision
    if card.approver and action.name != card.name:  # Any other would run as the user, on the user's data.
        raise InvalidDecision(f"An approver may change the arguments of {card.name}, but not the tool. Or reject it.")
    tool = (toolset.decidable if action.name == card.name else toolset.tools).get(action.name)
    if tool is None:
        offered = ", ".join(toolset.tools) or "none"
        raise InvalidDecision(f"The edit names a tool that this user does not have. Their tools are: {offered}.")
    args, _, fault = mend_arguments(action.args, tool.spec)
    if fault := fault or tool.fault(args):
        raise InvalidDecision(f"The edited arguments are not valid, so the call still waits. {fault}")
    return decision.model_copy(update={"edited_action": Action(name=action.name, args=args)})


def edited_call(call: ToolCall, card: Card, action: Action) -> ToolCall:
    """A value that the edit left as it was shown has been through its validator, so the model's own stands for it."""
    if action.name != call.name:
        return ToolCall(call.id, action.name, action.args)
    untouched = {name for name, value in action.args.items() if name in call.args and value == card.args.get(name)}
    return replace(call, args=action.args | {name: call.args[name] for name in untouched})


def keeps_values(typed: Any, shown: Any) -> bool:
    """Whether validation only added defaults to the values that someone typed, or put them in another form."""
    if isinstance(typed, dict) and isinstance(shown, dict):
        return all(keeps_values(value, shown.get(name, value)) for name, value in typed.items())
    if isinstance(typed, list) and isinstance(shown, list):
        return len(typed) == len(shown) and all(map(keeps_values, typed, shown))
    return bool(typed == shown or str(typed) == str(shown))
