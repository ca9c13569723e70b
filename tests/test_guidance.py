import json

import pytest

from support.guided import WAY_OUT, notes, proposal, ran, send_email
from turnkeeper import tool
from turnkeeper.exchange import RawReply
from turnkeeper.results import TextDelta, TextWithdrawn
from turnkeeper.testing import call


def test_a_call_written_as_text_runs_with_no_tools_in_any_request(guided):
    agent = guided(proposal("get_weather", city="Paris"), "It is 21 degrees.")
    turn = agent.send("What's the weather in Paris?")
    assert (ran(turn), turn.reply) == ([("get_weather", {"city": "Paris"})], "It is 21 degrees.")
    for request in agent.script.requests:
        assert not request.tools
        assert {message.role for message in request.messages} == {"system", "user"}
    assert [step.details["purpose"] for step in turn.steps if step.kind == "model"] == ["propose", "reply"]


def test_a_model_that_calls_natively_or_just_answers_is_asked_nothing_more(guided):
    agent = guided(call("get_weather", city="Paris"), "21 degrees.", "Hello!")
    assert ran(agent.send("Weather in Paris?")) == [("get_weather", {"city": "Paris"})]
    assert agent.send("Hi").reply == "Hello!"


def test_each_request_starts_with_the_last_reply_request(guided):
    agent = guided(proposal("get_weather", city="Paris"), "21 degrees.", WAY_OUT, "You're welcome.")
    for message in ("Weather in Paris?", "Thanks!"):
        agent.send(message, session_id="s")
    _, first, *later = [[m.content for m in request.messages] for request in agent.script.requests]
    assert [contents[: len(first)] for contents in later] == [first, first]


@pytest.mark.parametrize("message", ["Hello!", "你好！"])
def test_the_system_prompt_and_the_date_govern_the_reply(guided, message):
    agent = guided(WAY_OUT, "Arr!", system_prompt="Talk like a pirate.")
    assert agent.send(message).reply == "Arr!"
    system, user = agent.script.requests[-1].messages
    assert system.content.startswith("Talk like a pirate.")
    assert "Tuesday 2026-03-10 (UTC)" in system.content
    assert ("Chinese" in user.content) == (message == "你好！")


def test_the_time_of_day_is_given_where_it_is_asked_for(guided):
    agent = guided("Nine.")
    agent.send("What time is it?")
    assert "09:00" in agent.script.requests[0].messages[-1].content


@pytest.mark.parametrize("translation", ['{"english": "How is the weather in Beijing?"}', "好的"])
def test_a_translated_city_runs(guided, translation):
    agent = guided(proposal("get_weather", city="Beijing"), translation, "Yes", "21 度。")
    assert ran(agent.send("北京天气怎么样？")) == [("get_weather", {"city": "Beijing"})]


def test_a_city_that_the_translation_lacks_is_asked_for(guided):
    agent = guided(proposal("get_weather", city="Beijing"), '{"english": "How is the weather?"}', "Yes", "哪个城市？")
    turn = agent.send("天气怎么样？")
    assert (turn.calls, turn.reply) == ([], "哪个城市？")


def test_a_worked_out_date_and_a_number_in_words_run(guided):
    agent = guided(proposal("book_table", date="2026-03-11", guests=2), "Yes", "订好了。")
    assert ran(agent.send("帮我订周三的位子，两个人")) == [("book_table", {"date": "2026-03-11", "guests": 2})]
    assert "周三 is 2026-03-11" in agent.script.requests[0].messages[-1].content


def test_an_invented_value_is_asked_for_and_the_answer_completes_the_request(guided):
    agent = guided(
        proposal("lookup_order", order_id="12345"),
        "It is on its way.",
        proposal("lookup_order", order_id="A77"),
        "It has shipped.",
    )
    asked = agent.send("Where is my order?", session_id="s")
    assert (asked.calls, asked.reply) == ([], "Could you tell me the order id?")
    assert "nobody gave order_id" in notes(asked)
    assert ran(agent.send("It's A77", session_id="s")) == [("lookup_order", {"order_id": "A77"})]
    assert "Where is my order? It's A77" in agent.script.requests[2].messages[-1].content


def test_an_invented_optional_value_is_left_out(guided):
    agent = guided(proposal("book_table", date="Friday", guests=4, phone="555-0100"), "Booked.")
    assert ran(agent.send("Book a table for 4 on Friday")) == [("book_table", {"date": "Friday", "guests": 4})]


def test_text_that_is_the_models_to_write_runs(guided):
    args = {"to": "jo@example.com", "body": "Dear Jo, my train is delayed, so please start without me."}
    agent = guided(proposal("send_email", **args), "Sent.")
    assert ran(agent.send("Email jo@example.com that I'll be late")) == [("send_email", args)]


