"""Taking and resuming turns, whole or as server-sent events."""

from collections.abc import AsyncIterator
from typing import Any

from anyio import from_thread
from fastapi import Response
from starlette.concurrency import run_in_threadpool

from turnkeeper.agent import TurnOptions
from turnkeeper.common.images import check_count, from_base64
from turnkeeper.errors import InvalidDecision, InvalidInput, SessionNotFound
from turnkeeper.repair.arguments import check as check_arguments
from turnkeeper.results import CallFinished, CallStarted, TextDelta, TextWithdrawn, Turn
from turnkeeper.runtime.relay import sub_agent_tools
from turnkeeper.runtime.turns import new_session_id
from turnkeeper.server import bodies
from turnkeeper.server.approvals import allowed_decisions, review_of
from turnkeeper.server.error_responses import Refusal
from turnkeeper.server.live_turns import KEEP_ALIVE, RunningTurn, data_event, event_stream
from turnkeeper.server.messages import ClientMessage
from turnkeeper.server.service import IdempotencyKey, Visit, Visiting, guarded_router

_EVENTS = "Events: `session`, then `text`, `withdraw`, `call` and `result`, and last `turn` or `error`."
_STREAMABLE: dict[int | str, dict[str, Any]] = {
    200: {"content": {"text/event-stream": {"schema": {"type": "string", "description": _EVENTS}}}}
}

router = guarded_router("turns")


@router.post("/turns", response_model=bodies.Turn, responses=_STREAMABLE)
async def take_turn(body: bodies.NewTurn, visit: Visiting, key: IdempotencyKey = None) -> Turn | Response:
    """Send a message. It declines any pending call, unless one waits for an approver: then it is not taken."""
    user_id, model = visit.user(body.session_id, body.user_id), await visit.model(body.model)
    session_id = new_session_id(user_id, key) if body.session_id is None else body.session_id
    message = await run_in_threadpool(_read, body) if body.images else _read(body)
    if streamed := _wants_stream(visit, body):
        # Once a stream has begun, its status cannot change.
        row = await run_in_threadpool(visit.agent.setup.store.catalog.find, session_id)
        if row and row.user_id != user_id:
            raise SessionNotFound(session_id)
        if message.is_empty:
            raise InvalidInput("The message is empty. Send a string with something in it.")
    options = TurnOptions(user_id=user_id, model=model, max_rounds=_rounds(visit, body), deps=await visit.deps(user_id))
    return await _answer(
        visit.send(message, session_id, streamed, key is not None, request_id=key, **options), streamed
    )


@router.post("/sessions/{session_id:path}/resume", response_model=bodies.Turn, responses=_STREAMABLE)
async def resume_turn(session_id: str, visit: Visiting, body: bodies.Resumption | None = None) -> Turn | Response:
    """Decide on the pending calls, or with no decisions go on after an error or a crash."""
    body = body or bodies.Resumption.model_validate({})
    if body.decisions is not None and (review := await review_of(visit, session_id, body.user_id, body.decisions)):
        running = visit.start(session_id, None, await review.decide(body.decisions), keep_running=True)
        return await _answer(running, _wants_stream(visit, body))
    user_id, model = visit.user(session_id, body.user_id), await visit.model(body.model)
    if streamed := _wants_stream(visit, body):
        await run_in_threadpool(visit.agent.setup.store.catalog.owned, session_id, user_id)
    decisions = None if body.decisions is None else await allowed_decisions(visit, body.decisions)
    options = TurnOptions(user_id=user_id, model=model, max_rounds=_rounds(visit, body), deps=await visit.deps(user_id))
    keep_running = "idempotency-key" in visit.request.headers
    running = visit.resume(session_id, streamed, keep_running, decisions=decisions, answer=body.answer, **options)
    return await _answer(running, streamed)


@router.post("/sessions/{session_id:path}/check-edit")
def check_edit(session_id: str, body: bodies.Edit, visit: Visiting) -> bodies.CheckedEdit:
    """What a pending call would run with, if edited so. It decides nothing."""
    setup = visit.agent.setup
    review = from_thread.run(review_of, visit, session_id, body.user_id)
    journal = setup.store.journal(session_id, review.user_id if review else visit.user(session_id, body.user_id))
    waiting = review.calls if review and visit.client.own_user else journal.session.waiting
    tools = sub_agent_tools(journal, waiting, setup.toolbox.tools) or setup.toolbox.tools
    tool = next((tools.get(call.name) for call in waiting if call.id == body.call_id), None)
    if tool is None:
        raise InvalidDecision("No call with this id is waiting for one of the agent's tools. Read the session again.")
    checked = check_arguments(body.args, tool.spec)
    if problem := tool.fault(checked.args) or checked.problem:
        raise InvalidDecision(f"{tool.name} cannot take these arguments. {problem}")
    return bodies.CheckedEdit(args=checked.args)


def _read(body: bodies.NewTurn) -> ClientMessage:
    check_count(len(body.images))
    images = tuple(from_base64(text, f"Image {number}") for number, text in enumerate(body.images, 1))
    return ClientMessage("user", body.message, images)


def _rounds(visit: Visit, body: bodies.TurnOptions) -> int | None:
    most = visit.agent.setup.settings.max_rounds
    if (body.max_rounds or 0) > most and visit.client.own_user is not None:
        raise Refusal(403, "forbidden", f"Only a back end's key may allow more than {most} rounds. Lower maxRounds.")
    return body.max_rounds


def _wants_stream(visit: Visit, body: bodies.TurnOptions) -> bool:
    if "stream" in body.model_fields_set:
        return body.stream
    return "text/event-stream" in visit.request.headers.get("accept", "")


async def _answer(running: RunningTurn, streamed: bool) -> Turn | Response:
    return event_stream(_events(running)) if streamed else await running.outcome()


async def _events(running: RunningTurn) -> AsyncIterator[str]:
    yield _event("session", {"sessionId": running.session_id})
    async for item in running.follow():
        match item:
            case None:
                yield KEEP_ALIVE
            case TextDelta(text):
                yield _event("text", {"text": text})
            case TextWithdrawn():
                yield _event("withdraw", {})
            case CallStarted(call):
                yield _event("call", {"id": call.id, "name": call.name, "args": call.args})
            case CallFinished(call):
                yield _event("result", bodies.as_json(call))
            case Turn():
                yield _event("turn", bodies.as_json(item))
            case Refusal():
                yield _event("error", item.body())


def _event(name: str, data: dict[str, Any]) -> str:
    return f"event: {name}\n{data_event(data)}"
