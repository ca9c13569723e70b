import copy
import json
import random
from datetime import UTC, datetime

import pytest

from support.history import assert_valid, text_of
from turnkeeper import InvalidInput, tool
from turnkeeper.cli import main
from turnkeeper.sessions import shapes
from turnkeeper.testing import call

paid = []


@tool(idempotent=True)
def price(item: str) -> float:
    """Look up a price."""
    return 2.5


@tool(approval=True)
def pay(amount: float) -> str:
    """Pay."""
    paid.append(amount)
    return "paid"


@pytest.fixture
def agent(make_agent):
    """Session `s` has calls, an edit, a summary, and an approval that waits."""
    paid.clear()
    replies = [
        call("price", item="灯"),
        "2.50",
        call("pay", amount=1),
        "Paid.",
        "<summary>They bought a lamp.</summary>",
    ]
    agent = make_agent(*replies, tools=[price, pay], keep_turns=1, fold_turns=1)
    agent.send("灯多少钱？", session_id="s")
    agent.send("Pay it", session_id="s")
    agent.resume("s", decisions=[{"type": "edit", "edited_action": {"name": "pay", "args": {"amount": 2.5}}}])
    agent.script.replies = [[call("price", item="oil"), call("pay", amount=9)]]
    assert agent.send("And oil", session_id="s").status == "needs_approval"
    assert agent.sessions.get("s").summary
    return agent


def load(agent, *history, **rest):
    return agent.sessions.get(agent.sessions.load({"history": list(history), **rest}).id)


def said(role, content, **rest):
    return {"role": role, "content": content, **rest}


def function(call_id, name, arguments):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}}


@pytest.mark.parametrize("sort_keys", [False, True])
def test_an_export_round_trips_with_its_trace(agent, sort_keys):
    export = agent.sessions.export("s")
    agent.sessions.load(json.loads(json.dumps(export, sort_keys=sort_keys)), session_id="copy")
    assert agent.sessions.export("copy") == export | {"id": "copy"}
    assert agent.sessions.get("copy").messages == agent.sessions.get("s").messages
    if not sort_keys:
        assert agent.sessions.trace("copy") == agent.sessions.trace("s")
    assert len(agent.sessions.trace("copy")) == 3


def test_a_waiting_approval_moves_to_another_database(agent, make_agent, db, tmp_path):
    other = make_agent(
        "Done.",
        "<summary>They paid for it.</summary>",
        tools=[price, pay],
        db=db if "://" in db else tmp_path / "other.db",
    )
    info = other.sessions.load(agent.sessions.export("s"), user_id="ada")
    assert (info.id, info.pending[0].id, info.pending[0].args) == (
        "s",
        agent.sessions.get("s").pending[0].id,
        {"amount": 9},
    )
    assert other.resume("s", user_id="ada", decisions=[{"type": "approve"}]).reply == "Done."
    assert paid == [2.5, 9]
    assert_valid(other.script.requests[0].messages)


def test_the_export_of_every_fork_loads(agent):
    for turn in range(4):
        export = agent.sessions.export(agent.sessions.fork("s", turn=turn).id)
        assert agent.sessions.load(export, session_id=f"f{turn}").turns == turn


def without(kind):
    return lambda export: export["journal"].remove(next(e for e in export["journal"] if e["kind"] == kind))


@pytest.mark.parametrize(
    ("edit", "message"),
    [
        (lambda e: e.update(version=99, journal=None), "version 99.*Upgrade"),
        (lambda e: e.update(format="other"), "At format"),
        (lambda e: e.pop("ledger"), "At ledger: this is missing"),
        (lambda e: e["journal"][0].update(text=5), r"journal\[0\].text: this should be text"),
        (lambda e: e["journal"][0].update(at="soon"), r"journal\[0\].at"),
        (lambda e: e["journal"][0].pop("key"), r"journal\[0\].key"),
        (lambda e: e["journal"].append(e["journal"][-1]), r"\].seq"),
        (lambda e: e["pending"][0]["args"].update(amount=1), r"pending\[0\]"),
        (lambda e: e["journal"][0]["data"].update(n=2**64), r"journal\[0\].data.*64 bits"),
        (without("user"), "no user message has opened turn 1"),
        (without("tool"), "a call has no result"),
        (without("text"), r"data.request.*missing"),
    ],
)
def test_a_broken_export_is_refused_with_its_place(agent, edit, message):
    export = agent.sessions.export("s")
    edit(export)
    with pytest.raises(InvalidInput, match=message):
        agent.sessions.load(export, session_id="broken")
    assert [info.id for info in agent.sessions.list()] == ["s"]


