"""A session's files: one row for each version, and its content stored as a difference from text that is there already.

Version n is compressed against the version whose number is n with its lowest bit cleared, so that reading any version
takes at most log2(n) steps. A version that was taken from a message is compressed against that message.
"""

import hashlib
import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import astuple, dataclass, field, fields, replace
from typing import Literal

import zstandard

from turnkeeper.common.file import MAX_FILE_BYTES, File, own_text
from turnkeeper.storage.database import Database, marks
from turnkeeper.storage.entries import Entry

Origin = Literal["sent", "message", "reply", "tool", "state", "edit"]
MAX_TEXT_BYTES = 4 * MAX_FILE_BYTES
"""Of the text that is read from a document, which may well be longer than the document."""


@dataclass(frozen=True)
class Change:
    """A version that is yet to be stored."""

    name: str
    file: File | None
    """None deletes the file."""
    origin: Origin
    """The user's are `sent` as a file or pasted in a `message`. A tool's `state` is hidden from the model."""
    source: Entry | None = None
    """The stored message that holds the text."""
    undo_to: int | None = None
    """Left out: the version that this one follows."""


@dataclass(frozen=True)
class Version:
    name: str
    version: int
    turn: int
    origin: Origin
    size: int
    message: str
    """The key of the message that it came with."""
    source: int
    """The `seq` of the message that it is stored against, or 0."""
    undo_to: int
    """The version that "undo" brings back, or 0."""
    content: str | None
    """The id of its compressed bytes. None: the file was deleted."""
    text: str | None
    """The id of its compressed text, if that is not simply the bytes read as UTF-8."""
    withdrawn: int = 0
    """1 once its message is removed or replaced. The row stays, because later versions are stored against it."""


@dataclass(frozen=True)
class FileCopies:
    """All of a session's versions, oldest first, and their compressed contents by id."""

    versions: list[Version] = field(default_factory=list)
    contents: dict[str, bytes] = field(default_factory=dict)


_COLUMNS = ", ".join(column.name for column in fields(Version))


def create_file_tables(db: Database) -> None:
    db.query(f"""CREATE TABLE files (
        id {db.serial_key},
        session BIGINT NOT NULL,
        name TEXT NOT NULL,
        version INTEGER NOT NULL,
        turn INTEGER NOT NULL,
        origin TEXT NOT NULL,
        size INTEGER NOT NULL,
        message TEXT NOT NULL,
        source INTEGER NOT NULL,
        undo_to INTEGER NOT NULL,
        content TEXT,
        text TEXT,
        withdrawn INTEGER NOT NULL,
        newest INTEGER NOT NULL DEFAULT 0          -- 1 on the last version that is not withdrawn
    )""")
    db.query("CREATE UNIQUE INDEX files_by_name ON files (session, name, version)")
    db.query("CREATE INDEX files_by_turn ON files (session, turn)")
    db.query("CREATE INDEX files_newest ON files (session, id) WHERE newest = 1")
    db.query("CREATE INDEX files_by_content ON files (content)")
    db.query("CREATE INDEX files_by_text ON files (text) WHERE text IS NOT NULL")
    db.query(f"CREATE TABLE file_contents (id TEXT PRIMARY KEY, data {'BLOB' if db.dialect == 'sqlite' else 'BYTEA'})")


