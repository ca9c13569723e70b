"""The export: a whole session as JSON values, and reading one back. What is read can be shown, traced and continued."""

import base64
import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, cast, get_args

from turnkeeper.common.images import ImageFile, from_base64, to_base64
from turnkeeper.common.text import one_line
from turnkeeper.errors import InvalidInput
from turnkeeper.exchange import Role, ToolCall
from turnkeeper.sessions import shapes
from turnkeeper.sessions.shapes import Arguments, Place, fault, shaped
from turnkeeper.sessions.views import moment
from turnkeeper.storage.cards import Card, Waiting
from turnkeeper.storage.catalog import checked_metadata
from turnkeeper.storage.children import delegation_key
from turnkeeper.storage.copies import SessionCopy, history, images_of
from turnkeeper.storage.entries import MESSAGE_KINDS, Data, Entry, drop_empty, result_key, unanswered
from turnkeeper.storage.files import FileCopies, Version, content_id, read_copies
from turnkeeper.storage.ledger import Outcome, Progress

FORMAT = "turnkeeper.session"
VERSION = 3
"""2 adds edits, images and the sessions of sub-agents, and 3 files, metadata, events and replaced turns.

A session is written in the lowest that holds it.
"""
_EDIT_MARKS = {"original", "removed", "order"}
_REMARK = "recalled_note"
"""In an entry's data, for whoever reads the file. Loading drops it."""
_NOT_INCLUDED = "Text recalled from other sessions is not included in this export, only references to it."
MAX_FILE_BYTES_IN_ALL = 8 * 10**9
_STRAY_RESULT = "this result answers no call of the assistant message before it"


def to_export(copy: SessionCopy, session_id: str) -> dict[str, Any]:
    edited = any(entry.data.keys() & _EDIT_MARKS for entry in copy.entries if entry.kind in MESSAGE_KINDS)
    children = {call_id: to_export(child, session_id) for call_id, child in copy.children.items()}
    images = {file.image.id: to_base64(file.data) for file in copy.images}
    files = [dict(vars(version)) for version in copy.files.versions]
    contents = {name: to_base64(packed) for name, packed in copy.files.contents.items()}
    metadata = json.loads(copy.metadata)
    newer = any(len(e.data.get("usage", ())) > 3 or e.replaced or e.interrupted for e in copy.entries) or metadata
    events = [{"key": event.key, "text": event.text, "at": moment(event.at).isoformat()} for event in copy.events]
    from_inbox = events or any(entry.data.keys() & {"event", "joined"} for entry in copy.entries)
    return {
        "format": FORMAT,
        "version": VERSION if newer or from_inbox or copy.files.versions else 2 if edited or images or children else 1,
        "id": session_id,
        "title": copy.title,
        "createdAt": moment(copy.created_at).isoformat(),
        "pending": list(_write_pending(copy)),
        "ledger": {call_id: _write_progress(progress) for call_id, progress in sorted(copy.ledger.items())},
        "journal": [_write_entry(entry) for entry in copy.entries],
    } | drop_empty(
        {
            "metadata": metadata,
            "children": children,
            "images": images,
            "files": files,
            "contents": contents,
            "events": events,
        }
    )


def _write_progress(progress: Progress) -> dict[str, Any]:
    counts = {name: getattr(progress, name) for name in ("attempts", "asked", "granted", "paused")}
    return counts | {"outcome": progress.outcome and progress.outcome.to_dict()}


def _write_pending(copy: SessionCopy) -> Iterator[dict[str, Any]]:
    """The calls as the journal has them. What they will run with, and who decides, is for the loading agent to say."""
    for _, call in unanswered(history(copy.entries)):
        if card := copy.ledger.get(call.id, Progress()).card:
            shown = Waiting(card, "", call.id, call.id, call.name).pending
            yield asdict(call) | {
                name: getattr(shown, name) for name in ("reason", "description", "attempts", "question")
            }


def _write_entry(entry: Entry) -> dict[str, Any]:
    place = {"seq": entry.seq, "turn": entry.turn, "kind": entry.kind, "at": moment(entry.at).isoformat()}
    from_elsewhere = any(session_id for session_id, *_ in entry.data.get("recalled", ()))
    data = entry.data | {_REMARK: _NOT_INCLUDED} if from_elsewhere else entry.data
    return place | drop_empty({"key": entry.key, "text": entry.text, "data": data, "replaced": entry.replaced})


