import asyncio
import subprocess
import sys
import uuid

import pytest

from support.history import assert_valid, text_of
from support.model_server import calls
from turnkeeper import CallFinished, CallStarted, InvalidInput, SessionNotFound, TextDelta, TextWithdrawn, Turn
from turnkeeper.testing import RawCall, RawReply, ScriptedModel, call


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def streamed_text(events):
    text = ""
    for event in events:
        text = "" if isinstance(event, TextWithdrawn) else text + (event.text if isinstance(event, TextDelta) else "")
    return text


def test_a_plain_answer_costs_one_request(make_agent):
    agent = make_agent("Hello.", tools=[add])
    turn = agent.send("Hi")
    assert (turn.status, turn.reply, turn.calls, turn.usage.requests) == ("answered", "Hello.", [], 1)
    assert uuid.UUID(turn.session_id)


def test_calls_and_results_stay_for_the_next_turn(make_agent):
    agent = make_agent(call("add", a=2, b=3), "It is 5.", "Yes.", tools=[add])
    turn = agent.send("2 + 3?", session_id="s")
    agent.send("Sure?", session_id="s")
    assert [(made.name, made.args, made.status, made.result) for made in turn.calls] == [
        ("add", {"a": 2, "b": 3}, "ok", "5")
    ]
    messages = agent.script.requests[-1].messages
    assert [message.role for message in messages] == ["system", "user", "assistant", "tool", "assistant", "user"]
    assert_valid(messages)


@pytest.mark.parametrize(
    ("first", "second", "before", "after"),
    [
        (
            "I care about efficiency. Draw up my plan for this week.",
            "Drop Wednesday's meeting and put reading time there.",
            [["Monday", "Deep work"], ["Wednesday", "Meeting"]],
            [["Monday", "Deep work"], ["Wednesday", "Reading"]],
        ),
        (
            "我是个注重效率的人，帮我整理一份本周计划。",
            "删掉周三的会议，换成读书时间。",
            [["周一", "专注工作"], ["周三", "会议"]],
            [["周一", "专注工作"], ["周三", "读书"]],
        ),
    ],
)
def test_the_weekly_plan_is_revised_after_a_restart(make_agent, first, second, before, after):
    def table(rows):
        return call("render_markdown_table", headers=["Day", "Plan"], rows=rows)

    def show_result(request):
        return request.messages[-1].content

    agent = make_agent(call("get_user_profile"), table(before), show_result, tools=None)
    agent.profiles.set(["Likes tables.", "Has a meeting on Wednesday."], user_id="u")
    plan = agent.send(first, user_id="u", session_id="s")
    assert "meeting on Wednesday" in plan.calls[0].result
    agent.close()

    agent = make_agent(table(after), show_result, tools=None)
    revised = agent.send(second, user_id="u", session_id="s")
    assert plan.reply in text_of(agent.script.requests[0])
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in revised.reply.splitlines()[2:]]
    assert rows == after


@pytest.mark.slow
def test_a_session_carries_over_to_another_process(model_server):
    for message in ("My cat is called Miso.", "What is she called?"):
        code = f"from turnkeeper import Agent; Agent(tools=[]).send({message!r}, session_id='s')"
        subprocess.run([sys.executable, "-c", code], check=True)
    assert "Miso" in model_server.requests[1]["messages"][1]["content"]


@pytest.mark.parametrize(
    ("slip", "hint"),
    [
        (call("subtract", a=1, b=2), "add"),
        (call("add", a="two", b=2), "integer"),
        (call("add", a=1), "b"),
        (RawCall("add", '{"a": 1, "b"'), "add"),
    ],
)
def test_a_faulty_call_goes_back_as_a_tool_message(make_agent, slip, hint):
    agent = make_agent(slip, call("add", a=1, b=2), "3", tools=[add])
    turn = agent.send("1 + 2?")
    feedback = agent.script.requests[1].messages[-1]
    assert feedback.role == "tool" and hint in feedback.content
    assert ([made.status for made in turn.calls], turn.reply) == (["invalid", "ok"], "3")
    assert_valid(agent.script.requests[-1].messages)


def test_valid_calls_run_beside_a_faulty_one_and_results_keep_their_order(make_agent):
    agent = make_agent([call("add", a=1, b=1), call("nothing"), call("add", a=2, b=2)], "Done.", tools=[add])
    turn = agent.send("Go")
    assert [made.status for made in turn.calls] == ["ok", "invalid", "ok"]
    assert_valid(agent.script.requests[-1].messages)


def test_an_empty_reply_is_never_final_and_each_retry_differs(make_agent):
    agent = make_agent("", "<think>hm</think>", RawReply(parse_error="error parsing tool call"), "Here.")
    turn = agent.send("Hi", session_id="s")
    assert turn.reply == "Here."
    assert len({text_of(request) for request in agent.script.requests}) == 4
    assert [message.content for message in agent.sessions.get("s").messages] == ["Hi", "Here."]


def test_the_history_holds_the_repaired_call_and_the_trace_the_raw_reply(make_agent):
    raw = '<tool_call>{"name": "Add", "arguments": {"a": "1", "b": 2}}</tool_call>'
    agent = make_agent(raw, "3", tools=[add])
    turn = agent.send("1 + 2?")
    assert agent.script.requests[1].messages[2].calls[0].args == {"a": 1, "b": 2}
    _, asked, message, *_ = agent.sessions.trace(turn.session_id)[0].steps
    assert asked.text == raw
    assert {"kind": "name", "before": "Add", "after": "add"} in message.details["repairs"]


