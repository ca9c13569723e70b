"""Leaving images out of a prompt, for a model that cannot see them or has no room. It is told of each."""

from collections.abc import Sequence
from dataclasses import replace

from turnkeeper.exchange import PromptMessage

MAX_PROMPT_IMAGES = 20


def without_images(message: PromptMessage) -> PromptMessage:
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