class FileStore:
    """The methods that write belong inside a transaction that holds the session."""

    def __init__(self, db: Database, session: int) -> None:
        self._db = db
        self._session = session

    def newest(self, limit: int = 2**31) -> list[Version]:
        """The current version of each file, the last changed first."""
        return self._select("newest = 1 AND content IS NOT NULL ORDER BY id DESC LIMIT ?", limit)

    def find(self, name: str, version: int | None = None, *, through_turn: int = 2**31 - 1) -> Version | None:
        """That version, or else the last one that had been made by the end of that turn."""
        first, last = (1, 2**31 - 1) if version is None else (version, version)
        where = "name = ? AND version BETWEEN ? AND ? AND turn <= ? AND withdrawn = 0 ORDER BY version DESC LIMIT 1"
        return next((each for each in self._select(where, name, first, last, through_turn) if each.content), None)

    def of_turn(self, turn: int) -> list[Version]:
        return self._select("turn = ? AND withdrawn = 0 ORDER BY id", turn)

    def read(self, version: Version) -> File:
        text = self._unpacked(version.text, b"").decode() if version.text else None
        return File(version.name, self._data(version), version=version.version, text=text)

    def hold(self) -> int:
        """Keep other writers and a deletion waiting until the transaction ends. Returns the open turn."""
        rows = self._db.query(f"SELECT open_turn FROM sessions WHERE n = ?{self._db.for_update}", [self._session])
        return int(rows[0][0]) if rows else 0

    def add(self, change: Change, turn: int, message: str) -> Version | None:
        """Returns the file's current version. Content that it already has makes no new one."""
        name, file, current = change.name, change.file, self.find(change.name)
        source = change.source.seq if change.source and not change.source.data.get("edited") else 0
        turn, message = (change.source.turn, change.source.key or "") if change.source else (turn, message)
        if file is None and current is None:
            return None
        if file and current and current.size == len(file.data) and self._data(current) == file.data:
            return current
        ((last,),) = self._db.query("SELECT max(version) FROM files WHERE session = ? AND name = ?", self._of(name))
        undo_to = (current.version if current else 0) if change.undo_to is None else change.undo_to
        version = Version(name, (last or 0) + 1, turn, change.origin, 0, message, source, undo_to, None, None)
        if file:
            text = None if file.text == own_text(file.data) else self._keep(_pack(file.text.encode(), b""))
            content = self._keep(_pack(file.data, self._base(version)))
            version = replace(version, size=len(file.data), content=content, text=text)
        self._insert([version])
        return version if file else None

    def withdraw(self, turn: int, message: str) -> None:
        """Take back the versions that came with a message."""
        sql = "UPDATE files SET withdrawn = 1 WHERE session = ? AND turn = ? AND message = ? RETURNING name"
        self._mark_newest(name for (name,) in self._db.query(sql, [self._session, turn, message]))

    def copies(self, through_turn: int) -> FileCopies:
        versions = self._select("turn <= ? ORDER BY id", through_turn)
        ids = dict.fromkeys(filter(None, (each for version in versions for each in (version.content, version.text))))
        return FileCopies(versions, {each: self._packed(each) for each in ids})

    def restore(self, copies: FileCopies) -> None:
        for _, packed in sorted(copies.contents.items()):
            self._keep(packed)
        self._insert(copies.versions)

    def _data(self, version: Version) -> bytes:
        return self._unpacked(version.content, self._base(version)) if version.content else b""

    def _base(self, version: Version) -> bytes:
        if version.source:
            sql = "SELECT text, data FROM journal WHERE session = ? AND seq = ?"
            for text, data in self._db.query(sql, [self._session, version.source]):
                return str(json.loads(data).get("original", {}).get("text", text)).encode()
        earlier = base_number(version) and self._select("name = ? AND version = ?", version.name, base_number(version))
        return self._data(earlier[0]) if earlier else b""

    def _unpacked(self, content: str, base: bytes) -> bytes:
        try:
            return unpack(self._packed(content), base)
        except ValueError as error:
            raise self._db.corrupt("a session's file") from error

    def _packed(self, content: str) -> bytes:
        return b"".join(row[0] for row in self._db.query("SELECT data FROM file_contents WHERE id = ?", [content]))

    def _keep(self, packed: bytes) -> str:
        """The row is locked, so that the deletion of another session that holds it cannot take it away."""
        content = content_id(packed)
        while not self._db.query(f"SELECT 1 FROM file_contents WHERE id = ?{self._db.for_update}", [content]):
            self._db.query("INSERT INTO file_contents VALUES (?, ?) ON CONFLICT DO NOTHING", [content, packed])
        return content

    def _insert(self, versions: Sequence[Version]) -> None:
        if versions:
            sql = f"INSERT INTO files (session, {_COLUMNS}) VALUES (?, {marks(fields(Version))})"
            self._db.query_many(sql, [(self._session, *astuple(version)) for version in versions])
            self._mark_newest(version.name for version in versions)

    def _mark_newest(self, names: Iterable[str]) -> None:
        last = "SELECT id FROM files WHERE session = ? AND name = ? AND withdrawn = 0 ORDER BY version DESC LIMIT 1"
        for name in set(names):
            self._db.query("UPDATE files SET newest = 0 WHERE session = ? AND name = ? AND newest = 1", self._of(name))
            self._db.query(f"UPDATE files SET newest = 1 WHERE id = ({last})", self._of(name))

    def _of(self, name: str) -> list[object]:
        return [self._session, name]

    def _select(self, where: str, *values: object) -> list[Version]:
        rows = self._db.query(f"SELECT {_COLUMNS} FROM files WHERE session = ? AND {where}", [self._session, *values])
        return [Version(*row) for row in rows]


