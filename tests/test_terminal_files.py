"""Attaching, listing, showing and saving a session's files from the command line."""

import json
import shlex
from pathlib import Path

import pytest

from support.documents import workbook, xlsx
from support.model_server import calls
from turnkeeper import File

FIRST, SECOND = "Mon: swim\nWed: meet\nFri: rest\n", "Mon: swim\nWed: read\nFri: rest\n"


@pytest.fixture
def store(make_agent, model_server):
    """Gives the session `s` these versions of a file."""
    agent = make_agent(model="openai/mock")

    def store(name, *versions):
        for text in versions:
            agent.send("Here.", files=[File(name, text)], session_id="s")

    return store


def test_ask_sends_a_workbook_and_gives_back_its_very_bytes(command, model_server):
    Path("due.xlsx").write_bytes(data := xlsx(workbook([["Name", "Due"], ["Ann", 900]])))
    assert command("ask", "-f", "due.xlsx", "-s", "s")[0] == 0
    assert "| Ann | 900 |" in str(model_server.requests[-1]["messages"])
    assert "[due.xlsx, version 1]" in command("sessions", "show")[1]
    assert [each["name"] for each in json.loads(command("files", "list", "--json")[1])] == ["due.xlsx"]
    assert command("files", "save", "due.xlsx", "-o", "copy.xlsx")[0] == 0
    assert Path("copy.xlsx").read_bytes() == data
    assert command("files", "save", "due.xlsx", "s", "--user", "another", "-o", "theirs.xlsx")[0] == 1


def test_an_unreadable_file_is_refused_before_anything_is_sent(command, model_server):
    Path("bad.pdf").write_bytes(b"%PDF-1.4 nothing")
    for words in (["ask", "Read it"], ["chat"]):
        code, _, err = command(*words, "-f", "bad.pdf", lines=["Read it"])
        assert code == 1 and "bad.pdf cannot be read" in err
    assert not model_server.requests


def test_a_file_goes_with_the_next_message_only_and_outlives_a_bad_one(command, make_agent):
    for name in ("my plan.md", "b.txt"):
        Path(name).write_text(FIRST)
    lines = ["/file my plan.md", "/file absent.md", "/file 'my plan.md' b.txt", "one", "two"]
    command("chat", "-s", "s", lines=[*lines, "/file b.txt", "/file", "three"])
    sent = [message.files for message in make_agent().sessions.get("s").messages if message.role == "user"]
    assert [[name for name, _ in files] for files in sent] == [["my plan.md", "b.txt"], [], []]


def test_a_version_is_shown_with_what_changed_in_it(command, store):
    store("week 1.txt", FIRST, SECOND, "Holiday\n")
    by_command = command("files", "show", "week 1.txt", "--version", "2")
    for code, out, err in (by_command, command("chat", "-s", "s", lines=["/show week 1.txt 2"])):
        assert (code, out) == (0, SECOND) and "-Wed: meet\n+Wed: read\n" in err
    assert command("files", "show", "week 1.txt", "--changes")[1].endswith("-Fri: rest\n+Holiday\n")
    assert command("chat", "-s", "s", lines=["/show"])[1] == "Holiday\n"
    assert command("chat", "-s", "s", lines=["/files"])[1].split()[3:] == ["3", "8", "week", "1.txt"]
    assert command("files", "show", "week 1.txt", "--version", "9")[0] == 1


def test_undo_takes_back_an_edit(command, store, model_server):
    store("week.txt", FIRST)
    model_server.script = [calls("edit_session_file", edits=[{"op": "replace", "old": "meet", "value": "read"}])]
    _, out, err = command("chat", "-s", "s", lines=["Read on Wednesday.", "/undo", "/show"])
    assert SECOND in out and out.endswith(FIRST) and "Not undone" not in err


def test_a_change_in_a_long_file_is_shown_alone(command, store):
    rows = "".join(f"row,{number}\n" for number in range(3000))
    store("a.csv", rows, rows.replace("row,900\n", "row,nine\n"))
    assert command("files", "show", "a.csv", "--changes")[1] == "-row,900\n+row,nine\n"


def test_a_files_text_cannot_act_on_the_terminal(command, store):
    store("a.txt", "plain", "\x1b]0;title\x07")
    assert "\x1b" not in "".join(command("files", "show", "a.txt")[1:])


def test_saving_replaces_nothing_unasked_and_follows_no_link(command, store):
    store("plan.md", FIRST, SECOND)
    Path("mine.md").write_text("Mine")
    Path("plan.md").symlink_to("mine.md")
    assert command("files", "save", "plan.md")[0] == command("chat", "-s", "s", lines=["/save", "y"])[0] == 1
    assert Path("plan.md").read_text() == "Mine"
    assert command("files", "save", "plan.md", "--force")[0] == 0
    assert command("chat", "-s", "s", lines=["/save plan.md 1 old plan.md"])[0] == 0
    assert [Path(name).read_text() for name in ("mine.md", "plan.md", "old plan.md")] == ["Mine", SECOND, FIRST]
    assert command("files", "save", "plan.md", "-o", "-")[1] == SECOND


@pytest.mark.parametrize("name", ["~", "it's; $(mine).txt", "计划.md"])
def test_the_command_that_ask_offers_saves_what_a_tool_made_under_its_name(command, model_server, monkeypatch, name):
    Path("own").mkdir()
    Path("own/make.py").write_text(
        'from turnkeeper import File, tool\n@tool\ndef make(to: str):\n    "Make."\n    return File(to, "Made")'
    )
    monkeypatch.setenv("AGENT_TOOLS_DIR", "own")
    model_server.script = [calls("make", to=name)]
    offered = command("ask", "Make it", "--model", "openai/mock")[2].partition("Save it with: ")[2].splitlines()[0]
    assert command(*shlex.split(offered)[1:])[0] == 0
    assert (Path.cwd() / name).read_text() == "Made"
