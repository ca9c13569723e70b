"""The ASGI application: its routes, the inspector's files, and what wraps them all."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from contextlib import asynccontextmanager
from importlib.metadata import version
from typing import Any

from fastapi import FastAPI, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse
from starlette.datastructures import MutableHeaders
from starlette.exceptions import HTTPException
from starlette.middleware.cors import CORSMiddleware
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from turnkeeper.agent import Agent
from turnkeeper.errors import ConfigError
from turnkeeper.inspector import STATIC
from turnkeeper.server import (
    ag_ui,
    ai_sdk,
    approvals,
    bodies,
    chat_completions,
    downloads,
    inbox_routes,
    session_routes,
    turn_routes,
)
from turnkeeper.server.access import Access, Action, Authorize, Permissions, UserOf
from turnkeeper.server.background import Background
from turnkeeper.server.error_responses import refusal_for
from turnkeeper.server.limits import Limits, RateLimit
from turnkeeper.server.live_turns import RunningTurns
from turnkeeper.server.service import DepsOf, RolesOf, Service
from turnkeeper.settings import parse_settings

_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cache-Control": "private, no-cache",
}


def create_app(
    agent: Agent,
    *,
    user: UserOf | None = None,
    grant: Iterable[Action] = (),
    chat_only: bool = False,
    authorize: Authorize | None = None,
    deps: DepsOf | None = None,
    due_deps: Callable[[str], Any] | None = None,
    roles: RolesOf | None = None,
    require_key: bool | None = None,
    allow_origins: Sequence[str] | None = None,
    inspector: bool = True,
    **limits: int | None,
) -> FastAPI:
    """The service for an agent, to run or to mount under any prefix. Closing the agent is left to you.

    Args:
        user: Your own sign-in, in place of API keys: a function from the request to a user's id, or None to refuse.
        grant: Further actions for signed-in users and users' keys, such as `inspect`, `load` and `instruct`.
            Without these they can chat, but can neither see nor steer what the model is sent.
        chat_only: Hold back ends and local programs to a user's actions too, and leave out the inspector.
        authorize: A function of the request, the signed-in user's id (None for a back end) and an action.
            False refuses. It cannot allow an action that the caller was not granted.
        deps: A function from the request and the id of the session's user to the `deps` of that request's turn.
            When an approver decides, the request is the approver's, so go by the id.
        due_deps: A function from a user's id to the `deps` of a turn that has no request, such as a reminder's.
        roles: A function from the request and the signed-in user's id to the roles that they hold as an approver.
        require_key: False serves loopback clients that send no key. Left out: False, but True when mounted.
        allow_origins: Other sites whose pages may call the service, each like `https://chat.example.com`.
        inspector: Whether `/` serves the inspector.
        limits: Any limit in docs/serving.md.
    """
    environment = agent.settings.environment
    origins = _origins(environment.get("AGENT_ALLOW_ORIGINS", "") if allow_origins is None else allow_origins)
    bounds = parse_settings(Limits, limits, environment)
    access = Access(agent.keys, environment, user, require_key, origins)
    rate, turns = RateLimit(bounds.requests_per_minute), RunningTurns(bounds, environment)
    service = Service(agent, bounds, access, rate, turns, Permissions(chat_only, grant, authorize), deps, roles)
    background = Background(agent, due_deps)

    @asynccontextmanager
    async def lifespan(_: FastAPI) -> AsyncIterator[None]:
        service.turns.reopen()
        background.start()
        yield
        await asyncio.gather(background.stop(bounds.shutdown_seconds), service.turns.drain())

    async def refuse(_: Request, error: Exception) -> Response:
        return refusal_for(error, environment).response()

    # FastAPI's documentation pages load their scripts from the internet.
    app = FastAPI(title="Turnkeeper", version=version("turnkeeper"), docs_url=None, redoc_url=None, lifespan=lifespan)
    app.state.service = service
    for kind in (HTTPException, RequestValidationError):
        app.add_exception_handler(kind, refuse)
    app.add_middleware(_Gate, service=service, background=background)
    if origins:
        exposed = ["X-Session-Id", "Retry-After"]
        app.add_middleware(
            CORSMiddleware, allow_origins=origins, allow_methods=["*"], allow_headers=["*"], expose_headers=exposed
        )
    # Downloads come first, since a file may be named like the end of another route, such as "trace".
    for routes in (downloads, inbox_routes, turn_routes, approvals, session_routes, chat_completions, ag_ui, ai_sdk):
        app.include_router(routes.router)

    @app.get("/health", operation_id="health", responses={503: {"model": bodies.ErrorBody}})
    def health() -> bodies.Health:
        """Answers while the database does. It needs no key."""
        access.keys.any()
        return bodies.Health(status="ok")

    if inspector and not chat_only:
        app.add_route("/", lambda _: FileResponse(STATIC / "index.html"), include_in_schema=False)
        app.mount("/static", StaticFiles(directory=STATIC))
    return app


def _origins(given: str | Sequence[str]) -> list[str]:
    listed = given.replace(",", " ").split() if isinstance(given, str) else given
    origins = [origin.rstrip("/").lower() for origin in listed]
    for origin in origins:
        host = origin.partition("://")[2]
        if not host or "/" in host or "*" in host:
            raise ConfigError(f'"{origin}" is not an origin. Name each one in full, like https://chat.example.com.')
    return origins


class _Gate:
    """Around every route: the Host and Origin checks, protective headers, and errors in one shape."""

    def __init__(self, app: ASGIApp, service: Service, background: Background) -> None:
        self._app = app
        self._service = service
        self._background = background

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return await self._app(scope, receive, send)
        self._background.start()  # A mounted application gets no start-up event.
        begun = False

        async def send_protected(message: Message) -> None:
            nonlocal begun
            if message["type"] == "http.response.start":
                begun, headers = True, MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        try:
            self._service.access.check_site(Request(scope))
            await self._app(scope, receive, send_protected)
        except Exception as error:
            refusal = refusal_for(error, self._service.agent.settings.environment)
            if not begun:
                await refusal.response()(scope, receive, send_protected)
        return None
