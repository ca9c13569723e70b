"""An agent as a tool of another. `runtime.delegation` runs it."""

from collections.abc import Callable, Iterator, Mapping
from typing import Annotated, Any

from pydantic import StringConstraints

from turnkeeper.errors import ConfigError
from turnkeeper.tooling.signature import of_function
from turnkeeper.tooling.tool import SubAgent, Tool

MAX_DEPTH = 5
"""Levels of sub-agents below the agent that the user talks to."""


def sub_agent(tools: Callable[[], Mapping[str, Tool]], setup: Any, compile: Callable[[Any], Any]) -> SubAgent:
    if (depth := 1 + _depth(tools())) > MAX_DEPTH:
        raise ConfigError(
            f"Sub-agents may be nested {MAX_DEPTH} deep, and this one would make it {depth}. "
            "Give the inner agents to an outer one directly."
        )
    return SubAgent(**vars(of_function(_delegate)), own_tools=tools, setup=setup, compile=compile)


def at_every_depth(tools: Mapping[str, Tool]) -> Iterator[Tool]:
    for each in tools.values():
        yield each
        yield from at_every_depth(each.sub_agent.tools if each.sub_agent else {})


def _depth(tools: Mapping[str, Tool]) -> int:
    return max((1 + _depth(each.sub_agent.tools) for each in tools.values() if each.sub_agent), default=0)


def _delegate(message: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]) -> str:
    """Hand a task to another agent.

    Args:
        message: The whole task. The agent sees nothing else of this conversation.
    """
    raise ConfigError("A sub-agent runs only as a tool of an Agent. To use it alone, call its own send().")
