import asyncio
import functools
import threading
from datetime import date
from pathlib import Path
from typing import Annotated

import pytest
from langchain_core.tools import StructuredTool
from langchain_core.tools import tool as langchain_tool
from langgraph.types import interrupt
from pydantic import BaseModel, Field, field_validator

from turnkeeper import ConfigError, ToolContext, tool
from turnkeeper.testing import call


class Booking(BaseModel):
    day: date
    guests: int

    @field_validator("guests")
    @classmethod
    def fits(cls, guests):
        if guests > 8:
            raise ValueError("the largest table seats 8")
        return guests


class Shop:
    prices = {"lamp": 30}  # noqa: RUF012

    def plain(self, item: str) -> int:
        return self.prices[item]

    @tool(idempotent=True)
    def marked(self, item: str) -> int:
        return self.prices[item]


async def in_async(item: str) -> int:
    await asyncio.sleep(0)
    return 30


def scaled(item: str, factor: int) -> int:
    return 3 * factor


@pytest.mark.parametrize(
    "source",
    [
        Shop().plain,
        Shop().marked,
        in_async,
        functools.partial(scaled, factor=10),
        langchain_tool(description="Price.")(Shop().plain),
        StructuredTool.from_function(coroutine=in_async, description="Price."),
    ],
)
def test_each_kind_of_callable_is_a_tool(make_agent, source):
    agent = make_agent(call("price", item="lamp"), "30", tools=[tool(source, name="price")])
    made = agent.send("Lamp?").calls[0]
    assert (made.status, made.result) == ("ok", "30")
    assert list(agent.script.requests[0].tools[0].parameters["properties"]) == ["item"]


def test_the_schema_comes_from_hints_and_the_docstring():
    @tool
    def find(json: str, ctx: ToolContext, _id: Annotated[int, "Which one."] = 1, n: int = Field(3, ge=1)) -> str:
        """Find things.

        Args:
            json: What to find.
        """
        return json

    assert find.spec.description == "Find things."
    assert find.spec.parameters == {
        "type": "object",
        "additionalProperties": False,
        "required": ["json"],
        "properties": {
            "json": {"type": "string", "description": "What to find."},
            "_id": {"type": "integer", "default": 1, "description": "Which one."},
            "n": {"type": "integer", "default": 3, "minimum": 1},
        },
    }
    assert find("x", ToolContext()) == "x"


def test_arguments_arrive_as_their_types_and_validators_give_feedback(make_agent):
    def book(booking: Booking) -> Booking:
        assert isinstance(booking.day, date)
        return booking

    tries = [call("book", booking={"day": "2026-03-04", "guests": guests}) for guests in (9, 2)]
    refused, made = make_agent(*tries, "Booked.", tools=[book]).send("Book").calls
    assert refused.status == "invalid" and "seats 8" in refused.result
    assert made.result == '{"day":"2026-03-04","guests":2}'


def test_the_context_reaches_the_tool_and_is_never_stored(make_agent, tmp_path):
    def who(ctx: ToolContext) -> list:
        return [ctx.user_id, ctx.session_id, len(ctx.deps["secret"])]

    agent = make_agent(*[call("who"), "Ok."] * 2, tools=[who], deps={"secret": "swordfish"})
    assert agent.send("Who?", user_id="u", session_id="s").calls[0].result == '["u","s",9]'
    assert agent.send("Who?", session_id="t", deps={"secret": "marlin"}).calls[0].result == '["default","t",6]'
    agent.close()
    assert not any(word in (tmp_path / "agent.db").read_bytes() for word in (b"swordfish", b"marlin"))


