"""Regenerating, editing and renaming in the terminal, and what it shows of progress, events, versions and cost."""

import sys
from datetime import UTC, datetime, timedelta
from pathlib import Path

import pytest

from support.images import RED, encoded
from support.model_server import calls

TOOLS = '''
import time
from pathlib import Path
from turnkeeper import ToolContext

def write(text: str, ctx: ToolContext) -> str:
    """Write the notes."""
    ctx.progress("Inking \\x1b[2J")
    while Path("hold").exists():
        time.sleep(0.05)
    ctx.files["notes.txt"] = text
    return "Written."
'''


@pytest.fixture
def writing(monkeypatch):
    Path("own").mkdir()
    Path("own/write.py").write_text(TOOLS)
    monkeypatch.setenv("AGENT_TOOLS_DIR", "own")


def said(make_agent):
    return [each.content for each in make_agent().sessions.get("s").messages if each.content]


def test_a_turn_is_retried_and_edited_in_place_with_its_attachments(command, model_server, make_agent):
    Path("a.txt").write_text("Sent along")
    Path("red.png").write_bytes(RED)
    model_server.script = ["A1", "A2", "B2", "C1"]
    lines = ["/file a.txt", "/image red.png", "Q1", "Q2", "/retry", "/edit", "", "/edit 1", "Q1 edited", "/usage"]
    code, out, err = command("chat", "-s", "s", lines=lines)
    assert (code, said(make_agent)) == (0, ["Q1 edited", "C1"]) and "Nothing was changed" in err
    assert "Sent along" in (sent := str(model_server.requests[-1])) and encoded(RED) in sent
    assert "4 requests" in next(row for row in out.splitlines() if row.startswith("This session"))
    assert "B2" in command("trace", "s", "--brief")[1]


@pytest.mark.parametrize("typed", ["/retry 0", "/retry 2", "/edit x", "/retry ²", "/rename " + "x" * 201], ids=range(5))
def test_a_command_that_cannot_be_followed_changes_nothing(command, model_server, make_agent, typed):
    model_server.script = ["A1"]
    code, _, err = command("chat", "-s", "s", lines=["/retry", "/rename Early", "Q1", typed])
    assert (code, err.count("turnkeeper:"), said(make_agent)) == (1, 3, ["Q1", "A1"])


def test_a_session_is_renamed_and_a_turn_replaced_from_a_script(command, model_server, make_agent):
    model_server.script = ["A1", "B1", "C1"]
    command("chat", "-s", "s", lines=["Q1", "/rename 里斯本"])
    assert "里斯本" in command("sessions", "list")[1]
    assert command("ask", "-s", "s", "--replace-turn", "1")[1] == "B1\n"
    command("ask", "-s", "s", "--replace-turn", "1", "Q")
    command("sessions", "rename", "Porto", "s")
    assert (said(make_agent), make_agent().sessions.get("s").title) == (["Q", "C1"], "Porto")


def test_changes_are_shown_against_the_last_version_that_stands(command, model_server, writing):
    model_server.script = [each for text in ("one", "two", "three") for each in (calls("write", text=text), "Done.")]
    _, out, err = command("chat", "-s", "s", lines=["Write", "Again", "/retry", "/show", "/versions"])
    assert "Changed since version 1:\n@@ -1 +1 @@\n-one\n+three" in err and "write: Inking \\x1b[2J" in err
    listed = command("files", "versions", "notes.txt", "s")[1]
    assert [row.split()[:2] for row in listed.splitlines()[1:]] == [["1", "1"], ["3", "2"]] and listed in out


def test_a_chat_takes_its_own_sessions_due_events_and_lists_those_ahead(command, model_server, make_agent):
    agent = make_agent("A1", clock=lambda: datetime.now(UTC) - timedelta(hours=1))
    agent.send("Q1", session_id="s")
    for session_id, text, minutes in (("s", "Tea time", 1), ("s", "Bed time", 999), ("other", "Not ours", 1)):
        agent.notify(session_id, text, at=timedelta(minutes=minutes))
    model_server.script = ["Have tea.", "Drink up."]
    _, out, err = command("chat", "-s", "s", lines=["/edit", "/retry"])
    assert out.split("\n")[1:] == ["Event: Tea time", "Have tea.", "Drink up.", ""] and "began with an event" in err
    assert [each.event for each in agent.sessions.get("s", last=1).messages] == [True, False]
    assert ": Bed time" in command("sessions", "show", "s")[1] and agent.sessions.get("other").inbox


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_on_a_terminal_progress_shows_and_a_message_is_edited_on_the_line(model_server, make_agent, writing):
    from test_terminal_interactive import READY, start

    Path("hold").touch()
    model_server.script = [calls("write", text="one"), "A1", "A2", "B1", "Have tea."]
    with start("chat", "-s", "s") as chat:

        def enter(keys, expected):
            chat.expect(READY)
            chat.send(keys)
            chat.expect(expected)

        enter("Write\r", "Inking")
        Path("hold").unlink()
        chat.expect("Turn 1")
        enter("More\r", "Turn 2")
        enter("/edit\r", "Editing turn 2")
        enter("\x03", "Nothing was changed")
        enter("/edit 1\r", "drop 1 later turn")
        chat.send("y\r")
        chat.expect("Editing turn 1")
        enter(" less\r", "Turn 1")
        chat.expect(READY)
        make_agent().notify("s", "Tea time", at=timedelta(seconds=1))
        chat.expect("Event: Tea time")
        chat.expect("Have tea.")
    assert said(make_agent) == ["Write less", "B1", "Tea time", "Have tea."]
