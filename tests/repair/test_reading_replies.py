import json
import re

import pytest
from samples import (
    ARGS,
    BESIDE_PROSE,
    CALL,
    DRAFT,
    LABELLED,
    MADE,
    MADE_AFTER_UNOPENED_REASONING,
    OSLO,
    PYTHON,
    REFUSED,
    SHOWN,
    TAGGED,
    TOOLS,
    XML,
)

from support import replies
from support.replies import schema
from turnkeeper import tool
from turnkeeper.testing import RawCall, RawReply


def read(reply, tools=TOOLS, **options):
    return replies.read(reply, tools, **options)


def native(name, arguments, tools=TOOLS, **fields):
    return read(RawReply(calls=(RawCall(name, arguments, "c1"),), **fields), tools)


def with_defaults(call):
    properties = TOOLS[call.name]["properties"]
    return {key: node["default"] for key, node in properties.items() if "default" in node} | call.args


@pytest.mark.parametrize("case", LABELLED, ids=lambda case: case["id"])
def test_a_broken_reply_has_its_labelled_outcome(case):
    calls = tuple(RawCall(c["name"], c["arguments"], c.get("id", "")) for c in case["tool_calls"])
    reading = read(RawReply(case["content"], calls, case.get("finish_reason", "stop")), side_effects=["set_alarm"])
    if "run" in case["expect"]:
        assert {call.status for call in reading.calls} == {"ok"}
        assert [{"name": c.name, "args": with_defaults(c)} for c in reading.calls] == case["expect"]["run"]
    elif "feedback" in case["expect"]:
        assert reading.is_refused
    else:
        assert (reading.calls, reading.feedback) == ([], "")
        assert reading.text == case["content"].rpartition("</think>")[2].strip()


@pytest.mark.parametrize("text", MADE + MADE_AFTER_UNOPENED_REASONING)
def test_a_call_written_as_text_is_read(text):
    assert read(text).made == [OSLO]


@pytest.mark.parametrize("text", MADE)
def test_a_call_never_runs_from_a_cut_off_reply(text):
    assert read(RawReply(text, finish_reason="length"), TOOLS).is_refused


@pytest.mark.parametrize("text", [TAGGED, CALL, XML, PYTHON, f"[{PYTHON}]", f"```json\n{CALL}\n```"])
def test_a_call_is_no_answer_when_no_tool_is_offered(text):
    assert read(text, {}).is_refused


@pytest.mark.parametrize("text", SHOWN)
def test_a_call_that_is_only_shown_is_the_answer(text):
    reading = read(text)
    assert (reading.text, reading.calls, reading.feedback) == (text, [], "")


def weather(side_effects):
    def get_weather(city: str) -> str:
        """Get the forecast."""
        return "Sun."

    return tool(get_weather, idempotent=not side_effects)


@pytest.mark.parametrize("text", BESIDE_PROSE)
def test_a_side_effect_that_could_be_an_example_runs_only_once_it_is_sent_alone(make_agent, text):
    agent = make_agent(text, CALL, "Done.", tools=[weather(side_effects=True)])
    turn = agent.send("Hello")
    assert ([made.status for made in turn.calls], turn.reply) == (["ok"], "Done.")
    assert "send it alone" in agent.script.requests[1].messages[-1].content


@pytest.mark.parametrize("side_effects", [True, False])
def test_an_example_that_is_marked_as_one_is_the_answer(make_agent, side_effects):
    unmarked, marked = (f"So geht es:\n```{language}\n{CALL}\n```" for language in ("json", "example"))
    turn = make_agent(*[unmarked] * (1 if side_effects else 2), marked, tools=[weather(side_effects)]).send("Wie?")
    assert (len(turn.calls), turn.reply) == (0 if side_effects else 1, marked)


@pytest.mark.parametrize(
    "text",
    [CALL, f"```json\n{CALL}\n```", f"Einen Moment.\n{TAGGED}", f"好的。{TAGGED}", f"Thought: Go.\nAction: {PYTHON}"],
)
def test_a_side_effect_runs_at_once_if_it_stands_alone_or_is_tagged_and_ends_the_reply(make_agent, text):
    assert make_agent(text, "Done.", tools=[weather(side_effects=True)]).send("Go").calls[0].status == "ok"


@pytest.mark.parametrize(
    ("text", "is_answer"),
    [
        (f"So:\n```json\n{CALL}\n```\nGanz einfach.", True),
        (f"{CALL}\n\nIt is sunny.", False),
        (f"Once more.\n{TAGGED}\nThen I will know.", False),
        (f"Once more.\n{CALL}", False),
    ],
)
def test_at_the_round_limit_only_a_call_in_the_middle_of_an_answer_is_shown(make_agent, text, is_answer):
    turn = make_agent(CALL, text, "Sun.", tools=[weather(side_effects=False)], max_rounds=1).send("Go")
    assert (len(turn.calls), turn.reply) == (1, text if is_answer else "Sun.")


@pytest.mark.parametrize("text", REFUSED)
def test_a_slip_gets_feedback(text):
    assert read(text).is_refused


@pytest.mark.parametrize(
    "text",
    [
        f"<think>{DRAFT}</think>\nHello.",
        f"I might send {DRAFT} but no.</think>Hello.",
        "<thinking>Hm.</thinking>Hello.<|im_end|>",
        "<think>Hm.</think>Hello.</think>",
        "直接回答</think>Hello.",
        "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>Hello.",
        "<tool_call>[]</tool_call>\nHello.",
    ],
)
def test_an_answer_loses_its_reasoning_and_tokens(text):
    reading = read(text)
    assert (reading.text, reading.calls, reading.feedback) == ("Hello.", [], "")


