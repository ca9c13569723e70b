"""A guided round: what is asked, what runs, and what is replied."""

import json
import re

import pytest

from support.guided import add, meaning_more, notes, plan, question, ran, step, wire, with_odds
from support.model_server import Reply, calls
from turnkeeper import tool
from turnkeeper.results import TextDelta
from turnkeeper.testing import RawReply, ScriptedModel, call

RIGHT_CALLS = [
    ("Lunch was with Ana and Ben. Ana paid, so wire her 50.", [step("wire", to="Ana", amount=50)]),
    ("Kill nginx gently; force would corrupt the cache.", [step("kill", name="nginx")]),
    ("Yep.", [step("wire", to="Ana", amount=50)]),
    ("北京和上海的天气分别是多少？", [step("get_weather", city="Beijing"), step("get_weather", city="Shanghai")]),
    ("What is 2 plus 3?", [step("add", a=2, b=3)]),
    ("Überweise Jo zwanzig.", [step("wire", to="Jo", amount=20)]),
    ("Make a table of this week's sales: lamps 3", [step("grid", headers=["Item", "Sold"], rows=[["lamps", "3"]])]),
    ("Send Jo 5, and then 5 again.", [step("wire", to="Jo", amount=5)] * 2),
]


def always_right(steps, odds):
    def answer(request):
        if not request.logprobs:
            return "Yes" if "Yes or No" in request.messages[-1].content else "There."
        return with_odds(plan(*steps)) if odds else plan(*steps)

    return [answer] * 6


@pytest.mark.parametrize("odds", [True, False])
@pytest.mark.parametrize(("message", "steps"), RIGHT_CALLS)
def test_a_right_call_runs_once_and_unchanged(guided, message, steps, odds):
    turn = guided(*always_right(steps, odds)).send(message)
    assert ran(turn) == [(each["name"], each["parameters"]) for each in steps]
    assert turn.reply == "There."
    assert not any(step.details.get("repairs") for step in turn.steps)


def test_calls_are_asked_for_under_a_schema_and_never_as_tagged_text(guided):
    agent = guided(plan(step("add", a=1, b=2)), "No", "3.")
    agent.send("1 + 2")
    first, _, last = agent.script.requests
    assert first.schema and last.schema
    for request in agent.script.requests:
        assert not request.tools
        assert [message.role for message in request.messages] == ["system", "user"]
        assert "tool_call" not in "".join(message.content for message in request.messages)


def test_each_turn_starts_with_the_last_reply_request(guided):
    agent = guided(plan(step("add", a=1, b=2)), "No", "3.", plan(), "Bye.", system_prompt="Be terse.")
    agent.send("1 + 2", session_id="s")
    agent.send("Thanks", session_id="s")
    reply, following = ([m.content for m in request.messages] for request in agent.script.requests[2:4])
    assert following[0] == reply[0]
    assert reply[1].startswith(following[1])
    assert "Be terse." in reply[0]
    assert "Tomorrow, Wednesday, is 2026-03-11" in reply[0]


def test_only_the_reply_is_streamed(guided):
    events = guided(plan(step("add", a=1, b=2)), "No", json.dumps({"reply": 'It is "3".\n三 😀'})).stream("1 + 2")
    pieces = [event.text for event in events if isinstance(event, TextDelta)]
    assert len(pieces) > 3
    assert "".join(pieces) == 'It is "3".\n三 😀'


def test_a_reply_that_was_cut_off_is_kept_as_far_as_it_got(guided):
    turn = guided(plan(), RawReply('{"reply": "Once upon', finish_reason="length")).send("Tell a story")
    assert (turn.reply, turn.finish_reason) == ("Once upon", "length")


def test_a_missing_value_is_asked_for(guided):
    agent = guided(plan(step("wire", to="Ana", amount=None)), question("How much?"))
    turn = agent.send("Pay Ana back.")
    assert (ran(turn), turn.reply) == ([], "How much?")
    assert "amount" in agent.script.requests[-1].messages[-1].content


def test_a_null_for_an_optional_value_leaves_it_to_its_default(guided):
    turn = guided(plan(step("get_weather", city="Oslo", days=None)), "No", "Mild.").send("Weather in Oslo?")
    assert ran(turn) == [("get_weather", {"city": "Oslo"})]