@pytest.mark.parametrize(
    "message",
    [
        "I had an email from jo@example.com today.",
        "Did you send the email to jo@example.com?",
        "Don't send an email to jo@example.com, just suggest a greeting.",
        "我昨天收到了 jo@example.com 的邮件。",
        "Tell me a joke.",
    ],
)
def test_a_side_effect_that_nobody_asked_for_never_runs(guided, message):
    eager = proposal("send_email", to="jo@example.com", body="Greetings")
    agent = guided(eager, eager, "I see.", system_prompt="The user's friend is jo@example.com.")
    turn = agent.send(message)
    assert (turn.calls, turn.reply) == ([], "I see.")


def test_a_call_that_the_model_then_disowns_does_not_run(guided):
    agent = guided(proposal("get_weather", city="Australia"), "No.", "Canberra.")
    turn = agent.send("What's the capital of Australia?")
    assert (turn.calls, turn.reply) == ([], "Canberra.")


@pytest.mark.parametrize(
    ("message", "again"),
    [("Is that warm?", False), ("What was the weather in Paris again?", False), ("Check the weather again", True)],
)
def test_an_earlier_call_repeats_only_when_asked_afresh(guided, message, again):
    agent = guided(*[proposal("get_weather", city="Paris"), "21 degrees."] * 2)
    agent.send("Weather in Paris?", session_id="s")
    assert bool(agent.send(message, session_id="s").calls) == again


def test_a_guessed_value_makes_the_question_strict(guided):
    agent = guided(proposal("get_weather", city="oval"), "No", "A syncytium.")
    assert agent.send("Which kind of cell has several nuclei?").calls == []
    assert "Does this message ask you to get the weather" in agent.script.requests[1].messages[-1].content


@pytest.mark.parametrize(("city", "runs"), [("Oslo", True), ("Oslo Norway", False)])
def test_calling_again_outweighs_a_no_only_with_the_users_own_values(guided, city, runs):
    agent = guided(proposal("get_weather", city=city), "No", proposal("get_weather", city=city), "21 degrees.")
    assert bool(agent.send("Is it raining in Oslo?").calls) == runs


def test_a_call_first_made_in_place_of_the_reply_is_still_questioned(guided):
    agent = guided(WAY_OUT, proposal("get_weather", city="Rome"), "No", "The Pantheon.")
    turn = agent.send("What is there to see in Rome?")
    assert (turn.calls, turn.reply) == ([], "The Pantheon.")


@pytest.mark.parametrize(
    ("message", "name", "args"),
    [
        ("Has A77 shipped?", "lookup_order", {"order_id": "A77"}),
        ("Should I take a coat to Oslo?", "get_weather", {"city": "Oslo"}),
    ],
)
def test_an_id_or_a_decision_is_reason_enough_to_read(guided, message, name, args):
    agent = guided(proposal(name, **args), "It has shipped to Leeds, and it is 21 degrees.")
    assert ran(agent.send(message)) == [(name, args)]


@pytest.mark.parametrize(("message", "count"), [("Look up orders AA and Aa", 2), ("Look up order AA", 1)])
def test_calls_that_differ_by_case_are_two_only_if_the_message_has_both(guided, message, count):
    both = json.dumps([{"name": "lookup_order", "arguments": {"order_id": each}} for each in ("AA", "Aa")])
    assert len(guided(f"<tool_call>{both}", "Shipped to Leeds.").send(message).calls) == count


def test_a_chain_waits_for_the_value_that_its_second_call_needs(guided):
    def both(city):
        return [call("lookup_order", order_id="C3"), call("get_weather", city=city)]

    agent = guided(both("<city>"), both("Leeds"), "It has shipped to Leeds, where it is 21 degrees.")
    turn = agent.send("Find order C3, then the weather where it is.")
    assert ran(turn) == [("lookup_order", {"order_id": "C3"}), ("get_weather", {"city": "Leeds"})]


def test_faulty_arguments_are_written_again_under_the_schema(guided):
    agent = guided(proposal("get_weather"), '{"city": "Oslo"}', "21 degrees.")
    assert ran(agent.send("Weather in Oslo?")) == [("get_weather", {"city": "Oslo"})]
    assert [bool(request.schema) for request in agent.script.requests] == [False, True, False]


def test_faulty_calls_each_keep_their_own_valid_values(guided):
    days = ("Friday", "Saturday", "Sunday", "Sunday")
    faulty = [call("book_table", date=day, guests="some") for day in days]
    agent = guided(faulty, *['{"date": "Friday", "guests": 4}'] * 3, "Booked.")
    turn = agent.send("Book a table for 4 on Friday, Saturday and Sunday")
    assert ran(turn) == [("book_table", {"date": day, "guests": 4}) for day in days[:3]]
    schemas = [request.schema for request in agent.script.requests if request.schema]
    assert [schema["properties"]["date"] for schema in schemas] == [{"const": day} for day in days[:3]]


def test_a_tool_that_the_model_declines_is_still_used(guided):
    agent = guided("I don't have access to real-time data.", '{"city": "Oslo"}', "21 degrees.")
    assert ran(agent.send("Weather in Oslo?")) == [("get_weather", {"city": "Oslo"})]


