"""Taking the images out of what a tool returned: bytes, Pillow images and content blocks."""

import io
import sys
from collections.abc import Callable
from typing import Any

from turnkeeper.common.image_blocks import inline_data, read_block
from turnkeeper.common.images import MAX_IMAGES, ImageFile, NotAnImage, from_bytes
from turnkeeper.errors import InvalidInput


class ResultImages:
    def __init__(self) -> None:
        self.files: list[ImageFile] = []

    def take(self, value: Any) -> str | None:
        """The text that stands for `value` in the result, if it is an image or a list of blocks with one."""
        if isinstance(value, bytes | bytearray | memoryview):
            return self._add(lambda: from_bytes(bytes(value), "It"), may_be_other=True)
        if (pillow := sys.modules.get("PIL.Image")) and isinstance(value, getattr(pillow, "Image", ())):
            return self._add(lambda: from_bytes(_as_png(value), "It"))
        if inline_data(value) is not None:
            return self._add(lambda: read_block(value, "It"))
        if isinstance(value, list) and all(map(_is_block, value)) and any(map(inline_data, value)):
            return "\n".join(each if isinstance(each, str) else self.take(each) or each["text"] for each in value)
        return None

    def _add(self, read: Callable[[], ImageFile], may_be_other: bool = False) -> str | None:
        """The tool has run, so a bad image is a remark and no error."""
        try:
            file = read()
        except InvalidInput as error:
            return None if may_be_other and isinstance(error, NotAnImage) else f"[An image was left out. {error}]"
        if len(self.files) == MAX_IMAGES:
            return f"[An image was left out. A result may hold {MAX_IMAGES}.]"
        self.files.append(file)
        return label(len(self.files))


def label(number: int) -> str:
    return f"[Image {number}]"


def _is_block(value: Any) -> bool:
    is_text = isinstance(value, dict) and value.get("type") == "text" and isinstance(value.get("text"), str)
    return isinstance(value, str) or is_text or inline_data(value) is not None


def _as_png(picture: Any) -> bytes:
    picture.convert("RGBA" if picture.has_transparency_data else "RGB").save(saved := io.BytesIO(), "png")
    return saved.getvalue()
