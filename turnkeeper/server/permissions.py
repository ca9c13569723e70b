"""What a caller may do, by action."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Literal

from fastapi import Request

from turnkeeper.server.access import Client, call_back
from turnkeeper.server.error_responses import Refusal

Action = Literal[
    "send", "resume", "approve", "edit", "read", "fork", "delete", "inspect", "load", "instruct", "choose_model"
]
Authorize = Callable[[Request, str | None, Action], bool | Awaitable[bool]]

_MEANINGS: dict[Action, str] = {
    "send": "send messages",
    "resume": "resume a turn or decide on its calls",
    "approve": "see or decide the calls that wait for an approver",
    "edit": "edit a call",
    "read": "read sessions",
    "fork": "fork a session",
    "delete": "delete a session",
    "inspect": "see traces, exports or the agent's tools",
    "load": "load a session or bring a history of your own",
    "instruct": "give the model system messages or prompts of your own",
    "choose_model": "choose the model",
}
_CHAT: frozenset[Action] = frozenset(("send", "resume", "approve", "edit", "read", "fork", "delete"))

ROUTE_ACTIONS: dict[str, Action | None] = {
    "take_turn": "send",
    "resume_turn": "resume",
    "list_approvals": "approve",
    "check_edit": "edit",
    "list_sessions": "read",
    "get_session": "read",
    "get_usage": "read",
    "get_image": "read",
    "fork_session": "fork",
    "delete_session": "delete",
    "describe_agent": "inspect",
    "trace_session": "inspect",
    "export_session": "inspect",
    "session_stats": "inspect",
    "session_scenario": "inspect",
    "load_session": "load",
    # What these need depends on the body.
    "complete_chat": None,
    "list_models": None,
    "get_model": None,
}
"""Every route is listed, or the service does not start."""


@dataclass(frozen=True)
class Permissions:
    chat_only: bool
    authorize: Authorize | None

    async def allow(self, request: Request, client: Client, action: Action) -> bool:
        if self.chat_only and action not in _CHAT:
            return False
        return self.authorize is None or bool(await call_back(self.authorize, request, client.own_user, action))

    async def require(self, request: Request, client: Client, action: Action) -> None:
        if not await self.allow(request, client, action):
            raise Refusal(403, "forbidden", f'This service does not let you {_MEANINGS[action]} (action "{action}").')
