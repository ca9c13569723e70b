"""Reading, copying and removing sessions. These routes are plain functions, so FastAPI runs them on threads."""

from collections.abc import Sequence
from itertools import islice
from typing import Annotated, Any

from anyio import from_thread
from fastapi import Body, Query, Response
from fastapi.responses import JSONResponse
from pydantic import AwareDatetime
from starlette.concurrency import run_in_threadpool

from turnkeeper import results
from turnkeeper.agent import Agent
from turnkeeper.common.text import checked_id
from turnkeeper.inspector import turn_stats
from turnkeeper.server import bodies
from turnkeeper.server.service import Visiting, guarded_router

TurnNumber = Annotated[int | None, Query(description="Only this turn; with `last`, the turns up to it.")]
Last = Annotated[int | None, Query(description="Only the latest few turns.")]
_USERS = 50
# An id may hold a slash, so the routes that end in the id come after those that go on.
_ONE = "/sessions/{session_id:path}"


router = guarded_router("sessions")


class YamlResponse(Response):
    media_type = "application/yaml"


@router.get("/me")
async def describe_caller(visit: Visiting) -> bodies.Caller:
    """Who the caller is, and what they may do."""
    actions = await visit.service.permissions.allowed(visit.request, visit.client)
    return bodies.Caller(user_id=visit.client.own_user, roles=sorted(await visit.roles()), actions=list(actions))


@router.get("/agent")
def describe_agent(visit: Visiting) -> bodies.AgentInfo:
    agent, own_user = visit.agent, visit.client.own_user
    return bodies.AgentInfo(
        model=agent.model_name,
        tools=[bodies.Tool.model_validate(tool.spec) for tool in agent.tools.values()],
        user_id=own_user,
        roles=sorted(from_thread.run(visit.roles)),
        users=agent.keys.recent_users()[:_USERS] if own_user is None else [],
    )


@router.get("/sessions", response_model_exclude_unset=True)
def list_sessions(
    visit: Visiting,
    limit: Annotated[int, Query(ge=0, le=1000)] = 100,
    offset: Annotated[int, Query(ge=0, lt=2**31)] = 0,
    waiting: Annotated[bool, Query(description="Only sessions with a pending call.")] = False,
    q: Annotated[str, Query(max_length=1000, description="Words or parts of words, or the start of an id.")] = "",
) -> bodies.SessionList:
    """Most recently used first, or with `q` best match first."""
    agent, user_id = visit.agent, visit.user()
    sessions: list[dict[str, Any]]
    if q.strip():
        wanted = (each for each in agent.find_sessions(q, user_id=user_id) if each.session.pending or not waiting)
        page = islice(wanted, offset, offset + limit)
        sessions = [vars(each.session) | {"match": each.match, "match_turn": each.turn} for each in page]
    else:
        sessions = list(map(vars, agent.sessions.list(user_id=user_id, waiting=waiting, limit=limit, offset=offset)))
    standing = _standing(agent, [session["id"] for session in sessions])
    return bodies.SessionList.model_validate({"sessions": [each | standing[each["id"]] for each in sessions]})


@router.post("/sessions", response_model=bodies.SessionInfo, status_code=201)
async def load_session(
    data: Annotated[dict[str, Any], Body(description="An export, or the plain form with a `history` list.")],
    visit: Visiting,
    session_id: Annotated[str | None, Query(alias="sessionId", description="Left out: the export's own.")] = None,
) -> results.SessionInfo:
    session_id = _text(data.get("sessionId")) if session_id is None else session_id
    user_id = visit.user(session_id, None if visit.queried_user else _text(data.get("userId")))
    deps = await visit.deps(user_id)
    return await run_in_threadpool(visit.agent.sessions.load, data, user_id=user_id, session_id=session_id, deps=deps)


@router.get("/usage")
def get_usage(visit: Visiting, since: AwareDatetime | None = None, until: AwareDatetime | None = None) -> bodies.Totals:
    """What the user's model requests took in the period, those of deleted sessions too."""
    return bodies.Totals.model_validate(visit.agent.sessions.usage(user_id=visit.user(), since=since, until=until))


@router.get(f"{_ONE}/trace")
def trace_session(session_id: str, visit: Visiting, turn: TurnNumber = None, last: Last = None) -> bodies.Trace:
    """Every step, with exactly what the model was sent."""
    turns = visit.agent.sessions.trace(session_id, user_id=visit.user(session_id), turn=turn, last=last)
    return bodies.Trace.model_validate({"turns": turns})


@router.get(f"{_ONE}/export", response_model=dict[str, Any])
def export_session(session_id: str, visit: Visiting) -> Response:
    """The whole session, as `POST /v1/sessions` takes it back."""
    return JSONResponse(visit.agent.sessions.export(session_id, user_id=visit.user(session_id)))


@router.get(f"{_ONE}/stats")
def session_stats(session_id: str, visit: Visiting) -> bodies.Stats:
    """Prompt tokens and seconds, by turn."""
    return bodies.Stats(points=turn_stats(visit.agent.sessions, session_id, visit.user(session_id)))


@router.get(f"{_ONE}/scenario", response_class=Response, responses={200: {"content": {YamlResponse.media_type: {}}}})
def session_scenario(session_id: str, visit: Visiting) -> Response:
    """The session as a scenario for `turnkeeper eval`."""
    from turnkeeper.evaluation import scenario_from_session

    return YamlResponse(scenario_from_session(visit.agent, session_id, visit.user(session_id)))


@router.post(f"{_ONE}/fork", response_model=bodies.SessionInfo, status_code=201)
def fork_session(session_id: str, visit: Visiting, body: bodies.ForkOptions | None = None) -> results.SessionInfo:
    body = body or bodies.ForkOptions.model_validate({})
    user_id = visit.user(session_id, body.user_id)
    return visit.agent.sessions.fork(session_id, user_id=user_id, turn=body.turn, new_id=body.new_id)


@router.get(_ONE)
def get_session(session_id: str, visit: Visiting, turn: TurnNumber = None, last: Last = None) -> bodies.Session:
    user_id = visit.user(session_id)
    # Read first, so that a turn that ends meanwhile is not taken for one that failed.
    standing = _standing(visit.agent, [checked_id(session_id, "session_id")])[session_id]
    session = visit.agent.sessions.get(session_id, user_id=user_id, turn=turn, last=last)
    model = session.model if session.model and from_thread.run(visit.may, "inspect") else None
    return bodies.Session.model_validate(vars(session) | standing | {"model": model})


@router.patch(_ONE, response_model=bodies.SessionInfo)
async def update_session(session_id: str, body: bodies.SessionChanges, visit: Visiting) -> results.SessionInfo:
    """Rename the session, or change its metadata."""
    if body.title is not None or body.metadata is None:
        await visit.require("rename")
    if body.metadata is not None:
        await visit.require("annotate")
    user_id = visit.user(session_id, body.user_id)
    changes: dict[str, Any] = {"title": body.title, "metadata": body.metadata, "deps": await visit.deps(user_id)}
    return await run_in_threadpool(visit.agent.sessions.update, session_id, user_id=user_id, **changes)


@router.delete(_ONE, status_code=204)
def delete_session(session_id: str, visit: Visiting) -> None:
    visit.agent.sessions.delete(session_id, user_id=visit.user(session_id))


def _standing(agent: Agent, ids: Sequence[str]) -> dict[str, dict[str, Any]]:
    standing = agent.sessions.standing(ids).items()
    return {each: {"running": running, "forked_from": origin} for each, (running, origin) in standing}


def _text(value: object) -> str | None:
    return None if value is None else str(value)
