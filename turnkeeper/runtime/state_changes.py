"""What has been done to the state's messages from outside: by the input, `update_state` or another graph's node."""

from dataclasses import dataclass, field, replace
from itertools import zip_longest

from turnkeeper.runtime.input_images import read_message
from turnkeeper.runtime.prompting import check_fits, spare_tokens
from turnkeeper.runtime.run import Run
from turnkeeper.storage.entries import Entry
from turnkeeper.storage.messages import is_intact, newest_place

# Agent Chat UI answers open calls with made-up results under such ids.
_MADE_UP = "do-not-render-"


@dataclass
class Changes:
    intact: list[Entry] = field(default_factory=list)
    held: list[tuple[Entry, Entry]] = field(default_factory=list)
    """Messages that may have been replaced: as the journal has each, and as the state does."""
    inserted: list[tuple[Entry, list[Entry], bool]] = field(default_factory=list)
    """A recorded message, new ones beside it, and whether they come before it."""
    removed: list[Entry] = field(default_factory=list)
    arrived: list[Entry] = field(default_factory=list)
    """New messages after the last recorded one."""


def find_changes(run: Run, first_turn: int, restoring: bool) -> Changes:
    changes, recorded = Changes(), run.state.get("recorded")
    ids = {message.id for message in run.state["messages"]}
    previous: Entry | None = None
    pairs = zip(run.state["messages"], run.window, strict=True)
    said = [(m, entry) for m, entry in pairs if m.type != "system" and not (m.id or "").startswith(_MADE_UP)]
    for (message, entry), following in zip_longest(said, (entry.kind for _, entry in said[1:])):
        left_there = recorded is None or message.id in recorded
        if left_there and is_intact(message, run.session_id):
            changes.intact.append(entry)
        else:
            given, fault = read_message(run, message)
            if given.key != message.id and given.key in ids:  # A larger graph keeps its own copy of a result.
                continue
            stored = run.journal.find(given.key or "")
            # A replay from before its turn began brings a user's message again, for a turn of its own.
            again = given.kind == "user" and not (restoring or entry.seq or message.id in (recorded or ()))
            if stored is None or stored.kind != given.kind or (again and "order" not in stored.data):
                if fault and following is None and run.node:
                    raise fault
                if fault and following != "assistant":  # It was refused, and has turned up again.
                    continue
                changes.arrived.append(given if stored is None else replace(given, key=None))
                continue
            changes.held.append((entry := stored, given))
        if fitting := _fitting(run, changes.arrived):
            changes.inserted.append((previous or entry, fitting, previous is None))
        changes.arrived, previous = [], entry

    if changes.arrived and changes.arrived[-1].kind == "user" and run.node:
        check_fits(run, changes.arrived[-1], run.window)
    changes.arrived = _fitting(run, changes.arrived)
    present = {entry.key for entry in (*changes.intact, *(stored for stored, _ in changes.held))}
    if "turn" in run.state:
        missing = (run.journal.find(key) for key in recorded or () if key not in present)
        changes.removed = [entry for entry in missing if entry]
    else:
        changes.removed = [entry for entry in _handed_out(run, changes, first_turn) if entry.key not in present]
    return changes


def _handed_out(run: Run, changes: Changes, first_turn: int) -> list[Entry]:
    """The window's messages that a larger graph was given, so that it lacks one only by removing it."""
    # A turn's output replaces its user message with the recorded one, unless the turn broke off.
    cut_short = {stored.turn for stored, given in changes.held if stored.kind == "user" and stored.text == given.text}
    if not changes.intact or any(entry.turn in cut_short for entry in changes.intact):
        return []  # This graph keeps none of our output, or only the replies.
    session, newest = run.journal.session, newest_place(run.state["messages"])
    window = run.journal.turns(first_turn, session.turns, messages_only=True)
    # A turn that has a checkpoint of ours was taken outside the larger graph.
    ended = {entry.turn for entry in window if entry.is_answer and entry.seq > session.checkpoint_seq}
    return [entry for entry in window if entry.turn not in cut_short and (entry.seq < newest or entry.turn in ended)]


def _fitting(run: Run, entries: list[Entry]) -> list[Entry]:
    """A message that was refused as too long is dropped when it turns up again. Only a run can tell what fits."""
    return [
        entry for entry in entries if entry.kind != "user" or not run.node or spare_tokens(run, entry, run.window) >= 0
    ]
