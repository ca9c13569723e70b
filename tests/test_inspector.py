import json
import re
import subprocess
import sys

import pytest

from turnkeeper import SessionNotFound, tool
from turnkeeper.inspector import STATIC, trace_html, turn_stats
from turnkeeper.storage.entries import Entry
from turnkeeper.testing import RawCall, RawReply, call

HOSTILE = '</script><!--<script>alert(1)</script><img src=x onerror="alert(1)">'


@tool(approval=True)
def echo(text: str, times: int = 1) -> str:
    """Repeat a text."""
    return text * times


def test_a_point_holds_the_largest_prompt_of_its_turn(make_agent):
    calling = RawReply(calls=(RawCall("echo", '{"text": "a"}', "c1"),), input_tokens=30)
    agent = make_agent(calling, RawReply("Done.", input_tokens=45), RawReply("Hi.", input_tokens=60), tools=[echo])
    agent.send("Echo a", session_id="s")
    agent.resume("s", decisions=[{"type": "approve"}])
    agent.send("Hello", session_id="s")

    points = turn_stats(agent.sessions, "s", "default")

    assert [(point["turn"], point["tokens"]) for point in points] == [(1, 45), (2, 60)]
    assert points[0]["seconds"] == round(sum(step.seconds for step in agent.sessions.trace("s")[0].steps), 3)


@pytest.mark.parametrize("turns", [1, 200, 201, 450])
def test_a_long_session_is_sampled_from_its_first_turn_to_its_last(make_agent, turns):
    agent = make_agent()
    history = [{"role": role, "content": "x"} for _ in range(turns) for role in ("user", "assistant")]
    agent.sessions.load({"history": history}, session_id="s")

    numbers = [point["turn"] for point in turn_stats(agent.sessions, "s", "default")]

    assert (len(set(numbers)), numbers[0], numbers[-1]) == (min(turns, 200), 1, turns)


def test_thinning_keeps_the_slowest_and_the_largest_turn(make_agent):
    agent = make_agent()
    agent.sessions.load({"history": [{"role": "user", "content": "x"}] * 900}, session_id="s")
    journal = agent.setup.store.journal("s", "default")
    for turn, tokens, seconds in ((443, 10, 90), (444, 7000, 1), (445, 20, 2)):
        journal.record(Entry("model", turn, data={"tokens": [tokens, 1], "seconds": seconds}))

    points = turn_stats(agent.sessions, "s", "default")

    assert {"turn": 443, "tokens": 10, "seconds": 90} in points
    assert {"turn": 444, "tokens": 7000, "seconds": 1} in points


@pytest.mark.parametrize("view", [turn_stats, trace_html])
def test_another_user_sees_nothing(make_agent, view):
    agent = make_agent("Hi.")
    agent.send("Hello", session_id="s", user_id="ann")
    with pytest.raises(SessionNotFound):
        view(agent.sessions, "s", "bob")


def test_a_saved_turn_holds_its_text_exactly_and_no_later_turn(make_agent):
    agent = make_agent("Hi.", "Later.")
    agent.send(HOSTILE, session_id="s")
    agent.send("A private afterthought", session_id="s")

    page = trace_html(agent.sessions, "s", "default", turn=1)

    data = json.loads(re.search(r'id="trace">(.*?)</script>', page)[1])
    assert data["turns"][0]["steps"][0]["text"] == HOSTILE
    assert "afterthought" not in page
    assert "<img" not in page


def test_a_notebook_shows_each_step_as_text(make_agent):
    agent = make_agent(call("echo", text=HOSTILE, times="2"), "Done.", tools=[echo])
    waiting = agent.send(HOSTILE, session_id="<b>")._repr_html_()
    done = agent.resume("<b>", decisions=[{"type": "approve"}])._repr_html_()

    assert "needs approval" in waiting
    assert "Repaired value: &quot;2&quot; → 2" in done
    assert " ".join(re.findall(r"<tr><td[^>]*>(\w+)", done)) == "begin model validate approve tools model validate"
    assert set(re.findall(r"<(\w+)", waiting + done)) == {"table", "tr", "th", "td"}


def test_no_module_of_ours_turns_a_string_into_markup():
    sources = [path for path in STATIC.rglob("*.js") if "vendor" not in path.parts]
    assert sources
    assert [path.name for path in sources if re.search("(?i)innerHTML|AdjacentHTML", path.read_text("utf-8"))] == []


def test_importing_the_inspector_loads_no_graph_or_server():
    code = "import sys, turnkeeper.inspector; print({'langgraph', 'langchain_core', 'fastapi'} & set(sys.modules))"
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout == "set()\n"


def test_a_turn_that_nobody_measured_has_no_figures(make_agent):
    agent = make_agent()
    agent.sessions.load({"history": [{"role": "user", "content": "x"}]}, session_id="s")
    assert turn_stats(agent.sessions, "s", "default") == [{"turn": 1, "tokens": None, "seconds": None}]
