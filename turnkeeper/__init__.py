"""A multi-turn, tool-using agent on LangGraph."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from turnkeeper.common.file import File
from turnkeeper.errors import (
    ConfigError,
    HookError,
    InvalidDecision,
    InvalidInput,
    MessageTooLong,
    ModelError,
    OutcomeUnknown,
    Reject,
    SessionBusy,
    SessionNotFound,
    Stop,
    StorageError,
    TurnkeeperError,
)
from turnkeeper.results import (
    Call,
    CallFinished,
    CallProgress,
    CallStarted,
    Pending,
    TextDelta,
    TextWithdrawn,
    Turn,
    Usage,
)

if TYPE_CHECKING:
    from turnkeeper.agent import Agent
    from turnkeeper.calls.context import ToolContext
    from turnkeeper.calls.hooks import Hooks
    from turnkeeper.calls.tool import tool

__all__ = [
    "Agent",
    "Call",
    "CallFinished",
    "CallProgress",
    "CallStarted",
    "ConfigError",
    "File",
    "HookError",
    "Hooks",
    "InvalidDecision",
    "InvalidInput",
    "MessageTooLong",
    "ModelError",
    "OutcomeUnknown",
    "Pending",
    "Reject",
    "SessionBusy",
    "SessionNotFound",
    "Stop",
    "StorageError",
    "TextDelta",
    "TextWithdrawn",
    "ToolContext",
    "Turn",
    "TurnkeeperError",
    "Usage",
    "tool",
]

# LangGraph takes a second to import, which commands such as `sessions list` should not pay.
_ON_FIRST_USE = {"Agent": "agent", "Hooks": "calls.hooks", "ToolContext": "calls.context", "tool": "calls.tool"}


def __getattr__(name: str) -> Any:
    if name not in _ON_FIRST_USE:
        raise AttributeError(f"module 'turnkeeper' has no attribute {name!r}")
    return getattr(import_module(f"turnkeeper.{_ON_FIRST_USE[name]}"), name)


def __dir__() -> list[str]:
    return __all__
