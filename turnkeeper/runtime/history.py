"""Keeping the state and the journal in step: the journal takes what is new or edited, and restores what is missing."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from langchain_core.messages import BaseMessage, RemoveMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.runtime import Runtime

from turnkeeper.common.text import storable
from turnkeeper.memory.rendering import stamp
from turnkeeper.runtime.approvers import awaits_approver, turn_away
from turnkeeper.runtime.budget import checked_rounds
from turnkeeper.runtime.message_files import append_message, keep_loaded_documents
from turnkeeper.runtime.model_choice import needs_guidance
from turnkeeper.runtime.open_calls import EDITED, NEW_MESSAGE, close_open_calls, collect, open_calls
from turnkeeper.runtime.options import check_options, options_to_keep
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.setup import Setup
from turnkeeper.runtime.state import State, TurnProgress, Update
from turnkeeper.runtime.state_changes import Changes, find_changes
from turnkeeper.runtime.state_edits import apply_edits, changes_anything
from turnkeeper.storage.entries import Entry, drop_empty, new_key, unanswered
from turnkeeper.storage.messages import is_intact, newest_place, to_message

_LONGEST_WINDOW = 60
"""Turns taken from a journal that has no summary of them, as after loading. Recall reaches the rest."""


def was_edited(state: State, session_id: str) -> bool:
    messages = state["messages"]
    same_ids = [message.id for message in messages] == state.get("recorded", [])
    return not (same_ids and all(is_intact(message, session_id) for message in messages))


def catch_up(run: Run) -> Update:
    """The update after which the state's messages are the journal's window, edits and new messages included."""
    held = awaits_approver(run)
    restoring = held or _lags(run)
    summary = run.journal.summary() if restoring else None
    first = _first_turn(run, summary) if restoring else min((e.turn for e in run.window if e.turn), default=1)
    changes = find_changes(run, first, restoring)
    if held and changes_anything(run, changes):
        turn_away(
            run, "A new message or an edit of the state", [each for each in changes.arrived if each.kind == "user"]
        )
        changes = Changes()
    elif restoring:
        changes = _around_open_calls(run, changes, first)
    window = _window(run, changes, first, restoring)
    if restoring:
        keep_loaded_documents(run, window)
    if changes.arrived:
        window = _record(run, window, changes.arrived)
    turn = window[-1].turn if window else 0

    progress = run.progress
    if changes.arrived or run.node == "begin":
        progress = TurnProgress() if _opens_turn(changes) else _progress_so_far(run, turn)
    # A resumed turn goes on as it was sent. The message that says how may be one that the state lacks.
    resumed = run if _opens_turn(changes) else run.after({"messages": _messages(run, window, changes.intact)})
    if run.node:
        check_options(resumed)
    if changes.arrived or run.node == "begin":
        progress = replace(progress, max_rounds=checked_rounds(resumed.option("max_rounds") or None))
    results, asking = collect(resumed, open_calls(window))
    window = window + results
    extracting, guided = bool(run.caller.output), needs_guidance(resumed)
    update = run.update(**vars(replace(progress, asking=asking, extracting=extracting, guided=guided)))
    update |= {"messages": _messages(run, window, changes.intact), "recorded": [e.key for e in window], "turn": turn}
    if restoring:
        update |= {"summary": summary.text if summary else "", "summary_seq": summary.seq if summary else 0}
    if instructions := "\n\n".join(str(m.text) for m in run.state["messages"] if m.type == "system"):
        update["instructions"] = storable(instructions)
    return update


def record_update(setup: Setup, thread_id: str, before: Mapping[str, Any], after: Mapping[str, Any]) -> None:
    """Have the transcript show an edit at once. The next step then finds it already made."""
    session, earlier = setup.store.catalog.find(thread_id), before.get("messages", ())
    if session and ("turn" in after or newest_place(earlier)):
        state = cast(State, {"turn": 0, **after, "recorded": [message.id for message in earlier]})
        catch_up(Run(setup, state, {"thread_id": thread_id, "user_id": session.user_id}, Runtime()))


def _lags(run: Run) -> bool:
    """The state lags the journal after a crash or a load, and inside a larger graph. A replay does so on purpose."""
    session = run.journal.session
    in_step = newest_place(run.state["messages"]) == session.message_seq
    replayed = session.checkpoint_seq >= session.message_seq and run.token is None
    return not ("turn" in run.state and (in_step or replayed)) or bool(unanswered([e for e in run.window if e.seq]))


def _first_turn(run: Run, summary: Entry | None) -> int:
    folded: int = summary.data["through"] if summary else 0
    return max(folded, run.journal.session.turns - _LONGEST_WINDOW) + 1


def _window(run: Run, changes: Changes, first: int, restoring: bool) -> list[Entry]:
    """The recorded messages, after any edits."""
    if not (restoring or changes.held or changes.removed or changes.inserted):
        return changes.intact
    added = apply_edits(run, changes)
    keys = {entry.key for entry in (*changes.intact, *added, *(stored for stored, _ in changes.held))}
    first = first if restoring else min([first, *(stored.turn for stored, _ in changes.held)])
    window = run.journal.turns(first, run.journal.session.turns, messages_only=True)
    return [entry for entry in window if restoring or entry.key in keys]


def _record(run: Run, window: Sequence[Entry], arrived: Sequence[Entry]) -> list[Entry]:
    """Append the new messages, and return the window with them. Each user message opens a turn."""
    turns, last = run.journal.session.turns, arrived[-1]
    first = window[0].turn if window else turns + 1
    recalled = run.setup.recall.for_message(last.text, run.journal, first) if last.kind == "user" else []

    options, texts = options_to_keep(run)
    cause = NEW_MESSAGE if last.kind == "user" and run.node else EDITED

    def write() -> list[Entry]:
        history, newest, turn = list(window), turns, window[-1].turn if window else turns
        for entry in arrived:
            waiting, is_input = unanswered(history), entry is last and entry.kind == "user" and bool(run.node)
            if entry.kind == "tool":
                if not waiting or waiting[0][1].id != entry.call_id:
                    continue
            else:
                history += close_open_calls(run, waiting, cause)
            if entry.kind == "user":
                turn = newest = newest + 1
                data = {"stamp": stamp(run.setup.now()), "recalled": entry is last and recalled}
                entry = replace(entry, data=entry.data | drop_empty(data | options))
                entry = replace(entry, sent=entry.sent or run.caller.files) if is_input else entry
            elif not turn:
                continue
            history.append(
                append_message(run, replace(entry, turn=turn, key=entry.key or new_key()), history, any_turn=True)
            )
            if turns and not is_input:
                run.journal.note_edit("added", history[-1])
        for text in texts if newest > turns else ():
            run.journal.intern(text, newest)
        return sorted(history, key=lambda entry: entry.turn)

    return run.journal.write(write)


def _around_open_calls(run: Run, changes: Changes, first: int) -> Changes:
    """An assistant's message that is appended while a call waits goes before that call, which goes on waiting."""
    if not changes.arrived or not all(entry.is_answer for entry in changes.arrived) or not run.ledger.waiting():
        return changes
    *earlier, _ = (
        e for e in run.journal.turns(first, run.journal.session.turns, messages_only=True) if e.kind != "tool"
    )
    inserted = [(earlier[-1], changes.arrived, False)] if earlier else []
    return replace(changes, arrived=[], inserted=changes.inserted + inserted)


def _opens_turn(changes: Changes) -> bool:
    return bool(changes.arrived) and changes.arrived[-1].kind == "user"


def _progress_so_far(run: Run, turn: int) -> TurnProgress:
    """A resumed turn has used up the rounds that the journal shows, invalid replies included."""
    entries = run.journal.turns(turn, turn)
    unread = sum(entry.kind == "note" and entry.data.get("node") == "validate" for entry in entries)
    return TurnProgress(round=unread + sum(entry.kind == "assistant" for entry in entries))


def _messages(run: Run, window: Sequence[Entry], intact: Sequence[Entry]) -> list[BaseMessage]:
    """The change that makes the state's messages this window. Usually it only marks the new message as recorded."""
    held, session_id = run.state["messages"], run.session_id
    if [message.id for message in held] != [entry.key for entry in window]:
        return [RemoveMessage(REMOVE_ALL_MESSAGES), *(to_message(entry, session_id) for entry in window)]
    same = {entry.key: entry for entry in intact}
    return [to_message(entry, session_id) for entry in window if same.get(entry.key) is not entry]