@pytest.mark.parametrize(("message", "runs"), [("Pay Ana back.", False), ("Pay Ana 1100.", False), ("Ana: 100", True)])
def test_an_unsure_value_runs_only_if_the_conversation_has_it(guided, message, runs):
    unsure = with_odds(plan(step("wire", to="Ana", amount=100)), **{"100": 0.3})
    turn = guided(unsure, *(["No", "Sent."] if runs else [question("How much?")])).send(message)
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

    unsure = with_odds(plan(step("pay", what=value)), **{re.findall(r"\w+", str(value))[0]: 0.1})
    turn = guided(unsure, *(["No", "Paid."] if said else [question("What?")]), tools=[pay]).send(message)
    assert bool(ran(turn)) == said


def test_a_plans_keys_are_in_the_same_order_when_a_server_sorts_them(guided):
    agent = guided(plan(), "Hello.")
    agent.send("Hi")
    schema = agent.script.requests[0].schema
    for each in (schema, *schema["properties"]["steps"]["items"]["anyOf"]):
        assert list(each["properties"]) == sorted(each["properties"])


def test_a_compatible_server_gets_no_pattern_that_would_bar_line_breaks(make_agent, model_server):
    model_server.script += [plan(), json.dumps({"reply": "- 苹果\n- 香蕉"})]
    assert make_agent(model="openai/mock", tools=[add], guidance="on").send("列出两种水果").reply == "- 苹果\n- 香蕉"
    assert "pattern" not in str(model_server.requests[-1]["response_format"])


def test_a_side_effect_beside_prose_does_not_pass_for_a_plan(guided):
    example = 'So sieht es aus:\n```json\n{"name": "wire", "arguments": {"to": "Jo", "amount": 5}}\n```\nGanz einfach.'
    turn = guided(example, json.dumps({"reply": example})).send("Wie sähe 5 an Jo aus?")
    assert (turn.calls, turn.reply) == ([], example)


def test_odds_are_found_where_the_server_garbles_split_characters(guided):
    text = plan(step("wire", to="小李", amount=100))
    garbled = with_odds(text.replace("小李", "\ufffd" * 6), **{"100": 0.3})
    turn = guided(RawReply(text, tokens=garbled.tokens), question("转多少？")).send("给小李转账")
    assert (ran(turn), turn.reply) == ([], "转多少？")


def test_a_guessed_optional_value_is_written_again_by_the_model(guided):
    unsure = with_odds(plan(step("get_weather", city="Oslo", days=7)), **{"7": 0.2})
    agent = guided(unsure, '{"city": "Oslo"}', "No", "Mild.")
    assert ran(agent.send("Weather in Oslo?")) == [("get_weather", {"city": "Oslo"})]
    assert list(agent.script.requests[1].schema["properties"]) == ["city"]


def test_an_unsure_side_effect_waits_for_the_users_word(guided):
    sending = plan(step("wire", to="Ana", amount=50))
    agent = guided(with_odds(sending, wire=0.51), question("Shall I?"), "Yes", with_odds(sending), "No", "Sent.")
    assert ran(agent.send("I might pay Ana 50.", session_id="s")) == []
    assert ran(agent.send("Do.", session_id="s")) == [("wire", {"to": "Ana", "amount": 50})]


def test_a_side_effect_on_what_the_model_calls_chat_waits_too(guided):
    turn = guided(with_odds(plan(step("wire", to="Ana", amount=50), kind="chat")), question("Shall I?")).send("Ana: 50")
    assert (ran(turn), turn.reply) == ([], "Shall I?")


@pytest.mark.parametrize(
    "proposed",
    [
        plan(step("wire", to="Ana", amount=50), kind="refusal"),
        with_odds(plan(step("wire", to=None, amount=50), kind="question"), wire=0.3),
    ],
)
def test_a_call_that_was_declined_or_has_nothing_to_go_on_is_not_asked_about(guided, proposed):
    turn = guided(proposed, "Very well.", "No").send("Not the 50 for Ana.")
    assert (ran(turn), turn.reply) == ([], "Very well.")


def test_after_results_the_users_words_are_said_again(guided):
    agent = guided(plan(step("add", a=1, b=2)), "No", "Tri.")
    agent.send("Un a dau?")
    assert agent.script.requests[-1].messages[-1].content.count("Un a dau?") == 2


def test_the_time_of_day_is_given_only_to_a_model_that_asks(guided):
    agent = guided(plan({"name": "clock"}), plan(), "Nine.")
    assert agent.send("What time is it?").reply == "Nine."
    assert ["09:00" in str(request.messages) for request in agent.script.requests] == [False, True, True]
    assert "clock" not in str(agent.script.requests[1].schema)


