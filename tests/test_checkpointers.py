import pytest
from langgraph.checkpoint.conformance import checkpointer_test, validate

from turnkeeper import SessionNotFound
from turnkeeper.testing import call

CONFIG = {"configurable": {"thread_id": "s"}}


async def test_every_conformance_suite_passes(db, make_agent):
    @checkpointer_test(name="turnkeeper")
    async def checkpointer():
        yield make_agent().setup.checkpointer

    results = (await validate(checkpointer)).results
    assert {name: result.failures for name, result in results.items() if not result.passed} == {}
    assert {"prune", "copy_thread", "delete_for_runs"} <= results.keys()


def test_only_the_latest_checkpoints_are_kept_with_nothing_left_of_the_others(db, make_agent):
    agent = make_agent(*["Yes."] * 8, keep_checkpoints=3)
    database, sizes = agent.setup.store.db, []
    for _ in range(8):
        agent.graph.invoke({"messages": [("user", "Well?")]}, CONFIG)
        sizes.append([database.query(f"SELECT count(*) FROM {table}") for table in database.checkpoint_tables])
    assert len(list(agent.graph.get_state_history(CONFIG))) == 3
    assert sizes[-1] == sizes[2]
    assert len(agent.graph.get_state(CONFIG).values["messages"]) == 16


def test_one_checkpoint_is_enough_for_an_approval(db, make_agent):
    def wipe() -> str:
        """Wipe the board."""
        return "Wiped."

    agent = make_agent(call("wipe"), "Done.", tools=[wipe], approval={"wipe": True}, keep_checkpoints=1)
    assert "__interrupt__" in agent.graph.invoke({"messages": [("user", "Wipe it")]}, CONFIG)
    assert agent.resume("s", decisions=[{"type": "approve"}]).calls[0].result == "Wiped."


def test_a_session_goes_on_without_any_checkpoint(db, make_agent):
    agent = make_agent("Hello Ada.", "Ada.")
    agent.send("I am Ada", session_id="s")
    agent.setup.checkpointer.prune(["s"], strategy="delete")
    assert agent.send("Who am I?", session_id="s").number == 2
    assert agent.script.requests[-1].messages[2].content == "Hello Ada."


def test_copying_and_deleting_a_thread_act_on_the_whole_session(db, make_agent):
    agent = make_agent("One.", "Two.")
    agent.send("First", session_id="s")
    agent.setup.checkpointer.copy_thread("s", "t")
    agent.setup.checkpointer.delete_thread("s")
    assert agent.send("Second", session_id="t").number == 2
    with pytest.raises(SessionNotFound):
        agent.sessions.get("s")


def test_a_turn_does_not_deserialize_the_checkpoint_that_the_last_one_saved(db, make_agent, monkeypatch):
    agent = make_agent("One.", "Two.")
    agent.send("First", session_id="s")
    with monkeypatch.context() as patched:
        patched.setattr(agent.graph.checkpointer.serde, "loads_typed", None)
        assert agent.send("Second", session_id="s").number == 2
    newest, first = agent.graph.get_state_history(CONFIG)
    assert (len(newest.values["messages"]), newest.parent_config) == (4, first.config)


@pytest.mark.parametrize("change", ["turn", "edit", "deletion"])
def test_a_turn_sees_what_another_process_did_since_the_last(db, make_agent, monkeypatch, change):
    agent, other = make_agent("One.", "Last."), make_agent("Two.")
    agent.send("First", session_id="s")
    monkeypatch.setattr("turnkeeper.common.caches._MESSAGE_CACHES", [])  # Another process could not clear ours.
    if change == "edit":
        reply = other.graph.get_state(CONFIG).values["messages"][-1]
        other.graph.update_state(CONFIG, {"messages": [reply.model_copy(update={"content": "Edited."})]})
    else:
        if change == "deletion":
            other.sessions.delete("s")
        other.send("Second", session_id="s")
    agent.send("Third", session_id="s")
    replies = [message.content for message in agent.script.requests[-1].messages if message.role == "assistant"]
    assert replies == {"turn": ["One.", "Two."], "edit": ["Edited."], "deletion": ["Two."]}[change]
