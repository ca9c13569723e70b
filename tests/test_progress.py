"""What a long turn shows on its way, and calls that are refused or run side by side."""

import asyncio
import json
import threading
from concurrent.futures import ThreadPoolExecutor
from datetime import date

import pytest
from langchain_core.tools import tool as langchain_tool
from langgraph.config import get_stream_writer
from langgraph.prebuilt import ToolRuntime
from langgraph.types import interrupt
from test_server import local

from support.history import text_of
from turnkeeper import CallProgress, HookError, Hooks, Reject, TextDelta, TextWithdrawn, ToolContext, tool
from turnkeeper.testing import RawCall, RawReply, call

THREAD = {"configurable": {"thread_id": "s"}}


def plain(ctx: ToolContext) -> str:
    ctx.progress("Half way")
    return "Done."


async def awaited(ctx: ToolContext) -> str:
    get_stream_writer()("Half way")
    return "Done."


def from_a_thread(ctx: ToolContext) -> str:
    with ThreadPoolExecutor() as pool:
        pool.submit(ctx.progress, "Half way").result()
    return "Done."


@langchain_tool
def with_runtime(runtime: ToolRuntime) -> str:
    """Work."""
    runtime.stream_writer("Half way")
    return "Done."


def working(make_agent, source=plain, turns=1, **options):
    return make_agent(*[call("work"), "Over."] * turns, tools=[tool(source, name="work")], **options)


def reported(events):
    return [(event.call.name, event.data) for event in events if isinstance(event, CallProgress)]


class Seen(Hooks):
    def on_result(self, name, text, ctx):
        ctx.progress("A hook has no call to report on.")


@pytest.mark.parametrize("source", [plain, awaited, from_a_thread, with_runtime])
@pytest.mark.parametrize("hooks", [[], [Seen()]], ids=["bare", "hooked"])
def test_progress_reaches_the_agents_streams_and_the_graphs(make_agent, source, hooks):
    agent = working(make_agent, source, 4, hooks=hooks)
    given = {"messages": [("user", "Go")]}

    async def both():
        custom = [each async for each in agent.graph.astream(given, THREAD, stream_mode="custom")]
        return custom, reported([event async for event in agent.astream("Go")])

    assert reported(agent.stream("Go", session_id="s")) == [("work", "Half way")]
    assert list(agent.graph.stream(given, THREAD, stream_mode="custom")) == ["Half way"]
    assert asyncio.run(both()) == (["Half way"], [("work", "Half way")])
    assert "Half way" not in json.dumps(agent.sessions.export("s"))


def test_progress_is_json_with_no_secret(make_agent, monkeypatch):
    monkeypatch.setenv("BANK_API_KEY", "sk-very-secret-1")

    def work(ctx: ToolContext) -> str:
        ctx.progress({"on": date(2026, 1, 2), "share": float("nan"), "url": ["/?k=sk-very-secret-1"]})
        return "Done."

    [(_, data)] = reported(working(make_agent, work).stream("Go"))
    assert (data["on"], data["share"]) == ("2026-01-02", None) and "secret-1" not in data["url"][0]


def test_a_sub_agents_progress_comes_under_the_call_to_it(make_agent):
    child = working(make_agent).as_tool(name="clerk", description="Works.")
    agent = make_agent(call("clerk", message="Go"), "Over.", tools=[child])
    assert reported(agent.stream("Go")) == [("clerk", "Half way")]


ROUTES = {
    "/v1/turns": {"message": "Go", "stream": True},
    "/v1/chat/completions": {"model": "m", "stream": True, "messages": [{"role": "user", "content": "Go"}]},
    "/v1/ag-ui": {"threadId": "s", "runId": "r", "messages": [{"id": "m", "role": "user", "content": "Go"}]},
    "/v1/ai-sdk": {"id": "s", "messages": [{"id": "m", "role": "user", "parts": [{"type": "text", "text": "Go"}]}]},
}
BESIDE = RawReply("Let me look.", (RawCall("work", "{}", "c1"),))


@pytest.mark.parametrize("route", ROUTES)
def test_progress_and_text_beside_a_call_reach_every_protocol(make_agent, route):
    agent = make_agent(BESIDE, "Over.", tools=[tool(plain, name="work")])
    sent = local(agent).post(route, json=ROUTES[route]).text
    assert json.dumps({"id": "c1", "name": "work", "data": "Half way"}) in sent
    if route == "/v1/turns":
        assert 'event: withdraw\ndata: {"kept": true}' in sent
    else:
        assert sent.index("Let me look.") < sent.index("Half way") and "withdraw" not in sent


def test_text_beside_a_call_is_streamed_as_kept_and_stays_in_the_conversation(make_agent):
    agent = make_agent(BESIDE, "Over.", tools=[tool(plain, name="work")])
    events = list(agent.stream("Go", session_id="s"))
    end = events.index(TextWithdrawn(kept=True))
    texts = [
        "".join(each.text for each in part if isinstance(each, TextDelta)) for part in (events[:end], events[end:])
    ]
    assert texts == ["Let me look.", "Over."]
    assert agent.sessions.get("s").messages[1].content == "Let me look."


