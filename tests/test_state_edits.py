"""Edits to the graph's messages hold in the next prompt and the transcript, and the trace records them."""

import pytest
from langchain_core.messages import AIMessage, HumanMessage, RemoveMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import END, START, MessagesState, StateGraph
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.types import Command

from support.guards import hook
from support.history import assert_valid
from turnkeeper import nodes, tool
from turnkeeper.graph import State, as_node, build_graph
from turnkeeper.testing import call

THREAD = {"configurable": {"thread_id": "s"}}
APPROVE = {"type": "approve"}


def look(item: str) -> str:
    return f"{item} costs 30"


@tool(approval=True)
def pay(amount: int) -> str:
    return f"Paid {amount}"


def said(text):
    return {"messages": [("user", text)]}


def with_text(message, text):
    return message.model_copy(update={"content": text})


def transcript(agent, session_id="s"):
    messages = agent.sessions.get(session_id).messages
    assert_valid(messages)
    return [message.content for message in messages]


def last_prompt(agent):
    messages = agent.script.requests[-1].messages
    assert_valid(messages)
    return [message.pieces[-1] for message in messages[1:]]


def steps(agent):
    return [step for turn in agent.sessions.trace("s") for step in turn.steps]


def traced_prompts(agent):
    requests = [step.details["request"] for step in steps(agent) if step.kind == "model"]
    return [[message["content"] or "" for message in request["messages"]] for request in requests]


def sent_prompts(agent):
    return [[message.content for message in request.messages] for request in agent.script.requests]


def edits(agent):
    return {step.details["edit"] for step in steps(agent) if "edit" in step.details}


ASKED, LOOKED, ANSWERED, THANKED = ["Lamp?"], ["", "lamp costs 30"], ["It is 30."], ["Thanks", "Welcome."]
CHECKED = [
    AIMessage("", id="a", tool_calls=[{"id": "c", "name": "look", "args": {"item": "bulb"}}]),
    ToolMessage("2", tool_call_id="c", id="t"),
]
# Each is a function of the six messages, the history that it leaves, and the edits in the trace.
EDITS = {
    "replace the reply": (
        lambda m: [AIMessage("Any time.", id=m[5].id)],
        [*ASKED, *LOOKED, *ANSWERED, "Thanks", "Any time."],
        {"replaced"},
    ),
    "replace by copies": (
        lambda m: [with_text(m[0], "Desk?"), with_text(m[2], "desk costs 9")],
        ["Desk?", "", "desk costs 9", *ANSWERED, *THANKED],
        {"replaced"},
    ),
    "replace a question and add a reply": (
        lambda m: [HumanMessage("Cheers", id=m[4].id), AIMessage("Bye.")],
        [*ASKED, *LOOKED, *ANSWERED, "Cheers", "Welcome.", "Bye."],
        {"replaced", "added"},
    ),
    "add a turn": (
        lambda m: [HumanMessage("More?"), AIMessage("No.")],
        [*ASKED, *LOOKED, *ANSWERED, *THANKED, "More?", "No."],
        {"added"},
    ),
    "remove the last turn": (
        lambda m: [RemoveMessage(m[4].id), RemoveMessage(m[5].id)],
        [*ASKED, *LOOKED, *ANSWERED],
        {"removed"},
    ),
    "remove the first turn": (lambda m: [RemoveMessage(each.id) for each in m[:4]], THANKED, {"removed"}),
    "remove a call": (lambda m: [RemoveMessage(m[1].id)], [*ASKED, *ANSWERED, *THANKED], {"removed"}),
    "remove a result": (lambda m: [RemoveMessage(m[2].id)], [*ASKED, *ANSWERED, *THANKED], {"removed"}),
    "replace a call by text": (
        lambda m: [AIMessage("Hm.", id=m[1].id)],
        [*ASKED, "Hm.", *ANSWERED, *THANKED],
        {"replaced", "removed"},
    ),
    "put a summary first": (
        lambda m: [RemoveMessage(REMOVE_ALL_MESSAGES), HumanMessage("So far: lamps"), *m[4:]],
        ["So far: lamps", *THANKED],
        {"added", "removed"},
    ),
    "insert a call": (
        lambda m: [RemoveMessage(REMOVE_ALL_MESSAGES), *m[:3], *CHECKED, *m[3:]],
        [*ASKED, *LOOKED, "", "2", *ANSWERED, *THANKED],
        {"added"},
    ),
}
REMOVE_ALL = (lambda m: [RemoveMessage(REMOVE_ALL_MESSAGES)], [], {"removed"})


