"""Searching, paging and forks."""

import pytest
import yaml
from playwright.sync_api import expect

from support.browser import button, load_turns
from turnkeeper.server import create_app

pytestmark = pytest.mark.slow


def test_a_long_session_is_found_paged_saved_and_deleted(page, site, make_agent):
    agent = make_agent("Hi.", "Noted.", "<summary>They counted to 60.</summary>")
    agent.send("Another matter")
    history = [{"role": role, "content": f"Number {n}"} for n in range(1, 61) for role in ("user", "assistant")]
    agent.sessions.load({"history": history}, session_id="long")
    agent.send("Zebra crossing", session_id="long")
    site.start(create_app(agent))
    page.goto(site.url)
    expect(page.locator(".sidebar li a")).to_have_count(2)
    page.keyboard.type("/zebra")
    expect(page.locator(".sidebar .match")).to_have_text(["Zebra crossing"])
    page.locator(".sidebar li a").press("Enter")

    expect(page.locator("article")).to_have_count(20)
    expect(page.locator(".kind-summary pre")).to_have_text(["nothing", "They counted to 60."])
    page.keyboard.press("k")
    expect(page.locator(".picked .message")).to_have_text("Number 60")
    page.locator(".chart svg").first.click(position={"x": 1, "y": 20})
    expect(page.locator(".picked .message")).to_have_text("Number 1")
    assert all("last=" in url for url in page.asked if "/long?" in url or "/trace" in url)

    button(page, "Save as scenario").click()
    with page.expect_download() as download:
        button(page, "Download").click()
    assert "Zebra crossing" in str(yaml.safe_load(download.value.path().read_text("utf-8")))
    button(page, "Delete").click()
    button(page.get_by_role("dialog"), "Delete").click()
    expect(page.locator(".sidebar .empty")).to_be_visible()
    assert [session.title for session in agent.sessions.list()] == ["Another matter"]


def test_a_search_finds_every_session_and_opens_it_at_the_match(page, site, make_agent):
    agent = make_agent()
    load_turns(agent, "7f3a-quiet", ["Hello", "A long question about my late refund", *["Bye"] * 30])
    load_turns(agent, "noisy", ["refund"] * 300)
    site.serve(agent, page)
    for query, titles in [("7f3a", ["Hello"]), ("refu", ["refund", "Hello"]), ("late", ["Hello"])]:
        page.locator("#search").fill(query)
        expect(page.locator(".sidebar .title")).to_have_text(titles)
    page.locator(".sidebar li a").click()
    expect(page.locator(".picked .message")).to_have_text("A long question about my late refund")
    expect(page.locator(".picked")).to_be_in_viewport()


def test_forks_are_told_apart_and_lead_back_to_their_original(page, site, make_agent, model_server):
    agent = make_agent("Hi.")
    agent.send("Hello", session_id="s")
    agent.send("A poem", session_id="s", model="openai/mock")
    agent.sessions.fork("s")
    site.serve(agent, page, "session=s")
    button(page, "Fork").last.click()
    model = page.get_by_role("dialog").get_by_label("Model")
    expect(model).to_have_value("openai/mock")

    page.get_by_role("dialog").get_by_label("Message").fill("A song")
    model.fill("opnai/mock")
    button(page, "Run the fork").click()
    expect(page.get_by_role("dialog").get_by_role("alert")).to_contain_text("opnai")
    assert len(agent.sessions.list()) == 2
    model.fill("openai/mock")
    button(page, "Run the fork").click()
    expect(page.locator(".side .markdown")).to_have_count(2)
    expect(page.locator(".sidebar .title")).to_have_text(["Fork 2 · Hello", "Fork 1 · Hello", "Hello"])

    page.locator(".sidebar li a").first.click()
    page.get_by_role("link", name="Compare").click()
    expect(page.locator(".side .message")).to_have_text(["A poem", "A song"])
    page.go_back()
    page.get_by_role("link", name="Original").click()
    expect(page.locator(".picked .message")).to_have_text("A poem")


def test_the_list_stays_as_long_after_a_delete(page, site, make_agent):
    agent = make_agent()
    for number in range(53):
        load_turns(agent, f"s{number}", [f"Number {number}"])
    site.serve(agent, page, "session=s0")
    button(page, "Show more").click()
    expect(page.locator(".sidebar li a")).to_have_count(53)
    button(page, "Delete").click()
    button(page.get_by_role("dialog"), "Delete").click()
    expect(page.locator(".sidebar li a")).to_have_count(52)
