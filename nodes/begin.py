"""Open a turn for the new message or, with none, pick up the turn that was left open."""

from turnkeeper.runtime.history import (
    load_past,
    messages_update,
    new_messages,
    progress_so_far,
    record_messages,
    system_text,
)
from turnkeeper.runtime.open_calls import collect, open_calls
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.state import TurnProgress, Update


def begin(run: Run) -> Update:
    run.setup.store.catalog.open(run.session_id, run.user_id)
    past = load_past(run)
    arrived = new_messages(run, past)
    window = record_messages(run, past.window, arrived) if arrived else past.window
    turn = window[-1].turn if window else 0

    run.progress = TurnProgress() if arrived else progress_so_far(run, turn)
    run.advance(extracting=bool(run.caller.output))
    if calls := open_calls(window):
        window = window + collect(run, calls, turn)

    update: Update = {"messages": messages_update(run, past, window), "turn": turn}
    if past.restored:
        update |= {"summary": past.summary, "summary_seq": past.summary_seq}
    if instructions := system_text(run.state["messages"]):
        update["instructions"] = instructions
    return update
