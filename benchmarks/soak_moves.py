"""Random moves on sessions whose calls wait: send, decide, decide again, fork, load, delete, expire and crash.

After each move, no effect may have happened more often than it was approved, or with other arguments than were shown.
A crash here cuts the agent off from its database, so that a seed gives the same run each time.
"""

import itertools
import random
import threading
import zlib
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from typing import Annotated, Any

from pydantic import AfterValidator
from soak_workload import is_valid

from turnkeeper import Agent, InvalidDecision, OutcomeUnknown, Pending, SessionNotFound, StorageError, tool
from turnkeeper.exchange import Request
from turnkeeper.testing import RawCall, ScriptedModel, call

ROUNDS = {
    "refund": ["refund"],
    "mail": ["mail"],
    "all": ["notify", "refund", "mail"],
    "delegate": ["clerk"],
    "mixed": ["clerk", "mail"],
}
"""The calls that each kind of message causes. The clerk is a sub-agent, which notifies and refunds."""
MOST_STEPS = 14


def reply(request: Request) -> str | list[RawCall]:
    """From the prompt alone. Each order is asked for once, so a second effect for it is a repeat."""
    assert is_valid(request.messages)
    last = request.messages[-1]
    kind, _, order = last.content.splitlines()[-1].partition(" ")
    if last.role != "user" or not order.isdigit():
        return "Done."
    made = [
        call(name, message=f"task {order}") if name == "clerk" else call(name, order=int(order), amount=3)
        for name in ROUNDS.get(kind, ["notify", "refund"])
    ]
    return [RawCall(each.name, each.arguments, f"{each.name}_{zlib.crc32(order.encode())}") for each in made]


