"""A client's message, whichever protocol it came in. No address or path in it is ever opened."""

from collections.abc import Sequence
from dataclasses import dataclass

from turnkeeper.common.images import ImageFile, check_count, from_base64


@dataclass(frozen=True)
class Attachment:
    """An image or a file, as the client sent it."""

    encoded: str
    """Base64, bare or as a `data:` URL."""
    name: str | None = None
    media_type: str = ""


@dataclass(frozen=True)
class ClientMessage:
    role: str
    text: str
    images: tuple[ImageFile, ...] = ()

    @property
    def is_empty(self) -> bool:
        return not (self.text.strip() or self.images)

    def attachment_ids(self) -> tuple[str, ...]:
        return tuple(file.image.id for file in self.images)


def read_message(role: str, text: str, attachments: Sequence[Attachment]) -> ClientMessage:
    """Decoding takes a while, so call this on a thread."""
    check_count(len(attachments))
    images = tuple(from_base64(each.encoded, f"Image {number}") for number, each in enumerate(attachments, 1))
    return ClientMessage(role, text, images)
