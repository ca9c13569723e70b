"""Keys, and one tab that several people use."""

import pytest
from playwright.sync_api import expect

from support.browser import button, say
from turnkeeper.storage.keys import Keys

pytestmark = pytest.mark.slow


def sign_in(page, secret):
    page.get_by_label("Key", exact=True).fill(secret)
    page.keyboard.press("Enter")


@pytest.mark.parametrize("revoked", [True, False], ids=["revoked", "signed out"])
def test_the_next_user_sees_nothing_of_the_last(page, site, make_agent, revoked):
    agent = make_agent("A secret reply.")
    keys = Keys(agent.setup.store.db, agent.setup.store.now)
    site.serve(agent, page, require_key=True)
    sign_in(page, keys.create("ann", "")[1])
    say(page, "A secret message")
    expect(page.locator(".sidebar li a")).to_contain_text("secret")
    page.locator("#search").fill("secret")
    expect(page.locator(".sidebar .match")).to_be_visible()
    button(page, "New session").click()
    page.locator("#message").fill("A secret draft")

    if revoked:
        keys.revoke_all("ann")
        page.locator(".sidebar li a").click()
    else:
        button(page, "Sign out").click()
    sign_in(page, keys.create("bob", "")[1])

    expect(page.get_by_label("User")).to_have_attribute("placeholder", "bob")
    expect(page.locator(".sidebar .empty")).to_have_text("No sessions yet.")
    expect(page.locator("#message")).to_have_value("")
    assert "secret" not in page.content() + page.url


def test_an_address_that_names_a_user_or_a_model_does_not_trap_the_owner_of_a_key(page, site, make_agent):
    agent = make_agent("Hi.", "Again.")
    site.serve(agent, page, "user=bob&model=openai/other", require_key=True)
    sign_in(page, Keys(agent.setup.store.db, agent.setup.store.now).create("ann", "")[1])
    expect(page.locator(".sidebar .empty")).to_be_visible()
    say(page, "Hello")
    expect(page.locator(".markdown")).to_have_text("Hi.")
    expect(button(page, "Stop")).to_be_hidden()
    expect(page.locator(".inspect")).to_contain_text("--grant inspect")
    expect(page.get_by_role("alert")).to_have_count(0)
    page.goto(f"{page.url}&model=openai/other")
    say(page, "Once more")
    expect(page.locator(".markdown")).to_have_text(["Hi.", "Again."])


def test_the_tabs_history_keeps_no_words_of_a_user_who_signed_out(page, site, make_agent):
    agent = make_agent("A reply.")
    agent.send("A secret message", user_id="ann")
    site.serve(agent, page, require_key=True)
    sign_in(page, agent.keys.create("ann")[1])
    page.locator("#search").fill("secret")
    expect(page.locator(".sidebar .match")).to_be_visible()
    page.locator(".sidebar li a").click()
    expect(page.locator(".chat h1")).to_have_text("A secret message")
    button(page, "New session").click()
    expect(page.locator(".sidebar .match")).to_be_visible()
    button(page, "Sign out").click()
    sign_in(page, agent.keys.create("bob")[1])
    expect(page.get_by_label("User")).to_have_attribute("placeholder", "bob")

    history = page.context.new_cdp_session(page).send("Page.getNavigationHistory")["entries"]
    assert len(history) > 2 and "secret" not in str(history)
    page.go_back()
    expect(page.locator(".chat")).to_contain_text("no session")
    expect(page.locator("#search")).to_have_value("")
    assert "secret" not in page.content()


@pytest.mark.parametrize("require_key", [False, True])
def test_there_is_always_a_way_to_sign_in(page, site, make_agent, require_key):
    agent = make_agent()
    secret = agent.keys.create("maria", roles=["supervisor"])[1]
    site.serve(agent, page, require_key=require_key)
    if require_key:
        button(page, "Cancel").click()
    else:
        expect(page.get_by_label("User")).to_have_attribute("placeholder", "default")
    button(page, "Sign in").click()
    sign_in(page, secret[:-1])
    expect(page.get_by_role("dialog")).to_contain_text("did not accept")
    sign_in(page, secret)
    expect(page.get_by_label("User")).to_have_attribute("placeholder", "maria")
    expect(button(page, "Approvals (0)")).to_be_visible()