def test_a_cut_off_call_never_runs(guided):
    cut = RawReply(proposal("send_email", to="jo@example.com", body="Half"), finish_reason="length")
    agent = guided(cut, RawReply('{"to": "jo@example.com", "body": "Half"}', finish_reason="length"), "Sorry.")
    assert not ran(agent.send("Email jo@example.com the half-year figures"))


def test_a_reply_that_ignores_the_result_is_withdrawn_and_written_again(guided):
    agent = guided(proposal("get_weather", city="Oslo"), "Oslo is lovely.", "It is 21 degrees.")
    shown = ""
    for event in agent.stream("Weather in Oslo?"):
        shown = "" if isinstance(event, TextWithdrawn) else shown
        shown += event.text if isinstance(event, TextDelta) else ""
    assert shown == event.reply == "It is 21 degrees."


def test_a_refusal_of_plain_chat_is_asked_again_without_the_tools(guided):
    agent = guided(*["That cannot be answered with the provided tools."] * 2, "Hello!")
    assert agent.send("Hi there").reply == "Hello!"
    assert "get_weather" not in agent.script.requests[-1].messages[0].content


def test_a_plan_is_drawn_from_its_source_and_revised_one_row_at_a_time(guided):
    rows = [["Tuesday", "Gym"], ["Wednesday", "Meeting"], ["Thursday", "Writing"]]
    agent = guided(
        json.dumps({"headers": ["Day", "Task"], "rows": rows}),
        "Here it is:",
        "Changed:",
    )
    first = agent.send("Draw up my plan.", session_id="s")
    assert [made.name for made in first.calls] == ["get_agenda", "render_grid"]
    second = agent.send("Drop Wednesday's meeting and put reading there.", session_id="s")
    assert second.reply == first.reply.replace("Here it is", "Changed").replace("Meeting", "Reading")


def test_a_week_gets_a_row_for_each_day_and_known_facts_keep_their_day(guided):
    days = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday"]
    agent = guided(json.dumps(dict.fromkeys(days, "Work")), "Here:")
    rows = agent.send("Draw up my plan for this week.").calls[-1].args["rows"]
    assert rows == [[day, "Meeting on Wednesday" if day == "Wednesday" else "Work"] for day in days]


def test_a_rewritten_row_that_only_echoes_the_request_is_written_again(guided):
    message = "Change Ann's city to Rome"
    agent = guided(
        call("render_grid", headers=["Name", "City"], rows=[["Ann", "Oslo"], ["Bo", "Bern"]]),
        "Here:",
        *(json.dumps({"Name": "Ann", "City": city}) for city in (message, "Rome")),
        "Changed:",
    )
    agent.send("Make a grid: Ann in Oslo, Bo in Bern", session_id="s")
    assert agent.send(message, session_id="s").calls[0].args["rows"] == [["Ann", "Rome"], ["Bo", "Bern"]]


def test_a_request_in_chinese_finds_tools_that_are_described_in_english(guided):
    agent = guided(json.dumps(dict.fromkeys(["周一", "周二", "周三", "周四", "周五"], "工作")), "如下：")
    turn = agent.send("请给我做个这周的计划。")
    assert [made.name for made in turn.calls] == ["get_agenda", "render_grid"]
    assert turn.calls[-1].args["rows"][2] == ["周三", "Meeting on Wednesday"]


@pytest.mark.parametrize("row", ["the second row", "row 2", "the last line", "第二行"])
def test_a_row_can_be_named_by_its_position(guided, row):
    agent = guided(
        call("render_grid", headers=["Name", "City"], rows=[["Ann", "Oslo"], ["Bo", "Bern"]]),
        "Here:",
        json.dumps({"Name": "Bo", "City": "Rome"}),
        "Changed:",
    )
    agent.send("Make a grid: Ann in Oslo, Bo in Bern", session_id="s")
    turn = agent.send(f"Change the city in {row} to Rome", session_id="s")
    assert turn.calls[0].args["rows"] == [["Ann", "Oslo"], ["Bo", "Rome"]]


def test_approval_still_comes_before_a_guided_call(guided):
    asked = proposal("send_email", to="jo@example.com", body="hello")
    agent = guided(asked, "Not sent.", tools=[tool(send_email, approval=True)])
    turn = agent.send("Email hello to jo@example.com")
    assert turn.status == "needs_approval"
    assert agent.resume(turn.session_id, decisions=[{"type": "reject"}]).reply == "Not sent."


def test_a_model_that_only_ever_repeats_its_call_gets_a_bounded_turn(guided):
    agent = guided(*[proposal("get_weather", city="Oslo")] * 100)
    turn = agent.send("Weather in Oslo?")
    assert (turn.status, len(turn.calls)) == ("max_rounds", 1)
    assert turn.usage.requests <= 20
    assert "21 degrees" in turn.reply


def test_a_long_message_is_guided_within_the_context(guided):
    agent = guided(proposal("get_weather", city="Oslo"), "21 degrees.", context_tokens=4096)
    assert ran(agent.send("Weather in Oslo? " + "la " * 2200))
