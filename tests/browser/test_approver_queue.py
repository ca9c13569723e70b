"""A call that someone else approves, as the customer and the approver see it."""

import re
from contextlib import ExitStack

import pytest
from playwright.sync_api import expect

from support.browser import Site, button, say, watched_page
from turnkeeper import ModelError, tool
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
    expect(page.locator(".queue .card")).to_contain_text("Refunded 300.")
    button(page, "Clear decided").click()
    expect(page.locator(".queue .empty")).to_be_visible()

    button(page, "Sign out").click()
    sign_in(page, ann)
    page.locator(".sidebar li a").click()
    expect(page.locator(".chat")).to_contain_text("You get 300.")
    expect(page.locator(".inspect")).to_contain_text("Edited by maria (supervisor)")


@pytest.fixture
def paid():
    return []


@pytest.fixture
def shop(make_agent, paid):
    """Makes an agent that refunds the order which a message names. Two orders' names say what goes wrong."""

    @tool(approver="supervisor")
    def refund(order: str, amount: int) -> str:
        """Refund."""
        if order == "bank-down":
            raise ConnectionError("The bank is down.")
        paid.append((order, amount))
        return f"Refunded {amount} for {order}."

    def reply(request):
        last = request.messages[-1]
        if last.role == "user":
            return [call("refund", order=order, amount=40) for order in last.content.split()[-1].split(",")]
        return ModelError("The model is down.") if "for model-down" in last.content else "It is settled."

    def make(*customers):
        agent = make_agent(*[reply] * 20, tools=[refund])
        for name in customers:
            agent.send(f"Refund {name}", session_id=name, user_id=name)
        return agent

    return make


def open_queue(page, site, agent, name="maria"):
    site.serve(agent, page, "queue=true", require_key=True)
    sign_in(page, agent.keys.create(name, roles=["supervisor"])[1])
    expect(page.locator(".queue .card").first).to_be_visible()


def card(page, customer):
    return page.get_by_role("region", name=f"refund for {customer}", exact=True)


def decide_elsewhere(agent, customer, kind, **more):
    (waiting,) = agent.sessions.get(customer, user_id=customer).pending
    agent.resume(customer, user_id=customer, decisions=[{"type": kind, "call_id": waiting.id, "by": "omar"} | more])


def places(page):
    return [each.bounding_box() for each in page.locator(".queue .card").all()]


def centre(locator):
    box = locator.bounding_box()
    return box["x"] + box["width"] / 2, box["y"] + box["height"] / 2


@pytest.mark.parametrize("width", [1280, 380])
def test_nothing_moves_under_the_pointer(page, site, shop, paid, width):
    agent = shop("ann", "bob", "cy", "di")
    page.set_viewport_size({"width": width, "height": 800})
    open_queue(page, site, agent)
    before, approve = places(page), centre(button(card(page, "ann"), "Approve"))

    decide_elsewhere(agent, "ann", "reject", message="Too late. " * 60)
    agent.send("Any news? " * 60, session_id="bob", user_id="bob")
    decide_elsewhere(agent, "cy", "withdraw", by="cy")
    agent.sessions.delete("di", user_id="di")
    agent.send("Refund ed", session_id="ed", user_id="ed")
    expect(card(page, "ann")).to_contain_text("Rejected by omar Not run")
    expect(card(page, "bob")).to_contain_text("Any news?")
    expect(card(page, "cy")).to_contain_text("Withdrawn by cy")
    expect(card(page, "di")).to_contain_text("No longer waiting")
    expect(card(page, "ed")).to_be_attached()
    page.route("**/approvals/count*", lambda route: route.fulfill(status=503))
    expect(page.get_by_role("alert")).to_contain_text("503")
    assert places(page)[:4] == before
    expect(button(card(page, "ann"), "Approve")).to_be_disabled()
    page.mouse.click(*approve)

    approve = centre(button(card(page, "bob"), "Approve"))
    page.mouse.click(*approve)
    expect(card(page, "bob")).to_contain_text("Approved by you Done")
    page.mouse.click(*approve)
    assert places(page)[:4] == before
    page.unroute("**/approvals/count*")
    expect(page.get_by_role("alert")).to_be_hidden()
    button(page, "Clear decided").click()
    expect(page.locator(".queue h3")).to_have_text([re.compile("^ed")])
    assert paid == [("bob", 40)]


def test_closing_a_form_does_not_pull_the_next_card_up(page, site, shop):
    open_queue(page, site, shop("ann", "bob"))
    button(card(page, "ann"), "Edit").click()
    page.get_by_label("Arguments").fill('{"order": "ann",' + "\n" * 9 + '"amount": 5}')
    button(page, "Run as edited").hover()
    before = places(page)
    button(page, "Run as edited").click()
    expect(card(page, "ann")).to_contain_text("Refunded 5 for ann.")
    assert places(page) == before


