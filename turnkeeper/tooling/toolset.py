"""The tools of one step."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from turnkeeper.exchange import ToolSpec
from turnkeeper.memory.tokens import tool_tokens
from turnkeeper.tooling.tool import ApprovalsByName, Tool


@dataclass(frozen=True)
class Toolset:
    tools: Mapping[str, Tool]
    specs: tuple[ToolSpec, ...]
    tokens: int
    """What the specs take of a prompt."""
    withheld: Mapping[str, Tool] = field(default_factory=dict)
    """Tools whose `when` is false for this run."""

    @classmethod
    def of(cls, tools: Iterable[Tool], withheld: Mapping[str, Tool] | None = None) -> "Toolset":
        named = {each.name: each for each in tools}
        specs = tuple(each.spec for each in named.values())
        return cls(named, specs, tool_tokens(specs), withheld or {})

    @property
    def decidable(self) -> Mapping[str, Tool]:
        """A waiting call to a withheld tool can still be decided on, though it will not run."""
        return {**self.withheld, **self.tools}

    def guarded_by(self, guards: Sequence[ApprovalsByName]) -> "Toolset":
        return (
            replace(self, tools={name: each.guarded_by(guards) for name, each in self.tools.items()})
            if guards
            else self
        )

    def fits(self, prompt_tokens: int) -> bool:
        """Whether all of them leave enough of a prompt to the conversation."""
        return self.tokens <= prompt_tokens // 2
