"""How often a table or a draft comes back revised exactly, with all else as it was.

python benchmarks/revisions.py MODEL [--set held_out|tuning] [--guidance off]
"""

import argparse
import json
import re
import time
from pathlib import Path

import yaml

from turnkeeper import Agent

CASES = yaml.safe_load(Path(__file__).with_suffix(".yaml").read_text(encoding="utf-8"))


def parts_of(text, is_table):
    """A table's rows, or a draft's sentences."""
    if not is_table:
        return [part.strip() for part in re.split(r"\n|(?<=[.?!]) |(?<=[。？！])", text) if part.strip()]
    lines = [line.strip() for line in text.splitlines() if line.strip().startswith("|") and "---" not in line]
    return [" | ".join(cell.strip(" *") for cell in line[1:-1].split("|")) for line in lines]


def matches(part, wanted):
    cells, patterns = part.split(" | "), wanted.split(" | ")
    return len(cells) == len(patterns) and all(
        re.search(pattern[1:], cell, re.I) if pattern.startswith("~") else cell.casefold() == pattern.casefold()
        for cell, pattern in zip(cells, patterns, strict=True)
    )


def is_right(before, message, reply):
    is_table = "|" in before
    old, new = parts_of(before, is_table), parts_of(reply, is_table)
    wanted = message.get("table") or list(filter(None, (message.get("change", {}).get(part, part) for part in old)))
    for added in message.get("add", ()):
        if not (found := [part for part in new if part not in old and matches(part, added)]):
            return False
        new.remove(found[0])
    # Words of the model's own may stand around a draft.
    starts = [0] if is_table and len(new) == len(wanted) else [] if is_table else range(len(new) - len(wanted) + 1)
    gone = [part for part in message.get("change", ()) if part in new]
    return not gone and any(all(map(matches, new[start:], wanted)) for start in starts)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--set", default="held_out", choices=list(CASES))
    parser.add_argument("--guidance")
    given = parser.parse_args()
    rows, nowhere = [], dict.fromkeys(("geocoding_url", "forecast_url"), "http://127.0.0.1:9")
    for case in CASES[given.set]:
        history = [{"role": "user", "content": case["request"]}, {"role": "assistant", "content": case["reply"]}]
        for message in case["messages"]:
            with Agent(given.model, db=":memory:", guidance=given.guidance, **nowhere) as agent:
                began = time.monotonic()
                turn = agent.send(message["say"], session_id=agent.sessions.load({"history": history}).id)
            asks = message.keys() != {"say"}
            right = is_right(case["reply"], message, turn.reply) if asks else not turn.files
            row = {"right": right, "wrongly_changed": bool(turn.files) and not right, "say": message["say"]}
            rows.append(row | {"seconds": round(time.monotonic() - began), "reply": turn.reply})
            print(json.dumps(rows[-1], ensure_ascii=False), flush=True)
    right, changed, seconds = (sum(row[name] for row in rows) for name in ("right", "wrongly_changed", "seconds"))
    print(f"{right}/{len(rows)} right, {changed} changed wrongly, {seconds / len(rows):.0f} s a turn")


if __name__ == "__main__":
    main()
