"""The commands of a chat, what it says of a turn, and naming a session by the start of its id."""

import pytest

from support.images import RED, encoded
from support.model_server import Reply, calls

FIRST, SECOND = "3f2a1111-0000-4000-8000-000000000000", "3f2a2222-0000-4000-8000-000000000000"


@pytest.fixture
def sessions(make_agent):
    sessions = make_agent().sessions
    for session_id in (FIRST, SECOND, "order-12"):
        history = [{"role": "user", "content": f"in {session_id}"}, {"role": "assistant", "content": "Yes."}]
        sessions.load({"history": history}, session_id=session_id)
    return sessions


def test_the_model_changes_for_later_turns_and_a_mistyped_one_changes_nothing(command, model_server):
    _, _, err = command("chat", lines=["one", "/model openai/other", "two", "/model ollama/absent", "three", "/model"])
    assert [body["model"] for body in model_server.requests] == ["mock", "other", "other"]
    assert "ollama pull absent" in err
    assert "The model is openai/other." in err
    assert "--model openai/other" in err


def test_undone_turns_leave_the_prompt_and_stay_in_the_first_session(command, model_server, make_agent):
    lines = ["/undo", "apples", "pears are ripe", "plums", "/undo", "/undo", "are pears ripe?"]
    code, _, err = command("chat", "-s", "s1", lines=lines)
    sent = str(model_server.requests[-1]["messages"])
    assert (code, "apples" in sent, "pears are ripe" in sent, "plums" in sent) == (0, True, False, False)
    assert "no turn to take back" in err
    assert [(info.id == "s1", info.turns) for info in make_agent().sessions.list()] == [(False, 2), (True, 3)]


def test_undo_names_the_side_effects_that_stay(command, model_server, monkeypatch, tmp_path):
    (tmp_path / "own").mkdir()
    (tmp_path / "own/pay.py").write_text('from turnkeeper import tool\n@tool\ndef pay(amount: int):\n    "Pay."')
    monkeypatch.setenv("AGENT_TOOLS_DIR", "own")
    model_server.script = [calls("pay", amount=5)]
    assert "Not undone: pay(amount=5)" in command("chat", lines=["Pay 5.", "/undo"])[2]


def test_usage_follows_each_reply_and_stays_out_of_stdout(command):
    _, out, err = command("chat", lines=["hi"])
    assert out == "All right.\n"
    assert "10 tokens in, 5 out · 1 request · " in err


@pytest.mark.parametrize(("finish", "mark"), [("length", "cut off at the token limit"), ("content_filter", "refused")])
def test_a_reply_that_is_not_whole_is_marked(command, model_server, finish, mark):
    model_server.default = Reply("Once upon a", finish=finish)
    assert mark in command("chat", lines=["A story"])[2]
    assert mark in command("ask", "A story")[2]
    assert mark in command("sessions", "show")[1]


@pytest.mark.usefixtures("sessions")
def test_the_start_of_an_id_names_a_session(command, model_server):
    assert "in order-12" in command("sessions", "show", "ord")[1]
    assert f"--session {SECOND}" in command("ask", "-s", "3f2a2", "hi")[2]
    assert f"--session {FIRST}" in command("chat", lines=["/open 3f2a1"])[2]
    assert command("resume", "3f2a1")[:2] == (0, "Yes.\n")
    assert command("sessions", "show", "3f2a1", "--user", "another")[0] == 1


def test_a_start_that_two_ids_share_is_refused(command, sessions):
    code, _, err = command("sessions", "delete", "3f2a")
    assert (code, FIRST in err, SECOND in err, len(sessions.list())) == (1, True, True, 3)


def test_the_start_of_a_chosen_name_changes_no_other_session(command, sessions):
    assert command("sessions", "delete", "order-1")[0] == 1
    command("ask", "-s", "order-1", "hi")
    assert (sessions.get("order-1").turns, sessions.get("order-12").turns) == (1, 1)


def test_an_image_goes_with_the_next_message_only_however_its_path_was_typed(command, model_server, tmp_path):
    (tmp_path / "my shot.png").write_bytes(RED)
    typed = ["/image my shot.png", "/image 'my shot.png' my\\ shot.png", "/image absent.png"]
    _, _, err = command("chat", "-s", "s", lines=[*typed, "one", "/image my shot.png", "/image", "two"])
    assert [str(body["messages"][-1]).count(encoded(RED)) for body in model_server.requests] == [3, 0]
    assert "no image file 'absent.png'" in err
    assert command("ask", "--image", "my shot.png", "-s", "s")[0] == 0
    assert encoded(RED) in str(model_server.requests[-1]["messages"][-1])
    assert command("sessions", "show", "s")[1].count("[image/png, 40×30]") == 4
    assert "[image/png, 40×30]" in command("trace", "s")[1]
