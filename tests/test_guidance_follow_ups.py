import pytest

from support.guided import WAY_OUT, proposal, ran, render_grid, send_email
from turnkeeper.testing import call

GRID = {"headers": ["Name", "Price"], "rows": [["Lamp", "32"]]}
MAIL = {"to": "jo@example.com", "body": "hello"}


def draft_email(to: str, body: str) -> str:
    """Save an email as a draft."""
    return "Saved."


def reserve_book(title: str) -> str:
    """Reserve a book. Use it when the user asks to reserve or hold one."""
    return "Reserved."


def test_a_reading_call_that_the_model_insists_on_outweighs_its_no(guided):
    wanted = proposal("get_weather", city="Oslo")
    agent = guided(wanted, "No", wanted, "21 degrees.")
    assert ran(agent.send("Do I need a coat in Oslo?")) == [("get_weather", {"city": "Oslo"})]


def test_insisting_does_not_help_a_call_that_changes_something(guided):
    wanted = proposal("reserve_book", title="Emma")
    agent = guided(wanted, "No", wanted, "A classic.", tools=[reserve_book])
    assert agent.send("Summarize Emma").calls == []


def test_the_check_uses_the_descriptions_own_word_for_the_act(guided):
    agent = guided(proposal("reserve_book", title="Emma"), "Yes", "Done.", tools=[reserve_book])
    assert ran(agent.send("Hold Emma for me")) == [("reserve_book", {"title": "Emma"})]
    assert "ask you to reserve or hold one?" in agent.script.requests[1].messages[-1].content


@pytest.mark.parametrize(("message", "runs"), [("Reserve a book", False), ("Reserve the book", True)])
def test_a_recalled_value_serves_an_act_only_if_the_message_refers_to_it(guided, message, runs):
    agent = guided(proposal("reserve_book", title="Emma"), "Which one?", tools=[reserve_book])
    agent.sessions.load({"history": [{"role": "user", "content": "Reserve the book Emma"}]})
    turn = agent.send(message)
    assert "Emma" in agent.script.requests[0].messages[-1].content
    assert bool(turn.calls) == runs


@pytest.mark.parametrize(("message", "calls"), [("And Oslo?", [("get_weather", {"city": "Oslo"})]), ("And why?", [])])
def test_a_new_name_alone_goes_to_the_tool_that_was_just_read(guided, message, calls):
    filled = ['{"city": "Oslo"}'] if calls else []
    agent = guided(proposal("get_weather", city="Paris"), "21 degrees.", WAY_OUT, *filled, "21 degrees, too.")
    agent.send("Weather in Paris?", session_id="s")
    assert ran(agent.send(message, session_id="s")) == calls


def test_a_table_that_the_message_points_at_is_copied_into_the_body(guided):
    retyped = proposal("send_email", to="jo@example.com", body="| Name | Price |")
    agent = guided(call("render_grid", **GRID), "Here:", retyped, "Sent.", tools=[render_grid, send_email])
    agent.send("Make a grid: a lamp at 32", session_id="s")
    turn = agent.send("Send an email to jo@example.com with that table.", session_id="s")
    assert turn.calls[0].args["body"] == render_grid(**GRID)


@pytest.mark.parametrize(
    ("message", "calls"),
    [("Now send that email.", [("send_email", MAIL)]), ("Send it", [("send_email", MAIL)])]
    + [(other, []) for other in ("Should I send it?", "Don't send it", "Send it tomorrow", "Send it to Bo")],
)
def test_only_a_bare_order_takes_over_the_last_calls_arguments(guided, message, calls):
    agent = guided(proposal("draft_email", **MAIL), "Saved.", "All right.", tools=[draft_email, send_email])
    agent.send("Draft an email to jo@example.com that says hello", session_id="s")
    assert ran(agent.send(message, session_id="s")) == calls


@pytest.mark.parametrize(
    ("written", "kept"), [("{{32}} euros", "32 euros"), ("{{32 euros}}", "32 euros"), ("{{price}}", "{{price}}")]
)
def test_braces_are_removed_from_a_copied_value_but_not_from_a_template(guided, written, kept):
    agent = guided(call("render_grid", headers=GRID["headers"], rows=[["Lamp", written]]), "Here:")
    assert agent.send("Make a grid: a lamp at a price of 32 euros").calls[0].args["rows"] == [["Lamp", kept]]


def test_a_leading_then_is_no_second_step(guided):
    agent = guided(proposal("get_weather", city="Oslo"), "21 degrees.")
    assert agent.send("Then get the weather in Oslo").usage.requests == 2
