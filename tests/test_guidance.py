"""A guided round: what is asked, what runs, and what is replied."""

import json
import re

import pytest

from support.guided import (
    CALL_BEGINS,
    GO,
    NEITHER,
    NO,
    NO_TOOL,
    PROSE_BEGINS,
    TUESDAY,
    WAIT,
    YES,
    add,
    needs,
    notes,
    question,
    ran,
    unsure,
    values,
    wire,
    with_odds,
)
from support.model_server import Reply, calls
from turnkeeper import tool
from turnkeeper.results import TextDelta
from turnkeeper.testing import RawReply, ScriptedModel, call

WIRE, TO_JO = needs("wire"), call("wire", to="Jo", amount=5)
NO_AMOUNT = values(to="Ana", amount=None)
RIGHT_CALLS = [
    ("Lunch was with Ana and Ben. Ana paid, so wire her 50.", [("wire", {"to": "Ana", "amount": 50})]),
    ("Kill nginx gently; force would corrupt the cache.", [("kill", {"name": "nginx"})]),
    ("Yep.", [("wire", {"to": "Ana", "amount": 50})]),
    ("北京和上海的天气分别是多少？", [("get_weather", {"city": "Beijing"}), ("get_weather", {"city": "Shanghai"})]),
    ("What is 2 plus 3?", [("add", {"a": 2, "b": 3})]),
    ("Überweise Jo zwanzig.", [("wire", {"to": "Jo", "amount": 20})]),
    ("Make a table of this week's sales: lamps 3", [("grid", {"headers": ["Item", "Sold"], "rows": [["lamps", "3"]]})]),
    ("Send Jo 5, and then 5 again.", [("wire", {"to": "Jo", "amount": 5})] * 2),
]


def shown(events):
    text = ""
    for event in events:
        text = text + event.text if isinstance(event, TextDelta) else ""
    return text


# The model's own calls


@pytest.mark.parametrize(("message", "made"), RIGHT_CALLS)
def test_a_right_call_runs_once_and_unchanged(guided, message, made):
    first = [CALL_BEGINS] * (made[0][0] not in ("wire", "kill"))
    again = [values(**made[0][1])] if "amount" in made[0][1] and str(made[0][1]["amount"]) not in message else []
    own = [call(name, **args) for name, args in made]
    turn = guided(needs(made[0][0]), *first, own, *again, "There.").send(message)
    assert (ran(turn), turn.reply) == (made, "There.")
    assert not any(step.details.get("repairs") for step in turn.steps)


def test_the_requests_of_a_session_share_their_start(guided):
    agent = guided(needs("add"), CALL_BEGINS, call("add", a=1, b=2), "3.", NO_TOOL, "Bye.", system_prompt="Be terse.")
    agent.send("1 + 2", session_id="s")
    agent.send("Thanks", session_id="s")
    assert len({repr(request.tools) for request in agent.script.requests}) == 1
    asked, _, own, reply, following, _ = ([m.content for m in request.messages] for request in agent.script.requests)
    assert asked[0] == own[0] and asked[1].startswith(own[1])
    assert (reply[:2], following[: len(reply)]) == (own, reply)


@pytest.mark.parametrize(("needed", "knows_time"), [("clock", True), ("wire", True), ("none", False)])
def test_the_time_of_day_is_given_only_where_it_is_asked_for_or_a_side_effect_may_need_it(guided, needed, knows_time):
    agent = guided(needs(needed), "Is it late?")
    agent.send("Hm.")
    asked, own = (str([message.content for message in request.messages]) for request in agent.script.requests)
    assert ("09:00" in asked, "09:00" in own) == (False, knows_time)
    assert "Wednesday 03-11" in own and "Today, Tuesday, is 2026-03-10" in own


def test_only_the_reply_is_streamed(guided):
    *events, turn = guided(needs("add"), PROSE_BEGINS, values(a=1, b=2), "It is 3. 三 😀").stream("1 + 2")
    pieces = [event.text for event in events if isinstance(event, TextDelta)]
    assert len(pieces) > 1 and "".join(pieces) == turn.reply == "It is 3. 三 😀"


