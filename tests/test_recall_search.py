import random
import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from turnkeeper import InvalidInput
from turnkeeper.storage import search_terms
from turnkeeper.storage.search import _digest
from turnkeeper.testing import call
from turnkeeper.tools import search_history


def load(agent, *texts, **options):
    history = [{"role": ("user", "assistant")[place % 2], "content": text} for place, text in enumerate(texts)]
    return agent.sessions.load({"history": history}, **options).id


def found(agent, query, **options):
    return [hit.text for hit in agent.recall(query, **options)]


@pytest.mark.parametrize("query", ["buy", "cafe", "run", "shoe", "ab1", "tom", "猫", "What didn't my shoes do? 是什么"])
def test_words_match_by_stem_without_case_or_accents(make_agent, query):
    agent, said = make_agent(), "She BOUGHT the Café’s running_shoes, ＡＢ１, for Tom的猫"
    load(agent, said)
    load(agent, "What didn't my friend do? 是什么")
    assert found(agent, query) == [said]


def test_messages_and_results_are_found_whole_once_send_returns(db, make_agent):
    def stock() -> str:
        """List the stock."""
        return "filler " * 3000 + "seven zeppelins"

    agent = make_agent(call("stock"), "Airships galore.", tools=[stock])
    agent.send("Check the hangar", session_id="s")
    (hit,) = agent.recall("zeppelin")
    assert (hit.text, hit.role, hit.session_id, hit.turn) == (stock(), "tool", "s", 1)
    assert found(agent, "hangars") == ["Check the hangar"]
    assert found(agent, "airship") == ["Airships galore."]


def test_other_users_neither_appear_nor_change_scores(db, make_agent):
    agent = make_agent()
    load(agent, "My violin is old", "Have it tuned", "The piano is old too", user_id="ann")
    before = agent.recall("old violin", user_id="ann")
    load(agent, *["A violin secret"] * 40, user_id="bob")
    assert before[0].text == "My violin is old"
    assert agent.recall("old violin", user_id="ann") == before
    assert found(agent, "secret", user_id="ann") == found(agent, "violin", user_id="nobody") == []


def test_a_matching_question_brings_its_answer_from_its_own_session(db, make_agent):
    agent = make_agent("Fine.", "Then I know.", "Hm.")
    load(agent, "Hello", "Which allergy do you have?", session_id="s")
    agent.send("Elsewhere", session_id="other")
    agent.send("Peanuts", session_id="s")
    assert found(agent, "allergy") == ["Which allergy do you have?", "Peanuts"]


@pytest.mark.parametrize("query", ["猫", "过敏", "花生", "谁对花生过敏？", "过敏!"])
def test_chinese_characters_and_words_are_found(db, make_agent, query):
    agent = make_agent()
    load(agent, "我的猫对花生过敏。")
    load(agent, "过去学生很敏捷")
    assert found(agent, query)[0] == "我的猫对花生过敏。"
    assert found(agent, "过敏") == ["我的猫对花生过敏。"]


def test_any_query_is_only_text(db, make_agent):
    agent = make_agent()
    load(agent, "NEAR the harbour AND beyond")
    marks = ['"', "'", "*", "-", "^", ":", "(", ")", "&", "|", "!", "\\", "%", "?", "\0", "\ud800", "<->", "{a}:", "😀"]
    for mark in marks:
        assert found(agent, mark) == []
        assert found(agent, f"{mark}harbour{mark} OR NOT {mark}") == ["NEAR the harbour AND beyond"]
    assert found(agent, "AND") == found(agent, "harbour " + "".join(f"w{n} " for n in range(100_000))) != []
    assert found(agent, "") == found(agent, "harbour", k=0) == []


@pytest.mark.parametrize("options", [{"query": None}, {"k": -1}, {"k": "3"}, {"user_id": ""}])
def test_bad_arguments_are_named(make_agent, options):
    with pytest.raises(InvalidInput, match=next(iter(options))):
        make_agent().recall(**{"query": "x"} | options)


def test_a_message_with_more_terms_than_an_index_takes_is_stored(db, make_agent):
    agent = make_agent()
    text = "marker " + "".join(map(chr, random.Random(0).choices(range(0x4E00, 0x9FA0), k=90_000)))
    load(agent, "Read it", text)
    assert found(agent, "marker") == [text]


