"""Messages that are sent while a turn runs: they wait in order, or join it."""

import asyncio
import os
import signal

import pytest
from soak_workload import start as start_process

from support.guided import TOOLS
from support.images import picture
from support.inbox import PATIENCE, Gate, booking, inbox, queue_up, rows, said, start, until
from turnkeeper import Agent, File, Hooks, InvalidInput, ModelError, SessionBusy, Stop, TextDelta, TextWithdrawn, tool
from turnkeeper.nodes.shared.joining import MAX_JOINED
from turnkeeper.testing import ScriptedModel, call


def echo(request):
    return "Re: " + request.messages[-1].pieces[-1]


def test_messages_keep_their_order_across_workers(db, make_agent, pool):
    gate = Gate()
    workers = [make_agent(gate, echo, echo), make_agent(echo, echo)]
    turns = [start(pool, workers[0], gate, "1")]
    turns += [queue_up(pool, workers[number % 2], text) for number, text in enumerate("2345", 1)]
    assert inbox(workers[1]) == ["2", "3", "4", "5"]
    gate.opened.set()
    assert [turn.result().reply for turn in turns] == ["Late.", "Re: 2", "Re: 3", "Re: 4", "Re: 5"]
    assert said(workers[0]) == list("12345")
    assert rows(workers[0]) == []


def test_a_burst_corrects_the_call_before_it_runs_and_gets_one_answer(db, make_agent, pool, reports):
    days, gate = [], Gate(call("book", day="Friday"))
    one = make_agent(gate, call("book", day="Saturday"), "Saturday it is.", tools=[booking(days)], hooks=[reports])
    other = make_agent(hooks=[reports])
    turns = [start(pool, one, gate, "Book Friday", max_rounds=2)]
    turns += [queue_up(pool, other, "wait, Saturday!", if_busy="join"), queue_up(pool, one, "please", if_busy="join")]
    gate.opened.set()
    first, *others = [turn.result() for turn in turns]
    assert (first.reply, first.number, days) == ("Saturday it is.", 1, ["Saturday"])
    assert others == [first, first]
    assert reports.turns == [first]
    assert said(one) == ["Book Friday", "wait, Saturday!", "please"]
    (message,) = [each for each in one.script.requests[1].messages if each.role != "system"]
    assert message.content.endswith("Book Friday\nwait, Saturday!\nplease")
    traced = [step for step in one.sessions.trace("s")[0].steps if step.kind == "model"]
    assert traced[1].details["request"]["messages"][-1]["content"] == message.content
    assert rows(one) == []


def test_a_message_stops_the_side_effects_that_have_not_begun_and_they_can_be_made_again(make_agent, pool):
    days, gate = [], Gate("Paid.")
    pay = tool(lambda: gate(), name="pay", description="Pay.")
    book = call("book", day="Friday")
    agent = make_agent([call("pay"), book], book, "Done.", tools=[pay, booking(days)])
    first = start(pool, agent, gate)
    second = queue_up(pool, agent, "And thanks", if_busy="join")
    gate.opened.set()
    assert first.result() == second.result()
    assert [(each.name, each.status) for each in first.result().calls] == [
        ("pay", "ok"),
        ("book", "rejected"),
        ("book", "ok"),
    ]
    assert [each.role for each in agent.script.requests[1].messages[-3:]] == ["tool", "tool", "user"]
    assert days == ["Friday"]


def test_a_message_stops_a_sub_agents_side_effect_too(make_agent, pool):
    days, gate = [], Gate(call("book", day="Friday"))
    clerk = make_agent(gate, tools=[booking(days)]).as_tool(name="clerk", description="Books tables.")
    agent = make_agent(call("clerk", message="Book Friday"), "Not booked.", tools=[clerk])
    first = start(pool, agent, gate)
    second = queue_up(pool, agent, "Stop!", if_busy="join")
    gate.opened.set()
    assert (first.result().reply, second.result().reply, days) == ("Not booked.", "Not booked.", [])


