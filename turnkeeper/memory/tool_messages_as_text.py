"""A prompt with no tool roles, for models whose chat template has no place for them."""

from collections.abc import Sequence
from dataclasses import replace

from turnkeeper.common.text import to_json
from turnkeeper.exchange import PromptMessage


def without_tool_roles(prompt: Sequence[PromptMessage]) -> list[PromptMessage]:
    """Each result becomes text in the user's message before it, so that the roles alternate."""
    calls = {call.id: call for message in prompt for call in message.calls}
    plain: list[PromptMessage] = []
    for message in prompt:
        if message.calls:
            continue
        if message.role == "tool":
            heading = f"Result of {message.name} {to_json(calls[message.call_id].args)}:\n"
            message = PromptMessage("user", (heading, message.content), images=message.images)
        if plain and plain[-1].role == message.role:
            pieces, images = (*plain[-1].pieces, "\n\n", *message.pieces), plain[-1].images + message.images
            plain[-1] = replace(plain[-1], pieces=pieces, images=images, seq=0)
        else:
            plain.append(message)
    return plain
