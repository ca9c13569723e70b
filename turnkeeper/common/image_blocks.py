"""Images among a message's content blocks, in the forms of LangChain, OpenAI, Anthropic and MCP."""

from collections.abc import Mapping, Sequence
from typing import Any

from turnkeeper.common.images import ImageFile, from_base64, to_base64
from turnkeeper.errors import InvalidInput

_TYPES = ("image", "image_url", "input_image")


def is_image_block(block: object) -> bool:
    return isinstance(block, Mapping) and isinstance(kind := block.get("type"), str) and kind in _TYPES


def inline_data(block: Any) -> str | None:
    """The base64 or `data:` URL in an image block. None for an address, and for anything but an image block."""
    if not is_image_block(block):
        return None
    inner = block.get("image_url") or block.get("source") or block
    inner = inner if isinstance(inner, Mapping) else {"url": inner}
    typed = inner.keys() & {"mime_type", "mimeType", "media_type"}
    if isinstance(data := inner.get("base64", inner.get("data") if typed else None), str):
        return data
    return url if isinstance(url := inner.get("url"), str) and url[:5].lower() == "data:" else None


def read_block(block: object, name: str = "The image") -> ImageFile:
    if (data := inline_data(block)) is None:
        raise InvalidInput(f"{name} holds no data. Addresses and paths are never opened: send it as a data: URL.")
    return from_base64(data, name)


def to_content(text: str, files: Sequence[ImageFile]) -> str | list[str | dict[str, Any]]:
    """A LangChain message's content."""
    images = [{"type": "image", "base64": to_base64(file.data), "mime_type": file.image.media_type} for file in files]
    return [{"type": "text", "text": text}, *images] if images else text
