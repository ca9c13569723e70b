"""`ctx.files`, and the work of the two tools with which a model reads and edits a session's files."""

from collections.abc import Callable, Iterator, MutableMapping, Sequence
from dataclasses import replace

from turnkeeper.common.file import File, checked_name, own_text
from turnkeeper.errors import InvalidInput
from turnkeeper.files.documents import Document, Documents
from turnkeeper.files.edits import Edit, EditFailed, NoMatch, apply_edits
from turnkeeper.files.incoming import with_any_text, with_new_text
from turnkeeper.files.revision_request import likeliest, without_request
from turnkeeper.storage.entries import Entry
from turnkeeper.storage.files import Change, FileStore

_NAMES_LISTED = 20


class ToolFiles(MutableMapping[str, str | bytes]):
    """A session's files by name: text if they are UTF-8, else bytes. Writes are stored with the call's result."""

    def __init__(
        self,
        store: Callable[[], FileStore] | None = None,
        messages: Callable[[], Sequence[Entry]] = tuple,
        writable: bool = True,
    ) -> None:
        """With no `store` it starts empty, as in a test of a tool."""
        self._store = store
        self._messages = messages
        self._writable = writable
        self.changes: list[Change] = []

    def file(self, name: str, version: int | None = None) -> File:
        """With its version, bytes and text. Raises KeyError if there is none."""
        written = [change.file for change in self.changes if change.name == checked_name(name) and version is None]
        stored = None if written or not self._store else self._store().find(checked_name(name), version)
        if file := written[-1] if written else stored and self._store and self._store().read(stored):
            return file
        raise KeyError(name)

    def __getitem__(self, name: str) -> str | bytes:
        data = self.file(name).data
        return own_text(data) or data or ""

    def __setitem__(self, name: str, content: str | bytes) -> None:
        file = File(name, content.data if isinstance(content, File) else content)
        is_state = file.media_type in ("application/json", "application/octet-stream")
        self._write(Change(file.name, file, "state") if is_state else Change(file.name, with_any_text(file), "tool"))

    def __delitem__(self, name: str) -> None:
        self._write(Change(self.file(name).name, None, "state"))

    def __iter__(self) -> Iterator[str]:
        exists = {version.name: True for version in (self._store().newest() if self._store else ())}
        exists |= {change.name: change.file is not None for change in self.changes}
        return iter(sorted(name for name in exists if exists[name]))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def add(self, file: File) -> str:
        """Keep a file that the tool returned, and give the words that stand for it in the result."""
        self._write(Change(file.name, with_any_text(file), "tool"))
        return f"[The file {file.name}, which the user can download.]"

    def _write(self, change: Change) -> None:
        if not self._writable:
            raise InvalidInput("Only a tool can write to ctx.files, since a file is stored with a call's result.")
        self.changes = [each for each in self.changes if each.name != change.name] + [change]


def named_document(files: ToolFiles, name: str) -> Document:
    """A file that the model may see, or a table or draft of the conversation that is about to become one."""
    documents = _documents(files)
    if (version := documents.store.find(name)) and version.origin != "state":
        return documents.stored(version)
    known = documents.editable(files._messages())
    if document := next((each for each in known if each.name == name), None):
        return document
    names = [each.name for each in documents.store.newest(_NAMES_LISTED) if each.origin != "state"]
    raise EditFailed(f"There is no such file. The files are: {', '.join(names) or 'none'}.")


def edit(files: ToolFiles, name: str, edits: Sequence[Edit]) -> str:
    """Edit the named file, or else the latest one that has what the edits name. Raises EditFailed."""
    documents = _documents(files)
    candidates = [named_document(files, name)] if name else _likeliest_first(documents, files._messages())
    if not edits or not candidates:
        raise EditFailed("There is no table or draft here to edit." if edits else "Give at least one edit.")
    if [each.op for each in edits] == ["undo"]:
        document = next((each for each in candidates if each.version and each.version.undo_to), candidates[0])
        change = _undone(documents, document)
    else:
        document, text = _first_match(candidates, edits)
        edited = with_new_text(document.file, text)
        if text == document.file.text:
            raise EditFailed(f"{document.name} is like that already.")
        change = Change(edited.name, edited, "edit")
        if edited.name != document.name and documents.store.find(edited.name):
            raise EditFailed(f"Its text has been edited before, as {edited.name}. Edit that file.")
        if edited.name != document.name:
            files.changes.append(Change(edited.name, File(edited.name, document.file.text), "edit"))
    if document.version is None:
        files.changes.append(document.as_change())
    files.changes.append(change)
    return f"{change.name} is changed. The user is shown the new version, so do not retype it."


def _documents(files: ToolFiles) -> Documents:
    if files._store is None:
        raise EditFailed("There is no session, and so no file.")
    return Documents(files._store())


def _likeliest_first(documents: Documents, messages: Sequence[Entry]) -> list[Document]:
    """A long request holds the very words that it wants changed, so it comes last unless it seems to be the draft."""
    found = documents.editable(messages)
    message = max((entry for entry in messages if entry.kind == "user"), key=lambda entry: entry.turn, default=None)
    if message is None:
        return found
    first = likeliest(found, message, messages)
    is_draft = first is not None and first.source is message
    return sorted(
        found, key=lambda each: (each.source is message and not is_draft, not each.version and each.origin == "tool")
    )


def _first_match(candidates: Sequence[Document], edits: Sequence[Edit]) -> tuple[Document, str]:
    misses = []
    for document in candidates:
        try:
            text = document.file.text
            is_pasted = document.version is None and document.source is not None and document.source.kind == "user"
            return document, apply_edits(without_request(text, edits) if is_pasted else text, document.name, edits)
        except NoMatch as miss:
            misses.append(f"In {document.name}: {miss}")
    raise EditFailed(" ".join(misses[:3]))


def _undone(documents: Documents, document: Document) -> Change:
    """Undoing twice goes two versions back, because the new version takes over the old one's `undo_to`."""
    earlier = document.version and documents.store.find(document.name, document.version.undo_to)
    if not earlier:
        raise EditFailed(f"{document.name} has no earlier version.")
    return replace(Change(document.name, documents.read(earlier), "edit"), undo_to=earlier.undo_to)
