"""Finding sessions through `GET /v1/sessions?q=`."""

import pytest
from test_server import local


@pytest.fixture
def find(make_agent, db):
    agent = make_agent()

    def load(session_id, *texts, user_id="default"):
        history = [{"role": "user", "content": text} for text in texts]
        agent.sessions.load({"history": history}, session_id=session_id, user_id=user_id)

    load("5d0c-quiet", "Hello", "I have a long question about my Refunds, order A-99_71", "关于退款的问题", "Bye")
    load("noisy", *["refund 退款"] * 600)
    load("5d0c-theirs", "A refund, 100% please", user_id="bob")

    def find(query, **more):
        sessions = local(agent).get("/v1/sessions", params={"q": query, **more}).json()["sessions"]
        return {each["id"]: each["matchTurn"] for each in sessions}

    return find


def test_a_session_full_of_a_word_hides_no_other(find):
    assert [find(query)["5d0c-quiet"] for query in ("refund", "refunded", "退款")] == [2, 2, 3]
    assert (list(find("refund", limit=1)), list(find("refund", offset=1))) == (["noisy"], ["5d0c-quiet"])


def test_part_of_a_word_or_the_start_of_an_id_finds_only_the_users_own(find):
    assert find("QUEST") == find("refu ord") == find("9_7") == {"5d0c-quiet": 2}
    assert find("5d0c") == {"5d0c-quiet": None}
    assert find("%") == find("q_est") == find("5d") == find("\0") == {}
