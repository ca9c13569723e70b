"""The agent as an OpenAI-compatible model, for chat clients."""

import time
import uuid
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import Annotated, Any
from urllib.parse import quote, unquote

from fastapi import Header, Response
from starlette.concurrency import run_in_threadpool

from turnkeeper.agent import Agent, TurnOptions
from turnkeeper.calls.yes_words import is_yes
from turnkeeper.common.text import checked_id, storable, to_json
from turnkeeper.errors import InvalidInput
from turnkeeper.results import CallProgress, Pending, TextDelta, TextWithdrawn, Turn
from turnkeeper.server import bodies
from turnkeeper.server.approvals import allowed_decisions, review_of
from turnkeeper.server.chat_bodies import ChatRequest, Completion, ModelCard, ModelList
from turnkeeper.server.chat_sessions import ClientHistory, Place
from turnkeeper.server.error_responses import Refusal
from turnkeeper.server.live_turns import (
    KEEP_ALIVE,
    Events,
    RunningTurn,
    data_event,
    event_stream,
    held_back,
    progress_json,
)
from turnkeeper.server.messages import ClientMessage
from turnkeeper.server.service import IdempotencyKey, Visit, Visiting, guarded_router

_PLAIN_MODEL = "turnkeeper-plain"
"""The model alone, for a chat client's own prompts, such as for a title."""
_YES_WORDS = (
    "yes",
    "y",
    "ok",
    "okay",
    "approve",
    "confirm",
    "是",
    "是的",
    "好",
    "好的",
    "可以",
    "确认",
    "同意",
    "批准",
)
"""For an agent with none of its own. A chat client has no buttons."""
_FINISHES = {"stop": "stop", "length": "length", "refusal": "content_filter"}
_CHUNKS = {"schema": {"type": "string", "description": "`chat.completion.chunk` objects, then `[DONE]`."}}

router = guarded_router("OpenAI-compatible")


@dataclass(frozen=True)
class _Chat:
    """What a request has started."""

    running: RunningTurn
    history: ClientHistory | None = None
    """Set if the client will find the session again by its history."""
    place: Place | None = None

    async def record(self, turn: Turn, shown: str) -> None:
        if self.history:
            await run_in_threadpool(self.history.record_reply, turn, shown)


@router.get("/models")
async def list_models(visit: Visiting) -> ModelList:
    plain = [ModelCard(id=_PLAIN_MODEL)] if await visit.may("instruct") else []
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
    account: Annotated[str | None, Header(alias="X-OpenWebUI-User-Id", description="The same as `user`.")] = None,
) -> dict[str, Any] | Response:
    """Take a turn with the last message. With no session named, the earlier messages choose it."""
    session_id = body.session_id or (body.metadata or {}).get("session_id") or (in_header and unquote(in_header))
    # Clients send ids of their own for the user, which mean nothing beside a user's key or sign-in.
    clients_user = (body.user or account or body.safety_identifier) if visit.client.own_user is None else None
    named_user = body.user_id or clients_user or None
    chat = await _start(visit, body, named_user, checked_id(session_id, "sessionId") if session_id else None, key)
    headers = {"X-Session-Id": quote(chat.running.session_id)} if chat.running.session_id else {}
    envelope = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": storable(body.model)}
    try:
        # Waiting for the first event lets an early failure have its own status.
        first = await (chat.running.item(0) if body.stream else chat.running.outcome())
        if isinstance(first, Refusal):
            raise first
    except Refusal as refusal:
        if chat.history and chat.place and refusal.status in (413, 422):
            await run_in_threadpool(chat.history.record_refusal, chat.place)
        # A tool may have run, and a client's automatic retry might not find this session again.
        refusal.headers |= headers | {"X-Should-Retry": "false"}
        raise
    if body.stream:
        with_usage = bool(body.stream_options and body.stream_options.include_usage)
        return event_stream(_chunks(chat, envelope, visit.agent, with_usage), headers)
    assert isinstance(first, Turn)
    reply = "\n\n".join([*_beside_calls(first), first.reply or _waiting_notice(first, visit.agent)])
    await chat.record(first, reply)
    response.headers.update(headers)
    message = {"role": "assistant", "content": reply}
    choice = {"index": 0, "message": message, "finish_reason": _FINISHES[first.finish_reason]}
    return envelope | {"object": "chat.completion", "choices": [choice], "usage": _usage(first), "turnkeeper": first}


