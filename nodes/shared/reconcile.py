"""Keeping the state and the journal in step: the journal takes what is new or edited, and restores what is missing.

`catch_up` does it. `find_changes` compares the two, and `apply_edits` writes the differences to the journal.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from typing import Any, cast

from langchain_core.messages import BaseMessage, RemoveMessage
from langgraph.graph.message import REMOVE_ALL_MESSAGES
from langgraph.runtime import Runtime

from turnkeeper.common.image_blocks import is_image_block, read_block
from turnkeeper.common.images import ImageFile, check_count
from turnkeeper.common.text import storable
from turnkeeper.errors import InvalidInput
from turnkeeper.exchange import ToolCall
from turnkeeper.files.incoming import from_block, is_file_block, read_files
from turnkeeper.memory.rendering import stamp
from turnkeeper.nodes.shared.approvers import awaits_approver, turn_away
from turnkeeper.nodes.shared.message_files import append_message, keep_loaded_documents
from turnkeeper.nodes.shared.model_request import needs_guidance
from turnkeeper.nodes.shared.open_calls import (
    EDITED,
    EVENT,
    NEW_MESSAGE,
    close_open_calls,
    collect,
    open_calls,
    result_of_open_call,
)
from turnkeeper.nodes.shared.options import check_options, checked_rounds, options_to_keep
from turnkeeper.nodes.shared.prompting import check_fits, check_vision, spare_tokens
from turnkeeper.nodes.shared.replacing import with_earlier_tries, without_interrupted
from turnkeeper.nodes.shared.run import Run
from turnkeeper.nodes.shared.state import State, TurnProgress, Update
from turnkeeper.setup import Setup
from turnkeeper.storage.edits import Editor
from turnkeeper.storage.entries import Entry, entry_data, new_key, result_key, shown_text, unanswered
from turnkeeper.storage.images import find_image
from turnkeeper.storage.messages import is_intact, newest_place, to_message, to_new_entry
from turnkeeper.storage.replaced import as_before, set_aside

# Agent Chat UI answers open calls with made-up results under such ids.
_MADE_UP = "do-not-render-"
REPLACING = "turnkeeper_replacing"
"""Marks the input of a run that is to replace a turn."""


@dataclass
class Changes:
    intact: list[Entry] = field(default_factory=list)
    maybe_replaced: list[tuple[Entry, Entry]] = field(default_factory=list)
    """Each as the journal has it, and as the state does."""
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
        from_last_step = recorded is None or message.id in recorded
        if from_last_step and is_intact(message, run.session_id):
            changes.intact.append(entry)
        elif REPLACING in message.response_metadata and (following or not run.caller.replaces):
            continue  # Its run failed before the turn was replaced, and it must not open a later one instead.
        else:
            given, fault = read_message(run, message)
            if given.key != message.id and given.key in ids:  # A larger graph keeps its own copy of a result.
                continue
            stored = run.journal.find(given.key or "")
            if stored and stored.replaced:
                if entry.seq or given.calls or given.kind == "tool":  # It is left over from another branch.
                    continue
                given, stored = replace(given, key=None), None
            # Replaying from a checkpoint before `begin` sends a stored user message again. It opens a new turn.
            again = given.kind == "user" and not (restoring or entry.seq or message.id in (recorded or ()))
            if stored is None or stored.kind != given.kind or (again and "order" not in stored.data):
                if fault and following is None and run.node:
                    raise fault
                if fault and following != "assistant":  # It was refused, and has turned up again.
                    continue
                changes.arrived.append(given if stored is None else replace(given, key=None))
                continue
            changes.maybe_replaced.append((entry := stored, given))
        if fitting := _fitting(run, changes.arrived):
            changes.inserted.append((previous or entry, fitting, previous is None))
        changes.arrived, previous = [], entry

    if changes.arrived and changes.arrived[-1].kind == "user" and run.node:
        check_fits(run, changes.arrived[-1], run.window)
    changes.arrived = _fitting(run, changes.arrived)
    present = {entry.key for entry in (*changes.intact, *(stored for stored, _ in changes.maybe_replaced))}
    if "turn" in run.state:
        missing = (run.journal.find(key) for key in recorded or () if key not in present)
        changes.removed = [entry for entry in missing if entry and not entry.replaced]
    else:
        changes.removed = [
            entry for entry in _given_to_parent_graph(run, changes, first_turn) if entry.key not in present
        ]
    return changes


def _given_to_parent_graph(run: Run, changes: Changes, first_turn: int) -> list[Entry]:
    """The window's messages that were returned to a parent graph. If that lacks one of them, it has removed it."""
    # A turn's output replaces its user message with the recorded one, unless the turn broke off.
    cut_short = {
        stored.turn for stored, given in changes.maybe_replaced if stored.kind == "user" and stored.text == given.text
    }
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


_LONGEST_WINDOW = 60
"""Turns taken from a journal that has no summary of them, as after loading. Recall reaches the rest."""


def was_edited(state: State, session_id: str) -> bool:
    messages = state["messages"]
    same_ids = [message.id for message in messages] == state.get("recorded", [])
    return not (same_ids and all(is_intact(message, session_id) for message in messages))


def catch_up(run: Run) -> Update:
    """The update after which the state's messages are the journal's window, edits and new messages included."""
    if run.node == "begin" and run.caller.replaces:  # They are set aside together with recording the new message.
        run.journal.session = as_before(run.journal, run.caller.replaces)
    locked = awaits_approver(run)
    restoring = locked or _state_lags(run)
    summary = run.journal.summary() if restoring else None
    first = _first_turn(run, summary) if restoring else min((e.turn for e in run.window if e.turn), default=1)
    changes = find_changes(run, first, restoring)
    if locked and changes_anything(run, changes):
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
    elif run.node == "begin":
        window = without_interrupted(run, window)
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


