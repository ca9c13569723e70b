"""Tool calls on the Berkeley Function Calling Leaderboard: Turnkeeper beside the model's native calls.

    python benchmarks/bfcl.py smollm2 PATH --output bfcl.jsonl

Each side is scored on the first calls that it would run. A run that is stopped goes on from its output file.
"""

import argparse
import json
import re
import time
from collections import defaultdict
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from langchain_ollama import ChatOllama

from turnkeeper import Agent, tool
from turnkeeper.results import TextDelta, Turn
from turnkeeper.tooling.signature import Signature

CATEGORIES = ("simple_python", "multiple", "parallel", "irrelevance")
JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
CONTEXT_SIZE = 8192
REPLY_TOKENS = 512
ANSWER_CHARS = 80
"""This much prose counts as no call, and the rest is not waited for."""

Case = dict[str, Any]
Call = tuple[str, dict[str, Any]]


def read_lines(path: Path) -> list[Case]:
    return [json.loads(line) for line in path.read_text("utf-8-sig").splitlines() if line.strip()]


def load_cases(path: Path) -> dict[str, list[Case]]:
    """Read the leaderboard's data folder (its even-numbered cases), or one merged JSON Lines file."""
    cases: dict[str, list[Case]] = defaultdict(list)
    if path.is_file():
        for case in read_lines(path):
            cases[case["category"]].append(case)
        return cases
    for category in CATEGORIES:
        name = f"BFCL_v4_{category}.json"
        answers = [] if category == "irrelevance" else read_lines(path / "possible_answer" / name)
        truth = {answer["id"]: answer["ground_truth"] for answer in answers}
        for case in read_lines(path / name):
            if int(case["id"].rpartition("_")[2]) % 2 == 0:
                cases[category].append({**case, "ground_truth": truth.get(case["id"], [])})
    return cases


def json_schema(schema: dict[str, Any]) -> dict[str, Any]:
    converted = {key: value for key, value in schema.items() if key != "optional"}
    if "type" in schema:
        converted["type"] = JSON_TYPES.get(schema["type"], schema["type"])
    if "items" in schema:
        converted["items"] = json_schema(schema["items"])
    if "properties" in schema:
        converted["properties"] = {k: json_schema(v) for k, v in schema["properties"].items()}
    return converted


def functions(case: Case) -> list[dict[str, Any]]:
    return [
        {
            "name": function["name"].replace(".", "_"),
            "description": function["description"],
            "parameters": json_schema(function["parameters"]),
        }
        for function in case["function"]
    ]


def question(case: Case) -> str:
    return "\n".join(message["content"] for message in case["question"][0])


def same_value(given: Any, accepted: Any) -> bool:
    if isinstance(accepted, str) and isinstance(given, str):
        return plain(given) == plain(accepted)
    if isinstance(accepted, dict) and isinstance(given, dict):
        return same_arguments(given, accepted)
    if isinstance(accepted, list) and isinstance(given, list):
        return len(given) == len(accepted) and all(map(same_value, given, accepted))
    return isinstance(given, bool) == isinstance(accepted, bool) and bool(given == accepted)


def plain(text: str) -> str:
    """Drop what the leaderboard's own checker ignores."""
    return re.sub(r"[ ,./\-_*^]", "", text).lower().replace("'", '"')


def same_arguments(given: dict[str, Any], accepted: dict[str, Any]) -> bool:
    options = {k: v if isinstance(v, list) else [v] for k, v in accepted.items()}
    return given.keys() <= options.keys() and all(
        any(same_value(given[key], value) for value in values) if key in given else "" in values
        for key, values in options.items()
    )


def is_right(calls: list[Call], truth: list[dict[str, Any]]) -> bool:
    """Whether the calls pair off with the expected ones, in any order."""
    if not calls or not truth:
        return not calls and not truth
    [(name, accepted)] = truth[0].items()
    return any(
        called == name.replace(".", "_")
        and same_arguments(args, accepted)
        and is_right(calls[:index] + calls[index + 1 :], truth[1:])
        for index, (called, args) in enumerate(calls)
    )


def native_calls(model: str, case: Case) -> list[Call]:
    chat = ChatOllama(model=model, temperature=0, num_ctx=CONTEXT_SIZE, num_predict=REPLY_TOKENS)
    tools = [{"type": "function", "function": function} for function in functions(case)]
    reply = chat.bind_tools(tools).invoke(question(case))
    return [(call["name"], call["args"]) for call in reply.tool_calls]


def turnkeeper_calls(model: str, case: Case) -> list[Call]:
    """Every tool needs approval, so the turn stops at its first calls."""
    tools = [tool(Signature(**function, invoke=lambda *_: ""), approval=True) for function in functions(case)]
    limits = {"temperature": 0, "context_tokens": CONTEXT_SIZE, "max_tokens": REPLY_TOKENS}
    with (
        TemporaryDirectory() as folder,
        Agent(f"ollama/{model}", tools=tools, db=Path(folder) / "bfcl.db", guidance="auto", **limits) as agent,
    ):
        answer = ""
        for event in agent.stream(question(case)):
            if isinstance(event, Turn):
                return [(call.name, call.args) for call in event.pending]
            answer = answer + event.text if isinstance(event, TextDelta) else ""
            if len(answer) > ANSWER_CHARS:
                break
    return []


def main() -> None:
    sides = {"native": native_calls, "turnkeeper": turnkeeper_calls}
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="its name in Ollama")
    parser.add_argument("path", type=Path, help="the data folder of the bfcl-eval package")
    parser.add_argument("--last", type=int, default=25, help="cases from the end of each category")
    parser.add_argument("--output", type=Path, default=Path("bfcl-results.jsonl"))
    args = parser.parse_args()
    cases = load_cases(args.path)
    args.output.touch()
    done = {(row["id"], row["agent"]): row["right"] for row in read_lines(args.output)}
    chosen = [(category, case) for category in CATEGORIES for case in cases[category][-args.last :]]
    for side, make_calls in sides.items():  # A side at a time, so that the server's cache keeps its prompt's start.
        for category, case in chosen:
            if (case["id"], side) not in done:
                started = time.monotonic()
                calls = make_calls(args.model, case)
                right = done[case["id"], side] = is_right(calls, case["ground_truth"])
                row = {"id": case["id"], "category": category, "agent": side, "right": right, "calls": calls}
                with args.output.open("a", encoding="utf-8") as saved:
                    print(json.dumps(row | {"seconds": round(time.monotonic() - started, 1)}), file=saved)
    figures = {}
    for part in (*CATEGORIES, "all"):
        ids = [case["id"] for category, case in chosen if part in (category, "all")]
        figures[part] = {"cases": len(ids)} | {side: sum(done[case_id, side] for case_id in ids) for side in sides}
    print(json.dumps({"model": args.model} | figures, indent=2))


if __name__ == "__main__":
    main()
