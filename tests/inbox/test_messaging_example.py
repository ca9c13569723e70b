"""examples/messaging: a burst, a typed approval and a reminder across a restart."""

import queue
import runpy
from pathlib import Path

from support.inbox import PATIENCE, Gate, until
from turnkeeper.testing import ScriptedModel, call

SOURCE = Path(__file__).parents[2] / "examples/messaging/assistant.py"


def test_the_assistant_takes_a_burst_a_typed_yes_and_a_reminder_across_a_restart(db, clock, pool):
    sent, gate = queue.Queue(), Gate(call("book_table", day="Friday", people=2))

    def start(*replies):
        make = runpy.run_path(str(SOURCE))["Assistant"]
        return make(lambda *message: sent.put(message), model=ScriptedModel(*replies), clock=clock)

    booking, reminder = call("book_table", day="Saturday", people=2), call("set_reminder", text="Call Mum", minutes=30)
    assistant = start(gate, booking, "Booked.", reminder, "I will.")
    try:
        burst = [pool.submit(assistant.receive, "ann", "1", "Book Friday for two")]
        assert gate.reached.wait(PATIENCE)
        burst.append(pool.submit(assistant.receive, "ann", "2", "wait, Saturday!"))
        until(lambda: assistant.agent.sessions.get("ann", user_id="ann").inbox)
        gate.opened.set()
        assert [each.result() for each in burst] == [None, None]
        assert "Saturday" in sent.get_nowait()[1]
        assistant.receive("ann", "3", "Yes!")
        assert assistant.agent.sessions.turn("ann", user_id="ann").calls[0].result == "Booked for 2 on Saturday."
        assistant.receive("ann", "4", "Remind me in half an hour to call Mum")
    finally:
        assistant.close()
    clock.advance(hours=1)
    assistant = start("Time to call Mum.")
    try:
        assert [sent.get(timeout=PATIENCE)[1] for _ in range(3)] == ["Booked.", "I will.", "Time to call Mum."]
    finally:
        assistant.close()
    assert sent.empty()