def files_of(db: Database, session: int, parent: int | None) -> FileStore:
    """A sub-agent has no files of its own: it works on those of the user's session."""
    while parent is not None:
        session, rows = parent, db.query("SELECT parent FROM sessions WHERE n = ?", [parent])
        parent = rows[0][0] if rows else None
    return FileStore(db, session)


def release_files(db: Database, sessions: Sequence[int]) -> None:
    """Call inside the transaction that deletes the sessions. A content goes with the last version that has it."""
    rows = db.query(f"DELETE FROM files WHERE session IN ({marks(sessions)}) RETURNING content, text", sessions)
    unused = " AND ".join(f"NOT EXISTS (SELECT 1 FROM files WHERE {column} = ?)" for column in ("content", "text"))
    for content in sorted({each for row in rows for each in row if each}):
        # Locked first, so that of two deletions the second sees what the first has done.
        db.query(f"SELECT 1 FROM file_contents WHERE id = ?{db.for_update}", [content])
        db.query(f"DELETE FROM file_contents WHERE id = ? AND {unused}", [content] * 3)


def rewritten(copies: FileCopies, messages: Mapping[int, str], change: Callable[[File, Version], File]) -> FileCopies:
    """Copies of what `change` makes of each version, which depend on no message. `messages` has texts by `seq`.

    Raises ValueError or KeyError for copies that cannot be read.
    """
    result = FileCopies()
    bases: dict[str, dict[int, tuple[bytes, bytes]]] = {}
    """For each name, the versions that a later one may be stored against: as they were, and as they are now."""

    def keep(data: bytes, base: bytes) -> str:
        packed = _pack(data, base)
        result.contents[content_id(packed)] = packed
        return content_id(packed)

    for version in sorted(copies.versions, key=lambda version: version.name):
        chain = bases.get(version.name, {})
        old_base, new_base = chain.get(base_number(version), (b"", b""))
        old = new = b""
        if version.content:
            old = unpack(
                copies.contents[version.content], messages[version.source].encode() if version.source else old_base
            )
            text = unpack(copies.contents[version.text], b"").decode() if version.text else None
            file = change(File(version.name, old, text=text), version)
            new, own = file.data, file.text == own_text(file.data)
            stored = {"content": keep(new, new_base), "text": None if own else keep(file.text.encode(), b"")}
            version = replace(version, size=len(new), source=0, content=stored["content"], text=stored["text"])
        bases = {version.name: {n: each for n, each in chain.items() if n <= base_number(version)}}
        bases[version.name][version.version] = old, new
        result.versions.append(version)
    place = {(version.name, version.version): place for place, version in enumerate(copies.versions)}
    result.versions.sort(key=lambda version: place[version.name, version.version])
    return result


def base_number(version: Version) -> int:
    """Counted from 0, so that every version of a file leads back to the first."""
    index = version.version - 1
    return (index & (index - 1)) + 1 if index else 0


def content_id(packed: bytes) -> str:
    return hashlib.sha256(packed).hexdigest()[:32]


def _pack(data: bytes, base: bytes) -> bytes:
    bits = max((len(data) + len(base)).bit_length(), 10)
    # With its usual small table, zstd forgets most of a long base.
    options = zstandard.ZstdCompressionParameters.from_level(
        3, window_log=bits, hash_log=min(bits, 23), chain_log=min(bits, 23), write_checksum=1
    )
    return zstandard.ZstdCompressor(dict_data=_dictionary(base), compression_params=options).compress(data)


def unpack(packed: bytes, base: bytes) -> bytes:
    try:
        if not 0 <= zstandard.frame_content_size(packed) <= MAX_TEXT_BYTES:
            raise ValueError("it is too large")
        return zstandard.ZstdDecompressor(dict_data=_dictionary(base)).decompress(packed)
    except zstandard.ZstdError as error:
        raise ValueError("it is damaged") from error


def _dictionary(base: bytes) -> zstandard.ZstdCompressionDict | None:
    return zstandard.ZstdCompressionDict(base, dict_type=zstandard.DICT_TYPE_RAWCONTENT) if base else None
