"""Recognising images, within limits, and fitting them to what providers take. Pillow loads with the first one."""

import base64
import hashlib
import io
import os
import struct
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from turnkeeper.common.file import read_path
from turnkeeper.errors import InvalidInput
from turnkeeper.exchange import Image

ImageSource = str | os.PathLike[str] | bytes
MAX_IMAGES = 10
"""In one message or result."""
MAX_IMAGE_BYTES = 20_000_000
MAX_PIXELS = 64_000_000
_FORMATS = ("PNG", "JPEG", "WEBP", "GIF")
# Anthropic's limits are the lowest: 2,000 pixels a side, and 5 MB as base64.
_SENT_SIDE = 2000
_SENT_BYTES = 3_700_000
_METADATA = ("exif", "xmp", "photoshop", "XML:com.adobe.xmp", "Raw profile type exif")
_ORIENTATION = 0x0112
_LEAST_CONTRAST = 48


class NotAnImage(InvalidInput):
    """Bytes of some other kind, as opposed to an image that is damaged or too large."""


@dataclass(frozen=True)
class ImageFile:
    image: Image
    data: bytes = field(repr=False, compare=False)


def read_images(sources: Sequence[ImageSource] | None) -> list[ImageFile]:
    """For the program's own paths and bytes. Text from a client goes to `from_base64`, which opens nothing."""
    if not isinstance(sources, list | tuple | None):
        raise InvalidInput("images is not a list. Write images=[path_or_bytes].")
    check_count(len(sources or ()))
    return [_read(source, f"Image {number}") for number, source in enumerate(sources or (), 1)]


def check_count(count: int) -> None:
    if count > MAX_IMAGES:
        raise InvalidInput(f"The message has {count:,} images, and the limit is {MAX_IMAGES}. Send fewer at a time.")


def from_base64(text: str, name: str = "The image") -> ImageFile:
    """Bare, or as a `data:` URL, whose own claim about the type is ignored."""
    try:
        data = decode_base64(text)
    except ValueError:
        raise InvalidInput(
            f"{name} is not base64. Addresses and paths are never opened: send the image's bytes, as a data: URL."
        ) from None
    return from_bytes(data, name)


def from_bytes(data: bytes, name: str = "The image") -> ImageFile:
    from PIL import Image as Pillow
    from PIL import UnidentifiedImageError

    too_many_pixels = InvalidInput(f"{name} has over {MAX_PIXELS // 10**6} million pixels. Scale it down.")
    try:
        with Pillow.open(io.BytesIO(data), formats=_FORMATS) as picture:
            if len(data) > MAX_IMAGE_BYTES:
                raise InvalidInput(f"{name} is over {MAX_IMAGE_BYTES // 10**6} MB. Scale it down or compress it.")
            width, height = picture.size
            if width * height > MAX_PIXELS:
                raise too_many_pixels
            picture.draft(None, (1, 1))  # A JPEG can be checked at an eighth of its size.
            picture.load()
            # Many cameras write MPO, which is a JPEG with further frames.
            media_type = f"image/{picture.format}".lower().replace("mpo", "jpeg")
    except InvalidInput:
        raise
    except (Pillow.DecompressionBombError, Pillow.DecompressionBombWarning):
        raise too_many_pixels from None
    except UnidentifiedImageError:
        raise NotAnImage(f"{name} is not a PNG, JPEG, WebP or GIF image. Convert it to one of these.") from None
    except (OSError, ValueError, SyntaxError, EOFError):
        raise InvalidInput(f"{name} is damaged or cut short. Save it again.") from None
    return ImageFile(Image(hashlib.sha256(data).hexdigest()[:32], media_type, width, height), data)


def decode_base64(text: str) -> bytes:
    """Bare, or as a `data:` URL. Raises ValueError for anything else."""
    encoded = text.partition(",")[2] if text[:5].lower() == "data:" else text
    return base64.b64decode("".join(encoded.split()), validate=True)


def to_base64(data: bytes) -> str:
    return base64.b64encode(data).decode()