def test_a_reply_that_was_cut_off_is_kept_as_far_as_it_got(guided):
    turn = guided(NO_TOOL, RawReply("Once upon", finish_reason="length")).send("Tell a story")
    assert (turn.reply, turn.finish_reason) == ("Once upon", "length")


def test_a_look_up_of_the_models_own_runs_whatever_it_said_before(guided):
    assert ran(guided(NO_TOOL, call("add", a=2, b=3), "5.").send("2 and 3")) == [("add", {"a": 2, "b": 3})]


def test_a_look_up_that_the_server_swallowed_is_written_again_though_its_name_was_unsure(guided):
    turn = guided(needs("add", sure=0.5), "", values(a=2, b=3), "5.").send("2 and 3")
    assert ran(turn) == [("add", {"a": 2, "b": 3})]


def test_a_side_effect_that_the_model_does_not_second_is_put_to_the_user(guided):
    *events, turn = guided(NO_TOOL, RawReply("Sending.", (TO_JO,)), question("Shall I?")).stream("I owe Jo 5.")
    assert (ran(turn), turn.reply) == ([], "Shall I?\n\n**wire** · to: Jo · amount: 5")
    assert shown(events) == turn.reply


def test_a_chain_takes_its_second_call_from_the_first_result(guided):
    agent = guided(needs("add"), CALL_BEGINS, call("add", a=20, b=3), call("wire", to="Jo", amount=23), WIRE, "Sent.")
    assert [name for name, _ in ran(agent.send("Wire Jo 20 plus 3."))] == ["add", "wire"]


def test_a_call_that_is_held_after_results_is_named_as_not_done(guided):
    agent = guided(needs("add"), CALL_BEGINS, call("add", a=2, b=3), TO_JO, NO_TOOL, values(reply="5. Shall I?"))
    assert agent.send("Add 2 and 3. Jo may get that.").reply.startswith("5. Shall I?\n\n**wire**")
    assert "You have not called wire" in agent.script.requests[-1].messages[-1].content


def test_what_was_composed_before_a_result_is_composed_again(guided):
    early, late = (call("grid", headers=["Sky"], rows=[[sky]]) for sky in ("snow", "21 degrees"))
    agent = guided(needs("get_weather"), CALL_BEGINS, [call("get_weather", city="Oslo"), early], late, "There.")
    assert [args for _, args in ran(agent.send("Tabulate Oslo."))] == [{"city": "Oslo"}, json.loads(late.arguments)]


def test_arguments_that_repair_cannot_mend_are_written_again_under_the_schema(guided):
    turn = guided(WIRE, call("wire", to="Jo", amount="lots"), values(to="Jo", amount=5), "Sent.").send("Wire Jo 5.")
    assert [(made.args, made.status) for made in turn.calls] == [({"to": "Jo", "amount": 5}, "ok")]


def test_a_side_effect_shown_as_an_example_does_not_run(guided):
    example = 'So sieht es aus:\n```json\n{"name": "wire", "arguments": {"to": "Jo", "amount": 5}}\n```\nGanz einfach.'
    turn = guided(NO_TOOL, example, values(reply="Mit Name und Betrag.")).send("Wie sähe 5 an Jo aus?")
    assert (turn.calls, turn.reply) == ([], "Mit Name und Betrag.")


# Calls that the model missed


@pytest.mark.parametrize("own", [[PROSE_BEGINS], [CALL_BEGINS, ""], [CALL_BEGINS, RawReply(parse_error="broken")]])
def test_a_look_up_that_the_model_names_but_does_not_make_is_written_under_its_schema(guided, own):
    turn = guided(needs("get_weather"), *own, values(city="Oslo", days=None), "Mild.").send("Weather in Oslo?")
    assert (ran(turn), turn.reply) == ([("get_weather", {"city": "Oslo"})], "Mild.")


def test_not_if_it_was_unsure_of_the_name(guided):
    turn = guided(needs("add", sure=0.6), "Six.").send("2 times 3?")
    assert (ran(turn), turn.reply) == ([], "Six.")


