"""The export: a whole session as JSON values."""

from collections.abc import Iterator
from dataclasses import asdict
from typing import Any

from turnkeeper.common.images import to_base64
from turnkeeper.sessions.views import moment
from turnkeeper.storage.cards import Waiting
from turnkeeper.storage.copies import SessionCopy, history
from turnkeeper.storage.entries import MESSAGE_KINDS, Entry, drop_empty, unanswered
from turnkeeper.storage.ledger import Progress

FORMAT = "turnkeeper.session"
VERSION = 3
"""2 adds edits, images and the sessions of sub-agents, and 3 files. Each is written in the lowest that holds it."""
_EDIT_MARKS = {"original", "removed", "order"}
REMARK = "recalled_note"
"""In an entry's data, for whoever reads the file. Loading drops it."""
_NOT_INCLUDED = "Text recalled from other sessions is not included in this export, only references to it."


def to_export(copy: SessionCopy, session_id: str) -> dict[str, Any]:
    edited = any(entry.data.keys() & _EDIT_MARKS for entry in copy.entries if entry.kind in MESSAGE_KINDS)
    children = {call_id: to_export(child, session_id) for call_id, child in copy.children.items()}
    images = {file.image.id: to_base64(file.data) for file in copy.images}
    files = [dict(vars(version)) for version in copy.files.versions]
    contents = {name: to_base64(packed) for name, packed in copy.files.contents.items()}
    return {
        "format": FORMAT,
        "version": VERSION if copy.files.versions else 2 if edited or images or children else 1,
        "id": session_id,
        "title": copy.title,
        "createdAt": moment(copy.created_at).isoformat(),
        "pending": list(_pending(copy)),
        "ledger": {call_id: _progress(progress) for call_id, progress in sorted(copy.ledger.items())},
        "journal": [_entry(entry) for entry in copy.entries],
    } | drop_empty({"children": children, "images": images, "files": files, "contents": contents})


def _progress(progress: Progress) -> dict[str, Any]:
    counts = {name: getattr(progress, name) for name in ("attempts", "asked", "granted", "paused")}
    return counts | {"outcome": progress.outcome and progress.outcome.to_dict()}


def _pending(copy: SessionCopy) -> Iterator[dict[str, Any]]:
    """The calls as the journal has them. What they will run with, and who decides, is for the loading agent to say."""
    for _, call in unanswered(history(copy.entries)):
        if card := copy.ledger.get(call.id, Progress()).card:
            shown = Waiting(card, "", call.id, call.id, call.name).pending
            yield asdict(call) | {
                name: getattr(shown, name) for name in ("reason", "description", "attempts", "question")
            }


def _entry(entry: Entry) -> dict[str, Any]:
    place = {"seq": entry.seq, "turn": entry.turn, "kind": entry.kind, "at": moment(entry.at).isoformat()}
    from_elsewhere = any(session_id for session_id, *_ in entry.data.get("recalled", ()))
    data = entry.data | {REMARK: _NOT_INCLUDED} if from_elsewhere else entry.data
    return place | drop_empty({"key": entry.key, "text": entry.text, "data": data})
