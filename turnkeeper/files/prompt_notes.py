"""What a message tells the model of files: those that came with it, and those that the window no longer shows.

It is stored with the message, as `preview`, so the prompt before it never changes. `listed` has a [name, version,
whether it is whole] for each file in the preview, and `files` a [name, version] for each that came with the message.
"""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from turnkeeper.common.file import File
from turnkeeper.common.text import one_line, to_json
from turnkeeper.common.words import keywords
from turnkeeper.files.documents import SMALL_FILE_BYTES, Documents, may_hold_document
from turnkeeper.files.reading import how_to_read, preview
from turnkeeper.storage.entries import Entry, entry_data
from turnkeeper.storage.files import Version

Fit = Callable[[str, float], int]
"""How many characters of a text fit into a share of the prompt."""
SENT_SHARE = 1 / 3
_AT_HAND_SHARE = 1 / 6
_AT_HAND = "This session's files, as they are now. Any other copy of one is out of date."
_MESSAGE_CHARS = 2000


def with_previews(entry: Entry, files: Sequence[File], fit: Fit) -> Entry:
    """The message with the stored files that came with it."""
    for file in files:
        chars = fit(file.text, SENT_SHARE / len(files))
        entry = _noted(entry, preview(file, chars), file.name, file.version, chars >= len(file.text))
    return replace(entry, data=entry.data | entry_data({"files": [[file.name, file.version] for file in files]}))


def with_cut(entry: Entry, name: str, cap: int) -> Entry:
    """A message that is too long to show, and is to be stored as the file `name` too."""
    note = f"\n[The whole of it is kept as a file. To read on, {how_to_read(name)}.]"
    if entry.kind == "user":  # People put their question before a long text, or after it.
        cap, note = cap * 3 // 4, f"\n…{entry.text[-(cap // 4) - 1 :]}{note}"
    files, listed = [*entry.data.get("files", ()), [name, 1]], [*entry.data.get("listed", ()), [name, 1, False]]
    return replace(entry, data=entry.data | {"cap": cap, "read_on": note, "files": files, "listed": listed})


def with_files_at_hand(
    entry: Entry, documents: Documents, window: Sequence[Entry], recalled: Collection[str], fit: Fit
) -> Entry:
    """Of the files that the window lacks, show the latest and those that the message bears on. Name the rest."""
    first = window[0].turn if window else entry.turn
    listed: dict[tuple[str, int], bool] = {}
    for name, version, whole in (each for message in (*window, entry) for each in message.data.get("listed", ())):
        listed[name, version] = whole or listed.get((name, version), False)

    def is_in_view(version: Version) -> bool:
        in_a_message = version.turn >= first and (version.source or version.origin == "edit")
        return bool(in_a_message or listed.get((version.name, version.version)))

    recent, share, heading = documents.recent(), _AT_HAND_SHARE, f"{_AT_HAND}\n"
    small = [version for version in recent if version.size <= SMALL_FILE_BYTES and not version.text]
    for version in (version for version in recent if not is_in_view(version)):
        file = documents.read(version) if version in small else None
        text = file.text if file else ""
        wanted = text and (version is small[0] or version.name in recalled or _bears_on(entry, version.name, text))
        if file and wanted and fit(text, share) >= len(text):
            note, whole, share = preview(file, len(text)), True, share / 2
        elif (version.name, version.version) not in listed:
            start = f" It starts: {one_line(text, 80)}" if text else ""
            note, whole = f"[{to_json(version.name)}: to read it, {how_to_read(version.name)}.{start}]", False
        else:
            continue
        entry, heading = _noted(entry, heading + note, version.name, version.version, whole), ""
    return entry


def needs_reading(window: Sequence[Entry]) -> bool:
    """Whether the prompt tells of a file that it does not show whole."""
    return any(not whole for entry in window for _, _, whole in entry.data.get("listed", ()))


def needs_editing(window: Sequence[Entry]) -> bool:
    return any(entry.data.keys() & {"listed", "files", "recalls_draft"} or may_hold_document(entry) for entry in window)


def _bears_on(entry: Entry, name: str, text: str) -> bool:
    return not set(keywords(entry.text[:_MESSAGE_CHARS])).isdisjoint(keywords(f"{name} {text}"))


def _noted(entry: Entry, note: str, name: str, version: int, whole: bool) -> Entry:
    text = "\n".join(filter(None, (entry.data.get("preview"), note)))
    listed = [*entry.data.get("listed", ()), [name, version, whole]]
    return replace(entry, data=entry.data | {"preview": text, "listed": listed})