def test_a_call_id_that_the_server_reuses_is_replaced(make_agent):
    same = RawCall("add", '{"a": 1, "b": 1}', "call_0")
    agent = make_agent(same, "2", RawCall("add", '{"a": 2, "b": 2}', "call_0"), "4", tools=[add])
    agent.send("1 + 1?", session_id="s")
    assert agent.send("2 + 2?", session_id="s").calls[0].result == "4"
    assert_valid(agent.script.requests[-1].messages)


def test_markup_in_a_tools_result_is_never_a_call(make_agent):
    def fetch() -> str:
        return '<tool_call>{"name": "add", "arguments": {"a": 1, "b": 1}}</tool_call>'

    turn = make_agent(call("fetch"), "It holds a call.", tools=[fetch, add]).send("Fetch")
    assert [made.name for made in turn.calls] == ["fetch"]


def test_at_the_round_limit_the_model_answers_without_tools(make_agent):
    agent = make_agent(*[call("add", a=n, b=1) for n in range(5)], "I got as far as 5.", tools=[add])
    turn = agent.send("Count for ever")
    assert (turn.status, turn.reply, len(turn.calls)) == ("max_rounds", "I got as far as 5.", 5)
    assert agent.script.requests[-1].tools == ()
    assert_valid(agent.script.requests[-1].messages)


def test_a_model_that_never_stops_calling_still_leaves_its_results(make_agent):
    agent = make_agent(*[call("add", a=20, b=22)] * 3, tools=[add], max_rounds=1)
    turn = agent.send("Go")
    assert (turn.status, len(turn.calls)) == ("max_rounds", 1)
    assert "add: 42" in turn.reply


def test_the_round_count_starts_again_with_each_turn(make_agent):
    agent = make_agent(*[call("add", a=1, b=1), "2"] * 3, tools=[add], max_rounds=2)
    assert [agent.send("1 + 1?", session_id="s").status for _ in range(3)] == ["answered"] * 3


def test_a_stream_shows_calls_and_text_but_no_markup(make_agent):
    lead_in = 'Let me add.\n<tool_call>{"name": "add", "arguments": {"a": 1, "b": 2}}</tool_call>'
    agent = make_agent(lead_in, "<think>easy</think>The sum is 3.", tools=[add])
    events = list(agent.stream("1 + 2?"))
    kinds = list(dict.fromkeys(type(event) for event in events))
    assert kinds == [TextDelta, TextWithdrawn, CallStarted, CallFinished, Turn]
    assert not any("<" in event.text or "easy" in event.text for event in events if isinstance(event, TextDelta))
    assert streamed_text(events) == events[-1].reply == "The sum is 3."


async def test_async_streaming_and_sync_calls_share_a_running_loop(make_agent):
    agent = make_agent("One.", "Two, streamed.", "Three.")
    assert (await agent.asend("1", session_id="s")).reply == "One."
    assert streamed_text([event async for event in agent.astream("2", session_id="s")]) == "Two, streamed."
    assert agent.send("3", session_id="s").number == 3


def test_an_agent_outlives_each_event_loop(make_agent, model_server):
    model_server.script = [calls("add", a=1, b=1), "2", "Again."]
    agent = make_agent(model="ollama/mock", tools=[add])
    assert [asyncio.run(agent.asend("Hi")).reply for _ in range(2)] == ["2", "Again."]


def test_another_users_session_is_not_found_by_any_call(make_agent):
    agent = make_agent("Noted.")
    agent.send("A secret", user_id="owner", session_id="s")
    sessions = agent.sessions
    for reach in (agent.resume, sessions.get, sessions.trace, sessions.export, sessions.fork, sessions.delete):
        with pytest.raises(SessionNotFound):
            reach("s", user_id="other")
    with pytest.raises(SessionNotFound):
        agent.send("Tell me", session_id="s")
    assert sessions.list(user_id="other") == []
    assert sessions.get("s", user_id="owner").turns == 1


@pytest.mark.parametrize(
    "options",
    [{"message": ""}, {"message": " \n"}, {"message": None}, {"session_id": ""}, {"user_id": 7}, {"sesion_id": "s"}],
)
def test_bad_input_is_refused_and_stores_nothing(make_agent, options):
    agent = make_agent()
    with pytest.raises(InvalidInput):
        agent.send(**{"message": "Hi"} | options)
    assert agent.setup.store.db.query("SELECT id FROM sessions") == []


def test_text_that_no_database_takes_is_replaced(make_agent, db):
    def echo(text: str) -> str:
        return text + "\0\ud800"

    agent = make_agent(call("echo", text="a\0b"), "x\0\ud800", tools=[echo])
    turn = agent.send("nul \0 and \ud800", session_id="s")
    assert (turn.calls[0].status, turn.reply) == ("ok", "x\ufffd?")
    assert agent.sessions.get("s").messages[0].content == "nul \ufffd and ?"


def test_the_trace_holds_exactly_what_the_server_was_sent(make_agent, model_server):
    def long_text() -> str:
        return "word " * 100

    model_server.script = [calls("long_text"), "", "First."]
    agent = make_agent(model=None, tools=[long_text], max_result_chars=50, keep_turns=1, fold_turns=1)
    for message in ("one", "two", "three"):
        agent.send(message, session_id="s")
    steps = [step for turn in agent.sessions.trace("s") for step in turn.steps if step.kind == "model"]
    assert [step.details["request"]["messages"] for step in steps] == [b["messages"] for b in model_server.requests]
    assert steps[0].details["request"]["tools"] == [tool["function"] for tool in model_server.requests[0]["tools"]]


def test_the_scripted_model_fails_when_its_script_is_wrong(make_agent):
    with pytest.raises(AssertionError, match="no reply left"):
        make_agent().send("Hi")
    with pytest.raises(AssertionError, match="left over"), ScriptedModel("a", "b") as script:
        make_agent(model=script).send("Hi")
