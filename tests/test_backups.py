"""Another connection reads the SQLite file for a long time, as a backup does."""

import os
import sqlite3
import subprocess
import time
from contextlib import closing

import pytest

SECRET = "xylograph"


@pytest.fixture
def agent(make_agent):
    agent = make_agent(*["Noted."] * 3)
    agent.send(f"My word is {SECRET}.", session_id="s")
    agent.profiles.add(SECRET, user_id="bo")
    return agent


@pytest.fixture
def reader(agent):
    with closing(sqlite3.connect(os.environ["AGENT_DB"], isolation_level=None)) as connection:
        connection.execute("BEGIN")
        connection.execute("SELECT count(*) FROM journal").fetchall()
        yield connection


def on_disk(folder):
    # In another process: closing any handle on the file would drop this one's locks.
    return not subprocess.run(["grep", "-rq", SECRET, folder]).returncode


def delete_all(agent):
    agent.sessions.delete("s")
    agent.profiles.remove(SECRET, user_id="bo")


def test_a_delete_does_not_wait_for_a_reader_and_the_text_goes_once_it_has_left(agent, reader, tmp_path):
    delete_all(agent)
    assert agent.send("Hi", user_id="bo").reply == "Noted."
    assert on_disk(tmp_path)
    reader.rollback()
    deadline = time.monotonic() + 20
    while on_disk(tmp_path):
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_text_that_a_reader_kept_past_the_agents_end_goes_at_the_next_start(agent, reader, make_agent, tmp_path):
    delete_all(agent)
    agent.close()
    reader.rollback()
    assert on_disk(tmp_path)
    make_agent()
    assert not on_disk(tmp_path)


def test_a_backup_taken_while_the_agent_is_open_is_whole(agent, make_agent):
    with closing(sqlite3.connect(os.environ["AGENT_DB"])) as connection:
        connection.execute("VACUUM INTO 'backup.db'")
    restored = make_agent("Yes.", db="backup.db")
    assert restored.sessions.export("s") == agent.sessions.export("s")
    assert restored.recall(SECRET) and restored.send("Still there?", session_id="s").number == 2
