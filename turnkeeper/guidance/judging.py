"""What becomes of each call that the model wrote."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from turnkeeper.exchange import ToolCall
from turnkeeper.guidance import schemas
from turnkeeper.guidance.inputs import Round
from turnkeeper.guidance.values import is_composed
from turnkeeper.storage.entries import Entry


@dataclass(frozen=True)
class HeldCall:
    """A call that waits for the user."""

    call: ToolCall
    lacking: Sequence[str] = ()
    """The values to ask for. With none, it lacks only the user's word."""


def judge(
    round_: Round, written: Sequence[ToolCall], is_wanted: Callable[[ToolCall], bool]
) -> tuple[list[ToolCall], list[HeldCall]]:
    """The calls that go ahead, and those that wait for the user. `is_wanted` is asked about a side effect."""
    calls: list[ToolCall] = []
    held: list[HeldCall] = []

    def is_composed_early(call: ToolCall) -> bool:
        reads = (each.name != call.name and not round_.toolset.tools[each.name].side_effects for each in calls)
        return any(reads) and any(map(is_composed, call.args.values()))

    for call in written:
        tool = round_.toolset.tools[call.name]
        if _is_repeated(round_, call):
            round_.note(f"Left out {call.name}: this turn has made that call.")
        elif lacking := [name for name in schemas.required(tool.spec) if name not in call.args]:
            round_.note(f"Held back {call.name}: the conversation does not give {', '.join(lacking)}.")
            held.append(HeldCall(call, lacking))
        elif is_composed_early(call):
            round_.note(f"Left out {call.name}: it was composed before the results of the look-ups ahead of it.")
        elif tool.side_effects and not is_wanted(call):
            held.append(HeldCall(call))
        else:
            calls.append(call)
    return calls, held


def was_made(round_: Round, call: ToolCall) -> bool:
    return not {"ok", "unknown"}.isdisjoint(_outcomes(round_, call, round_.window))


def _is_repeated(round_: Round, call: ToolCall) -> bool:
    """A small model repeats itself, and goes back to its own values after a person has edited them."""
    edited = any(entry.data.get("name") == call.name and "notice" in entry.data for entry in round_.open_turn)
    return edited or _outcomes(round_, call, round_.open_turn) not in ([], ["error"])


def _outcomes(round_: Round, call: ToolCall, entries: Sequence[Entry]) -> list[str]:
    """How this very call ended each time before."""
    tool = round_.toolset.tools[call.name]
    made = [each for entry in entries for each in entry.calls if each.name == call.name]
    valid = not tool.fault(call.args)
    same = {
        each.id
        for each in made
        if each.args == call.args or (valid and not tool.fault(each.args) and tool.same_arguments(call.args, each.args))
    }
    return [entry.data["status"] for entry in entries if entry.kind == "tool" and entry.call_id in same]
