import json
import random
import re
from dataclasses import asdict
from pathlib import Path
from typing import Literal

import pytest
from pydantic import ConfigDict, create_model

import turnkeeper
from turnkeeper.exchange import RawCall, RawReply, ToolSpec
from turnkeeper.repair import Repair, StreamFilter, call_shape, read_object, read_reply


def tool(name, **fields):
    model = create_model(name, __config__=ConfigDict(extra="forbid"), **fields)
    return ToolSpec(name, "", model.model_json_schema())


TOOLS = (
    tool("get_weather", city=(str, ...), days=(int, 1)),
    tool("render_table", headers=(list[str], ...), rows=(list[list[str]], ...)),
    tool("get_user_profile", user_id=(str, ...)),
    tool("set_alarm", time=(str, ...), repeat=(bool, False), sound=(Literal["bell", "chime"], "bell")),
)
LINES = Path(__file__).with_name("broken-calls.jsonl").read_text(encoding="utf-8").splitlines()


def read(reply, tools, **options):
    """As in a round whose tools only read."""
    return read_reply(reply, tools, harmless=lambda call: any(spec.name == call.name for spec in tools), **options)


def with_defaults(call):
    properties = next(spec for spec in TOOLS if spec.name == call.name).parameters["properties"]
    return {key: node["default"] for key, node in properties.items() if "default" in node} | call.args


def is_refused(reading):
    return all(call.fault for call in reading.calls) and bool(reading.calls or reading.feedback)


@pytest.mark.parametrize("case", [json.loads(line) for line in LINES], ids=lambda case: case["id"])
def test_a_broken_reply_has_its_labelled_outcome(case):
    calls = tuple(RawCall(c["name"], c["arguments"], c.get("id", "")) for c in case["tool_calls"])
    reply = RawReply(case["content"], calls, case.get("finish_reason", "stop"))
    reading = read_reply(reply, TOOLS, harmless=lambda call: call.name != "set_alarm")
    if "run" in case["expect"]:
        assert [call.fault for call in reading.calls if call.fault] == []
        assert [{"name": c.name, "args": with_defaults(c)} for c in reading.calls] == case["expect"]["run"]
    elif "feedback" in case["expect"]:
        assert is_refused(reading)
    else:
        assert (reading.calls, reading.feedback) == ((), "")
        assert reading.text == case["content"].rpartition("</think>")[2].strip()


ARGS = '{"city": "Oslo"}'
CALL = f'{{"name": "get_weather", "arguments": {ARGS}}}'
TAGGED = f"<tool_call>\n{CALL}\n</tool_call>"
PYTHON = 'get_weather(city="Oslo")'
XML = "<function=get_weather>\n<parameter=city>\nOslo\n</parameter>\n</function>"
DRAFT = '<tool_call>{"name": "set_alarm", "arguments": {"time": "01:00"}}</tool_call>'
OSLO = ("get_weather", {"city": "Oslo"}, "")

