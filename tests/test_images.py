"""Images in messages and results: what is taken, what is refused, and what the model is sent."""

import io
import json
import random
from contextlib import suppress

import pytest
from langchain_core.tools import tool as langchain_tool
from PIL import Image
from pydantic import BaseModel

from support.images import BLUE, RED, encoded, image_part, noise, picture, seen
from turnkeeper import Hooks, InvalidInput, MessageTooLong, tool
from turnkeeper.common import images
from turnkeeper.testing import call

THREAD = {"configurable": {"thread_id": "s"}}
BLOCK = {"type": "image", "base64": encoded(RED), "mime_type": "image/png"}


def returning(value):
    @tool(idempotent=True)
    def look() -> object:
        """Take a picture."""
        return value

    return look


def ask_graph(agent, *blocks):
    content = [{"type": "text", "text": "What is this?"}, *blocks]
    return agent.graph.invoke({"messages": [{"role": "user", "content": content}]}, THREAD)


def test_paths_and_bytes_reach_the_model_and_stay_for_later_turns(make_agent, tmp_path):
    (tmp_path / "照片.txt").write_bytes(RED)
    agent = make_agent("Two squares.", "Red.")
    agent.send("", images=[tmp_path / "照片.txt", BLUE], session_id="s")
    agent.send("The first?", session_id="s")
    assert [seen(request) for request in agent.script.requests] == [[RED, BLUE]] * 2
    first = agent.sessions.get("s").messages[0].images[0]
    assert (first.media_type, first.width, first.height) == ("image/png", 40, 30)
    assert agent.sessions.image("s", first.id) == RED
    step = next(step for step in agent.sessions.trace("s")[1].steps if step.kind == "model")
    assert step.details["request"]["messages"][-3]["images"][0] == vars(first)