@pytest.mark.parametrize(
    "text",
    [
        f"{CALL}\n{CALL}",
        f"<|python_tag|>{CALL}; {CALL}",
        f"<tool_call>[{CALL}, {CALL}]</tool_call>",
        f"[{PYTHON}, {PYTHON}]",
        f"{XML}\n{XML}",
        f"{TAGGED}\nAnd again:\n{TAGGED}",
        f"```json\n{CALL}\n```\n```json\n{CALL}\n```",
        f"```tool_code\n{PYTHON}\n{PYTHON}\n```",
    ],
)
def test_several_calls_are_all_read(text):
    assert read(text).made == [OSLO, OSLO]


@pytest.mark.parametrize("value", [DRAFT, "a </think> b", "```json\n{}\n```", XML, "<think>", "  a & <b> "])
def test_markup_inside_an_argument_stays_in_it(value):
    as_json = json.dumps({"name": "get_weather", "arguments": {"city": value}})
    for text in (
        as_json,
        f"<tool_call>{as_json}</tool_call>",
        f"get_weather(city={value!r})",
        XML.replace("Oslo", value),
    ):
        assert read(text).made == [("get_weather", {"city": value}, "")]


@pytest.mark.parametrize(
    "name",
    [
        *("getWeather", "GET WEATHER", " get_weather\n", "get_weather()", "tools/get_weather"),
        *("functions.get_weather:0", "mcp__sky__get_weather", "functions_get_weather"),
        *("get_weather<|channel|>commentary", "assistant<|channel|>commentary to=functions.get_weather"),
        *("get_weather<|constrain|>json", "[TOOL_CALLS]get_weather", "get_weathercommentary"),
    ],
)
def test_a_decorated_name_is_mended(name):
    reading = native(name, ARGS)
    assert reading.made == [OSLO]
    assert reading.repairs == [{"kind": "name", "before": name, "after": "get_weather"}]


@pytest.mark.parametrize("name", ["get_wether", "weather", "get_weather_v2", "set_weather", "天气", "x" * 999])
def test_a_similar_name_is_refused_under_a_safe_name(name):
    (call,) = native(name, ARGS).calls
    assert "get_weather" in call.result
    assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", call.name)


def test_a_name_that_fits_two_tools_is_refused():
    assert native("GetWeather", ARGS, TOOLS | {"get-weather": schema(city=(str, ...))}).is_refused


@pytest.mark.parametrize(
    "arguments",
    [
        *(json.dumps(ARGS), json.dumps(json.dumps(ARGS)), f"[{ARGS}]", f"```json\n{ARGS}\n```", CALL),
        *(f'{{"{key}": {ARGS}}}' for key in ("arguments", "parameters", "input", "properties", "get_weather")),
        *(f'{{"arguments": {json.dumps(ARGS)}}}', f'{{"type": "function", "function": {CALL}}}'),
        *('{"City": "Oslo",}', '{"city": "Oslo", "days": "null"}', f"{ARGS}<|call|>", "{“city”：“Oslo”}"),
        *('{"city": {"type": "string", "value": "Oslo"}}', '{"city": "Oslo" // here\n}'),
    ],
)
def test_arguments_with_one_meaning_are_mended(arguments):
    reading = native("get_weather", arguments)
    assert reading.made == [OSLO]
    assert reading.repairs


@pytest.mark.parametrize(
    "arguments",
    [
        *("", ARGS[:-1], '"Oslo"', ARGS + '{"city": "Rome"}', '{"city": "Oslo", "city": "Rome"}'),
        *(f'{{"city": "Oslo", "days": {v}}}' for v in ("2.5", '"two"', "true", "NaN", "1e999", "9" * 5000)),
        *('{"city": null}', '{"city": "\\ud800"}', '{"city": "Oslo", "unit": "C"}', '{"city": ' + "[" * 5000),
        f'{{"name": "set_alarm", "arguments": {ARGS}}}',
    ],
    ids=lambda arguments: arguments[:40],
)
def test_arguments_that_need_a_guess_are_refused_with_the_right_shape(arguments):
    (call,) = native("get_weather", arguments).calls
    assert 'form {"city": <string>, "days": <integer> (optional)}' in call.result
    assert json.dumps(call.args, allow_nan=False, ensure_ascii=False).encode()


def test_a_number_keeps_its_digits_as_a_string():
    assert native("get_user_profile", '{"user_id": 1.10}').calls[0].args == {"user_id": "1.10"}


def test_only_unusable_ids_are_replaced(make_agent):
    calls = [RawCall("get_weather", ARGS, call_id) for call_id in ("a", "a", "old", "b c", "z")]
    agent = make_agent(calls[2], "Sun.", calls, "Sun.", tools=[weather(side_effects=False)])
    agent.send("Once", session_id="s")
    ids = [call.id for call in agent.send("Again", session_id="s").calls]
    assert (ids[0], ids[4], len({*ids, "old", "b c"})) == ("a", "z", 7)


def test_too_many_calls_are_refused_together():
    assert len(read(TAGGED * 32).calls) == 32
    assert "at most 32" in read(TAGGED * 33).feedback


def test_a_parse_error_gets_feedback_that_does_not_quote_it():
    feedback = read(RawReply(parse_error="error parsing tool call: raw='{oops'")).feedback
    assert "get_weather" in feedback
    assert "oops" not in feedback


def test_an_echo_beside_the_servers_call_leaves_only_the_lead_in():
    reading = native("get_weather", ARGS, text=f"On it.\n```json\n{CALL}\n```\nThe days field is optional.")
    assert (reading.text, reading.made) == ("On it.", [OSLO])


def test_a_cut_off_answer_is_still_an_answer():
    assert read(RawReply("It is sun", finish_reason="length"), TOOLS).feedback == ""
