"""What a tool may know about the run that calls it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from turnkeeper.common.identity import DEFAULT_USER
from turnkeeper.files.tool_files import ToolFiles
from turnkeeper.results import CallProgress, Hit
from turnkeeper.settings import Settings
from turnkeeper.storage.profiles import Profiles


@dataclass(frozen=True)
class Services:
    """The agent's own parts, for the built-in tools."""

    settings: Settings
    profiles: Profiles
    recall: Callable[[str, int], list[Hit]]
    """Searches the current user's past: a query, and how many hits."""
    result_chars: Callable[[str], int] = len
    """How much of this text the model would see as a result."""


@dataclass(frozen=True)
class ToolContext:
    """Give a tool a parameter of this type to receive it. The model never sees that parameter."""

    user_id: str = DEFAULT_USER
    session_id: str = ""
    deps: Any = None
    """The caller's own objects. They are never stored."""
    idempotency_key: str = ""
    """The same for every attempt at one call and for no other call: pass it to the service that you call."""
    _services: Services | None = field(default=None, repr=False)
    files: ToolFiles = field(default_factory=ToolFiles, repr=False, compare=False)
    """The session's files by name. What a tool writes is stored together with its result."""
    _call_id: str = field(default="", repr=False)
    _state: Mapping[str, Any] = field(default_factory=dict, repr=False, compare=False)
    _emit: Callable[[CallProgress], object] = field(default=lambda event: None, repr=False, compare=False)
    _write: Callable[[Any], object] = field(default=lambda value: None, repr=False, compare=False)

    def progress(self, value: Any) -> None:
        """Tell whoever watches the turn how the call is going: a text, or any JSON value.

        The model does not see it, and it is not stored. Outside a running tool, this does nothing.
        """
        self._write(value)


def services(context: ToolContext) -> Services:
    if context._services is None:
        raise RuntimeError("A built-in tool needs an agent's context. Pass the tool to Agent(tools=[...]).")
    return context._services
