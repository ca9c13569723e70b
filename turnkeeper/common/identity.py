"""Who a LangGraph run acts for. The nodes and the checkpointer must agree on it."""

import re
from collections.abc import Mapping
from typing import Any

from turnkeeper.errors import ConfigError, InvalidInput

DEFAULT_USER = "default"
# LangGraph copies other configurable values into checkpoint metadata, but none that start with "__".
LEASE_KEY = "__turnkeeper_lease"
# Who a run acts for must be known before its input is stored, and `get_runtime` works only inside a node.
RUNTIME_KEY = "__pregel_runtime"
_STUDIO_USER = "langgraph-studio-user"


def thread_of(configurable: Mapping[str, Any]) -> str:
    """The session's id."""
    if not configurable.get("thread_id"):
        raise InvalidInput('The run names no session. Pass {"configurable": {"thread_id": ...}} as its config.')
    return str(configurable["thread_id"])


def user_of(runtime: object, configurable: Mapping[str, Any]) -> str:
    """The authenticated user if there is one, else the user that the caller names."""
    if account := signed_in_user(runtime):
        return account
    named = context_value(getattr(runtime, "context", None), "user_id")
    return str(named if named not in (None, "", DEFAULT_USER) else configurable.get("user_id") or DEFAULT_USER)


def signed_in_user(runtime: object) -> str | None:
    """Whom a LangGraph server has authenticated. The run's input is then that user's, and not the application's."""
    account = getattr(getattr(runtime, "server_info", None), "user", None)
    return None if account is None or account.identity in ("", _STUDIO_USER) else str(account.identity)


def checked_role(role: object) -> str:
    if not isinstance(role, str) or not re.fullmatch(r"\w([\w.:/ -]{0,62}\w)?", role):
        raise ConfigError(f'{role!r} is not a role. Give one name of up to 64 characters, such as "supervisor".')
    return role


def context_value(context: object, name: str) -> Any:
    """A larger graph hands down its own context, which may be any object or a dict."""
    return context.get(name) if isinstance(context, Mapping) else getattr(context, name, None)