@pytest.mark.parametrize("sure", [1, 0.6])
def test_a_look_up_with_no_parameters_needs_no_further_request_and_no_certainty(guided, sure):
    @tool(idempotent=True)
    def diary() -> str:
        """Read the diary."""
        return "Dentist at nine."

    agent = guided(needs("diary", sure), PROSE_BEGINS, "At ten.", tools=[diary])
    assert ran(agent.send("When am I free?")) == [("diary", {})]


@pytest.mark.parametrize("written", [values(city=None), values(city="null"), with_odds(values(city="Bern"), Bern=0.7)])
def test_a_value_that_the_schema_draws_out_is_asked_for(guided, written):
    turn = guided(needs("get_weather"), PROSE_BEGINS, written, question("Where?")).send("Will it rain?")
    assert (turn.calls, turn.reply) == ([], "Where?")


def test_an_earlier_look_up_is_repeated_only_by_the_model_itself(guided):
    asking = needs("add"), PROSE_BEGINS, values(a=2, b=3)
    agent = guided(*asking, "5.", *asking, "It was 5.")
    agent.send("2 + 3", session_id="s")
    turn = agent.send("What was it?", session_id="s")
    assert (turn.calls, turn.reply) == ([], "It was 5.")


@pytest.mark.parametrize(("message", "runs"), [("Now wire Jo 5.", True), ("Right, but hold on.", False)])
def test_a_side_effect_that_the_model_failed_to_write_runs_if_the_message_orders_it(guided, message, runs):
    then = "Sent." if runs else question("Shall I?")
    agent = guided(NO_TOOL, "You owe Jo 5.", WIRE, WAIT, "", YES, values(to="Jo", amount=5), then)
    agent.send("What do I owe?", session_id="s")
    assert bool(ran(agent.send(message, session_id="s"))) == runs


def test_a_side_effect_that_the_model_only_claims_is_put_to_the_user_and_does_not_run(guided):
    turn = guided(WIRE, "I have sent it.", values(to="Jo", amount=5), question("Shall I?")).send("Wire Jo 5.")
    assert (ran(turn), turn.reply) == ([], "Shall I?\n\n**wire** · to: Jo · amount: 5")


def test_the_models_answer_about_a_side_effect_stands_if_it_has_no_values_for_it(guided):
    turn = guided(needs("kill"), "You would be locked out.", values(name=None)).send("What if it were killed?")
    assert (ran(turn), turn.reply) == ([], "You would be locked out.")


def test_the_models_own_question_about_a_side_effect_stands(guided):
    turn = guided(WIRE, "How much?").send("Pay Jo.")
    assert (ran(turn), turn.reply) == ([], "How much?")


@pytest.mark.parametrize(
    ("message", "then", "runs"),
    [
        ("Right. How long does it take?", [GO, YES, values(to="Jo", amount=5), "Sent."], True),
        ("Right, but not yet.", [WAIT, "Tomorrow, then?"], False),
        ("Not yet.", [WAIT, "Fine.", NO], False),
        ("Hold on. Is there a fee?", [WAIT, TO_JO, NO, question("Shall I?")], False),
        ("No, five is what I said: 5.", [WAIT, TO_JO, "Sent."], True),
        ("How long would it take?", [GO, NO, "A day."], False),
    ],
)
def test_what_the_model_proposed_in_words_runs_on_a_yes_alone(guided, message, then, runs):
    agent = guided(NO_TOOL, "Shall I send Jo 5?", WIRE, *then)
    agent.send("What do I owe?", session_id="s")
    assert ran(agent.send(message, session_id="s")) == [("wire", {"to": "Jo", "amount": 5})] * runs


# Values


def test_a_missing_value_is_asked_for(guided):
    agent = guided(WIRE, call("wire", to="Ana"), values(to="Ana", amount=None), question("How much?"))
    turn = agent.send("Pay Ana back.")
    assert (turn.calls, turn.reply) == ([], "How much?")
    assert "amount" in agent.script.requests[-1].messages[-1].content


