"""The parts that all routes share, and the checks that come before each of them."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Depends, Header, Query, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.concurrency import run_in_threadpool
from starlette.routing import Match
from starlette.types import Scope

from turnkeeper.agent import Agent
from turnkeeper.errors import Cancelled, InvalidInput, TurnkeeperError
from turnkeeper.results import CallFinished, TextDelta, TextWithdrawn, Turn
from turnkeeper.server.access import ROUTE_ACTIONS, Access, Action, Client, Permissions, call_back
from turnkeeper.server.bodies import ErrorBody
from turnkeeper.server.error_responses import refusal_for
from turnkeeper.server.limits import Limits, RateLimit, read_json
from turnkeeper.server.live_turns import Events, Item, RunningTurn, RunningTurns
from turnkeeper.server.messages import ClientMessage

IdempotencyKey = Annotated[
    str | None, Header(alias="Idempotency-Key", description="Sending it again returns the same turn.")
]
DepsOf = Callable[[Request, str], Any]
RolesOf = Callable[[Request, str], Iterable[str] | Awaitable[Iterable[str] | None] | None]
_POLL_SECONDS = 0.5


@dataclass(frozen=True)
class Service:
    agent: Agent
    limits: Limits
    access: Access
    rate: RateLimit
    turns: RunningTurns
    permissions: Permissions
    deps_of: DepsOf | None
    roles_of: RolesOf | None


@dataclass(frozen=True)
class Visit:
    """One authenticated request, with what it may ask of the service."""

    request: Request
    service: Service
    client: Client
    queried_user: str | None

    @property
    def agent(self) -> Agent:
        return self.service.agent

    def user(self, session_id: str | None = None, in_body: str | None = None) -> str:
        named = {in_body, self.queried_user} - {None}
        if len(named) > 1:
            raise InvalidInput("The body and the query name different users. Give userId once.")
        return self.client.user(next(iter(named), None), session_id)

    async def may(self, action: Action) -> bool:
        return await self.service.permissions.allow(self.request, self.client, action)

    async def require(self, action: Action) -> None:
        await self.service.permissions.require(self.request, self.client, action)

    async def model(self, named: str | None) -> str | None:
        if named:
            await self.require("choose_model")
        return self.client.model(named)

    async def roles(self) -> set[str]:
        """From the caller's key, and from the application."""
        roles_of, user_id = self.service.roles_of, self.client.own_user
        given = await call_back(roles_of, self.request, user_id) if roles_of and user_id is not None else None
        return {*self.client.roles, *([given] if isinstance(given, str) else given or ())}

    async def deps(self, user_id: str) -> Any:
        """None leaves the agent's own."""
        return await call_back(self.service.deps_of, self.request, user_id) if self.service.deps_of else None

    def send(
        self, message: ClientMessage, session_id: str, streamed: bool, keep_running: bool, **options: Any
    ) -> RunningTurn:
        """Start a turn. `options` are those of `Agent.send`, and include `user_id`."""
        options |= {"session_id": session_id, "images": [file.data for file in message.images], "files": message.files}
        has_deps = options.get("deps") is not None
        if has_deps and options.get("request_id") is None:
            options["request_id"] = str(uuid.uuid4())
        events = (self.agent.astream if streamed else _whole(self.agent.asend))(message.text, **options)
        running = self.start(session_id, options["user_id"], events, keep_running)
        if has_deps:  # A waiting message is answered even if its client goes, and only this task has its `deps`.
            running.outlives_client = partial(self._is_in_inbox, session_id, options["user_id"], options["request_id"])
        return running

    def resume(self, session_id: str, streamed: bool, keep_running: bool, **options: Any) -> RunningTurn:
        """Go on with a turn. `options` are those of `Agent.resume`, and include `user_id`."""
        events = (self.agent.astream_resume if streamed else _whole(self.agent.aresume))(session_id, **options)
        return self.start(session_id, options["user_id"], events, keep_running)

    def start(self, session_id: str, user_id: str | None, events: Events, keep_running: bool = False) -> RunningTurn:
        """A client that hangs up stops the turn, unless it is to `keep_running`. `user_id` may rejoin it."""
        tied_to = None if keep_running else self.request
        return self.service.turns.start(self.client.name, session_id, user_id, events, tied_to)

    async def is_running(self, session_id: str, user_id: str) -> bool:
        """Whether any process is taking a turn in the session."""
        return await run_in_threadpool(self.agent.sessions.is_running, session_id, user_id=user_id)

    async def _is_in_inbox(self, session_id: str, user_id: str, request_id: str) -> bool:
        try:
            session = await run_in_threadpool(self.agent.sessions.get, session_id, user_id=user_id, last=0)
        except TurnkeeperError:
            return False
        return any(each.id == request_id for each in session.inbox)

    async def stored_turn(self, session_id: str, user_id: str) -> AsyncIterator[Item]:
        """The session's last turn once it has ended, for a client that rejoins a turn whose events are not here."""
        sessions = self.agent.sessions
        try:
            while await self.is_running(session_id, user_id):
                yield None
                await asyncio.sleep(_POLL_SECONDS)
            turn = await run_in_threadpool(sessions.turn, session_id, user_id=user_id)
            if not (turn.reply or turn.pending):
                raise Cancelled("The turn stopped before its reply. Resume the session to finish it.")
        except TurnkeeperError as error:
            error.session_id = session_id
            yield refusal_for(error, self.agent.settings.environment)
            return
        yield TextWithdrawn()
        for call in turn.calls:
            if call.status != "pending":
                yield CallFinished(call)
        if turn.reply:
            yield TextDelta(turn.reply)
        yield turn


