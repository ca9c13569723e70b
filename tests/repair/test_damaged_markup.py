import json

import pytest
import test_reading_replies as replies
from test_reading_replies import ARGS, OSLO, TOOLS, is_refused, native, outcome, streamed, tool

from turnkeeper.exchange import RawReply

Q, M = '<|"|>', "]<]minimax[>["
LA_PAZ = ("get_weather", {"city": "La Paz", "days": 2}, "")
JSON = json.dumps(LA_PAZ[1])
TABLE = ("render_table", {"headers": ["a", "b"], "rows": [["x y", "2"]]}, "")
REACT = 'Action: get_weather\nAction Input: {"city": "La Paz", "days": 2}'
INVENTED = "\nObservation: sun, for example\nThought: Done.\nFinal Answer: It is sunny.\n\nYou should take a hat."


def invoke(prefix):
    parameters = (f'<{prefix}parameter name="{k}">{v}</{prefix}parameter>\n' for k, v in LA_PAZ[1].items())
    return f'<{prefix}invoke name="get_weather">\n{"".join(parameters)}</{prefix}invoke>'


def minimax(body):
    return body.replace("<", f"{M}<")


def glm(body):
    return f"<tool_call>get_weather{body}</tool_call>"


CITY, DAYS = "<arg_key>city</arg_key><arg_value>La Paz</arg_value>", "<arg_key>days</arg_key><arg_value>2</arg_value>"
ELEMENTS = '<tool_call>\n<invoke name="get_weather"><city>La Paz</city><days>2</days></invoke>\n</tool_call>'
MARKED = [
    *(f"<{p}tool_calls>\n{invoke(p)}\n</{p}tool_calls>" for p in ("｜｜DSML｜｜", "||DSML||", " | DSML | ", "acme:")),
    *(invoke(prefix) for prefix in ("｜｜DSML｜｜", "steptml:", "ns1:")),
    f"<｜tool_call_begin｜>function<｜tool_sep｜>{invoke('steptml:')}<｜tool_call_end｜>",
    f'<longcat_tool_call>\n{{"name": "get_weather", "arguments": {JSON}}}\n</longcat_tool_call>',
    glm(f"\n{CITY}\n{DAYS}\n").replace("<", "<longcat_").replace("<longcat_/", "</longcat_"),
    *(
        glm(f"\n{CITY}\n{DAYS}\n".replace(tag, ""))
        for tag in ("</arg_value>", "<arg_value>", "</arg_key>", "<arg_key>")
    ),
    glm(CITY + DAYS.removesuffix("</arg_value>")),
    glm(f"{CITY}</arg_value>{DAYS}"),
    "<tool_call><function=get_weather><parameter=city>La Paz<parameter=days>2</function></tool_call>",
    ELEMENTS,
    minimax(ELEMENTS),
    *(f"<|tool_call>call:get_weather{{{a}}}<tool_call|>" for a in (f"city:La Paz{Q},days:2", f"days:2,city:La Paz{Q}")),
]
UNMARKED = [
    *(f"call:get_weather{{{args}}}" for args in ("city:La Paz,days:2", "days: 2, city: La Paz", "city:La Paz, days:2")),
    REACT + INVENTED,
    f"Thought: I would need the forecast, for example.\n{REACT}{INVENTED}",
    f'Thought: First this.\n{REACT}\nObservation: rain\nAction: set_alarm\nAction Input: {{"time": "06:00"}}',
    f"Thought: Go.\n{REACT}{INVENTED}".replace("Action:", "**Action:**").replace("Action Input:", "**Action Input:**"),
    f'Thought: Go.\nAction: get_weather(city="La Paz", days=2){INVENTED}',
    f'Thought: Go.\nAction:\n```json\n{{"action": "get_weather", "action_input": {JSON}}}\n```{INVENTED}',
]


def read(text, **options):
    return replies.read(RawReply(text), TOOLS, **options)


@pytest.mark.parametrize("lead", ["", "One moment.\n", "我来查一下。\n\n"])
@pytest.mark.parametrize("text", MARKED + UNMARKED)
def test_a_call_in_damaged_or_vendor_markup_runs_and_is_not_streamed(lead, text):
    reading = read(lead + text)
    assert outcome(reading) == [LA_PAZ]
    assert reading.text.partition("Thought")[0].strip() == lead.strip()
    assert all(reading.text.startswith(streamed(lead + text, size)) for size in (1, 5, 1000))


@pytest.mark.parametrize("text", [*MARKED, UNMARKED[0]])
def test_two_such_calls_both_run(text):
    assert outcome(read(f"Let me check.{text}{text}")) == [LA_PAZ, LA_PAZ]


@pytest.mark.parametrize("frame", ["A call looks like this:\n\n{}", "例如：\n```\n{}\n```", "{}\n\nC'est un exemple."])
@pytest.mark.parametrize("text", MARKED + UNMARKED[:-1])
def test_such_a_call_has_no_side_effect_when_it_could_be_an_example(frame, text):
    assert replies.read_reply(RawReply(frame.format(text)), TOOLS, harmless=lambda call: False).calls == ()


