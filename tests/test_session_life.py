from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from support.history import assert_valid, text_of
from turnkeeper import InvalidInput, SessionNotFound, tool
from turnkeeper.testing import call

SECRET = "zanzibarquux"


@tool(approval=True)
def mail(text: str) -> str:
    """Send a mail."""
    return f"Sent {text}"


class Clock:
    def __init__(self):
        self.now = datetime(2030, 1, 1, tzinfo=UTC)

    def __call__(self):
        return self.now

    def advance(self, days):
        self.now += timedelta(days=days)


def ids(sessions):
    return [session.id for session in sessions]


def everything_in(agent):
    """A SQLite database's bytes, side files included, or every row of a Postgres one."""
    database = agent.setup.store.db
    if database.dialect == "sqlite":
        path = Path(database.label)
        return b"".join(file.read_bytes() for file in path.parent.glob(f"{path.name}*")).decode("latin-1")
    tables = database.query("SELECT tablename FROM pg_tables WHERE schemaname = 'turnkeeper'")
    return repr([database.query(f"SELECT * FROM {table}") for (table,) in tables])


def test_the_list_is_one_users_sessions_latest_first(db, make_agent):
    agent = make_agent("Yes.", "Yes.", call("mail", text="hi"), "Yes.", tools=[mail])
    for session_id, user_id in [("a", "ada"), ("b", "bo"), ("c", "ada"), ("a", "ada")]:
        agent.send(f"About {session_id}", session_id=session_id, user_id=user_id)
    listed = agent.sessions.list(user_id="ada")
    assert [(s.id, s.title, s.turns, s.status) for s in listed] == [
        ("a", "About a", 2, "answered"),
        ("c", "About c", 1, "needs_approval"),
    ]
    assert ids(agent.sessions.list(user_id="ada", limit=1, offset=1)) == ["c"]
    assert ids(agent.sessions.list(user_id="ada", waiting=True)) == ["c"]


def test_another_user_cannot_reach_a_session(db, make_agent):
    agent = make_agent("Yes.")
    agent.send("Mine", session_id="s", user_id="ada")
    for act in ("get", "trace", "export", "fork", "delete"):
        with pytest.raises(SessionNotFound):
            getattr(agent.sessions, act)("s", user_id="bo")
    with pytest.raises(SessionNotFound):
        agent.graph.invoke({"messages": [("user", "Hi")]}, {"configurable": {"thread_id": "s", "user_id": "bo"}})
    assert agent.sessions.get("s", user_id="ada").turns == 1


def test_a_fork_has_the_turns_and_the_summary_of_that_time_and_goes_its_own_way(db, make_agent):
    early, late = "<summary>Early summary</summary>", "<summary>Late summary</summary>"
    replies = "A1", "A2", "A3", early, "A4", "A5", late, "Forked", late
    agent = make_agent(*replies, keep_turns=1, fold_turns=2)
    for number in range(1, 6):
        agent.send(f"Q{number}", session_id="s")
    original = agent.sessions.get("s")
    fork = agent.sessions.fork("s", turn=3)
    assert agent.sessions.trace(fork.id) == agent.sessions.trace("s")[:3]
    assert agent.sessions.get("s") == original
    agent.sessions.delete("s")
    assert agent.send("Other", session_id=fork.id).number == 4
    prompt = text_of(agent.script.requests[-1])
    assert "Early summary" in prompt and "A3" in prompt and "Q4" not in prompt


def test_a_fork_needs_a_turn_that_exists_and_a_free_id(db, make_agent):
    agent = make_agent("Yes.")
    agent.send("Hi", session_id="s")
    for options in ({"turn": 2}, {"turn": -1}, {"turn": "1"}, {"new_id": "s"}):
        with pytest.raises(InvalidInput):
            agent.sessions.fork("s", **options)
    assert agent.sessions.fork("s", turn=0).turns == 0