def _whole(take: Callable[..., Awaitable[Turn]]) -> Callable[..., Events]:
    """A turn that is not streamed, as a stream of one item."""

    async def events(*args: Any, **options: Any) -> Events:
        yield await take(*args, **options)

    return events


async def _visit(
    request: Request,
    user_id: Annotated[str | None, Query(alias="userId", description="Left out: the key's user, or `default`.")] = None,
) -> Visit:
    # Ignoring this spelling would quietly act as the default user.
    named = request.query_params.get("user_id") if user_id is None else user_id
    return Visit(request, request.app.state.service, request.state.turnkeeper_client, named)


Visiting = Annotated[Visit, Depends(_visit)]


class _ReadRequest(Request):
    """Hands FastAPI a body that has already been read and checked."""

    raw: bytes
    value: Any

    async def body(self) -> bytes:
        return self.raw

    async def json(self) -> Any:
        return self.value


class _GuardedRoute(APIRoute):
    """FastAPI reads a whole body before any dependency runs, so these checks cannot be dependencies."""

    def matches(self, scope: Scope) -> tuple[Match, Scope]:
        """Routes are matched on the decoded path, where the session `a%2Ftrace` would pass for the trace of `a`."""
        after_id = self.path.partition("{session_id:path}")[2].split("/")[1:]
        sent = (scope.get("raw_path") or scope["path"].encode()).split(b"/")
        for part, given in zip(reversed(after_id), reversed(sent), strict=False):
            if part.startswith("{"):
                fits = part.endswith(":path}") or b"%2f" not in given.lower()
            else:
                fits = given == part.encode()
            if not fits:
                return Match.NONE, {}
        return super().matches(scope)

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, action = super().get_route_handler(), ROUTE_ACTIONS[self.name]

        async def guarded(request: Request) -> Response:
            service: Service = request.app.state.service
            client = request.state.turnkeeper_client = await service.access.identify(request)
            service.rate.count(client.name)
            if action:
                await service.permissions.require(request, client, action)
            read = _ReadRequest(request.scope, request.receive)
            read.raw, read.value = await read_json(request, self.name, service.limits)
            return await handle(read)

        return guarded


def guarded_router(tag: str) -> APIRouter:
    failure = {"model": ErrorBody, "description": "The request failed."}
    return APIRouter(
        prefix="/v1",
        tags=[tag],
        route_class=_GuardedRoute,
        dependencies=[Depends(HTTPBearer(auto_error=False, scheme_name="apiKey"))],
        responses={"4XX": failure, "5XX": failure},
        generate_unique_id_function=lambda route: route.name,
    )
