"""Turns that stream, stop or fail."""

import threading

import pytest
from fastapi.responses import HTMLResponse
from playwright.sync_api import expect

from support.browser import Stalling, button, load_turns, say
from turnkeeper import ModelError, tool
from turnkeeper.server import create_app
from turnkeeper.testing import call

pytestmark = pytest.mark.slow


def test_a_reply_streams_and_a_stopped_or_failed_turn_resumes(page, site, make_agent):
    model = Stalling(ModelError("The model is away."), "The end.")
    site.start(create_app(make_agent(model=model)))
    page.goto(site.url)
    say(page, "Tell a story")
    expect(page.locator(".markdown")).to_contain_text("Once upon")
    button(page, "Stop").click()
    button(page, "Resume").click()
    expect(page.locator(".markdown")).to_contain_text("Once upon")
    model.released.set()
    expect(page.get_by_role("alert")).to_contain_text("The model is away.")
    button(page, "Resume").click()
    expect(page.locator(".markdown")).to_have_text("The end.")
    expect(page.locator(".message")).to_have_text("Tell a story")
    expect(page.locator("#message")).to_have_value("")


def test_a_tool_that_outlives_stop_shows_as_running_then_unknown_then_done(page, site, make_agent):
    released = threading.Event()

    @tool(approval=True)
    def ship() -> str:
        """Ship the order."""
        released.wait(60)
        return "Shipped."

    site.serve(make_agent(call("ship"), tools=[ship]), page)
    say(page, "Ship it")
    button(page, "Approve").click()
    status = page.locator(".call .badge")
    expect(status).to_have_text("running")
    button(page, "Stop").click()
    expect(status).to_have_text("outcome unknown")
    released.set()
    expect(status).to_have_text("ok")
    page.reload()
    expect(status).to_have_text("ok")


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
