"""What a request holds, and what fits: the prompt, its images, and the room that is left."""

from collections.abc import Sequence
from dataclasses import replace

from turnkeeper.calls.selection import LOADER
from turnkeeper.errors import ImagesRefused, InvalidInput
from turnkeeper.exchange import PromptMessage, Request
from turnkeeper.memory.prompt import MAX_PROMPT_IMAGES, fit_prompt, system_message, too_long, with_newest_images
from turnkeeper.memory.rendering import Renderer
from turnkeeper.memory.tokens import LOW_RATE, count_tokens, image_tokens, known_rate, message_tokens
from turnkeeper.models.base import Model
from turnkeeper.nodes.shared.replacing import window_as_replayed
from turnkeeper.nodes.shared.run import Run
from turnkeeper.storage.entries import Entry
from turnkeeper.storage.images import load_images

_STAMP_TOKENS = 40
_FILE_TOOL_TOKENS = 800
_LEAST_ROOM_FOR_A_CUT = 600


def note_offered(run: Run) -> None:
    if LOADER in run.offered.tools:
        names = [name for name in run.offered.tools if name != LOADER]
        run.note(
            f"Offering {len(names)} of {len(run.toolset.tools) - 1} tools, to fit the context: {', '.join(names)}."
        )


def renderer(run: Run, model: Model | None = None) -> Renderer:
    return run.cache.renderer(run.journal, (model or run.model).name, run.window)


def build_prompt(run: Run, budget: int, ending: str = "", model: Model | None = None) -> tuple[PromptMessage, ...]:
    """The usual prompt within `budget` tokens. `ending` is a last word to the model, kept out of the history."""
    last = [PromptMessage("user", (ending,))] if ending else []
    room = budget - message_tokens(last)
    return (*fit_prompt(run.instructions, run.summary, window_as_replayed(run), renderer(run, model), room), *last)


def prompt_room(run: Run) -> int:
    """Tokens for the system prompt, the summary and the window."""
    return run.traits.prompt_tokens - run.offered.tokens


def spare_tokens(run: Run, message: Entry, history: Sequence[Entry]) -> int:
    """What a prompt with only this message would have left. Below zero, the message cannot fit, even if it is cut."""
    room, needed = _room_and_need(run, message, history)
    return room - needed if room < _FILE_TOOL_TOKENS + _LEAST_ROOM_FOR_A_CUT else max(room - needed, 0)


def room_beside(run: Run, message: Entry, history: Sequence[Entry]) -> tuple[int, bool]:
    """The tokens that files may share, and whether the message is so long that it has to become one of them."""
    room, needed = _room_and_need(run, message, history)
    room -= _FILE_TOOL_TOKENS
    return (room, True) if needed > room >= _LEAST_ROOM_FOR_A_CUT else (max(room - needed, 0), False)


def _room_and_need(run: Run, message: Entry, history: Sequence[Entry]) -> tuple[int, int]:
    rate = known_rate(history, run.model.name) or LOW_RATE
    taken = message_tokens(system_message(run.instructions, ""), rate) + image_tokens(message.images) + _STAMP_TOKENS
    return prompt_room(run) - taken, count_tokens(message.text, rate)


def check_fits(run: Run, message: Entry, history: Sequence[Entry]) -> None:
    if (spare := spare_tokens(run, message, history)) < 0:
        raise too_long(prompt_room(run) - spare, prompt_room(run), bool(message.images))


_FIX = "Choose a model with vision, or send the message without images."


def check_vision(run: Run) -> None:
    """Before a message with images is stored."""
    if not run.traits.takes_images:
        raise InvalidInput(f"{run.model.name} cannot see images. {_FIX}")


def with_image_data(run: Run, model: Model, request: Request, sees: bool) -> Request:
    if not request.images:
        return request
    if not sees and asks_about_an_image(run, model):
        raise ImagesRefused(f"{model.name} cannot see images. {_FIX}")
    request = replace(request, messages=with_newest_images(request.messages, MAX_PROMPT_IMAGES if sees else 0))
    files = load_images(run.journal.db, run.journal.session.n, request.images)
    return replace(request, image_data={file.image.id: file.data for file in files})


def asks_about_an_image(run: Run, model: Model) -> bool:
    """Whether this model is the first to read a message with images, so that a reply without them would be a guess."""
    return model is run.model and run.window[-1].kind == "user" and bool(run.window[-1].images)
