"""`pytest -m live -s`: the real model that AGENT_MODEL names, through the terminal, a new process each turn."""

import json
import re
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
PRICES = (
    "# Prices\n\nThe desk lamp costs 40 euros.\n\nThe floor lamp costs 95 euros.\n\nThe wall lamp costs 60 euros.\n"
)


def ask(message):
    command = [sys.executable, "-m", "turnkeeper", "ask", "--json", "--session", "work", message]
    turn = json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)
    calls = (f"[{call['name']}: {call['status']}]" for call in turn["calls"])
    print(f"\n> {message}", *calls, turn["reply"], sep="\n", flush=True)
    return turn["reply"]


def rows_of(reply):
    lines = [line.strip() for line in reply.splitlines() if line.strip().startswith("|") and "---" not in line]
    return [" | ".join(cell.strip() for cell in line.strip("|").split("|")) for line in lines]


def assert_one_row_changed(before, after, old, new):
    """One row matched `old` and now matches `new`. Every other is there as it was, in its place."""
    assert len(before) == len(after) > 2
    ((was, now),) = [pair for pair in zip(before, after, strict=True) if pair[0] != pair[1]]
    assert re.search(old, was, re.I) and re.search(new, now, re.I)


@pytest.mark.parametrize("language", CONVERSATIONS)
def test_the_weekly_plan_is_revised_after_a_restart_with_its_other_rows_intact(language):
    profile, first, second = CONVERSATIONS[language]
    with Agent() as agent:
        agent.profiles.set(profile)
    plan, revised = rows_of(ask(first)), rows_of(ask(second))
    assert_one_row_changed(plan, revised, "wed|三", "read|读")
    assert not any(re.search("wed.*meeting|三.*会议", row, re.I) for row in revised)


def test_documents_become_a_table_and_an_email_and_both_are_revised(tmp_path, monkeypatch):
    (tmp_path / "documents").mkdir()
    (tmp_path / "documents/prices.md").write_text(PRICES)
    monkeypatch.setenv("AGENT_DOCUMENTS_DIR", str(tmp_path / "documents"))
    assert "95" in ask("Search my documents for the lamp prices.")
    table = rows_of(ask("Put them in a table."))
    assert_one_row_changed(table, rows_of(ask("The floor lamp is 85 now.")), "floor.*95", "floor.*85")
    draft = ask("Write a short email to Ms Okafor with these prices.")
    assert "85" in draft and "Ms" in draft
    assert re.sub(r"Dr\.?", "", ask("It's Dr Okafor, not Ms.")).strip() == re.sub(r"Ms\.?", "", draft).strip()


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
