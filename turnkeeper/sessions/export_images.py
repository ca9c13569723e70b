"""The images of an export: each once, as base64 under its id."""

from collections.abc import Mapping

from turnkeeper.common.images import ImageFile, from_base64
from turnkeeper.errors import InvalidInput
from turnkeeper.sessions.import_checks import fault
from turnkeeper.storage.copies import SessionCopy, images_of


def read_export_images(encoded: Mapping[str, str], copy: SessionCopy) -> list[ImageFile]:
    """Those that the session refers to. Ids come from the bytes, so a file cannot name another session's image."""
    files = []
    for image in images_of(copy):
        place = ("images", image.id)
        if image.id not in encoded:
            raise fault(place, "a message refers to this image, which is missing")
        try:
            files.append(from_base64(encoded[image.id], "this"))
        except InvalidInput as error:
            raise fault(place, str(error).partition(". ")[0]) from None
        if files[-1].image != image:
            raise fault(place, "this is not the image that a message describes under this id")
    return files