def test_a_card_says_what_came_of_the_call_and_not_of_the_request(page, site, shop, paid):
    open_queue(page, site, shop("bank-down", "model-down", "ann"))
    page.route("**/ann/resume", lambda route: route.abort(), times=1)
    for customer in ("bank-down", "model-down", "ann"):
        button(card(page, customer), "Approve").click()
    expect(card(page, "bank-down")).to_contain_text(re.compile("The tool failed.*The bank is down"))
    expect(card(page, "model-down")).to_contain_text(re.compile("Done.*Refunded 40.*stopped before its reply"))
    expect(card(page, "ann")).to_contain_text("cannot be reached. Decide again.")
    button(card(page, "ann"), "Approve").click()
    expect(card(page, "ann").get_by_role("status")).to_have_text("Approved by you DoneRefunded 40 for ann.")
    assert paid == [("model-down", 40), ("ann", 40)]


def test_the_calls_of_one_session_are_sent_together(page, site, shop, paid):
    agent = shop("a,b")
    open_queue(page, site, agent)
    first, second = card(page, "a,b").all()
    button(second, "Approve").click()
    expect(second).to_contain_text("needs 1 more decision")
    button(first, "Reject").click()
    page.keyboard.type("No receipt\n")
    expect(first).to_contain_text("Rejected by you")
    expect(second).to_contain_text("Approved by you Done")
    assert paid == [("b", 40)]


def test_the_count_is_of_the_whole_queue_and_stays_live_on_other_pages(page, site, shop):
    agent = shop("ann")
    saved = agent.sessions.export("ann", user_id="ann")
    for number in range(204):
        agent.sessions.load(saved, user_id=f"u{number}", session_id=f"s{number}")
    open_queue(page, site, agent)
    expect(page.locator(".queue h2")).to_contain_text("205 waiting")
    button(page, "Load more").click()
    expect(page.locator(".queue .card")).to_have_count(100)
    button(page, "New session").click()
    decide_elsewhere(agent, "ann", "reject")
    expect(button(page, "Approvals (204)")).to_be_visible()


def test_a_banner_does_not_stop_the_customers_updates(page, site, shop):
    agent = shop("ann")
    agent.send("Refund other", session_id="other", user_id="ann")
    site.serve(agent, page, "user=ann&session=ann")
    expect(page.locator(".sidebar .badge")).to_have_text(["waiting", "waiting"])
    page.route("**/export*", lambda route: route.fulfill(status=500))
    button(page, "Export").click()
    expect(page.get_by_role("alert")).to_contain_text("500")

    decide_elsewhere(agent, "ann", "approve")
    expect(page.locator(".markdown")).to_have_text("It is settled.")
    expect(page.locator(".sidebar .badge")).to_have_text(["waiting"])
    agent.resume("other", user_id="ann", decisions=[{"type": "reject", "by": "omar"}])
    expect(page.locator(".sidebar .badge")).to_have_count(0)
    agent.send("Refund again", session_id="ann", user_id="ann")
    expect(button(page, "Withdraw")).to_be_visible()
    expect(page.get_by_role("alert")).to_contain_text("500")


def test_two_supervisors_on_two_servers_work_through_one_queue(postgres, shop, paid, browser, site, page, monkeypatch):
    monkeypatch.setenv("AGENT_DB", postgres.new_database())
    agent, other_site = shop("ann", "bob", "cy", "di"), Site()
    with ExitStack() as stack:
        stack.callback(other_site.stop)
        maria, omar = page, stack.enter_context(watched_page(browser, other_site))
        open_queue(maria, site, agent, "maria")
        open_queue(omar, other_site, shop(), "omar")

        # Maria decides while Omar types. His words stay, and the rest of them are no shortcuts.
        button(card(omar, "ann"), "Reject").click()
        omar.keyboard.type("I doubt")
        button(card(maria, "ann"), "Approve").click()
        expect(card(omar, "ann")).to_contain_text("Approved by maria Done")
        omar.keyboard.type(" any of it\n")
        expect(omar.get_by_label("Reason")).to_have_value("I doubt")

        # Omar's approval is still on its way when Maria's rejection arrives.
        delayed = []
        omar.route("**/bob/resume", lambda route: delayed.append(route))
        button(card(omar, "bob"), "Approve").click()
        button(card(maria, "bob"), "Reject").click()
        maria.keyboard.type("Already refunded\n")
        expect(card(omar, "bob")).to_contain_text(re.compile("Rejected by maria.*too late.*Already refunded"))
        with omar.expect_response("**/bob/resume") as refusal:
            delayed[0].continue_()
        assert refusal.value.status in (409, 422)

        # Both approve at once.
        for each in (maria, omar):
            each.route("**/cy/resume", lambda route: delayed.append(route))
            button(card(each, "cy"), "Approve").click()
            while len(delayed) < (2 if each is maria else 3):
                each.wait_for_timeout(20)
        for route in delayed[1:]:
            route.continue_()

        button(card(omar, "di"), "Edit").click()
        omar.get_by_label("Arguments").fill('{"order": "di", "amount": 25}')
        button(omar, "Run as edited").click()
        expect(card(maria, "di")).to_contain_text(re.compile("Edited and approved by omar.*Refunded 25"))
        for each in (maria, omar):
            expect(card(each, "cy")).to_contain_text("Refunded 40 for cy.")
            expect(each.locator(".queue .card.decided")).to_have_count(4)
            expect(button(each, "Approvals (0)")).to_be_visible()
            expect(each.get_by_role("alert")).to_have_count(0)
        assert sorted("too late" in card(each, "cy").inner_text() for each in (maria, omar)) == [False, True]
        assert sorted(paid) == [("ann", 40), ("cy", 40), ("di", 25)]