MADE = [
    CALL,
    f"\ufeff{TAGGED}".replace("\n", "\r\n"),
    XML.replace("\n", "\r\n"),
    f"[{CALL}]",
    f"{CALL}}}",
    f"{CALL}<|eot_id|>",
    f"Sure! {CALL}",
    f"Here is the function call: {CALL}",
    f"{CALL}\n\nIt is sunny in Oslo.",
    f"Let me check.\n```json\n{CALL}\n```\nI'll tell you when I have it.",
    f"```\n{CALL}\n```",
    f"```json\n{CALL}",
    f"```json {CALL}```",
    f"```xml\n{TAGGED}\n```",
    f"```tool_call\n{CALL}\n```",
    f"<tools>\n{CALL}\n</tools>",
    f"<tool_call>\n```json\n{CALL}\n```\n</tool_call>",
    f"<tool_call>{CALL}",
    f"{CALL}\n</tool_call>",
    f"I will check {CALL}</tool_call>",
    f"<tool_call>[{CALL}]</tool_call>",
    f"<tool_call>\n<tool_call>\n{CALL}\n</tool_call>",
    f"<tool_call>{PYTHON}</tool_call>",
    f"<tool_call>get_weather\n{ARGS}</tool_call>",
    f"You asked for the forecast.\n```json\n{CALL}\n```",
    f"Here it is:\n{TAGGED}\nLet me know if you need more.",
    f"{TAGGED}\nThis will give the forecast.",
    f"{TAGGED}\n<tool_response>\nsunny\n</tool_response>\n{DRAFT}",
    f"I'll put the examples aside and check:\n{TAGGED}",
    f"A call looks like this:\n```json\n{CALL.replace('Oslo', 'X')}\n```\nNow let me run yours.\n{TAGGED}",
    f'{{"arguments": {ARGS}, "name": "get_weather"}}',
    f'{{"type": "function", "function": {CALL}}}',
    f'{{"tool_calls": [{{"id": "a", "type": "function", "function": {CALL}}}]}}',
    f'{{"type": "function", "name": "get_weather", "parameters": {ARGS}}}',
    f'{{"tool": "get_weather", "args": {ARGS},}}',
    f'{{"action": "get_weather", "action_input": {ARGS}}}',
    f'{{"name": "get_weather", "arguments": {json.dumps(ARGS)}}}',
    f'{{"get_weather": {ARGS}}}',
    '{"name": "get_weather", "city": "Oslo"}',
    "{'name': 'get_weather', 'arguments': {city: 'Oslo', 'days': None,}}",
    XML,
    f"<tool_call>\n{XML}",
    f"<tool_call>{XML.replace('</function>', '')}</tool_call>",
    XML.replace("</parameter>\n", ""),
    XML.replace("\n", ""),
    f"<function=get_weather>{ARGS}</function>",
    f"<function=get_weather{ARGS}</function>",
    f"<function=get_weather>{ARGS}",
    '<function_calls><invoke name="get_weather"><parameter name="city">Oslo</parameter></invoke>',
    "<tool_call>get_weather\n<arg_key>city</arg_key>\n<arg_value>Oslo</arg_value>\n</tool_call>",
    f"[TOOL_CALLS] [{CALL}]</s>",
    f"[TOOL_CALLS]get_weather{ARGS}",
    f"[TOOL_CALLS]get_weather[CALL_ID]a1b2c3d4e[ARGS]{ARGS}",
    f"get_weather[ARGS]{ARGS}",
    f"get_weather {ARGS}",
    f"<|python_tag|>{PYTHON}<|eom_id|>",
    '<|python_tag|>get_weather.call(city="Oslo")',
    f"<|python_start|>[{PYTHON}]<|python_end|>",
    f"<|tool_call_start|>[{PYTHON}]<|tool_call_end|>",
    f"functools[{CALL}]",
    PYTHON,
    'get_weather("Oslo")',
    f"I'll check that.\n[{PYTHON}]",
    f"Let me check {CALL}",
    f"我查一下{TAGGED}请稍等",
    f"Here is the table in that format:\n{TAGGED}",
    f"Here you go.\n[{PYTHON}]",
    f"好的，我来查一下：{PYTHON}",
    f"```python\n{PYTHON}\n```",
    f"```tool_code\nprint(default_api.{PYTHON})\n```",
    f"```tool_code\n# the forecast\nresult = {PYTHON}\nprint(result)\n```",
    f"Checking.\n```tool_code\n[{PYTHON}]\n```\n```tool_output\nsunny\n```",
    "<start_function_call>call:get_weather{city:<escape>Oslo<escape>}<end_function_call>",
    '<|tool_call>call:get_weather{city:<|"|>Oslo<|"|>}<tool_call|>',
    f"<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>function<｜tool▁sep｜>get_weather\n```json\n{ARGS}\n```"
    "<｜tool▁call▁end｜><｜tool▁calls▁end｜><｜end▁of▁sentence｜>",
    f"function<｜tool▁sep｜>get_weather\n```json\n{ARGS}\n```",
    f"<|tool_call_begin|>get_weather<|tool_sep|>{ARGS}<|tool_call_end|>",
    f"<|tool_call_begin|>functions.get_weather:0<|tool_call_argument_begin|>{ARGS}<|tool_call_end|>",
    "<|channel|>analysis<|message|>Need it.<|end|><|start|>assistant<|channel|>commentary "
    f"to=functions.get_weather <|constrain|>json<|message|>{ARGS}<|call|>",
    f"Action: get_weather\nAction Input: {ARGS}",
    f"<think>{DRAFT}</think>{CALL}",
    f"[THINK]{DRAFT}[/THINK][TOOL_CALLS]get_weather[ARGS]{ARGS}",
]
MADE_AFTER_UNOPENED_REASONING = [
    f"Maybe {DRAFT} but no.\n</think>\n\n{TAGGED}",
    f'Try <tool_call>{{"name": "set_alarm", "arguments": {{"ti\n</think>\n{TAGGED}',
    f"They want the forecast</think>{PYTHON}",
]
SHOWN = [
    f"Write `{TAGGED.replace(chr(10), '')}` to call it.",
    f"```python\nfor _ in range(3):\n    {PYTHON}\n```",
    f"```js\n{PYTHON}\n```",
    f"````markdown\n```tool_code\n{PYTHON}\n```\n````",
    f"{PYTHON} returns the forecast.",
    f"{PYTHON} 返回了晴天。",
    f"[{PYTHON}] is how Llama writes it.",
    f"The page said:\n\n> {TAGGED.replace(chr(10), '')}",
    f"The tool gave <tool_response>{DRAFT}</tool_response>, which I ignored.",
    f"<tool_response>\n{DRAFT}\n</tool_response>\nThe note asks for an alarm.",
    f'{{"log": [{CALL}], "count": 1}}',
    '{"name": "Alice", "age": 30}',
    '{"name": "resnet_50", "parameters": {"depth": 50}}',
    '{"name": "backup", "arguments": ["--full"]}',
    '{"name": "get_weather", "description": "Forecast", "parameters": {"type": "object"}}',
    "<tool_call> is the tag that Qwen uses.",
    "[TOOL_CALLS] comes from Mistral.",
    "The closing tag is </tool_call>",
    "Calls are wrapped in <tool_call></tool_call> tags.",
    "Reasoning goes between <think> and </think> tags.",
    "Use <think>...</think> for reasoning.",
    "推理内容以</think>结束，之后才是回答。",
    "Qwen ends its reasoning with `</think>`.",
    "It has the form <function=name> followed by parameters.",
    "f(x) = 2x, so f(2) is 4. See [1] and {a, b}.",
    "print(1)",
    "get_weather(city: str, days: int = 1)",
    "<think> tags hold reasoning.",
    "Markers:\n- <think>\n- </think>\n1. <tool_call>: Qwen",
    "Qwen puts <tool_call>{...}</tool_call> around each call.",
    "Look at the <tool_call> tag(s) in your log.",
    f"{CALL}\n</tool_response>\nThat was the page.",
    "Set reply-to=functions.example please.",
]
BESIDE_PROSE = [
    f"Qwen emits <tool_call>{CALL}</tool_call> and the server parses it.",
    f"A call looks like this:\n\n{TAGGED}",
    f"Here is the format that Hermes uses:\n```\n{TAGGED}\n```\nThe server parses it.",
    f"格式如下：\n```xml\n{XML}\n```",
    f"例如：\n```json\n{CALL}\n```",
    f"下面是一个示例，我不会执行它：\n\n```tool_code\n{PYTHON}\n```\n\n其中 city 是必填项。",
    f"Gemma models put calls in a fence of their own:\n\n```tool_code\n{PYTHON}\n```\n\nThe host parses it.",
    f"```json\n{CALL}\n```\nThe `days` field is optional.",
    f"You can call it yourself:\n```python\n{PYTHON}\n```",
    f"Here is the Python code:\n```python\nprint({PYTHON})\n```",
    f"The message is {CALL}",
    f"Here's how the call is structured:\n```json\n{CALL}\n```",
    f"调用结构是这样的：\n```json\n{CALL}\n```",
    f"Qwen writes its calls in tags:\n{TAGGED}\nThe server parses them.",
    f"Ein Aufruf sieht so aus:\n```json\n{CALL}\n```",
    f"Voici un exemple.\n\n{CALL}",
    f"たとえば：\n{TAGGED}",
    f"Вот пример.\n{TAGGED}\nЯ его не запускаю.",
    f"Por ejemplo:\n[{PYTHON}]",
    f"```python\n{PYTHON}\n```",
    f"Let me check.\n{CALL}",
]
REFUSED = [
    " \n",
    "<tool_call>[]</tool_call>",
    "<tool_call></tool_call>",
    "Checking.\n<tool_call>",
    "<tool_call>\nplease look it up\n</tool_call>",
    f"<tool_call>{ARGS}</tool_call>",
    "<think>Hmm.</think>",
    f"<think>I could send\n{TAGGED}",
    "Only reasoning.\n</think>",
    "<|im_end|>",
    '<tools>{"name": "get_weather", "description": "x", "parameters": {"type": "object"}}</tools>',
    f"<tool_response>{DRAFT}</tool_response>",
    CALL[:-1],
    CALL[:-5],
    CALL[:16],
    f"```json\n{CALL[:-5]}",
    f"<tool_call>{CALL[:-2]}</tool_call>",
    XML.removesuffix("\n</function>"),
    XML[:45],
    "<function=get_wea",
    "[TOOL_CALLS]get_weather[ARGS]",
    "[TOOL_CALLS]get_wea",
    PYTHON[:-1],
    "[get_weather(city=lookup())]",
    "```tool_code\nget_weather(city=__import__('os').getcwd())\n```",
    "```tool_code\nimport os\n```",
    '[convert_currency(amount=1, target="NOK")]',
    '{"name": "convert_currency", "arguments": {"amount": 1}}',
    '{"name": "search_web", "parameters": {"q": "x"}}',
    f'<tool_call>{{"name": "get_weather", "arguments": {{"city": "a {DRAFT} b"}}}}</tool_call>',
]


