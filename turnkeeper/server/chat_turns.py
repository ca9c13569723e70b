"""Starting what a Chat Completions request asks for: a turn, a decision, or a reply from the plain model."""

from typing import Any

from starlette.concurrency import run_in_threadpool

from turnkeeper.agent import Agent, TurnOptions
from turnkeeper.common.text import storable
from turnkeeper.errors import InvalidInput
from turnkeeper.server import histories, plain_model
from turnkeeper.server.approvals import allowed_decisions, review_of
from turnkeeper.server.chat_bodies import ChatRequest
from turnkeeper.server.live_turns import RunningTurn
from turnkeeper.server.service import Visit
from turnkeeper.server.turn_routes import resuming, sending, start
from turnkeeper.tooling.context import ToolContext

_SYSTEM_ROLES = ("system", "developer")
_MOST_IMAGES = 100
"""Each image of a client's history is decoded again with every request."""


async def begin_chat(
    visit: Visit, body: ChatRequest, named_user: str | None, named: str | None, key: str | None
) -> tuple[str, RunningTurn]:
    """The session's id, which is empty for the plain model, and its turn."""
    agent, streamed, plain = visit.agent, bool(body.stream), body.model == plain_model.MODEL_ID
    instructions = [each.text() for each in body.messages if each.role in _SYSTEM_ROLES]
    await visit.require("send" if plain or body.decisions is None else "resume")
    if named and body.decisions and not plain and (review := await review_of(visit, named, named_user, body.decisions)):
        return named, start(visit, named, await review.decide(body.decisions), repeatable=True)
    user_id = visit.user(named, named_user)
    if plain or any(instructions):
        await visit.require("instruct")
    visit.service.turns.check_room(visit.client.name)
    deps = await visit.deps(user_id)
    if plain:
        said = await run_in_threadpool(_said, body)
        return "", start(visit, "", plain_model.plain_reply(agent, user_id, deps, instructions, said), repeatable=False)

    async def options(session_id: str) -> TurnOptions:
        prompt = await run_in_threadpool(_system_prompt, agent, user_id, session_id, deps, instructions)
        return TurnOptions(user_id=user_id, deps=deps, system_prompt=prompt)

    if body.decisions is not None:
        if named is None:
            raise InvalidInput("Decisions belong to a session. Name it with sessionId.")
        decisions = await allowed_decisions(visit, body.decisions)
        events = resuming(agent, named, streamed, decisions=decisions, **await options(named))
        return named, start(visit, named, events, key is not None)

    *earlier, last = await run_in_threadpool(_said, body)
    _, message, files = last
    history = histories.without_turned_away(earlier)
    if named:
        place = await run_in_threadpool(histories.named_place, agent, user_id, named, history, key)
    else:
        place = await run_in_threadpool(histories.recognised_place, agent, user_id, deps, history, last, key)
    chosen = await options(place.session_id)
    # Nothing is awaited between this look and the start, or two rivals could both find the session free.
    if place.after_turn is not None and key is None and visit.service.turns.busy(place.session_id):
        place = histories.forked(place)
    if place.fork_of or place.history:
        await visit.require("fork" if place.fork_of else "load")
        await run_in_threadpool(histories.make_session, agent, user_id, deps, place)
    events = sending(
        agent,
        message,
        streamed,
        session_id=place.session_id,
        request_id=place.request_id,
        images=[file.data for file in files],
        **chosen,
    )
    return place.session_id, start(visit, place.session_id, events, key is not None)


def _said(body: ChatRequest) -> histories.History:
    """The conversation, which ends with the new message."""
    parts = (part for each in body.messages if isinstance(each.content, list) for part in each.content)
    if sum(part.type == "image_url" for part in parts) > _MOST_IMAGES:
        raise InvalidInput(f"The messages hold over {_MOST_IMAGES} images. Leave out the oldest.")
    said = [
        ("tool" if each.role == "function" else each.role, each.text(), each.images())
        for each in body.messages
        if each.role not in _SYSTEM_ROLES
    ]
    kept = [(role, text, files) for role, text, files in said if text.strip() or files]
    if not kept or kept[-1] != said[-1] or said[-1][0] != "user":
        raise InvalidInput('The last message must have the role "user" and some text or an image. Add one.')
    return kept


def _system_prompt(agent: Agent, user_id: str, session_id: str, deps: Any, instructions: list[str]) -> str | None:
    """A client's instructions follow the agent's own, and never replace them."""
    if not any(instructions):
        return None
    own = agent.setup.system_prompt
    first = own(ToolContext(user_id, session_id, agent.setup.deps if deps is None else deps)) if callable(own) else own
    return storable("\n\n".join(filter(None, [first, *instructions])))
