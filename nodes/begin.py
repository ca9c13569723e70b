"""Open a turn for the new message or, with none, pick up the turn that was left open."""

from langchain_core.messages import RemoveMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from turnkeeper.runtime.history import load_past, new_messages, progress_so_far, record_messages, system_text
from turnkeeper.runtime.open_calls import collect, open_calls
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.state import TurnProgress, Update
from turnkeeper.storage.messages import is_recorded, to_message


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

    kept = {} if past.restored else {m.id: m for m in run.state["messages"] if is_recorded(m)}
    update: Update = {
        "messages": [RemoveMessage(REMOVE_ALL_MESSAGES), *(kept.get(e.key) or to_message(e) for e in window)],
        "turn": turn,
    }
    if past.restored:
        update |= {"summary": past.summary, "summary_seq": past.summary_seq}
    if instructions := system_text(run.state["messages"]):
        update["instructions"] = instructions
    return update