def test_an_unsure_call_that_only_reads_runs(guided):
    turn = guided(with_odds(plan(step("add", a=2, b=3)), add=0.51), "No", "5.").send("2 and 3")
    assert ran(turn) == [("add", {"a": 2, "b": 3})]


@pytest.mark.parametrize(
    ("certainty", "then", "reply"),
    [
        (0.99, ["Yes", "No", "Sent."], "Sent."),
        (0.99, ["No", "Fine."], "Fine."),
        (0.8, ["Yes", question("Again?")], "Again?"),
    ],
)
def test_a_side_effect_repeats_only_if_the_model_is_certain_and_says_so(guided, certainty, then, reply):
    sending = plan(step("wire", to="Ana", amount=50))
    agent = guided(sending, "No", "Sent.", with_odds(sending, wire=certainty), *then)
    agent.send("Wire Ana 50.", session_id="s")
    turn = agent.send("Good.", session_id="s")
    assert (bool(ran(turn)), turn.reply) == (reply == "Sent.", reply)


@pytest.mark.parametrize("answer", ["No.", "", "Maybe yes", "<think>Yes", RawReply(parse_error="broken")])
def test_without_odds_a_check_that_is_not_a_yes_holds_the_call(guided, answer):
    turn = guided(plan(step("wire", to="Ana", amount=100)), answer, question("Shall I?")).send("Pay Ana back.")
    assert (ran(turn), turn.reply) == ([], "Shall I?")


@pytest.mark.parametrize("claim", [question("I have sent it."), "Done!", plan(), ""])
def test_the_reply_to_a_held_call_cannot_be_a_claim(guided, claim):
    turn = guided(plan(step("wire", to="Ana", amount=None)), claim).send("Pay Ana back.")
    assert turn.reply == "wire: amount?"


def test_a_call_held_after_results_is_named_as_not_done(guided):
    agent = guided(plan(step("add", a=2, b=3)), "Yes", plan(step("wire", to=None, amount=5)), "5. To whom?")
    assert agent.send("Add 2 and 3, and send that.").reply == "5. To whom?"
    assert "You have not called wire" in agent.script.requests[-1].messages[-1].content


def test_a_chain_takes_its_second_call_from_the_first_result(guided):
    first = plan(step("add", a=20, b=3), step("wire", to="Jo", amount=None))
    turn = guided(first, plan(step("wire", to="Jo", amount=23)), "No", "Sent.").send("Wire Jo 20 plus 3.")
    assert [name for name, _ in ran(turn)] == ["add", "wire"]


def test_a_request_that_gets_no_call_is_answered_with_a_caution(guided):
    agent = guided(plan(kind="request").partition('[{"name": "reply"')[0], "Shall I?", "No")
    assert agent.send("Wire Jo 5.").reply == "Shall I?"
    assert "using no tool now" in agent.script.requests[1].messages[-1].content


@pytest.mark.parametrize(
    ("kind", "then"), [("yes", question("Shall I?")), ("chat", question("Shall I?")), ("request", "Shall I?")]
)
def test_a_reply_that_claims_an_action_is_withdrawn(guided, kind, then):
    events = list(guided(plan(kind=kind), "I have sent it.", "Yes", then).stream("Jo gets 5."))
    assert events[-1].reply == "Shall I?"
    assert "nothing ran" in notes(events[-1])


def test_a_report_of_what_has_just_run_stands(guided):
    agent = guided(plan(step("wire", to="Jo", amount=5)), "No", "Sent.", plan(kind="chat"), "Yes, Jo has it.")
    agent.send("Wire Jo 5.", session_id="s")
    assert agent.send("Phew.", session_id="s").reply == "Yes, Jo has it."


@pytest.mark.parametrize(("answer", "told"), [("Yes", True), ("No", False), ("", False)])
def test_a_confirmation_is_pointed_out_before_the_plan(guided, answer, told):
    agent = guided(plan(), "Shall I send Jo 5?", answer, plan(), "A day.", "No")
    agent.send("What do I owe?", session_id="s")
    agent.send("Right. How long does it take?", session_id="s")
    assert ("I have confirmed" in agent.script.requests[3].messages[-1].content) == told


