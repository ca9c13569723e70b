"""The agent as a LangGraph graph. `builder.py` has the whole flow."""

from turnkeeper.graph.builder import build_graph
from turnkeeper.nodes.binding import as_node
from turnkeeper.nodes.shared.state import Context, State

__all__ = ["Context", "State", "as_node", "build_graph"]
