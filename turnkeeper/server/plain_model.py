"""The agent's model alone, for a chat client's own prompts, such as for a title. No tools, and nothing stored."""

from collections.abc import AsyncGenerator, Sequence

from starlette.concurrency import run_in_threadpool

from turnkeeper.agent import Agent
from turnkeeper.common.text import storable
from turnkeeper.errors import InvalidInput
from turnkeeper.exchange import PromptMessage, Request
from turnkeeper.repair import read_reply
from turnkeeper.results import Event, FinishReason, Status, TextDelta, Turn, Usage
from turnkeeper.runtime.caller import Caller
from turnkeeper.runtime.model_request import retrying
from turnkeeper.server.histories import History

MODEL_ID = "turnkeeper-plain"
_UNUSUAL: dict[str, FinishReason] = {"length": "length", "refusal": "refusal"}


async def plain_reply(agent: Agent, instructions: Sequence[str], said: History) -> AsyncGenerator[Event | Turn, None]:
    """The reply as the events of a turn that belongs to no session."""
    request, caller = Request(_prompt(instructions, said)), Caller()
    try:
        turn = await run_in_threadpool(_ask, agent, request, caller)
    finally:
        caller.cancelled.set()
    yield TextDelta(turn.reply)
    yield turn


def _prompt(instructions: Sequence[str], said: History) -> tuple[PromptMessage, ...]:
    if any(role == "tool" for role, _ in said):
        raise InvalidInput(f"{MODEL_ID} has no tools. Leave out the messages that hold a tool's result.")
    system = [PromptMessage("system", (storable("\n\n".join(instructions)),))] if any(instructions) else []
    return (*system, *(PromptMessage("user" if role == "user" else "assistant", (storable(t),)) for role, t in said))


def _ask(agent: Agent, request: Request, caller: Caller) -> Turn:
    settings, model = agent.setup.settings, agent.setup.model(agent.setup.models[0])
    reply = retrying(lambda: model.complete(request, settings, lambda _: caller.check(), False), settings, caller)
    text, usage = (
        storable(reply.refusal or read_reply(reply, ()).text),
        Usage(reply.input_tokens, reply.output_tokens, 1),
    )
    return Turn("", 0, Status.ANSWERED, text, [], [], usage, finish_reason=_UNUSUAL.get(reply.finish_reason, "stop"))
