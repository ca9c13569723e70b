import io
import json
import re
import subprocess
import sys
from pathlib import Path

import pytest
from rich.cells import cell_len
from rich.console import Console

from support.model_server import Reply, calls
from turnkeeper.cli import COMMANDS, main
from turnkeeper.cli.markdown import Reply as Rendered

NASTY = "a\x1b[2J\x1b]0;title\x07\x9b\r\u202e[red]b[/red][/oops]"
ACTIVE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202e]")
APP = '''
from pathlib import Path
from langgraph.types import interrupt
from turnkeeper import Agent, OutcomeUnknown, tool

@tool(approval=True)
def pay(to: str, amount: int) -> str:
    """Pay someone."""
    print("paying")
    with Path("paid").open("a") as file:
        file.write(f"{amount};")
    return f"paid {to}"

def quiz() -> str:
    """Ask."""
    return "chose " + interrupt("Which colour?")

def ship() -> str:
    """Ship."""
    raise OutcomeUnknown("The line dropped.")

def agent():
    return Agent(tools=[pay, quiz, ship], retries=0, recall_tokens=0)
'''
OWN = ("--agent", "shop.py:agent")
PAY = calls("pay", to="Ada", amount=5)


@pytest.fixture
def run(capsys, monkeypatch, model_server):
    """`run(*words, stdin=...)` gives the exit code, stdout and stderr."""
    Path("shop.py").write_text(APP)
    monkeypatch.setattr(sys, "path", list(sys.path))

    def run(*words, stdin=b""):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(stdin)))
        return (main(words), *capsys.readouterr())

    return run


def paid():
    return Path("paid").read_text() if Path("paid").exists() else ""


def last_sent(server):
    return server.requests[-1]["messages"][-1]["content"]


def load(run, session_id, text, *options):
    data = {"history": [{"role": "user", "content": text}, {"role": "model", "content": "Noted."}]}
    assert run("sessions", "load", "-", "-s", session_id, *options, stdin=json.dumps(data).encode())[0] == 0


def ids(run, *options):
    return sorted(info["id"] for info in json.loads(run("sessions", "list", "--json", *options)[1]))


def test_ask_prints_only_the_reply_and_says_how_to_continue(run, model_server):
    code, out, err = run("ask", "Sum", "up", "-u", "a b", "-s", "s1", stdin="\ufeff一\r\ntwo\r\n".encode())
    assert (code, out) == (0, "All right.\n")
    assert last_sent(model_server).endswith("\nSum up\n\n一\ntwo")
    assert "turnkeeper ask --session s1 --user 'a b'" in err
    turn = json.loads(run("ask", "-c", "--json", "-u", "a b", "more")[1])
    assert (turn["session_id"], turn["number"], turn["status"]) == ("s1", 2, "answered")


def test_a_request_id_sent_twice_is_one_turn(run, model_server):
    assert run("ask", "hi", "--request-id", "r", "--json") == run("ask", "hi", "--request-id", "r", "--json")
    assert len(model_server.requests) == 1


def test_the_round_limit_has_its_own_exit_code(run, model_server, monkeypatch):
    monkeypatch.setenv("AGENT_MAX_ROUNDS", "1")
    model_server.script = [calls("get_user_profile"), "So far."]
    assert run("ask", "hi")[:2] == (4, "So far.\n")


@pytest.mark.parametrize(
    ("options", "effect", "told"),
    [
        (["--approve"], "5;", "paid Ada"),
        (["--reject", "too much"], "", "too much"),
        (["--edit", '{"to": "Bo", "amount": 7}'], "7;", "paid Bo"),
        (["--decisions", '[{"type": "approve"}]'], "5;", "paid Ada"),
    ],
)
def test_resume_decides_on_what_ask_left_waiting(run, model_server, options, effect, told):
    model_server.script = [PAY]
    code, out, err = run("ask", "Pay", "-s", "s1", *OWN)
    assert (code, out) == (3, "")
    assert 'pay(to="Ada", amount=5)' in err and "turnkeeper resume s1 --agent shop.py:agent --approve" in err
    assert run("resume", "s1", *OWN)[0] == 3
    assert ids(run, "--waiting") == ["s1"]
    assert run("resume", "s1", *options, *OWN)[:2] == (0, "All right.\n")
    assert paid() == effect and told in last_sent(model_server)


