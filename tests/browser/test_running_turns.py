"""Turns that stream, stop or fail."""

import threading

import pytest
from fastapi.responses import HTMLResponse
from playwright.sync_api import expect

from support.browser import Stalling, button, load_turns, say
from support.waiting import until
from turnkeeper import ModelError, ToolContext, tool
from turnkeeper.server import create_app
from turnkeeper.testing import RawCall, RawReply, call

pytestmark = pytest.mark.slow


def test_a_reply_streams_and_a_stopped_or_failed_turn_resumes(page, site, make_agent):
    model = Stalling(ModelError("The model is away."), "The end.")
    site.start(create_app(make_agent(model=model)))
    page.goto(site.url)
    say(page, "Tell a story")
    expect(page.locator(".markdown")).to_contain_text("Once upon")
    button(page, "Stop").click()
    expect(page.locator(".turn .badge")).to_have_text("stopped")
    expect(page.locator(".markdown")).to_contain_text("Once upon")
    button(page, "Resume").click()
    expect(button(page, "Stop")).to_be_visible()
    expect(page.locator(".markdown")).to_contain_text("Once upon")
    model.released.set()
    expect(page.get_by_role("alert")).to_contain_text("The model is away.")
    button(page, "Resume").click()
    expect(page.locator(".markdown")).to_have_text("The end.")
    expect(page.locator(".message")).to_have_text("Tell a story")
    expect(page.locator("#message")).to_have_value("")


@pytest.mark.parametrize("approval", [True, False])
def test_a_tool_that_outlives_stop_is_not_run_again_and_its_result_is_used(page, site, make_agent, approval):
    started, released = [], threading.Event()

    @tool(approval=approval, timeout=None)
    def ship() -> str:
        """Ship the order."""
        started.append(1)
        released.wait(300)
        return "Shipped."

    site.serve(make_agent(call("ship"), "On its way.", tools=[ship]), page)
    say(page, "Ship it")
    if approval:
        button(page, "Approve").click()
    status, card = page.locator(".call .badge"), page.locator("fieldset.card")
    expect(status).to_have_text("running")
    until(lambda: started)
    button(page, "Stop").click()
    if not approval:
        button(page, "Resume").click()
    expect(card.locator("header b")).to_have_text("Still running")
    expect(card.get_by_role("button")).to_have_text(["Go on without it"])
    expect(status).to_have_text("running")
    released.set()
    expect(status).to_have_text("ok")
    button(page, "Resume" if approval else "Continue").click()
    expect(page.locator(".markdown")).to_have_text("On its way.")
    assert started == [1]


def test_a_stored_message_does_not_come_back_as_a_draft_after_a_switch_of_session(page, site, make_agent):
    agent = make_agent(model=Stalling(ModelError("The model is away.")))
    load_turns(agent, "other", ["Another matter"])
    site.serve(agent, page)
    say(page, "Tell a story")
    expect(page.locator(".markdown")).to_contain_text("Once upon")
    page.get_by_role("link", name="Another matter").click()
    agent.script.released.set()
    expect(page.get_by_role("alert")).to_contain_text("The model is away.")
    page.get_by_role("link", name="Tell a story").click()
    expect(button(page, "Resume")).to_be_visible()
    expect(page.locator("#message")).to_have_value("")


def test_a_stored_message_does_not_come_back_as_a_draft_after_the_server_dies(page, site, make_agent):
    site.serve(make_agent(model=Stalling()), page)
    say(page, "Tell a story")
    expect(page.locator(".markdown")).to_contain_text("Once upon")
    site.kill()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    site.start(create_app(make_agent()))
    expect(button(page, "Resume")).to_be_visible()
    expect(page.locator(".message")).to_have_text("Tell a story")
    expect(page.locator("#message")).to_have_value("")


def test_a_message_that_was_not_stored_comes_back_as_a_draft(page, site, make_agent):
    site.serve(make_agent("Hi.", context_tokens=1000), page)
    say(page, long := "word " * 2000)
    expect(page.locator("#message")).to_have_value(long)
    expect(page.get_by_role("alert")).to_contain_text("tokens")
    say(page, "Hello")
    expect(page.locator(".markdown")).to_have_text("Hi.")


