"""A scripted model, for testing an agent without a real one."""

from typing import Any

from turnkeeper.common.text import to_json
from turnkeeper.exchange import RawCall, RawReply
from turnkeeper.models.scripted import ScriptedModel

__all__ = ["RawCall", "RawReply", "ScriptedModel", "call"]


def call(name: str, /, **args: Any) -> RawCall:
    """A scripted reply that calls a tool. A list of them makes several calls at once."""
    return RawCall(name, to_json(args))
