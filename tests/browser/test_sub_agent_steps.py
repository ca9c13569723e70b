"""A sub-agent in the inspector."""

import re
import time

import pytest
from playwright.sync_api import expect

from support.browser import button, say
from support.sub_agents import REFUND, make_desk, refund
from turnkeeper import tool
from turnkeeper.testing import call

pytestmark = pytest.mark.slow


def test_a_sub_agents_call_is_edited_on_a_card_and_its_steps_nest(page, site, make_agent):
    desk = make_desk(make_agent, REFUND, "<b>Paid</b>")
    site.serve(desk, page)
    say(page, "Refund me")
    expect(page.locator(".card")).to_contain_text("clerk: refund needs your approval")
    nested = page.locator(".step .steps .what b")
    expect(nested).to_have_text(["Message", "Request", "1 call"])

    button(page, "Edit").click()
    page.get_by_label("Arguments").fill('{"amount": 2}')
    button(page, "Run as edited").click()
    expect(nested).to_have_text(["Message", "Request", "1 call", "Edited by the user", "refund", "Request", "Reply"])
    expect(page.locator(".step .steps .line").last).to_have_text("<b>Paid</b>")
    expect(page.locator(".totals div", has_text="Requests").locator("dd")).to_have_text("4")
    assert desk.paid == [("default", 2)]


def test_a_sub_agents_row_shows_what_became_of_its_calls(page, site, make_agent):
    look = tool(lambda: "Order 7.", name="look", description="Look up.")
    site.serve(make_desk(make_agent, call("look"), REFUND, "Not paid.", tools=[look, refund]), page)
    say(page, "Refund me")
    expect(page.locator(".call b")).to_have_text(["clerk", "look", "refund"])
    expect(page.locator(".call .badge")).to_have_text(["waiting", "ok", "not run yet"])
    button(page, "Reject").click()
    button(page, "Reject call").click()
    expect(page.locator(".call .badge")).to_have_text(["replied", "ok", "rejected"])


def test_a_turns_time_includes_what_its_sub_agent_did_before_a_pause(page, site, make_agent, monkeypatch):
    real, skipped = time.perf_counter, []
    monkeypatch.setattr(time, "perf_counter", lambda: real() + sum(skipped))
    desk = make_desk(make_agent, lambda request: skipped.append(5000) or REFUND, "Paid.")
    desk.send("Refund me", session_id="s")
    site.serve(desk, page, "session=s")
    total = page.locator(".totals dd").first
    expect(total).to_have_text(re.compile(r"^5\d{3} s$"))
    button(page, "Approve").click()
    expect(page.locator(".markdown")).to_contain_text("Paid.")
    expect(total).to_have_text(re.compile(r"^5\d{3} s$"))
