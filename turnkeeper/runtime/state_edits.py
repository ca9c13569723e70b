"""Writing edits of the state's messages into the journal, so that each call still has one result, right after it."""

from collections.abc import Sequence
from dataclasses import replace

from turnkeeper.common.text import storable
from turnkeeper.exchange import ToolCall
from turnkeeper.runtime.open_calls import EDITED, result_of_open_call
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.state_changes import Changes
from turnkeeper.storage.edits import Editor
from turnkeeper.storage.entries import Entry, new_key, result_key, shown_text, unanswered


def apply_edits(run: Run, changes: Changes) -> list[Entry]:
    """Returns the messages that it added. What the journal already has is not written again."""
    removed = [entry for entry in changes.removed if not entry.data.get("removed")]
    replaced = [(stored, given) for stored, given in changes.held if _differs(run, stored, given)]
    if not (removed or replaced or changes.inserted):
        return []
    editor = Editor(run.journal)
    touched = [*removed, *(stored for stored, _ in replaced), *(beside for beside, _, _ in changes.inserted)]

    def write() -> list[Entry]:
        for stored, given in replaced:
            dropped = [call for call in stored.calls if call.id not in {kept.id for kept in given.calls}]
            for call in given.calls:
                if call not in stored.calls:
                    run.ledger.withdraw_card(call.id)
            # The trace still needs a dropped call. Removing its result is what hides it.
            _drop_calls(run, editor, editor.replace(stored, given.text, [*given.calls, *dropped]), dropped)
        for entry in removed:
            _drop_calls(run, editor, entry, entry.calls)
            editor.remove(entry)
        added = [entry for place in changes.inserted for entry in _insert(run, editor, *place)]
        for turn in {entry.turn for entry in touched}:
            added += _close_stranded(run, editor, turn)
        editor.reopen()
        return added

    return run.journal.write(write)


def changes_anything(run: Run, changes: Changes) -> bool:
    replaced = any(_differs(run, stored, given) for stored, given in changes.held)
    return bool(replaced or changes.arrived or changes.inserted or changes.removed)


def _differs(run: Run, stored: Entry, given: Entry) -> bool:
    if stored.data.get("removed"):
        return True
    live = [call for call in stored.calls if not _is_removed(run, call)]
    return storable(given.text) not in (stored.text, shown_text(stored)) or given.calls != live


def _is_removed(run: Run, call: ToolCall) -> bool:
    result = run.journal.find(result_key(call.id))
    return result is not None and bool(result.data.get("removed"))


def _drop_calls(run: Run, editor: Editor, message: Entry, calls: Sequence[ToolCall]) -> None:
    for call in calls:
        editor.remove(run.journal.find(result_key(call.id)) or _close(run, editor, message, call))


def _insert(run: Run, editor: Editor, beside: Entry, entries: Sequence[Entry], before: bool) -> list[Entry]:
    added: list[Entry] = []
    for entry in entries:
        if entry.kind == "tool":
            waiting = unanswered(run.journal.turns(beside.turn, beside.turn, messages_only=True))
            if entry.call_id not in {call.id for _, call in waiting}:
                continue
            run.ledger.close(entry.call_id)
        elif before and entry.kind != "user":  # Providers want the user to speak first.
            continue
        beside = editor.insert(replace(entry, key=entry.key or new_key()), beside, before=before)
        before = False
        added.append(beside)
    return added


def _close_stranded(run: Run, editor: Editor, turn: int) -> list[Entry]:
    """Only the session's last message may have calls that are still to run."""
    messages = run.journal.turns(turn, turn, messages_only=True)
    asking = [entry for entry in messages if entry.kind != "tool"]
    asking = asking[:-1] if turn == run.journal.session.turns else asking
    waiting = {call.id for _, call in unanswered(messages)}
    return [_close(run, editor, entry, call) for entry in asking for call in entry.calls if call.id in waiting]


def _close(run: Run, editor: Editor, message: Entry, call: ToolCall) -> Entry:
    result = result_of_open_call(run, call, message.turn, EDITED)
    run.ledger.close(call.id)
    return editor.insert(result, message)
