"""The zip archive that Word and Excel files share."""

import io
from zipfile import ZipFile

from turnkeeper.files.formats.document import Unreadable

_MAX_UNPACKED_MEGABYTES = 100
_OLD_CONTAINER = b"\xd0\xcf\x11\xe0"


def open_archive(data: bytes) -> ZipFile:
    if data.startswith(_OLD_CONTAINER):
        raise Unreadable("needs a password, or is in Office's old format. Save a copy without one, in the new.")
    archive = ZipFile(io.BytesIO(data))
    if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_MEGABYTES * 2**20:
        raise Unreadable(f"unpacks to more than {_MAX_UNPACKED_MEGABYTES} MB. Split it.")
    return archive


def is_true(value: str | None) -> bool:
    """A boolean, in each of the spellings that Office's XML allows."""
    return value in ("1", "true", "on")
