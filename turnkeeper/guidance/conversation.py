"""The window as guidance judges it: what the user said, what ran, and what was answered."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from turnkeeper.exchange import ToolCall, ToolSpec
from turnkeeper.guidance import wording
from turnkeeper.storage.entries import Entry, by_turn


@dataclass(frozen=True)
class Step:
    call: ToolCall
    status: str
    result: str


@dataclass(frozen=True)
class PastTurn:
    message: str
    steps: tuple[Step, ...] = ()
    reply: str = ""


@dataclass(frozen=True)
class Conversation:
    earlier: tuple[PastTurn, ...]
    message: str
    steps: tuple[Step, ...]
    """The open turn's calls so far."""
    background: str
    """The system prompt and the summary."""
    today: date | None
    zone: str
    recalled: str = ""

    @property
    def previous(self) -> PastTurn:
        return self.earlier[-1] if self.earlier else PastTurn("")

    def answers_question_about(self, tool: ToolSpec) -> bool:
        """Whether the last reply asked for something that this tool needs, or offered to use it."""
        last = self.previous
        if not wording.ASKS_BACK.search(last.reply) or any(s.call.name == tool.name for s in last.steps):
            return False
        if wording.NOT_LATIN.search(last.message):  # It shares no word with a tool described in English.
            return not last.steps and not wording.is_remark(last.message)
        needs = wording.stems(wording.name_words(" ".join(tool.parameters.get("required", ()))))
        return (
            wording.mentions(last.reply, tool)
            or bool((needs - wording.FILLER) & wording.stems(last.reply))
            or (wording.mentions(last.message, tool) and not wording.is_remark(last.message))
        )

    def request_for(self, tool: ToolSpec) -> str:
        """The message, after the one that it completes."""
        return f"{self.previous.message} {self.message}" if self.answers_question_about(tool) else self.message

    def request(self, tools: Sequence[ToolSpec]) -> str:
        """A bare value, such as "It's A1042", means nothing without the request that it completes."""
        last = self.previous.message
        unfinished = (
            self.answers_question_about(tool) and (wording.mentions(last, tool) or not self.previous.steps)
            for tool in tools
        )
        if wording.is_fragment(self.message) and not wording.is_remark(last) and any(unfinished):
            return f"{last} {self.message}"
        return self.message

    def facts(self) -> str:
        """The text, recall apart, that a value may come from. The model's own replies are not among it."""
        turns = [*self.earlier, PastTurn(self.message, self.steps)]
        results = [step.result for turn in turns for step in turn.steps if step.status == "ok"]
        return "\n".join([self.background, *(turn.message for turn in turns), *results])


def read_conversation(window: Sequence[Entry], background: str, recalled: str) -> Conversation:
    turns = by_turn(window)
    *earlier, current = map(_exchange, turns)
    stamp = str(turns[-1][0].data.get("stamp", "")).split(" ", 3)
    today, zone = (date.fromisoformat(stamp[1]), stamp[3]) if len(stamp) == 4 else (None, "")
    return Conversation(tuple(earlier), current.message, current.steps, background, today, zone, recalled)


def _exchange(turn: Sequence[Entry]) -> PastTurn:
    calls = {call.id: call for entry in turn for call in entry.calls}
    steps = tuple(
        Step(calls[entry.call_id], entry.data.get("status", "ok"), entry.text)
        for entry in turn
        if entry.kind == "tool" and entry.call_id in calls
    )
    return PastTurn(turn[0].text, steps, turn[-1].text if turn[-1].kind == "assistant" else "")