def outcome(reading):
    return [(call.name, call.args, call.fault) for call in reading.calls]


def native(name, arguments, tools=TOOLS, **fields):
    return read(RawReply(calls=(RawCall(name, arguments, "c1"),), **fields), tools)


def streamed(text, size):
    stream = StreamFilter(TOOLS)
    return "".join(stream.feed(text[at : at + size]) for at in range(0, len(text), size))


@pytest.mark.parametrize("text", MADE + MADE_AFTER_UNOPENED_REASONING)
def test_a_call_written_as_text_is_read(text):
    assert outcome(read(RawReply(text), TOOLS)) == [OSLO]


@pytest.mark.parametrize("text", MADE)
def test_a_call_never_runs_from_a_cut_off_reply(text):
    assert is_refused(read(RawReply(text, finish_reason="length"), TOOLS))


@pytest.mark.parametrize("text", [TAGGED, CALL, XML, PYTHON, f"[{PYTHON}]", f"```json\n{CALL}\n```"])
def test_a_call_is_no_answer_when_no_tool_is_offered(text):
    assert is_refused(read(RawReply(text), ()))


@pytest.mark.parametrize("text", SHOWN)
def test_a_call_that_is_only_shown_is_the_answer(text):
    reading = read(RawReply(text), TOOLS)
    assert (reading.text, reading.calls, reading.feedback) == (text, (), "")


