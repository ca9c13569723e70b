"""An assistant for a messaging app: it takes bursts of messages, a typed yes, and reminders."""

import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from turnkeeper import Agent, Hooks, ToolContext, Turn, tool

PROMPT = "You are a personal assistant in a chat app. A later line corrects an earlier one. Reply in one sentence."


@tool(approval=True, expires=timedelta(hours=12))
def book_table(day: str, people: int) -> str:
    """Book a restaurant table."""
    return f"Booked for {people} on {day}."


@tool(idempotent=True, side_effects=True)
def set_reminder(text: str, minutes: int, ctx: ToolContext) -> str:
    """Set a new reminder. `minutes` is how many minutes from now it is due."""
    event, later = f"The reminder is due now: {text}", timedelta(minutes=minutes)
    ctx.deps.agent.notify(ctx.session_id, event, user_id=ctx.user_id, at=later, request_id=ctx.idempotency_key)
    return "The reminder is set."


class Assistant(Hooks):
    def __init__(self, deliver: Callable[[str, str], None], **settings: Any) -> None:
        """`deliver` sends a text to a chat, through your messaging app's API."""
        self.deliver = deliver
        self.agent = Agent(
            tools=[book_table, set_reminder],
            system_prompt=PROMPT,
            yes_words=["yes", "ok", "好的"],
            hooks=[self],
            deps=self,
            **settings,
        )
        self.closing = threading.Event()
        self.timer = threading.Thread(target=self.take_due_turns, daemon=True)
        self.timer.start()

    def receive(self, chat: str, message_id: str, text: str) -> None:
        """Call it on a thread for each incoming message. One that is delivered twice is answered once."""
        self.agent.send(text, user_id=chat, session_id=chat, request_id=message_id, if_busy="join")

    def on_turn(self, turn: Turn, ctx: ToolContext) -> None:
        """Every reply goes out from here, so a burst gets one answer, and a reminder needs no caller."""
        asks = [f'May I {call.name} {call.args}? Type "yes", or tell me what to change.' for call in turn.pending]
        self.deliver(ctx.user_id, "\n".join(asks) or turn.reply)

    def take_due_turns(self) -> None:
        while not self.closing.wait(0.5):
            self.agent.run_due()

    def close(self) -> None:
        self.closing.set()
        self.timer.join()
        self.agent.close()
