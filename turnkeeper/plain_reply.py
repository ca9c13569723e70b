"""The agent's model alone, for a chat client's own prompts, such as for a title. No tools, and no text stored."""

import asyncio
from collections.abc import Sequence
from dataclasses import replace

from turnkeeper.caller import Caller
from turnkeeper.calls.hooks import HookRunner
from turnkeeper.common.images import ImageFile
from turnkeeper.common.text import storable
from turnkeeper.common.threads import spawn
from turnkeeper.errors import Stop
from turnkeeper.exchange import PromptMessage, RawReply, Request, Role
from turnkeeper.memory.prompt import with_newest_images
from turnkeeper.memory.tokens import metered
from turnkeeper.models.base import Model
from turnkeeper.nodes.shared.model_request import retrying, with_own_fallbacks
from turnkeeper.repair import read_reply
from turnkeeper.results import FinishReason, Status, Turn, Usage
from turnkeeper.setup import Setup
from turnkeeper.storage.usage import count_request

PlainMessage = tuple[Role, str, Sequence[ImageFile]]
"""Its role, text and images."""
_UNUSUAL: dict[str, FinishReason] = {"length": "length", "refusal": "refusal"}


async def plain_reply(setup: Setup, messages: Sequence[PlainMessage], user_id: str, deps: object) -> Turn:
    """The reply as a turn that belongs to no session. Hooks guard it as they do any other."""
    caller = Caller()
    hooks = replace(setup.hooks_for(user_id, "", deps), loop=asyncio.get_running_loop(), check_cancelled=caller.check)
    try:
        return await asyncio.wrap_future(spawn(lambda: _take(setup, messages, hooks, caller)))
    finally:
        caller.cancelled.set()


def _take(setup: Setup, messages: Sequence[PlainMessage], hooks: HookRunner, caller: Caller) -> Turn:
    usage = Usage()
    try:
        reply = _ask(setup, _request(messages, hooks), hooks, caller)
        usage, store = Usage.of_request(reply.input_tokens, reply.output_tokens, reply.extra), setup.store
        count_request(store.db, hooks.context.user_id, store.now(), usage)
        text = hooks.reply(storable(reply.refusal or read_reply(reply, ()).text))
    except Stop as stop:
        return Turn("", 0, Status.STOPPED, stop.reply, [], [], usage)
    return Turn("", 0, Status.ANSWERED, text, [], [], usage, finish_reason=_UNUSUAL.get(reply.finish_reason, "stop"))


def _request(messages: Sequence[PlainMessage], hooks: HookRunner) -> Request:
    prompt = []
    for number, (role, text, images) in enumerate(messages, 1):
        if role != "system":
            text = hooks.message(text) if number == len(messages) else hooks.past(role, text)
        prompt.append(PromptMessage(role, (storable(text),), images=tuple(file.image for file in images)))
    image_data = {file.image.id: file.data for _, _, images in messages for file in images}
    return Request(with_newest_images(tuple(prompt)), image_data=image_data)


def _ask(setup: Setup, request: Request, hooks: HookRunner, caller: Caller) -> RawReply:
    settings = setup.settings

    def ask(model: Model) -> RawReply:
        blind = request.images and not model.traits(settings).takes_images
        sent = Request(with_newest_images(request.messages, 0)) if blind else request
        reply = retrying(lambda: model.complete(sent, settings, lambda _: caller.check(), False), settings, caller)
        return metered(model, sent, reply)

    hooks.request(Usage())
    return with_own_fallbacks(setup.model(setup.models[0]), ask)