def weather(side_effects):
    def get_weather(city: str) -> str:
        """Get the forecast."""
        return "Sun."

    return turnkeeper.tool(get_weather, idempotent=not side_effects)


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


@pytest.mark.parametrize("text", REFUSED)
def test_a_slip_gets_feedback(text):
    assert is_refused(read(RawReply(text), TOOLS))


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
    reading = read(RawReply(text), TOOLS)
    assert (reading.text, reading.calls, reading.feedback) == ("Hello.", (), "")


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
    assert outcome(read(RawReply(text), TOOLS)) == [OSLO, OSLO]


@pytest.mark.parametrize("value", [DRAFT, "a </think> b", "```json\n{}\n```", XML, "<think>", "  a & <b> "])
def test_markup_inside_an_argument_stays_in_it(value):
    as_json = json.dumps({"name": "get_weather", "arguments": {"city": value}})
    for text in (
        as_json,
        f"<tool_call>{as_json}</tool_call>",
        f"get_weather(city={value!r})",
        XML.replace("Oslo", value),
    ):
        assert outcome(read(RawReply(text), TOOLS)) == [("get_weather", {"city": value}, "")]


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
    assert outcome(reading) == [OSLO]
    assert reading.repairs == (Repair("name", name, "get_weather"),)


@pytest.mark.parametrize("name", ["get_wether", "weather", "get_weather_v2", "set_weather", "天气", "x" * 999])
def test_a_similar_name_is_refused_under_a_safe_name(name):
    (call,) = native(name, ARGS).calls
    assert "get_weather" in call.fault
    assert re.fullmatch(r"[A-Za-z0-9_-]{1,64}", call.name)


def test_a_name_that_fits_two_tools_is_refused():
    assert is_refused(native("GetWeather", ARGS, (*TOOLS, tool("get-weather", city=(str, ...)))))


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
    assert outcome(reading) == [OSLO]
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
    assert call_shape(TOOLS[0]) in call.fault
    assert json.dumps(call.args, allow_nan=False, ensure_ascii=False).encode()


def test_a_number_keeps_its_digits_as_a_string():
    assert native("get_user_profile", '{"user_id": 1.10}').calls[0].args == {"user_id": "1.10"}


