"""A fact from turn 3, asked for at turn 60 on a real model, with recall on and off.

    python benchmarks/recall_live.py ollama/qwen2.5

Turns 1 to 59 are loaded, not generated, together with a summary that leaves the fact out, as summaries do.
So only turn 60 reaches the model: one request with recall on and one with it off. No tool is offered.
"""

import argparse
from datetime import UTC, datetime, timedelta
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from turnkeeper import Agent
from turnkeeper.settings import Settings
from turnkeeper.storage.entries import Entry

FACT = "By the way, the code for my bicycle lock is 4719."
QUESTION = "What is the code for my bicycle lock?"
ANSWER = "4719"
FACT_TURN, LAST_TURN = 3, 60
SUMMARY = "The user asked for short tips on everyday skills and hobbies, and the assistant gave them."
SKILLS = ("baking", "chess", "running", "drawing", "gardening", "swimming", "sewing", "singing", "writing code", "yoga")
TIPS = (
    ("How do I start with {}?", "Begin {} with ten minutes a day."),
    ("How do I get better at {}?", "Practise {} often, and note your mistakes."),
    ("Is {} expensive?", "No, {} needs little money at first."),
    ("Can children learn {}?", "Yes, children pick up {} quickly."),
    ("Should I take a class in {}?", "A class in {} helps you avoid bad habits."),
    ("When is the best time for {}?", "Do {} when you are rested."),
)


def history() -> dict[str, Any]:
    turns = [(ask.format(skill), tip.format(skill)) for (ask, tip), skill in product(TIPS, SKILLS)]
    turns[FACT_TURN - 1] = (FACT, "Noted.")
    messages = [
        {"role": role, "content": text}
        for turn in turns[: LAST_TURN - 1]
        for role, text in zip(("user", "assistant"), turn, strict=True)
    ]
    return {"history": messages, "createdAt": (datetime.now(UTC) - timedelta(days=30)).isoformat()}


def ask(model: str, recall_tokens: int, db: Path) -> None:
    with Agent(model, tools=[], db=db, recall_tokens=recall_tokens, embeddings="off") as agent:
        session = agent.sessions.load(history())
        folded = {"through": session.turns - agent.setup.settings.keep_turns}
        agent.setup.store.journal(session.id, session.user_id).record(Entry("summary", session.turns, SUMMARY, folded))
        turn = agent.send(QUESTION, session_id=session.id)
        (trace,) = agent.sessions.trace(session.id, last=1)
    recalled = [record["text"] for step in trace.steps for record in step.details.get("recalled", ())]
    in_prompt = any(FACT in str(step.details.get("request")) for step in trace.steps)
    outcome = "right" if ANSWER in turn.reply else "wrong"
    print(f"Recall {'on' if recall_tokens else 'off'}, turn {trace.number}: {outcome}")
    print(f"  recalled: {recalled}\n  fact in the prompt: {in_prompt}\n  reply: {turn.reply!r}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("model", help="provider/name, or local")
    model = parser.parse_args().model
    with TemporaryDirectory() as folder:
        for recall_tokens in (Settings.recall_tokens, 0):
            ask(model, recall_tokens, Path(folder, f"{recall_tokens}.db"))


if __name__ == "__main__":
    main()
