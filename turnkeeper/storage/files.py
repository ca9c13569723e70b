"""A session's files: one row for each version, and its content stored as a difference from text that is there already.

Version n is compressed against the version whose number is n with its lowest bit cleared, so that reading any version
takes at most log2(n) steps. A version that was taken from a message is compressed against that message.
"""

import hashlib
import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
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
    """1 once its message is removed or edited, or the `seq` of the note that replaced its turn.

    The row stays, because later versions are stored against it.
    """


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

    def made_in(self, turn: int) -> list[File]:
        """The files that a turn made or changed, as it left them. What the user sent is not among them."""
        last = {version.name: version for version in self.of_turn(turn)}
        return [self.read(each) for each in last.values() if each.content and each.origin not in ("sent", "message")]

    def of_turn(self, turn: int) -> list[Version]:
        return self.of_turns(turn, turn)

    def of_turns(self, first: int, last: int) -> list[Version]:
        return self._select("turn BETWEEN ? AND ? AND withdrawn = 0 ORDER BY turn, id", first, last)

    def named(self, name: str) -> list[Version]:
        return self._select("name = ? AND withdrawn = 0 ORDER BY version", name)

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
        version = _with_content(version, file, self._base(version), self._keep) if file else version
        self._insert([version])
        return version if file else None

    def withdraw(self, turn: int, message: str) -> None:
        """Take back the versions that came with a message."""
        sql = "UPDATE files SET withdrawn = 1 WHERE session = ? AND turn = ? AND message = ? AND withdrawn = 0"
        self._update(sql, [self._session, turn, message])

    def set_aside(self, turn: int, kept: Collection[str], note: int) -> None:
        """Take back the versions of this turn and the later ones, but for those that came with the `kept` messages."""
        for each in self._select("turn >= ? AND withdrawn = 0", turn):
            if each.turn > turn or each.message not in kept:
                sql = "UPDATE files SET withdrawn = ? WHERE session = ? AND name = ? AND version = ?"
                self._update(sql, [note, *self._of(each.name), each.version])

    def bring_back(self, note: int) -> None:
        self._update("UPDATE files SET withdrawn = 0 WHERE session = ? AND withdrawn = ?", [self._session, note])

    def copies(self, through_turn: int, notes: Collection[int], whole: bool) -> FileCopies:
        """Of the versions that these `notes` replaced, a part of a session takes those that its own may rest on."""
        every = self._select("version > 0 ORDER BY id")
        own = {each for each in every if each.turn <= through_turn and each.withdrawn <= 1}
        newest = {each.name: each.version for each in every if each in own}
        versions = [
            each
            for each in every
            if each in own or (each.withdrawn in notes and (whole or each.version < newest.get(each.name, 0)))
        ]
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
            return _unpack(self._packed(content), base)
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

    def _update(self, sql: str, values: Sequence[object]) -> None:
        self._mark_newest(name for (name,) in self._db.query(f"{sql} RETURNING name", values))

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


def read_copies(copies: FileCopies, messages: Sequence[Entry]) -> Iterator[tuple[Version, File | None]]:
    """Each version's content, one file after another. Raises ValueError or KeyError for one that cannot be read."""
    sources, bases = {entry.seq: entry.as_first_written().text for entry in messages}, _Bases()
    for version in sorted(copies.versions, key=lambda version: (version.name, version.version)):
        file = None
        if version.content:
            base = sources[version.source].encode() if version.source else bases.of(version)
            text = _unpack(copies.contents[version.text], b"").decode() if version.text else None
            file = File(version.name, _unpack(copies.contents[version.content], base), text=text)
        bases.add(version, file)
        yield version, file


def rewritten(copies: FileCopies, contents: Iterable[tuple[Version, File | None]]) -> FileCopies:
    """The copies with other contents, in the order of `read_copies`, and stored against no message."""
    packed: dict[str, bytes] = {}
    changed, bases = dict[Version, Version](), _Bases()

    def keep(content: bytes) -> str:
        packed[content_id(content)] = content
        return content_id(content)

    for version, file in contents:
        if file:
            changed[version] = _with_content(replace(version, source=0), file, bases.of(version), keep)
        bases.add(version, file)
    return FileCopies([changed.get(version, version) for version in copies.versions], packed)


class _Bases:
    """For going through versions in order: holds only those that a later one may be stored against."""

    def __init__(self) -> None:
        self._data: dict[tuple[str, int], bytes] = {}

    def of(self, version: Version) -> bytes:
        return self._data.get((version.name, base_number(version)), b"")

    def add(self, version: Version, file: File | None) -> None:
        useful = [key for key in self._data if key[0] == version.name and key[1] <= base_number(version)]
        self._data = {key: self._data[key] for key in useful}
        self._data[version.name, version.version] = file.data if file else b""


def _with_content(version: Version, file: File, base: bytes, keep: Callable[[bytes], str]) -> Version:
    text = None if file.text == own_text(file.data) else keep(_pack(file.text.encode(), b""))
    return replace(version, size=len(file.data), content=keep(_pack(file.data, base)), text=text)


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


def _unpack(packed: bytes, base: bytes) -> bytes:
    try:
        if not 0 <= zstandard.frame_content_size(packed) <= MAX_TEXT_BYTES:
            raise ValueError("it is too large")
        return zstandard.ZstdDecompressor(dict_data=_dictionary(base)).decompress(packed)
    except zstandard.ZstdError as error:
        raise ValueError("it is damaged") from error


def _dictionary(base: bytes) -> zstandard.ZstdCompressionDict | None:
    return zstandard.ZstdCompressionDict(base, dict_type=zstandard.DICT_TYPE_RAWCONTENT) if base else None
