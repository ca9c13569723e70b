"""Authentication and authorization: who is calling, and which actions they may take."""

import inspect
import ipaddress
from collections.abc import Awaitable, Callable, Collection, Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from fastapi import Request
from starlette.concurrency import run_in_threadpool

from turnkeeper.common.identity import DEFAULT_USER
from turnkeeper.common.text import checked_id
from turnkeeper.errors import ConfigError, SessionNotFound
from turnkeeper.server.error_responses import Refusal
from turnkeeper.storage.keys import PREFIX, Key, Keys, digest

UserOf = Callable[[Request], str | Awaitable[str | None] | None]
_SHORTEST_KEY = 16
_PROXY_HEADERS = ("forwarded", "x-forwarded-for", "x-forwarded-host", "x-real-ip", "via")
_SEND_A_KEY = 'Send "Authorization: Bearer KEY" with a key from "turnkeeper keys create".'

Action = Literal[
    "send",
    "resume",
    "approve",
    "edit",
    "read",
    "rename",
    "fork",
    "delete",
    "inspect",
    "load",
    "instruct",
    "annotate",
    "notify",
    "choose_model",
]
Authorize = Callable[[Request, str | None, Action], bool | Awaitable[bool]]

_MEANINGS: dict[Action, str] = {
    "send": "send messages",
    "resume": "resume a turn or decide on its calls",
    "approve": "see or decide the calls that wait for an approver",
    "edit": "edit a call",
    "read": "read sessions",
    "rename": "rename a session",
    "annotate": "change a session's metadata",
    "fork": "fork a session",
    "delete": "delete a session",
    "inspect": "see traces, exports or the agent's tools",
    "load": "load a session or bring a history of your own",
    "instruct": "give the model system messages or prompts of your own",
    "notify": "send events, which the model takes for the application's",
    "choose_model": "choose the model",
}
_CHAT: frozenset[Action] = frozenset(("send", "resume", "approve", "edit", "read", "rename", "fork", "delete"))
"""What an end user may do, unless the developer grants more."""

ROUTE_ACTIONS: dict[str, Action | None] = {
    "take_turn": "send",
    "resume_turn": "resume",
    "rejoin_turn": "read",
    "rejoin_ai_sdk": "read",
    "cancel_turn": "send",
    "notify_session": "notify",
    "withdraw_from_inbox": "send",
    "list_approvals": "approve",
    "count_approvals": "approve",
    "get_decision": "approve",
    "check_edit": "edit",
    "list_sessions": "read",
    "get_session": "read",
    "get_usage": "read",
    "get_image": "read",
    "list_files": "read",
    "list_versions": "read",
    "download_file": "read",
    "fork_session": "fork",
    "delete_session": "delete",
    "describe_agent": "inspect",
    "trace_session": "inspect",
    "export_session": "inspect",
    "session_stats": "inspect",
    "session_scenario": "inspect",
    "load_session": "load",
    "describe_caller": None,
    # What these need depends on the body.
    "update_session": None,
    "complete_chat": None,
    "run_ag_ui": None,
    "run_ai_sdk": None,
    "list_models": None,
    "get_model": None,
}
"""Every route is listed, or the service does not start."""


@dataclass(frozen=True)
class Client:
    name: str
    """The rate limit and the limit on running turns are counted under this name."""
    own_user: str | None = None
    """None: a back end or a local program, which may name any user and any model."""
    roles: tuple[str, ...] = ()
    """The approver roles that its key carries."""

    @property
    def signature(self) -> str:
        """Recorded with an approver's decisions."""
        return self.own_user or self.name

    def user(self, named: str | None, session_id: str | None = None) -> str:
        """The user whom a request acts as. Another user's session is reported as not found."""
        if self.own_user is None:
            return DEFAULT_USER if named is None else checked_id(named, "userId")
        if named in (None, self.own_user):
            return self.own_user
        if session_id is not None:
            raise SessionNotFound(session_id)
        raise Refusal(403, "forbidden", "You cannot act for another user. Leave userId out.")

    def model(self, named: str | None) -> str | None:
        if named and self.own_user is not None:
            raise Refusal(403, "forbidden", "Only a back end's key may choose the model. Leave model out.")
        return named


