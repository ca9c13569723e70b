"""What may happen next to a round's calls, given what the ledger knows of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from turnkeeper.calls.result_text import as_data
from turnkeeper.calls.signature import Arguments
from turnkeeper.calls.tool import Tool
from turnkeeper.errors import ConfigError
from turnkeeper.exchange import ToolCall
from turnkeeper.storage.cards import Card
from turnkeeper.storage.entries import call_data
from turnkeeper.storage.ledger import MAY_HAVE_RUN, Outcome, Progress, digest_of

ALREADY_DECLINED = Outcome(
    "rejected", "Not run: this very call was already declined or given up in this turn. Answer without it."
)
NOT_OFFERED = Outcome("rejected", "Not run: this tool is not available to this user now. Answer without it.")


@dataclass(frozen=True)
class Plan:
    settled: dict[str, Outcome] = field(default_factory=dict)
    """Calls that need no run, or no further one."""
    asking: dict[str, Card] = field(default_factory=dict)
    batch: list[ToolCall] = field(default_factory=list)
    """The next calls to run together. Empty while anything is being asked."""


def plan(
    calls: Sequence[ToolCall],
    ledger: Mapping[str, Progress],
    tools: Mapping[str, Tool],
    withheld: Mapping[str, Tool],
    needs_approval: Callable[[Tool, Arguments], bool],
) -> Plan:
    """`tools` may run. Those `withheld` exist, but not for this user now."""
    settled: dict[str, Outcome] = {}
    asking: dict[str, Card] = {}
    ready: list[ToolCall] = []
    for position, call in enumerate(calls):
        progress, tool = ledger.get(call.id, Progress()), tools.get(call.name) or withheld.get(call.name)
        if progress.outcome:
            settled[call.id] = progress.outcome
            continue
        granted = progress.granted if approved_arguments(call, tool, progress) is not None else 0
        # A call that has started can still be edited through the state, so an approver's rule sees each attempt.
        unchecked = not granted and tool and (tool.approver or not progress.attempts)
        if progress.asked and not granted:
            asking[call.id] = card_for(call, tool, progress, position)
        elif call.name in withheld:
            settled[call.id] = MAY_HAVE_RUN if progress.attempts else NOT_OFFERED
        elif tool is None:
            raise ConfigError(missing_tool(call.name))
        elif unchecked and needs_approval(tool, call.args):
            asking[call.id] = card_for(call, tool, progress, position)
        elif progress.paused or tool.sub_agent or progress.attempts < max(granted, 1) + tool.idempotent:
            ready.append(call)
        elif tool.idempotent:
            settled[call.id] = MAY_HAVE_RUN
        else:
            asking[call.id] = card_for(call, tool, progress, position)
    return Plan(settled, asking, [] if asking else _batch(ready, ledger, tools))


def _batch(ready: list[ToolCall], ledger: Mapping[str, Progress], tools: Mapping[str, Tool]) -> list[ToolCall]:
    """A call with side effects runs alone. So does a paused one, since LangGraph matches answers by order.

    Sub-agents run only beside each other, because they pause in another way than tools do.
    """
    for place, call in enumerate(ready):
        tool, first = tools[call.name], tools[ready[0].name]
        if tool.runs_alone or bool(tool.sub_agent) != bool(first.sub_agent) or ledger.get(call.id, Progress()).paused:
            return ready[: place or 1]
    return ready


def card_for(call: ToolCall, tool: Tool | None, progress: Progress, position: int) -> Card:
    """The call as it is put to whoever decides. It keeps its card, and so its id, for as long as that is true of it."""
    old = progress.card
    approved = approved_arguments(call, tool, progress)
    card = Card(
        call.name,
        shown_arguments(tool, call.args if approved is None else approved),
        "unknown_outcome" if progress.attempts else "approval",
        progress.attempts,
        digest=digest_of(call),
        position=position,
        number=progress.cards + 1,
    )
    if old and (old.reason, old.attempts) == (card.reason, card.attempts) and _shows(old, call, tool):
        card = old
    return with_policy(card, tool)


def with_policy(card: Card, tool: Tool | None) -> Card:
    """The tool says who decides, and how. What was stored may be older than its policy."""
    if tool is None or card.reason == "question":
        return card
    expires = tool.policy.get("expires")
    card = replace(card, expires=expires.total_seconds() if expires and card.reason == "approval" else 0)
    return replace(card, approver=tool.approver, allowed=tool.allowed_decisions, description=tool.approval_description)


def shown_arguments(tool: Tool | None, args: Arguments) -> Arguments:
    """What the tool gets for these arguments, after its defaults and validators, as JSON values."""
    if tool is None or tool.fault(args):
        return args
    values = as_data(tool.signature.parse(args))
    if values == args:  # The tool may leave its schema's defaults to a server, as an MCP tool does.
        named = tool.spec.parameters.get("properties", {}).items()
        defaults = {name: each["default"] for name, each in named if isinstance(each, dict) and "default" in each}
        values |= {name: value for name, value in defaults.items() if name not in values}
    shown: Arguments = call_data([ToolCall("", tool.name, values)])[0]["args"]
    return shown


def approved_arguments(call: ToolCall, tool: Tool | None, progress: Progress) -> Arguments | None:
    """The arguments with which the call does what was approved. None if it has no approval, or has changed since."""
    approved = progress.approved
    if not progress.granted or (approved and approved.digest != digest_of(call)):
        return None
    return call.args if approved is None or approved.args is None else _giving(approved.args, call, tool)


def _shows(card: Card, call: ToolCall, tool: Tool | None) -> bool:
    if not card.digest:
        return (card.name, card.args) == (call.name, call.args)
    return card.digest == digest_of(call) and _giving(card.args, call, tool) is not None


def _giving(shown: Arguments, call: ToolCall, tool: Tool | None) -> Arguments | None:
    """Arguments from which the tool gets the values that were shown.

    The model's own may no longer do, since a default or a validator can depend on the time or change with the code.
    """
    if tool is None:
        return call.args
    choices = (call.args, shown | call.args, shown)
    same = (args for args in choices if _unordered(shown_arguments(tool, args)) == _unordered(shown))
    return next((args for args in same if args is call.args or not tool.fault(args)), None)


def _unordered(value: Any) -> Any:
    """A set is shown as a list, whose order differs from one process to the next."""
    if isinstance(value, dict):
        return sorted((name, _unordered(item)) for name, item in value.items())
    return sorted(repr(_unordered(item)) for item in value) if isinstance(value, list) else repr(value)


def decider(approver: str | None) -> str:
    """How the model is told of whoever decided."""
    return f"the approver ({approver})" if approver else "the user"


def declined(message: str | None, attempts: int, approver: str | None) -> Outcome:
    said = f" They said: {message}" if message else ""
    if attempts:
        who = "The approver" if approver else "The user"
        return Outcome("unknown", f"{MAY_HAVE_RUN.text} {who} declined to run it again.{said}")
    next_step = "Do not repeat it as it was. If they ask for a change, make the changed call."
    rejected = f"Not run: {decider(approver)} rejected this call."
    return Outcome("rejected", f"{rejected} {next_step if message else 'Do not make it again.'}{said}")


def missing_tool(name: str) -> str:
    return (
        f'The open turn calls "{name}", which is not among this agent\'s tools. '
        "Resume with the agent that has it, or send a new message to drop the call."
    )
