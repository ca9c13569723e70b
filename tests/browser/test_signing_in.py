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
