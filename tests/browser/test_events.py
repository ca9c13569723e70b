"""Events, and messages that wait for a busy session or join its turn."""

from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from playwright.sync_api import expect

from support.browser import Stalling, button, say
from support.waiting import until

pytestmark = pytest.mark.slow


def test_an_event_appears_by_itself_and_one_that_lies_ahead_can_be_withdrawn(page, site, make_agent):
    agent = make_agent("好的。", "导出完成了。")
    agent.send("导出完成后告诉我", session_id="s")
    agent.notify("s", "Ask how it went.", at=timedelta(days=1), request_id="跟进 #1")
    site.serve(agent, page, "session=s")
    expect(page.locator(".inbox .plain")).to_have_text("Ask how it went.")

    agent.notify("s", "The <b>export</b> has finished.")
    expect(page.locator(".event .plain")).to_have_text("The <b>export</b> has finished.")
    expect(page.locator(".turn :is(.message, .markdown)")).to_have_text(["导出完成后告诉我", "好的。", "导出完成了。"])
    expect(page.locator(".steps .what b").first).to_have_text("Event")
    button(page, "Withdraw").click()
    expect(page.locator(".inbox")).to_have_count(0)
    assert agent.sessions.get("s").inbox == []


def test_a_message_that_waits_for_a_busy_session_is_answered_once_after_a_reload(page, site, make_agent):
    agent = make_agent(model=Stalling("The end.", "You are welcome."), wait_seconds=300)
    elsewhere = agent.stream("Tell a story", session_id="s")
    next(elsewhere)
    site.serve(agent, page, "session=s")
    expect(page.get_by_label("Working")).to_be_visible()
    say(page, "Thanks")
    until(lambda: agent.sessions.get("s").inbox)
    page.reload()
    expect(page.locator(".message")).to_have_text(["Tell a story", "Thanks"])
    expect(page.locator(".inbox")).to_have_count(0)
    agent.script.released.set()
    assert list(elsewhere)[-1].reply == "The end."
    expect(page.locator(".markdown")).to_have_text(["The end.", "You are welcome."])
    expect(button(page, "Stop")).to_be_hidden()
    expect(page.locator("#message")).to_have_value("")


def test_a_message_that_joined_a_turn_has_its_own_bubble_and_is_part_of_an_edit(page, site, make_agent):
    agent = make_agent(model=Stalling("Friday, then.", "Saturday, then."), wait_seconds=300)
    first = agent.stream("Book Friday", session_id="s")
    next(first)
    with ThreadPoolExecutor() as pool:
        pool.submit(agent.send, "No, Saturday!", session_id="s", if_busy="join")
        until(lambda: agent.sessions.get("s").inbox)
        agent.script.released.set()
        list(first)
    site.serve(agent, page, "session=s")
    expect(page.get_by_label("Turn 1", exact=True).locator(".message")).to_have_text(["Book Friday", "No, Saturday!"])
    button(page, "Edit message").click()
    expect(page.get_by_label("Edited message")).to_have_value("Book Friday\n\nNo, Saturday!")
