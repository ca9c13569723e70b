"""What the graph carries from step to step: only the window, the summary and the open turn."""

from dataclasses import dataclass, field
from typing import Any, NotRequired

from langchain_core.messages import AIMessage
from langgraph.graph import MessagesState

from turnkeeper.common.identity import DEFAULT_USER

Update = dict[str, Any]


class State(MessagesState):
    recorded: NotRequired[list[str]]
    """The ids of `messages` as the last step left them. Any difference is an edit from outside."""
    summary: NotRequired[str]
    summary_seq: NotRequired[int]
    """The summary's place in the journal."""
    instructions: NotRequired[str]
    """System messages that came with the input. They join the system prompt."""
    turn: NotRequired[int]
    progress: NotRequired[dict[str, Any]]
    """The open turn's `TurnProgress`. One channel costs each step less than one for each field."""


@dataclass
class TurnProgress:
    """Only `Run.update` changes it. It is not frozen, since every step and router builds one and that is slower."""

    round: int = 0
    """Attempts to act so far."""
    max_rounds: int = 0
    """The turn's own limit on them. 0: the agent's."""
    guided: bool = False
    """The next round is taken in small steps."""
    revising: bool = False
    """A small model is first to be asked whether the message wants an edit."""
    edit_ends_turn: bool = False
    """The edit is all that the message wants, so its new version is the reply."""
    reply: dict[str, Any] | None = None
    """A raw reply that waits to be validated."""
    feedback: str = ""
    """Said to the model after an invalid reply that left no call to answer."""
    fallback: int = 0
    """How far down the list of models the turn has gone."""
    asking: list[str] = field(default_factory=list)
    """The ids of the ledger's cards that the turn is paused for."""
    answer: list[Any] | None = None
    """The id of a sub-agent's question and the user's answer, on its way there."""
    joining: list[int] = field(default_factory=list)
    """The inbox's messages that `begin` is to add to the turn."""
    drafted: bool = False
    """The work is done, and the answer model is to write the reply."""
    extracting: bool = False
    """A structured output is still owed."""
    folding: int = 0
    """Turns that are due to be folded into the summary."""


def progress_of(state: State) -> TurnProgress:
    """A checkpoint from an earlier release may hold fields that are no longer used."""
    saved = state.get("progress", {})
    if asking := saved.get("asking"):  # Those releases kept the whole call here.
        saved = saved | {"asking": [each["id"] if isinstance(each, dict) else each for each in asking]}
    return TurnProgress(**{name: saved[name] for name in saved.keys() & TurnProgress.__annotations__.keys()})


def awaits_reply(state: State) -> bool:
    if not state["messages"]:
        return False
    last = state["messages"][-1]
    return not isinstance(last, AIMessage) or bool(last.tool_calls)


@dataclass
class Context:
    """What may differ from run to run. LangGraph Studio shows it as a form, and `deps` is never stored."""

    user_id: str = field(default=DEFAULT_USER, metadata={"description": "Whose session this is."})
    model: str = field(default="", metadata={"description": "provider/name. Empty: the agent's model."})
    system_prompt: str = field(
        default="",
        metadata={
            "description": "Empty: the agent's own.",
            "json_schema_extra": {"langgraph_type": "prompt"},
        },
    )
    deps: Any = field(default=None, metadata={"description": "The caller's own objects, for tools."})
    max_rounds: int = field(default=0, metadata={"description": "Attempts to act in this turn. 0: the setting."})
    timezone: str = field(default="", metadata={"description": "The user's, like Asia/Shanghai. The session keeps it."})
