"""The agent's model alone, for a chat client's own prompts, such as for a title. No tools, and no text stored."""

from asyncio import get_running_loop
from collections.abc import AsyncGenerator, Sequence
from dataclasses import replace
from typing import cast

from starlette.concurrency import run_in_threadpool

from turnkeeper.agent import Agent
from turnkeeper.caller import Caller
from turnkeeper.calls.hooks import HookRunner
from turnkeeper.common.text import storable
from turnkeeper.errors import InvalidInput, Stop
from turnkeeper.exchange import PromptMessage, RawReply, Request, Role
from turnkeeper.memory.prompt import with_newest_images
from turnkeeper.models.base import Model
from turnkeeper.nodes.shared.model_request import retrying, with_own_fallbacks
from turnkeeper.repair import read_reply
from turnkeeper.results import Event, FinishReason, Status, TextDelta, Turn, Usage
from turnkeeper.server.messages import ClientMessage
from turnkeeper.storage.usage import count_request

MODEL_ID = "turnkeeper-plain"
_UNUSUAL: dict[str, FinishReason] = {"length": "length", "refusal": "refusal"}


async def plain_reply(
    agent: Agent, user_id: str, deps: object, instructions: Sequence[str], said: Sequence[ClientMessage]
) -> AsyncGenerator[Event | Turn, None]:
    """The reply as the events of a turn that belongs to no session. Hooks guard it as they do any other."""
    caller = Caller()
    hooks = replace(agent.setup.hooks_for(user_id, "", deps), loop=get_running_loop(), check_cancelled=caller.check)
    try:
        turn = await run_in_threadpool(_take, agent, instructions, said, hooks, caller)
    finally:
        caller.cancelled.set()
    yield TextDelta(turn.reply)
    yield turn


def _take(
    agent: Agent, instructions: Sequence[str], said: Sequence[ClientMessage], hooks: HookRunner, caller: Caller
) -> Turn:
    *history, last = said
    usage = Usage()
    try:
        said = [
            *(replace(each, text=hooks.past(each.role, each.text)) for each in history),
            replace(last, text=hooks.message(last.text)),
        ]
        image_data = {file.image.id: file.data for each in said for file in each.images}
        reply = _ask(
            agent, Request(with_newest_images(_prompt(instructions, said)), image_data=image_data), hooks, caller
        )
        usage, store = Usage(reply.input_tokens, reply.output_tokens, 1), agent.setup.store
        count_request(store.db, hooks.context.user_id, store.now(), usage.input_tokens, usage.output_tokens)
        text = hooks.reply(storable(reply.refusal or read_reply(reply, ()).text))
    except Stop as stop:
        return Turn("", 0, Status.STOPPED, stop.reply, [], [], usage)
    return Turn("", 0, Status.ANSWERED, text, [], [], usage, finish_reason=_UNUSUAL.get(reply.finish_reason, "stop"))


def _prompt(instructions: Sequence[str], said: Sequence[ClientMessage]) -> tuple[PromptMessage, ...]:
    if any(each.role == "tool" for each in said):
        raise InvalidInput(f"{MODEL_ID} has no tools. Leave out the messages that hold a tool's result.")
    if any(each.files for each in said):
        raise InvalidInput(f"{MODEL_ID} takes no files, as it has no session to keep them in. Send them to the agent.")
    system = [PromptMessage("system", (storable("\n\n".join(instructions)),))] if any(instructions) else []
    messages = (
        PromptMessage(cast(Role, each.role), (storable(each.text),), images=tuple(file.image for file in each.images))
        for each in said
    )
    return (*system, *messages)


def _ask(agent: Agent, request: Request, hooks: HookRunner, caller: Caller) -> RawReply:
    settings = agent.setup.settings

    def ask(model: Model) -> RawReply:
        blind = request.images and not model.traits(settings).takes_images
        sent = Request(with_newest_images(request.messages, 0)) if blind else request
        return retrying(lambda: model.complete(sent, settings, lambda _: caller.check(), False), settings, caller)

    hooks.request(Usage())
    return with_own_fallbacks(agent.setup.model(agent.setup.models[0]), ask)
