"""What recall finds, and what it costs.

    python benchmarks/recall.py quality locomo10.json [--embeddings local] [--sittings] [--alternating]
    python benchmarks/recall.py scale locomo10.json
    python benchmarks/recall.py turns locomo10.json

The data is LoCoMo (Maharana et al., ACL 2024; CC BY-NC 4.0), from github.com/snap-research/LoCoMo.
No chat model is used. `--db` names an empty Postgres database to use in place of a temporary SQLite file.
"""

import argparse
import json
import random
import re
import sqlite3
import statistics
import time
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from itertools import cycle, groupby, islice
from pathlib import Path
from tempfile import TemporaryDirectory

from turnkeeper import Agent
from turnkeeper.storage.entries import Entry
from turnkeeper.testing import ScriptedModel

K = 10
ADVERSARIAL = 5
WINDOW_TURNS = 8
SAMPLES = 100


@dataclass(frozen=True)
class Conversation:
    name: str
    messages: dict[str, str]
    """`speaker: text` by id, such as `D3:7`, which is the third sitting's seventh."""
    questions: list[tuple[str, list[str]]]


def read_conversations(path: Path) -> list[Conversation]:
    """The original JSON, or JSON Lines with `id`, `messages` and `questions`."""
    text = path.read_text("utf-8-sig")
    conversations = []
    for case in json.loads(text) if text.startswith("[") else map(json.loads, text.splitlines()):
        sittings = [said for key, said in case.get("conversation", {}).items() if re.fullmatch(r"session_\d+", key)]
        said = case.get("messages") or [message for sitting in sittings for message in sitting]
        messages = {m.get("id") or m["dia_id"]: f"{m['speaker']}: {m['text']}" for m in said}
        asked = [q for q in case.get("questions") or case["qa"] if q.get("category") != ADVERSARIAL]
        questions = [(q["question"], re.findall(r"D\d+:\d+", " ".join(q["evidence"]))) for q in asked]
        name = case.get("id") or case["sample_id"]
        conversations.append(Conversation(name, messages, [question for question in questions if question[1]]))
    return conversations


def load(agent: Agent, user: str, texts: Sequence[str], alternating: bool = True, session: str | None = None) -> None:
    roles = cycle(("user", "assistant") if alternating else ("user",))
    history = [{"role": role, "content": text} for role, text in zip(roles, texts, strict=False)]
    agent.sessions.load({"history": history}, user_id=user, session_id=session)


def plain_bm25(conversation: Conversation) -> Iterator[list[str]]:
    """The peer: FTS5's own ranking, with its stemmer."""
    with closing(sqlite3.connect(":memory:")) as db:
        db.execute("CREATE VIRTUAL TABLE said USING fts5(text, tokenize=porter)")
        db.executemany("INSERT INTO said VALUES (?)", [(text,) for text in conversation.messages.values()])
        for question, _ in conversation.questions:
            query = " OR ".join(f'"{word}"' for word in re.findall(r"\w+", question))
            yield [text for (text,) in db.execute("SELECT text FROM said(?) ORDER BY rank LIMIT ?", [query, K])]


def quality(agent: Agent, conversations: list[Conversation], sittings: bool, alternating: bool) -> None:
    ours, peer = [], []
    for case in conversations:
        for _, keys in groupby(case.messages, lambda key: sittings and key.partition(":")[0]):
            load(agent, case.name, [case.messages[key] for key in keys], alternating)
        for (question, evidence), plain in zip(case.questions, plain_bm25(case), strict=True):
            found = [hit.text for hit in agent.recall(question, user_id=case.name, k=K)]
            ours.append(statistics.mean(case.messages.get(key) in found for key in evidence))
            peer.append(statistics.mean(case.messages.get(key) in plain for key in evidence))
    print(f"Recall@{K}, {len(ours)} questions: {statistics.mean(ours):.1%} (FTS5 BM25: {statistics.mean(peer):.1%})")


