import threading
from datetime import UTC, datetime, timedelta

from support.waiting import until
from turnkeeper import Hooks, tool

PATIENCE = 60


class Gate:
    """A scripted reply, or a tool's result, that waits until the test lets it through."""

    def __init__(self, reply="Late."):
        self.reply, self.reached, self.opened = reply, threading.Event(), threading.Event()

    def __call__(self, *_):
        self.reached.set()
        assert self.opened.wait(PATIENCE)
        return self.reply


class Clock:
    def __init__(self):
        self.now = datetime(2026, 3, 3, 20, 0, tzinfo=UTC)

    def __call__(self):
        return self.now

    def advance(self, **span):
        self.now += timedelta(**span)


class Reports(Hooks):
    def __init__(self):
        self.turns, self.keys, self.failures = [], [], 0

    def on_turn(self, turn, ctx):
        self.keys.append(ctx.idempotency_key)
        if self.failures:
            self.failures -= 1
            raise ConnectionError("The channel is down.")
        self.turns.append(turn)

    @property
    def replies(self):
        return [turn.reply for turn in self.turns]


def booking(days, **policy):
    """A tool that adds to `days`."""

    def book(day: str) -> str:
        """Book a table."""
        days.append(day)
        return f"Booked {day}."

    return tool(book, **policy)


def inbox(agent, session_id="s"):
    return [item.text for item in agent.sessions.get(session_id).inbox]


def said(agent, session_id="s"):
    return [message.content for message in agent.sessions.get(session_id).messages if message.role == "user"]


def start(pool, agent, gate, text="First", **options):
    """A turn that has reached the gate."""
    running = pool.submit(agent.send, text, session_id="s", **options)
    assert gate.reached.wait(PATIENCE)
    return running


def queue_up(pool, agent, text, **options):
    """A message that is stored, and waits."""
    before = len(inbox(agent))
    waiting = pool.submit(agent.send, text, session_id="s", **options)
    until(lambda: len(inbox(agent)) > before or waiting.done())
    return waiting


def rows(agent):
    return agent.setup.store.db.query("SELECT kind FROM inbox")