def places(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from places(value[key])


def test_any_edit_is_refused_or_leaves_a_session_that_works(agent):
    export, chance, refused = agent.sessions.export("s"), random.Random(7), 0
    values = [None, "", "x", "\ud800\0", 0, 1, 3, -1, 10**30, 0.5, float("nan"), True, [], {}, [1], {"a": 1}]
    for number in range(150):
        edited = copy.deepcopy(export)
        parent, key = chance.choice(list(places(edited)))
        if chance.random() < 0.3:
            del parent[key]
        else:
            parent[key] = chance.choice(values)
        try:
            agent.sessions.load(edited, session_id=str(number))
        except InvalidInput as error:
            assert "\n" not in str(error)
            refused += 1
            continue
        assert main(["trace", str(number), "--last", "3", "--db", agent.settings.db]) == 0
        agent.script.replies = ["Fine.", "<summary>They paid for it.</summary>"]
        assert agent.send("Go on", session_id=str(number)).reply == "Fine."
        assert_valid(agent.sessions.get(str(number)).messages)
    assert 0 < refused < 150
    assert len(agent.sessions.list()) == 151 - refused


def test_a_plain_history_goes_on(make_agent):
    agent = make_agent("Wednesday.")
    session = load(
        agent,
        said("user", "My plan?"),
        said("tool", {"meeting": "周三"}, name="calendar"),
        said("model", [{"type": "text", "text": "A meeting."}, "That is all."]),
        createdAt="2025-03-03T09:00:00+08:00",
    )
    assert [(m.role, m.content) for m in session.messages] == [
        ("user", "My plan?"),
        ("assistant", ""),
        ("tool", '{"meeting":"周三"}'),
        ("assistant", "A meeting.\nThat is all."),
    ]
    assert (session.title, session.status, session.messages[1].calls[0].name) == ("My plan?", "answered", "calendar")
    agent.send("Which day?", session_id=session.id)
    assert_valid(agent.script.requests[0].messages)
    assert "[Monday 2025-03-03 09:00 UTC+08:00]\nMy plan?" in text_of(agent.script.requests[0])


@pytest.mark.parametrize(
    "time", ["2023-11-14T22:13:20Z", "2023-11-14 22:13:20", 1_700_000_000, 1.7e9, 1_700_000_000_000, "1700000000"]
)
def test_times_are_read_in_each_form(make_agent, time):
    session = load(make_agent(), said("user", "a"), said("user", "b", timestamp=1_800_000_000), createdAt=time)
    assert session.created_at == session.messages[0].at == datetime(2023, 11, 14, 22, 13, 20, tzinfo=UTC)
    assert session.messages[1].at.timestamp() == 1_800_000_000


def test_an_unknown_time_is_not_told_to_the_model(make_agent):
    agent = make_agent("ok")
    agent.send("b", session_id=load(agent, said("user", "a"), said("model", None)).id)
    assert agent.script.requests[0].messages[1].content == "a"


def test_openai_calls_meet_their_results_and_none_is_left_to_run(make_agent):
    paid.clear()
    agent = make_agent("ok", tools=[pay])
    calls = [function("a", "price", '{"item": "x"}'), function("b", "price", "{oops")]
    session = load(
        agent,
        said("user", "Prices?"),
        said("assistant", None, tool_calls=calls),
        said("tool", "second", tool_call_id="b"),
        said("tool", "first", tool_call_id="a"),
        {"role": "assistant", "tool_calls": [function("a", "pay", {"amount": 10**30})]},
    )
    assert_valid(session.messages)
    made = [(c.args, c.status, c.result[:6]) for message in session.messages for c in message.calls]
    assert made[:2] == [({"item": "x"}, "ok", "first"), ({"arguments": "{oops"}, "ok", "second")]
    assert made[2][1] == "unknown"
    assert (agent.resume(session.id).reply, paid) == ("ok", [])
    agent.script.replies = ["again"]
    assert agent.send("More", session_id=session.id).reply == "again"


def test_system_and_leading_messages_are_kept(make_agent):
    agent = make_agent("ok")
    session = load(agent, said("system", "She is allergic to nuts."), said("model", "Hello!"), said("user", "Hi"))
    assert [m.role for m in session.messages] == ["user", "assistant", "user"]
    assert any("allergic" in step.text for step in agent.sessions.trace(session.id, turn=1)[0].steps)
    agent.resume(session.id)
    assert "allergic" in text_of(agent.script.requests[0])
    assert "Hello!" in text_of(agent.script.requests[0])


def test_any_plain_history_becomes_a_valid_one_whose_export_loads(make_agent):
    agent, chance = make_agent(), random.Random(3)
    for _ in range(60):
        history = []
        for number in range(chance.randrange(12)):
            role = chance.choice(["user", "model", "assistant", "tool", "tool", "system"])
            extra = {"tool_call_id": chance.choice([None, "a", "b"]), "name": chance.choice([None, "f", "g"])}
            if role == "assistant":
                extra["tool_calls"] = [function(chance.choice([None, "a", "b"]), "f", "{}") for _ in range(2)]
            history.append(said(role, f"<{number}>", **extra))
        session = load(agent, *history)
        export = agent.sessions.export(session.id)
        assert_valid(session.messages)
        assert all(message["content"] in json.dumps(export) for message in history)
        assert agent.sessions.load(export, session_id=session.id + "2").turns == session.turns


def nested(depth):
    return [nested(depth - 1)] if depth else []


@pytest.mark.parametrize(
    ("data", "message"),
    [
        ([], "neither an export"),
        ({"history": "x"}, "At history: this should be a list"),
        ({"history": [said("user", "a"), said("robot", "b")]}, r"history\[1\].role"),
        ({"history": [{"role": "user", "parts": ["a"]}]}, r"history\[0\].content: this is missing"),
        ({"history": [said("user", [{"type": "image_url"}])]}, r"history\[0\].content\[0\].*holds no data"),
        ({"history": [said("user", b"a")]}, "bytes is not a JSON value"),
        ({"history": [said("tool", nested(200))]}, "nested more than 100"),
        ({"history": [], "createdAt": "03/04/2025"}, "At createdAt"),
        ({"history": [], "createdAt": 1e300}, "At createdAt"),
    ],
)
def test_a_bad_plain_history_is_refused_with_its_place(make_agent, data, message):
    agent = make_agent()
    with pytest.raises(InvalidInput, match=message):
        agent.sessions.load(data, session_id="s")
    assert agent.sessions.forget_user("default") == 0


def test_a_session_over_the_size_limit_is_refused(make_agent, monkeypatch):
    monkeypatch.setattr(shapes, "MAX_CHARS", 100)
    with pytest.raises(InvalidInput, match="100 characters"):
        load(make_agent(), said("user", "x" * 101))
