"""The wiring.

START → begin → model ──────→ validate ─ answer ──→ extract (if asked) → summarize (if due) → END
                  ↑  └→ guide ──↗  ├─ faults: feedback → model      ↑
                  │                ├─ risky calls → approve ─┐      └─ conclude ← out of rounds
                  │                └─ safe calls ────────────┤
                  └─────────────────────── tools ←───────────┘
"""

from langgraph.graph import START, MessagesState, StateGraph

from turnkeeper import nodes
from turnkeeper.graph.binding import as_node
from turnkeeper.graph.routing import Routes
from turnkeeper.runtime.setup import Setup
from turnkeeper.runtime.state import Context, State

Builder = StateGraph[State, Context, MessagesState, MessagesState]


def build_graph(setup: Setup) -> Builder:
    """The graph of `agent.setup`, not yet compiled. To a larger graph it shows only `messages`."""
    graph = Builder(State, Context, input_schema=MessagesState, output_schema=MessagesState)
    for name in nodes.__all__:
        graph.add_node(name, as_node(getattr(nodes, name), setup), input_schema=State)

    routes = Routes(setup.settings.max_rounds)
    graph.add_edge(START, "begin")
    graph.add_conditional_edges("begin", routes.after_begin)
    graph.add_conditional_edges("model", routes.after_model)
    graph.add_edge("guide", "validate")
    graph.add_conditional_edges("validate", routes.after_validate)
    graph.add_conditional_edges("approve", routes.after_calls)
    graph.add_conditional_edges("tools", routes.after_calls)
    graph.add_conditional_edges("conclude", routes.after_answer)
    graph.add_conditional_edges("extract", routes.after_extract)
    graph.set_finish_point("summarize")
    return graph
