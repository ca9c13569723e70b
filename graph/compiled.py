"""The class that the graph compiles to."""

from typing import Any

from langgraph.graph.state import CompiledStateGraph


class CompiledGraph(CompiledStateGraph[Any, Any, Any, Any]):
    def _defaults(self, *args: Any, **options: Any) -> Any:
        """Inside a larger graph with no checkpointer, "sync" durability waits for a checkpoint that is never made."""
        *first, checkpointer, store, cache, durability = super()._defaults(*args, **options)
        return *first, checkpointer, store, cache, durability if checkpointer else "async"
