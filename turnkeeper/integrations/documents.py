"""A folder of the user's documents: finding them, reading them in parts, and searching them."""

import difflib
import os
import sqlite3
import threading
import weakref
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from pathlib import Path

from turnkeeper.common.text import one_line, storable
from turnkeeper.common.threads import at_fork
from turnkeeper.common.words import keywords, words
from turnkeeper.errors import ConfigError, InvalidInput
from turnkeeper.files.formats import MAX_MEGABYTES, READERS, Document, Section, Unreadable, read
from turnkeeper.settings import Settings

_PART_CHARS = 3000
_ROOM_FOR_HEADING = 400
_NOT_DOCUMENTS = (".", "~$", "thumbs.db", "desktop.ini")  # Office's lock files start with ~$.
_BREAKS = ("\n#", "\n\n", "\n", "。", ". ", "，", " ")

Version = tuple[int, ...]
_PASSAGE_CHARS = 700
_MAX_TERMS = 64
_SCHEMA = """
CREATE TABLE passage (id INTEGER PRIMARY KEY, name TEXT, part INTEGER, page INTEGER, text TEXT);
CREATE INDEX passage_name ON passage (name);
CREATE VIRTUAL TABLE terms USING fts5 (name, text, tokenize = 'ascii');
"""
_BEST = """
SELECT p.name, p.part, p.page, p.text FROM terms JOIN passage p ON p.id = terms.rowid
WHERE terms MATCH ? ORDER BY bm25(terms), p.name, p.id LIMIT ?
"""


@dataclass(frozen=True)
class Folder:
    """The files that may be read: visible documents that really lie inside the folder."""

    root: Path
    part_chars: int

    def listing(self) -> tuple[dict[str, Path], dict[str, str]]:
        """The files by name, and what is wrong with each subfolder that cannot be listed."""
        found: dict[str, Path] = {}
        faults: dict[str, str] = {}

        def note(error: OSError) -> None:
            faults[self._name(Path(error.filename))] = f"cannot be opened ({error.strerror})."

        for parent, folders, files in os.walk(self.root, onerror=note):
            folders[:] = sorted(name for name in folders if not name.startswith("."))
            linked = filter(Path.is_symlink, (Path(parent, name) for name in folders))
            faults |= {self._name(path): "is a link to a folder, which is not followed." for path in linked}
            paths = (Path(parent, name) for name in sorted(files) if not name.lower().startswith(_NOT_DOCUMENTS))
            found |= {self._name(path): path for path in paths}
        return found, faults

    def find(self, wanted: str) -> tuple[str, Path]:
        """Only a listed name is ever opened, so no path that a model writes can lead elsewhere."""
        listed = self.listing()[0]
        if wanted in listed:
            return wanted, listed[wanted]
        name = wanted.strip().replace("\\", "/").removeprefix(f"{self.root.as_posix()}/").removeprefix("./")
        matches = [each for each in listed if each == name]
        matches = matches or [each for each in listed if f"/{each}".casefold().endswith(f"/{name}".casefold())]
        if len(matches) == 1:
            return matches[0], listed[matches[0]]
        nearest = matches[:10] or difflib.get_close_matches(name[:200], listed, 5, 0)
        cause = "Several documents are" if matches else "No file in the folder is"
        choices = f" Give one of these: {', '.join(nearest)}" if nearest else ""
        raise InvalidInput(f'{cause} named "{one_line(wanted, 100)}".{choices}')

    def version(self, path: Path) -> Version:
        """Changes whenever the file does. Raises `Unreadable` for a file that may not be read."""
        if path.suffix.lower() not in READERS:
            raise Unreadable("is of a kind that is not read.")
        try:
            real = Path(os.path.realpath(path, strict=True))
            if not real.is_relative_to(self.root):
                raise Unreadable("is a link that leads outside the folder.")
            if any(part.startswith(".") for part in real.relative_to(self.root).parts):
                raise Unreadable("is a link to a hidden file.")
            if not real.is_file():
                raise Unreadable("is not a regular file.")
            status = real.stat()
        except OSError as error:
            raise Unreadable(f"cannot be opened ({error.strerror}).") from None
        if status.st_size > MAX_MEGABYTES * 2**20:
            raise Unreadable(f"is larger than {MAX_MEGABYTES} MB. Split it.")
        return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns

    def read(self, path: Path) -> Document:
        """The document, in parts that each fit one tool result."""
        return _in_parts(path, self.version(path), self.part_chars)

    def _name(self, path: Path) -> str:
        return storable(path.relative_to(self.root).as_posix())