def test_a_guided_round_is_given_up_between_its_requests(make_agent, pool):
    gate = Gate('{"tool": "none"}')
    agent = make_agent(gate, '{"tool": "none"}', "Hello to both.", tools=TOOLS[:1], guidance="on")
    first = start(pool, agent, gate, "Hi")
    queue_up(pool, agent, "there", if_busy="join")
    gate.opened.set()
    assert first.result().reply == "Hello to both."
    assert [each.role for each in agent.script.requests[1].messages] == ["system", "user"]
    assert "Hi\nthere" in agent.script.requests[1].messages[-1].content


async def test_streamed_text_is_withdrawn_when_a_message_joins(make_agent):
    gate = Gate("This reply is out of date.")
    agent = make_agent(gate, "New.")

    async def stream(text):
        return [item async for item in agent.astream(text, session_id="s", if_busy="join")]

    first = asyncio.create_task(stream("One"))
    await asyncio.to_thread(gate.reached.wait, PATIENCE)
    second = asyncio.create_task(stream("Two"))
    await asyncio.to_thread(until, lambda: inbox(agent))
    gate.opened.set()
    for events in await asyncio.gather(first, second):
        last_start = max((place for place, each in enumerate(events) if each == TextWithdrawn()), default=0)
        assert "".join(each.text for each in events[last_start:] if isinstance(each, TextDelta)) == "New."
    assert TextWithdrawn() in first.result()


def test_joining_never_overtakes_a_message_that_waits(make_agent, pool):
    gate = Gate()
    agent = make_agent(gate, echo)
    turns = [start(pool, agent, gate), queue_up(pool, agent, "2"), queue_up(pool, agent, "3", if_busy="join")]
    gate.opened.set()
    assert [(turn.result().number, turn.result().reply) for turn in turns] == [(1, "Late."), *[(2, "Re: 2\n3")] * 2]


def test_a_turn_answers_however_many_messages_keep_coming(make_agent, pool):
    gate = Gate()
    agent = make_agent(gate, "Most.", "The rest.")
    turns = [start(pool, agent, gate)]
    turns += [queue_up(pool, agent, str(number), if_busy="join") for number in range(MAX_JOINED + 2)]
    gate.opened.set()
    assert [turn.result().reply for turn in turns] == ["Most."] * (MAX_JOINED + 1) + ["The rest."] * 2


def test_a_message_that_the_turn_has_no_room_for_gets_its_own(make_agent, pool):
    gate = Gate()
    agent = make_agent(gate, *["Words, and more."] * 5, context_tokens=4000)
    turns = [start(pool, agent, gate, "word " * 1200), queue_up(pool, agent, "more " * 1800, if_busy="join")]
    gate.opened.set()
    assert [turn.result().number for turn in turns] == [1, 2]


def test_a_joined_message_brings_its_files_and_images_and_survives_copies(db, make_agent, pool):
    gate = Gate()
    agent = make_agent(gate, "Seen.", "Again.")
    first = start(pool, agent, gate)
    queue_up(pool, agent, "These", if_busy="join", files=[File("a.txt", "apples")], images=[picture()])
    gate.opened.set()
    assert first.result().reply == "Seen."
    request = agent.script.requests[1]
    assert "apples" in request.messages[-1].content and len(request.images) == 1
    export = agent.sessions.export("s")
    assert export["version"] == 3
    agent.sessions.load(export, session_id="copy")
    assert agent.sessions.get("copy").messages == agent.sessions.get("s").messages
    assert agent.send("More", session_id="copy").number == 2


def test_a_message_joins_a_turn_that_replaces_another_but_a_replacement_joins_none(make_agent, pool):
    gate = Gate()
    agent = make_agent("Old.", gate, echo, echo)
    agent.send("Old", session_id="s")
    turns = [start(pool, agent, gate, "New", replace_turn=1), queue_up(pool, agent, "er", if_busy="join")]
    turns.append(queue_up(pool, agent, "Newest", if_busy="join", replace_turn=1))
    gate.opened.set()
    assert [turn.result().reply for turn in turns] == ["Re: New\ner", "Re: New\ner", "Re: Newest"]
    assert said(agent) == ["Newest"]