async def _start(visit: Visit, body: ChatRequest, named_user: str | None, named: str | None, key: str | None) -> _Chat:
    """Start what the request asks for: a turn, a decision on the `named` session, or a reply from the plain model."""
    agent, streamed, plain = visit.agent, bool(body.stream), body.model == _PLAIN_MODEL
    instructions = body.instructions()
    await visit.require("send" if plain or body.decisions is None else "resume")
    if named and body.decisions and not plain and (review := await review_of(visit, named, named_user, body.decisions)):
        return _Chat(visit.start(named, None, await review.decide(body.decisions), keep_running=True))
    user_id = visit.user(named, named_user)
    if plain or any(instructions):
        await visit.require("instruct")
    visit.service.turns.check_room(visit.client.name)
    deps = await visit.deps(user_id)
    if plain:
        messages = await run_in_threadpool(body.conversation)
        return _Chat(visit.start("", None, _plain_reply(agent, user_id, deps, instructions, messages)))

    async def options(session_id: str) -> TurnOptions:
        prompt = await run_in_threadpool(_system_prompt, agent, user_id, session_id, deps, instructions)
        return TurnOptions(user_id=user_id, deps=deps, system_prompt=prompt)

    if body.decisions is not None:
        if named is None:
            raise InvalidInput("Decisions belong to a session. Name it with sessionId.")
        decisions = await allowed_decisions(visit, body.decisions)
        return _Chat(visit.resume(named, streamed, key is not None, decisions=decisions, **await options(named)))

    history = ClientHistory(agent, user_id, deps, await run_in_threadpool(body.conversation))
    yes_words = agent.settings.yes_words or _YES_WORDS
    says_yes = is_yes(history.new.text, yes_words)
    place = await run_in_threadpool(history.place, named, key, says_yes)
    if says_yes and not (
        await visit.may("resume") and await run_in_threadpool(_has_seen, agent, user_id, history, place)
    ):
        yes_words = ()
    chosen = await options(place.session_id)
    request_id = key or await run_in_threadpool(history.free_id, place)
    # Nothing is awaited between this check and the start, or two requests could both find the session free.
    if place.after_turn is not None and key is None and visit.service.turns.of(place.session_id, user_id):
        place = place.forked()
    if place.fork_of or place.load:
        await visit.require("fork" if place.fork_of else "load")
        await run_in_threadpool(history.make_session, place)
        request_id = key or await run_in_threadpool(history.free_id, place)
    sending = {"request_id": request_id, "replace_turn": place.replace_turn, "yes_words": yes_words, **chosen}
    running = visit.send(history.new, place.session_id, streamed, key is not None, **sending)
    return _Chat(running, None if named else history, place)


def _has_seen(agent: Agent, user_id: str, history: ClientHistory, place: Place) -> bool:
    """Whether the client's last reply shows the calls that wait now. Others may have been decided elsewhere since."""
    if agent.sessions.owner(place.session_id) is None:
        return False
    shown, pending = history.last_reply(), agent.sessions.get(place.session_id, user_id=user_id, last=0).pending
    return shown is None or all(_shown_call(call) in shown for call in pending if call.approver is None)


async def _plain_reply(
    agent: Agent, user_id: str, deps: Any, instructions: list[str], messages: list[ClientMessage]
) -> Events:
    if any(each.role == "tool" for each in messages):
        raise InvalidInput(f"{_PLAIN_MODEL} has no tools. Leave out the messages that hold a tool's result.")
    if any(each.files for each in messages):
        raise InvalidInput(f"{_PLAIN_MODEL} has no session to keep files in. Send them to the agent.")
    prompt: list[Any] = [("system", "\n\n".join(instructions), ())] if any(instructions) else []
    prompt += [(each.role, each.text, each.images) for each in messages]
    turn = await agent.aask_model(prompt, user_id=user_id, deps=deps)
    yield TextDelta(turn.reply)
    yield turn