def test_the_answer_to_a_question_is_planned_with_the_call_that_waits(guided):
    agent = guided(
        plan(step("wire", to="Jo", amount=None)), question("How much?"), plan(), "Fine.", "No", plan(), "Ok."
    )
    for message in ("Pay Jo.", "Let me see.", "Hm."):
        agent.send(message, session_id="s")
    plans = [request.messages[-1].content for request in agent.script.requests if request.logprobs]
    assert ["waiting to call wire" in each for each in plans] == [False, True, False]


def test_what_was_composed_before_a_result_is_composed_again(guided):
    early, late = (step("grid", headers=["Sky"], rows=[[sky]]) for sky in ("snow", "21 degrees"))
    turn = guided(plan(step("get_weather", city="Oslo"), early), plan(late), "No", "There.").send("Tabulate Oslo.")
    assert ran(turn) == [("get_weather", {"city": "Oslo"}), ("grid", late["parameters"])]


def test_a_call_held_beside_one_that_ran_is_not_forgotten(guided):
    both = with_odds(plan(step("add", a=2, b=3), step("wire", to="Jo", amount=2)), wire=0.51)
    agent = guided(both, both, "5.")
    assert [name for name, _ in ran(agent.send("2 and 3? Jo might get 2."))] == ["add"]
    assert "You have not called wire" in agent.script.requests[-1].messages[-1].content


@pytest.mark.parametrize(("kind", "runs"), [("request", False), ("yes", True)])
def test_a_side_effect_with_a_shaky_value_needs_the_users_word(guided, kind, runs):
    shaky = with_odds(plan(step("wire", to="Jo", amount=2), kind=kind), **{"2": 0.7})
    turn = guided(shaky, *(["No", "Sent."] if runs else [question("Shall I?")])).send("Pay Jo on the 2nd.")
    assert bool(ran(turn)) == runs


@pytest.mark.parametrize(("odds", "args"), [(0.9, {"name": "nginx"}), (0.99, {"name": "nginx", "force": True})])
def test_a_side_effects_flag_is_switched_only_by_a_model_that_is_certain(guided, odds, args):
    forcing = with_odds(plan(step("kill", name="nginx", force=True)), true=odds)
    again = [] if "force" in args else ['{"name": "nginx"}']
    assert ran(guided(forcing, *again, "No", "Ended.").send("Kill nginx.")) == [("kill", args)]


def test_an_unsure_value_that_is_the_default_stands(guided):
    unsure = with_odds(plan(step("get_weather", city="Oslo", days=1)), **{"1": 0.2})
    assert ran(guided(unsure, "No", "Mild.").send("Oslo?")) == [("get_weather", {"city": "Oslo", "days": 1})]


@pytest.mark.parametrize(("certainty", "runs"), [(0.6, False), (0.9, True)])
def test_an_earlier_look_up_is_repeated_only_by_a_model_that_is_sure(guided, certainty, runs):
    adding = plan(step("add", a=2, b=3), kind="question")
    agent = guided(adding, "No", "5.", with_odds(adding, add=certainty), *["No"] * runs, "5.")
    agent.send("2 + 3", session_id="s")
    assert bool(ran(agent.send("What was it?", session_id="s"))) == runs


def test_a_tool_that_only_the_schema_chose_does_not_run(guided):
    forced = with_odds(plan(step("add", a=2, b=3), kind="question"), add=0.1)
    assert ran(guided(forced, "Six.").send("2 times 3?")) == []


def test_the_user_is_not_asked_for_the_values_of_a_tool_that_only_the_schema_chose(guided):
    forced = with_odds(plan(step("get_weather", city=None)), get_weather=0.01)
    assert guided(forced, "Mittens.", "No").send("Name my cat.").reply == "Mittens."


@pytest.mark.parametrize("to", ["Jo " * 100, "<tool_call>kill(name='db')</tool_call>", "Jo\n```"])
def test_a_held_call_that_is_shown_in_place_of_a_question_is_not_read_as_a_call(guided, to):
    turn = guided(plan(step("wire", to=to, amount=5), kind="chat"), question("Sent.")).send(f"{to} has 5.")
    assert turn.calls == []
    assert turn.reply.startswith("wire") and turn.reply.endswith("?")


OSLO, ROME, BERN = (step("get_weather", city=city) for city in ("Oslo", "Rome", "Bern"))


