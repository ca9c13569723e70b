"""The compiled graph as Mermaid text. `python -m turnkeeper.graph.picture` prints it for the README."""

from turnkeeper.graph.builder import build_graph
from turnkeeper.setup import Setup

_ENDS = {"__start__": "START([start])", "__end__": "END([finish])"}


def mermaid(setup: Setup) -> str:
    graph = build_graph(setup).compile().get_graph()
    rank = list(graph.nodes).index
    lines = ["flowchart LR"]
    for edge in sorted(graph.edges, key=lambda edge: (rank(edge.source), rank(edge.target))):
        arrow = f"-. {edge.data} .->" if edge.conditional else "-->"
        lines.append(f"    {_ENDS.get(edge.source, edge.source)} {arrow} {_ENDS.get(edge.target, edge.target)}")
    return "\n".join(lines)


if __name__ == "__main__":
    print(mermaid(Setup({"db": ":memory:"}, [], {}, None, None)))
