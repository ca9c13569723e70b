"""A client's message, whichever protocol it came in. No address or path in it is ever opened."""

from dataclasses import dataclass

from turnkeeper.common.images import ImageFile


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
