"""However a server streams a call, it runs once and whole."""

import pytest

from support.model_server import Reply

A, B = '{"a": 1, "b": 2}', '{"a": 3, "b": 4}'
ONE, TWO = ["3"], ["3", "7"]
STREAMS = {
    "name in pieces": ([("x", "a", ""), ("", "dd", ""), ("", "", A)], ONE),
    "name in pieces, each with the id": ([("x", "ad", ""), ("x", "d_up", ""), ("x", "", A)], ONE),
    "name with every piece": ([("x", "add", A[:6]), ("", "add", A[6:9]), ("", "add", A[9:])], ONE),
    "name and id with every piece": ([("x", "add", ""), ("x", "add", A[:6]), ("x", "add", A[6:])], ONE),
    "a new id with every piece": ([("x", "add", ""), ("y", "add", A[:6]), ("z", "add", A[6:])], ONE),
    "arguments again, whole": ([("x", "add", A[:6]), ("", "", A[6:]), ("", "", A)], ONE),
    "arguments again, respaced": ([("x", "add", A), ("", "add", A.replace(" ", ""))], ONE),
    "arguments growing": ([("x", "add", A[:3]), ("", "", A[:9]), ("", "", A)], ONE),
    "empty arguments first": ([("x", "add", "{}"), ("", "", A)], ONE),
    "empty arguments first, name again": ([("x", "add", "{}"), ("x", "add", A)], ONE),
    "the call repeated": ([("x", "add", A), ("x", "add", A)], ONE),
    "the call repeated without its id": ([("x", "add", A), ("", "add", A)], ONE),
    "the call repeated at a new index": ([("x", "add", A), ("x", "add", A, 1)], ONE),
    "the last piece repeated": ([("x", "add", A[:9]), ("", "", A[9:]), ("", "", A[9:])], ONE),
    "the name again at the end": ([("x", "add", A), ("", "add", "")], ONE),
    "two at index 0": ([("x", "add", ""), ("", "", A), ("y", "add", ""), ("", "", B)], TWO),
    "two at index 0 without ids": ([("", "add", A), ("", "add", ""), ("", "", B)], TWO),
    "two without an index": ([("x", "add", A, None), ("y", "add", B, None)], TWO),
    "two interleaved": ([("x", "add", A[:6]), ("y", "add", B[:6], 1), ("", "", A[6:]), ("", "", B[6:], 1)], TWO),
    "two alike, with ids of their own": ([("x", "add", A), ("y", "add", A, 1)], ["3", "3"]),
    "arguments as an object": ([("x", "add", {"a": 1, "b": 2})], ONE),
}


def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def add_up(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


def delta(id, name, arguments, index=0):
    return {"tool_calls": [{"index": index, "id": id or None, "function": {"name": name, "arguments": arguments}}]}


@pytest.mark.parametrize("stream", STREAMS)
def test_a_streamed_call_runs_once_and_whole(make_agent, model_server, stream):
    fragments, results = STREAMS[stream]
    model_server.script = [Reply(deltas=[delta(*fragment) for fragment in fragments], finish="tool_calls")]
    *_, turn = make_agent(model="openai/mock", tools=[add, add_up]).stream("Add")
    assert [made.result for made in turn.calls] == results
    assert {made.name for made in turn.calls} == {"add_up" if "each with the id" in stream else "add"}


def test_a_piece_that_rightly_comes_twice_is_kept(make_agent, model_server):
    pieces = ['{"a": 1', "0", "0", ', "b": 1}']
    model_server.script = [Reply(deltas=[delta("x", "add", piece) for piece in pieces])]
    *_, turn = make_agent(model="openai/mock", tools=[add]).stream("Add")
    assert [made.result for made in turn.calls] == ["101"]