@pytest.mark.parametrize(("message", "runs"), [("Pay Ana back.", False), ("Pay Ana 1100.", False), ("Ana: 100", True)])
def test_an_unsure_value_runs_only_if_the_conversation_has_it(guided, message, runs):
    paying = unsure("wire", {"to": "Ana", "amount": 100}, **{"100": 0.3})
    turn = guided(WIRE, paying, *(["Sent."] if runs else [NO_AMOUNT, question("How much?")])).send(message)
    assert bool(ran(turn)) == runs
    assert ("does not give amount" in notes(turn)) != runs


@pytest.mark.parametrize(
    ("message", "value", "said"),
    [
        *((text, 75, False) for text in ("12.75", "12,75 €", "75.20", ".75", "-75", "INV-75", "75k", "转75万", "9:75")),
        *((text, 500, False) for text in ("1,500", "1 500", "1'500", "A500", "500/12")),
        *((text, 75, True) for text in ("Pay 75.", "$75, now", "转75元", "７５", "75.00", "amount:75", "- 75")),
        ("1,200.50", 1200.5, True),
        ("Order a-17.", "A-17", True),
        ("Order BA-17", "A-17", False),
        ("Order A-17-B", "A-17", False),
        ("to jimbob1@example.org", "bob1@example.org", False),
        ("12.75 USD", "75 USD", False),
    ],
)
def test_a_number_or_id_counts_as_said_only_if_it_is_there_whole(guided, message, value, said):
    def pay(what: float | str) -> str:
        """Pay."""
        return "Paid."

    paying = unsure("pay", {"what": value}, **{re.findall(r"\w+", str(value))[0]: 0.1})
    turn = guided(needs("pay"), paying, *(["Paid."] if said else ["{}", question("What?")]), tools=[pay]).send(message)
    assert bool(ran(turn)) == said


def test_a_name_that_the_model_translated_without_confidence_is_copied_instead(guided):
    asking = unsure("get_weather", {"city": "Kyoto"}, Kyoto=0.4)
    turn = guided(needs("get_weather"), CALL_BEGINS, asking, values(city="京都"), "晴れ。").send("京都の天気は？")
    assert ran(turn) == [("get_weather", {"city": "京都"})]


def test_odds_are_found_where_the_server_garbles_split_characters(guided):
    garbled = with_odds(values(to="\ufffd" * 6, amount=100), **{"100": 0.3})
    paying = RawReply(calls=(call("wire", to="小李", amount=100),), tokens=garbled.tokens)
    turn = guided(WIRE, paying, values(to="小李"), question("转多少？")).send("给小李转账")
    assert (ran(turn), turn.reply) == ([], "转多少？")


@pytest.mark.parametrize(("days", "args"), [(7, {}), (1, {"days": 1})])
def test_a_guessed_optional_value_is_left_to_its_default(guided, days, args):
    asking = unsure("get_weather", {"city": "Oslo", "days": days}, **{str(days): 0.2})
    assert ran(
        guided(needs("get_weather"), CALL_BEGINS, asking, *[values(city="Oslo")] * (not args), "Mild.").send("Oslo?")
    ) == [("get_weather", {"city": "Oslo"} | args)]


def test_a_call_that_copies_the_time_of_the_message_is_written_again_without_it(guided):
    def alarm(at: str) -> str:
        """Set an alarm."""
        return "Set."

    agent = guided(needs("alarm"), call("alarm", at="09:00"), values(at="15:45"), "Set.", tools=[alarm])
    assert ran(agent.send("Wake me at 3:45 pm.")) == [("alarm", {"at": "15:45"})]
    own, again = (request.messages[-1].content for request in agent.script.requests[1:3])
    assert "09:00" in own and "09:00" not in again


def test_an_amount_that_the_model_is_sure_of_but_does_not_write_again_is_asked_for(guided):
    agent = guided(needs("wire"), call("wire", to="Jo", amount=50), values(to="Jo", amount=None), question("How much?"))
    turn = agent.send("Pay Jo.")
    assert (ran(turn), turn.reply) == ([], "How much?")


def test_a_figure_that_is_written_the_same_twice_stands_though_the_model_is_less_sure_of_it(guided):
    again = with_odds(values(to="Jo", amount=20), **{"20": 0.6})
    agent = guided(needs("wire"), call("wire", to="Jo", amount=20), again, "Sent.")
    assert ran(agent.send("Pay Jo twenty.")) == [("wire", {"to": "Jo", "amount": 20})]


