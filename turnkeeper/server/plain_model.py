"""The agent's model alone, for a chat client's own prompts, such as for a title. No tools, and nothing stored."""

from collections.abc import AsyncGenerator, Sequence
from typing import cast

from starlette.concurrency import run_in_threadpool

from turnkeeper.agent import Agent
from turnkeeper.common.text import storable
from turnkeeper.errors import InvalidInput
from turnkeeper.exchange import PromptMessage, Request, Role
from turnkeeper.memory.prompt_images import with_newest_images
from turnkeeper.repair import read_reply
from turnkeeper.results import Event, FinishReason, Status, TextDelta, Turn, Usage
from turnkeeper.runtime.caller import Caller
from turnkeeper.runtime.model_request import retrying
from turnkeeper.server.histories import History

MODEL_ID = "turnkeeper-plain"
_UNUSUAL: dict[str, FinishReason] = {"length": "length", "refusal": "refusal"}


async def plain_reply(agent: Agent, instructions: Sequence[str], said: History) -> AsyncGenerator[Event | Turn, None]:
    """The reply as the events of a turn that belongs to no session."""
    image_data = {file.image.id: file.data for _, _, files in said for file in files}
    request, caller = Request(with_newest_images(_prompt(instructions, said)), image_data=image_data), Caller()
    try:
        turn = await run_in_threadpool(_ask, agent, request, caller)
    finally:
        caller.cancelled.set()
    yield TextDelta(turn.reply)
    yield turn


def _prompt(instructions: Sequence[str], said: History) -> tuple[PromptMessage, ...]:
    if any(role == "tool" for role, _, _ in said):
        raise InvalidInput(f"{MODEL_ID} has no tools. Leave out the messages that hold a tool's result.")
    system = [PromptMessage("system", (storable("\n\n".join(instructions)),))] if any(instructions) else []
    messages = (
        PromptMessage(cast(Role, role), (storable(text),), images=tuple(file.image for file in files))
        for role, text, files in said
    )
    return (*system, *messages)


def _ask(agent: Agent, request: Request, caller: Caller) -> Turn:
    settings, model = agent.setup.settings, agent.setup.model(agent.setup.models[0])
    if request.images and not model.traits(settings).takes_images:
        request = Request(with_newest_images(request.messages, 0))
    reply = retrying(lambda: model.complete(request, settings, lambda _: caller.check(), False), settings, caller)
    text, usage = (
        storable(reply.refusal or read_reply(reply, ()).text),
        Usage(reply.input_tokens, reply.output_tokens, 1),
    )
    return Turn("", 0, Status.ANSWERED, text, [], [], usage, finish_reason=_UNUSUAL.get(reply.finish_reason, "stop"))
