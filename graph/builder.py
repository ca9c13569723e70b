"""The wiring. Each conditional edge is labelled with the reason for taking it, which Studio draws."""

from langgraph.graph import END, START, MessagesState

from turnkeeper import nodes
from turnkeeper.graph.binding import as_node
from turnkeeper.graph.routing import Routes
from turnkeeper.graph.screened import Builder
from turnkeeper.runtime.setup import Setup
from turnkeeper.runtime.state import Context, State


def build_graph(setup: Setup) -> Builder:
    """The graph of `agent.setup`, not yet compiled. To a larger graph it shows only `messages`."""
    graph = Builder(State, Context, input_schema=MessagesState, output_schema=MessagesState)
    graph.setup = setup
    for name in (
        "begin",
        "revise",
        "model",
        "guide",
        "validate",
        "tools",
        "approve",
        "conclude",
        "extract",
        "summarize",
    ):
        graph.add_node(name, as_node(getattr(nodes, name), setup), input_schema=State)

    routes = Routes(setup.settings.max_rounds)
    graph.add_edge(START, "begin")
    graph.add_conditional_edges(
        "begin",
        routes.after_begin,
        {"round": "model", "guided round": "guide", "resumed": "tools", "maybe an edit": "revise"},
    )
    graph.add_conditional_edges(
        "revise", routes.after_revise, {"edits": "validate", "round": "model", "guided round": "guide"}
    )
    graph.add_edge("model", "validate")
    graph.add_edge("guide", "validate")
    graph.add_conditional_edges(
        "validate",
        routes.after_validate,
        {"answer": END, "calls or feedback": "tools", "draft": "conclude", "output or summary due": "extract"},
    )
    graph.add_conditional_edges(
        "tools",
        routes.after_tools,
        {
            "needs the user": "approve",
            "more calls": "tools",
            "round": "model",
            "guided round": "guide",
            "no more rounds": "conclude",
        },
    )
    graph.add_edge("approve", "tools")
    graph.add_edge("conclude", "extract")
    graph.add_edge("extract", "summarize")
    graph.add_edge("summarize", END)
    return graph
