"""Regenerating and editing a turn in place, replaying from a checkpoint, and stopping a reply."""

import asyncio
import json
import random
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from test_server import failure, local
from test_server_permissions import signed_in

from support.history import assert_valid, text_of
from support.images import RED, seen
from support.waiting import until
from turnkeeper import File, Hooks, InvalidInput, ModelError, SessionBusy, TextDelta, ToolContext, tool
from turnkeeper.testing import ScriptedModel, call

S = {"session_id": "s"}
THREAD = {"configurable": {"thread_id": "s"}}
TABLE = "| Day | Plan |\n|---|---|\n| Mon | Museum |\n| Tue | Beach |\n| Wed | Market |"


def said(agent, session_id="s"):
    return [each.content for each in agent.sessions.get(session_id).messages if each.content]


def last_prompt(agent):
    assert_valid(agent.script.requests[-1].messages)
    return text_of(agent.script.requests[-1])


def paying(paid, **policy):
    def pay(amount: int) -> str:
        paid.append(amount)
        return f"Receipt {len(paid)}."

    return tool(pay, **policy)


def write(text: str, ctx: ToolContext) -> str:
    ctx.files["notes.txt"] = text
    return "Written."


def reloaded(agent, new_id="copy"):
    agent.sessions.load(json.loads(json.dumps(agent.sessions.export("s"))), session_id=new_id)
    return new_id


def test_three_tries_leave_one_session_and_the_trace_keeps_them(make_agent, db):
    agent = make_agent("A1", "Apple", "Banana", "Cherry", "A3")
    agent.send("Q1", **S)
    agent.send("Name a fruit", **S)
    first = agent.sessions.trace("s", turn=2)[0].steps
    agent.send(replace_turn=2, **S)
    turn = asyncio.run(agent.asend("Name a berry", replace_turn=2, **S))
    assert (turn.number, turn.reply, turn.usage.requests) == (2, "Cherry", 1)
    assert not {"Apple", "Banana", "fruit"} & set(last_prompt(agent).split())
    assert agent.send("Q3", **S).number == 3
    assert [each.id for each in agent.sessions.list()] == ["s"] and not agent.recall("Banana")
    for each in ("s", reloaded(agent), agent.sessions.fork("s").id):
        assert said(agent, each) == ["Q1", "A1", "Name a berry", "Cherry", "Q3", "A3"]
        (trace,) = agent.sessions.trace(each, turn=2)
        tries = [step.details["steps"] for step in trace.steps if "replaces" in step.details]
        assert ([steps[-1]["text"] for steps in tries], trace.usage.requests) == (["Apple", "Banana"], 3)
        assert [step["details"] for step in tries[0]] == [step.details for step in first]


def test_later_turns_go_too_and_the_summary_and_recall_are_as_they_were(make_agent, db):
    def reply(request):
        return f"<summary>Through {len(agent.script.requests)}</summary>" if "<summary>" in text_of(request) else "OK"

    agent = make_agent(*[reply] * 20, keep_turns=1, fold_turns=2)
    agent.send("My locker code at the Riverside gym is 4711.", **S)
    for number in (2, 3):
        agent.send(f"Filler {number}", **S)
    summary = agent.sessions.get("s").summary
    agent.send("Filler 4", **S)
    agent.send("My new locker code at the Riverside gym is 9876.", **S)
    assert summary != agent.sessions.get("s").summary
    agent.send("What is my locker code at the Riverside gym?", replace_turn=4, **S)
    prompt = last_prompt(agent)
    assert summary in prompt and "Filler 3" in prompt and "4711" in prompt and "9876" not in prompt
    assert (agent.sessions.get("s").turns, agent.sessions.get(reloaded(agent)).summary) == (4, summary)


def test_a_loaded_historys_own_summary_outlasts_any_turn(make_agent):
    agent = make_agent("B2", "B1")
    history = [{"role": role, "content": role} for role in ("user", "assistant") * 2]
    agent.sessions.load({"history": history, "summary": "Ann is vegan."}, **S)
    for turn in (2, 1):
        agent.send(replace_turn=turn, **S)
        assert "vegan" in last_prompt(agent)
    assert agent.sessions.get(reloaded(agent)).summary == "Ann is vegan."