def read_export(data: dict[str, Any]) -> tuple[SessionCopy, str]:
    if data.get("format") != FORMAT:
        raise fault(("format",), f'this should be "{FORMAT}"')
    if (version := shaped(int, data.get("version"), ("version",))) > VERSION:
        raise InvalidInput(
            f"The export has format version {version}, and this Turnkeeper reads up to {VERSION}. Upgrade Turnkeeper."
        )
    export = shaped(shapes.ExportShape, data)
    entries = [_read_entry(raw, ("journal", index)) for index, raw in enumerate(export.journal)]
    _check_order(entries)
    _check_call_ids(entries)
    open_calls = _open_calls(entries)
    _check_summaries(entries)
    parts = _RequestParts({entry.seq: entry for entry in entries})
    entries = [
        parts.with_request_checked(entry, ("journal", index, "data", "request")) if entry.kind == "model" else entry
        for index, entry in enumerate(entries)
    ]
    for index, call in enumerate(export.pending):
        # The user decides on what `pending` shows, and the journal's call is what runs.
        if open_calls.pop(result_key(call.id), None) != ToolCall(call.id, call.name, call.args):
            raise fault(("pending", index), "the journal has no open call with this id, name and arguments")
    ledger = {
        call_id: Progress(**row | {"outcome": row["outcome"] and Outcome.from_dict(row["outcome"])})
        for call_id, row in data["ledger"].items()
    }
    for call in export.pending:
        card = Card(call.name, call.args, call.reason, call.attempts, call.question)
        ledger[call.id] = replace(ledger.get(call.id, Progress()), card=card)
    try:
        metadata = checked_metadata(export.metadata)
    except InvalidInput as error:
        raise fault(("metadata",), str(error).partition(". ")[0]) from None
    children = {call_id: _read_child(call_id, child) for call_id, child in export.children.items()}
    copy = SessionCopy(export.title, export.created_at.timestamp(), entries, ledger, children, metadata=metadata)
    copy = replace(copy, events=[Entry("user", 0, e.text, key=e.key, at=e.at.timestamp()) for e in export.events])
    return replace(copy, images=_read_images(export.images, copy), files=_read_files(export, entries)), export.id


def _read_files(export: shapes.ExportShape, entries: Sequence[Entry]) -> FileCopies:
    """Every version is read once, so that none can turn out to be damaged later."""
    versions = [Version(**vars(each)) for each in export.files]
    if sum(version.size for version in versions) > MAX_FILE_BYTES_IN_ALL:
        raise fault(("files",), f"its versions hold over {MAX_FILE_BYTES_IN_ALL // 10**9} GB")
    if len({(version.name, version.version) for version in versions}) < len(versions):
        raise fault(("files",), "a version of a file is listed twice")
    try:
        ids = {each for version in versions for each in (version.content, version.text) if each}
        copies = FileCopies(versions, {each: base64.b64decode(export.contents[each], validate=True) for each in ids})
        read = read_copies(copies, [entry for entry in entries if entry.kind in MESSAGE_KINDS])
        named_by_digest = all(content_id(packed) == name for name, packed in copies.contents.items())
        if named_by_digest and all(file is None or len(file.data) == version.size for version, file in read):
            return copies
    except (ValueError, KeyError, InvalidInput):
        pass
    raise fault(("files",), "the content of a version is missing or damaged")


def _read_child(call_id: str, data: dict[str, Any]) -> SessionCopy:
    try:
        return read_export(data | {"files": []})[0]  # A sub-agent works on the files of the user's session.
    except InvalidInput as error:
        raise InvalidInput(f"{error} (That place is inside children.{one_line(call_id, 40)}.)") from None


def _read_entry(raw: object, place: Place) -> Entry:
    entry = shaped(shapes.EntryShape, raw, place)
    shaped(shapes.DATA_SHAPES.get(entry.kind, shapes.Data), entry.data, (*place, "data"))
    if entry.kind in MESSAGE_KINDS:
        if entry.key is None:
            raise fault((*place, "key"), "every message needs a key")
        shaped(dict[str, Arguments], {"data": entry.data}, place)
    # Under such a key, an entry would pass for the result of a later call, which then would not run.
    if entry.kind != "tool" and (entry.key or "").startswith(result_key("")):
        raise fault((*place, "key"), "only a call's result may have such a key")
    # Keys are unique, so a trace shows each child once, however often a file names it.
    if entry.kind == "note" and "delegated" in entry.data and entry.key != delegation_key(entry.data["delegated"]):
        raise fault((*place, "key"), "this is not the key of the call that was delegated")
    data = {name: value for name, value in entry.data.items() if name != _REMARK}
    at = entry.at.timestamp()
    return Entry(entry.kind, entry.turn, entry.text, cast(Data, data), entry.key, entry.seq, at, entry.replaced)


