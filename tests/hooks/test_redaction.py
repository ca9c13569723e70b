"""What a hook takes out reaches neither the model, the disk, a callback nor a stream."""

import json

import pytest
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, HumanMessage, ToolMessage
from langchain_core.tools import tool as langchain_tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from support.guards import CARD, REDACT, Overhearing, assert_nowhere, hide, hook, on_disk
from turnkeeper import HookError, TextDelta, tool
from turnkeeper.graph import build_graph
from turnkeeper.testing import RawReply, call

THREAD = {"configurable": {"thread_id": "s"}}
SAID = f"My card is {CARD}."


@tool(approval=True)
def pay() -> str:
    """Pay."""
    return "Paid."


def returns() -> str:
    return SAID


def raises() -> str:
    raise ValueError(SAID)


def raises_at_the_cut() -> str:
    raise ValueError("x" * 1975 + CARD + "y" * 100)


async def returns_later() -> dict:
    return {"card": CARD}


@langchain_tool(response_format="content_and_artifact")
def with_artifact() -> tuple:
    """Look up."""
    return SAID, {"card": CARD}


def around(agent):
    return StateGraph(MessagesState).add_node("agent", agent.graph).add_edge(START, "agent").compile(InMemorySaver())


def test_without_a_hook_the_search_finds_the_card(make_agent):
    make_agent("Fine.").send(SAID)
    assert CARD in on_disk()


def test_a_message_is_changed_once_before_anything_sees_it(make_agent):
    agent = make_agent("Fine.", hooks=[REDACT, hook(on_message=lambda text, ctx: f"{ctx.user_id}: {text}")])
    handler = Overhearing()
    turn = agent.send(SAID, session_id="s", user_id="ann", request_id="r", callbacks=[handler])
    assert agent.sessions.get("s", user_id="ann").messages[0].content == "ann: My card is [card]."
    assert agent.send(SAID, session_id="s", user_id="ann", request_id="r") == turn
    assert_nowhere(agent, handler.heard, turn.steps)


@pytest.mark.parametrize(
    "messages",
    [
        SAID,
        [("user", SAID)],
        [{"role": "user", "content": [{"type": "text", "text": CARD[:8]}, {"type": "text", "text": CARD[8:]}]}],
        [
            HumanMessage(SAID),
            AIMessage(SAID, tool_calls=[{"id": "c", "name": "pay", "args": {}}]),
            ToolMessage(SAID, tool_call_id="c", artifact=CARD),
            HumanMessage("And now?"),
        ],
    ],
)
@pytest.mark.parametrize("way", ["invoke", "ainvoke", "rebuilt"])
async def test_the_graphs_input_is_changed_before_its_first_checkpoint(make_agent, messages, way):
    agent, handler = make_agent("Fine.", hooks=[REDACT]), Overhearing()
    graph = build_graph(agent.setup).compile(agent.setup.checkpointer) if way == "rebuilt" else agent.graph
    given = {"messages": messages}, THREAD | {"callbacks": [handler]}
    state = await graph.ainvoke(*given) if way == "ainvoke" else graph.invoke(*given)
    assert "[card]" in state["messages"][0].text
    assert_nowhere(agent, state, handler.heard)


def test_inside_a_larger_graph_each_message_passes_once(make_agent):
    seen = []
    agent = make_agent("One.", "Two.", hooks=[hook(on_message=lambda text, ctx: seen.append(text)), REDACT])
    larger = around(agent)
    larger.invoke({"messages": [SAID]}, THREAD)
    state = larger.invoke({"messages": ["More."]}, THREAD)
    assert [message.text for message in state["messages"]] == [hide(SAID), "One.", "More.", "Two."]
    assert seen == [SAID, "More."]
    assert_nowhere(agent)


def test_an_edit_of_the_state_passes_the_hooks(make_agent):
    agent = make_agent("One.", "Two.", hooks=[REDACT])
    first = agent.graph.invoke({"messages": ["Hello."]}, THREAD)["messages"][0]
    agent.graph.update_state(THREAD, {"messages": [first.model_copy(update={"content": SAID})]})
    agent.send("Go on.", session_id="s")
    assert "[card]" in agent.script.requests[-1].messages[-3].content
    assert_nowhere(agent)


@pytest.mark.parametrize("way", ["agent", "graph", "larger graph"])
def test_a_decisions_message_is_the_users_words(make_agent, way):
    agent = make_agent(call("pay"), "Fine.", tools=[pay], hooks=[REDACT])
    graph = around(agent) if way == "larger graph" else agent.graph
    graph.invoke({"messages": ["Pay."]}, THREAD)
    decisions = [{"type": "reject", "message": SAID}]
    if way == "agent":
        agent.resume("s", decisions=decisions)
    else:
        graph.invoke(Command(resume={"decisions": decisions}), THREAD)
    assert "[card]" in agent.script.requests[-1].messages[-1].content
    assert_nowhere(agent)


