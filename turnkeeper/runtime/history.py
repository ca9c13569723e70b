"""Keeping the state and the journal in step. Where they differ, the journal is right."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from langchain_core.messages import BaseMessage, RemoveMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES

from turnkeeper.common.text import storable
from turnkeeper.exchange import ToolCall
from turnkeeper.memory.rendering import stamp
from turnkeeper.runtime.open_calls import close_calls, progress_of_calls, result_entry
from turnkeeper.runtime.replies import new_key
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.state import TurnProgress
from turnkeeper.storage.entries import Entry, drop_empty, unanswered
from turnkeeper.storage.ledger import Progress
from turnkeeper.storage.messages import is_recorded, newest_place, to_entry, to_message
from turnkeeper.tooling.planning import superseded

_LONGEST_WINDOW = 60
"""Turns taken from a journal that has no summary of them, as after loading. Recall reaches the rest."""
# Agent Chat UI answers open calls with made-up results under such ids.
_MADE_UP = "do-not-render-"


@dataclass(frozen=True)
class Past:
    window: list[Entry]
    summary: str
    summary_seq: int
    restored: bool


def load_past(run: Run) -> Past:
    """The state's window, unless it lags the journal: after a crash or a load, or inside a larger graph."""
    session, state = run.journal.session, run.state
    window = [entry for entry in run.window if entry.seq]
    in_step = newest_place(state["messages"]) == session.message_seq
    replayed = session.checkpoint_seq >= session.message_seq and run.token is None
    if "turn" in state and (in_step or replayed) and not unanswered(window):
        return Past(window, run.summary, state.get("summary_seq", 0), restored=False)
    summary = run.journal.summary()
    folded = summary.data["through"] if summary else 0
    window = run.journal.turns(max(folded, session.turns - _LONGEST_WINDOW) + 1, session.turns, messages_only=True)
    return Past(window, summary.text if summary else "", summary.seq if summary else 0, restored=True)


def new_messages(run: Run, past: Past) -> list[Entry]:
    """What the input adds. A message too long to fit is refused, and is dropped when it turns up again."""
    arrived = [_as_text(message) for message in run.state["messages"] if _is_new(message)]
    if past.restored:
        arrived = [entry for entry in arrived if not run.journal.find(entry.key or "")]
    if arrived and arrived[-1].kind == "user" and run.token is None:
        run.check_fits(arrived[-1].text)
    return [entry for entry in arrived if entry.kind != "user" or run.spare_tokens(entry.text) >= 0]


def record_messages(run: Run, window: Sequence[Entry], arrived: Sequence[Entry]) -> list[Entry]:
    """Append the input's messages, and return the window with them. Each user message opens a turn."""
    first = window[0].turn if window else run.journal.session.turns + 1
    last = arrived[-1]
    recalled = run.setup.recall.for_message(last.text, run.journal, first) if last.kind == "user" else []

    def write() -> list[Entry]:
        history, turn = list(window), run.journal.session.turns
        for entry in arrived:
            waiting = unanswered(history)
            if entry.kind == "tool":
                if not waiting or waiting[0][1].id != entry.call_id:
                    continue
            else:
                history += _close(run, waiting)
            if entry.kind == "user":
                turn += 1
                data = {"stamp": stamp(run.setup.now()), "recalled": entry is last and recalled}
                entry = replace(entry, data=drop_empty(data))
            elif not turn:
                continue
            taken = entry.kind != "tool" and (not entry.key or run.journal.find(entry.key))
            history.append(run.journal.append(replace(entry, turn=turn, key=new_key() if taken else entry.key)))
        return sorted(history, key=lambda entry: entry.turn)

    return run.journal.write(write)


def messages_update(run: Run, past: Past, window: Sequence[Entry]) -> list[BaseMessage]:
    """The change that makes the state's messages this window. Usually it only marks the new message as recorded."""
    if not past.restored and [message.id for message in run.state["messages"]] == [entry.key for entry in window]:
        return [to_message(entry) for entry, held in zip(window, run.window, strict=True) if not held.seq]
    return [RemoveMessage(REMOVE_ALL_MESSAGES), *map(to_message, window)]


def progress_so_far(run: Run, turn: int) -> TurnProgress:
    """A resumed turn has used up the rounds that the journal shows, slips included."""
    entries = run.journal.turns(turn, turn)
    slips = sum(entry.kind == "note" and entry.data.get("node") == "validate" for entry in entries)
    invalid = any(entry.kind == "tool" and entry.data["status"] == "invalid" for entry in entries)
    return TurnProgress(round=slips + sum(entry.kind == "assistant" for entry in entries), faulted=invalid or slips > 0)


def system_text(messages: Sequence[BaseMessage]) -> str:
    return storable("\n\n".join(str(message.text) for message in messages if message.type == "system"))


def _as_text(message: BaseMessage) -> Entry:
    entry = to_entry(message)
    if entry.kind == "user" and any(block["type"] != "text" for block in message.content_blocks):
        return replace(entry, text=f"{entry.text}\n[An attachment was left out: only text can be read.]")
    return entry


def _is_new(message: BaseMessage) -> bool:
    return not (is_recorded(message) or message.type == "system" or (message.id or "").startswith(_MADE_UP))


def _close(run: Run, waiting: Sequence[tuple[int, ToolCall]]) -> list[Entry]:
    """A provider refuses a history in which a call has no result."""
    if not waiting:
        return []
    progress = progress_of_calls(run, [call for _, call in waiting])
    results = [
        result_entry(run, call, superseded(progress.get(call.id, Progress())), progress, turn) for turn, call in waiting
    ]
    return close_calls(run, results, any_turn=True)
