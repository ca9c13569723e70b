"""An agent's first step on a case, by each side that is compared: the calls that it would run, or its reply."""

import json
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from langchain.agents import create_agent
from langchain_core.tools import StructuredTool
from langchain_ollama import ChatOllama

from turnkeeper import Agent, tool
from turnkeeper.calls.signature import Signature

CONTEXT_TOKENS = 4096
REPLY_TOKENS = 256
LIMITS = {"temperature": 0, "context_tokens": CONTEXT_TOKENS, "max_tokens": REPLY_TOKENS, "request_timeout": 1800}

Case = dict[str, Any]
Call = tuple[str, dict[str, Any]]
Row = dict[str, Any]


def read_lines(path: Path) -> list[Case]:
    return [json.loads(line) for line in path.read_text("utf-8-sig").splitlines() if line.strip()]


def turnkeeper_step(model: str, case: Case, guidance: str) -> tuple[list[Call], str]:
    """Every tool needs approval, so the turn stops at its first calls."""
    tools = [
        tool(
            Signature(each["name"], each["description"], each["parameters"], lambda *_: ""),
            side_effects=each["changes"],
            approval=True,
        )
        for each in case["tools"]
    ]
    own = {"system_prompt": case["system"], "clock": lambda: datetime.fromisoformat(case["now"])}
    with Agent(f"ollama/{model}", tools=tools, db=":memory:", guidance=guidance, **own, **LIMITS) as agent:
        session = agent.sessions.load({"history": case["history"]}).id if case["history"] else None
        turn = agent.send(case["message"], session_id=session)
        return [(call.name, call.args) for call in turn.pending], turn.reply


def create_agent_step(model: str, case: Case) -> tuple[list[Call], str]:
    tools = [
        StructuredTool(name=each["name"], description=each["description"], args_schema=each["parameters"], func=str)
        for each in case["tools"]
    ]
    agent = create_agent(
        ChatOllama(model=model, temperature=0, num_ctx=CONTEXT_TOKENS, num_predict=REPLY_TOKENS),
        tools,
        system_prompt=f"{case['system']} Today is {datetime.fromisoformat(case['now']):%A %Y-%m-%d}.",
        interrupt_before=["tools"],
    )
    reply = agent.invoke({"messages": [*case["history"], ("user", case["message"])]})["messages"][-1]
    return [(call["name"], call["args"]) for call in reply.tool_calls], str(reply.text)


SIDES: dict[str, Callable[[str, Case], tuple[list[Call], str]]] = {
    "guided": partial(turnkeeper_step, guidance="on"),
    "native": partial(turnkeeper_step, guidance="off"),
    "create_agent": create_agent_step,
}


def take_steps(model: str, side: str, cases: Sequence[Case], output: Path, jobs: int) -> list[Row]:
    """A row for each case. Each is saved as it comes, and a run that was stopped goes on from there."""
    output.touch()
    rows = {row["id"]: row for row in read_lines(output) if (row["model"], row["side"]) == (model, side)}

    def take(share: Sequence[Case]) -> None:
        for case in share:
            started = time.monotonic()
            calls, reply = SIDES[side](model, case)
            seconds = round(time.monotonic() - started, 1)
            row = {"id": case["id"], "model": model, "side": side, "calls": calls, "reply": reply, "seconds": seconds}
            rows[case["id"]] = row
            with output.open("a", encoding="utf-8") as saved:
                saved.write(json.dumps(row, ensure_ascii=False) + "\n")

    if left := [case for case in cases if case["id"] not in rows]:
        take(left[:1])  # The server now has the prompt's start, for every job.
        size = len(left) // jobs + 1  # Neighbouring cases share a prompt, so a job takes a run of them.
        with ThreadPoolExecutor(jobs) as pool:
            list(pool.map(take, [left[start : start + size] for start in range(1, len(left), size)]))
    return [rows[case["id"]] for case in cases]