@pytest.fixture
def agent(make_agent):
    return make_agent(call("look", item="lamp"), "It is 30.", "Welcome.", "Next.", "Last.", tools=[look])


def in_a_parent(agent, node=lambda state: {}):
    outer = StateGraph(MessagesState).add_sequence([("agent", build_graph(agent.setup).compile()), ("own", node)])
    return outer.add_edge(START, "agent").compile(InMemorySaver())


def check_two_more_turns(agent, send, history, noted):
    send("Again")
    assert last_prompt(agent) == [*history, "Again"]
    send("End")
    assert transcript(agent) == [*last_prompt(agent), "Last."] == [*history, "Again", "Next.", "End", "Last."]
    assert edits(agent) == noted
    assert traced_prompts(agent) == sent_prompts(agent)
    agent.sessions.load(agent.sessions.export("s"), session_id="copy")
    assert transcript(agent, "copy") == transcript(agent)


@pytest.mark.parametrize("through", ["graph", "agent"])
@pytest.mark.parametrize(("edit", "history", "noted"), [*EDITS.values(), REMOVE_ALL], ids=[*EDITS, "remove all"])
def test_update_state_holds(agent, through, edit, history, noted):
    def send(text):
        return agent.send(text, session_id="s") if through == "agent" else agent.graph.invoke(said(text), THREAD)

    send("Lamp?")
    send("Thanks")
    agent.graph.update_state(THREAD, {"messages": edit(agent.graph.get_state(THREAD).values["messages"])})
    assert transcript(agent) == history
    assert edits(agent) == noted
    check_two_more_turns(agent, send, history, noted)


@pytest.mark.parametrize(("edit", "history", "noted"), EDITS.values(), ids=EDITS)
def test_a_parent_graphs_edit_holds(agent, edit, history, noted):
    outer = in_a_parent(
        agent, lambda s: {"messages": edit(s["messages"]) if s["messages"][-1].text == "Welcome." else []}
    )
    outer.invoke(said("Lamp?"), THREAD)
    outer.invoke(said("Thanks"), THREAD)
    check_two_more_turns(agent, lambda text: outer.invoke(said(text), THREAD), history, noted)


def test_edits_are_stored_and_searched_on_either_database(db, agent):
    agent.send("Lamp?", session_id="s")
    asked, _, result, _ = agent.graph.get_state(THREAD).values["messages"]
    agent.graph.update_state(THREAD, {"messages": [with_text(asked, "Desk?")]})
    agent.graph.update_state(THREAD, {"messages": [RemoveMessage(result.id)]})
    assert transcript(agent) == ["Desk?", "It is 30."]
    assert (agent.recall("lamp"), [hit.text for hit in agent.recall("desk")]) == ([], ["Desk?"])
    assert [step.details["before"] for step in steps(agent) if "before" in step.details] == ["Lamp?"]


def test_a_parent_that_keeps_only_the_replies_removes_nothing(agent):
    inner = build_graph(agent.setup).compile()
    outer = StateGraph(MessagesState).add_node("ask", lambda state: {"messages": inner.invoke(state)["messages"][-1:]})
    outer = outer.add_edge(START, "ask").compile(InMemorySaver())
    for text in ("Lamp?", "Thanks", "Again"):
        outer.invoke(said(text), THREAD)
    assert (transcript(agent), edits(agent)) == ([*ASKED, *LOOKED, *ANSWERED, *THANKED, "Again", "Next."], set())


def test_turns_that_a_parent_never_saw_are_not_taken_for_removed(make_agent):
    agent = make_agent("One.", "Two.", call("pay", amount=1), "Four.", "Five.", tools=[pay])
    outer = in_a_parent(agent)
    outer.invoke(said("1"), THREAD)
    agent.send("2", session_id="s")
    for text in "345":
        outer.invoke(said(text), THREAD)
    assert (len(transcript(agent)), edits(agent)) == (11, set())