def test_files_go_back_and_a_regenerated_message_keeps_its_attachments(make_agent, db):
    script = call("write", text="one"), "1", call("write", text="two"), TABLE, "Again.", call("write", text="new"), "2"
    agent = make_agent(*script, tools=[write])
    agent.send("Write", **S)
    agent.send("Change", files=[File("in.txt", "Sent along")], images=[RED], **S)
    agent.send(replace_turn=2, **S)
    assert {file.name: file.text for file in agent.sessions.files("s")} == {"notes.txt": "one", "in.txt": "Sent along"}
    assert "Sent along" in last_prompt(agent) and seen(agent.script.requests[-1]) == [RED]
    assert [file.text for file in agent.send("Other", replace_turn=2, **S).files] == ["new"]
    for each in ("s", reloaded(agent), agent.sessions.fork("s").id):
        assert [(file.name, file.text) for file in agent.sessions.files(each)] == [("notes.txt", "new")]
    assert agent.sessions.file(agent.sessions.fork("s", turn=1).id, "notes.txt").text == "one"


def test_the_model_is_told_of_side_effects_through_every_later_try(make_agent):
    paid, look = [], tool(lambda: "Seen.", name="look", idempotent=True)
    clerk = make_agent(call("pay", amount=7), "Paid.", tools=[paying(paid)]).as_tool(name="clerk", description="Pays.")
    made = [call("look"), call("pay", amount=5), call("clerk", message="Pay 7")]
    agent = make_agent("A1", made, "Paid.", "B2", "C2", "D1", "D2", tools=[look, paying(paid), clerk])
    agent.send("Q1", **S)
    agent.send("Pay", **S)
    for options in ({"replace_turn": 2}, {"replace_turn": 2}, {"replace_turn": 1}, {"message": "Next"}):
        agent.send(**options, **S)
        told = last_prompt(agent)
        assert told.count('pay {"amount":5}: ok, Receipt 1.') == told.count('pay {"amount":7}') == 1
        assert "look {" not in told
    assert paid == [5, 7] and said(agent) == ["Q1", "D1", "Next", "D2"]


def test_a_waiting_call_is_dropped_but_an_approvers_blocks_the_change(make_agent, db):
    paid, pay = [], call("pay", amount=5)
    agent = make_agent(pay, "Fine.", tools=[paying(paid, approval=True)])
    agent.send("Pay", **S)
    assert agent.send("Never mind", replace_turn=1, **S).reply == "Fine."
    assert not agent.sessions.get(reloaded(agent)).pending and not agent.sessions.list(waiting=True)
    assert "amount" not in last_prompt(agent) and agent.sessions.get("s").title == "Never mind"

    agent = make_agent(pay, tools=[paying(paid, approver="boss")])
    agent.send("Pay", session_id="t")
    with pytest.raises(InvalidInput, match="approver"):
        agent.send("Never mind", replace_turn=1, session_id="t")
    assert [each.id for each in agent.sessions.waiting()] == ["t"] and not paid


@pytest.mark.parametrize("turn", [0, -1, 2, True, "1", 1.0, 10**30])
def test_a_turn_that_does_not_exist_is_refused(make_agent, turn):
    agent = make_agent("A1")
    agent.send("Q1", **S)
    for session_id in ("s", "none"):
        with pytest.raises(InvalidInput, match="no turn"):
            agent.send("Again", replace_turn=turn, session_id=session_id)
    assert said(agent) == ["Q1", "A1"] and agent.sessions.owner("none") is None


def test_a_failure_leaves_the_old_turn_whole_or_the_new_one_to_resume(make_agent, db, monkeypatch):
    agent = make_agent("A1", ModelError("Down."), "B1")
    agent.send("Q1", request_id="first", **S)
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr("turnkeeper.nodes.shared.reconcile.append_message", lambda *_, **__: 1 / 0)
        agent.send("Q1 edited", replace_turn=1, **S)
    assert said(agent) == ["Q1", "A1"]
    again = {"message": "Q1 edited", "replace_turn": 1, "request_id": "second", **S}
    with pytest.raises(ModelError):
        agent.send(**again)
    assert agent.send(**again) == agent.send(**again) and said(agent) == ["Q1 edited", "B1"]