@pytest.mark.parametrize(
    ("given", "words"),
    [
        ([b"%PDF-1.7"], "Image 1 is not a PNG"),
        ([RED, b""], "Image 2 is not a PNG"),
        ([b'<svg xmlns="http://www.w3.org/2000/svg"/>'], "not a PNG"),
        ([noise(40)[:2000]], "damaged"),
        (["missing.png"], "no image file 'missing.png'"),
        (["."], "no image file"),
        (["https://images.invalid/a.png"], "never opened"),
        ([RED + bytes(images.MAX_IMAGE_BYTES)], "over 20 MB"),
        ([RED] * 11, "limit is 10"),
        ([7], "path, or its bytes"),
        ("a.png", "not a list"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_is_no_usable_image_is_refused_and_changes_nothing(make_agent, given, words):
    agent = make_agent("Hello.")
    agent.send("Hi", session_id="s")
    before = agent.sessions.export("s")
    with pytest.raises(InvalidInput, match=words):
        agent.send("Look", images=given, session_id="s")
    assert agent.sessions.export("s") == before


def test_a_small_file_of_very_many_pixels_is_refused(make_agent):
    Image.new("1", (9000, 9000)).save(saved := io.BytesIO(), "png")
    with pytest.raises(InvalidInput, match="64 million pixels"):
        make_agent().send("Look", images=[saved.getvalue()])


def test_a_request_id_stands_for_the_images_too(make_agent):
    agent = make_agent("Red.")
    assert agent.send("Colour?", images=[RED], request_id="r") == agent.send("Colour?", images=[RED], request_id="r")
    with pytest.raises(InvalidInput, match="another message"):
        agent.send("Colour?", images=[BLUE], request_id="r")


@pytest.mark.parametrize(
    "block",
    [
        BLOCK,
        image_part(RED),
        {"type": "image_url", "image_url": image_part(RED)["image_url"]["url"]},
        {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": encoded(RED)}},
        {"type": "image", "source_type": "base64", "mime_type": "image/png", "data": encoded(RED)},
    ],
)
def test_the_graph_takes_each_form_of_image_block(make_agent, block):
    agent = make_agent("Red.")
    ask_graph(agent, block)
    assert seen(agent.script.requests[0]) == [RED]
    assert agent.sessions.get("s").messages[0].content == "What is this?"


@pytest.mark.parametrize("block", [image_part(b"text"), {"type": "image", "url": "https://images.invalid/a.png"}])
def test_the_graph_refuses_a_bad_image_and_the_thread_goes_on(make_agent, block):
    agent = make_agent("Hello.")
    with pytest.raises(InvalidInput, match="Image 1"):
        ask_graph(agent, block)
    agent.graph.invoke({"messages": [("user", "Hi")]}, THREAD)
    assert [message.content for message in agent.sessions.get("s").messages] == ["Hi", "Hello."]


def test_a_replay_from_before_the_turn_still_has_its_image(make_agent):
    agent = make_agent("Hello.", "Red.", "Still red.", keep_checkpoints=20)
    agent.send("Hi", session_id="s")
    ask_graph(agent, BLOCK)
    before = next(state for state in agent.graph.get_state_history(THREAD) if state.next == ("begin",))
    agent.graph.invoke(None, before.config)
    assert seen(agent.script.requests[2]) == [RED]


@pytest.mark.parametrize(
    ("value", "text"),
    [
        (RED, "[Image 1]"),
        (io.BytesIO(RED), "[Image 1]"),
        (Image.open(io.BytesIO(RED)), "[Image 1]"),
        ({"title": "Sales", "chart": RED}, '{"title":"Sales","chart":"[Image 1]"}'),
        ([{"type": "text", "text": "Sales"}, BLOCK], "Sales\n[Image 1]"),
    ],
    ids=["bytes", "buffer", "pillow", "nested", "blocks"],
)
def test_a_tool_may_return_an_image(make_agent, value, text):
    agent = make_agent(call("look"), "Red.", tools=[returning(value)])
    assert agent.send("Look").calls[0].result.replace(": ", ":").replace(", ", ",") == text
    assert seen(agent.script.requests[1]) == [RED]


def test_a_langchain_result_keeps_its_images(make_agent):
    @langchain_tool
    def chart() -> list:
        """Draw a chart."""
        return [{"type": "text", "text": "Sales"}, BLOCK]

    agent = make_agent(call("chart"), "Done.", tools=[chart])
    assert agent.send("Look").calls[0].result == "Sales\n[Image 1]"
    assert seen(agent.script.requests[1]) == [RED]


def test_a_bad_image_in_a_result_is_a_remark_and_a_record_about_an_image_is_data(make_agent):
    record = {"type": "image", "url": "https://images.invalid/a.png"}
    agent = make_agent(call("look"), "Done.", tools=[returning([noise(40)[:2000], record, *[RED] * 11])])
    (made,) = agent.send("Look").calls
    damaged, kept, *_, eleventh = json.loads(made.result)
    assert (made.status, kept) == ("ok", record)
    assert "damaged" in damaged and "may hold 10" in eleventh


def test_images_count_against_the_context(make_agent):
    photo = picture(size=(1600, 1200))
    agent = make_agent(*["Seen.", *["Seen.", "<summary>A photo.</summary>"] * 2], context_tokens=4096)
    with pytest.raises(MessageTooLong, match="fewer or smaller images"):
        agent.send("Look", images=[photo, photo])
    for _ in range(3):
        agent.send("Look", images=[photo], session_id="s")
    assert {len(request.images) for request in agent.script.requests} == {1}


def test_a_long_turns_oldest_screenshots_give_way(make_agent):
    shots = [picture(colour, (1600, 1200)) for colour in ("red", "green", "blue", "white")]

    @tool(idempotent=True)
    def look(number: int) -> bytes:
        """Take a screenshot."""
        return shots[number]

    calls = [call("look", number=number) for number in range(4)]
    agent = make_agent(*calls, "Done.", tools=[look], context_tokens=6000)
    agent.send("Look", session_id="s")
    assert seen(agent.script.requests[-1]) == shots[2:]
    step = [step for step in agent.sessions.trace("s")[0].steps if step.kind == "model"][-1]
    assert [message["content"] for message in step.details["request"]["messages"]] == [
        message.content for message in agent.script.requests[-1].messages
    ]


def test_a_request_holds_only_the_newest_twenty(make_agent):
    agent = make_agent(*["Seen."] * 3)
    for batch in ([RED] * 10, [RED] * 10, [BLUE] * 3):
        agent.send("Look", images=batch, session_id="s")
    assert seen(agent.script.requests[-1]) == [RED] * 17 + [BLUE] * 3
    assert "3 images were here" in agent.script.requests[-1].messages[-5].content


def test_requests_that_merge_messages_keep_their_images(make_agent):
    class Colour(BaseModel):
        name: str

    agent = make_agent(call("look"), "Blue.", '{"name": "blue"}', tools=[returning(BLUE)])
    agent.send("Look", images=[RED], output=Colour, session_id="s")
    assert seen(agent.script.requests[-1]) == [RED, BLUE]
    small = make_agent("Red, then blue.", guidance="on")
    small.send("Which colours?", session_id="s")
    assert [len(message.images) for message in small.script.requests[0].messages if message.role == "user"] == [2, 0]
    assert small.sessions.load(small.sessions.export("s"), session_id="copy").turns == 2


def test_a_hook_withholds_a_results_image_by_taking_out_its_label(make_agent):
    class Guard(Hooks):
        def on_result(self, name, text, ctx):
            return text.replace("[Image 1]", "withheld")

    agent = make_agent(call("look"), "Blue.", tools=[returning([RED, BLUE])], hooks=[Guard()])
    agent.send("Look")
    assert seen(agent.script.requests[1]) == [BLUE]
    assert agent.setup.store.db.query("SELECT data FROM image_data") == [(BLUE,)]


@pytest.mark.filterwarnings("ignore::UserWarning", "ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("form", ["png", "jpeg", "webp", "gif"])
def test_a_damaged_file_is_either_refused_or_can_be_sent(form):
    exif = Image.Exif()
    exif.update({0x0112: 6, 0x010F: "A camera", 0x011A: 72})
    whole, dice, sent = picture(form=form, exif=exif), random.Random(0), 0
    for _ in range(150):
        data = bytearray(whole)
        data[dice.randrange(min(len(data), 200))] = dice.randrange(256)
        with suppress(InvalidInput):
            sent += bool(images.fitted(images.from_bytes(bytes(data))))
    assert 0 < sent < 150
