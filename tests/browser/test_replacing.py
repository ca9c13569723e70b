"""Regenerating and editing a turn in place, and renaming a session."""

import pytest
from playwright.sync_api import expect

from support.browser import button, say
from support.guards import hook
from support.images import RED, seen
from turnkeeper import File

pytestmark = pytest.mark.slow


def test_the_last_turn_is_regenerated_at_a_click_and_an_earlier_one_after_a_warning(page, site, make_agent):
    agent = make_agent("One.", "Two.", "Two again.", "One again.")
    agent.send("First", session_id="s")
    site.serve(agent, page, "session=s")
    expect(page.locator(".markdown")).to_have_text(["One."])
    say(page, "Second")
    expect(button(page, "Regenerate")).to_have_count(2)
    page.locator("#message").fill("Not sent yet")
    button(page, "Regenerate").last.click()
    expect(page.locator(".markdown")).to_have_text(["One.", "Two again."])
    expect(page.locator(".steps .kind-note summary")).to_contain_text(["Earlier try"])
    expect(page.locator(".steps .kind-note .line")).to_have_text("Two.")

    button(page, "Regenerate").first.click()
    expect(page.get_by_role("dialog")).to_contain_text("The later turn will leave")
    button(page.get_by_role("dialog"), "Regenerate").click()
    expect(page.locator(".turn :is(.message, .markdown)")).to_have_text(["First", "One again."])
    expect(page.locator("#message")).to_have_value("Not sent yet")
    assert [session.turns for session in agent.sessions.list()] == [1]


def test_an_edit_keeps_its_attachments_and_its_text_outlasts_a_refusal_and_a_reload(page, site, make_agent):
    agent = make_agent(
        "红色。", "Two.", "Red.", hooks=[hook(on_message=lambda text, ctx: text if text != "Bad" else 1)]
    )
    agent.send("这是什么？", images=[RED], files=[File("notes.txt", "Milk")], session_id="s")
    agent.send("Second", session_id="s")
    site.serve(agent, page, "session=s")
    button(page, "Edit message").first.click()
    box = page.get_by_label("Edited message")
    expect(box).to_have_value("这是什么？")
    box.fill("Bad")
    box.press("Enter")
    expect(page.get_by_role("alert")).to_contain_text("on_message")
    page.reload()
    expect(box).to_have_value("Bad")
    expect(page.locator(".markdown")).to_have_text(["红色。", "Two."])

    box.fill("What is this?")
    button(page, "Send instead").click()
    expect(page.locator(".turn :is(.message, .markdown)")).to_have_text(["What is this?", "Red."])
    expect(button(page, "Edit message")).to_be_enabled()
    assert seen(agent.script.requests[-1]) == [RED]
    assert [name for name, _ in agent.sessions.get("s").messages[0].files] == ["notes.txt"]


def test_a_session_is_renamed(page, site, make_agent):
    agent = make_agent("Hi.")
    agent.send("Hello", session_id="s")
    site.serve(agent, page, "session=s")
    button(page, "Rename").click()
    title = page.get_by_label("Title")
    expect(title).to_have_value("Hello")
    title.fill("x" * 201)
    title.press("Enter")
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("200")
    title.fill("里斯本 <b>行程</b>")
    title.press("Enter")
    expect(page.locator(".chat h1, .sidebar .title")).to_have_text(["里斯本 <b>行程</b>"] * 2)
    assert agent.sessions.get("s").title == "里斯本 <b>行程</b>"