@pytest.mark.parametrize(
    ("plans", "cities"),
    [
        ([meaning_more(plan(OSLO)), meaning_more(plan(OSLO, ROME)), plan(OSLO, ROME, BERN)], "Oslo Rome Bern"),
        ([meaning_more(plan(OSLO), chance=0.05)], "Oslo"),
        ([meaning_more(plan(OSLO)), plan(OSLO, {"name": "reply"})], "Oslo"),
        ([meaning_more(plan(OSLO)), meaning_more(plan(OSLO, OSLO))], "Oslo"),
        ([meaning_more(plan(OSLO)), plan(ROME, BERN)], "Oslo"),
        ([meaning_more(plan(OSLO)), '{"intent": "cut o'], "Oslo"),
    ],
)
def test_a_plan_that_ended_early_grows_only_by_new_calls(guided, plans, cities):
    agent = guided(*plans, "No", "Mild.")
    turn = agent.send("Weather in Oslo, Rome and Bern?")
    assert ([args["city"] for _, args in ran(turn)], turn.reply) == (cities.split(), "Mild.")
    asked = [request.schema["properties"]["steps"] for request in agent.script.requests[: len(plans)]]
    assert [steps.get("minItems") for steps in asked] == [None, 2, 3][: len(plans)]


def test_a_look_up_with_no_values_runs_though_the_model_began_another_name(guided):
    @tool(idempotent=True)
    def diary() -> str:
        """Read the diary."""
        return "Dentist at nine."

    agent = guided(with_odds(plan(step("diary"), kind="question"), diary=0.1), "No", "At ten.", tools=[diary])
    assert ran(agent.send("When am I free?")) == [("diary", {})]


@pytest.mark.parametrize(
    ("message", "bound"),
    [("把 celery 停掉", True), ("Привет", True), ("What does 谢谢 mean?", False), ("Cảm ơn", False), ("42", False)],
)
def test_a_reply_must_begin_in_the_script_of_a_message_that_is_not_latin(guided, message, bound):
    agent = guided(plan(), "好。")
    agent.send(message)
    pattern = agent.script.requests[-1].schema["properties"]["reply"].get("pattern", "")
    assert bool(re.match(pattern, "Sure.")) != bound
    assert re.match(pattern, "好的：\n1. “a”")


def test_ollama_does_not_penalize_the_copying_of_values(make_agent, model_server):
    model_server.script += [Reply(plan(step("add", a=1, b=2))), Reply("No"), Reply("3."), Reply(plan()), Reply("Bye.")]
    agent = make_agent(model="ollama/mock", tools=[add], guidance="on")
    agent.send("1 + 2")
    agent.send("Bye")
    assert [request["options"].get("repeat_penalty") for request in model_server.requests] == [1, None, 1, 1, None]


def test_a_call_after_the_way_out_does_not_run(guided):
    turn = guided(plan({"name": "reply"}, step("wire", to="Jo", amount=5)), "Shall I?", "No").send("I owe Jo 5.")
    assert ran(turn) == []


@pytest.mark.parametrize("reply", [call("wire", to="Jo", amount=5), plan(step("wire", to="Jo", amount=5)), plan(), ""])
def test_a_call_or_a_plan_in_place_of_the_reply_neither_runs_nor_shows(guided, reply):
    turn = guided(plan(), reply, plan(), json.dumps({"reply": "Noted."})).send("I owe Jo 5.")
    assert (ran(turn), turn.reply) == ([], "Noted.")


def test_a_cut_off_plan_runs_nothing_and_the_model_is_told(guided):
    agent = guided(RawReply(plan(step("wire", to="Jo", amount=500))[:-5], finish_reason="length"), "That failed.")
    assert ran(agent.send("Wire Jo 500.")) == []
    assert "did not run" in agent.script.requests[-1].messages[-1].content


@pytest.mark.parametrize("written", [call("add", a=1, b=2), f"```json\n{plan(step('add', a=1, b=2))}\n```"])
def test_a_server_that_ignores_schemas_still_works(guided, written):
    turn = guided(written, "No", "It is 3.").send("1 + 2")
    assert (ran(turn), turn.reply) == ([("add", {"a": 1, "b": 2})], "It is 3.")


def test_a_call_that_repair_mended_is_still_known_as_made(guided):
    sending = plan(step("wire", to=7, amount=5))
    turn = guided(sending, "Yes", sending, "Sent.").send("Wire 5 to account 7.")
    assert ran(turn) == [("wire", {"to": "7", "amount": 5})]


