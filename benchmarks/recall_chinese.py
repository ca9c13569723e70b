"""Recall in Chinese, by words and with each embedder named.

    python benchmarks/recall_chinese.py off local/multilingual

The cases are model-written and model-labelled. One with no `said` is a general question, which should recall nothing.
"""

import argparse
import json
from pathlib import Path
from tempfile import TemporaryDirectory

from turnkeeper import Agent
from turnkeeper.testing import ScriptedModel


def measure(agent: Agent, cases: list[dict[str, str]]) -> str:
    facts = [case for case in cases if "said" in case]
    for case in facts:
        agent.sessions.load({"history": [{"role": "user", "content": case["said"]}]})
    first = among_three = recalled = needless = 0
    for case in facts:
        found = [hit.text for hit in agent.recall(case["asked"], k=3)]
        first += case["said"] in found[:1]
        among_three += case["said"] in found
    for case in cases:
        turn = agent.send(case["asked"], session_id="asking")
        agent.sessions.delete("asking")
        recalled += "said" in case and case["said"] in turn.reply
        needless += "said" not in case and any(fact["said"] in turn.reply for fact in facts)
    return (
        f"of {len(facts)} facts, {first} first, {among_three} among three, {recalled} recalled unasked; "
        f"{needless} of {len(cases) - len(facts)} general questions recalled something"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("embeddings", nargs="+")
    cases = [json.loads(line) for line in Path(__file__).with_suffix(".jsonl").read_text("utf-8").splitlines()]
    for name in parser.parse_args().embeddings:
        echo = ScriptedModel(*[lambda request: request.messages[-1].content] * len(cases))
        with (
            TemporaryDirectory() as folder,
            Agent(echo, tools=[], db=Path(folder, "recall.db"), embeddings=name, recall_scope="user") as agent,
        ):
            print(f"{name}: {measure(agent, cases)}", flush=True)


if __name__ == "__main__":
    main()