def _check_order(entries: Sequence[Entry]) -> None:
    seq = turns = 0
    keys: set[str | None] = set()
    first_replaced = {entry.seq: entry.data.get("replaces", entry.seq) for entry in entries if entry.kind == "note"}
    for index, entry in enumerate(entries):
        if entry.seq <= seq:
            raise fault(("journal", index, "seq"), f"this should be above {seq}, the one before it")
        if entry.key is not None and entry.key in keys:
            raise fault(("journal", index, "key"), "an earlier entry has the same key")
        if entry.replaced:
            if not first_replaced.get(entry.replaced, entry.replaced) <= entry.seq < entry.replaced:
                raise fault(("journal", index, "replaced"), "this is not the seq of a note that replaces this entry")
        elif entry.kind == "user" and not entry.data.keys() & {"order", "joined"}:
            turns += 1
            if entry.turn != turns:
                raise fault(("journal", index, "turn"), f"this user message opens turn {turns}, not {entry.turn}")
        # What an earlier try leaves behind comes before the message that opens the turn anew.
        elif entry.turn > turns + (entry.kind in ("text", "summary") or "replaces" in entry.data):
            raise fault(("journal", index, "turn"), f"no user message has opened turn {entry.turn}")
        seq = entry.seq
        keys.add(entry.key)


def _check_call_ids(entries: Sequence[Entry]) -> None:
    """Removed messages count too, since the trace still shows them."""
    made: dict[str, int] = {}
    for index, entry in enumerate(entries):
        for number, call in enumerate(entry.calls if entry.kind == "assistant" else ()):
            if call.id in made:
                raise fault(("journal", index, "data", "calls", number, "id"), "this id is already in use")
            made[call.id] = entry.replaced
    for index, entry in enumerate(entries):
        if entry.kind == "tool" and (
            made.get(entry.call_id) != entry.replaced or entry.key != result_key(entry.call_id)
        ):
            raise fault(("journal", index), _STRAY_RESULT)


def _open_calls(entries: Sequence[Entry]) -> dict[str | None, ToolCall]:
    """The last round's calls that have no result, by their result's key. Any other call has its result next."""
    index_of = {entry.seq: index for index, entry in enumerate(entries)}
    waiting: dict[str | None, ToolCall] = {}
    calling_message = 0
    for entry in history(entries):
        if entry.kind == "tool":
            if waiting.pop(entry.key, None) is None:
                raise fault(("journal", index_of[entry.seq]), _STRAY_RESULT)
        elif waiting:
            raise fault(("journal", calling_message, "data", "calls"), "a call has no result before the next message")
        else:
            calling_message, waiting = index_of[entry.seq], {result_key(call.id): call for call in entry.calls}
    return waiting


def _check_summaries(entries: Sequence[Entry]) -> None:
    """A turn that is still open must stay in the window."""
    last = next(reversed(history(entries)), Entry("assistant", 0))
    for index, entry in enumerate(entries):
        closed = entry.turn if last.is_answer else min(entry.turn, last.turn - 1)
        if entry.kind == "summary" and not entry.replaced and entry.data["through"] > closed:
            raise fault(("journal", index, "data", "through"), "the summary covers a turn that had not ended")


class _RequestParts:
    """The entries that a recorded request refers to, as `memory.rendering` packs them."""

    def __init__(self, entries: Mapping[int, Entry]) -> None:
        self._entries = entries
        self._parsed: set[tuple[int, str]] = set()

    def with_request_checked(self, entry: Entry, place: Place) -> Entry:
        request = entry.data["request"]
        for name, shape in (("tools", list[shapes.ToolShape]), ("schema", dict[str, Any])):
            if name in request and (request[name], name) not in self._parsed:
                text = self._at(request[name], (*place, name)).text
                try:
                    shaped(shape, json.loads(text))
                except (ValueError, RecursionError):
                    raise fault((*place, name), f"the entry with seq {request[name]} holds no valid {name}") from None
                self._parsed.add((request[name], name))
        messages, seq = [], 0
        for index, item in enumerate(request["messages"]):
            here = (*place, "messages", index)
            if type(item) is int:
                seq += item
                if self._at(seq, here).kind not in MESSAGE_KINDS:
                    raise fault(here, f"the entry with seq {seq} is not a message")
            messages.append(item if type(item) is int else self._inline(item, here))
        return replace(entry, data=entry.data | {"request": request | {"messages": messages}})

    def _inline(self, item: object, place: Place) -> dict[str, Any]:
        rest = dict(shaped(dict[str, Any], item, place))
        role = next((role for role in get_args(Role) if role in rest), None)
        if role is None:
            raise fault(place, "this message has no role")
        pieces = shaped(list[Any], rest.pop(role), (*place, role))
        shaped(shapes.InlineShape, rest, place)
        for index, piece in enumerate(pieces):
            if type(piece) is int:
                self._at(piece, (*place, role, index))
            elif not isinstance(piece, str):
                shaped(list[shapes.QuoteShape], [piece], (*place, role))
        # The role is read as the first name, and a JSON tool may have sorted the names.
        return {role: pieces} | rest

    def _at(self, seq: int, place: Place) -> Entry:
        if seq not in self._entries:
            raise fault(place, f"this refers to the entry with seq {seq}, which is missing")
        return self._entries[seq]


def _read_images(encoded: Mapping[str, str], copy: SessionCopy) -> list[ImageFile]:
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
