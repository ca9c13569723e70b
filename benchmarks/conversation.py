"""Everyday conversations on a real Ollama: Turnkeeper beside LangChain's `create_agent`.

    python benchmarks/conversation.py smollm2 --output conversation.jsonl

The two agents take each scenario in turn, so that a busy moment costs both alike.
"""

import argparse
import json
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from pathlib import Path
from typing import Any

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

CONTEXT_TOKENS = 8192
REPLY_TOKENS = 512
REQUESTS_A_TURN = 6
"""Turnkeeper's five rounds and its last answer."""

Row = dict[str, Any]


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


def measure(path: Path, model: str) -> Iterator[Row]:
    file = load_scenarios(path)
    limits = {"temperature": 0, "context_tokens": CONTEXT_TOKENS, "max_tokens": REPLY_TOKENS}
    for scenario in file.scenarios:
        players = {
            "create_agent": create_agent_player(file, scenario, model),
            "turnkeeper": turnkeeper_player(file, scenario, f"ollama/{model}", guidance="auto", **limits),
        }
        for agent, player in players.items():
            for outcome in play(file, scenario, player):
                yield {"agent": agent, "file": path.stem} | asdict(outcome)


def totals(rows: list[Row]) -> Row:
    return {
        "turns": len(rows),
        "right": sum(not row["faults"] for row in rows),
        "unasked_side_effects": sum(row["unasked"] for row in rows),
        "requests": sum(row["played"]["requests"] for row in rows),
        "output_tokens": sum(row["played"]["output_tokens"] for row in rows),
        "seconds": round(sum(row["seconds"] for row in rows)),
    }


def summary(rows: list[Row]) -> Row:
    parts = {name: [row for row in rows if row["file"] == name] for name in {row["file"]: 0 for row in rows}}
    parts["chinese"] = [row for row in rows if any("一" <= char <= "鿿" for char in row["user"])]
    figures: Row = {
        name: {agent: totals([r for r in part if r["agent"] == agent]) for agent in ("create_agent", "turnkeeper")}
        for name, part in (parts | {"all": rows}).items()
    }
    ours, theirs = (figures["all"][agent]["seconds"] for agent in ("turnkeeper", "create_agent"))
    return figures | {"time_ratio": round(ours / max(theirs, 1), 2)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("model", help="its name in Ollama")
    parser.add_argument("files", nargs="*", type=Path, default=sorted(SHIPPED.glob("*.yaml")))
    parser.add_argument("--output", type=Path, default=Path("conversation.jsonl"), help="every turn, as it comes")
    args = parser.parse_args()
    # Loading the model is nobody's time.
    ChatOllama(model=args.model, num_ctx=CONTEXT_TOKENS, num_predict=1).invoke("Hello")
    rows = []
    with args.output.open("w", encoding="utf-8") as saved:
        for path in args.files:
            for row in measure(path, args.model):
                rows.append(row)
                print(json.dumps(row, ensure_ascii=False), file=saved, flush=True)
    print(json.dumps({"model": args.model} | summary(rows), indent=2))


if __name__ == "__main__":
    main()
