"""`pytest -m live -s`: the real model that AGENT_MODEL names, through the terminal, a new process each turn."""

import json
import subprocess
import sys

import pytest

from turnkeeper import Agent, tool

pytestmark = pytest.mark.live

CONVERSATIONS = {
    "english": (
        ["Likes tables.", "Has a meeting on Wednesday."],
        "I care about efficiency. Draw up my plan for this week.",
        "Drop Wednesday's meeting and put reading time there.",
    ),
    "chinese": (
        ["喜欢表格。", "周三有会议。"],
        "我是个注重效率的人，帮我整理一份本周计划。",
        "删掉周三的会议，换成读书时间。",
    ),
}


def ask(message):
    command = [sys.executable, "-m", "turnkeeper", "ask", "--json", "--session", "plan", message]
    turn = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    print(f"\n> {message}", *(f"[{call['name']}: {call['status']}]" for call in turn["calls"]), turn["reply"], sep="\n")
    return turn


@pytest.mark.parametrize("language", CONVERSATIONS)
def test_the_weekly_plan_carries_over_a_restart(language):
    profile, first, second = CONVERSATIONS[language]
    with Agent() as agent:
        agent.profiles.set(profile)
        plan, revised = ask(first), ask(second)
        (trace,) = agent.sessions.trace("plan", turn=2)
    prompts = [json.dumps(step.details["request"], ensure_ascii=False) for step in trace.steps if step.kind == "model"]
    assert any(first in prompt for prompt in prompts)
    assert plan["reply"] and revised["reply"]
    if language == "english":
        assert {"get_user_profile", "render_markdown_table"} <= {call["name"] for call in plan["calls"]}
        rows = [row.lower() for row in revised["reply"].splitlines() if row.startswith("|")]
        assert any("read" in row for row in rows)
        assert not any("wed" in row and "meeting" in row for row in rows)


def test_an_approved_call_runs_once_after_a_restart():
    billed = []

    @tool(approval=True)
    def send_invoice(customer: str, amount: float) -> str:
        """Send an invoice. Use it when the user asks to bill someone."""
        billed.append(amount)
        return f"Invoice 1042 was sent to {customer}."

    with Agent(tools=[send_invoice]) as agent:
        turn = agent.send("Send the bakery an invoice for 250.", session_id="books")
    assert (turn.status, billed) == ("needs_approval", [])
    with Agent(tools=[send_invoice]) as agent:
        turn = agent.resume("books", decisions=[{"type": "approve"}])
    print(turn.reply)
    assert (turn.status, billed) == ("answered", [250])
