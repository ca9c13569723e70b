"""Asking the person in a chat about the calls that wait for them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from turnkeeper.cli.files import parse_json
from turnkeeper.cli.keyboard import Lines
from turnkeeper.cli.printing import spelled_out
from turnkeeper.cli.screen import Screen
from turnkeeper.errors import InvalidInput
from turnkeeper.results import Pending

if TYPE_CHECKING:
    from turnkeeper.agent import ResumeOptions

_APPROVE = ("y", "yes", "a", "approve")
_EDIT = ("e", "edit")
_REJECT = ("n", "r", "reject")
_CHOICES = {"approve": "[y]es", "edit": "[e]dit", "reject": "[n]o"}


def decide(pending: Sequence[Pending], screen: Screen, lines: Lines) -> "ResumeOptions | str":
    """What to resume with, or else a line that is no decision and belongs to the chat."""
    if pending[0].reason == "question":
        screen.request(pending[0])
        while not (text := lines.answer("Answer: ").strip()):
            pass
        return text if text in ("/quit", "/exit") else {"answer": text}
    decisions = []
    for number, call in enumerate(pending, 1):
        screen.request(call, f"({number} of {len(pending)}) " if len(pending) > 1 else "")
        decision = _decision(call, screen, lines)
        if isinstance(decision, str):
            return decision
        decisions.append(decision | {"call_id": call.id})
    return {"decisions": decisions}


def edit_of(call: Pending, text: str, label: str) -> dict[str, Any]:
    args = parse_json(text, label)
    if not isinstance(args, dict):
        raise InvalidInput(f"{label} is not a JSON object. Give all the arguments, as in {spelled_out(call.args)}.")
    return {"type": "edit", "edited_action": {"name": call.name, "args": args}}


def _decision(call: Pending, screen: Screen, lines: Lines) -> dict[str, Any] | str:
    question = "Run it again?" if call.reason == "unknown_outcome" else "Run it?"
    while True:
        text = lines.answer(f"{question} {', '.join(_CHOICES[kind] for kind in call.allowed_decisions)}: ").strip()
        word, _, rest = text.partition(" ")
        word = word.lower().rstrip(",:.")
        if word in _APPROVE and not rest:
            return {"type": "approve"}
        if word in _REJECT or word == "no":
            return {"type": "reject", "message": (text if word == "no" else rest.strip()) if rest else None}
        if word in _EDIT and (not rest or rest.lstrip().startswith("{")):
            if edit := _edit(call, rest, screen, lines):
                return edit
        elif text.startswith("/") or (text and not lines.interactive):
            return text
        else:
            screen.remark('Type y, e or n; "n too much" gives a reason. Ctrl-C leaves the call waiting.')


def _edit(call: Pending, text: str, screen: Screen, lines: Lines) -> dict[str, Any] | None:
    """None if the person clears the line."""
    text = text or lines.answer("Arguments: ", spelled_out(call.args))
    while text.strip():
        try:
            return edit_of(call, text, "The edit")
        except InvalidInput as error:
            screen.remark(str(error), "red")
        text = lines.answer("Arguments: ", text) if lines.interactive else ""
    return None
