"""The agent as an OpenAI-compatible model, for chat clients."""

import json
import time
import uuid
from collections.abc import AsyncIterator
from typing import Annotated, Any
from urllib.parse import quote, unquote

from fastapi import Header, Response

from turnkeeper.common.text import checked_id, storable
from turnkeeper.results import TextDelta, TextWithdrawn, Turn
from turnkeeper.server import bodies, histories, plain_model
from turnkeeper.server.chat_bodies import ChatRequest, Completion, ModelCard, ModelList
from turnkeeper.server.chat_turns import begin_chat
from turnkeeper.server.error_responses import Refusal
from turnkeeper.server.live_turns import KEEP_ALIVE, Item, RunningTurn, event_stream
from turnkeeper.server.service import Visiting, guarded_router
from turnkeeper.server.turn_routes import IdempotencyKey

# This protocol cannot take text back, and what precedes a call is usually shorter than this.
_HELD_CHARS = 160
_FINISHES = {"stop": "stop", "length": "length", "refusal": "content_filter"}
_CHUNKS = {"schema": {"type": "string", "description": "`chat.completion.chunk` objects, then `[DONE]`."}}

router = guarded_router("OpenAI-compatible")


@router.get("/models")
async def list_models(visit: Visiting) -> ModelList:
    plain = [ModelCard(id=plain_model.MODEL_ID)] if await visit.may("instruct") else []
    return ModelList(data=[ModelCard(id="turnkeeper"), *plain])


@router.get("/models/{model:path}")
async def get_model(model: str) -> ModelCard:
    """Every name but `turnkeeper-plain` means the agent."""
    return ModelCard(id=model)


@router.post(
    "/chat/completions", response_model=Completion, responses={200: {"content": {"text/event-stream": _CHUNKS}}}
)
async def complete_chat(
    body: ChatRequest,
    visit: Visiting,
    response: Response,
    key: IdempotencyKey = None,
    in_header: Annotated[str | None, Header(alias="X-Session-Id", description="Percent-encoded.")] = None,
) -> dict[str, Any] | Response:
    """Take a turn with the last message. With no session named, the earlier messages choose it."""
    named = body.session_id or (body.metadata or {}).get("session_id") or (in_header and unquote(in_header)) or None
    named = None if named is None else checked_id(named, "sessionId")
    # Clients fill `user` with ids of their own, which mean nothing beside a user's key.
    user_id = body.user_id or (body.user if visit.client.own_user is None else None) or None
    session_id, running = await begin_chat(visit, body, user_id, named, key)
    headers = {"X-Session-Id": quote(session_id)} if session_id else {}
    envelope = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": storable(body.model)}
    try:
        # Waiting for the first event lets an early failure have its own status.
        first = await (running.next() if body.stream else running.outcome())
        if isinstance(first, Refusal):
            raise first
    except Refusal as refusal:
        # A tool may have run, and a client's automatic retry might not find this session again.
        refusal.headers |= headers | {"X-Should-Retry": "false"}
        raise
    if body.stream:
        held = _HELD_CHARS if visit.agent.setup.toolbox.specs else 0
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        return event_stream(_chunks(first, running, envelope, held, with_usage), headers)
    assert isinstance(first, Turn)
    response.headers.update(headers)
    message = {"role": "assistant", "content": histories.shown_reply(first)}
    choice = {"index": 0, "message": message, "finish_reason": _FINISHES[first.finish_reason]}
    return envelope | {"object": "chat.completion", "choices": [choice], "usage": _usage(first), "turnkeeper": first}


async def _chunks(
    item: Item, running: RunningTurn, envelope: dict[str, Any], held: int, with_usage: bool
) -> AsyncIterator[str]:
    envelope = envelope | {"object": "chat.completion.chunk"}

    def chunk(delta: dict[str, str], finish: str | None = None, **more: object) -> str:
        return _data(envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}], **more})

    yield chunk({"role": "assistant", "content": ""})
    unsent, released = "", False
    while not isinstance(item, Turn):
        if item is None:
            yield KEEP_ALIVE
        elif isinstance(item, Refusal):
            yield _data(item.body())
            return
        elif isinstance(item, TextDelta):
            unsent += item.text
            if released or len(unsent) > held:
                yield chunk({"content": unsent})
                unsent, released = "", True
        elif isinstance(item, TextWithdrawn):
            if released:
                yield chunk({"content": histories.BREAK})
            unsent, released = "", False
        item = await running.next()
    if rest := histories.shown_reply(item) if item.pending and not item.reply else unsent:
        yield chunk({"content": rest})
    whole = bodies.Turn.model_validate(item).model_dump(mode="json", by_alias=True)
    yield chunk({}, _FINISHES[item.finish_reason], turnkeeper=whole)
    if with_usage:
        yield _data(envelope | {"choices": [], "usage": _usage(item)})
    yield "data: [DONE]\n\n"


def _usage(turn: Turn) -> dict[str, int]:
    sent, received = turn.usage.input_tokens, turn.usage.output_tokens
    return {"prompt_tokens": sent, "completion_tokens": received, "total_tokens": sent + received}


def _data(value: dict[str, Any]) -> str:
    return f"data: {json.dumps(value)}\n\n"
