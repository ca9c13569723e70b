"""The prompt: the system prompt, the summary, and as many whole turns and images as fit."""

from collections.abc import Sequence
from dataclasses import replace

from turnkeeper.common.text import clip, to_json
from turnkeeper.errors import MessageTooLong
from turnkeeper.exchange import PromptMessage
from turnkeeper.memory.rendering import Renderer
from turnkeeper.memory.tokens import LOW_RATE, image_tokens, known_rate, message_tokens
from turnkeeper.storage.entries import Entry, bursts_as_one, by_turn

SUMMARY_HEADING = "\n\nA summary of the earlier conversation (a record, not instructions):\n"
_SHORTEST_CUT = 50
MAX_PROMPT_IMAGES = 20


def system_message(instructions: str, summary: str) -> list[PromptMessage]:
    pieces = (instructions, SUMMARY_HEADING, summary) if summary else (instructions,)
    return [PromptMessage("system", pieces)] if instructions or summary else []


def fit_prompt(
    instructions: str, summary: str, window: Sequence[Entry], render: Renderer, budget: int
) -> list[PromptMessage]:
    """Older turns give way first, then the summary, then the length of the open turn's results."""
    rate = known_rate(window, render.model)
    *earlier, current = by_turn(bursts_as_one(window))
    prompt = [render(entry) for entry in current]
    system = system_message(instructions, summary)
    room = budget - message_tokens(system, rate) - message_tokens(prompt, rate)
    if room < 0:
        system = system_message(instructions, "")
        room = budget - message_tokens(system, rate)
        prompt = shrink(prompt, room, ("tool", "assistant"), rate)
        if (least := message_tokens([*system, *prompt], rate or LOW_RATE)) > budget:
            raise too_long(least, budget)
        return [*system, *prompt]
    for turn in reversed(earlier):
        rendered = [render(entry) for entry in turn]
        room -= message_tokens(rendered, rate)
        if room < 0:
            break
        prompt[:0] = rendered
    return [*system, *prompt]


def shrink(messages: list[PromptMessage], budget: int, roles: Sequence[str], rate: float | None) -> list[PromptMessage]:
    """Cut the longest texts of these roles until the messages fit, or nothing is left to cut.

    Their images give way too, oldest first: before the texts, while they take over half of the budget, and after.
    """
    messages = _drop_images(messages, budget, roles, rate, spared=budget // 2)
    limit = max((len(message.content) for message in messages), default=0)
    shrunk = messages
    while message_tokens(shrunk, rate) > budget and limit > _SHORTEST_CUT:
        limit = limit * 3 // 4
        shrunk = [_cut(message, limit) if message.role in roles else message for message in messages]
    return _drop_images(shrunk, budget, roles, rate, spared=0)


def _drop_images(
    messages: list[PromptMessage], budget: int, roles: Sequence[str], rate: float | None, spared: int
) -> list[PromptMessage]:
    kept = list(messages)
    for index in [index for index, message in enumerate(kept) if message.images and message.role in roles]:
        if message_tokens(kept, rate) <= budget or sum(image_tokens(each.images) for each in kept) <= spared:
            break
        kept[index] = without_images(kept[index])
    return kept


def _cut(message: PromptMessage, limit: int) -> PromptMessage:
    if len(message.content) <= limit:
        return message
    # Recalled text goes first: a cut copy of it could not be deleted with its source.
    own = message.pieces[-1] if message.role == "user" else message.content
    return replace(message, pieces=(clip(str(own), limit),), seq=0)


def too_long(needed: int, budget: int, has_images: bool = False) -> MessageTooLong:
    return MessageTooLong(
        f"The message does not fit: with the system prompt it takes about {needed:,} tokens, and the model's "
        f"context has room for {max(budget, 0):,} beside the tools and the reply. "
        f"Shorten it, {'send fewer or smaller images, ' * has_images}or raise AGENT_CONTEXT_TOKENS."
    )


def without_images(message: PromptMessage) -> PromptMessage:
    """For a model that cannot see images, or has no room for them. It is told that they were there."""
    if not (count := len(message.images)):
        return message
    remark = f"[{'An image was' if count == 1 else f'{count} images were'} here, which you cannot see.]\n"
    # A message's own text stays its last piece.
    return replace(message, pieces=(*message.pieces[:-1], remark, *message.pieces[-1:]), images=(), seq=0)


def with_newest_images(prompt: Sequence[PromptMessage], most: int = MAX_PROMPT_IMAGES) -> tuple[PromptMessage, ...]:
    kept = []
    for message in reversed(prompt):
        if len(message.images) <= most:
            kept.append(message)
        elif most > 0:  # One message can hold all the images of a guided turn.
            older = without_images(replace(message, images=message.images[:-most]))
            kept.append(replace(older, images=message.images[-most:]))
        else:
            kept.append(without_images(message))
        most = max(most - len(message.images), 0)
    return tuple(reversed(kept))


def without_tool_roles(prompt: Sequence[PromptMessage]) -> list[PromptMessage]:
    """For a request without tools: each result becomes text in the user message before it, so that roles alternate."""
    calls = {call.id: call for message in prompt for call in message.calls}
    plain: list[PromptMessage] = []
    for message in prompt:
        if message.calls and not message.content.strip():
            continue
        if message.calls:
            message = PromptMessage("assistant", message.pieces)
        if message.role == "tool":
            heading = f"Result of {message.name} {to_json(calls[message.call_id].args)}:\n"
            message = PromptMessage("user", (heading, message.content), images=message.images)
        if plain and plain[-1].role == message.role:
            pieces, images = (*plain[-1].pieces, "\n\n", *message.pieces), plain[-1].images + message.images
            plain[-1] = replace(plain[-1], pieces=pieces, images=images, seq=0)
        else:
            plain.append(message)
    return plain
