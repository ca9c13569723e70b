"""No typed text is lost or doubled."""

import pytest
from langgraph.types import interrupt
from playwright.sync_api import expect

from support.browser import Stalling, button, load_turns, say
from support.guards import CARD, REDACT
from turnkeeper import ModelError, tool
from turnkeeper.testing import call

pytestmark = pytest.mark.slow


def choose(page, name, data):
    page.locator("input[type=file]").set_input_files({"name": name, "mimeType": "", "buffer": data})


def test_a_turn_goes_on_through_a_reload_and_its_message_is_not_doubled(page, site, make_agent):
    agent = make_agent(model=Stalling("The end."))
    site.serve(agent, page)
    say(page, "Tell a story")
    expect(page.locator(".markdown")).to_contain_text("Once upon")
    page.reload()
    expect(page.locator(".markdown")).to_contain_text("Once upon")
    expect(page.locator(".sidebar .title")).to_have_text(["Tell a story"])
    agent.script.released.set()
    expect(page.locator(".markdown")).to_have_text("The end.")
    expect(button(page, "Stop")).to_be_hidden()
    expect(page.locator(".message")).to_have_text(["Tell a story"])
    expect(page.locator("#message")).to_have_value("")


def test_a_message_that_a_reload_cut_off_is_back_in_the_box(page, site, make_agent):
    site.serve(make_agent("好的。"), page)
    expect(page.locator(".welcome b")).to_be_visible()
    choose(page, "notes.txt", b"Milk")
    expect(page.locator(".attached")).to_contain_text("notes.txt")
    page.route("**/v1/turns", lambda route: None, times=1)
    say(page, "请记下来")
    expect(page.locator(".message")).to_have_text("请记下来")
    page.reload()
    expect(page.locator("#message")).to_have_value("请记下来")
    button(page, "Send").click()
    expect(page.locator(".markdown")).to_have_text("好的。")
    expect(button(page, "Download notes.txt")).to_be_visible()


def test_each_sessions_draft_outlasts_a_reload_and_a_large_attachment_is_asked_for_again(page, site, make_agent):
    agent = make_agent()
    load_turns(agent, "s", ["Hello"])
    site.serve(agent, page, "session=s")
    expect(page.locator(".message")).to_be_visible()
    page.locator("#message").fill("For the old one")
    button(page, "New session").click()
    page.locator("#message").fill("For a new one")
    choose(page, "large.txt", b"x" * 6_000_000)
    expect(page.locator(".attached")).to_contain_text("large.txt")
    page.reload()
    expect(page.locator("#message")).to_have_value("For a new one")
    expect(page.locator(".attached")).to_contain_text("Attach it again")
    expect(button(page, "Send")).to_be_disabled()
    page.get_by_role("link", name="Hello").click()
    expect(page.locator("#message")).to_have_value("For the old one")


def test_a_draft_is_shown_to_no_other_user(page, site, make_agent):
    signed_in = ["ann"]
    site.serve(make_agent(), page, user=lambda request: signed_in[0])
    expect(page.get_by_text("No sessions yet.")).to_be_visible()
    page.locator("#message").fill("Private")
    for signed_in[0], draft in (("bo", ""), ("ann", "Private")):
        page.reload()
        expect(page.get_by_text("No sessions yet.")).to_be_visible()
        expect(page.locator("#message")).to_have_value(draft)


def test_a_message_that_a_hook_changed_does_not_come_back_as_a_draft(page, site, make_agent):
    site.serve(make_agent(ModelError("The model is away."), hooks=[REDACT]), page)
    say(page, f"Charge {CARD}")
    expect(page.get_by_role("alert")).to_contain_text("The model is away.")
    expect(page.locator(".message")).to_have_text("Charge [card]")
    expect(page.locator("#message")).to_have_value("")


def test_what_is_decided_or_typed_on_a_card_outlasts_leaving_and_reloading(page, site, make_agent):
    @tool(approval=True)
    def pay(amount: int) -> str:
        """Pay."""
        return f"Paid {amount} for {interrupt('What for?')}."

    def leave_and_reload():
        page.get_by_role("link", name="Another matter").click()
        expect(page.locator(".card")).to_have_count(0)
        page.reload()
        page.get_by_role("link", name="Pay both").click()

    agent = make_agent([call("pay", amount=1), call("pay", amount=2)], "Done.", tools=[pay])
    load_turns(agent, "other", ["Another matter"])
    agent.send("Pay both", session_id="s")
    site.serve(agent, page, "session=s")
    first, second = page.locator(".card").first, page.locator(".card").last
    button(first, "Approve").click()
    button(second, "Reject").click()
    page.get_by_label("Reason").fill("太多了")
    leave_and_reload()
    expect(first.locator(".badge")).to_have_text("will run")
    button(second, "Reject call").click()
    page.get_by_label("Answer").fill("rent")
    leave_and_reload()
    button(page, "Answer").click()
    expect(page.locator(".markdown")).to_have_text("Done.")
    paid, rejected = agent.sessions.turn("s").calls
    assert (paid.result, "太多了" in rejected.result) == ("Paid 1 for rent.", True)