def open_folder(settings: Settings) -> Folder:
    if not settings.documents_dir:
        raise ConfigError("No documents are set up. Set AGENT_DOCUMENTS_DIR to their folder.")
    root = Path(settings.documents_dir).expanduser().resolve()
    if not root.is_dir():
        raise ConfigError(
            f"AGENT_DOCUMENTS_DIR names {root}, which is not a folder. Create it, or correct the setting."
        )
    return Folder(root, min(_PART_CHARS, max(settings.max_result_chars - _ROOM_FOR_HEADING, 100)))


@lru_cache(maxsize=4)
def _in_parts(path: Path, version: Version, size: int) -> Document:
    """Kept by version, so that paging through a long PDF parses it once."""
    try:
        data = path.read_bytes()
    except OSError as error:
        raise Unreadable(f"cannot be opened ({error.strerror}).") from None
    whole = read(data, path.suffix)
    return Document(tuple(part for section in whole.sections for part in _split(section, size)), whole.gap)


def _split(section: Section, size: int) -> Iterator[Section]:
    """Sections of at most `size` characters, which all start with a table's heading unless it would crowd them."""
    heading = f"{section.heading}\n" if 0 < len(section.heading) < size // 2 else ""
    for number, text in enumerate(_cut(section.text, size - len(heading))):
        yield replace(section, text=heading + text if number else text)


def _cut(text: str, size: int) -> Iterator[str]:
    """Pieces of at most `size` characters, each ending at the strongest break in its second half."""
    start = 0
    while start < len(text):
        end = start + size
        if end < len(text):
            places = (text.rfind(mark, start + size // 2, end) for mark in _BREAKS)
            end = next((place + 1 for place in places if place >= 0), end)
        if text[start:end].strip():
            yield text[start:end].strip("\n")
        start = end


@dataclass(frozen=True)
class Passage:
    name: str
    part: int
    page: int | None
    text: str


@dataclass(frozen=True)
class Found:
    passages: list[Passage]
    """Best first."""
    readable: list[str]
    faults: dict[str, str]
    """What is wrong with each file that was left out, in whole or in part."""


class Index:
    """Full-text search. It is kept in memory, so a deleted document leaves no copy on disk."""

    def __init__(self, folder: Folder) -> None:
        self._folder = folder
        self._db = sqlite3.connect(":memory:", check_same_thread=False)
        self._db.executescript(_SCHEMA)
        weakref.finalize(self, self._db.close).atexit = False
        self._seen: dict[str, tuple[Version, str]] = {}
        self._lock = threading.Lock()

    def search(self, query: str, limit: int) -> Found:
        terms = list(dict.fromkeys(keywords(query) or words(query)))[:_MAX_TERMS]
        expression = " OR ".join('"' + term.replace('"', '""') + '"' for term in terms)
        with self._lock:
            faults = self._refresh()
            rows = self._db.execute(_BEST, [expression, limit]).fetchall() if terms else []
            readable = [name for (name,) in self._db.execute("SELECT DISTINCT name FROM passage ORDER BY name")]
            return Found([Passage(*row) for row in rows], readable, faults)

    def _refresh(self) -> dict[str, str]:
        """Read only the files that are new or changed."""
        listed, faults = self._folder.listing()
        for name in self._seen.keys() - listed.keys():
            self._drop(name)
        for name, path in listed.items():
            try:
                version = self._folder.version(path)
            except Unreadable as error:
                self._drop(name)
                faults[name] = str(error)
                continue
            if name not in self._seen or self._seen[name][0] != version:
                self._drop(name)
                self._seen[name] = version, self._add(name, path)
            if fault := self._seen[name][1]:
                faults[name] = fault
        return faults

    def _add(self, name: str, path: Path) -> str:
        """Returns what is wrong with the file, if anything is."""
        try:
            document = self._folder.read(path)
        except Unreadable as error:
            return str(error)
        title = " ".join(words(name.removesuffix(path.suffix)))
        with self._db:
            for number, part in enumerate(document.sections, 1):
                for text in (passage.text for passage in _split(part, _PASSAGE_CHARS)):
                    sql = "INSERT INTO passage (name, part, page, text) VALUES (?, ?, ?, ?)"
                    row = self._db.execute(sql, [name, number, part.page, text]).lastrowid
                    sql = "INSERT INTO terms (rowid, name, text) VALUES (?, ?, ?)"
                    self._db.execute(sql, [row, title, " ".join(words(text))])
        return document.gap

    def _drop(self, name: str) -> None:
        if self._seen.pop(name, None):
            with self._db:
                self._db.execute("DELETE FROM terms WHERE rowid IN (SELECT id FROM passage WHERE name = ?)", [name])
                self._db.execute("DELETE FROM passage WHERE name = ?", [name])


@lru_cache(maxsize=8)
def index_of(folder: Folder) -> Index:
    return Index(folder)


# A thread of the parent may hold an index's lock, in the middle of a change.
at_fork(after_in_child=index_of.cache_clear)
