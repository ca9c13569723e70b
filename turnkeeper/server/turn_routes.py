"""Taking, resuming, rejoining and cancelling turns, whole or as server-sent events."""

import json
from collections.abc import AsyncIterator
from typing import Annotated, Any

from anyio import from_thread
from fastapi import Header, Response
from starlette.concurrency import run_in_threadpool

from turnkeeper.agent import TurnOptions
from turnkeeper.errors import InvalidDecision, InvalidInput, SessionNotFound
from turnkeeper.results import CallFinished, CallProgress, CallStarted, TextDelta, TextWithdrawn, Turn
from turnkeeper.server import bodies
from turnkeeper.server.approvals import allowed_decisions, review_of
from turnkeeper.server.error_responses import Refusal
from turnkeeper.server.live_turns import KEEP_ALIVE, Item, RunningTurn, event_stream, progress_json, stop_all
from turnkeeper.server.messages import Attachment, ClientMessage, read_message
from turnkeeper.server.service import IdempotencyKey, Visit, Visiting, guarded_router
from turnkeeper.turns import new_session_id

_EVENTS = "Events: `session`, then `text`, `withdraw`, `call`, `progress` and `result`, and last `turn` or `error`."
_STREAMABLE: dict[int | str, dict[str, Any]] = {
    200: {"content": {"text/event-stream": {"schema": {"type": "string", "description": _EVENTS}}}}
}
_LAST_EVENT = "end"
"""The id of a turn's last event. Any other's is the id of its run, a dot, and its place."""

router = guarded_router("turns")


@router.post("/turns", response_model=bodies.Turn, responses=_STREAMABLE)
async def take_turn(body: bodies.NewTurn, visit: Visiting, key: IdempotencyKey = None) -> Turn | Response:
    """Send a message. It declines any pending call, unless one waits for an approver: then it is kept for them."""
    user_id, model = visit.user(body.session_id, body.user_id), await visit.model(body.model)
    session_id = new_session_id(user_id, key) if body.session_id is None else body.session_id
    message = ClientMessage("user", body.message)
    if attachments := [*map(Attachment.image, body.images), *(Attachment(each.data, each.name) for each in body.files)]:
        message = await run_in_threadpool(read_message, "user", body.message, attachments)
    if streamed := _wants_stream(visit, body):
        # Once a stream has begun, its status cannot change.
        if await run_in_threadpool(visit.agent.sessions.owner, session_id) not in (None, user_id):
            raise SessionNotFound(session_id)
        if message.is_empty and body.replace_turn is None:
            raise InvalidInput("The message is empty. Send a string with something in it.")
    options = TurnOptions(user_id=user_id, model=model, max_rounds=_rounds(visit, body), deps=await visit.deps(user_id))
    replaces = body.replace_turn
    options["timezone"] = body.timezone
    running = visit.send(
        message,
        session_id,
        streamed,
        key is not None,
        request_id=key,
        if_busy=body.if_busy,
        replace_turn=replaces,
        **options,
    )
    # Whether a file can be read, or a turn replaced, shows only once the agent has it.
    return await _answer(await running.begun() if message.files or replaces is not None else running, streamed)


@router.post("/sessions/{session_id:path}/resume", response_model=bodies.Turn, responses=_STREAMABLE)
async def resume_turn(session_id: str, visit: Visiting, body: bodies.Resumption | None = None) -> Turn | Response:
    """Decide on the pending calls, or with no decisions go on after an error or a crash."""
    body = body or bodies.Resumption.model_validate({})
    if body.decisions is not None and (review := await review_of(visit, session_id, body.user_id, body.decisions)):
        running = visit.start(session_id, None, await review.decide(body.decisions), keep_running=True)
        return await _answer(running, _wants_stream(visit, body))
    user_id, model = visit.user(session_id, body.user_id), await visit.model(body.model)
    streamed = _wants_stream(visit, body)
    if streamed and await run_in_threadpool(visit.agent.sessions.owner, session_id) != user_id:
        raise SessionNotFound(session_id)
    decisions = None if body.decisions is None else await allowed_decisions(visit, body.decisions)
    options = TurnOptions(user_id=user_id, model=model, max_rounds=_rounds(visit, body), deps=await visit.deps(user_id))
    keep_running = "idempotency-key" in visit.request.headers
    answer: dict[str, Any] = {"answer": body.answer} if "answer" in body.model_fields_set else {}  # Null is an answer.
    running = visit.resume(session_id, streamed, keep_running, decisions=decisions, **answer, **options)
    return await _answer(running, streamed)


