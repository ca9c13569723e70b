"""The model gets a tool's data, or is told that it cannot be shown."""

import asyncio
import io
import itertools
import json
import sqlite3
import sys
import threading
from collections import deque, namedtuple
from collections.abc import AsyncIterator, Iterator
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import PurePosixPath
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
from langchain_core.tools import tool as langchain_tool
from pydantic import BaseModel, SecretStr

from turnkeeper import ConfigError, tool
from turnkeeper.calls.result_text import as_data, as_text
from turnkeeper.testing import call

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))
BINARY = "[264 bytes of binary data, which cannot be shown.]"


@dataclass
class Picture:
    name: str
    data: bytes


class Account(BaseModel):
    since: date
    password: SecretStr
    photo: bytes = b""


class Order:
    def __init__(self):
        self.item, self.count = "lamp", np.int64(2)


def rows(sql):
    connection = sqlite3.connect(":memory:", check_same_thread=False)
    connection.row_factory = sqlite3.Row
    return connection.execute(sql)


@pytest.fixture(params=[tool, langchain_tool], ids=["plain", "langchain"])
def run(request, make_agent):
    """Runs a function as a tool of each kind, and gives its call."""

    def run(function):
        function.__doc__ = "A tool."
        return make_agent(call(function.__name__), "Ok.", tools=[request.param(function)]).send("Go").calls[0]

    return run


@pytest.mark.parametrize(
    ("value", "data"),
    [
        (np.int64(7), 7),
        ({np.int64(1): [np.bool_(True), np.float32(0.1)]}, {"1": [True, 0.1]}),
        ({None: 1, (1, 2): 2}, {"null": 1, "[1,2]": 2}),
        (np.arange(2000), list(range(2000))),
        (np.array([0.1], "float32"), [0.1]),
        (np.array(["2026-03-04T05:06"], "datetime64[ns]"), ["2026-03-04T05:06:00.000000000"]),
        (np.array([(1, 2.5)], [("n", int), ("x", float)]), {"columns": ["n", "x"], "rows": [[1, 2.5]]}),
        (pd.DataFrame([[1, None]], columns=["a", "a"]), {"columns": ["a", "a"], "rows": [[1, None]]}),
        (pd.Series([3, 4], ["x", "x"], name="n"), {"columns": ["index", "n"], "rows": [["x", 3], ["x", 4]]}),
        (
            pd.DataFrame({"a": [1], "b": ["x"], "on": pd.to_datetime(["2026-03-04"])}).set_index(["a", "b"]),
            {"columns": ["a", "b", "on"], "rows": [[1, "x", "2026-03-04T00:00:00"]]},
        ),
        ([pd.NaT, pd.NA, pd.Index(["a", "b"])], [None, None, ["a", "b"]]),
        ([io.BytesIO(PNG)], [BINARY]),
        (rows("SELECT 1 AS id, '灯' AS name"), [{"id": 1, "name": "灯"}]),
        (rows("SELECT 1 AS id, 2 AS id").fetchone(), [["id", 1], ["id", 2]]),
        (namedtuple("Point", "x y")(1, 2), {"x": 1, "y": 2}),
        ([deque([1]), {2: 3}.values(), range(2), {4}], [[1], [3], [0, 1], [4]]),
        ([Decimal("1.10"), PurePosixPath("/a"), ValueError("no")], ["1.10", "/a", "no"]),
        ([Order(), SimpleNamespace(a=1)], [{"item": "lamp", "count": 2}, {"a": 1}]),
        ([PNG, "你好".encode(), Picture("a", PNG)], [BINARY, "你好", {"name": "a", "data": BINARY}]),
        (
            Account(since=date(2026, 3, 4), password="hunter2", photo=PNG),
            {"since": "2026-03-04", "password": "**********", "photo": BINARY},
        ),
    ],
    ids=lambda value: type(value).__name__,
)
def test_a_value_becomes_its_data(value, data):
    assert json.loads(as_text(as_data(value))) == data


def containing_itself():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    "value", [object(), threading.Event(), print, Order, sys, PNG, containing_itself(), [10**5000]], ids=type
)
def test_what_has_no_data_to_show_says_so(value):
    text = as_text(as_data(value))
    assert "cannot be shown" in text and "0x" not in text


def test_a_long_table_arrives_whole(run):
    def table() -> pd.DataFrame:
        return pd.DataFrame({"n": range(70), "note": [f"{'x' * 60}{n}" for n in range(70)]})

    assert json.loads(run(table).result)["rows"] == [[n, f"{'x' * 60}{n}"] for n in range(70)]


def test_rows_pass_for_the_dicts_that_a_tool_declares(run):
    def find() -> list[dict]:
        return rows("SELECT 1 AS id").fetchall()

    made = run(find)
    assert (made.status, made.result) == ("ok", '[{"id":1}]')


def test_generators_are_run(run):
    def count() -> Iterator[int]:
        yield from (1, 2)

    async def count_async() -> AsyncIterator[int]:
        for n in (1, 2):
            await asyncio.sleep(0)
            yield n

    assert [(made.status, made.result) for made in map(run, (count, count_async))] == [("ok", "[1,2]")] * 2


def test_a_generators_error_is_the_calls(run):
    def pages():
        yield 1
        raise ValueError("page 2 is gone")

    async def pages_async():
        for page in pages():
            yield page

    def nested():
        return {"pages": pages()}

    for made in map(run, (pages, pages_async, nested)):
        assert made.status == "error" and "page 2 is gone" in made.result


def test_an_endless_generator_is_cut_and_says_so():
    assert as_text(as_data(itertools.count())).startswith('["[Only the first 100000 items follow.]",0,1,')


def test_an_exit_in_a_tool_is_an_error_and_later_async_tools_still_run(run):
    def leave():
        sys.exit("bad flag")

    async def leave_async():
        leave()

    async def leave_in_a_task():
        await asyncio.create_task(leave_async())

    async def stay():
        return "here"

    for made in map(run, (leave, leave_async, leave_in_a_task)):
        assert made.status == "error" and "SystemExit: bad flag" in made.result
    assert run(stay).result == "here"


async def test_an_exit_in_a_tool_spares_the_callers_loop(make_agent):
    async def leave():
        sys.exit(2)

    assert (await make_agent(call("leave"), "Ok.", tools=[leave]).asend("Go")).calls[0].status == "error"


def test_an_exit_in_a_tool_file_is_named(make_agent, tmp_path):
    (tmp_path / "script.py").write_text("raise SystemExit(2)")
    with pytest.raises(ConfigError, match=r"script\.py"):
        make_agent(tools=None, tools_dir=tmp_path)


def test_no_part_of_a_secret_outlasts_the_cut_of_a_long_error(run, monkeypatch):
    monkeypatch.setenv("SHOP_API_KEY", key := "sk-" + "q" * 27)

    def fail():
        raise ValueError("x" * 1960 + key + "y" * 100)

    assert "sk-q" not in run(fail).result