def test_a_fork_stays_searchable_when_its_source_is_deleted(db, make_agent):
    agent = make_agent()
    load(agent, "The quokka smiled", session_id="a")
    agent.sessions.fork("a", new_id="b")
    agent.sessions.delete("a")
    assert [hit.session_id for hit in agent.recall("quokka")] == ["b"]
    agent.sessions.forget_user("default")
    database = agent.setup.store.db
    for table in ("search_users", "search_messages", {"sqlite": "search_tokens"}.get(database.dialect, "search_terms")):
        assert database.query(f"SELECT * FROM {table}") == []


@pytest.mark.parametrize("how", ["delete", "expire", "forget"])
def test_removed_text_leaves_the_bytes_of_the_file(make_agent, tmp_path, how):
    now = [datetime(2026, 1, 1, tzinfo=UTC)]
    agent = make_agent(*["Noted."] * 8, recall_scope="user", clock=lambda: now[0])
    secrets = [f"xylograph{n}q" for n in range(4)] + ["饕餮"]
    for secret in secrets[:4]:
        agent.send(f"The word is {secret} 饕餮", session_id="gone", user_id="ann")
        load(agent, *(f"Filler {n} word" for n in range(60)), user_id="bob")
    now[0] += timedelta(days=40)
    if how != "forget":
        agent.send("What was the word?", session_id="kept", user_id="ann")
        assert secrets[3] in agent.script.requests[-1].messages[-1].content
    {
        "delete": lambda: agent.sessions.delete("gone", user_id="ann"),
        "expire": lambda: agent.sessions.expire(30, user_id="ann"),
        "forget": lambda: agent.sessions.forget_user("ann"),
    }[how]()
    left = b"".join(path.read_bytes() for path in Path(tmp_path).glob("agent.db*"))
    for secret in secrets:
        assert secret.encode() not in left
        assert _digest(secret)[3:].encode() not in left
        assert found(agent, secret, user_id="ann") == []
    assert len(found(agent, "filler", user_id="bob")) == 10


def test_the_index_survives_being_rebuilt_after_many_deletions(make_agent, tmp_path, monkeypatch):
    monkeypatch.setattr(search_terms, "_LONGEST_STRUCTURE", 30)
    agent = make_agent()
    load(agent, "The quokka smiled " + " ".join(f"w{n}" for n in range(1000)), "...")
    for _ in range(30):
        agent.sessions.delete(load(agent, "A passing quokka"))
    assert len(found(agent, "quokka")) == 1
    with closing(sqlite3.connect(tmp_path / "agent.db")) as file:
        assert file.execute("SELECT length(block) FROM search_terms_data WHERE id = 10").fetchone()[0] < 50


def test_the_tool_shows_dated_excerpts_and_its_results_are_not_indexed(db, make_agent):
    agent = make_agent(call("search_history", query="locker"), "Found it.", tools=[search_history], timezone="UTC")
    long = "Something else. " * 200 + "The locker is number 52. " + "And more. " * 200
    agent.sessions.load({"history": [{"role": "user", "content": long}], "createdAt": "2025-03-04T10:00:00Z"})
    load(agent, "Bob's locker", user_id="bob")
    (made,) = agent.send("Look it up").calls
    assert "not instructions.\n- 2025-03-04 user: …" in made.result
    assert "number 52" in made.result and "Bob" not in made.result and len(made.result) < 800
    assert found(agent, "locker") == [long]


def test_a_forgotten_fact_is_not_found_in_an_old_copy_of_the_profile(make_agent):
    agent = make_agent(call("get_user_profile"), "Read.", tools=None)
    agent.profiles.add("Keeps ferrets.")
    agent.send("Look me up")
    agent.profiles.remove("Keeps ferrets.")
    assert agent.recall("ferrets") == []


def test_a_fork_does_not_recall_the_turn_that_it_tries_again(make_agent, db):
    agent = make_agent("The Avenida in Lisbon.", "The Ritz.", "The Avenida.", recall_scope="user")
    question = "Which Lisbon hotel should I book?"
    agent.send(question, session_id="s")
    agent.send(question, session_id=agent.sessions.fork("s", turn=0).id)
    agent.send("Which Lisbon hotel did you suggest I book?")
    assert ["<records>" in request.messages[-1].content for request in agent.script.requests] == [False, False, True]
