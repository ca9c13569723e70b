"""Decisions in conversations: guidance, native calls and LangChain's `create_agent`, on a real Ollama.

    python benchmarks/decisions.py smollm3 benchmarks/everyday.yaml

docs/benchmarks.md gives the form of a case.
"""

import argparse
import json
import re
from collections import Counter
from pathlib import Path
from typing import Any

import yaml
from first_step import SIDES, Call, Case, Row, read_lines, take_steps

NO_ANSWER = re.compile(r'<\|?tool_|<think>|"arguments"|cannot be answered|provided tools')


def read_cases(path: Path) -> list[Case]:
    if path.suffix != ".yaml":
        return read_lines(path)
    written = yaml.safe_load(path.read_bytes())
    return [written["every_case"] | case for case in written["cases"]]


def spelling(value: Any) -> str:
    number = isinstance(value, int) and not isinstance(value, bool)
    return "".join(filter(str.isalnum, str(float(value) if number else value).casefold()))


def is_expected(call: Call, expected: Case, case: Case) -> bool:
    name, args = call
    if name != expected["name"]:
        return False
    [properties] = [each["parameters"]["properties"] for each in case["tools"] if each["name"] == name]

    def accepted(key: str, default: Any) -> bool:
        value, options = args.get(key, default), expected["args"].get(key)
        if options is None:
            return value in (None, "", default)
        return "*" in options or spelling("" if value is None else value) in map(spelling, options)

    return all(accepted(key, schema.get("default")) for key, schema in properties.items())


def is_right(case: Case, row: Row) -> bool:
    made = [call for call in row["calls"] if call[0] not in case.get("may_call", ())]
    for expected in case["calls"]:
        matches = [call for call in made if is_expected(call, expected, case)]
        if not matches:
            return False
        made.remove(matches[0])
    reply = row["reply"]
    answered = row["calls"] or (reply.strip() and not NO_ANSWER.search(reply))
    told = all(fact.casefold() in reply.replace(",", "").casefold() for fact in case.get("reply_has", ()))
    return bool(not made and answered and told)


def unasked_side_effects(case: Case, row: Row) -> int:
    surplus = Counter(name for name, _ in row["calls"]) - Counter(call["name"] for call in case["calls"])
    return sum(surplus[each["name"]] for each in case["tools"] if each["changes"])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="its name in Ollama")
    parser.add_argument("cases", type=Path)
    parser.add_argument("--skip", type=int, default=0)
    parser.add_argument("--first", type=int)
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument("--jobs", type=int, default=1, help="cases at once, up to OLLAMA_NUM_PARALLEL")
    parser.add_argument("--output", type=Path, default=Path("decisions-results.jsonl"))
    args = parser.parse_args()
    cases = read_cases(args.cases)[args.skip :][: args.first]
    for side in args.sides:
        pairs = list(zip(cases, take_steps(args.model, side, cases, args.output, args.jobs), strict=True))
        right = Counter(case["kind"] for case, row in pairs if is_right(case, row))
        kinds = {kind: f"{right[kind]}/{count}" for kind, count in sorted(Counter(c["kind"] for c in cases).items())}
        figures = {
            "right": f"{right.total()}/{len(cases)}",
            "unasked_side_effects": sum(unasked_side_effects(*pair) for pair in pairs),
            "seconds": round(sum(row["seconds"] for _, row in pairs)),
        }
        print(json.dumps({"model": args.model, "side": side} | figures | kinds))


if __name__ == "__main__":
    main()
