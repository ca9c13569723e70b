"""Reading, copying and removing sessions. These routes are plain functions, so FastAPI runs them on threads."""

import re
from contextlib import suppress
from typing import Annotated, Any

from fastapi import Body, Query, Response
from fastapi.responses import JSONResponse

from turnkeeper import results
from turnkeeper.agent import Agent
from turnkeeper.common.text import one_line
from turnkeeper.errors import SessionNotFound
from turnkeeper.inspector import turn_stats
from turnkeeper.server import bodies
from turnkeeper.server.service import Visiting, guarded_router
from turnkeeper.sessions.views import session_info

TurnNumber = Annotated[int | None, Query(description="Only this turn; with `last`, the turns up to it.")]
Last = Annotated[int | None, Query(description="Only the latest few turns.")]
_HITS = 500
_USERS = 50
_SNIPPET_CHARS = 160
_LEAD_CHARS = 30
# An id may hold a slash, so the routes that end in the id come after those that go on.
_ONE = "/sessions/{session_id:path}"

router = guarded_router("sessions")


class YamlResponse(Response):
    media_type = "application/yaml"


@router.get("/agent")
def describe_agent(visit: Visiting) -> bodies.AgentInfo:
    setup, own_user = visit.agent.setup, visit.client.own_user
    spec = setup.models[0]
    return bodies.AgentInfo(
        model=spec if isinstance(spec, str) else setup.model(spec).name,
        tools=[bodies.Tool.model_validate(tool) for tool in setup.toolbox.specs],
        user_id=own_user,
        users=visit.service.access.keys.recent_users()[:_USERS] if own_user is None else [],
    )


@router.get("/sessions", response_model_exclude_unset=True)
def list_sessions(
    visit: Visiting,
    limit: Annotated[int, Query(ge=0, le=1000)] = 100,
    offset: Annotated[int, Query(ge=0)] = 0,
    waiting: Annotated[bool, Query(description="Only sessions with a pending call.")] = False,
    q: Annotated[str, Query(max_length=1000, description="Words to search all messages for.")] = "",
) -> bodies.SessionList:
    """Most recently used first, or with `q` best match first."""
    if q.strip():
        found = [each for each in _search(visit.agent, visit.user(), q) if each.pending or not waiting]
        return bodies.SessionList(sessions=found[offset : offset + limit])
    recent = visit.agent.sessions.list(user_id=visit.user(), waiting=waiting, limit=limit, offset=offset)
    return bodies.SessionList.model_validate({"sessions": recent})


@router.post("/sessions", response_model=bodies.SessionInfo, status_code=201)
def load_session(
    data: Annotated[dict[str, Any], Body(description="An export, or the plain form with a `history` list.")],
    visit: Visiting,
    session_id: Annotated[str | None, Query(alias="sessionId", description="Left out: the export's own.")] = None,
) -> results.SessionInfo:
    session_id = _text(data.get("sessionId")) if session_id is None else session_id
    user_id = visit.user(session_id, None if visit.queried_user else _text(data.get("userId")))
    return visit.agent.sessions.load(data, user_id=user_id, session_id=session_id)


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
    user_id = visit.user(session_id)
    visit.agent.setup.store.catalog.owned(session_id, user_id)
    from turnkeeper.evaluation import scenario_from_session

    return YamlResponse(scenario_from_session(visit.agent, session_id, user_id))


@router.post(f"{_ONE}/fork", response_model=bodies.SessionInfo, status_code=201)
def fork_session(session_id: str, visit: Visiting, body: bodies.ForkOptions | None = None) -> results.SessionInfo:
    body = body or bodies.ForkOptions.model_validate({})
    user_id = visit.user(session_id, body.user_id)
    return visit.agent.sessions.fork(session_id, user_id=user_id, turn=body.turn, new_id=body.new_id)


@router.get(_ONE, response_model=bodies.Session)
def get_session(session_id: str, visit: Visiting, turn: TurnNumber = None, last: Last = None) -> results.Session:
    return visit.agent.sessions.get(session_id, user_id=visit.user(session_id), turn=turn, last=last)


@router.delete(_ONE, status_code=204)
def delete_session(session_id: str, visit: Visiting) -> None:
    visit.agent.sessions.delete(session_id, user_id=visit.user(session_id))


def _search(agent: Agent, user_id: str, query: str) -> list[bodies.ListedSession]:
    best: dict[str, results.Hit] = {}
    for hit in agent.recall(query, user_id=user_id, k=_HITS):
        best.setdefault(hit.session_id, hit)
    words = re.compile("|".join(map(re.escape, sorted(query.split(), key=len, reverse=True))), re.IGNORECASE)
    found = []
    for hit in best.values():
        with suppress(SessionNotFound):  # Deleted since the search.
            info = session_info(agent.setup.store.catalog.owned(hit.session_id, user_id))
            found.append(bodies.ListedSession.model_validate(vars(info) | {"match": _snippet(hit.text, words)}))
    return found


def _snippet(text: str, words: re.Pattern[str]) -> str:
    word = words.search(text)
    start = max(word.start() - _LEAD_CHARS, 0) if word else 0
    return ("…" if start else "") + one_line(text[start:], _SNIPPET_CHARS)


def _text(value: object) -> str | None:
    return None if value is None else str(value)
