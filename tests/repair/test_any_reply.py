"""Properties that hold for thousands of texts and chunk sizes, too many to take through an agent."""

import json
import random
from dataclasses import asdict

import pytest
from samples import (
    AMBIGUOUS,
    ARGS,
    BESIDE_PROSE,
    LABELLED,
    MADE,
    MADE_AFTER_UNOPENED_REASONING,
    MARKED,
    REFUSED,
    SHOWN,
    TOOLS,
    UNMARKED,
)

from turnkeeper.exchange import ToolSpec
from turnkeeper.repair import StreamFilter, read_object, read_reply
from turnkeeper.testing import RawCall, RawReply

SPECS = [ToolSpec(name, "", parameters) for name, parameters in TOOLS.items()]


def read(reply):
    return read_reply(reply, SPECS, harmless=lambda call: call.name in TOOLS)


def native(name, arguments):
    return read(RawReply(calls=(RawCall(name, arguments, "c1"),)))


def outcome(reading):
    return [(call.name, call.args, call.fault) for call in reading.calls]


def streamed(text, size):
    stream = StreamFilter(SPECS)
    return "".join(stream.feed(text[at : at + size]) for at in range(0, len(text), size))


@pytest.mark.parametrize("size", [1, 3, 7, 1000])
def test_a_stream_shows_only_the_start_of_the_text(size):
    damaged = [
        lead + text for lead in ("", "One moment.\n", "我来查一下。\n\n") for text in MARKED + UNMARKED + AMBIGUOUS
    ]
    slips = [text for text in REFUSED if not text.startswith("Only reasoning")]
    for text in (*MADE, *SHOWN, *BESIDE_PROSE, *slips, *(case["content"] for case in LABELLED), *damaged):
        assert read(RawReply(text)).text.startswith(streamed(text, size)), text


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
        "Action: buy milk\nOwner: Ann\n\n**Action items** are due on Friday, and the rest can wait for a week or two.",
        'A stylesheet has <xsl:template match="/"> and <my_tag>, as in [1] and [2].',
    ],
)
def test_ordinary_text_flows(text, size):
    assert streamed(text, size) == read(RawReply(text)).text


@pytest.mark.parametrize("text", [ARGS, f"```json\n{ARGS}\n```\n", f"<think>Oh.</think>{ARGS}"])
def test_arguments_alone_are_held_back(text):
    assert streamed(text, 1) == ""


def test_any_text_is_read_without_an_exception():
    rng = random.Random(1)
    samples = MADE + SHOWN + BESIDE_PROSE + REFUSED + MADE_AFTER_UNOPENED_REASONING + ["\ud800", "\x00"]
    for _ in range(1500):
        pieces = (rng.choice(samples) for _ in range(rng.randint(1, 5)))
        text = "".join(piece[rng.choice((0, rng.randrange(30))) : rng.randrange(120)] for piece in pieces)
        for reading in (read(RawReply(text)), native(rng.choice((text, "get_weather")), text)):
            assert reading.calls or reading.feedback or reading.text
            assert json.dumps(asdict(reading), allow_nan=False, ensure_ascii=False).encode()
        assert "<tool_call>" not in streamed(text, rng.randint(1, 9)).replace("`<tool_call>`", "")
        assert isinstance(read_object(RawReply(text), SPECS[0])[0], dict)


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
            assert outcome(read(RawReply(text))) == expected
            assert streamed(text, 16) == ""
