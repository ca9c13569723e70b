"""Single calls on the Berkeley Function Calling Leaderboard: guidance, native calls and LangChain's `create_agent`.

    python benchmarks/bfcl.py smollm3 PATH

Each side is scored on the first calls that it would run.
"""

import argparse
import json
import re
from collections import Counter, defaultdict
from pathlib import Path
from typing import Any

from first_step import SIDES, Call, Case, read_lines, take_steps

CATEGORIES = ("simple_python", "multiple", "parallel", "irrelevance")
JSON_TYPES = {"dict": "object", "float": "number", "tuple": "array", "any": "string"}
NOW = "2026-03-10T09:00:00+00:00"
SYSTEM = "You are a helpful assistant."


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


def as_decision(case: Case) -> Case:
    """The leaderboard does not say which functions change anything, so each counts as one that does."""
    tools = [
        {
            "name": function["name"].replace(".", "_"),
            "description": function["description"],
            "parameters": json_schema(function["parameters"]),
            "changes": True,
        }
        for function in case["function"]
    ]
    message = "\n".join(message["content"] for message in case["question"][0])
    return {"id": case["id"], "now": NOW, "system": SYSTEM, "tools": tools, "history": [], "message": message}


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="its name in Ollama")
    parser.add_argument("path", type=Path, help="the data folder of the bfcl-eval package")
    parser.add_argument("--last", type=int, default=15, help="cases from the end of each category")
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument("--jobs", type=int, default=1, help="cases at once, up to OLLAMA_NUM_PARALLEL")
    parser.add_argument("--output", type=Path, default=Path("bfcl-results.jsonl"))
    args = parser.parse_args()
    cases = load_cases(args.path)
    chosen = [(category, case) for category in CATEGORIES for case in cases[category][-args.last :]]
    for side in args.sides:
        rows = take_steps(args.model, side, [as_decision(case) for _, case in chosen], args.output, args.jobs)
        right: Counter[str] = Counter()
        for (category, case), row in zip(chosen, rows, strict=True):
            right[category] += is_right(row["calls"], case["ground_truth"])
        print(json.dumps({"model": args.model, "side": side, "right": f"{right.total()}/{len(chosen)}"} | right))


if __name__ == "__main__":
    main()
