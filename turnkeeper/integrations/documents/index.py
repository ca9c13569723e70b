"""Full-text search over a folder. The index is in memory, so a deleted document leaves no copy on disk."""

import sqlite3
import threading
import weakref
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

from turnkeeper.common.forks import at_fork
from turnkeeper.common.words import keywords, words
from turnkeeper.files.formats import Unreadable
from turnkeeper.integrations.documents.folder import Folder, Version, split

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
                for text in (passage.text for passage in split(part, _PASSAGE_CHARS)):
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