def test_so_is_the_answer_to_a_tools_question(make_agent):
    def ask() -> str:
        return interrupt("Which card?")

    agent = make_agent(call("ask"), "Fine.", tools=[ask], hooks=[hook(on_message=lambda text, ctx: hide(text))])
    agent.send("Pay.", session_id="s")
    assert agent.resume("s", answer=SAID).calls[0].result == hide(SAID)
    assert_nowhere(agent)


@pytest.mark.parametrize("source", [returns, raises, raises_at_the_cut, returns_later, with_artifact])
def test_a_result_or_an_error_is_changed_before_anything_sees_it(make_agent, source):
    agent, handler = make_agent(call("find"), "Fine.", tools=[tool(source, name="find")], hooks=[REDACT]), Overhearing()
    *events, turn = agent.stream("Look.", callbacks=[handler])
    assert "[card]" in turn.calls[0].result
    assert sum("on_tool_end" in heard for heard in handler.heard) == 1
    assert_nowhere(agent, events, handler.heard)


@pytest.mark.parametrize("point", ["on_message", "on_result", "on_reply"])
def test_a_failing_hook_lets_nothing_through_not_even_in_its_error(make_agent, point):
    def fail(*values):
        return float(values[-2]) if CARD in values[-2] else None

    replies = {"on_result": [call("returns")], "on_reply": [SAID]}.get(point, [])
    agent = make_agent(*replies, tools=[returns], hooks=[hook(**{point: fail})])
    with pytest.raises(HookError, match=rf"Guard.{point} raised ValueError at test_redaction.py:\d+") as failure:
        agent.graph.invoke({"messages": [SAID if point == "on_message" else "Hello."]}, THREAD)
    assert isinstance(failure.value.__cause__, ValueError)
    assert_nowhere(agent, str(failure.value))


def test_no_text_is_streamed_before_it_has_passed(make_agent):
    with_call = RawReply(SAID, (call("returns"),), reasoning="")
    agent, handler = (
        make_agent(with_call, RawReply(SAID, reasoning=SAID), tools=[returns], hooks=[REDACT]),
        Overhearing(),
    )
    *events, turn = agent.stream("Look.", session_id="s", callbacks=[handler])
    assert "".join(event.text for event in events if isinstance(event, TextDelta)) == turn.reply * 2 == hide(SAID) * 2
    assert_nowhere(agent, events, handler.heard, agent.sessions.trace("s"))


async def test_nor_by_any_stream_of_the_graph(make_agent):
    model = GenericFakeChatModel(messages=iter([SAID, SAID]))
    agent = make_agent(model=model, hooks=[REDACT], guidance="off")
    modes = ["messages", "updates", "values", "debug", "tasks", "checkpoints"]
    parts = list(agent.graph.stream({"messages": ["Hello."]}, THREAD, stream_mode=modes))
    events = [event async for event in agent.graph.astream_events({"messages": ["Again."]}, THREAD)]
    assert "".join(part[0].text for mode, part in parts if mode == "messages") == hide(SAID)
    assert hide(SAID) in repr(events)
    assert CARD not in repr([parts, events]) + on_disk()


@pytest.mark.parametrize(
    ("replies", "options"),
    [
        ([SAID], {"guidance": "on"}),
        ([call("direct"), SAID], {"max_rounds": 1}),
        ([RawReply(finish_reason="refusal", refusal=SAID)], {}),
    ],
)
def test_every_kind_of_reply_passes(make_agent, replies, options):
    agent = make_agent(*replies, hooks=[REDACT], **options)
    assert agent.send("Hello.").reply == hide(SAID)
    assert_nowhere(agent)


def test_a_structured_output_passes(make_agent):
    class Found(BaseModel):
        card: str

    agent = make_agent("Here.", json.dumps({"card": CARD}), hooks=[REDACT])
    assert agent.send("Hello.", output=Found).output == Found(card="[card]")
    assert_nowhere(agent)


@pytest.mark.parametrize("form", ["export", "plain"])
def test_a_loaded_session_passes_the_hooks(make_agent, form):
    careless = make_agent(call("returns"), SAID, call("pay"), "Fine.", tools=[returns, pay], db=":memory:")
    careless.send(SAID, session_id="s")
    careless.send("Pay.", session_id="s")
    careless.resume("s", decisions=[{"type": "reject", "message": SAID}])
    plain = {"history": [{"role": "user", "content": SAID}, {"role": "assistant", "content": SAID}]}
    agent = make_agent("Fine.", hooks=[REDACT])
    loaded = agent.sessions.load(careless.sessions.export("s") if form == "export" else plain, session_id="s")
    agent.send("Go on.", session_id="s")
    agent.sessions.load(agent.sessions.export("s"), session_id="again")
    assert loaded.title == hide(SAID)
    assert_nowhere(agent, agent.sessions.trace("s"))


def test_an_export_that_the_hooks_leave_alone_keeps_its_trace(make_agent):
    agent = make_agent("Fine.", hooks=[REDACT])
    agent.send(SAID, session_id="s")
    agent.sessions.load(agent.sessions.export("s"), session_id="copy")
    assert agent.sessions.trace("copy") == agent.sessions.trace("s")
