"""Where each step leads. A router reads the state and nothing else."""

from dataclasses import dataclass
from typing import Literal

from langchain_core.messages import AIMessage

from turnkeeper.runtime.state import State, progress_of

Acting = Literal["approve", "tools", "conclude", "model"]
Closing = Literal["extract", "summarize", "__end__"]


@dataclass(frozen=True)
class Routes:
    max_rounds: int

    def after_begin(self, state: State) -> Literal[Acting, Closing]:
        """A new turn goes to the model, and a resumed one to where it was left."""
        return self.after_validate(state) if state["messages"] else "__end__"

    def after_model(self, state: State) -> Literal["validate", "guide"]:
        return "validate" if progress_of(state).reply else "guide"

    def after_validate(self, state: State) -> Literal[Acting, Closing]:
        last = state["messages"][-1]
        answered = isinstance(last, AIMessage) and not last.tool_calls
        return self.after_answer(state) if answered else self.after_calls(state)

    def after_calls(self, state: State) -> Acting:
        progress = progress_of(state)
        if progress.asking:
            return "approve"
        if _has_open_calls(state):
            return "tools"
        return "conclude" if progress.drafted or progress.round >= self.max_rounds else "model"

    def after_answer(self, state: State) -> Closing:
        return "extract" if progress_of(state).extracting else self.after_extract(state)

    def after_extract(self, state: State) -> Literal["summarize", "__end__"]:
        return "summarize" if progress_of(state).folding else "__end__"


def _has_open_calls(state: State) -> bool:
    for results, message in enumerate(reversed(state["messages"])):
        if message.type != "tool":
            return isinstance(message, AIMessage) and len(message.tool_calls) > results
    return False