def test_a_double_click_sends_once_and_stops_nothing(page, site, make_agent):
    agent = make_agent(model=Stalling("The end."))
    site.serve(agent, page)
    page.locator("#message").fill("Tell a story")
    button(page, "Send").click()
    expect(button(page, "Stop")).to_be_visible()
    page.mouse.down()
    page.mouse.up()
    agent.script.released.set()
    expect(page.locator(".markdown")).to_have_text("The end.")


def test_a_turn_that_runs_elsewhere_shows_as_running_until_its_reply_arrives(page, site, make_agent):
    agent = make_agent(model=Stalling("The end."))
    elsewhere = agent.stream("Tell a story", session_id="s")
    next(elsewhere)
    site.serve(agent, page, "session=s")
    expect(page.get_by_label("Working")).to_be_visible()
    expect(page.locator(".sidebar .badge")).to_have_text("running")
    expect(button(page, "Resume")).to_have_count(0)
    agent.script.released.set()
    assert list(elsewhere)[-1].reply == "The end."
    expect(page.locator(".markdown")).to_have_text("The end.")
    expect(page.locator(".sidebar .badge")).to_have_count(0)


def test_a_providers_error_page_is_told_in_plain_words(page, site, make_agent, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{site.url}provider")
    gateway = HTMLResponse("<!DOCTYPE html><html><title>Bad gateway</title><body><div>Sorry</div></body></html>", 502)
    app = create_app(make_agent(model="openai/mock", retries=0))
    app.add_route("/provider/chat/completions", lambda _: gateway, ["POST"])
    site.start(app)
    page.goto(site.url)
    say(page, "Hello")
    expect(page.get_by_role("alert")).to_contain_text("Bad gateway")
    expect(page.locator(".steps .kind-model")).to_contain_text("Bad gateway")
    expect(page.locator("#app")).not_to_contain_text("<")


def test_a_new_session_is_listed_during_its_turn_and_can_be_deleted_without_an_error(page, site, make_agent):
    agent = make_agent(model=Stalling())
    site.serve(agent, page)
    say(page, "Tell a story")
    expect(page.locator(".sidebar li a")).to_contain_text(["running"])
    button(page, "Delete").click()
    button(page.get_by_role("dialog"), "Delete").click()
    expect(page.get_by_text("No sessions yet.")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)
    expect(page.locator("#message")).to_have_value("")


def test_the_reason_for_a_failure_outlasts_the_answers_that_the_session_is_gone(page, site, make_agent):
    agent = make_agent(model=Stalling("Too late."))
    site.serve(agent, page)
    say(page, "Tell a story")
    expect(button(page, "Delete")).to_be_visible()
    agent.sessions.delete(agent.sessions.list()[0].id)
    agent.script.released.set()
    expect(page.locator(".notice")).to_contain_text("Its record is gone")
    with page.expect_response(lambda response: response.status == 404):
        page.evaluate("dispatchEvent(new Event('focus'))")
    expect(page.locator(".turns")).to_contain_text("no session")
    expect(page.locator(".notice")).to_contain_text("Its record is gone")


def test_a_tools_progress_and_the_words_beside_its_call_show_while_it_runs(page, site, make_agent):
    released = threading.Event()

    @tool(timeout=None)
    def export(ctx: ToolContext) -> str:
        """Export."""
        ctx.progress("已导出 <b>3</b> 行")
        released.wait(300)
        return "Exported."

    site.serve(
        make_agent(RawReply("One moment.", calls=(RawCall("export", "{}", "c1"),)), "Done.", tools=[export]), page
    )
    say(page, "Export it")
    expect(page.locator(".progress")).to_have_text("已导出 <b>3</b> 行")
    expect(page.locator(".markdown")).to_have_text(["One moment."])
    page.reload()
    expect(page.locator(".progress")).to_have_text("已导出 <b>3</b> 行")
    released.set()
    expect(page.locator(".markdown")).to_have_text(["One moment.", "Done."])
    expect(page.locator(".progress")).to_have_count(0)