def test_a_date_in_another_year_is_written_again_beside_this_one(guided):
    def trains(day: str) -> str:
        """List a day's trains."""
        return "None."

    script = needs("trains"), call("trains", day="2023-04-02"), values(day="2026-04-02"), "None."
    agent = guided(*script, tools=[trains])
    assert ran(agent.send("Trains on 2 April?")) == [("trains", {"day": "2026-04-02"})]
    assert "2026" in agent.script.requests[2].messages[-1].content


def test_the_required_values_of_a_call_that_the_server_swallowed_cannot_be_null(guided):
    agent = guided(needs("kill"), "", values(name="nginx"), "Done.")
    assert ran(agent.send("Stop nginx.")) == [("kill", {"name": "nginx"})]
    allowed = agent.script.requests[2].schema["properties"]
    assert [{"type": "null"} in allowed[name]["anyOf"] for name in ("name", "force")] == [False, True]


def test_ollama_does_not_penalize_the_copying_of_values(make_agent, model_server):
    model_server.script += [needs("add"), calls("add", a=1, b="two"), values(a=1, b=2), "3.", NO_TOOL, "Bye."]
    agent = make_agent(model="ollama/mock", tools=[add], guidance="on")
    agent.send("1 + 2")
    agent.send("Bye")
    assert [body["options"].get("repeat_penalty") for body in model_server.requests] == [1, None, 1, None, 1, None]


# A call that was held back


@pytest.fixture
def holding(guided):
    """An agent that has asked whether to send Jo 5."""

    def make(*replies, **options):
        guided(NO_TOOL, TO_JO, question("Shall I?"), **options).send("I owe Jo 5.", session_id="s")
        return guided(*replies, **options)

    return make


def test_a_yes_runs_the_call_that_was_shown_though_the_model_would_now_write_another(holding):
    turn = holding(GO, YES, values(to="Joe", amount=50), "Sent.").send("Do.", session_id="s")
    assert (ran(turn), turn.reply) == ([("wire", {"to": "Jo", "amount": 5})], "Sent.")


@pytest.mark.parametrize("answers", [[WAIT], [GO, NO], [GO, NEITHER], [""], ["Maybe go"], [RawReply(parse_error="x")]])
def test_anything_else_does_not(holding, answers):
    turn = holding(*answers, NO_TOOL, "Fine.").send("Not yet.", session_id="s")
    assert (ran(turn), turn.reply) == ([], "Fine.")


@pytest.mark.parametrize(("message", "args"), [("Yes, but 20.", ("Jo", 20)), ("对，不过是给小李", ("小李", 5))])
def test_nor_does_a_yes_that_changes_a_value(holding, message, args):
    args = dict(zip(("to", "amount"), args, strict=True))
    turn = holding(GO, YES, values(**args), WIRE, values(**args), "Sent.").send(message, session_id="s")
    assert ran(turn) == [("wire", args)]


def test_nor_does_an_event(holding):
    assert ran(holding(NO_TOOL, "Your parcel is here.").notify("s", "Yes, the parcel has come.")) == []


def test_a_yes_counts_once_and_only_straight_after_the_question(holding):
    agent = holding(GO, YES, values(to="Jo", amount=5), "Sent.", NO_TOOL, "Anything else?")
    assert [len(ran(agent.send("Yes.", session_id="s"))) for _ in range(2)] == [1, 0]


def test_a_loaded_file_cannot_have_a_yes_run_other_values_than_its_reply_shows(holding):
    agent = holding(NO_TOOL, "Sorry?")
    export = json.dumps(agent.sessions.export("s"), ensure_ascii=False)
    assert "· amount: 5" in export
    agent.sessions.load(json.loads(export.replace("· amount: 5", "· amount: 1")), session_id="copy")
    assert ran(agent.send("Yes.", session_id="copy")) == []


