"""The tables and drafts of a conversation, and which of them are versions of one file.

A table becomes a file as soon as it is said. Nearly any reply could be a draft, so a draft becomes one only when it is
edited or written out again.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import count, islice

from turnkeeper.common.file import File
from turnkeeper.common.words import words
from turnkeeper.files.reading import READ_TOOL
from turnkeeper.files.tables import Delimited, Table, parse, tables_of
from turnkeeper.storage.entries import Entry
from turnkeeper.storage.files import Change, FileStore, Origin, Version

EDIT_TOOL = "edit_session_file"
RECENT_FILES = 8
"""How many a message is compared with, or can mean without naming one."""
SMALL_FILE_BYTES = 32_000
_RECENT_MESSAGES = 4
_DRAFT_LINES = 3
_DRAFT_BYTES = 200
_SAME_WORK = 0.7
_OWN_NAME = re.compile(r"(table|draft)-[\d-]+\.(md|tsv)")
_INTRODUCED = re.compile(r"[^:：]{1,200}(: |：)")
_ORIGINS: dict[str, Origin] = {"user": "message", "assistant": "reply", "tool": "tool"}


@dataclass(frozen=True)
class Document:
    """Something that can be edited: a file, or a text that is still only part of a message."""

    name: str
    turn: int
    origin: Origin
    load: Callable[[], File]
    version: Version | None = None
    source: Entry | None = None

    @cached_property
    def file(self) -> File:
        return self.load()

    def as_change(self) -> Change:
        return Change(self.name, self.file, self.origin, self.source)


def may_hold_document(entry: Entry) -> bool:
    """Quick enough to ask of every message in the window."""
    if entry.interrupted:  # Half a table must not become a version of the whole.
        return False
    if entry.kind == "tool" and (entry.data["status"] != "ok" or entry.data["name"] in (READ_TOOL, EDIT_TOOL)):
        return False
    if "read_on" in entry.data or (entry.kind != "user" and "files" in entry.data):  # It is a file, or shows one.
        return False
    # A user's single paragraph is taken for a draft only if some words introduce it.
    is_set_off = entry.kind != "user" or "\n" in entry.text or _INTRODUCED.match(entry.text) is not None
    return is_set_off and is_long_enough(entry.text)


def is_long_enough(text: str) -> bool:
    """To be a draft or hold a table. JSON is neither, and a very long text is a file of its own."""
    if len(text) > SMALL_FILE_BYTES or text.lstrip().startswith(("{", "[")):
        return False
    return len(text.encode("utf-8", "replace")) >= _DRAFT_BYTES or sum(map(bool, text.splitlines())) >= _DRAFT_LINES


def similarity(one: str, other: str) -> float:
    """The share of their words that both have."""
    first, second = set(words(one)), set(words(other))
    return len(first & second) / (len(first | second) or 1)


class Documents:
    """Make one for each step: it reads each version once."""

    def __init__(self, store: FileStore) -> None:
        self.store = store
        self._read: dict[Version, File] = {}

    def read(self, version: Version) -> File:
        if version not in self._read:
            self._read[version] = self.store.read(version)
        return self._read[version]

    def recent(self) -> list[Version]:
        return [version for version in self.store.newest(RECENT_FILES) if version.origin != "state"]

    def stored(self, version: Version) -> Document:
        return Document(version.name, version.turn, version.origin, partial(self.read, version), version)

    def editable(self, messages: Sequence[Entry]) -> list[Document]:
        """What a request for a change may mean, the latest first."""
        found = [self.stored(version) for version in self.recent()]
        for entry in islice(filter(may_hold_document, reversed(messages)), _RECENT_MESSAGES):
            for text, table in _parts(entry):
                if self.file_of(text, entry.turn) is None:
                    found.append(self._unstored(entry, text, table, [each.name for each in found]))
        return sorted(found, key=lambda document: -document.turn)

    def file_of(self, text: str, turn: int) -> Version | None:
        """The current version of the file that this text showed when it was said in that turn, if it showed one."""
        for current in self.recent():
            then = current if current.turn <= turn else self.store.find(current.name, through_turn=turn)
            if then and then.size <= SMALL_FILE_BYTES and _is_same_work(self.read(then).text, text):
                return current
        return None

    def file_shown_by(self, message: Entry) -> Version | None:
        """The current version of a file of which the message shows some version."""
        if message.kind == "tool" and message.data["name"] == EDIT_TOOL:
            edited = (each for each in self.store.of_turn(message.turn) if each.message == message.key)
            return next((self.store.find(each.name) for each in edited), None)
        if message.is_answer and "files" in message.data:
            return self.store.find(message.data["files"][-1][0])
        parts = _parts(message) if may_hold_document(message) else ()
        return next(filter(None, (self.file_of(text, message.turn) for text, _ in parts)), None)

    def keep(self, entry: Entry, earlier: Sequence[Entry]) -> None:
        """Store the tables of a message that was just recorded, and its draft if that is an earlier one rewritten."""
        for text, table in _parts(entry) if may_hold_document(entry) else ():
            # A tool's result may quote any table. Only one that is the whole result is the tool's work.
            if entry.kind == "tool" and not (table and text.strip() == entry.text.strip()):
                continue
            if not table and (entry.kind != "assistant" or tables_of(parse(text))):
                continue
            if current := self.file_of(text, entry.turn):
                name, same = current.name, _cells(self.read(current).text) == _cells(text)
                if same or not _OWN_NAME.fullmatch(name):  # Only an edit changes what was sent or a tool wrote.
                    continue
            elif table:
                name = self._unstored(entry, text, table, ()).name
            elif first := self._draft_like(text, earlier):
                self.store.add(first.as_change(), entry.turn, "")
                name = first.name
            else:
                continue
            self.store.add(Change(name, File(name, text), _ORIGINS[entry.kind], entry), entry.turn, "")

    def free_name(self, stem: str, turn: int, suffix: str, taken: Sequence[str] = ()) -> str:
        names = (f"{stem}-{turn}{f'-{number}' * (number > 1)}{suffix}" for number in count(1))
        return next(name for name in names if name not in taken and self.store.find(name) is None)

    def _draft_like(self, text: str, earlier: Sequence[Entry]) -> Document | None:
        replies = (entry for entry in reversed(earlier) if entry.is_answer and may_hold_document(entry))
        alike = (e for e in islice(replies, _RECENT_MESSAGES) if e.text != text and _is_same_work(e.text, text))
        return next((self._unstored(entry, entry.text, None, ()) for entry in alike), None)

    def _unstored(self, entry: Entry, text: str, table: Table | None, taken: Sequence[str]) -> Document:
        suffix = ".tsv" if table and isinstance(table.header.syntax, Delimited) else ".md"
        name = self.free_name("table" if table else "draft", entry.turn, suffix, taken)
        return Document(name, entry.turn, _ORIGINS[entry.kind], partial(File, name, text), source=entry)


def _parts(entry: Entry) -> Iterator[tuple[str, Table | None]]:
    """Each table, and the whole message unless it only introduces them."""
    blocks = parse(entry.text)
    tables = [table for table in tables_of(blocks) if table.rows]
    yield from ((str(table), table) for table in tables)
    if not tables or sum(isinstance(block, str) and bool(block.strip()) for block in blocks) > _DRAFT_LINES:
        yield entry.text, None


def _is_same_work(old: str, new: str) -> bool:
    """Some of a table's rows are an answer about it, and no new version: taken for one, the others would be lost."""
    if similarity(old, new) < _SAME_WORK:
        return False
    return bool(tables_of(parse(old))) == bool(tables_of(parse(new))) and not set(_cells(new)) < set(_cells(old))


def _cells(text: str) -> list[tuple[str, ...]]:
    """The content without the padding, which differs from one copy of a table to the next."""
    rows = [tuple(row.cells) for table in tables_of(parse(text)) for row in (table.header, *table.rows)]
    return rows or [tuple(text.split())]