@pytest.mark.parametrize("guidance", ["off", "on"])
def test_a_model_that_defaults_to_temperature_0_is_sampled_for_a_second_try_only(make_agent, model_server, guidance):
    agent = make_agent(model="ollama/mock", guidance=guidance)
    for options in ({"message": "Q1"}, {"replace_turn": 1}, {"message": "Edited", "replace_turn": 1}):
        agent.send(**options, **S)
    make_agent(model="ollama/mock", guidance=guidance, temperature=0).send(replace_turn=1, **S)
    reply = ask(agent, "Q2")
    first = [s for s in agent.graph.get_state_history(THREAD) if reply in s.values.get("messages", [])][-1]
    agent.graph.invoke(None, first.parent_config)
    assert [body["options"]["temperature"] for body in model_server.requests] == [0, 0.7, 0, 0, 0, 0.7]


def test_a_guided_model_is_told_of_side_effects_too(make_agent):
    make_agent(call("pay", amount=5), "Paid.", tools=[paying([])]).send("Pay", **S)
    agent = make_agent("Paid already.", guidance="on")
    agent.send(replace_turn=1, **S)
    assert "Receipt 1." in last_prompt(agent)


def test_a_replacement_waits_for_the_running_turn_and_repeats_a_whole_burst(make_agent, db):
    agent = make_agent(model=Slow("Dropped.", "Saturday.", "Saturday it is.", ended=threading.Event()))
    with ThreadPoolExecutor() as pool:
        sent = [pool.submit(agent.send, "Book Friday", **S)]
        until(lambda: agent.script.requests)
        for waiting, options in enumerate(({"message": "No, Saturday"}, {"replace_turn": 1}), 1):
            sent.append(pool.submit(agent.send, if_busy="join", **options, **S))
            until(lambda waiting=waiting: len(agent.sessions.get("s").inbox) == waiting)
        agent.script.ended.set()
    assert [each.result().number for each in sent] == [1, 1, 1]
    assert said(agent) == said(agent, reloaded(agent)) == ["Book Friday\n\nNo, Saturday", "Saturday it is."]
    assert not agent.sessions.get("s").inbox


def test_a_late_retry_of_a_replaced_message_takes_no_turn(make_agent):
    agent = make_agent("A1", "A2", "B1")
    for text in ("Q1", "Q2"):
        agent.send(text, request_id=text, **S)
    agent.send(replace_turn=1, **S)
    assert agent.send("Q1", request_id="Q1", **S).reply == "B1"
    with pytest.raises(InvalidInput, match="replaced"):
        agent.send("Q2", request_id="Q2", **S)


def test_over_http_a_turn_is_replaced_whole_or_streamed(make_agent):
    agent = make_agent("A1", "B1", "C1")
    client = signed_in(agent)
    client.post("/v1/turns", json={"message": "Q1", "sessionId": "s"})
    assert client.post("/v1/turns", json={"sessionId": "s", "replaceTurn": 1}).json()["reply"] == "B1"
    body = {"message": "Q", "sessionId": "s", "stream": True}
    assert failure(client.post("/v1/turns", json=body | {"replaceTurn": 2}))[0] == 422
    assert "event: turn" in client.post("/v1/turns", json=body | {"replaceTurn": 1}).text
    assert [each["content"] for each in client.get("/v1/sessions/s").json()["messages"]] == ["Q", "C1"]


# Replay, as LangGraph's front ends do it


def ask(agent, text, config=THREAD):
    return agent.graph.invoke({"messages": [("user", text)]}, config)["messages"][-1]


def before(agent, text):
    """The parent of the checkpoint where the message first shows."""
    states = agent.graph.get_state_history(THREAD)
    return [s for s in states if any(m.text == text for m in s.values.get("messages", []))][-1].parent_config


