"""Play one conversation with the assistant, on a mock channel that prints both sides."""

import queue
import tempfile
import time
import uuid
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from assistant import Assistant

PATIENCE_SECONDS = 600


class MockChannel:
    def __init__(self) -> None:
        self.replies: queue.Queue[str] = queue.Queue()

    def deliver(self, chat: str, text: str) -> None:
        print(f"assistant: {text}", flush=True)
        self.replies.put(text)

    def type(self, assistant: Assistant, *texts: str) -> None:
        """Each message arrives on a thread of its own, as it would at a webhook."""
        with ThreadPoolExecutor() as threads:
            received = []
            for text in texts:
                print(f"ann: {text}", flush=True)
                received.append(threads.submit(assistant.receive, "ann", uuid.uuid4().hex, text))
                time.sleep(0.3)
        for each in received:
            each.result()


def play(db: Path) -> None:
    channel = MockChannel()
    assistant = Assistant(channel.deliver, db=db)
    channel.type(assistant, "Book a table for Friday", "wait, Saturday!", "for 4 people")
    channel.type(assistant, "Yes!")
    channel.type(assistant, "Remind me in 1 minute to call Mum")
    assistant.close()

    print("(The assistant restarts.)", flush=True)
    channel = MockChannel()
    assistant = Assistant(channel.deliver, db=db)
    session = assistant.agent.sessions.get("ann", user_id="ann")
    if session.inbox and not session.pending:
        print(f"(A reminder is due at {session.inbox[0].at.astimezone():%X}.)", flush=True)
        channel.replies.get(timeout=PATIENCE_SECONDS)
    else:
        print("(No reminder is coming: the model set none, or a call still waits.)")
    assistant.close()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        play(Path(folder) / "assistant.db")