def test_a_bad_decision_leaves_the_call_waiting(run, model_server):
    model_server.script = [PAY]
    run("ask", "Pay", "-s", "s1", *OWN)
    for bad in (["--edit", "{"], ["--edit", "[]"], ["--edit", "{}"], ["--decisions", "null"], ["--answer", "y"]):
        code, _, err = run("resume", "s1", *bad, *OWN)
        assert (code, err.count("\n")) == (1, 1)
    assert (ids(run, "--waiting"), paid()) == (["s1"], "")


def test_resume_answers_a_question(run, model_server):
    model_server.script = [calls("quiz")]
    assert "Which colour?" in run("ask", "Quiz", "-s", "s1", *OWN)[2]
    assert "--answer" in run("resume", "s1", "--approve", *OWN)[2]
    assert run("resume", "s1", "--answer", "blue", *OWN)[0] == 0
    assert last_sent(model_server) == "chose blue"


def test_a_model_error_is_one_line_and_resume_finishes_the_turn(run, model_server):
    model_server.script = [Reply("no\n" + NASTY, status=400)]
    code, out, err = run("ask", "hi", "-s", "s1")
    assert (code, out, err.count("\n")) == (1, "", 1)
    assert "turnkeeper resume s1" in err and not ACTIVE.search(err)
    assert run("resume", "s1")[:2] == (0, "All right.\n")


@pytest.mark.parametrize(
    ("words", "stdin", "code", "named"),
    [
        (["ask"], b"", 2, "no message"),
        (["nonsense"], b"", 2, "invalid choice"),
        (["--db", "x", "ask"], b"", 2, "comes first"),
        (["resume"], b"", 2, "Name the session"),
        (["sessions", "forget"], b"", 2, "Name one user"),
        (["trace", "--turn", "x"], b"", 2, "whole number"),
        (["ask"], b"\xff\xfe", 1, "UTF-8"),
        (["trace"], b"", 1, "no sessions"),
        (["sessions", "show", "nope"], b"", 1, "no session 'nope'"),
        (["sessions", "load", "absent.json"], b"", 1, "Cannot read absent.json"),
        (["sessions", "load", "-"], b'{"history": [\n', 1, "line 2, column 1: it ends too soon"),
        pytest.param(["sessions", "load", "-"], b"[" * 200_000, 1, "Standard input", id="deep"),
        (["tools", "--agent", "shop"], b"", 1, "module:name"),
        (["tools", "--agent", "absent:agent"], b"", 1, "No module named"),
        (["tools", "--agent", "shop.py:other"], b"", 1, 'has no "other"'),
    ],
)
def test_an_error_is_one_line(run, words, stdin, code, named):
    result = run(*words, stdin=stdin)
    assert (result[0], result[1], result[2].count("\n")) == (code, "", 1)
    assert named in result[2]


def test_a_piped_chat_outlives_a_model_error(run, model_server):
    model_server.script = ["One.", Reply("no", status=400), "Two.", "Three."]
    code, out, err = run("chat", "-s", "s1", stdin=b"first\n\nsecond\n/resume\n/etc/hosts is?\n/quit\nunread\n")
    assert (code, out) == (1, "One.\nTwo.\nThree.\n")
    assert "HTTP 400" in err and last_sent(model_server).endswith("/etc/hosts is?")