def fitted(file: ImageFile) -> tuple[str, str]:
    """The media type and the base64 to send: the file itself if every provider takes it, else an upright copy."""
    if not (kept := _recently_fitted(file.image.id)):
        kept.append(_fit(file))
    return kept[0]


@lru_cache(maxsize=32)
def _recently_fitted(image_id: str) -> list[tuple[str, str]]:
    """By id, so that the cache does not hold on to the originals."""
    return []


def _fit(file: ImageFile) -> tuple[str, str]:
    from PIL import Image as Pillow
    from PIL import ImageOps

    kind = file.image.media_type
    with Pillow.open(io.BytesIO(file.data), formats=_FORMATS) as picture:
        orientation = _orientation(picture)
        small = max(picture.size) <= _SENT_SIDE and len(file.data) <= _SENT_BYTES
        # A photo's metadata can say where it was taken, which its sender does not see. The copy has none.
        bare = orientation == 1 and picture.info.keys().isdisjoint(_METADATA)
        if small and bare and kind in ("image/png", "image/jpeg") and _is_plain(picture):
            return kind, to_base64(file.data)
        copy = _in_eight_bits(picture).convert("RGBA")
    copy.thumbnail((_SENT_SIDE, _SENT_SIDE))
    copy = Pillow.alpha_composite(Pillow.new("RGBA", copy.size, _background(copy)), copy).convert("RGB")
    copy.getexif()[_ORIENTATION] = orientation
    ImageOps.exif_transpose(copy, in_place=True)
    for form in ("jpeg",) if kind == "image/jpeg" else ("png", "jpeg"):
        copy.save(saved := io.BytesIO(), form, quality=85)
        if saved.tell() <= _SENT_BYTES:
            break
    return f"image/{form}", to_base64(saved.getvalue())


def _is_plain(picture: Any) -> bool:
    """Opaque, in 8-bit grey or RGB. Providers drop transparency and clip deeper values, which can leave a blank."""
    if picture.mode not in ("1", "L", "LA", "P", "RGB", "RGBA"):
        return False
    return not picture.has_transparency_data or picture.convert("RGBA").getchannel("A").getextrema()[0] == 255


def _in_eight_bits(picture: Any) -> Any:
    """16-bit grey is stretched over the range that it uses: scanners and X-rays often fill only 10 or 12 bits."""
    if not picture.mode.startswith("I"):
        return picture
    low, high = (deep := picture.convert("I")).getextrema()
    low, high = (low, high) if low < high else (0, 2**16 - 1)
    grey = deep.point(lambda value: (value - low) * (255 / (high - low)) + 0.5).convert("L")
    grey.info.pop("transparency", None)  # It names a 16-bit value.
    return grey


def _background(picture: Any) -> tuple[int, int, int]:
    """White, black or grey: the first that the fewest visible pixels would vanish against."""
    counts = picture.convert("L").histogram(picture.getchannel("A"))
    negligible = sum(counts) // 100

    def vanishing(shade: int) -> int:
        return int(max(sum(counts[max(shade - _LEAST_CONTRAST, 0) : shade + _LEAST_CONTRAST]), negligible))

    shade = min((255, 0, 128), key=vanishing)
    return shade, shade, shade


def _orientation(picture: Any) -> object:
    try:
        return picture.getexif().get(_ORIENTATION, 1)
    except (SyntaxError, ValueError, struct.error):  # Damaged metadata does not spoil the picture.
        return 1


def _read(source: object, name: str) -> ImageFile:
    if isinstance(source, bytes | bytearray | memoryview):
        return from_bytes(bytes(source), name)
    if not isinstance(source, str | os.PathLike):
        raise InvalidInput(f"{name} is a {type(source).__name__}. Give a file's path, or its bytes.")
    given = os.fspath(source)
    if given.startswith("data:") or "://" in given:
        return from_base64(given, name)
    return from_bytes(read_path(given, MAX_IMAGE_BYTES, "image file"), repr(given))
