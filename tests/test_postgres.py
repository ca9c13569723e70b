"""What only a database on a server can suffer."""

import itertools
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager

import psycopg
import pytest
from soak_workload import Log, audit, open_agent

from support.ports import free_port
from turnkeeper import Agent, SessionBusy, StorageError


@pytest.fixture
def url(postgres):
    return postgres.new_database()


@pytest.fixture
def log(tmp_path):
    return Log(tmp_path / "log")


@pytest.mark.parametrize("mode", ["fast", "immediate"])
@pytest.mark.slow
def test_a_turn_rides_out_a_restart_of_the_server(postgres, url, log, mode):
    restart = threading.Timer(0.3, postgres.start)

    def stop_after_the_payment():
        if log.counts()["pay", "a"] and not restart.ident:
            postgres.stop(mode)
            restart.start()

    with open_agent(url, log, stop_after_the_payment) as agent:
        try:
            turn = agent.send("pay a", session_id="s")
        finally:
            restart.join()
        assert (turn.reply, turn.calls[-1].status) == ("done a", "ok")
        assert agent.send("pay b", session_id="s").reply == "done b"
        assert audit(agent, log, "s") == []


@pytest.mark.parametrize("committed", [True, False])
@pytest.mark.slow
def test_a_connection_lost_at_each_commit_doubles_and_drops_nothing(url, log, monkeypatch, committed):
    transaction, thread, losses = psycopg.Connection.transaction, threading.local(), itertools.count()

    @contextmanager
    def losing_every_first_try(connection):
        lose = thread.lost = not getattr(thread, "lost", False)
        with transaction(connection):
            yield
            if lose and not committed:
                connection.close()
        if lose:
            next(losses)
            connection.close()
            raise psycopg.OperationalError("server closed the connection unexpectedly")

    def steps(session_id):
        for name in "abcd":
            agent.send(f"pay {session_id}{name}", session_id=session_id)
        fork = agent.sessions.fork(session_id)
        return [(step.kind, step.node) for turn in agent.sessions.trace(fork.id) for step in turn.steps]

    with open_agent(url, log) as agent:
        undisturbed = steps("s")
        monkeypatch.setattr(psycopg.Connection, "transaction", losing_every_first_try)
        assert steps("t") == undisturbed
    assert next(losses) > 40
    assert {count for (event, _), count in log.counts().items() if event != "seen"} == {1}


def test_a_server_that_stays_away_gives_a_clear_error(postgres, url, make_agent, monkeypatch):
    monkeypatch.setattr("turnkeeper.storage.postgres._OUTAGE_SECONDS", 0)
    agent = make_agent("Hello.", db=url)
    postgres.stop()
    try:
        with pytest.raises(StorageError, match="Check the server"):
            agent.send("Hi", session_id="s")
    finally:
        postgres.start()
    monkeypatch.undo()
    assert agent.send("Hi", session_id="s").number == 1


@pytest.mark.parametrize(
    "form",
    [
        "postgresql://ada:hunter2pw@127.0.0.1:{port}/x",
        "postgresql://ada@127.0.0.1:{port}/x?password=hunter2pw",
        "postgresql://ada:hunter2pw%zz@127.0.0.1:{port}/x",
        "postgresql://ada:hunter2/hunter2@127.0.0.1:{port}/x",
        "postgresql://ada:hunter2@hunter2@127.0.0.1:{port}/x",
        "postgresql://ada:12/hunter2@127.0.0.1:{port}/x",
        "postgresql://ada:hunter2%40%2F@127.0.0.1:{port}/x",
    ],
)
def test_an_error_never_shows_the_password(form):
    with pytest.raises(StorageError, match="AGENT_DB") as raised:
        Agent(tools=[], db=form.format(port=free_port()))
    assert "hunter2" not in str(raised.value) and "\n" not in str(raised.value)


@pytest.mark.slow
def test_a_writer_frozen_in_a_transaction_holds_nobody_past_their_wait_and_is_ended(url, make_agent):
    make_agent("One.", db=url).send("Hi", session_id="s")
    impatient, patient = make_agent(db=url, wait_seconds=0.1), make_agent("Two.", db=url, wait_seconds=20)
    frozen, thawed = threading.Event(), threading.Event()

    def write():
        store.db.query_many("UPDATE sessions SET title = ? WHERE id = ?", [["a", "s"], ["b", "s"]])
        frozen.set()
        thawed.wait()

    store = make_agent(db=url).setup.store
    with ThreadPoolExecutor() as pool:
        writer = pool.submit(store.db.atomic, write)
        try:
            assert frozen.wait(60)
            with pytest.raises(SessionBusy):
                impatient.send("Hi", session_id="s")
            assert patient.send("Hi", session_id="s").number == 2
        finally:
            thawed.set()
            writer.result()


def test_another_programs_tables_are_left_alone(url, make_agent):
    with psycopg.connect(url, autocommit=True) as connection:
        connection.execute("CREATE TABLE sessions AS SELECT 1 AS n; CREATE TABLE checkpoints AS SELECT 2 AS n")
        agent = make_agent("Hello.", db=url)
        agent.sessions.delete(agent.send("Hi").session_id)
        assert connection.execute("SELECT * FROM sessions, checkpoints").fetchall() == [(1, 2)]


def test_a_newer_schema_is_refused(url):
    with Agent(tools=[], db=url) as agent:
        agent.setup.store.db.query("UPDATE turnkeeper_schema SET version = 999")
    with pytest.raises(StorageError, match="Upgrade Turnkeeper"):
        Agent(tools=[], db=url)


def test_a_read_only_server_is_refused_at_once(url, make_agent):
    Agent(tools=[], db=url).close()
    with pytest.raises(StorageError, match="read-only"):
        make_agent(db=f"{url}?options=-c%20default_transaction_read_only%3Don").send("Hi")