def test_only_unusable_ids_are_replaced():
    calls = tuple(RawCall("get_weather", ARGS, call_id) for call_id in ("a", "a", "old", "b c", "z"))
    ids = [call.id for call in read(RawReply(calls=calls), TOOLS, taken="old".__eq__).calls]
    assert (ids[0], ids[4], len({*ids, "old", "b c"})) == ("a", "z", 7)


def test_too_many_calls_are_refused_together():
    assert len(read(RawReply(TAGGED * 32), TOOLS).calls) == 32
    assert "at most 32" in read(RawReply(TAGGED * 33), TOOLS).feedback


def test_a_parse_error_gets_feedback_that_does_not_quote_it():
    feedback = read(RawReply(parse_error="error parsing tool call: raw='{oops'"), TOOLS).feedback
    assert "get_weather" in feedback
    assert "oops" not in feedback


def test_an_echo_beside_the_servers_call_leaves_only_the_lead_in():
    reading = native("get_weather", ARGS, text=f"On it.\n```json\n{CALL}\n```\nThe days field is optional.")
    assert (reading.text, outcome(reading)) == ("On it.", [OSLO])


def test_a_cut_off_answer_is_still_an_answer():
    assert read(RawReply("It is sun", finish_reason="length"), TOOLS).feedback == ""


@pytest.mark.parametrize("size", [1, 3, 7, 1000])
def test_a_stream_shows_only_the_start_of_the_text(size):
    slips = [text for text in REFUSED if not text.startswith("Only reasoning")]
    for text in (*MADE, *SHOWN, *BESIDE_PROSE, *slips, *(json.loads(line)["content"] for line in LINES)):
        assert read(RawReply(text), TOOLS).text.startswith(streamed(text, size)), text


@pytest.mark.parametrize("size", [1, 4, 1000])
@pytest.mark.parametrize(
    "text",
    [
        "Hello there. It is 3 < 4 today, and [this](x) is a link.",
        "| a | b |\n|---|---|\n| 1 | 2 |\n\n今天天气很好。",
        "Here:\n```python\ndef f(x):\n    return {'a': [x]}\n```\nThat is all there is to it.",
        'Data:\n```json\n{"name": "Alice", "age": 30}\n```\nThat is the record that you asked me for.',
        "The get_weather tool and `<tool_call>` tags are different things, as you see.",
        "<think>secret</think>\n\nHello, world.",
    ],
)
def test_ordinary_text_flows(text, size):
    assert streamed(text, size) == read(RawReply(text), TOOLS).text


def test_any_text_is_read_without_an_exception():
    rng = random.Random(1)
    samples = MADE + SHOWN + BESIDE_PROSE + REFUSED + MADE_AFTER_UNOPENED_REASONING + ["\ud800", "\x00"]
    for _ in range(1500):
        pieces = (rng.choice(samples) for _ in range(rng.randint(1, 5)))
        text = "".join(piece[rng.choice((0, rng.randrange(30))) : rng.randrange(120)] for piece in pieces)
        for reading in (read(RawReply(text), TOOLS), native(rng.choice((text, "get_weather")), text)):
            assert reading.calls or reading.feedback or reading.text
            assert json.dumps(asdict(reading), allow_nan=False, ensure_ascii=False).encode()
        assert "<tool_call>" not in streamed(text, rng.randint(1, 9)).replace("`<tool_call>`", "")
        assert isinstance(read_object(RawReply(text), TOOLS[0])[0], dict)


def test_any_valid_call_passes_unchanged():
    rng = random.Random(2)
    words = [*MADE, *SHOWN, "", " ", "007", "null", "true", "[1]", "\\", "'", '"', "😀", "\n"]
    for _ in range(300):
        args = {"headers": rng.choices(words, k=2), "rows": [rng.choices(words, k=rng.randrange(3))]}
        expected = [("render_table", args, "")]
        reading = native("render_table", json.dumps(args))
        assert (outcome(reading), reading.repairs, reading.calls[0].id) == (expected, (), "c1")
        as_json = json.dumps({"name": "render_table", "arguments": args}, ensure_ascii=rng.random() < 0.5)
        as_python = f"render_table(headers={args['headers']!r}, rows={args['rows']!r})"
        for text in (as_json, f"<tool_call>{as_json}</tool_call>", as_python):
            assert outcome(read(RawReply(text), TOOLS)) == expected
            assert streamed(text, 16) == ""