def test_a_replay_gives_a_new_reply_in_place_and_the_old_branch_can_be_taken_up_again(make_agent, db):
    agent = make_agent("A1", TABLE, "A3", "B2", "A4", "C2", "C3", keep_checkpoints=99)
    for text in ("Q1", "Q2", "Q3"):
        ask(agent, text)
    old_end = agent.graph.get_state(THREAD).config
    assert agent.graph.invoke(None, before(agent, TABLE))["messages"][-1].text == "B2"
    assert said(agent) == ["Q1", "A1", "Q2", "B2"] and not agent.sessions.files("s")
    ask(agent, "Q4", old_end)
    assert said(agent) == said(agent, reloaded(agent)) == ["Q1", "A1", "Q2", TABLE, "Q3", "A3", "Q4", "A4"]
    assert agent.sessions.files("s") and agent.recall("Museum") and not agent.recall("B2")
    ask(agent, "Q2 edited", before(agent, "Q2"))
    assert agent.send("Next", **S).number == 3 and said(agent) == ["Q1", "A1", "Q2 edited", "C2", "Next", "C3"]


def test_a_replay_from_before_a_side_effect_tells_the_model_of_it(make_agent):
    paid = []
    agent = make_agent(call("pay", amount=5), "Paid.", "Done already.", tools=[paying(paid)])
    ask(agent, "Pay")
    start = [state for state in agent.graph.get_state_history(THREAD) if state.next == ("model",)][-1]
    agent.graph.invoke(None, start.config)
    assert "Receipt 1." in last_prompt(agent) and said(agent) == ["Pay", "Done already."]
    assert "Receipt 1." in str(agent.sessions.trace("s")[0].steps[-2].details["request"])


def test_a_replay_keeps_what_the_session_held_before_its_first_checkpoint(make_agent):
    agent = make_agent("A2", "B2")
    agent.sessions.load({"history": [{"role": "user", "content": "Q1"}, {"role": "assistant", "content": "A1"}]}, **S)
    ask(agent, "Q2")
    ask(agent, "Q2 edited", before(agent, "Q2"))
    assert said(agent) == ["Q1", "A1", "Q2 edited", "B2"]


def test_another_users_replay_changes_nothing(make_agent):
    agent = make_agent("A1")
    ask(agent, "Q1")
    with pytest.raises(LookupError):
        agent.graph.invoke(None, before(agent, "A1"), context={"user_id": "bo"})
    assert said(agent) == ["Q1", "A1"]


@pytest.mark.parametrize("seed", range(3))
def test_after_any_mix_of_tries_the_state_the_transcript_and_every_copy_agree(make_agent, seed):
    dice = random.Random(seed)

    def reply(request):
        number = len(agent.script.requests)
        return call("write", text=f"v{number}") if request.messages[-1].role == "user" and number % 3 else f"A{number}"

    agent = make_agent(*[reply] * 99, tools=[write], keep_checkpoints=999, keep_turns=99, recall_tokens=0)
    ask(agent, "Q0")
    for step in range(1, 10):
        states = [state for state in agent.graph.get_state_history(THREAD) if state.next]
        match dice.randrange(4):
            case 0:
                ask(agent, f"Q{step}")
            case 1:
                agent.send(f"Q{step}", replace_turn=dice.randint(1, agent.sessions.get("s").turns), **S)
            case _:
                agent.graph.invoke(None, dice.choice(states).config)
        session = agent.sessions.get("s")
        assert said(agent) == [each.text for each in agent.graph.get_state(THREAD).values["messages"] if each.text]
        written = [made.args["text"] for message in session.messages for made in message.calls]
        assert [file.text for file in agent.sessions.files("s")] == written[-1:]
        for turn in range(1, session.turns + 1):
            fork = agent.sessions.fork("s", turn=turn).id
            copy = agent.sessions.load(agent.sessions.export(fork), session_id=f"{step}-{turn}").id
            assert said(agent, copy) == [m.content for m in session.messages if m.content and m.turn <= turn]
            assert len(agent.sessions.trace(copy)) == turn


# Stopping


class Slow(ScriptedModel):
    """Its first reply streams, and then does not end until the test does."""

    def reply_to(self, request, on_text):
        reply = super().reply_to(request, on_text)
        if len(self.requests) == 1:
            self.ended.wait(30)
        return reply


@pytest.fixture(params=["sync", "async"])
def stopped(request, make_agent, db):
    """An agent whose reply was stopped after a whole table had been read."""
    agent = make_agent(model=Slow(TABLE + "\n\nAnd then more", "Second.", ended=threading.Event()))

    async def read():
        events, text = agent.astream("Plan", **S), ""
        while "And" not in (text := text + (await anext(events)).text):
            pass
        await events.aclose()

    if request.param == "async":
        asyncio.run(read())
    else:
        events, text = agent.stream("Plan", **S), ""
        while "And" not in (text := text + next(e for e in events if isinstance(e, TextDelta)).text):
            pass
        events.close()
    yield agent
    agent.script.ended.set()


