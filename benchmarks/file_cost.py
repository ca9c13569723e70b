"""What a large file, and a file with many versions, add to a turn and to the database. The model is scripted."""

import random
import statistics
import tempfile
import time
from pathlib import Path

from turnkeeper import Agent, File
from turnkeeper.testing import ScriptedModel, call

DICE = random.Random(0)


def sheet(rows):
    return "id,customer,amount,state\n" + "".join(
        f"INV-{number},Customer {DICE.randrange(500)},{DICE.random() * 1000:.2f},open\n" for number in range(rows)
    )


def respond(request):
    last = request.messages[-1]
    if "<summary>" in last.content:
        return "<summary>Invoices.</summary>"
    if last.role == "user" and last.content.endswith(" is paid."):
        row, value = last.content.split()[-3], f"paid {DICE.random():.6f}"
        edit = {"op": "set_cell", "row": row, "column": "state", "value": value}
        return call("edit_session_file", edits=[edit], file="bills.csv")
    return "All right."


class Model(ScriptedModel):
    def reply_to(self, request, on_text):
        self.replies[:], self.requests[:] = [respond], []
        return super().reply_to(request, on_text)


def seconds(agent, session_id, message):
    began = time.process_time()
    agent.send(message, session_id=session_id)
    return time.process_time() - began


def stored(agent):
    return agent.setup.store.db.query("SELECT sum(length(data)) FROM file_contents")[0][0]


def compare(agent, message, one, other):
    """The sessions take turns, so that both meet the same machine."""
    pairs = [(seconds(agent, one, message()), seconds(agent, other, message())) for _ in range(24)]
    return statistics.median(pair[0] for pair in pairs) / statistics.median(pair[1] for pair in pairs)


def paid():
    return f"INV-{DICE.randrange(200)} is paid."


with tempfile.TemporaryDirectory() as folder, Agent(Model(), tools=[], db=Path(folder, "agent.db")) as agent:
    agent.send("My invoices.", files=[File("bills.csv", large := sheet(145_000))], session_id="large")
    first = stored(agent)
    print(f"A sheet of {len(large) / 1e6:.1f} MB is stored in {first / 1e6:.1f} MB.")
    print(f"A turn beside it: {compare(agent, lambda: 'Hello.', 'large', 'none'):.2f}x one with no file.")
    edit = statistics.median(seconds(agent, "large", paid()) for _ in range(8))
    print(f"An edit of it: {edit:.2f} s of CPU, and {(stored(agent) - first) / 8:.0f} bytes.")

    for session_id in ("old", "new"):
        agent.send("My invoices.", files=[File("bills.csv", small := sheet(200))], session_id=session_id)
    first = stored(agent)
    for _ in range(1000):
        seconds(agent, "old", paid())
    print(f"1,000 edits of a {len(small) / 1e3:.0f} kB table: {(stored(agent) - first) / 1000:.0f} bytes each.")
    print(f"The next edit: {compare(agent, paid, 'old', 'new'):.2f}x one of a new table.")