def test_an_exception_goes_back_to_the_model_without_secrets(make_agent, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", "sk-very-secret")

    def fail() -> str:
        raise ValueError("no stock (key sk-very-secret, at postgres://shop:hunter2@db/shop)")

    agent = make_agent(call("fail"), "Out of stock.", tools=[fail])
    turn = agent.send("Buy")
    assert (turn.status, turn.calls[0].status) == ("answered", "error")
    assert "no stock" in agent.script.requests[1].messages[-1].content
    assert not any(secret in str(agent.sessions.export(turn.session_id)) for secret in ("very-secret", "hunter2"))


@pytest.mark.parametrize(("kind", "value", "status"), [
    (int, "12", "error"), (int, None, "error"), (list[int], ["x"], "error"), (float, 3, "ok"), (None, None, "ok"),
    (Booking, {"day": "2026-01-01", "guests": 1}, "ok"), (Path, Path("a"), "ok"), (threading.Event, 1, "error"),
])  # fmt: skip
def test_the_result_is_checked_against_the_declared_type(make_agent, kind, value, status):
    def give() -> kind:
        return value

    assert make_agent(call("give"), "Ok.", tools=[give]).send("Go").calls[0].status == status


def test_the_model_sees_a_capped_result_and_the_journal_keeps_it_whole(make_agent):
    def dump() -> str:
        return "x" * 50_000

    agent = make_agent(call("dump"), "Long.", "Yes.", tools=[dump], max_result_chars=1000)
    assert len(agent.send("Dump", session_id="s").calls[0].result) == 50_000
    agent.send("Long?", session_id="s")
    for request in agent.script.requests[1:]:
        assert request.messages[3].content.startswith("x" * 1000 + "\n[Cut here: 49000 more")


async def test_tools_run_where_the_docs_say(make_agent):
    seen = {}

    def worker() -> None:
        seen["worker"] = threading.current_thread()

    @tool(timeout=None)
    def inline() -> None:
        seen["inline"] = threading.current_thread()

    async def awaited() -> None:
        seen["loop"] = asyncio.get_running_loop()

    agent = make_agent([call("worker"), call("inline")], "Ok.", call("awaited"), "Ok.", tools=[worker, inline, awaited])
    agent.send("Go")
    await agent.asend("Go")
    assert seen["inline"] is threading.current_thread() is not seen["worker"]
    assert seen["loop"] is asyncio.get_running_loop()


@pytest.mark.parametrize("is_async", [False, True])
def test_an_interrupt_in_a_tool_pauses_and_each_tool_gets_its_own_answer(make_agent, is_async):
    def ask(about: str) -> str:
        return f"{about}: {interrupt(f'Which {about}?')}"

    async def ask_async(about: str) -> str:
        return ask(about)

    asking = tool(ask_async if is_async else ask, name="ask", idempotent=True)
    agent = make_agent([call("ask", about="size"), call("ask", about="colour")], tools=[asking])
    turn = agent.send("Order", session_id="s")
    assert (turn.status, turn.pending[0].reason, turn.pending[0].question) == (
        "needs_approval",
        "question",
        "Which size?",
    )
    agent = make_agent("Ordered.", tools=[asking])
    assert agent.resume("s", answer="large").pending[0].question == "Which colour?"
    moved = agent.sessions.fork("s").id
    assert [made.result for made in agent.resume(moved, answer="red").calls] == ["size: large", "colour: red"]


def test_a_file_in_the_tools_folder_is_offered_beside_the_built_in_ones(make_agent, tmp_path, monkeypatch):
    folder = tmp_path / "my tools"
    folder.mkdir()
    (folder / "_rates.py").write_text("RATE = 2\n")
    (folder / "json.py").write_text(
        'from ._rates import RATE\ndef double(n: int) -> int:\n    "Double."\n    return n * RATE\n'
    )
    monkeypatch.setenv("AGENT_TOOLS_DIR", str(folder))
    agent = make_agent(call("double", n=4), "8", tools=None)
    assert agent.send("Double 4").calls[0].result == "8"
    assert "get_weather" in [spec.name for spec in agent.script.requests[0].tools]
    (folder / "broken.py").write_text("def (")
    with pytest.raises(ConfigError, match=r"broken\.py"):
        make_agent(tools=None)


def opaque(lock: threading.Event) -> None: ...


@pytest.mark.parametrize(
    ("tools", "cause"),
    [([lambda: 1], "<lambda>"), ([scaled, tool(opaque, name="x")], "opaque"), (["scaled"], "not a tool"),
     ([scaled, tool(in_async, name="scaled")], "Two tools")],
)  # fmt: skip
def test_a_tool_that_cannot_be_offered_is_named(make_agent, tools, cause):
    with pytest.raises(ConfigError, match=cause):
        make_agent(tools=tools)


def test_a_number_beyond_64_bits_reaches_the_tool_exactly(make_agent):
    @tool(approval=True)
    def total(numbers: list[int]) -> int:
        return sum(numbers)

    agent = make_agent(call("total", numbers=[10**30, 1]), "Big.", tools=[total])
    agent.send("Add", session_id="s")
    assert agent.resume("s", decisions=[{"type": "approve"}]).calls[0].result == str(10**30 + 1)