def _state_lags(run: Run) -> bool:
    """The state lags the journal after a crash or a load, and inside a larger graph. A replay does so on purpose."""
    session = run.journal.session
    place = newest_place(run.state["messages"])
    in_step = place == session.message_seq
    replayed = place <= session.message_seq <= session.checkpoint_seq and run.token is None
    return not ("turn" in run.state and (in_step or replayed)) or bool(unanswered([e for e in run.window if e.seq]))


def _first_turn(run: Run, summary: Entry | None) -> int:
    folded: int = summary.data["through"] if summary else 0
    return max(folded, run.journal.session.turns - _LONGEST_WINDOW) + 1


def _window(run: Run, changes: Changes, first: int, restoring: bool) -> list[Entry]:
    """The recorded messages, after any edits."""
    if not (restoring or changes.maybe_replaced or changes.removed or changes.inserted):
        return changes.intact
    added = apply_edits(run, changes)
    keys = {entry.key for entry in (*changes.intact, *added, *(stored for stored, _ in changes.maybe_replaced))}
    first = first if restoring else min([first, *(stored.turn for stored, _ in changes.maybe_replaced)])
    window = run.journal.turns(first, run.journal.session.turns, messages_only=True)
    return [entry for entry in window if restoring or entry.key in keys]


def _record(run: Run, window: Sequence[Entry], arrived: Sequence[Entry]) -> list[Entry]:
    """Append the new messages, and return the window with them. Each user message opens a turn."""
    turns, last = run.journal.session.turns, arrived[-1]
    recalled = run.setup.recall.for_message(last.text, run.journal, window) if last.kind == "user" else []

    options, texts = options_to_keep(run)
    cause = EDITED if last.kind != "user" or not run.node else EVENT if run.caller.is_event else NEW_MESSAGE
    zone = run.timezone(window)

    def write() -> list[Entry]:
        history, newest, turn = list(window), turns, window[-1].turn if window else turns
        if run.caller.replaces:
            set_aside(run.journal, run.caller.replaces)
        for entry in arrived:
            waiting, is_input = unanswered(history), entry is last and entry.kind == "user" and bool(run.node)
            if entry.kind == "tool":
                if not waiting or waiting[0][1].id != entry.call_id:
                    continue
            else:
                history += close_open_calls(run, waiting, cause)
            if entry.kind == "user":
                turn = newest = newest + 1
                data: dict[str, Any] = {"stamp": stamp(run.setup.now(zone)), "recalled": entry is last and recalled}
                data |= {"timezone": zone, "event": is_input and run.caller.is_event}
                entry = with_earlier_tries(run, replace(entry, turn=turn, data=entry.data | entry_data(data | options)))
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
    in_state, session_id = run.state["messages"], run.session_id
    if [message.id for message in in_state] != [entry.key for entry in window]:
        return [RemoveMessage(REMOVE_ALL_MESSAGES), *(to_message(entry, session_id) for entry in window)]
    same = {entry.key: entry for entry in intact}
    return [to_message(entry, session_id) for entry in window if same.get(entry.key) is not entry]


def apply_edits(run: Run, changes: Changes) -> list[Entry]:
    """Returns the messages that it added. What the journal already has is not written again."""
    removed = [entry for entry in changes.removed if not entry.data.get("removed")]
    replaced = [(stored, given) for stored, given in changes.maybe_replaced if _differs(run, stored, given)]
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
            added += _close_calls_left_behind(run, editor, turn)
        editor.reopen()
        return added

    return run.journal.write(write)


def changes_anything(run: Run, changes: Changes) -> bool:
    replaced = any(_differs(run, stored, given) for stored, given in changes.maybe_replaced)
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


def _close_calls_left_behind(run: Run, editor: Editor, turn: int) -> list[Entry]:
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


_LEFT_OUT = "\n[An attachment was left out: only text, images and documents can be read.]"


def read_message(run: Run, message: BaseMessage) -> tuple[Entry, InvalidInput | None]:
    """The message as a new entry, and the reason to refuse it if it is the one to be answered."""
    entry, fault = to_new_entry(message), None
    if isinstance(message.content, str) or entry.kind == "assistant":
        return entry, None
    others = [block for block in message.content if isinstance(block, dict) and block.get("type") != "text"]
    blocks = [block for block in others if is_image_block(block)]
    try:
        check_count(len(blocks))
        entry = entry.with_images([_read(run, block, f"Image {n}") for n, block in enumerate(blocks, 1)])
        if blocks and run.node:
            check_vision(run)
        if entry.kind == "user":
            entry = replace(entry, sent=tuple(read_files([from_block(b) for b in others if is_file_block(b)])))
    except InvalidInput as error:
        fault = error
    if entry.kind == "user" and len(others) > len(entry.images) + len(entry.sent):
        entry = replace(entry, text=entry.text + _LEFT_OUT)
    return entry, fault if entry.kind == "user" else None


def _read(run: Run, block: dict[str, Any], name: str) -> ImageFile:
    """A checkpoint holds the input's images by id."""
    stored = "file_id" in block and find_image(run.journal.db, run.journal.session.n, str(block["file_id"]))
    return stored or read_block(block, name)