def test_text_beside_a_call_is_in_a_whole_chat_completion_and_in_a_request_without_tools(make_agent):
    agent = make_agent(BESIDE, call("work"), "Over.", tools=[tool(plain, name="work")], max_rounds=1)
    answer = local(agent).post("/v1/chat/completions", json=ROUTES["/v1/chat/completions"] | {"stream": False})
    assert answer.json()["choices"][0]["message"]["content"] == "Let me look.\n\nOver."
    assert "Let me look." in text_of(agent.script.requests[-1])


class AtMostTen(Hooks):
    def on_call(self, name, args, ctx):
        if args["amount"] > 10:
            raise Reject("Ten at most.")


def paying(paid, **policy):
    def pay(amount: int) -> str:
        if amount == 7:
            raise Reject("Not seven.")
        paid.append(amount)
        return "Paid."

    return tool(pay, **policy)


def test_reject_refuses_one_call_and_the_turn_goes_on(make_agent):
    paid, made = [], [call("pay", amount=amount) for amount in (4111, 7, 5)]
    agent = make_agent(made, call("pay", amount=9), "Partly.", tools=[paying(paid)], hooks=[AtMostTen()])
    turn = agent.send("Pay.", session_id="s")
    assert ([each.status for each in turn.calls], paid) == (["rejected", "rejected", "ok", "ok"], [5, 9])
    told = text_of(agent.script.requests[1])
    assert (
        "Ten at most." in told
        and "Not seven." in told
        and '"amount": 4111' not in json.dumps(agent.sessions.export("s"))
    )


def test_a_rejected_call_is_put_to_nobody_and_an_edit_cannot_get_past(make_agent):
    paid, made = [], [call("pay", amount=50), call("pay", amount=5)]
    agent = make_agent(made, "No.", tools=[paying(paid, approval=True)], hooks=[AtMostTen()])
    assert [each.args for each in agent.send("Pay.", session_id="s").pending] == [{"amount": 5}]
    turn = agent.resume("s", decisions=[{"type": "edit", "edited_action": {"name": "pay", "args": {"amount": 60}}}])
    assert ([each.status for each in turn.calls], paid) == (["rejected", "rejected"], [])


def test_reject_in_another_hook_is_an_error_that_says_what_to_raise(make_agent):
    class Wrong(Hooks):
        def on_message(self, text, ctx):
            raise Reject("No.")

    with pytest.raises(HookError, match="Raise Stop"):
        make_agent(hooks=[Wrong()]).send("Hi")


def two_readers(make_agent, tools, policy=None, **options):
    policy = {"side_effects": False} if policy is None else policy
    children = [make_agent(call(each.name), f"Read {n}.", tools=[each]) for n, each in enumerate(tools)]
    readers = [tool(c.as_tool(name=f"reader{n}", description="Reads."), **policy) for n, c in enumerate(children)]
    return make_agent([call(each.name, message="Read.") for each in readers], "Both.", tools=readers, **options)


def test_sub_agents_run_side_by_side_only_if_declared_free_of_side_effects(make_agent, db):
    both, order = threading.Barrier(2), []
    meet = tool(lambda: both.wait(30), name="meet")
    turn = two_readers(make_agent, [meet, meet]).send("Go")
    assert not both.broken and [each.result for each in turn.calls] == ["Read 0.", "Read 1."]
    assert turn.usage.requests == 6

    note = tool(lambda: order.append("ran"), name="note")
    for event in two_readers(make_agent, [note, note], {}).stream("Go"):
        order += [type(event).__name__] * hasattr(event, "call")
    assert [each for each in order if each != "ran"] == ["CallStarted", "CallFinished"] * 2


def test_sub_agents_that_pause_side_by_side_ask_one_after_another(make_agent, db):
    paid = []
    ask = tool(lambda: paid.append(interrupt("Which?")), name="ask")
    pay = tool(lambda: paid.append("pay"), name="pay", approval=True)
    agent = two_readers(make_agent, [ask, pay, ask])
    assert [each.reason for each in agent.send("Go", session_id="s").pending] == ["question"]
    assert [each.reason for each in agent.resume("s", answer="a").pending] == ["approval"]
    assert [each.reason for each in agent.resume("s", decisions=[{"type": "approve"}]).pending] == ["question"]
    assert (agent.resume("s", answer="b").reply, paid) == ("Both.", ["a", "pay", "b"])


def test_closing_the_stream_stops_every_sub_agent(make_agent):
    both, release, ended = threading.Barrier(2), threading.Event(), threading.Semaphore(0)

    def hold(ctx: ToolContext) -> str:
        both.wait(30)
        ctx.progress("Holding")
        release.wait(30)
        ended.release()
        return "Held."

    agent = two_readers(make_agent, [tool(hold, idempotent=True)] * 2)
    events = agent.stream("Go", session_id="s")
    next(event for event in events if isinstance(event, CallProgress))
    events.close()
    sql = "SELECT count(*) FROM sessions WHERE holder IS NOT NULL"
    assert agent.setup.store.db.query(sql) == [(0,)]
    release.set()
    assert ended.acquire(timeout=30) and ended.acquire(timeout=30)
