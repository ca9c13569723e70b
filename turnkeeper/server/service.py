"""The parts that all routes share, and the checks that come before each of them."""

import json
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Annotated, Any, NoReturn

from fastapi import APIRouter, Depends, Query, Request, Response
from fastapi.routing import APIRoute
from fastapi.security import HTTPBearer
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect

from turnkeeper.agent import Agent
from turnkeeper.errors import InvalidInput
from turnkeeper.server.access import Access, Client, call_back
from turnkeeper.server.bodies import ErrorBody
from turnkeeper.server.error_responses import Refusal
from turnkeeper.server.limits import Limits, RateLimit
from turnkeeper.server.live_turns import RunningTurns
from turnkeeper.server.permissions import ROUTE_ACTIONS, Action, Permissions

DepsOf = Callable[[Request, str], Any]
_PARSED_IN_PLACE = 16_384


@dataclass(frozen=True)
class Service:
    agent: Agent
    limits: Limits
    access: Access
    rate: RateLimit
    turns: RunningTurns
    permissions: Permissions
    deps_of: DepsOf | None


@dataclass(frozen=True)
class Visit:
    """One admitted request."""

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

    async def deps(self, user_id: str) -> Any:
        """None leaves the agent's own."""
        return await call_back(self.service.deps_of, self.request, user_id) if self.service.deps_of else None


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

    def get_route_handler(self) -> Callable[[Request], Coroutine[Any, Any, Response]]:
        handle, action = super().get_route_handler(), ROUTE_ACTIONS[self.name]

        async def guarded(request: Request) -> Response:
            service: Service = request.app.state.service
            limits = service.limits
            client = request.state.turnkeeper_client = await service.access.identify(request)
            service.rate.count(client.name)
            if action:
                await service.permissions.require(request, client, action)
            read = _ReadRequest(request.scope, request.receive)
            largest = limits.max_load_bytes if self.name == "load_session" else limits.max_body_bytes
            read.raw = await _read_body(request, largest)
            if len(read.raw) > _PARSED_IN_PLACE:
                read.value = await run_in_threadpool(_parse, read.raw, limits.max_nesting)
            elif read.raw:
                read.value = _parse(read.raw, limits.max_nesting)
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


async def _read_body(request: Request, largest: int) -> bytes:
    too_large = Refusal(413, "body_too_large", f"The body is over {largest:,} bytes. Send less.")
    if int(request.headers.get("content-length", 0)) > largest:
        raise too_large
    body = bytearray()
    try:
        async for chunk in request.stream():
            body += chunk
            if len(body) > largest:
                raise too_large
    except ClientDisconnect:
        raise Refusal(400, "incomplete_body", "The connection closed before the body ended.") from None
    if body and request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise Refusal(415, "unsupported_media_type", 'Send JSON, with the header "Content-Type: application/json".')
    return bytes(body)


def _parse(raw: bytes, deepest: int) -> Any:
    too_deep = Refusal(422, "too_deeply_nested", f"The body is nested over {deepest} levels deep. Flatten it.")
    try:
        value = json.loads(raw, parse_constant=_refuse_constant)
    except RecursionError:
        raise too_deep from None
    except ValueError as error:
        raise Refusal(422, "invalid_json", f"The body is not JSON in UTF-8 ({error}). Correct it.") from None
    level = [value]
    for _ in range(deepest + 1):
        nested = [each.values() if isinstance(each, dict) else each for each in level if isinstance(each, dict | list)]
        if not nested:
            return value
        level = [child for children in nested for child in children]
    raise too_deep


def _refuse_constant(name: str) -> NoReturn:
    raise ValueError(f"{name} is not a JSON number")
