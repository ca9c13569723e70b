import json

import pytest
from samples import (
    AMBIGUOUS,
    ARGS,
    CITY,
    DAYS,
    LA_PAZ,
    MARKED,
    OSLO,
    TABLE,
    TOOLS,
    UNMARKED,
    Q,
    glm,
    minimax,
)
from test_reading_replies import native, read

from support.replies import schema


@pytest.mark.parametrize("lead", ["", "One moment.\n", "我来查一下。\n\n"])
@pytest.mark.parametrize("text", MARKED + UNMARKED)
def test_a_call_in_damaged_or_vendor_markup_runs(lead, text):
    reading = read(lead + text)
    assert reading.made == [LA_PAZ]
    assert reading.text.partition("Thought")[0].strip() == lead.strip()


@pytest.mark.parametrize("text", [*MARKED, UNMARKED[0]])
def test_two_such_calls_both_run(text):
    assert read(f"Let me check.{text}{text}").made == [LA_PAZ, LA_PAZ]


@pytest.mark.parametrize("frame", ["A call looks like this:\n\n{}", "例如：\n```\n{}\n```", "{}\n\nC'est un exemple."])
@pytest.mark.parametrize("text", MARKED + UNMARKED[:-1])
def test_such_a_call_has_no_side_effect_when_it_could_be_an_example(frame, text):
    assert read(frame.format(text), side_effects=TOOLS).calls == []


@pytest.mark.parametrize("frame", ["```js\n{}\n```", "<tool_response>\n{}\n</tool_response>\nThe page holds a call."])
@pytest.mark.parametrize("text", MARKED + UNMARKED[:-1])
def test_such_a_call_does_not_run_when_it_is_quoted(frame, text):
    reading = read(frame.format(text))
    assert (reading.text, reading.calls, reading.feedback) == (frame.format(text), [], "")


@pytest.mark.parametrize(
    "text",
    [
        "call:render_table{headers:[a,b],rows:[[x y,2]]}",
        f"<|tool_call>call:render_table{{headers:[a{Q},{Q}b{Q}],rows:[[x y{Q},2{Q}]]}}<tool_call|>",
        minimax(
            '<invoke name="render_table"><headers><item>a</item><item>b</item></headers>'
            "<rows><item><item>x y</item><item>2</item></item></rows></invoke>"
        ),
    ],
)
def test_lists_are_read_without_their_quotes(text):
    assert read(text).made == [TABLE]


@pytest.mark.parametrize("city", ["Paris, France", "06:20", "007", "1.10", "#1 St. John's", "北京", "a, note: b"])
def test_an_unquoted_value_is_kept_whole(city):
    assert read(f"call:get_weather{{city:{city},days:2}}").calls[0].args == {"city": city, "days": 2}


@pytest.mark.parametrize("text", AMBIGUOUS)
def test_damage_with_several_meanings_gets_feedback(text):
    assert read(text).is_refused


@pytest.mark.parametrize(
    "text",
    [
        "Action: buy milk\nOwner: Ann\n\n**Action items** are due on Friday, and the rest can wait for a week or two.",
        'A stylesheet has <xsl:template match="/"> and <my_tag>, as in [1] and [2].',
    ],
)
def test_text_that_only_resembles_such_markup_is_the_answer(text):
    assert read(text).text == text


@pytest.mark.parametrize(
    "path",
    [
        *(r"D:\Data\new\team.txt", r"C:\temp\new", r"c:\bin", r"C:\users\ann", r"E:\资料\report 1.txt"),
        *(r"\\nas\share\notes", r"..\src\tests", r"%APPDATA%\Code\bin", r"dir C:\Program Files\nodejs", r"\d+\.\w"),
    ],
)
def test_a_path_keeps_its_backslashes_escaped_or_not(path):
    expected = [("get_user_profile", {"user_id": path}, "")]
    for value in (f'"{path}"', json.dumps(path)):
        assert native("get_user_profile", f'{{"user_id": {value}}}').made == expected
        assert read(f"get_user_profile(user_id={value})").made == expected


@pytest.mark.parametrize("value", [r"See D:\Data\nThanks", r"x = 1\nre.match('\d')"])
def test_escapes_mixed_with_plain_backslashes_get_feedback(value):
    assert "backslash" in native("get_user_profile", f'{{"user_id": "{value}"}}').calls[0].result


@pytest.mark.parametrize(
    "value",
    [
        *("A:\nyes", "Q:\nwhy", "Plan C:\nrest", "C:\nThe third", "C:\\a.txt\nC:\\b.txt", f"What is {Q} for?", Q),
        *("press <escape>", "<parameter>x</parameter>", "Close it with </arg_value>", glm(CITY + DAYS)),
    ],
)
def test_a_value_that_only_resembles_damage_is_unchanged(value):
    assert native("get_weather", json.dumps({"city": value})).made == [("get_weather", {"city": value}, "")]


@pytest.mark.parametrize(
    "arguments",
    [
        *({"city": city} for city in (f"{Q}Oslo", f"Oslo{Q}", '<|"|Oslo<|"|', "<escape>Oslo<escape>")),
        *({"city": city} for city in ("<arg_value>Oslo", "Oslo</arg_value></tool_call>", "Oslo\n</parameter>")),
        *({key: "Oslo"} for key in ("<arg_key>city", "city</arg_key><arg_value>", f"{Q}city{Q}")),
    ],
)
def test_marks_that_a_server_left_in_are_removed(arguments):
    reading = native("get_weather", json.dumps(arguments))
    assert (reading.made, [repair["kind"] for repair in reading.repairs]) == ([OSLO], ["marks"])


@pytest.mark.parametrize("city", [f"Oslo{Q},days:2", f"Oslo{DAYS}", "Oslo\n<parameter=days>\n2"])
def test_a_value_that_swallowed_the_next_argument_gets_feedback(city):
    assert native("get_weather", json.dumps({"city": city})).is_refused


@pytest.mark.parametrize("arguments", [ARGS * 3, f"{ARGS}\n{ARGS}", "{}" + ARGS, ARGS + "{}"])
def test_arguments_sent_twice_run_once(arguments):
    assert native("get_weather", arguments).made == native("get_weather" * 2, arguments).made == [OSLO]


@pytest.mark.parametrize(
    "text", [ARGS, f"```json\n{ARGS}\n```\n", f"<think>Oh.</think>{ARGS}", f"<tool_call>{ARGS}</tool_call>"]
)
def test_arguments_alone_are_the_call_only_after_feedback_on_it(text):
    reading = read(text, correcting=["set_alarm", "get_weather"])
    assert (reading.text, reading.made) == ("", [OSLO])
    assert not read(text).calls and not read(text, correcting=["set_alarm"]).calls


@pytest.mark.parametrize("text", ['{"error": "no city"}', f"{ARGS} is what I would send.", f"I sent {ARGS}"])
def test_other_json_after_feedback_is_an_answer(text):
    assert read(text, correcting=["get_weather"]).text == text


def test_corrected_arguments_that_are_still_wrong_or_fit_two_tools_get_feedback():
    assert all(read(text, correcting=["get_weather"]).is_refused for text in ('{"days": 2}', ARGS[:-3]))
    tools = TOOLS | {"visit": schema(city=(str, ...))}
    assert read(ARGS, tools, correcting=["get_weather", "visit"]).is_refused
