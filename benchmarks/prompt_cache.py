"""Does a later turn reuse Ollama's prompt cache? The same conversation runs twice, once with its prefix spoilt.

Ollama counts cached tokens among those that it read, so the time that it spent on the prompt is the evidence.
"""

import argparse
import itertools
import sys
import uuid
from statistics import median

from turnkeeper import Agent

RULES = " ".join(f"Shelf {number} holds {number * 7 % 23} boxes." for number in range(1, 25))
QUESTIONS = [f"How many boxes does shelf {number} hold? Answer in a few words." for number in (3, 17, 8, 21, 12, 5)]
MOST_OF_COLD = 0.5


def prompt_costs(model: str, turns: int, spoil: bool) -> list[tuple[int, float]]:
    """The tokens of each turn's first request, and the seconds that Ollama took to read them."""
    costs, mark = [], uuid.uuid4().hex[:8]
    with Agent(model, tools=[], db=":memory:", max_tokens=24, keep_turns=turns) as agent:
        for question in itertools.islice(itertools.cycle(QUESTIONS), turns):
            mark = uuid.uuid4().hex[:8] if spoil else mark
            turn = agent.send(question, session_id="s", system_prompt=f"{mark}. You keep a storeroom. {RULES}")
            details = next(step.details for step in turn.steps if step.kind == "model")
            costs.append((details["input_tokens"], details["extra"]["prompt_seconds"]))
    return costs


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", help="ollama/NAME, on a server that nothing else is using")
    parser.add_argument("--turns", type=int, default=4)
    args = parser.parse_args()
    if not args.model.startswith("ollama/") or args.turns < 2:
        parser.error("Give an ollama/NAME model and at least two turns.")
    usual, spoilt = (prompt_costs(args.model, args.turns, spoil) for spoil in (False, True))
    print("| Turn | Prompt tokens | Seconds reading | with the prefix spoilt |\n| --- | --- | --- | --- |")
    for number, ((tokens, seconds), (_, cold)) in enumerate(zip(usual, spoilt, strict=True), 1):
        print(f"| {number} | {tokens} | {seconds:.2f} | {cold:.2f} |")
    share = median(seconds / cold for (_, seconds), (_, cold) in zip(usual[1:], spoilt[1:], strict=True))
    print(f"\nA later turn takes {share:.2f}x the time: the cache is {'' if share < MOST_OF_COLD else 'NOT '}reused.")
    return share >= MOST_OF_COLD


if __name__ == "__main__":
    sys.exit(main())
