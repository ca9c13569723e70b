"""Cached tokens, cost and estimates in the inspector."""

import pytest
from playwright.sync_api import expect

from support.browser import say
from turnkeeper.testing import RawReply

pytestmark = pytest.mark.slow


def test_a_turns_totals_have_its_cost_and_mark_an_estimate(page, site, make_agent):
    extra = {"cached_tokens": 400, "cost": 0.003, "estimated": True}
    site.serve(make_agent(RawReply("Hi.", input_tokens=1000, output_tokens=100, extra=extra)), page)
    say(page, "Hello")
    expect(page.locator(".totals dd").last).to_have_text("~$0.0030")
    assert page.locator(".totals dd").all_inner_texts()[1:5] == ["1", "~1,000", "400", "~100"]
