"""A yes runs the calls that were held back and shown in the last reply, with the values that were shown."""

from collections.abc import Sequence

from turnkeeper.exchange import ToolCall
from turnkeeper.guidance import prompts
from turnkeeper.guidance.arguments import write_call
from turnkeeper.guidance.inputs import Round
from turnkeeper.guidance.opinions import Opinions
from turnkeeper.guidance.values import is_said


def remember_held(round_: Round, calls: Sequence[ToolCall]) -> None:
    for call in calls:
        kept = {"call": {"name": call.name, "args": call.args}} if round_.may_keep_calls else {}
        round_.note(f"Held back {call.name}: it waits for the user's yes.", **kept)


def held_calls(round_: Round) -> list[ToolCall]:
    """Those that the last reply put to the user."""
    notes = (entry for entry in round_.entries_of(round_.turn - 1) if entry.kind == "note") if round_.last_reply else ()
    calls = (
        ToolCall("", note.data["call"]["name"], note.data["call"]["args"]) for note in notes if "call" in note.data
    )
    # A note may come from a loaded file, and a hook may have changed the reply. What the user read counts.
    read = f"\n{round_.last_reply}\n"
    return [call for call in calls if call.name in round_.offered.tools and f"\n{prompts.for_the_user(call)}\n" in read]


def confirmed_calls(round_: Round, opinions: Opinions) -> list[ToolCall]:
    """Empty unless the message says yes to the held calls and changes none of their values."""
    held = held_calls(round_)
    return held if held and opinions.confirms and not any(_is_changed(round_, call) for call in held) else []


def _is_changed(round_: Round, call: ToolCall) -> bool:
    """ "Yes, but make it 20": written again, the call has another value, and that value is in the message."""
    if (again := write_call(round_, call.name)) is None:
        return True
    message, shown = round_.open_turn[0].text, prompts.for_the_user(call)
    changed = (value for name, value in again.args.items() if value != call.args.get(name))
    return any(is_said(value, message) and not is_said(value, shown) for value in changed)
