"""Everyday conversations played whole on a real Ollama: guidance, native calls and LangChain's `create_agent`.

python benchmarks/conversation.py smollm2 --output conversation.jsonl
"""

import argparse
import json
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Any

from first_step import CONTEXT_TOKENS, LIMITS, REPLY_TOKENS, SIDES, Row
from langchain.agents import create_agent
from langchain.agents.middleware import ModelCallLimitMiddleware
from langchain_core.tools import StructuredTool
from langchain_ollama import ChatOllama
from langgraph.checkpoint.memory import InMemorySaver

from turnkeeper.evaluation import (
    SHIPPED,
    MadeCall,
    Played,
    Player,
    Scenario,
    ScenarioFile,
    load_scenarios,
    play,
    turnkeeper_player,
)
from turnkeeper.evaluation.scenario import CannedTool

REQUESTS_A_TURN = 6
"""Turnkeeper's five rounds and its last answer."""


@contextmanager
def create_agent_player(file: ScenarioFile, scenario: Scenario, model: str) -> Iterator[Player]:
    ran: list[MadeCall] = []

    def as_tool(canned: CannedTool) -> StructuredTool:
        def invoke(**args: Any) -> str:
            ran.append(MadeCall(canned.name, args))
            return canned.result_for(args)

        return StructuredTool(
            name=canned.name, description=canned.description, args_schema=canned.parameters, func=invoke
        )

    agent = create_agent(
        ChatOllama(model=model, temperature=0, num_ctx=CONTEXT_TOKENS, num_predict=REPLY_TOKENS),
        [as_tool(each) for each in file.tools_for(scenario)],
        system_prompt=scenario.system_prompt or file.system_prompt,
        middleware=[ModelCallLimitMiddleware(run_limit=REQUESTS_A_TURN)],
        checkpointer=InMemorySaver(),
    )
    seen = 0

    def send(message: str) -> Played:
        nonlocal seen
        ran.clear()
        state = agent.invoke({"messages": [("user", message)]}, {"configurable": {"thread_id": "scenario"}})
        new, seen = state["messages"][seen:], len(state["messages"])
        usage = [each.usage_metadata for each in new if getattr(each, "usage_metadata", None)]
        return Played(str(new[-1].text), list(ran), len(usage), sum(each["output_tokens"] for each in usage))

    yield send


def player(side: str, file: ScenarioFile, scenario: Scenario, model: str) -> AbstractContextManager[Player]:
    if side == "create_agent":
        return create_agent_player(file, scenario, model)
    guidance = "on" if side == "guided" else "off"
    return turnkeeper_player(file, scenario, f"ollama/{model}", guidance=guidance, **LIMITS)


def totals(rows: list[Row]) -> Row:
    return {
        "right": f"{sum(not row['faults'] for row in rows)}/{len(rows)}",
        "unasked_side_effects": sum(row["unasked"] for row in rows),
        "requests": sum(row["played"]["requests"] for row in rows),
        "seconds": round(sum(row["seconds"] for row in rows)),
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="its name in Ollama")
    parser.add_argument("files", nargs="*", type=Path, default=sorted(SHIPPED.glob("*.yaml")))
    parser.add_argument("--sides", nargs="+", choices=SIDES, default=list(SIDES))
    parser.add_argument("--output", type=Path, default=Path("conversation.jsonl"), help="every turn, as it comes")
    args = parser.parse_args()
    # Loading the model is nobody's time.
    ChatOllama(model=args.model, num_ctx=CONTEXT_TOKENS, num_predict=1).invoke("Hello")
    with args.output.open("w", encoding="utf-8") as saved:
        for path, side in product(args.files, args.sides):
            file, rows = load_scenarios(path), []
            heading = {"model": args.model, "side": side, "file": path.stem}
            for scenario in file.scenarios:
                for outcome in play(file, scenario, player(side, file, scenario, args.model)):
                    rows.append(heading | asdict(outcome))
                    print(json.dumps(rows[-1], ensure_ascii=False), file=saved, flush=True)
            print(json.dumps(heading | totals(rows)))


if __name__ == "__main__":
    main()
