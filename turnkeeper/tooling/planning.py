"""What may happen next to a round's calls, given what the ledger knows of them."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

from turnkeeper.errors import ConfigError
from turnkeeper.exchange import ToolCall
from turnkeeper.results import Pending
from turnkeeper.storage.ledger import Outcome, Progress
from turnkeeper.tooling.signature import Arguments
from turnkeeper.tooling.tool import Tool

MAY_HAVE_RUN = Outcome(
    "unknown",
    "The outcome is unknown: this call was started but gave no result, so it may already have taken effect. "
    "Say so to the user, and do not repeat it unasked.",
)
ALREADY_DECLINED = Outcome(
    "rejected", "Not run: this very call was already declined or given up in this turn. Answer without it."
)
NOT_OFFERED = Outcome("rejected", "Not run: this tool is not available to this user now. Answer without it.")


def decider(approver: str | None) -> str:
    """How the model is told of whoever decided."""
    return f"the approver ({approver})" if approver else "the user"


def declined(message: str | None, attempts: int, approver: str | None) -> Outcome:
    said = f" They said: {message}" if message else ""
    if attempts:
        who = "The approver" if approver else "The user"
        return Outcome("unknown", f"{MAY_HAVE_RUN.text} {who} declined to run it again.{said}")
    return Outcome("rejected", f"Not run: {decider(approver)} rejected this call. Do not make it again.{said}")


def superseded(progress: Progress) -> Outcome:
    """The result of a call that was still open when the user's next message came."""
    if progress.outcome:
        return progress.outcome
    if progress.paused:
        return Outcome("rejected", "Not finished: the tool asked a question, and the user sent a new message instead.")
    if progress.attempts:
        return MAY_HAVE_RUN
    return Outcome("rejected", "Not run: the user sent a new message instead, which declines this call.")


def missing_tool(name: str) -> str:
    return (
        f'The open turn calls "{name}", which is not among this agent\'s tools. '
        "Resume with the agent that has it, or send a new message to drop the call."
    )


def pending_call(call: ToolCall, attempts: int, approver: str | None) -> Pending:
    """How a call is put to whoever decides, after it has been started so many times."""
    if not attempts:
        needs = f'the approval of someone with the role "{approver}"' if approver else "your approval"
        return Pending(call.id, call.name, call.args, "approval", f"{call.name} needs {needs}.", approver=approver)
    warning = (
        f"{call.name} was started, but its outcome is unknown: it may already have happened. Approve to run it again."
    )
    return Pending(call.id, call.name, call.args, "unknown_outcome", warning, attempts, approver=approver)


@dataclass(frozen=True)
class Plan:
    settled: dict[str, Outcome] = field(default_factory=dict)
    """Calls that need no run, or no further one."""
    asking: list[Pending] = field(default_factory=list)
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
    asking: list[Pending] = []
    ready: list[ToolCall] = []
    for call in calls:
        progress, tool = ledger.get(call.id, Progress()), tools.get(call.name) or withheld.get(call.name)
        approver = tool.approver if tool else None
        # A call that has started can still be edited through the state, so an approver's rule sees each attempt.
        unchecked = not progress.granted and (approver or not progress.attempts)
        if progress.outcome:
            settled[call.id] = progress.outcome
        elif progress.asked and not progress.granted:
            asking.append(pending_call(call, progress.attempts, approver))
        elif call.name in withheld:
            settled[call.id] = MAY_HAVE_RUN if progress.attempts else NOT_OFFERED
        elif unchecked and tool and needs_approval(tool, call.args):
            asking.append(pending_call(call, progress.attempts, approver))
        elif tool is None:
            raise ConfigError(missing_tool(call.name))
        elif progress.paused or tool.sub_agent or progress.attempts < max(progress.granted, 1) + tool.idempotent:
            ready.append(call)
        elif tool.idempotent:
            settled[call.id] = MAY_HAVE_RUN
        else:
            asking.append(pending_call(call, progress.attempts, approver))
    return Plan(settled, asking, [] if asking else _batch(ready, ledger, tools))


def _batch(ready: list[ToolCall], ledger: Mapping[str, Progress], tools: Mapping[str, Tool]) -> list[ToolCall]:
    """A call with side effects runs alone. So does a paused one, since LangGraph matches answers by order."""
    for place, call in enumerate(ready):
        if tools[call.name].side_effects or ledger.get(call.id, Progress()).paused:
            return ready[: place or 1]
    return ready
