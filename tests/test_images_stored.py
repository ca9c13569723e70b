"""An image is stored once, travels with its session and goes with it."""

import json
from pathlib import Path

import pytest

from support.images import BLUE, RED, encoded, image_part, noise, seen
from turnkeeper import InvalidInput, SessionNotFound, tool
from turnkeeper.testing import call

PHOTO = noise()


def stored(agent):
    return [bytes(data) for (data,) in agent.setup.store.db.query("SELECT data FROM image_data")]


def test_an_image_is_stored_once_and_goes_with_its_last_session(make_agent, db):
    agent = make_agent(*["Seen."] * 4)
    for session_id in ("a", "a", "b"):
        agent.send("Look", images=[PHOTO], session_id=session_id)
    agent.sessions.fork("a", new_id="c")
    assert stored(agent) == [PHOTO]
    agent.sessions.delete("a")
    agent.sessions.delete("b")
    agent.send("Again?", session_id="c")
    assert seen(agent.script.requests[-1]) == [PHOTO, PHOTO]
    agent.sessions.delete("c")
    assert stored(agent) == []
    assert not any(PHOTO[5000:5100] in file.read_bytes() for file in Path().glob("agent.db*"))


def test_checkpoints_and_the_journal_hold_no_image(make_agent, db):
    agent = make_agent("Seen.", "Seen.", keep_checkpoints=20)
    agent.send("Look", images=[PHOTO], session_id="s")
    message = {"role": "user", "content": [image_part(PHOTO)]}
    agent.graph.invoke({"messages": [message]}, {"configurable": {"thread_id": "s"}})
    database = agent.setup.store.db
    for table in ("journal", *database.checkpoint_tables):
        assert len(str(database.query(f"SELECT * FROM {table}"))) < len(PHOTO) / 4, table


def test_an_export_carries_the_images_of_messages_and_results(make_agent, db):
    @tool(idempotent=True)
    def look() -> bytes:
        """Take a picture."""
        return BLUE

    agent = make_agent("Hello.", call("look"), "Seen.", "Yes.", tools=[look])
    agent.send("Hi", session_id="s")
    assert agent.sessions.export("s")["version"] == 1
    agent.send("Look", images=[RED, RED], session_id="s")
    text = json.dumps(agent.sessions.export("s"))
    assert (json.loads(text)["version"], text.count(encoded(RED))) == (2, 1)
    assert agent.sessions.export(agent.sessions.fork("s", turn=1).id)["version"] == 1
    agent.sessions.delete("s")
    agent.sessions.load(json.loads(text))
    assert agent.sessions.export("s") == json.loads(text)
    agent.send("Still there?", session_id="s")
    assert seen(agent.script.requests[-1]) == [RED, RED, BLUE]


def test_an_id_gives_no_one_else_the_image(make_agent):
    agent = make_agent("Seen.", "Hello.")
    agent.send("Look", images=[RED], session_id="s", user_id="ann")
    agent.send("Hi", session_id="own")
    export = agent.sessions.export("s", user_id="ann")
    (image_id,) = export["images"]
    with pytest.raises(SessionNotFound):
        agent.sessions.image("s", image_id)
    with pytest.raises(InvalidInput, match="no image"):
        agent.sessions.image("own", image_id)
    for images, words in [({}, "missing"), ({image_id: encoded(BLUE)}, "not the image"), ({image_id: "AAAA"}, "PNG")]:
        with pytest.raises(InvalidInput, match=words):
            agent.sessions.load(export | {"images": images}, session_id="copy")


def test_a_plain_history_may_hold_images(make_agent):
    agent = make_agent("Red.")
    history = [{"role": "user", "content": [image_part(RED)]}, {"role": "assistant", "content": "A square."}]
    agent.sessions.load({"history": history}, session_id="s")
    agent.send("Its colour?", session_id="s")
    assert seen(agent.script.requests[0]) == [RED]


def test_a_result_that_waits_behind_an_approval_keeps_its_image_through_a_restart(make_agent):
    @tool(idempotent=True)
    def look() -> bytes:
        """Take a picture."""
        return BLUE

    @tool(approval=True)
    def post() -> str:
        """Post it."""
        return "Posted."

    first = make_agent([call("post"), call("look")], tools=[look, post])
    first.send("Post this", images=[RED], session_id="s")
    export = first.sessions.export("s")
    agent = make_agent("Done.", "Done.", tools=[look, post])
    agent.sessions.load(export, session_id="copy")
    for session_id in ("s", "copy"):
        agent.resume(session_id, decisions=[{"type": "approve"}])
        assert seen(agent.script.requests[-1]) == [RED, BLUE]
