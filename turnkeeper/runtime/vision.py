"""Which images a model is sent. One without vision refuses a new image, and is told of the earlier ones in words."""

from dataclasses import replace

from turnkeeper.errors import ImagesRefused, InvalidInput
from turnkeeper.exchange import Request
from turnkeeper.memory.prompt import MAX_PROMPT_IMAGES, with_newest_images
from turnkeeper.models.base import Model
from turnkeeper.runtime.run import Run
from turnkeeper.storage.images import load_images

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