def scale(agent: Agent, conversations: list[Conversation]) -> None:
    """One user's history is the conversations over and over, so every word's matches grow with it."""
    texts = cycle(text for case in conversations for text in case.messages.values())
    questions = [question for case in conversations for question, _ in case.questions]
    questions = random.Random(0).sample(questions, min(SAMPLES, len(questions)))
    for user, size in (("small", 10_000), ("large", 100_000)):
        for _ in range(size // 1000):
            load(agent, user, list(islice(texts, 1000)))
        load(agent, user, ["Hello."], session=user)
    spent = {(user, job): 0.0 for job in ("search", "automatic recall") for user in ("small", "large")}
    for question in questions:
        for user, job in spent:
            journal = agent.setup.store.journal(user, user)
            start = clock(agent)
            if job == "search":
                agent.recall(question, user_id=user, k=K)
            else:
                agent.setup.recall.for_message(question, journal, journal.turns(1, 1, messages_only=True))
            spent[user, job] += (clock(agent) - start) / len(questions)
    for job in ("search", "automatic recall"):
        small, large = spent["small", job], spent["large", job]
        print(f"{job}: {small:.2f} ms among 10,000 messages, {large:.2f} ms among 100,000 ({large / small:.2f}x)")
    start = clock(agent)
    agent.sessions.delete("large", user_id="large")
    print(f"deleting a session: {clock(agent) - start:.0f} ms")


def turns(agent: Agent, conversations: list[Conversation]) -> None:
    """Turns of 700 characters, stored one message at a time: automatic recall's time, and the index's size."""
    prose = " ".join(text.partition(": ")[2] for case in conversations for text in case.messages.values())
    for workload in ("the same words", "conversation"):
        user, spent, before = workload, [], index_bytes(agent)
        agent.setup.store.catalog.open(user, user)
        for turn in range(1, 3011):
            place = turn * 700 % (len(prose) - 700) if workload == "conversation" else 0
            text = f"Turn {turn}. {prose[place : place + 700]}"[:700]
            journal = agent.setup.store.journal(user, user)
            start = clock(agent)
            window = journal.turns(turn - WINDOW_TURNS, turn, messages_only=True)
            recalled = agent.setup.recall.for_message(text[:150], journal, window)
            spent.append(clock(agent) - start)
            journal.record(Entry("user", turn, text[:150], {"recalled": recalled}, f"q{turn}"))
            journal.record(Entry("assistant", turn, text[150:], key=f"a{turn}"))
        early, late = statistics.median(spent[20:40]), statistics.median(spent[-20:])
        print(
            f"{workload}: {early:.2f} ms at turn 30, {late:.2f} ms at turn 3,000 ({late / early:.2f}x); "
            f"index {(index_bytes(agent) - before) / len(spent):.0f} bytes a turn"
        )


def clock(agent: Agent) -> float:
    """Milliseconds: of CPU on SQLite, and by the wall on Postgres, which works in another process."""
    return 1000 * (time.process_time() if agent.setup.store.db.dialect == "sqlite" else time.perf_counter())


def index_bytes(agent: Agent) -> int:
    db = agent.setup.store.db
    if db.dialect == "sqlite":
        return int(db.query("SELECT sum(pgsize) FROM dbstat WHERE name LIKE 'search%'")[0][0])
    sql = "SELECT sum(pg_total_relation_size(oid)) FROM pg_class WHERE relname LIKE 'search%' AND relkind = 'r'"
    return int(db.query(sql)[0][0])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=("quality", "scale", "turns"))
    parser.add_argument("path", type=Path)
    parser.add_argument("--embeddings", default="off")
    parser.add_argument("--sittings", action="store_true", help="a session for each sitting, not one in all")
    parser.add_argument("--alternating", action="store_true", help="user and assistant in turn, not all user")
    parser.add_argument("--db")
    args = parser.parse_args()
    conversations = read_conversations(args.path)
    # `scale` spreads a history over many sessions.
    settings = {"embeddings": args.embeddings, "recall_scope": "user" if args.measure == "scale" else "session"}
    with (
        TemporaryDirectory() as folder,
        Agent(ScriptedModel(), tools=[], db=args.db or Path(folder, "recall.db"), **settings) as agent,
    ):
        if args.measure == "quality":
            quality(agent, conversations, args.sittings, args.alternating)
        else:
            (scale if args.measure == "scale" else turns)(agent, conversations)


if __name__ == "__main__":
    main()