@pytest.mark.parametrize(
    ("lines", "code", "effect", "told"),
    [
        (b"y\n", 0, "5;", "paid Ada"),
        (b"/trace\nyes\n", 0, "5;", "paid Ada"),
        (b"n too much\n", 0, "", "They said: too much"),
        (b'e {"to": "Bo"}\ne\n{"to": "Bo", "amount": 7}\n', 0, "7;", "paid Bo"),
        (b"yes but only half\n", 0, "", "yes but only half"),
        (b"", 3, "", "Pay"),
    ],
)
def test_a_reopened_chat_asks_about_the_waiting_call(run, model_server, lines, code, effect, told):
    model_server.script = [PAY]
    assert run("chat", "-s", "s1", *OWN, stdin=b"Pay\n")[0] == 3
    ended, _, err = run("chat", "-s", "s1", *OWN, stdin=lines)
    assert ended == (1 if b'"Bo"}' in lines else code) and 'to: "Ada"' in err
    assert paid() == effect and told in last_sent(model_server)


def test_a_chat_asks_about_unknown_outcomes_and_questions(run, model_server):
    model_server.script = [calls("ship"), calls("quiz")]
    code, _, err = run("chat", *OWN, stdin=b"Ship\nn\nblue\n")
    assert code == 0 and "may already have happened" in err and "Which colour?" in err
    assert last_sent(model_server) == "chose blue"


def test_a_chat_refuses_another_users_session(run):
    load(run, "s1", "secret")
    code, out, err = run("chat", "-s", "s1", "-u", "eve", stdin=b"hi\n")
    assert (code, out) == (1, "") and "no session" in err


def test_no_command_lets_text_act_on_the_terminal(run, model_server):
    model_server.script = [calls("pay", to=NASTY, amount=1), NASTY]
    printed = [run("ask", NASTY, "-s", "s1", *OWN), run("chat", "-s", "s1", *OWN, stdin=b"y\n")]
    for words in (["sessions", "list"], ["sessions", "show"], ["trace"], ["trace", "--brief"], ["sessions", "export"]):
        printed.append(run(*words))
    for _, out, err in printed:
        assert not ACTIVE.search(out + err)
        assert "[red]b[/red]" in out + err
    assert json.loads(run("sessions", "show", "--json")[1])["messages"][0]["content"] == NASTY


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("&#x202e;&#13;x " + NASTY, "[red]b[/red]"),
        ("<div>\nseen\n</div>", "<div>"),
        ("[here](http://example.com/real)", "http://example.com/real"),
        ("![a](http://example.com/a.png)", "http://example.com/a.png"),
        ("[note]: remember", "remember"),
        ("```\x1b[2J\n\x1b[2J\n```", "\\x1b[2J"),
        (">" * 500 + " deep", "deep"),
        ("- " * 500 + "deep", "deep"),
        ("| a |\n|---|\n| " + "x" * 90 + "end |", "end"),
    ],
    ids=lambda text: text[:12],
)
def test_markdown_hides_nothing_and_stays_inert(text, kept):
    console = Console(file=io.StringIO(), width=60)
    console.print(Rendered(text))
    assert kept in console.file.getvalue() and not ACTIVE.search(console.file.getvalue())


def test_chinese_lines_up(run):
    load(run, "会话一", "标题")
    load(run, "plain", "title")
    rows = run("sessions", "list")[1].splitlines()
    assert len(rows) == 3 and len({cell_len(row.rpartition(" ")[0]) for row in rows}) == 1


def test_a_sessions_life(run):
    load(run, "s1", "你好")
    run("sessions", "export", "s1", "-o", "s.json")
    assert "你好" in Path("s.json").read_text(encoding="utf-8")
    Path("s.json").write_bytes(b"\xef\xbb\xbf" + Path("s.json").read_bytes().replace(b"\n", b"\r\n"))
    assert "already exists" in run("sessions", "load", "s.json")[2]
    assert run("sessions", "load", "s.json", "-s", "s2", "-u", "bo")[1] == "s2\n"
    assert run("sessions", "fork", "s1", "--turn", "1", "--new-id", "s3")[1] == "s3\n"
    assert run("sessions", "delete", "s1", "typo")[0] == 1
    assert run("sessions", "expire")[1] == ""
    assert run("sessions", "expire", "--days", "0", "--dry-run")[1].split() == ["s1", "s2", "s3"]
    assert ids(run) == ["s1", "s3"]
    run("sessions", "delete", "s1")
    run("sessions", "forget", "bo")
    assert (ids(run), ids(run, "-u", "bo")) == (["s3"], [])
    assert run("sessions", "expire", "--days", "0")[1] == "s3\n"
    assert ids(run) == []


