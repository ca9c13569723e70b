"""Events, and taking back what waits in a session's inbox."""

from fastapi import Response

from turnkeeper.results import Turn
from turnkeeper.server import bodies
from turnkeeper.server.service import IdempotencyKey, Visiting, guarded_router

router = guarded_router("inbox")


@router.post("/sessions/{session_id:path}/notify", response_model=bodies.Turn, responses={202: {}})
async def notify_session(
    session_id: str, body: bodies.NewEvent, visit: Visiting, key: IdempotencyKey = None
) -> Turn | Response:
    """Tell the agent of an event. 202: it is stored, and the server takes its turn when the time comes."""
    user_id = visit.user(session_id, body.user_id)
    visit.service.turns.check_room(visit.client.name)
    turn = await visit.agent.anotify(
        session_id,
        body.text,
        user_id=user_id,
        at=body.at,
        request_id=key,
        timezone=body.timezone,
        deps=None if body.at else await visit.deps(user_id),
    )
    return turn or Response(status_code=202)


@router.delete("/sessions/{session_id:path}/inbox/{item_id:path}", status_code=204)
def withdraw_from_inbox(session_id: str, item_id: str, visit: Visiting) -> None:
    """Take back a message or an event that no turn has taken yet."""
    visit.agent.sessions.withdraw(session_id, item_id, user_id=visit.user(session_id))
