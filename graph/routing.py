"""Why a step leads where it does. A router reads the state and nothing else."""

from dataclasses import dataclass
from typing import Literal

from langchain_core.messages import AIMessage

from turnkeeper.runtime.state import State, awaits_reply, progress_of

Round = Literal["round", "guided round"]


@dataclass(frozen=True)
class Routes:
    max_rounds: int

    def after_begin(self, state: State) -> Literal[Round, "maybe an edit", "resumed"]:
        fresh = awaits_reply(state) and state["messages"][-1].type == "human" and not progress_of(state).round
        if not fresh:
            return "resumed"
        return "maybe an edit" if progress_of(state).revising else _round(state)

    def after_revise(self, state: State) -> Literal[Round, "edits"]:
        return "edits" if progress_of(state).round or not awaits_reply(state) else _round(state)

    def after_validate(self, state: State) -> Literal["answer", "calls or feedback", "draft", "output or summary due"]:
        progress = progress_of(state)
        if awaits_reply(state):
            return "draft" if progress.drafted else "calls or feedback"
        return "output or summary due" if progress.extracting or progress.folding else "answer"

    def after_tools(self, state: State) -> Literal[Round, "needs the user", "more calls", "no more rounds"]:
        progress = progress_of(state)
        if progress.asking and state["messages"]:
            return "needs the user"
        if _has_open_calls(state):
            return "more calls"
        limit = progress.max_rounds or self.max_rounds
        return _round(state) if awaits_reply(state) and progress.round < limit else "no more rounds"


def _round(state: State) -> Round:
    return "guided round" if progress_of(state).guided else "round"


def _has_open_calls(state: State) -> bool:
    for results, message in enumerate(reversed(state["messages"])):
        if message.type != "tool":
            return isinstance(message, AIMessage) and len(message.tool_calls) > results
    return False
