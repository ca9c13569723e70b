"""The whole flow. Each conditional edge is labelled with the reason for taking it, which Studio draws.

A router reads the state and nothing else.
"""

from collections.abc import Callable, Hashable
from functools import partial
from typing import Any, Literal

from langchain_core.messages import AIMessage
from langchain_core.runnables import Runnable
from langgraph.graph import END, START, MessagesState

from turnkeeper import nodes
from turnkeeper.graph.compiled import Builder
from turnkeeper.nodes.binding import as_node
from turnkeeper.nodes.shared.state import Context, State, awaits_reply, progress_of
from turnkeeper.setup import Setup
from turnkeeper.storage.messages import to_entry

STEPS = ("begin", "revise", "model", "guide", "validate", "tools", "approve", "conclude", "extract", "summarize")
_GIVE_WAY = ("revise", "model", "guide", "validate", "tools", "conclude")
Round = Literal["round", "guided round"]


def build_graph(setup: Setup) -> Builder:
    """The graph of `agent.setup`, not yet compiled. To a larger graph it shows only `messages`."""
    graph = Builder(State, Context, input_schema=MessagesState, output_schema=MessagesState)
    graph.setup = setup
    for name in STEPS:
        graph.add_node(name, as_node(getattr(nodes, name), setup), input_schema=State)

    rounds: dict[Hashable, str] = {"round": "model", "guided round": "guide"}
    edges = partial(_add_edges, graph)
    graph.add_edge(START, "begin")
    edges("begin", rounds | {"maybe an edit": "revise", "resumed": "tools", "already answered": "extract"}, after_begin)
    edges("revise", rounds | {"edits": "validate"}, after_revise)
    edges("model", {"reply": "validate", "needs guidance": "guide"}, after_model)
    edges("guide", {"reply": "validate"})
    edges(
        "validate",
        {"answer or stop": END, "calls or feedback": "tools", "draft": "conclude", "output or summary due": "extract"},
        after_validate,
    )
    edges(
        "tools",
        {"needs the user": "approve", "more calls": "tools", "direct reply": "extract", "round limit": "conclude"}
        | rounds,
        partial(after_tools, max_rounds=setup.settings.max_rounds),
    )
    edges("approve", {"decided": "tools"})
    edges("conclude", {"reply": "extract"})
    edges("extract", {"done": "summarize"})
    graph.add_edge("summarize", END)
    return graph


def after_begin(state: State) -> Literal[Round, "maybe an edit", "resumed", "already answered"]:
    progress = progress_of(state)
    if not awaits_reply(state):
        return "already answered"
    if state["messages"][-1].type != "human" or progress.round:
        return "resumed"
    return "maybe an edit" if progress.revising else _round(state)


def after_revise(state: State) -> Literal[Round, "edits"]:
    return "edits" if progress_of(state).round or not awaits_reply(state) else _round(state)


def after_model(state: State) -> Literal["reply", "needs guidance"]:
    return "needs guidance" if progress_of(state).guided and awaits_reply(state) else "reply"


def after_validate(state: State) -> Literal["answer or stop", "calls or feedback", "draft", "output or summary due"]:
    progress = progress_of(state)
    if awaits_reply(state):
        return "draft" if progress.drafted else "calls or feedback"
    return "output or summary due" if progress.extracting or progress.folding else "answer or stop"


def after_tools(
    state: State, max_rounds: int
) -> Literal[Round, "needs the user", "more calls", "direct reply", "round limit"]:
    progress = progress_of(state)
    if progress.asking and state["messages"]:
        return "needs the user"
    if _has_open_calls(state):
        return "more calls"
    if not awaits_reply(state):
        return "direct reply"
    return _round(state) if progress.round < (progress.max_rounds or max_rounds) else "round limit"


def _add_edges(
    graph: Builder, source: str, targets: dict[Hashable, str], router: Callable[[State], str] | None = None
) -> None:
    """With one more, to the end, for a turn that a hook, a tool or the token budget has stopped in this step.

    A step that asks the model or acts has another, back to `begin`, for a message that joins the turn.
    """
    # LangGraph draws one edge between two nodes, so a step that already has one to the end shares its label.
    stopped = next((label for label, target in targets.items() if target == END), "stopped")

    def route(state: State) -> Hashable:
        if state["messages"] and to_entry(state["messages"][-1]).data.get("status") == "stopped":
            return stopped
        if source in _GIVE_WAY and progress_of(state).joining:
            return "new message"
        return router(state) if router else next(iter(targets))

    others: dict[Hashable, str] = {"new message": "begin"} if source in _GIVE_WAY else {}
    graph.add_conditional_edges(source, _Untraced(route), targets | others | {stopped: END})


class _Untraced(Runnable[State, Hashable]):
    """LangGraph reports a plain function to the callbacks as a run of its own, which costs far more than routing."""

    name = "route"

    def __init__(self, route: Callable[[State], Hashable]) -> None:
        self._route = route

    def invoke(self, input: State, config: Any = None, **options: Any) -> Hashable:
        return self._route(input)

    async def ainvoke(self, input: State, config: Any = None, **options: Any) -> Hashable:
        return self._route(input)


def _round(state: State) -> Round:
    return "guided round" if progress_of(state).guided else "round"


def _has_open_calls(state: State) -> bool:
    for results, message in enumerate(reversed(state["messages"])):
        if message.type != "tool":
            return isinstance(message, AIMessage) and len(message.tool_calls) > results
    return False
