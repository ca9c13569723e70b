"""A call that someone else approves, as the customer and the approver see it."""

import pytest
from playwright.sync_api import expect

from support.browser import button, say
from turnkeeper import tool
from turnkeeper.storage.keys import Keys
from turnkeeper.testing import call

from .test_signing_in import sign_in

pytestmark = pytest.mark.slow


def test_the_customer_waits_and_the_supervisor_edits_from_the_queue(page, site, make_agent):
    @tool(approver="supervisor")
    def refund(amount: int, why: str) -> str:
        """Refund."""
        return f"Refunded {amount}."

    agent = make_agent(call("refund", amount=500, why="<img src=stolen>"), "You get 300.", tools=[refund])
    keys = Keys(agent.setup.store.db, agent.setup.store.now)
    ann, maria = keys.create("ann")[1], keys.create("maria", roles=["supervisor"])[1]
    site.serve(agent, page, require_key=True, grant=["inspect"])
    sign_in(page, ann)
    say(page, "Refund me")
    expect(page.locator(".card")).to_contain_text('the role "supervisor"')
    expect(page.locator(".card button")).to_have_text(["Withdraw"])
    expect(button(page, "Withdraw")).to_be_enabled()  # The turn has ended, so another message can be sent.
    say(page, "Any news?")
    expect(page.get_by_role("alert")).to_contain_text("is kept")

    button(page, "Sign out").click()
    sign_in(page, maria)
    button(page, "Approvals (1)").click()
    expect(page.locator(".queue h3")).to_contain_text("ann")
    expect(page.locator(".queue .args")).to_contain_text("<img src=stolen>")
    expect(page.locator(".queue .card")).to_contain_text("Any news?")
    button(page, "Edit").click()
    page.get_by_label("Arguments").fill('{"amount": 300, "why": "late"}')
    button(page, "Run as edited").click()
    expect(page.locator(".queue .empty")).to_be_visible()

    button(page, "Sign out").click()
    sign_in(page, ann)
    page.locator(".sidebar li a").click()
    expect(page.locator(".chat")).to_contain_text("You get 300.")
    expect(page.locator(".inspect")).to_contain_text("Edited by maria (supervisor)")
