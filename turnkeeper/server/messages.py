"""A client's message, whichever protocol it came in. No address or path in it is ever opened."""

from collections.abc import Sequence
from dataclasses import dataclass

from turnkeeper.common.file import File, suffix_for
from turnkeeper.common.images import ImageFile, check_count, from_base64
from turnkeeper.files.incoming import from_block

_IMAGE_TYPES = ("image/*", "image/png", "image/jpeg", "image/webp", "image/gif")
_UNNAMED = "attachment"


@dataclass(frozen=True)
class Attachment:
    """An image or a file, as the client sent it."""

    encoded: str
    """Base64, bare or as a `data:` URL."""
    name: str | None = None
    media_type: str = ""
    """Left out: that of the `data:` URL."""

    @classmethod
    def image(cls, encoded: str) -> "Attachment":
        return cls(encoded, media_type="image/*")

    @property
    def claimed_type(self) -> str:
        header = self.encoded[5:200].partition(",")[0] if self.encoded[:5].lower() == "data:" else ""
        return (self.media_type or header).partition(";")[0].strip().lower()


@dataclass(frozen=True)
class ClientMessage:
    role: str
    text: str
    images: tuple[ImageFile, ...] = ()
    files: tuple[File, ...] = ()

    @property
    def is_empty(self) -> bool:
        return not (self.text.strip() or self.images or self.files)


def read_message(role: str, text: str, attachments: Sequence[Attachment]) -> ClientMessage:
    """Decoding takes a while, so call this on a thread."""
    images = [each for each in attachments if each.claimed_type in _IMAGE_TYPES]
    files = [each for each in attachments if each.claimed_type not in _IMAGE_TYPES]
    check_count(len(images))
    return ClientMessage(
        role,
        text,
        tuple(from_base64(each.encoded, f"Image {number}") for number, each in enumerate(images, 1)),
        tuple(_file(each, number) for number, each in enumerate(files, 1)),
    )


def _file(attachment: Attachment, number: int) -> File:
    """A file's format is told by its name, so one without a name gets the suffix of its type."""
    name = attachment.name or f"{_UNNAMED}-{number}{suffix_for(attachment.claimed_type)}"
    return from_block({"filename": name, "base64": attachment.encoded})