def test_trace_shows_what_was_sent_and_returned(run, model_server):
    model_server.script = ["First reply.", calls("get_user_profile"), "Second reply."]
    run("ask", "one", "-s", "s1")
    run("ask", "two", "-s", "s1")
    text = run("trace", "s1", "--turn", "2")[1]
    for message in model_server.requests[-1]["messages"]:
        assert all(line in text for line in (message["content"] or "").splitlines())
    assert "Second reply." in text and "20 tokens in, 10 out" in text and "Turn 1" not in text
    steps = json.loads(run("trace", "s1", "--json")[1])[0]["steps"]
    assert steps[1]["details"]["request"]["messages"] == model_server.requests[0]["messages"]
    assert run("trace", "s1", "--html", "t.html")[0] == 0
    assert "Second reply." in Path("t.html").read_text(encoding="utf-8")


def test_recall_finds_only_the_users_own_messages(run):
    load(run, "mine", "I am allergic to peanuts")
    load(run, "theirs", "Bo likes peanuts", "-u", "bo")
    out = run("recall", "peanuts")[1]
    assert "allergic" in out and "session mine, turn 1" in out and "Bo" not in out
    assert json.loads(run("recall", "peanuts", "--json", "-k", "1")[1])[0]["session_id"] == "mine"


def test_tools_lists_what_needs_approval(run):
    assert re.search(r"pay +yes +Pay someone", run("tools", *OWN)[1])
    assert "get_weather" in [tool["name"] for tool in json.loads(run("tools", "--json")[1])]


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_has_help(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        main([command, "--help"])
    assert f"usage: turnkeeper {command}" in capsys.readouterr().out


@pytest.mark.parametrize("words", [["--help"], ["sessions", "list"]])
def test_quick_commands_import_nothing_heavy(run, words):
    load(run, "s1", "hi")
    code = f"import sys, turnkeeper.cli as c\ntry: c.main({words})\nfinally: print(*sys.modules, file=sys.stderr)"
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True)
    assert done.stdout and not re.findall(r"\b(?:lang(?:graph|chain|smith)|openai|httpx)\w*", done.stderr)


@pytest.mark.parametrize("action", ["export", "show"])
def test_a_closed_pipe_is_quiet(run, action):
    load(run, "s1", "word " * 30_000)
    words = [sys.executable, "-m", "turnkeeper", "sessions", action]
    with subprocess.Popen(words, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as process:
        process.stdout.close()
        assert (process.stderr.read(), process.wait()) == (b"", 141)


def test_an_approver_lists_and_decides_what_the_user_cannot(run, model_server):
    Path("desk.py").write_text(APP.replace("approval=True", 'approver="supervisor"'))
    desk = ("--agent", "desk.py:agent")
    model_server.script += [PAY, Reply("Paid.")]
    assert "--by NAME" in run("ask", *desk, "-s", "s", "Pay Ada.")[2]
    assert "is kept" in run("chat", *desk, "-s", "s", stdin=b"y\n/undo\n")[1]
    code, _, said = run("resume", *desk, "s", "--approve")
    assert code == 1 and "supervisor" in said and not Path("paid").exists()
    assert "Ada" in run("sessions", "waiting", "--approver", "supervisor")[1]
    assert run("resume", *desk, "s", "--by", "maria", "--approve")[:2] == (0, "Paid.\n")
    assert "by maria" in run("trace", "s")[1]
    run("keys", "create", "--user", "maria", "--role", "supervisor")
    assert "user maria (supervisor)" in run("keys", "list")[1]
