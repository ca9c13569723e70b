"""One agent's side of the cost benchmark. `cost.py` runs it as: cost_agents.py WHAT COUNT, in an empty folder."""

import itertools
import json
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import partial
from typing import Any

import psutil
from cost_workload import SYSTEM_PROMPT, answer, look_up, prose, question

Send = Callable[[str], str]
_KEEP_TURNS, _FOLD_TURNS = 5, 6
_ITEMS_A_TURN = 4
BASELINE = "create_agent, summarizing"
ALTERNATING = "alternating"
CROWD = "Turnkeeper, many sessions"


def windows() -> Iterator[int]:
    """How many earlier messages each turn is sent, as under Turnkeeper's default settings."""
    turns = itertools.chain(range(_KEEP_TURNS), itertools.cycle(range(_KEEP_TURNS, _KEEP_TURNS + _FOLD_TURNS)))
    return (count * _ITEMS_A_TURN for count in turns)


@contextmanager
def turnkeeper(path: str, **settings: Any) -> Iterator[Send]:
    """The tool is not marked idempotent, so each call pays for two writes synced to disk."""
    from turnkeeper import Agent

    with Agent("openai/mock", tools=[look_up], db=path, system_prompt=SYSTEM_PROMPT, **settings) as agent:
        yield lambda text: agent.send(text, session_id="s").reply


@contextmanager
def langchain(path: str, summarize: bool) -> Iterator[Send]:
    from langchain.agents import create_agent
    from langchain.agents.middleware import SummarizationMiddleware
    from langchain_openai import ChatOpenAI
    from langgraph.checkpoint.sqlite import SqliteSaver

    model = ChatOpenAI(model="mock", use_responses_api=False)
    middleware = [SummarizationMiddleware(model, trigger=("messages", 40), keep=("messages", 20))] if summarize else []
    with SqliteSaver.from_conn_string(path) as saver:
        agent = create_agent(model, [look_up], system_prompt=SYSTEM_PROMPT, middleware=middleware, checkpointer=saver)
        config: Any = {"configurable": {"thread_id": "s"}}
        yield lambda text: agent.invoke({"messages": [("user", text)]}, config)["messages"][-1].text


@contextmanager
def pydantic_ai(path: str) -> Iterator[Send]:
    """It has no storage of its own, so the history stays in memory."""
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel

    agent = Agent(OpenAIChatModel("mock"), instructions=SYSTEM_PROMPT, tools=[look_up])
    history: list[Any] = []
    window = windows()

    def send(text: str) -> str:
        del history[: len(history) - next(window)]
        result = agent.run_sync(text, message_history=history)
        history.extend(result.new_messages())
        return result.output

    yield send


@contextmanager
def agents_sdk(path: str) -> Iterator[Send]:
    from agents import (
        Agent,
        OpenAIChatCompletionsModel,
        RunConfig,
        Runner,
        SQLiteSession,
        function_tool,
        set_tracing_disabled,
    )
    from openai import AsyncOpenAI

    set_tracing_disabled(True)  # Its traces would go to OpenAI.
    model = OpenAIChatCompletionsModel("mock", AsyncOpenAI())
    agent = Agent("assistant", instructions=SYSTEM_PROMPT, tools=[function_tool(look_up)], model=model)
    configs = (RunConfig(session_settings={"limit": limit}) for limit in windows())
    with closing(SQLiteSession("s", path)) as session:
        yield lambda text: Runner.run_sync(agent, text, session=session, run_config=next(configs)).final_output


AGENTS: dict[str, Callable[[str], AbstractContextManager[Send]]] = {
    "Turnkeeper": turnkeeper,
    "Turnkeeper, recall off": partial(turnkeeper, recall_tokens=0),
    BASELINE: partial(langchain, summarize=True),
    "create_agent": partial(langchain, summarize=False),
    "Pydantic AI, same window": pydantic_ai,
    "OpenAI Agents SDK, same window": agents_sdk,
}


def converse(name: str, turns: int) -> dict[str, list[float]]:
    """Each turn's CPU time in ms, over all of the process's threads, and the resident memory after it in MB."""
    cpu, memory, process = [], [], psutil.Process()
    with AGENTS[name]("agent.db") as send:
        for turn in range(1, turns + 1):
            cpu.append(timed(name, send, turn))
            memory.append(round(process.memory_info().rss / 1e6, 1))
    return {"cpu": cpu, "memory": memory}


def alternate(turns: int) -> dict[str, list[float]]:
    """Each turn's CPU time for two agents that take short blocks of turns in turn, and so meet the same machine."""
    cpu: dict[str, list[float]] = {"Turnkeeper": [], BASELINE: []}
    with ExitStack() as stack:
        agents = [(name, stack.enter_context(AGENTS[name](f"{place}.db"))) for place, name in enumerate(cpu)]
        for first in range(1, turns + 1, _FOLD_TURNS):
            agents.reverse()
            for name, send in agents:
                cpu[name] += [timed(name, send, turn) for turn in range(first, first + _FOLD_TURNS)]
    return cpu


def crowd(sessions: int) -> dict[str, list[float]]:
    """The resident memory in MB after each of many sessions, of one turn each and without a call."""
    from turnkeeper import Agent

    memory, process = [], psutil.Process()
    with Agent("openai/mock", tools=[look_up], db="agent.db", system_prompt=SYSTEM_PROMPT) as agent:
        for number in range(sessions):
            agent.send(prose(f"message {number}", 100), user_id=f"u{number // 10}", session_id=f"s{number}")
            memory.append(round(process.memory_info().rss / 1e6, 1))
    return {"memory": memory}


def timed(name: str, send: Send, turn: int) -> float:
    text, started = question(turn), time.process_time()
    reply = send(text)
    spent = time.process_time() - started
    if reply != answer(turn):
        raise SystemExit(f"{name} gave a wrong reply in turn {turn}: {reply!r}")
    return round(spent * 1000, 2)


if __name__ == "__main__":
    measure = {ALTERNATING: alternate, CROWD: crowd}.get(sys.argv[1], partial(converse, sys.argv[1]))
    print(json.dumps(measure(int(sys.argv[2]))))