def test_text_that_was_read_before_a_stop_stays_in_the_conversation(stopped):
    for each in ("s", reloaded(stopped)):
        session = stopped.sessions.get(each)
        assert (session.status, session.messages[-1].interrupted) == ("unfinished", True)
    assert stopped.sessions.turn("s").reply == ""
    stopped.send("And Tuesday?", **S)
    assert "Beach" in last_prompt(stopped) and not stopped.sessions.files("s")


def test_resuming_a_stopped_reply_writes_it_anew(stopped):
    assert stopped.resume("s").reply == "Second." and "Beach" not in last_prompt(stopped)
    assert said(stopped) == said(stopped, reloaded(stopped)) == ["Plan", "Second."]


@pytest.mark.parametrize("closed", [False, True], ids=["read to its end", "closed"])
def test_text_is_kept_when_another_process_cancels_the_turn(make_agent, db, closed):
    agent = make_agent(model=Slow("Ghent, Tartu", ended=threading.Event()))
    events, text = agent.stream("Towns?", **S), ""
    while "Tartu" not in text:
        text += next(events).text
    make_agent().sessions.cancel("s")
    if closed:
        events.close()
        agent.script.ended.set()
    else:
        agent.script.ended.set()
        with pytest.raises(SessionBusy):
            list(events)
    assert said(agent) == ["Towns?", "Ghent, Tartu"]


# Title and metadata


def test_a_title_and_metadata_stay_through_turns_and_copies(make_agent, db):
    agent = make_agent("A1", "B1")
    agent.send("Q1", **S)
    agent.sessions.update("s", title=" 里斯本\ntrip ", metadata={"plan": "pro", "tags": ["a"], "old": 1})
    expected = "里斯本 trip", {"plan": "pro", "tags": ["a"], "nul": "\0"}
    info = agent.sessions.update("s", metadata={"old": None, "nul": "\0"})
    agent.send("Q1 edited", replace_turn=1, **S)
    copies = agent.sessions.fork("s"), agent.sessions.get(reloaded(agent))
    for each in (info, agent.sessions.get("s"), *copies):
        assert (each.title, each.metadata) == expected
    assert "s" in [found.session.id for found in agent.find_sessions("里斯本 TRIP")]
    with pytest.raises(LookupError):
        agent.sessions.update("s", user_id="bo", title="Mine")


@pytest.mark.parametrize(
    "changes",
    [
        *({"title": each} for each in (" ", "x" * 201, 7)),
        *({"metadata": each} for each in ([], {1: 2}, {"a": {1}}, {"a": float("nan")}, {"a": "\ud800"})),
        {"title": "Kept out", "metadata": {"more": "x" * 9000}},
    ],
    ids=range(9),
)
def test_a_bad_title_or_metadata_changes_nothing(make_agent, changes):
    agent = make_agent("A1")
    agent.send("Q1", **S)
    info = agent.sessions.update("s", metadata={"some": "x" * 9000})
    with pytest.raises(InvalidInput, match=r"title|metadata"):
        agent.sessions.update("s", **changes)
    assert agent.sessions.list() == [info]


def test_a_title_passes_the_hooks_and_a_user_may_rename_but_not_set_metadata(make_agent):
    class Hide(Hooks):
        def on_message(self, text, ctx):
            return text.replace("4111", "[card]")

    agent = make_agent("A1", hooks=[Hide()])
    ann = signed_in(agent)
    ann.post("/v1/turns", json={"message": "Q1", "sessionId": "s"})
    assert ann.patch("/v1/sessions/s", json={"title": "Card 4111"}).json()["title"] == "Card [card]"
    assert failure(ann.patch("/v1/sessions/s", json={"metadata": {"plan": "pro"}})) == (403, "forbidden")
    local(agent).patch("/v1/sessions/s", json={"userId": agent.sessions.owner("s"), "metadata": {"my_plan": "pro"}})
    assert ann.get("/v1/sessions").json()["sessions"][0]["metadata"] == {"my_plan": "pro"}
