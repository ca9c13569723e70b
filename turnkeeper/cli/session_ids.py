"""Naming a session by the start of its id."""

import re
from typing import TYPE_CHECKING

from turnkeeper.errors import InvalidInput, SessionNotFound

if TYPE_CHECKING:
    from turnkeeper.sessions import Sessions

_GENERATED = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_SHORTEST = 4
_LISTED = 5


def full_id(sessions: "Sessions", given: str, user_id: str, *, generated_only: bool = False) -> str:
    """The id of the user's session that is named so, else of the one whose id starts so, else `given`.

    A command that changes a session passes `generated_only`: `order-1` must not start, approve or delete `order-12`.
    """
    try:
        return sessions.get(given, user_id=user_id, last=0).id
    except SessionNotFound:
        if generated_only and (len(given) < _SHORTEST or not re.fullmatch("[0-9a-f-]+", given)):
            return given
    ids = [info.id for info in sessions.list(user_id=user_id) if info.id.startswith(given)]
    ids = [each for each in ids if not generated_only or _GENERATED.fullmatch(each)]
    if len(ids) > 1:
        some = ", ".join(ids[:_LISTED]) + ", …" * (len(ids) > _LISTED)
        raise InvalidInput(f'{len(ids)} sessions start with "{given}": {some}. Give more of the id.')
    return ids[0] if ids else given