class Desk:
    def __init__(self, db: str, seed: int) -> None:
        self.db, self.chance, self.seen = db, random.Random(seed), Counter[str]()
        self.user = f"user {seed}"
        self.numbers = itertools.count(seed * 100_000 + 1)
        self.sessions: list[str] = []
        self.effects, self.allowed = Counter[tuple[Any, ...]](), Counter[tuple[Any, ...]]()
        self.approved: set[tuple[Any, ...]] = set()
        self.posted: list[tuple[str, list[dict[str, Any]]]] = []
        self.steps_left = -1
        """Until the crash. Below 0, none is coming."""
        self.agent = self._open()

    def play(self, moves: int) -> None:
        """Raises AssertionError at the first fault."""
        weights = {self.send: 5, self.decide: 8, self.decide_again: 3, self.resume: 2, self.crash: 5}
        weights |= {self.fork: 2, self.load: 2, self.delete: 1, self.expire: 0.5}
        try:
            for move in self.chance.choices(list(weights), list(weights.values()), k=moves):
                (move if self.sessions else self.send)()
                self.seen[move.__name__] += 1
                self.check()
            self.agent.sessions.forget_user(self.user)
        finally:
            self.agent.close()

    def check(self) -> None:
        assert not self.effects - self.allowed, f"repeated, or not as shown: {self.effects - self.allowed}"
        theirs = {each for each in self.sessions if any(waiting.approver for waiting in self._pending(each))}
        queue = {each.id for each in self.agent.sessions.waiting() if each.user_id == self.user}
        assert queue == theirs, f"lost: the queue has {queue}, but {theirs} wait for an approver"

    def send(self) -> None:
        session_id, order = self.chance.choice([*self.sessions[-2:], self._new_id()]), next(self.numbers)
        self.allowed["notify", order, 25, True] += 1
        self.sessions += [session_id] * (session_id not in self.sessions)
        self.agent.send(f"{self.chance.choice(list(ROUNDS))} {order}", session_id=session_id, user_id=self.user)

    def decide(self) -> None:
        if not (waiting := [each for each in self.sessions if self._pending(each)]):
            return self.send()
        session_id = self.chance.choice(waiting)
        pending = self._pending(session_id)
        party = self.chance.choice(pending).approver
        decisions = [self._decision(session_id, each) for each in pending if each.approver == party]
        self.posted.append((session_id, decisions))
        self.agent.resume(session_id, user_id=self.user, decisions=decisions)
        return None

    def decide_again(self) -> None:
        """As a client does whose request timed out. It approves nothing more."""
        for session_id, decisions in self.posted[-2:]:
            with suppress(InvalidDecision, SessionNotFound):
                self.agent.resume(session_id, user_id=self.user, decisions=decisions)

    def resume(self) -> None:
        with suppress(SessionNotFound):
            self.agent.resume(self.chance.choice(self.sessions), user_id=self.user)

    def crash(self) -> None:
        self.steps_left = self.chance.randint(1, MOST_STEPS)
        try:
            self.chance.choice([self.send, self.decide, self.decide, self.decide])()
        except StorageError:
            assert self.steps_left == 0
        if self.steps_left == 0:
            self.seen["crashes in mid-turn"] += 1
            self.agent.close()
            self.steps_left, self.agent = -1, self._open()
            self.agent.setup.store.db.query("UPDATE sessions SET held_until = 0 WHERE user_id = ?", [self.user])
        self.steps_left = -1

    def fork(self) -> None:
        with suppress(SessionNotFound):
            fork = self.agent.sessions.fork(self.chance.choice(self.sessions), user_id=self.user, new_id=self._new_id())
            self.sessions.append(fork.id)
            assert not fork.pending, f"repeated: the fork asks for {fork.pending} again"

    def load(self) -> None:
        with suppress(SessionNotFound):
            export = self.agent.sessions.export(self.chance.choice(self.sessions), user_id=self.user)
            loaded = self.agent.sessions.load(export, user_id=self.user, session_id=self._new_id())
            self.sessions.append(loaded.id)
            assert all(each.in_copy for each in loaded.pending), "invalid: a copy's call does not say so"

    def delete(self) -> None:
        with suppress(SessionNotFound):
            self.agent.sessions.delete(self.sessions.pop(0), user_id=self.user)

    def expire(self) -> None:
        waiting = {each for each in self.sessions if self._pending(each)}
        expired = self.agent.sessions.expire(0, user_id=self.user)
        assert waiting.isdisjoint(expired), f"lost: {waiting.intersection(expired)} expired while waiting"
        self.sessions = [each for each in self.sessions if each not in expired]

    def _decision(self, session_id: str, waiting: Pending) -> dict[str, Any]:
        self.seen[f"cards for {waiting.reason}"] += 1
        named: dict[str, Any] = {"call_id": waiting.id} | ({"by": "maria"} if waiting.approver else {})
        kind = self.chance.choice(["approve"] * 4 + ["reject"] + ["edit"] * (waiting.name != "clerk"))
        if kind == "reject":
            return named | {"type": kind}
        args = waiting.args | ({"amount": self.chance.randint(30, 99)} if kind == "edit" else {})
        if waiting.name == "clerk":  # A loaded sub-agent starts afresh, so this approves the task that it is given.
            self.allowed["notify", int(args["message"].split()[1]), 25, True] += 1
        elif (asking := (session_id, waiting.id, *args.values())) not in self.approved:
            self.approved.add(asking)
            self.allowed[waiting.name, args["order"], args["amount"], args["final"]] += 1
        return (
            named | {"type": kind} | ({"edited_action": {"name": waiting.name, "args": args}} if kind == "edit" else {})
        )

    def _pending(self, session_id: str) -> list[Pending]:
        try:
            return self.agent.sessions.get(session_id, user_id=self.user, last=0).pending
        except SessionNotFound:  # The crash came before its first write.
            return []

    def _new_id(self) -> str:
        return f"s{next(self.numbers)}"

    def _step(self) -> None:
        self.steps_left -= self.steps_left > 0
        self._check_alive()

    def _check_alive(self) -> None:
        if self.steps_left == 0:
            raise StorageError("The process is dead.")

    def _open(self) -> Agent:
        def effect(name: str) -> Callable[..., str]:
            def run(
                order: int, amount: Annotated[int, AfterValidator(lambda n: max(n, 25))], final: bool = True
            ) -> str:
                self._step()
                self.effects[name, order, amount, final] += 1
                self._step()
                if self.chance.random() < 0.25:
                    raise OutcomeUnknown("The bank did not answer.")
                return "Done."

            return run

        policies: dict[str, Any] = {"notify": {}, "refund": {"approver": "supervisor"}, "mail": {"approval": True}}
        tools = [tool(effect(name), name=name, description=name, **policy) for name, policy in policies.items()]
        clerk = Agent(ScriptedModel(*[reply] * 1000), tools=tools, db=":memory:")
        tools.append(clerk.as_tool(name="clerk", description="Handles an order."))
        agent = Agent(ScriptedModel(*[reply] * 1000), tools=tools, db=self.db, fold_turns=50, recall_tokens=0)
        self._make_mortal(agent.setup.store.db)
        return agent

    def _make_mortal(self, db: Any) -> None:
        """Each commit is a step. After the last step nothing reaches the database, not even the lease's release."""
        atomic, query, inside = db.atomic, db.query, threading.local()

        def mortal_atomic(work: Callable[[], Any], **options: Any) -> Any:
            if getattr(inside, "transaction", False):
                return atomic(work, **options)
            self._check_alive()
            inside.transaction = True
            try:
                result = atomic(work, **options)
            finally:
                inside.transaction = False
            self._step()
            return result

        def mortal_query(*statement: Any) -> Any:
            self._check_alive()
            return query(*statement)

        db.atomic, db.query = mortal_atomic, mortal_query