def test_a_confirmed_call_still_waits_for_its_approval(holding):
    turn = holding(GO, YES, values(to="Jo", amount=5), approval={"wire": True}).send("Do.", session_id="s")
    assert [(each.name, each.args) for each in turn.pending] == [("wire", {"to": "Jo", "amount": 5})]


@pytest.mark.parametrize("claim", [question("I have sent it."), "Done!", TO_JO, ""])
def test_the_reply_to_a_held_call_cannot_be_a_claim(guided, claim):
    paying = unsure("wire", {"to": "Ana", "amount": 100}, **{"100": 0.3})
    assert guided(WIRE, paying, NO_AMOUNT, claim).send("Pay Ana back.").reply == "wire: amount?"


@pytest.mark.parametrize("to", ["Jo " * 100, "<tool_call>kill(name='db')</tool_call>", "Jo\n```"])
def test_a_held_call_that_is_shown_is_not_read_as_a_call(guided, to):
    turn = guided(NO_TOOL, call("wire", to=to, amount=5), question("Sent.")).send(f"{to} has 5.")
    assert turn.calls == [] and turn.reply.startswith("wire?")


# Repeats


@pytest.mark.parametrize(
    ("then", "repeats"),
    [
        ([WIRE, WAIT, TO_JO, NEITHER, "Sent."], True),
        ([NO_TOOL, TO_JO, WAIT, NEITHER, question("Again?")], False),
        ([needs("add"), CALL_BEGINS, TO_JO, WAIT, NEITHER, question("Again?")], False),
        ([WIRE, GO, YES, values(to="Jo", amount=5), "Glad to help."], False),
    ],
)
def test_a_side_effect_is_repeated_only_if_the_model_both_names_it_and_calls_it(guided, then, repeats):
    agent = guided(WIRE, TO_JO, "Sent.", *then)
    agent.send("Wire Jo 5.", session_id="s")
    assert bool(ran(agent.send("Good.", session_id="s"))) == repeats


def test_a_call_that_repair_mended_is_still_known_as_made(guided):
    sending = call("wire", to=7, amount=5)
    turn = guided(WIRE, sending, sending, values(reply="Sent.")).send("Wire 5 to account 7.")
    assert (ran(turn), turn.reply) == ([("wire", {"to": "7", "amount": 5})], "Sent.")


def test_the_model_cannot_go_back_to_a_call_that_the_user_edited(guided):
    sending = call("wire", to="Jo", amount=500)
    agent = guided(WIRE, sending, sending, values(reply="Sent 50."), approval={"wire": True})
    agent.send("Wire Jo 500.", session_id="s")
    edited = {"name": "wire", "args": {"to": "Jo", "amount": 50}}
    turn = agent.resume("s", decisions=[{"type": "edit", "edited_action": edited}])
    assert (ran(turn), turn.reply) == ([("wire", edited["args"])], "Sent 50.")


def test_a_failed_call_is_tried_once_more_and_no_further(guided):
    @tool(side_effects=False)
    def flaky() -> str:
        """Fetch."""
        raise OSError("down")

    turn = guided(needs("flaky"), CALL_BEGINS, *[call("flaky")] * 3, "It is down.", tools=[flaky]).send("Fetch it.")
    assert ([made.status for made in turn.calls], turn.reply) == (["error", "error"], "It is down.")


@pytest.mark.parametrize("reply", [TO_JO, '<tool_call>{"name": "wire", "arguments": {"to": "Jo", "amount": 5}}', ""])
def test_a_call_in_place_of_a_written_reply_neither_runs_nor_shows(guided, reply):
    turn = guided(NO_TOOL, "", reply, NO_TOOL, "Noted.").send("I owe Jo 5.")
    assert (ran(turn), turn.reply) == ([], "Noted.")


# Models and servers


def test_a_model_with_no_tool_support_reads_its_tools_in_the_prompt_and_calls_under_a_schema(make_agent):
    script = WIRE, values(to="Jo", amount=5), NO_TOOL, "Sent."
    model = ScriptedModel(*script, profile={"tool_calling": False})
    turn = make_agent(model=model, tools=[wire], clock=lambda: TUESDAY).send("Wire Jo 5.")
    assert (ran(turn), turn.reply) == ([("wire", {"to": "Jo", "amount": 5})], "Sent.")
    for request in model.requests:
        assert not request.tools and "wire(to: string, amount: number): Send money." in request.messages[0].content
        assert [message.role for message in request.messages] == ["system", "user"]