@pytest.mark.parametrize("frame", ["```js\n{}\n```", "<tool_response>\n{}\n</tool_response>\nThe page holds a call."])
@pytest.mark.parametrize("text", MARKED + UNMARKED[:-1])
def test_such_a_call_does_not_run_when_it_is_quoted(frame, text):
    reading = read(frame.format(text))
    assert (reading.text, reading.calls, reading.feedback) == (frame.format(text), (), "")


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
    assert outcome(read(text)) == [TABLE]


@pytest.mark.parametrize("city", ["Paris, France", "06:20", "007", "1.10", "#1 St. John's", "北京", "a, note: b"])
def test_an_unquoted_value_is_kept_whole(city):
    assert read(f"call:get_weather{{city:{city},days:2}}").calls[0].args == {"city": city, "days": 2}


@pytest.mark.parametrize(
    "text",
    [
        *(f"call:get_weather{{{args}" for args in ("city:La P", "city:a{b}c}", "city:a}b}", "city:Oslo,unit:C}")),
        "call:render_table{headers:[Paris, France],rows:[]}",
        f"<|tool_call>call:get_weather{{city:{Q}La Paz,days:2}}<tool_call|>",
        glm(CITY)[:-26],
        glm(CITY.replace("</arg_value>", "</ue>") + DAYS),
        minimax(ELEMENTS.replace("</city>", "")),
        f"Thought: Go.\nAction: get_weather\nAction Input: La Paz{INVENTED}",
        f"Thought: Go.\nAction: get_weather[La Paz]{INVENTED}",
        f"Thought: Go.\n{REACT.replace('get_weather', 'forecast')}{INVENTED}",
    ],
)
def test_damage_with_several_meanings_gets_feedback(text):
    assert is_refused(read(text))
    assert read(text).text.startswith(streamed(text, 1))


@pytest.mark.parametrize(
    "text",
    [
        "Action: buy milk\nOwner: Ann\n\n**Action items** are due on Friday, and the rest can wait for a week or two.",
        'A stylesheet has <xsl:template match="/"> and <my_tag>, as in [1] and [2].',
    ],
)
def test_text_that_only_resembles_such_markup_flows(text):
    assert streamed(text, 4) == read(text).text == text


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
        assert outcome(native("get_user_profile", f'{{"user_id": {value}}}')) == expected
        assert outcome(read(f"get_user_profile(user_id={value})")) == expected


@pytest.mark.parametrize("value", [r"See D:\Data\nThanks", r"x = 1\nre.match('\d')"])
def test_escapes_mixed_with_plain_backslashes_get_feedback(value):
    assert "backslash" in native("get_user_profile", f'{{"user_id": "{value}"}}').calls[0].fault


@pytest.mark.parametrize(
    "value",
    [
        *("A:\nyes", "Q:\nwhy", "Plan C:\nrest", "C:\nThe third", "C:\\a.txt\nC:\\b.txt", f"What is {Q} for?", Q),
        *("press <escape>", "<parameter>x</parameter>", "Close it with </arg_value>", glm(CITY + DAYS)),
    ],
)
def test_a_value_that_only_resembles_damage_is_unchanged(value):
    assert outcome(native("get_weather", json.dumps({"city": value}))) == [("get_weather", {"city": value}, "")]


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
    assert (outcome(reading), [repair.kind for repair in reading.repairs]) == ([OSLO], ["marks"])


@pytest.mark.parametrize("city", [f"Oslo{Q},days:2", f"Oslo{DAYS}", "Oslo\n<parameter=days>\n2"])
def test_a_value_that_swallowed_the_next_argument_gets_feedback(city):
    assert is_refused(native("get_weather", json.dumps({"city": city})))


@pytest.mark.parametrize("arguments", [ARGS * 3, f"{ARGS}\n{ARGS}", "{}" + ARGS, ARGS + "{}"])
def test_arguments_sent_twice_run_once(arguments):
    assert outcome(native("get_weather", arguments)) == outcome(native("get_weather" * 2, arguments)) == [OSLO]


@pytest.mark.parametrize(
    "text", [ARGS, f"```json\n{ARGS}\n```\n", f"<think>Oh.</think>{ARGS}", f"<tool_call>{ARGS}</tool_call>"]
)
def test_arguments_alone_are_the_call_only_after_feedback_on_it(text):
    reading = read(text, correcting=["set_alarm", "get_weather"])
    assert (reading.text, outcome(reading), streamed(text, 1)) == ("", [OSLO], "")
    assert not read(text).calls and not read(text, correcting=["set_alarm"]).calls


@pytest.mark.parametrize("text", ['{"error": "no city"}', f"{ARGS} is what I would send.", f"I sent {ARGS}"])
def test_other_json_after_feedback_is_an_answer(text):
    assert read(text, correcting=["get_weather"]).text == text


def test_corrected_arguments_that_are_still_wrong_or_fit_two_tools_get_feedback():
    assert all(is_refused(read(text, correcting=["get_weather"])) for text in ('{"days": 2}', ARGS[:-3]))
    tools = (*TOOLS, tool("visit", city=(str, ...)))
    assert is_refused(replies.read(RawReply(ARGS), tools, correcting=["get_weather", "visit"]))
