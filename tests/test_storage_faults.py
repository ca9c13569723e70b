"""A SQLite file that cannot be used gives a clear error, and stays as it was."""

import os
import resource
import shutil
import signal
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

import pytest
from soak_workload import Log, audit, open_agent, settle, start

from turnkeeper import ConfigError, StorageError
from turnkeeper.storage.store import Store

NOBODY = 65534


@pytest.fixture
def path(tmp_path, make_agent):
    """A closed database with one session."""
    path = tmp_path / "files" / "agent.db"
    with make_agent("Hello.", db=path) as agent:
        agent.send("Hi", session_id="s")
    return path


def contents(folder):
    return {file.name: file.read_bytes() for file in folder.iterdir()}


def run_sql(path, script):
    with closing(sqlite3.connect(path)) as connection:
        connection.executescript(script)


def replace_with_foreign(path, mode):
    path.unlink()
    run_sql(path, f"PRAGMA journal_mode={mode}; CREATE TABLE sessions (id); INSERT INTO sessions VALUES (1)")


DAMAGE = {
    "text": (lambda path: path.write_text("Dear diary,\n" * 100), "not a SQLite database"),
    "one byte": (lambda path: path.write_text("\n"), "not a SQLite database"),
    "foreign": (lambda path: replace_with_foreign(path, "DELETE"), "another program's"),
    "foreign with a log": (lambda path: replace_with_foreign(path, "WAL"), "another program's"),
    "newer": (lambda path: run_sql(path, "UPDATE turnkeeper_schema SET version = 999"), "Upgrade Turnkeeper"),
    "cut short": (lambda path: os.truncate(path, path.stat().st_size // 2), "corrupt"),
    "overwritten": (
        lambda path: path.write_bytes(path.read_bytes()[:4096].ljust(path.stat().st_size, b"x")),
        "corrupt",
    ),
}


@pytest.mark.parametrize("damage", DAMAGE)
def test_an_unusable_file_is_refused_and_left_byte_for_byte(path, make_agent, damage):
    spoil, cause = DAMAGE[damage]
    spoil(path)
    before = contents(path.parent)
    with pytest.raises(StorageError, match=cause) as raised:
        make_agent("Hello.", db=path).send("Hi", session_id="s")
    assert str(path) in str(raised.value) and "\n" not in str(raised.value)
    assert contents(path.parent) == before


@pytest.mark.parametrize(
    "damage",
    [
        "UPDATE checkpoints SET checkpoint = x'c1c1'",
        "UPDATE checkpoints SET type = 'msgpack+zlib'",
        "UPDATE checkpoints SET type = 'msgpack+zstd', checkpoint = x'c1c1'",
        "UPDATE journal SET data = '{'; DELETE FROM checkpoints",
    ],
)
def test_a_corrupt_value_in_a_sound_file_is_named_as_corruption(path, make_agent, damage):
    run_sql(path, damage)
    with pytest.raises(StorageError, match="corrupt"):
        make_agent("Hello.", db=path).send("Hi", session_id="s")


def test_a_folder_or_an_unknown_url_is_refused(tmp_path):
    with pytest.raises(StorageError, match="cannot be opened"):
        Store(str(tmp_path))
    with pytest.raises(ConfigError, match="plain path"):
        Store("sqlite:///agent.db")


def use_read_only(source, locked):
    folder = Path(tempfile.mkdtemp())
    path = Path(shutil.copy(source, folder))
    if os.geteuid() == 0:  # Permissions do not bind root.
        for each in (folder, path):
            os.chown(each, NOBODY, NOBODY)
        os.setuid(NOBODY)
    target, before = {"file": path, "folder": folder}[locked], contents(folder)
    target.chmod(0o500)
    with pytest.raises(StorageError, match="read-only"), closing(Store(str(path))) as store:
        store.profiles.add("Likes tea.")
    assert contents(folder) == before
    target.chmod(0o700)
    with closing(Store(str(path))) as store:
        store.profiles.add("Likes tea.")
    shutil.rmtree(folder)


@pytest.mark.parametrize("locked", ["file", "folder"])
@pytest.mark.slow
def test_a_read_only_database_is_refused_and_works_once_it_is_writable(path, locked):
    child = start(use_read_only, path, locked)
    child.join()
    assert child.exitcode == 0


def test_a_full_database_stops_the_turn_and_keeps_what_it_had(path, make_agent):
    agent = make_agent("word " * 20_000, "Short.", db=path)
    database = agent.setup.store.db
    database.query(f"PRAGMA max_page_count={database.query('PRAGMA page_count')[0][0] + 2}")
    with pytest.raises(StorageError, match="disk is full"):
        agent.send("Say a lot", session_id="s")
    database.query("PRAGMA max_page_count=1000000")
    assert agent.resume("s").reply == "Short."
    assert [message.content for message in agent.sessions.get("s").messages] == ["Hi", "Hello.", "Say a lot", "Short."]


def run_out_of_space(folder):
    """The kernel refuses to let the write-ahead log grow, a little later in each turn."""
    signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    _, unlimited = resource.getrlimit(resource.RLIMIT_FSIZE)
    agent = open_agent(str(folder / "agent.db"), log := Log(folder / "log"), lease_seconds=0.02)
    for failures, room in enumerate(range(0, 10_000_000, 29_000)):
        resource.setrlimit(resource.RLIMIT_FSIZE, ((folder / "agent.db-wal").stat().st_size + room, unlimited))
        try:
            agent.send(f"pay n{room}", session_id="s", request_id=f"n{room}")
            assert failures > 5
            return
        except StorageError as error:
            assert "disk" in str(error)
        resource.setrlimit(resource.RLIMIT_FSIZE, (unlimited, unlimited))
        turn = agent.send(f"pay n{room}", session_id="s", request_id=f"n{room}")
        assert settle(agent, log, turn, lambda: False).reply == f"done n{room}"
        assert audit(agent, log, "s") == []
        agent.setup.store.db.query("PRAGMA wal_checkpoint(TRUNCATE)")
        agent.sessions.fork("s", turn=0)
        for _ in range(10):
            agent.profiles.set(["Keeps the log above the size of its index."])


@pytest.mark.slow
def test_running_out_of_space_anywhere_in_a_turn_loses_and_repeats_nothing(tmp_path):
    child = start(run_out_of_space, tmp_path)
    child.join()
    assert child.exitcode == 0


def test_a_new_file_is_private(path):
    assert path.stat().st_mode & 0o077 == 0
