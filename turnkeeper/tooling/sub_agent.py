"""An agent as a tool of another. `runtime.delegation` runs it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import StringConstraints

from turnkeeper.errors import ConfigError
from turnkeeper.tooling.signature import Signature, of_function

if TYPE_CHECKING:
    from langgraph.pregel import Pregel

    from turnkeeper.runtime.setup import Setup
    from turnkeeper.tooling.tool import Tool

MAX_DEPTH = 5
"""Levels of sub-agents below the agent that the user talks to."""


@dataclass(frozen=True, kw_only=True)
class SubAgent(Signature):
    setup: "Setup"
    graph_of: "Callable[[Setup], Pregel[Any, Any, Any, Any]]"
    """Compiles the agent's graph on a setup that has the parent's storage."""

    @property
    def tools(self) -> Mapping[str, "Tool"]:
        return self.setup.toolbox.tools

    @cached_property
    def depth(self) -> int:
        return 1 + max((each.sub_agent.depth for each in self.tools.values() if each.sub_agent), default=0)


def sub_agent(setup: "Setup", graph_of: "Callable[[Setup], Pregel[Any, Any, Any, Any]]") -> SubAgent:
    made = SubAgent(**vars(of_function(_delegate)), setup=setup, graph_of=graph_of)
    if made.depth > MAX_DEPTH:
        raise ConfigError(
            f"Sub-agents may be nested {MAX_DEPTH} deep, and this one would make it {made.depth}. "
            "Give the inner agents to an outer one directly."
        )
    return made


def _delegate(message: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]) -> str:
    """Hand a task to another agent.

    Args:
        message: The whole task. The agent sees nothing else of this conversation.
    """
    raise ConfigError("A sub-agent runs only as a tool of an Agent. To use it alone, call its own send().")
