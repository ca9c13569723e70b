"""The zip archive that Word and Excel files share."""

import io
import re
from zipfile import ZipFile

from turnkeeper.files.formats.document import Unreadable

_MAX_UNPACKED_MEGABYTES = 100
_STRICT_NAMESPACE = re.compile(rb'"http://purl\.oclc\.org/ooxml/(\w+)/')
_USUAL_NAMESPACE = rb'"http://schemas.openxmlformats.org/\1/2006/'
_OLD_CONTAINER = b"\xd0\xcf\x11\xe0"


def unpack(data: bytes) -> dict[str, bytes]:
    """The archive's parts by name. A file saved as "Strict Open XML" gets the usual namespaces."""
    if data.startswith(_OLD_CONTAINER):
        raise Unreadable("needs a password, or is in Office's old format. Save a copy without one, in the new.")
    with ZipFile(io.BytesIO(data)) as archive:
        if sum(member.file_size for member in archive.infolist()) > _MAX_UNPACKED_MEGABYTES * 2**20:
            raise Unreadable(f"unpacks to more than {_MAX_UNPACKED_MEGABYTES} MB. Split it.")
        return {name: _STRICT_NAMESPACE.sub(_USUAL_NAMESPACE, archive.read(name)) for name in archive.namelist()}


def pack(parts: dict[str, bytes]) -> io.BytesIO:
    with ZipFile(packed := io.BytesIO(), "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return packed


def is_true(value: str | None) -> bool:
    """A boolean, in each of the spellings that Office's XML allows."""
    return value in ("1", "true", "on")