class Access:
    def __init__(
        self,
        keys: Keys,
        environment: Mapping[str, str],
        user_of: UserOf | None,
        require_key: bool | None,
        origins: Collection[str],
    ) -> None:
        self.keys = keys
        self._given = _given_keys(environment.get("AGENT_API_KEYS", ""))
        self._user_of = user_of
        self._require_key = require_key
        self._origins = origins

    def has_keys(self) -> bool:
        return bool(self._given) or self.keys.any()

    def check_site(self, request: Request) -> None:
        """Guard against CSRF and DNS rebinding: any page can make a browser send cookies, or call loopback.

        A browser never adds an API key by itself, so a service that takes only keys needs neither check.
        """
        keyless = self._takes_keyless(request)
        if keyless and not is_loopback(_host_name(request.headers.get("host", ""))):
            raise Refusal(
                403,
                "forbidden_host",
                "The Host header is not localhost or a loopback address. To serve other names, "
                "use --require-key (create_app's require_key=True) and API keys.",
            )
        origin = request.headers.get("origin")
        if origin is None or origin in self._origins or not (keyless or self._user_of):
            return
        own = origin.partition("://")[2] == request.headers.get("host")
        if not own and request.headers.get("sec-fetch-site") != "same-origin":
            message = "A page from another origin may not use this server. To let it, use --allow-origin."
            raise Refusal(403, "forbidden_origin", message)

    async def identify(self, request: Request) -> Client:
        if self._user_of:
            return await _signed_in(self._user_of, request)
        secret = (request.headers.get("authorization", "").split() or [""])[-1]
        if secret:
            if key := self._given.get(digest(secret)) or await run_in_threadpool(self.keys.find, secret):
                name = f"key {key.id}" if key.user_id is None else f"user {key.user_id}"
                return Client(name, key.user_id, key.roles)
            # OpenAI clients must send some key, so a placeholder passes while there are no real ones.
            if secret.startswith(PREFIX) or await run_in_threadpool(self.has_keys):
                raise _unauthorized(f"This key is unknown or revoked. {_SEND_A_KEY}")
        direct = not any(name in request.headers for name in _PROXY_HEADERS)
        if self._takes_keyless(request) and direct and request.client and is_loopback(request.client.host):
            return Client("local")
        raise _unauthorized(f"This request needs an API key. {_SEND_A_KEY}")

    def _takes_keyless(self, request: Request) -> bool:
        # A mounted service cannot tell where its host listens, and behind a proxy every client looks local.
        mounted = "app_root_path" in request.scope
        return not self._user_of and not (mounted if self._require_key is None else self._require_key)


class Permissions:
    def __init__(self, chat_only: bool, grant: Iterable[str], authorize: Authorize | None) -> None:
        granted = {grant} if isinstance(grant, str) else set(grant)
        if unknown := granted - _MEANINGS.keys():
            grantable = ", ".join(action for action in _MEANINGS if action not in _CHAT)
            raise ConfigError(f'There is no action "{min(unknown)}" to grant. Give any of: {grantable}.')
        self._end_user_actions = _CHAT | granted
        self._chat_only = chat_only
        self._authorize = authorize

    async def allow(self, request: Request, client: Client, action: Action) -> bool:
        if not self._is_granted(client, action):
            return False
        return self._authorize is None or bool(await call_back(self._authorize, request, client.own_user, action))

    async def allowed(self, request: Request, client: Client) -> list[Action]:
        return [action for action in _MEANINGS if await self.allow(request, client, action)]

    async def require(self, request: Request, client: Client, action: Action) -> None:
        if not await self.allow(request, client, action):
            message = f'This service does not let you {_MEANINGS[action]} (action "{action}").'
            if not self._is_granted(client, action):
                message += f" Whoever runs it can allow that with --grant {action}, or create_app's grant."
            raise Refusal(403, "forbidden", message)

    def _is_granted(self, client: Client, action: Action) -> bool:
        return action in self._end_user_actions or (client.own_user is None and not self._chat_only)


async def call_back(function: Callable[..., Any], *args: object) -> Any:
    """Call one of the application's functions, which may block or be async."""
    value = await run_in_threadpool(function, *args)
    return await value if inspect.isawaitable(value) else value


async def _signed_in(user_of: UserOf, request: Request) -> Client:
    user_id = await call_back(user_of, request)
    if user_id is None:
        raise _unauthorized("You are not signed in. Sign in, then try again.")
    return Client(f"user {user_id}", checked_id(user_id, "The signed-in user's id"))


def _given_keys(listed: str) -> dict[str, Key]:
    keys: dict[str, Key] = {}
    for place, item in enumerate(listed.replace(",", " ").split(), 1):
        user_id, colon, secret = item.rpartition(":")
        if len(secret) < _SHORTEST_KEY or not secret.isascii() or (colon and not user_id) or digest(secret) in keys:
            raise ConfigError(
                f"Entry {place} of AGENT_API_KEYS is not usable. Each is KEY or USER:KEY, "
                f"with a key of its own that has at least {_SHORTEST_KEY} random ASCII characters."
            )
        keys[digest(secret)] = Key(f"given {place}", user_id or None)
    return keys


def _host_name(header: str) -> str:
    name, _, port = header.rpartition(":")
    return (name if port.isdecimal() else header).strip("[]").lower()


def is_loopback(host: str) -> bool:
    try:
        return host == "localhost" or ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback
    except ValueError:
        return False


def _unauthorized(message: str) -> Refusal:
    return Refusal(401, "unauthorized", message, {"WWW-Authenticate": "Bearer"})
