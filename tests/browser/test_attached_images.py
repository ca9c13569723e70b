"""Attaching images in the inspector, and seeing them again."""

import io

import pytest
from PIL import Image
from playwright.sync_api import expect

from support.browser import button, open_every_step, say
from support.images import BLUE, RED, encoded, seen
from turnkeeper import File, tool
from turnkeeper.testing import call

pytestmark = pytest.mark.slow
PASTE = """(box, data) => {
  const clipboardData = new DataTransfer();
  clipboardData.items.add(new File([Uint8Array.from(atob(data), (c) => c.charCodeAt(0))], "pasted.png"));
  box.dispatchEvent(new ClipboardEvent("paste", { clipboardData, bubbles: true }));
}"""


@tool(idempotent=True)
def look() -> bytes:
    """Take a picture."""
    return BLUE


def choose(page, name, data):
    with page.expect_file_chooser() as chooser:
        button(page, "Attach files or images").click()
    chooser.value.set_files({"name": name, "mimeType": "image/png", "buffer": data})


def test_chosen_and_pasted_images_are_sent_and_shown_and_a_bad_one_keeps_the_draft(page, site, make_agent):
    agent = make_agent(call("look"), "Three squares.", tools=[look])
    site.serve(agent, page)
    choose(page, "red.png", RED)
    choose(page, "notes.png", b"Not an image.")
    expect(page.locator(".attached img")).to_have_count(2)
    say(page, "What are these?")
    expect(page.get_by_text("Image 2 is not a PNG")).to_be_visible()
    expect(page.locator("#message")).to_have_value("What are these?")

    button(page, "Remove notes.png").click()
    page.locator("#message").evaluate(PASTE, encoded(RED))
    expect(page.get_by_alt_text("pasted.png")).to_be_visible()
    button(page, "Send").click()
    expect(page.locator(".turn")).to_contain_text("Three squares.")
    expect(page.locator(".attached")).to_have_count(0)
    assert seen(agent.script.requests[-1]) == [RED, RED, BLUE]

    page.reload()
    expect(page.locator(".turn img")).to_have_count(3)
    for image, data in zip(page.locator(".turn img").all(), (RED, RED, BLUE), strict=True):
        expect(image).to_have_attribute("src", f"data:image/png;base64,{encoded(data)}")
        expect(image).to_have_js_property("naturalWidth", 40)
    expect(page.locator(".step").first).to_be_visible()
    open_every_step(page)
    expect(page.locator(".step").first).to_contain_text("[image/png, 40×30]")


def test_a_session_with_pictures_opens_at_its_approval_card(page, site, make_agent):
    tall = io.BytesIO()
    Image.new("RGB", (300, 400)).save(tall, "PNG")
    agent = make_agent(*["Seen."] * 5, call("look"), tools=[look], approval={"look": True})
    for _ in range(6):
        agent.send("Look", images=[tall.getvalue()], session_id="s")
    site.serve(agent, page, "session=s")
    pictures = page.locator(".turn img")
    expect(pictures).to_have_count(6)
    for picture in pictures.all():
        expect(picture).not_to_have_js_property("naturalWidth", 0)
    expect(button(page, "Approve")).to_be_in_viewport(ratio=1)


def test_a_fork_takes_the_turns_image_and_file_and_keeps_its_model(page, site, make_agent, model_server):
    agent = make_agent("Red.")
    agent.send("", images=[RED], files=[File("notes.txt", "Milk")], session_id="s")
    site.serve(agent, page, "session=s")
    button(page, "Fork").click()
    page.get_by_role("dialog").get_by_label("Model").fill("openai/mock")
    button(page, "Run the fork").click()
    expect(page.locator(".side .markdown")).to_have_text(["Red.", "All right."])
    original, fork = agent.sessions.get("s"), agent.sessions.get(agent.sessions.list()[0].id)
    assert (fork.messages[0].images, fork.messages[0].files) == (original.messages[0].images, [("notes.txt", 1)])

    page.goto(site.url)
    page.get_by_role("link", name="Fork 1").click()
    expect(page.get_by_label("Model")).to_have_value("openai/mock")
    say(page, "And now?")
    expect(page.locator(".markdown")).to_have_text(["All right.", "All right."])
