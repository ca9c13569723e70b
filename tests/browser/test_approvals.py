"""Approval cards."""

import re

import pytest
from fastapi import FastAPI
from langgraph.types import interrupt
from playwright.sync_api import expect

from support.browser import button, open_every_step, say
from turnkeeper import tool
from turnkeeper.server import create_app
from turnkeeper.testing import call

pytestmark = pytest.mark.slow
BIG_ID = 2**63 + 1


@tool(approval=True)
def pay(account: int, amount: int) -> str:
    """Pay into an account."""
    return f"Paid {amount} into {account}."


@tool
def choose() -> str:
    """Ask which seat."""
    return f"Seat {interrupt('Which seat?')}"


def test_an_approval_outlives_the_server_and_the_turn_can_be_forked(page, site, make_agent, model_server):
    site.start(create_app(make_agent(call("pay", account=BIG_ID, amount="5"), tools=[pay])))
    page.goto(site.url)
    say(page, "Pay five")
    expect(page.locator(".args")).to_contain_text(str(BIG_ID))
    expect(button(page, "Approve")).to_be_enabled()

    site.stop()
    button(page, "Approve").click()
    expect(page.get_by_role("alert")).to_contain_text("cannot be reached")
    agent = make_agent("Paid.", tools=[pay])
    site.start(create_app(agent))
    expect(page.get_by_role("alert")).to_be_hidden()
    page.reload()

    button(page, "Change").click()
    button(page, "Edit").click()
    arguments = page.get_by_label("Arguments")
    arguments.fill(arguments.input_value().replace(": 5", ': "lots"'))
    button(page, "Run as edited").click()
    expect(page.get_by_role("alert")).to_contain_text("amount: Input should be a valid integer")
    arguments.fill(arguments.input_value().replace('"lots"', "7"))
    button(page, "Run as edited").click()
    expect(page.locator(".path li")).to_have_text(
        ["begin", "model", "validate", "approve", "tools", "model", "validate"]
    )
    assert agent.script.requests[0].messages[-1].content.endswith(f"\nPaid 7 into {BIG_ID}.")
    open_every_step(page)
    expect(page.locator(".kind-assistant .before-after pre")).to_have_text(['value"5"', "5"])
    expect(page.locator(".sent.added h5")).to_contain_text(["assistant", "tool"])

    button(page, "Fork").click()
    page.get_by_role("dialog").get_by_label("Message").fill("Pay nothing")
    page.get_by_role("dialog").get_by_label("Model").fill("openai/mock")
    button(page, "Run the fork").click()
    expect(page.locator(".side header code")).to_have_text(["scripted", "openai/mock"])
    expect(page.locator(".side .markdown")).to_have_text(["Paid.", "All right."])
    assert [session.turns for session in agent.sessions.list()] == [1, 1]


def test_under_a_prefix_and_a_key_each_call_gets_its_own_decision(page, site, make_agent, monkeypatch):
    monkeypatch.setenv("AGENT_API_KEYS", key := "a-key-for-this-test-only")
    payments = [call("pay", account=1, amount=1), call("pay", account=2, amount=2)]
    agent = make_agent(payments, call("choose"), "Done.", tools=[pay, choose])
    outer = FastAPI()
    outer.mount("/agent", create_app(agent))
    site.start(outer)
    page.set_viewport_size({"width": 380, "height": 700})
    page.goto(f"{site.url}agent")
    page.get_by_label("Key", exact=True).fill(key)
    page.keyboard.press("Enter")

    say(page, "付两笔款")
    button(page.locator(".card").last, "Reject").click()
    page.keyboard.type("Too much\n")
    button(page.locator(".card").first, "Approve").click()
    page.get_by_label("Answer").fill("4A")
    button(page, "Answer").click()
    expect(page.locator(".markdown")).to_have_text("Done.")

    results = [
        message.content.splitlines()[-1] for message in agent.script.requests[-1].messages if message.role == "tool"
    ]
    assert (results[0], "Too much" in results[1], results[2]) == ("Paid 1 into 1.", True, "Seat 4A")
    assert page.evaluate("document.documentElement.scrollWidth") == 380


@pytest.fixture
def cards(page, site, make_agent):
    """Two payments that wait, and a function that gives their results."""
    agent = make_agent([call("pay", account=1, amount=10), call("pay", account=2, amount=20)], "Done.", tools=[pay])
    agent.send("Pay both", session_id="s")
    site.serve(agent, page, "session=s")

    def results():
        expect(page.locator(".markdown")).to_have_text("Done.")
        return [
            message.content.splitlines()[-1] for message in agent.script.requests[-1].messages if message.role == "tool"
        ]

    return page.locator(".card").first, page.locator(".card").last, results


def edit(card, text):
    card.get_by_label("Arguments").fill(text)
    button(card, "Run as edited").click()


def test_a_decided_card_shows_what_will_run_and_changing_it_takes_the_decision_back(page, cards):
    first, second, results = cards
    button(first, "Edit").click()
    edit(first, '{"account": 1, "amount": 500}')
    expect(first.locator("dd")).to_have_text(["1", "500"])
    expect(first.locator(".badge")).to_have_text("will run as edited")
    expect(first.locator("form")).to_have_count(0)

    button(first, "Change").click()
    button(first, "Back").click()
    expect(first.locator("dd")).to_have_text(["1", "10"])
    button(second, "Approve").click()
    expect(page.get_by_role("status")).to_have_text("Waiting for 1 more decision.")
    expect(second.get_by_role("button")).to_have_text(["Change"])

    button(first, "Edit").click()
    edit(first, '{"account": 1, "amount": 50}')
    assert results() == ["Paid 50 into 1.", "Paid 20 into 2."]


def test_a_double_click_presses_only_the_button_that_it_was_aimed_at(cards):
    first, _, _ = cards
    button(first, "Approve").dblclick()
    expect(first.locator(".badge")).to_have_text("will run")
    button(first, "Change").dblclick()
    expect(first.get_by_role("button")).to_have_text(["Approve", "Edit", "Reject"])


def test_a_bad_edit_is_explained_on_its_card_and_keeps_the_other_decision(page, cards):
    first, second, results = cards
    button(first, "Approve").click()
    button(second, "Edit").click()
    for text, fault in [
        ("[20]", "in braces"),
        ('{"account": 2,', "not valid JSON"),
        ('{"account": 2}', "pay cannot take these arguments. amount: Field required"),
        ('{"account": 2, "amount": "7"}', "corrected to fit"),
    ]:
        edit(second, text)
        expect(second.get_by_role("alert")).to_contain_text(fault)
    expect(page.get_by_role("alert")).to_have_count(1)
    expect(second.get_by_label("Arguments")).to_have_value(re.compile('"amount": 7'))
    button(second, "Run as edited").click()
    assert results() == ["Paid 10 into 1.", "Paid 7 into 2."]


def test_decisions_that_did_not_arrive_are_kept_and_can_be_sent_again(page, cards):
    first, second, results = cards
    page.route("**/resume", lambda route: route.abort(), times=1)
    button(first, "Approve").click()
    button(second, "Approve").click()
    button(page, "Send the decisions again").click()
    assert results() == ["Paid 10 into 1.", "Paid 20 into 2."]
