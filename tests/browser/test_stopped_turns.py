"""A stopped turn in the inspector."""

import pytest
from playwright.sync_api import expect

from support.browser import say
from support.guards import hook, raising
from turnkeeper import Stop

pytestmark = pytest.mark.slow


def test_a_stopped_turn_is_marked_in_the_list_the_chat_and_the_timeline(page, site, make_agent):
    site.serve(make_agent(hooks=[hook(on_request=raising(Stop("We are closed.")))]), page)
    say(page, "Hello")
    expect(page.get_by_text("We are closed.").first).to_be_visible()
    expect(page.locator(".badge", has_text="stopped")).to_have_count(3)