def _system_prompt(agent: Agent, user_id: str, session_id: str, deps: Any, instructions: list[str]) -> str | None:
    """A client's instructions follow the agent's own, and never replace them."""
    if not any(instructions):
        return None
    own = agent.system_prompt(session_id, user_id=user_id, deps=deps)
    return storable("\n\n".join(filter(None, [own, *instructions])))


async def _chunks(chat: _Chat, envelope: dict[str, Any], agent: Agent, with_usage: bool) -> AsyncIterator[str]:
    envelope = envelope | {"object": "chat.completion.chunk"}
    shown: list[str] = []

    def chunk(delta: dict[str, str], finish: str | None = None, **more: object) -> str:
        shown.append(delta.get("content", ""))
        return data_event(envelope | {"choices": [{"index": 0, "delta": delta, "finish_reason": finish}], **more})

    yield chunk({"role": "assistant", "content": ""})
    async for item in held_back(chat.running.follow(), bool(agent.tools)):
        match item:
            case None:
                yield KEEP_ALIVE
            case Refusal():
                yield data_event(item.body())
            case TextDelta(text):
                yield chunk({"content": text})
            case TextWithdrawn():  # The client keeps that text, so the reply starts a new paragraph.
                yield chunk({"content": "\n\n"})
            case CallProgress():
                yield chunk({}, progress=progress_json(item))
            case Turn():
                if item.pending and not item.reply:
                    yield chunk({"content": _waiting_notice(item, agent)})
                await chat.record(item, "".join(shown))
                yield chunk({}, _FINISHES[item.finish_reason], turnkeeper=bodies.as_json(item))
                if with_usage:
                    yield data_event(envelope | {"choices": [], "usage": _usage(item)})
                yield "data: [DONE]\n\n"


def _beside_calls(turn: Turn) -> list[str]:
    """What the model wrote beside its calls since the last decision. The client has been sent what came before."""
    steps = list(takewhile(lambda step: step.kind != "approval", reversed(turn.steps)))
    return [step.text for step in reversed(steps) if step.kind == "assistant" and step.text and "calls" in step.details]


def _waiting_notice(turn: Turn, agent: Agent) -> str:
    """A chat client has no approval card, so it is told in words."""
    if not turn.pending:
        return ""
    # Indented, so that Markdown in an argument stays text.
    calls = "\n".join(f"    {_shown_call(call)}" for call in turn.pending)
    own = [call for call in turn.pending if call.approver is None]
    how = _how_to_decide(own, turn.session_id, agent.settings.yes_words[:2] or ("yes", "好的"))
    if roles := ", ".join(sorted({call.approver for call in turn.pending if call.approver})):
        return (
            f"This needs someone else's decision before it can go on:\n\n{calls}\n\nIt waits for someone with the "
            f"role {roles}, in session {turn.session_id}. A message sent here does not change that."
            + f" The other calls wait for you. {how}"
            * bool(own)
        )
    return f"This needs your decision before it can go on:\n\n{calls}\n\n{how} Any other message declines it."


def _shown_call(call: Pending) -> str:
    shown = f"{call.name} {to_json(call.question if call.reason == 'question' else call.args)}"
    return shown + " (cut off earlier: it may have run)" * (call.reason == "unknown_outcome")


def _how_to_decide(own: Sequence[Pending], session_id: str, yes_words: Sequence[str]) -> str:
    elsewhere = f"in the inspector, or through the resume route of session {session_id}."
    if all(call.reason == "approval" and "approve" in call.allowed_decisions for call in own):
        return f"To approve, type {' or '.join(map(to_json, yes_words))}. You can also decide {elsewhere}"
    return f"A typed yes is not enough for this. Decide {elsewhere}"


def _usage(turn: Turn) -> dict[str, int]:
    sent, received = turn.usage.input_tokens, turn.usage.output_tokens
    return {"prompt_tokens": sent, "completion_tokens": received, "total_tokens": sent + received}