def test_a_message_joins_under_hooks_that_screen_replies_and_while_the_answer_model_writes(make_agent, pool):
    class Upper(Hooks):
        def on_reply(self, text, ctx):
            return text.upper()

    gates = Gate(), Gate()
    agent = make_agent(gates[0], "Draft.", "Draft.", answer_model=ScriptedModel(gates[1], echo), hooks=[Upper()])
    turns = [start(pool, agent, gates[0], "a")]
    for gate, text in zip(gates, "bc", strict=True):
        assert gate.reached.wait(PATIENCE)
        turns.append(queue_up(pool, agent, text, if_busy="join"))
        gate.opened.set()
    assert [turn.result().reply for turn in turns] == ["RE: A\nB\nC"] * 3


def test_a_joined_sender_finishes_a_turn_that_failed(make_agent, pool):
    gate = Gate()
    agent = make_agent(gate, ModelError("Down."), "Up.")
    first, second = start(pool, agent, gate), queue_up(pool, agent, "Second", if_busy="join")
    gate.opened.set()
    assert isinstance(first.exception(), ModelError)
    assert (second.result().number, second.result().reply) == (1, "Up.")


def test_cancelling_a_turn_ends_it_for_those_who_joined(make_agent, pool):
    gates = Gate(), Gate()
    agent = make_agent(*gates)
    first, second = start(pool, agent, gates[0]), queue_up(pool, agent, "Second", if_busy="join")
    gates[0].opened.set()
    assert gates[1].reached.wait(PATIENCE)
    agent.sessions.cancel("s")
    assert isinstance(second.exception(), SessionBusy)
    gates[1].opened.set()
    assert isinstance(first.exception(), SessionBusy)
    assert (agent.run_due(), said(agent)) == ([], ["First", "Second"])


async def leave(agent, text, **options):
    """Send a message, and go away while it waits."""
    before = len(inbox(agent))
    task = asyncio.create_task(agent.asend(text, session_id="s", **options))
    await asyncio.to_thread(until, lambda: len(inbox(agent)) > before)
    task.cancel()
    await asyncio.wait([task])
    sql = "SELECT 1 FROM inbox WHERE held_until > 0 AND text = ?"
    await asyncio.to_thread(until, lambda: not agent.setup.store.db.query(sql, [text]))


@pytest.mark.parametrize("taker", ["run_due", "the next sender"])
async def test_a_message_outlives_its_sender(db, make_agent, pool, taker):
    gate = Gate()
    agent, other = make_agent(gate), make_agent(echo, echo)
    first = start(pool, agent, gate)
    await leave(agent, "Second", system_prompt="Be brief.", files=[File("a.txt", "apples")])
    assert await other.arun_due() == []
    gate.opened.set()
    first.result()
    if taker == "run_due":
        assert [turn.reply for turn in await other.arun_due()] == ["Re: Second"]
    assert (await other.asend("Third", session_id="s")).reply == "Re: Third"
    assert said(agent) == ["First", "Second", "Third"]
    assert other.script.requests[0].messages[0].content == "Be brief."
    assert agent.sessions.file("s", "a.txt").text == "apples"


async def test_a_message_is_not_answered_without_the_deps_that_it_was_sent_with(make_agent, pool):
    gate = Gate()
    agent = make_agent(gate, "Next.")
    first = start(pool, agent, gate)
    await leave(agent, "Second", deps=object())
    gate.opened.set()
    first.result()
    assert agent.run_due() == []
    (kept,) = agent.sessions.get("s").inbox
    assert (kept.text, kept.paused) == ("Second", True) and "deps" in kept.error
    assert agent.send("Third", session_id="s").reply == "Next."