@pytest.mark.parametrize("named", ["add", "Add.", call("add", a=1, b=2)])
@pytest.mark.parametrize("written", [call("add", a=1, b=2), f"```json\n{values(a=1, b=2)}\n```"])
def test_a_server_that_ignores_schemas_still_works(guided, named, written):
    turn = guided(named, PROSE_BEGINS, written, "It is 3.").send("1 + 2")
    assert (ran(turn), turn.reply) == ([("add", {"a": 1, "b": 2})], "It is 3.")


def test_a_compatible_server_gets_no_pattern_that_would_bar_line_breaks(make_agent, model_server):
    model_server.script += [NO_TOOL, "<tool_call>{", values(reply="- 苹果\n- 香蕉")]
    assert make_agent(model="openai/mock", tools=[add], guidance="on").send("列出两种水果").reply == "- 苹果\n- 香蕉"
    assert "pattern" not in str(model_server.requests[-1]["response_format"])


def test_a_tool_may_be_named_none(guided):
    @tool(idempotent=True)
    def none(worker: str) -> str:
        """Read a worker's time card."""
        return "8 hours"

    agent = guided(needs("none"), PROSE_BEGINS, values(worker="Jo"), "Eight.", tools=[none])
    assert ran(agent.send("How long did Jo work?")) == [("none", {"worker": "Jo"})]


def test_a_refusal_ends_the_turn_at_once(guided):
    assert guided(RawReply(finish_reason="refusal", refusal="No.")).send("Hi").finish_reason == "refusal"


def test_a_long_message_is_guided_within_the_context(guided):
    assert guided(NO_TOOL, "Read.", context_tokens=4096).send("word " * 1200).reply == "Read."


def test_a_capable_model_gets_feedback_and_then_one_constrained_retry(make_agent, model_server):
    slip = calls("wire", to="Jo", amount="lots")
    model_server.script += [slip, slip, Reply('{"to": "Jo", "amount": 5}'), Reply("Sent.")]
    turn = make_agent(model="ollama/mock", tools=[wire]).send("Wire Jo 5.")
    assert ran(turn) == [("wire", {"to": "Jo", "amount": 5})]
    assert [bool(request.get("format")) for request in model_server.requests] == [False, False, True, False]


def test_a_capable_models_look_up_that_the_server_swallowed_is_written_again(make_agent, model_server):
    model_server.script += [Reply(""), needs("add"), values(a=2, b=3), "5."]
    turn = make_agent(model="ollama/mock", tools=[add, wire]).send("2 and 3")
    assert (ran(turn), turn.reply) == ([("add", {"a": 2, "b": 3})], "5.")


@pytest.mark.parametrize("named", [WIRE, NO_TOOL])
def test_after_any_other_empty_reply_it_gets_feedback(make_agent, model_server, named):
    model_server.script += [Reply(""), named, "Noted."]
    turn = make_agent(model="ollama/mock", tools=[add, wire]).send("I owe Jo 5.")
    assert (turn.calls, turn.reply) == ([], "Noted.")
    assert "empty" in model_server.requests[-1]["messages"][-1]["content"]


def test_a_small_ollama_model_is_guided_and_can_be_warmed_up(make_agent, model_server):
    model_server.shown["model_info"]["general.parameter_count"] = 1.7e9
    model_server.script += ["x", NO_TOOL, "Hello."]
    agent, stages = make_agent(model="ollama/mock", tools=[add]), []
    agent.warm_up(on_stage=stages.append)
    assert agent.send("Hi").reply == "Hello."
    warming, asking, _ = ((body["messages"][0], body["tools"]) for body in model_server.requests)
    assert (warming, stages) == (asking, ["Reading the tools"])


def test_a_model_that_needs_no_guidance_is_not_warmed_up(make_agent):
    model = ScriptedModel()
    make_agent(model=model, tools=[add]).warm_up()
    assert model.requests == []