def test_an_edited_question_whose_reply_is_removed_is_answered_again(make_agent):
    agent = make_agent("Paris.", "Rome.")
    asked, reply = agent.graph.invoke(said("France?"), THREAD)["messages"]
    agent.graph.update_state(THREAD, {"messages": [with_text(asked, "Italy?"), RemoveMessage(reply.id)]})
    assert [message.text for message in agent.graph.invoke(None, THREAD)["messages"]] == ["Italy?", "Rome."]
    assert transcript(agent) == ["Italy?", "Rome."]


@pytest.mark.parametrize("through", ["graph", "agent"])
def test_a_waiting_call_that_is_edited_is_shown_and_run_as_edited(make_agent, through):
    agent = make_agent(call("pay", amount=500), "Done.", tools=[pay])
    made = agent.graph.invoke(said("Pay"), THREAD)["messages"][-1]
    edited = made.model_copy(update={"tool_calls": [made.tool_calls[0] | {"args": {"amount": 5}}]})
    agent.graph.update_state(THREAD, {"messages": [edited]})
    assert agent.sessions.get("s").pending[0].args == {"amount": 5}
    if through == "agent":
        agent.resume("s", decisions=[APPROVE])
    else:
        (asked,) = agent.graph.invoke(None, THREAD)["__interrupt__"]
        assert asked.value["action_requests"][0]["args"] == {"amount": 5}
        agent.graph.invoke(Command(resume={"decisions": [APPROVE]}), THREAD)
    assert transcript(agent) == ["Pay", "", "Paid 5", "Done."]


def test_a_waiting_call_that_is_edited_passes_the_hooks_before_it_is_shown_again(make_agent):
    doubling = hook(on_call=lambda name, args, _: {"amount": args["amount"] * 2})
    agent = make_agent(call("pay", amount=500), "Done.", tools=[pay], hooks=[doubling])
    made = agent.graph.invoke(said("Pay"), THREAD)["messages"][-1]
    edited = made.model_copy(update={"tool_calls": [made.tool_calls[0] | {"args": {"amount": 5}}]})
    agent.graph.update_state(THREAD, {"messages": [edited]})
    assert (agent.sessions.get("s").status, agent.sessions.get("s").pending) == ("unfinished", [])
    assert agent.resume("s").pending[0].args == {"amount": 10}
    agent.resume("s", decisions=[APPROVE])
    assert transcript(agent) == ["Pay", "", "Paid 10", "Done."]


def test_a_waiting_call_that_is_removed_waits_no_longer(make_agent):
    agent = make_agent(call("pay", amount=500), "Nothing to pay.", tools=[pay])
    made = agent.graph.invoke(said("Pay"), THREAD)["messages"][-1]
    agent.graph.update_state(THREAD, {"messages": [RemoveMessage(made.id)]})
    assert agent.sessions.get("s").pending == []
    assert agent.resume("s").reply == "Nothing to pay."
    assert transcript(agent) == ["Pay", "Nothing to pay."]


def test_a_node_of_ones_own_edits_the_reply(make_agent):
    def shout(run):
        reply = run.state["messages"][-1]
        return {"messages": [with_text(reply, reply.text.upper())]}

    agent = make_agent("hello.", "bye.")
    chain = [as_node(step, agent.setup) for step in (nodes.begin, nodes.model, nodes.validate, shout)]
    graph = StateGraph(State).add_sequence(chain).add_edge(START, "begin").add_edge("shout", END)
    graph = graph.compile(InMemorySaver())
    graph.invoke(said("Hi"), THREAD)
    graph.invoke(said("Bye"), THREAD)
    assert (last_prompt(agent), transcript(agent)) == (["Hi", "HELLO.", "Bye"], ["Hi", "HELLO.", "Bye", "BYE."])


def test_a_node_before_begin_changes_a_message_before_it_is_stored(make_agent):
    def mask(run):
        asked = run.state["messages"][-1]
        return {"messages": [with_text(asked, asked.text.replace("4417", "****"))]}

    agent = make_agent("One.", "Two.")
    chain = [as_node(step, agent.setup) for step in (mask, nodes.begin, nodes.model, nodes.validate)]
    graph = StateGraph(State).add_sequence(chain).add_edge(START, "mask").compile(InMemorySaver())
    graph.invoke(said("PIN 4417"), THREAD)
    graph.invoke(said("Yes, 4417"), THREAD)
    assert transcript(agent) == ["PIN ****", "One.", "Yes, ****", "Two."]
    assert "4417" not in "".join(step.text for step in steps(agent))
    assert edits(agent) == set()