@router.get("/sessions/{session_id:path}/events", response_class=Response, responses=_STREAMABLE | {204: {}})
async def rejoin_turn(
    session_id: str,
    visit: Visiting,
    last_id: Annotated[str, Header(alias="Last-Event-ID", description="Left out: from the turn's start.")] = "",
) -> Response:
    """The running turn's events after the one named. 204 if there is nothing to send."""
    user_id = visit.user(session_id)
    run_id, _, place = last_id.partition(".")
    here = visit.service.turns.of(session_id, user_id)
    if running := next((each for each in here if not last_id or each.id == run_id), None):
        if last_id and not (place.isdecimal() and len(place) < 10 and int(place) <= running.count):
            raise InvalidInput("Last-Event-ID names no event of this turn. Send an id exactly as it was received.")
        return event_stream(_events(session_id, running.follow(int(place or 0)), running.id, int(place or 0)))
    if (await visit.is_running(session_id, user_id) or last_id) and last_id != _LAST_EVENT:
        return event_stream(_events(session_id, visit.stored_turn(session_id, user_id), "stored"))
    return Response(status_code=204)


@router.post("/sessions/{session_id:path}/cancel", status_code=204)
async def cancel_turn(session_id: str, visit: Visiting, body: bodies.Given | None = None) -> None:
    """Stop the running turn, if there is one, and free the session. A tool that has started is not interrupted."""
    user_id = visit.user(session_id, body.user_id if body else None)
    if here := visit.service.turns.of(session_id, user_id):
        await stop_all(here, "it was cancelled")
    try:
        await run_in_threadpool(visit.agent.sessions.cancel, session_id, user_id=user_id)
    except SessionNotFound:
        if not here:  # Otherwise the turn was stopped before the session's first message was stored.
            raise


@router.post("/sessions/{session_id:path}/check-edit")
def check_edit(session_id: str, body: bodies.Edit, visit: Visiting) -> bodies.CheckedEdit:
    """What a pending call would run with, if edited so. It decides nothing."""
    review = from_thread.run(review_of, visit, session_id, body.user_id)
    if review and visit.client.own_user and all(call.id != body.call_id for call in review.calls):
        raise InvalidDecision("No call with this id is waiting for your role. Read the queue again.")
    user_id = review.user_id if review else visit.user(session_id, body.user_id)
    return bodies.CheckedEdit(
        args=visit.agent.sessions.check_edit(session_id, body.call_id, body.args, user_id=user_id)
    )


def _rounds(visit: Visit, body: bodies.TurnOptions) -> int | None:
    most = visit.agent.settings.max_rounds
    if (body.max_rounds or 0) > most and visit.client.own_user is not None:
        raise Refusal(403, "forbidden", f"Only a back end's key may allow more than {most} rounds. Lower maxRounds.")
    return body.max_rounds


def _wants_stream(visit: Visit, body: bodies.TurnOptions) -> bool:
    if "stream" in body.model_fields_set:
        return body.stream
    return "text/event-stream" in visit.request.headers.get("accept", "")


async def _answer(running: RunningTurn, streamed: bool) -> Turn | Response:
    if streamed:
        return event_stream(_events(running.session_id, running.follow(), running.id))
    return await running.outcome()


async def _events(session_id: str, items: AsyncIterator[Item], run_id: str, place: int = 0) -> AsyncIterator[str]:
    def event(name: str, data: dict[str, Any]) -> str:
        event_id = _LAST_EVENT if name in ("turn", "error") else f"{run_id}.{place}"
        return f"event: {name}\ndata: {json.dumps(data)}\nid: {event_id}\n\n"

    yield event("session", {"sessionId": session_id})
    async for item in items:
        place += item is not None
        match item:
            case None:
                yield KEEP_ALIVE
            case TextDelta(text):
                yield event("text", {"text": text})
            case TextWithdrawn(kept):
                yield event("withdraw", {"kept": True} if kept else {})
            case CallProgress():
                yield event("progress", progress_json(item))
            case CallStarted(call):
                yield event("call", {"id": call.id, "name": call.name, "args": call.args})
            case CallFinished(call):
                yield event("result", bodies.as_json(call))
            case Turn():
                yield event("turn", bodies.as_json(item))
            case Refusal():
                yield event("error", item.body())
