"""The steps of a turn, and the charts."""

import re

import pytest
from langchain_core.messages import AIMessage
from langgraph.types import interrupt
from playwright.sync_api import expect

from support.browser import Stalling, button, load_turns, say
from turnkeeper import tool
from turnkeeper.inspector import turn_stats
from turnkeeper.storage.entries import Entry
from turnkeeper.testing import RawReply, call

pytestmark = pytest.mark.slow


def test_a_request_that_was_stopped_shows_its_text_and_its_settings(page, site, make_agent):
    site.serve(make_agent(model=Stalling(), temperature=0, max_tokens=1234), page)
    say(page, "Tell a story")
    expect(page.locator(".markdown")).to_contain_text("Once upon")
    button(page, "Stop").click()
    request = page.locator(".steps .kind-model")
    expect(request.locator("summary .badge")).to_have_text("stopped")
    expect(request.locator("pre").last).to_contain_text("Once upon a time")
    expect(request.locator(".sampling")).to_have_text("Temperature: 0 · Token limit: 1,234")


def test_an_edit_is_credited_to_the_user(page, site, make_agent):
    @tool(approval=True)
    def refund(amount: int) -> str:
        """Refund an amount."""
        return "Refunded."

    agent = make_agent(call("refund", amount=500), "Done.", tools=[refund])
    agent.send("Refund me", session_id="s")
    agent.resume("s", decisions=[{"type": "edit", "edited_action": {"name": "refund", "args": {"amount": 50}}}])
    site.serve(agent, page, "session=s")
    expect(page.locator(".steps .kind-assistant .line").first).to_have_text("refund(amount: 500)")
    expect(page.locator(".steps .kind-approval summary")).to_contain_text("Edited by the user")
    expect(page.locator(".steps .kind-tool .line")).to_have_text("amount: 50 → Refunded.")


def test_after_a_summary_a_request_is_compared_with_the_last_of_the_conversation(page, site, make_agent):
    summary = "<summary>They counted.</summary>"
    agent = make_agent("One.", "Two.", summary, "Three.", summary, keep_turns=1, fold_turns=1)
    for message in ("First", "Second", "Third"):
        agent.send(message, session_id="s")
    site.serve(agent, page, "session=s")
    request = page.locator(".steps .kind-model").first
    request.locator("summary").click()
    expect(request.locator(".request summary")).to_have_text(["1 message as in the previous request"])
    expect(request.locator(".sent.added pre")).to_contain_text(["Two.", "Third"])


def test_the_slowest_turn_of_a_long_session_is_a_click_away_and_the_chart_takes_keys(page, site, make_agent):
    agent = make_agent()
    load_turns(agent, "s", [f"Number {n}" for n in range(1, 601)])
    agent.setup.store.journal("s", "default").record(Entry("note", 303, "A long wait", {"seconds": 42}))
    site.serve(agent, page, "session=s")
    picked = page.locator(".picked .message")
    button(page, "peak 42.0 s").click()
    expect(picked).to_have_text("Number 303")
    page.keyboard.press("Shift+Tab")
    expect(page.get_by_role("slider", name="Time by turn")).to_be_focused()
    page.keyboard.press("Home")
    page.keyboard.press("ArrowRight")
    expect(picked).to_have_text("Number 2")


def test_keys_and_the_turn_box_lose_nothing_while_the_page_loads(page, site, make_agent):
    agent = make_agent(model=Stalling("The end."), keep_turns=50)
    load_turns(agent, "s", [f"Number {n}" for n in range(1, 16)])
    site.serve(agent, page, "session=s&turn=1")
    picked = page.locator(".picked .message")
    expect(picked).to_have_text("Number 1")
    page.route("**/trace?*", lambda route: None)
    page.keyboard.type("jjjjk")
    expect(page.get_by_label("Turn", exact=True)).to_have_value("4")
    page.unroute_all()
    expect(picked).to_have_text("Number 4")

    say(page, "Tell a story")
    expect(page.locator(".markdown").last).to_contain_text("Once upon")
    page.get_by_label("Turn", exact=True).fill("1")
    agent.script.released.set()
    expect(button(page, "Stop")).to_be_hidden()
    page.keyboard.type("2\n")
    expect(picked).to_have_text("Number 12")


def test_edits_of_the_state_and_a_providers_echo_are_shown(page, site, make_agent):
    agent, thread = make_agent(RawReply("Hi.", echo={"signature": "c2ln"}), "It is 30.", "Bye."), {"thread_id": "s"}
    agent.send("Hello", session_id="s")
    agent.send("Price?", session_id="s")
    reply = agent.graph.get_state({"configurable": thread}).values["messages"][-1]
    agent.graph.update_state({"configurable": thread}, {"messages": [AIMessage("It is 45.", id=reply.id)]})
    agent.send("Thanks", session_id="s")
    site.serve(agent, page, "session=s&turn=2")
    expect(page.locator(".picked .markdown")).to_have_text("It is 45.")
    expect(page.locator(".steps .kind-assistant summary")).to_contain_text(re.compile("edited later.*It is 30."))
    expect(page.locator(".steps .kind-note pre")).to_have_text(["It is 30.", "It is 45."])

    page.keyboard.press("k")
    page.locator(".steps .kind-assistant summary", has_text="Hi.").click()
    page.get_by_text("Kept to send back").click()
    expect(page.locator(".steps .kind-assistant pre").last).to_contain_text("c2ln")


def test_the_charts_give_the_open_turns_own_figures_and_leave_out_what_is_unknown(page, site, make_agent):
    agent = make_agent()
    load_turns(agent, "s", [f"Number {n}" for n in range(1, 601)])
    journal = agent.setup.store.journal("s", "default")
    for turn, seconds in ((305, 42), (306, 20), (307, 7)):
        journal.record(Entry("note", turn, "A long wait", {"seconds": seconds}))
    assert 307 not in [point["turn"] for point in turn_stats(agent.sessions, "s", "default")]
    site.serve(agent, page, "session=s&turn=307")
    expect(page.locator("figcaption span")).to_have_text(["unknown at turn 307", "7.0 s at turn 307"])
    expect(page.locator(".chart.tokens polyline")).to_have_count(0)
    expect(page.locator(".totals dd")).to_have_text(["7.0 s", "0", "unknown", "unknown"])


def test_a_tools_question_and_its_answer_are_in_the_chat_and_the_timeline(page, site, make_agent):
    choose = tool(lambda: interrupt("哪个座位？") and "Booked.", name="choose", description="Ask which seat.")
    site.serve(make_agent(call("choose"), "Done.", tools=[choose]), page)
    say(page, "Book a seat")
    expect(page.locator(".call .badge")).to_have_text("waiting")
    expect(page.locator(".turn").get_by_text("哪个座位？")).to_have_count(1)
    page.get_by_label("Answer").fill("靠窗")
    button(page, "Answer").click()
    expect(page.locator(".turn :is(.message, .question, .markdown)")).to_have_text(
        ["Book a seat", "哪个座位？", "靠窗", "Done."]
    )
    expect(page.locator(".steps .kind-note .line")).to_have_text(["哪个座位？", "靠窗"])