@pytest.mark.parametrize("way", ["delete", "forget", "expire"])
def test_a_removed_session_leaves_no_trace(db, make_agent, way):
    script = [
        call("mail", text=SECRET),
        f"Sent {SECRET}. " * 500,
        "Kept.",
        f"<summary>Of {SECRET}</summary>",
        call("mail", text=SECRET),
    ]
    clock = Clock()
    agent = make_agent(*script, "Staying.", tools=[mail], keep_turns=1, fold_turns=1, clock=clock)
    who = {"session_id": f"id-{SECRET}", "user_id": f"user-{SECRET}"}
    agent.send(f"Mail {SECRET}", **who)
    agent.resume(**who, decisions=[{"type": "approve"}])
    agent.graph.invoke({"messages": [("user", SECRET)]}, {"configurable": {"thread_id": who["session_id"]} | who})
    if way == "expire":
        agent.script.replies.pop(0)
    else:
        assert agent.send("Again", **who).pending
    clock.advance(31)
    agent.send("I stay", session_id="other")
    assert SECRET in everything_in(agent)
    if way == "delete":
        agent.sessions.delete(**who)
    elif way == "forget":
        agent.profiles.add(f"Likes {SECRET}", user_id=who["user_id"])
        assert agent.sessions.forget_user(who["user_id"]) == 1
    else:
        assert agent.sessions.expire() == [who["session_id"]]
    assert everything_in(agent).count(SECRET[2:]) == 0
    assert agent.sessions.get("other").messages[-1].content == "Staying."


def test_a_deleted_sessions_space_is_used_again(make_agent):
    agent, pages = make_agent(*["word " * 10_000] * 5), []
    for _ in range(5):
        agent.sessions.delete(agent.send("Talk").session_id)
        pages += agent.setup.store.db.query("PRAGMA page_count")
    assert pages[-1] == pages[1]


def test_expiry_spares_the_recent_the_loaded_and_the_waiting(db, make_agent):
    clock = Clock()
    agent = make_agent("Yes.", "Yes.", call("mail", text="hi"), "Yes.", tools=[mail], clock=clock)
    agent.send("Hi", session_id="old")
    agent.send("Hi", session_id="theirs", user_id="bo")
    agent.send("Mail", session_id="waiting")
    clock.advance(2)
    agent.send("Hi", session_id="recent")
    clock.advance(29)
    agent.sessions.load(agent.sessions.export("old"), session_id="loaded")
    assert sorted(agent.sessions.expire(dry_run=True)) == ["old", "theirs"]
    assert agent.sessions.expire(user_id="bo") == ["theirs"]
    assert agent.sessions.expire() == ["old"]
    assert ids(agent.sessions.list()) == ["loaded", "recent", "waiting"]


def test_expiry_spares_a_session_in_mid_turn(db, make_agent):
    agent = make_agent(lambda _: f"Expired {agent.sessions.expire(0)}")
    assert agent.send("Hi").reply == "Expired []"


@pytest.mark.parametrize("days", [-1, float("nan"), "30", None, False])
def test_expiry_refuses_days_that_are_no_number(make_agent, days):
    with pytest.raises(InvalidInput, match="days"):
        make_agent().sessions.expire(days)


def test_no_query_of_a_sessions_life_scans_a_table(make_agent):
    agent = make_agent(*["Yes."] * 3)
    database, statements = agent.setup.store.db, []
    agent.send("Hi", session_id="s")
    database.connection.set_trace_callback(statements.append)
    agent.send("Hi again", session_id="s")
    agent.sessions.list()
    agent.sessions.trace("s", last=1)
    agent.sessions.delete(agent.sessions.fork("s").id)
    agent.sessions.expire(0, user_id="bo", dry_run=True)
    agent.sessions.expire(0)
    agent.sessions.forget_user("bo")
    database.connection.set_trace_callback(None)
    asked = {sql for sql in statements if sql.lstrip().startswith(("SELECT", "UPDATE", "DELETE"))}
    steps = [(step, sql) for sql in asked for *_, step in database.query(f"EXPLAIN QUERY PLAN {sql}")]
    tables = ("sessions", "journal", "ledger", "profile", "checkpoints", "writes")
    assert len(steps) > 20
    assert [(step, sql) for step, sql in steps if step.split()[0] == "SCAN" and step.split()[1] in tables] == []


def test_a_session_that_awaits_approval_moves_from_sqlite_to_postgres(postgres, make_agent):
    source = make_agent("Hello.", call("mail", text="hi"), tools=[mail])
    source.send("Hi", session_id="s")
    pending = source.send("Mail it", session_id="s").pending
    target = make_agent("Done.", tools=[mail], db=postgres.new_database())
    loaded = target.sessions.load(source.sessions.export("s")).pending
    assert [(each.id, each.args) for each in loaded] == [(each.id, each.args) for each in pending]
    assert target.sessions.trace("s") == source.sessions.trace("s")
    assert target.resume("s", decisions=[{"type": "approve"}]).calls[0].result == "Sent hi"
    assert_valid(target.script.requests[-1].messages)