def die_in_a_burst(db):
    def kill(_):
        until(lambda: inbox(agent))
        os.kill(os.getpid(), signal.SIGKILL)

    async def burst():
        first = asyncio.create_task(agent.asend("One", session_id="s", if_busy="join"))
        await asyncio.to_thread(until, lambda: agent.script.requests)
        await asyncio.gather(first, agent.asend("Two", session_id="s", if_busy="join"))

    script = ScriptedModel(kill)
    agent = Agent(script, tools=[], db=db, lease_seconds=1)
    agent.script = script
    asyncio.run(burst())


def test_a_burst_is_answered_once_after_a_crash(db, make_agent, reports):
    child = start_process(die_in_a_burst, db)
    child.join(PATIENCE)
    assert child.exitcode == -signal.SIGKILL
    agent = make_agent(echo, hooks=[reports])
    until(lambda: agent.run_due() is None or not rows(agent))
    assert reports.replies == ["Re: One\nTwo"]


class Screen(Hooks):
    def __init__(self):
        self.seen = []

    def on_message(self, text, ctx):
        self.seen.append(text)
        if text == "rude":
            raise Stop("No.")
        if text == "broken":
            raise ValueError
        return text.replace("hunter2", "***")


def test_hooks_see_a_message_once_before_it_is_stored(db, make_agent, pool):
    gate, screen = Gate(), Screen()
    agent = make_agent(gate, echo, hooks=[screen])
    turns = [start(pool, agent, gate), queue_up(pool, agent, "rude", if_busy="join"), queue_up(pool, agent, "hunter2")]
    assert "hook" in str(queue_up(pool, agent, "broken").exception())
    stored = str(agent.setup.store.db.query("SELECT * FROM inbox"))
    assert "***" in stored and not any(word in stored for word in ("hunter2", "rude", "broken"))
    gate.opened.set()
    assert [turn.result().reply for turn in turns] == ["Late.", "No.", "Re: ***"]
    assert screen.seen == ["First", "rude", "hunter2", "broken"]


@pytest.mark.parametrize("how", ["delete", "withdraw"])
def test_a_waiting_message_goes_with_its_session_or_when_withdrawn(db, make_agent, pool, how):
    gate = Gate()
    agent = make_agent(gate)
    first, second = start(pool, agent, gate), queue_up(pool, agent, "Second", request_id="r")
    agent.sessions.delete("s") if how == "delete" else agent.sessions.withdraw("s", "r")
    assert isinstance(second.exception(), SessionBusy)
    gate.opened.set()
    first.exception()
    assert rows(agent) == []
    assert (agent.sessions.owner("s") is None) == (how == "delete")


def test_an_inbox_that_never_drains_refuses_and_keeps_what_it_has(make_agent, pool, monkeypatch):
    monkeypatch.setattr("turnkeeper.inbox.MAX_BACKLOG", 2)
    gate = Gate()
    agent = make_agent(gate, echo, echo)
    turns = [start(pool, agent, gate), queue_up(pool, agent, "2")]
    with pytest.raises(SessionBusy, match="Nothing was recorded"):
        make_agent(wait_seconds=0).send("Impatient", session_id="s", if_busy="join")
    turns.append(queue_up(pool, agent, "3"))
    with pytest.raises(SessionBusy, match="2 messages waiting, so this one was not stored"):
        agent.send("4", session_id="s")
    gate.opened.set()
    assert [turn.result().reply for turn in turns] == ["Late.", "Re: 2", "Re: 3"]


def test_a_message_that_is_delivered_twice_is_answered_and_reported_once(make_agent, reports):
    agent = make_agent("Hello.", hooks=[reports])
    turns = [agent.send("Hi", session_id="s", request_id="r", if_busy="join") for _ in range(2)]
    assert turns == reports.turns * 2


def test_a_refused_message_leaves_nothing_behind(make_agent):
    agent = make_agent(context_tokens=600)
    with pytest.raises(InvalidInput, match='"wait" or "join"'):
        agent.send("Hi", session_id="s", if_busy="merge")
    with pytest.raises(InvalidInput, match="does not fit"):
        agent.send("word " * 5000, session_id="s", if_busy="join")
    assert (rows(agent), agent.sessions.owner("s")) == ([], None)
