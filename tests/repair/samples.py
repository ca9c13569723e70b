"""Replies as models write them, by what must become of them."""

import json
from pathlib import Path
from typing import Literal

from support.replies import schema

TOOLS = {
    "get_weather": schema(city=(str, ...), days=(int, 1)),
    "render_table": schema(headers=(list[str], ...), rows=(list[list[str]], ...)),
    "get_user_profile": schema(user_id=(str, ...)),
    "set_alarm": schema(time=(str, ...), repeat=(bool, False), sound=(Literal["bell", "chime"], "bell")),
}
LABELLED = [json.loads(line) for line in Path(__file__).with_name("broken-calls.jsonl").read_bytes().splitlines()]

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


# Vendors' markup, whole and damaged.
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


AMBIGUOUS = [
    *(f"call:get_weather{{{args}" for args in ("city:La P", "city:a{b}c}", "city:a}b}", "city:Oslo,unit:C}")),
    "call:render_table{headers:[Paris, France],rows:[]}",
    f"<|tool_call>call:get_weather{{city:{Q}La Paz,days:2}}<tool_call|>",
    glm(CITY)[:-26],
    glm(CITY.replace("</arg_value>", "</ue>") + DAYS),
    minimax(ELEMENTS.replace("</city>", "")),
    f"Thought: Go.\nAction: get_weather\nAction Input: La Paz{INVENTED}",
    f"Thought: Go.\nAction: get_weather[La Paz]{INVENTED}",
    f"Thought: Go.\n{REACT.replace('get_weather', 'forecast')}{INVENTED}",
]
