"""`Hooks`: your own checks on what goes into a turn and what comes out of it."""

from collections.abc import Awaitable
from typing import TYPE_CHECKING, Any, TypeAlias, TypeVar

from turnkeeper.results import Usage

if TYPE_CHECKING:
    from turnkeeper.tooling.context import ToolContext

T = TypeVar("T")
_Returned: TypeAlias = T | Awaitable[T | None] | None


class Hooks:
    """Override any method, sync or async, and pass an instance in `Agent(hooks=[...])`.

    Return the value to go on with, or None to leave it as it is. Raise `Stop` to end the turn.
    Any other exception fails the turn with a `HookError`, and lets nothing through.
    """

    def on_message(self, text: str, ctx: "ToolContext") -> _Returned[str]:
        """The user's words, before they are stored or sent."""
        return text

    def on_request(self, usage: Usage, ctx: "ToolContext") -> _Returned[None]:
        """Before each model request, with the turn's usage so far."""
        return None

    def on_call(self, name: str, args: dict[str, Any], ctx: "ToolContext") -> _Returned[dict[str, Any]]:
        """A valid call, before any approval. What is returned is validated again."""
        return args

    def on_result(self, name: str, text: str, ctx: "ToolContext") -> _Returned[str]:
        """A tool's result or error, before it is stored or sent."""
        return text

    def on_reply(self, text: str, ctx: "ToolContext") -> _Returned[str]:
        """The model's words, before the user sees any of them."""
        return text
