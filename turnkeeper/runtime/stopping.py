"""Ending a turn on a `Stop`, with a history that any provider takes."""

from langchain_core.messages import RemoveMessage

from turnkeeper.common.environment import redact
from turnkeeper.runtime.open_calls import close_open_calls
from turnkeeper.runtime.replies import assistant_entry
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.state import Update
from turnkeeper.storage.edits import Editor
from turnkeeper.storage.entries import Entry, unanswered
from turnkeeper.tooling.hook_runner import STOPPED


def stopped(run: Run, reply: str) -> Update:
    """Close the calls that are open, and record the reply. No request follows, so no output and no summary."""
    run.draft.withdraw()
    data = {"status": "stopped", "node": run.node}
    answer = assistant_entry(run, redact(reply, run.settings.environment), data)
    # Stopped while a structured output was being asked for, the turn has a reply already.
    replaced = [entry for entry in run.window[-1:] if entry.is_answer]

    def write() -> list[Entry]:
        for entry in replaced:
            Editor(run.journal).remove(entry)
        return [*close_open_calls(run, unanswered(run.open_turn), STOPPED), run.journal.append(answer)]

    entries = run.journal.write(write)
    run.draft.finish(entries[-1])
    update = run.update(entries, reply=None, asking=[], drafted=False, extracting=False, folding=0)
    for entry in replaced:
        update["messages"].append(RemoveMessage(entry.key or ""))
        update["recorded"].remove(entry.key)
    return update
