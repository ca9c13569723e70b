"""Telling the two forms apart."""

from collections.abc import Mapping

from turnkeeper.errors import InvalidInput
from turnkeeper.sessions.export_import import read_export
from turnkeeper.sessions.history_import import read_plain
from turnkeeper.sessions.import_checks import check_limits
from turnkeeper.storage.copies import SessionCopy


def read_session(data: object, now: float) -> tuple[SessionCopy, str | None]:
    """The session, and its own id if it has one. Raises InvalidInput with the place of the first fault."""
    if not isinstance(data, Mapping) or not ("history" in data or "format" in data):
        raise InvalidInput(
            'Cannot load the session: it is neither an export (an object with "format") nor the plain form. '
            'Give {"history": [{"role": "user", "content": "..."}, ...]}.'
        )
    document = dict(data)
    check_limits(document)
    if "history" in document and "journal" not in document:
        return read_plain(document, now), None
    return read_export(document)
