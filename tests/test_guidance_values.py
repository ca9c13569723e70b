import random

import pytest

from turnkeeper.exchange import ToolSpec
from turnkeeper.guidance import Conversation, wording
from turnkeeper.guidance.values import Origin, Sources


def origin(message, name, value):
    tool = ToolSpec("get_weather", "", {"properties": {name: {}}, "required": [name]})
    return Sources(Conversation((), message, (), "", None, ""), tool, {name: value}).origin(name, value)


@pytest.mark.parametrize(
    ("message", "name", "value"),
    [
        ("weather in paris", "city", "Paris"),
        ("weather in nyc", "city", "New York"),
        ("And in the capital of France?", "city", "Paris"),
        ("Wie ist das Wetter in München?", "city", "Munich"),
        ("How is Apple doing?", "ticker", "AAPL"),
        ("20 dollars in yen", "source", "USD"),
        ("at 5pm", "time", "17:00"),
        ("in half an hour", "when", "09:30"),
        ("明天下午三点", "time", "2026-03-11 15:00"),
        ("a rate of 5%", "rate", 0.05),
        ("$1,200 a month", "amount", 1200),
        ("a dozen eggs", "count", 12),
        ("两张票", "count", 2),
        ("order a-1042", "order_id", "A1042"),
        ("what is 37 times 48", "expression", "37 * 48"),
        ("what is six times seven", "expression", "6 * 7"),
        ("list three fruits", "rows", [["apple"], ["pear"], ["fig"]]),
        ("the weather in Nice", "city", "Nice"),
    ],
)
def test_a_value_with_a_source_is_kept(message, name, value):
    assert origin(message, name, value) is not Origin.MISSING


@pytest.mark.parametrize(
    ("message", "name", "value"),
    [
        ("What's the weather like?", "city", "New York"),
        ("Is it warm enough for a picnic?", "city", "London"),
        ("the weather in my city", "city", "my city"),
        ("the weather there", "city", "<city name>"),
        ("the weather there", "city", ""),
        ("Where is my order?", "order_id", "12345"),
        ("Where is my order?", "order_id", "your_order_id"),
        ("Where is my order?", "order_id", "unknown_order"),
        ("Where is my order?", "order_id", 12345),
        ("Where is my order?", "order_id", 1),
        ("Where is the order from last week?", "order_id", 12345),
        ("我的订单到哪了？", "order_id", "123456"),
        ("Email Jo the figures", "to", "jo@example.com"),
        ("Remind me to call the bank", "time", "10:00"),
        ("Book a table", "guests", 4),
        ("Book a table near gate B7", "guests", 4),
        ("What's the weather like on Friday?", "city", "London"),
    ],
)
def test_an_invented_value_is_missing(message, name, value):
    assert origin(message, name, value) is Origin.MISSING


def test_a_percentage_is_no_source_for_another_number():
    tool = ToolSpec("get_price", "", {"properties": {"price": {}, "discount": {}}})
    conversation = Conversation((), "What does it cost with 35% off?", (), "", None, "")
    sources = Sources(conversation, tool, {"price": 80, "discount": 0.35})
    assert (sources.origin("discount", 0.35), sources.origin("price", 80)) == (Origin.DERIVED, Origin.MISSING)


@pytest.mark.parametrize(
    "message",
    [
        "I need a taxi at 6.",
        "I'm late. Email Jo.",
        "Thanks! Now cancel it",
        "Hi, book a table for two",
        "I'd like a reminder at 5",
        "I have a meeting at 3 so remind me at 2",
        "I have a meeting at 3, and remind me at 2",
        "It's urgent: send it",
        "我想订一张桌子",
        "Envoie un courriel à Jo",
    ],
)
def test_a_request_is_not_taken_for_a_remark_or_a_mere_question(message):
    assert not wording.is_remark(message)
    assert not wording.is_inquiry(message)


@pytest.mark.parametrize(
    ("description", "purpose"),
    [
        ("Get the weather. Use it for forecasts.", "get the weather"),
        ("Calculates the area.", "calculate the area"),
        ("Fetches a page", "fetch a page"),
        ("Queries the index.", "query the index"),
        ("Assess a risk.", "assess a risk"),
        ("Processes a refund.", "process a refund"),
        ("Search for a lawyer.", "search for a lawyer"),
        ("Searches for a lawyer.", "search for a lawyer"),
        ("Retrieve a U.S. state's population. By year.", "retrieve a U.S. state's population"),
        ("Current weather for a city.", "get current weather for a city"),
        ("Status of an order.", "get status of an order"),
        ("", "get weather"),
    ],
)
def test_a_description_is_worded_to_fit_a_question(description, purpose):
    assert wording.purpose(ToolSpec("get_weather", description, {})) == purpose


def test_any_message_and_value_are_weighed_without_an_exception():
    rng = random.Random(3)
    bits = ["", " ", "9" * 400, "1e99", "²", "٣", "@", "周三", "don't", ",", "\n", "I", "<", "5pm", "ß", "?"]
    for _ in range(300):
        message, text = ("".join(rng.choices(bits, k=rng.randrange(8))) for _ in range(2))
        value = rng.choice([text, [text], {"a": [text, 1]}, 10**400, float("nan"), [], None])
        assert origin(message, rng.choice(["id", "time", "body", "city"]), value) in Origin
        assert not (wording.is_remark(message) and wording.is_inquiry(message))
