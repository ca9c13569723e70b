"""The command on a pseudo-terminal, as a person meets it."""

import io
import os
import sys
import threading

import pytest

from support.model_server import Reply, calls
from turnkeeper import TextDelta, TextWithdrawn, Turn, Usage
from turnkeeper.cli.screen import Screen
from turnkeeper.results import Status

pexpect = pytest.importorskip("pexpect")
pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
READY = "\x1b\\[\\?2004h"  # The prompt turns bracketed paste on.
FUSSY_AGENT = """
from turnkeeper import Agent, InvalidInput

class Fussy(Agent):
    def stream(self, message, **options):
        if "please" not in message:
            raise InvalidInput("Say please.")
        yield from super().stream(message, **options)

agent = Fussy()
"""


def start(*words):
    env = os.environ | {"TERM": "xterm", "PROMPT_TOOLKIT_NO_CPR": "1"}
    return pexpect.spawn(sys.executable, ["-m", "turnkeeper", *words], env=env, encoding="utf-8", timeout=90)


@pytest.mark.slow
def test_a_chat_recalls_lines_cancels_a_turn_and_asks_for_approval(model_server, make_agent, monkeypatch):
    agent = make_agent()
    monkeypatch.setenv("AGENT_APPROVE_TOOLS", "remember")
    agent.sessions.load({"history": [{"role": "user", "content": "an old line"}]})
    asked, release = threading.Event(), threading.Event()

    def held(reply):
        return lambda body: (asked.set(), release.wait(60), reply)[-1]

    model_server.script = [held(Reply("Too late.")), held(calls("remember", fact="likes tea")), "**Not** kept."]
    with start("chat", "-s", "s1") as chat:
        chat.expect(READY)
        chat.send("\x1b[A")
        chat.expect("an old line")
        chat.send("\r")
        assert asked.wait(60)
        asked.clear()
        chat.sendintr()
        chat.expect("Cancelled")
        chat.expect(READY)
        chat.send("I like tea\r")
        assert asked.wait(60)
        chat.send("y\r")  # Typed before the question, so it must not approve.
        release.set()
        chat.expect("Run it")
        chat.send("n\r")
        chat.expect("\x1b\\[1mNot")
        chat.expect(READY)
        chat.sendeof()
        chat.expect("--session s1")
        assert chat.expect(pexpect.EOF) == chat.wait() == 0
    messages = agent.sessions.get("s1").messages
    assert [m.content for m in messages if m.role == "user"] == ["an old line", "I like tea"]
    assert [call.status for m in messages for call in m.calls] == ["rejected"]


@pytest.mark.slow
def test_a_refused_message_is_kept_and_saving_over_a_file_asks_first(model_server, tmp_path):
    (tmp_path / "plan.md").write_text("Swim.")
    (tmp_path / "app.py").write_text(FUSSY_AGENT)
    with start("chat", "--agent", "app.py:agent", "-f", "plan.md") as chat:
        for typed, shown in (("Read this\r", "Say please"), (", please\r", "All right")):
            chat.expect(READY)
            chat.send(typed)
            chat.expect(shown)
        assert all(text in str(model_server.requests[0]["messages"]) for text in ("Read this, please", "Swim."))
        (tmp_path / "plan.md").write_text("Mine.")
        for answer, shown, left in (("", "Nothing was saved", "Mine."), ("y", "Saved", "Swim.")):
            chat.expect(READY)
            chat.send("/save\r")
            chat.expect("Replace it")
            chat.send(f"{answer}\r")
            chat.expect(shown)
            assert (tmp_path / "plan.md").read_text() == left


@pytest.mark.parametrize(("options", "answer", "left"), [([], "", 1), ([], "y", 0), (["--yes"], None, 0)])
def test_deleting_asks_first(make_agent, options, answer, left):
    agent = make_agent()
    agent.sessions.load({"history": [{"role": "user", "content": "hi"}]}, session_id="s1")
    with start("sessions", "delete", "s1", *options) as command:
        if answer is not None:
            command.expect_exact("[y/N]")
            command.sendline(answer)
        command.expect(pexpect.EOF)
    assert len(agent.sessions.list()) == left


def test_withdrawn_text_leaves_the_screen(monkeypatch):
    class Terminal(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setattr(sys, "stdout", terminal := Terminal())
    screen = Screen()

    def redrawn():
        """Printing draws the changing part again."""
        before = terminal.tell()
        screen.console.print()
        return terminal.getvalue()[before:]

    def events():
        yield TextDelta("a draft")
        assert "a draft" in redrawn()
        yield TextWithdrawn()
        assert "a draft" not in redrawn().rpartition("\x1b[2K")[2]
        yield Turn("s", 1, Status.ANSWERED, "The reply.", [], [], Usage())

    screen.follow(events())
    assert "The reply." in terminal.getvalue().rpartition("a draft")[2]


SLOW_START = """
import os, time
from pathlib import Path
from turnkeeper import Agent

class Slow(Agent):
    def warm_up(self, model=None, on_stage=None):
        os.write(2, b"a native bar")
        on_stage("Reading the prompt")
        while not Path("ready").exists():
            time.sleep(0.01)

agent = Slow(tools=[])
"""


@pytest.mark.slow
def test_an_engines_own_progress_bars_stay_off_the_screen(tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_START)
    with start("ask", "Hi", "--agent", "slow.py:agent", "--model", "local") as ask:
        ask.expect("Reading the prompt")
        assert "a native bar" not in ask.before
        ask.sendintr()
        ask.expect("Cancelled before anything was sent")


@pytest.mark.slow
def test_the_model_is_prepared_while_the_user_types(model_server, tmp_path):
    (tmp_path / "slow.py").write_text(SLOW_START)
    with start("chat", "--agent", "slow.py:agent") as chat:
        chat.expect(READY)
        chat.expect("Reading")
        chat.send("Hi\r")
        chat.expect(r"Reading the prompt · \d+s · Ctrl-C cancels")
        assert model_server.requests == []
        (tmp_path / "ready").touch()
        chat.expect("1 request")
        chat.expect(READY)
        chat.sendeof()
        assert chat.expect(pexpect.EOF) == chat.wait() == 0