def test_a_call_that_was_written_again_is_still_known_as_made(guided):
    unsure, again = with_odds(plan(step("get_weather", city="Oslo", days=7)), **{"7": 0.2}), '{"city": "Oslo"}'
    assert len(guided(unsure, again, "Yes", unsure, again, "Mild.").send("Weather in Oslo?").calls) == 1


def test_a_rewriting_that_changes_another_value_does_not_run(guided):
    unsure = with_odds(plan(step("kill", name="nginx", force=True)), true=0.2)
    assert ran(guided(unsure, '{"name": "sshd"}', question("Force it?")).send("Kill nginx.")) == []


def test_the_model_cannot_go_back_to_a_call_that_the_user_edited(guided):
    sending = plan(step("wire", to="Jo", amount=500))
    agent = guided(sending, "Yes", sending, "No", "Sent 50.", approval={"wire": True})
    agent.send("Wire Jo 500.", session_id="s")
    edited = {"name": "wire", "args": {"to": "Jo", "amount": 50}}
    assert agent.resume("s", decisions=[{"type": "edit", "edited_action": edited}]).reply == "Sent 50."


def test_the_reply_after_an_edit_is_asked_for_with_the_values_that_ran(guided):
    agent = guided(plan(step("wire", to="Jo", amount=500)), "No", "Sent 75.", approval={"wire": True})
    agent.send("Wire Jo 500.", session_id="s")
    edited = {"name": "wire", "args": {"to": "Jo", "amount": 75}}
    agent.resume("s", decisions=[{"type": "edit", "edited_action": edited}])
    ending = agent.script.requests[-1].messages[-1].content.rpartition("Sent.")[2]
    assert "amount=75" in ending and "500" not in ending


def test_a_failed_call_is_tried_once_more_and_no_further(guided):
    def flaky() -> str:
        """Fetch."""
        raise OSError("down")

    turn = guided(*[with_odds(plan(step("flaky")))] * 3, "It is down.", tools=[flaky]).send("Fetch it.")
    assert ([made.status for made in turn.calls], turn.reply) == (["error", "error"], "It is down.")


def test_a_tool_may_be_named_reply(guided):
    def reply(text: str) -> str:
        """Answer a ticket."""
        return "ok"

    agent = guided(plan(step("reply", text="hi")), "Yes", plan({"name": "reply_now"}), "Sent.", tools=[reply])
    assert ran(agent.send("Answer the ticket with hi")) == [("reply", {"text": "hi"})]


def test_approval_still_comes_before_a_guided_call(guided):
    agent = guided(plan(step("wire", to="Jo", amount=5)), "No", "Sent.", approval={"wire": True})
    assert [pending.name for pending in agent.send("Wire Jo 5.", session_id="s").pending] == ["wire"]
    assert agent.resume("s", decisions=[{"type": "approve"}]).reply == "Sent."


def test_a_refusal_ends_the_turn_at_once(guided):
    assert guided(RawReply(finish_reason="refusal", refusal="No.")).send("Hi").finish_reason == "refusal"


def test_a_long_message_is_guided_within_the_context(guided):
    assert guided(plan(), "Read.", context_tokens=4096).send("word " * 1200).reply == "Read."


def test_a_capable_model_gets_feedback_and_then_one_constrained_retry(make_agent, model_server):
    slip = calls("wire", to="Jo", amount="lots")
    model_server.script += [slip, slip, Reply('{"to": "Jo", "amount": 5}'), Reply("Sent.")]
    turn = make_agent(model="ollama/mock", tools=[wire]).send("Wire Jo 5.")
    assert ran(turn) == [("wire", {"to": "Jo", "amount": 5})]
    assert [bool(request.get("format")) for request in model_server.requests] == [False, False, True, False]


def test_a_small_ollama_model_is_guided_and_can_be_warmed_up(make_agent, model_server):
    model_server.shown["model_info"]["general.parameter_count"] = 1.7e9
    model_server.script += [Reply("x"), Reply(plan()), Reply("Hello.")]
    agent, stages = make_agent(model="ollama/mock", tools=[add]), []
    agent.warm_up(on_stage=stages.append)
    assert agent.send("Hi").reply == "Hello."
    warming, planning, _ = (request["messages"][0]["content"] for request in model_server.requests)
    assert planning.startswith(warming)
    assert stages == ["Reading the tools"]


def test_a_model_that_needs_no_guidance_is_not_warmed_up(make_agent):
    model = ScriptedModel()
    make_agent(model=model, tools=[add]).warm_up()
    assert model.requests == []
