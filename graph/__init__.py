"""The agent as a LangGraph graph. `builder.py` has the whole flow."""

from turnkeeper.graph.binding import as_node
from turnkeeper.graph.builder import build_graph
from turnkeeper.runtime.state import Context, State

__all__ = ["Context", "State", "as_node", "build_graph"]
