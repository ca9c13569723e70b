"""Messages that join a running turn. A step that finds one gives up its work, and `begin` adds it to the turn."""

from collections.abc import Sequence
from dataclasses import replace

from turnkeeper.errors import Stop
from turnkeeper.memory.rendering import stamp
from turnkeeper.nodes.shared.approvers import awaits_approver
from turnkeeper.nodes.shared.message_files import append_message
from turnkeeper.nodes.shared.open_calls import JOINED, close_open_calls
from turnkeeper.nodes.shared.prompting import room_beside
from turnkeeper.nodes.shared.run import Run
from turnkeeper.nodes.shared.state import Update, awaits_reply
from turnkeeper.storage.entries import Entry, entry_data, shown_text, unanswered
from turnkeeper.storage.inbox import Item

MAX_JOINED = 20
"""In one turn, so that it gets to its answer however many messages keep coming."""


class MessagesWait(Exception):
    def __init__(self, items: Sequence[Item]) -> None:
        self.ids = [item.id for item in items]


def check_inbox(run: Run) -> None:
    if items := _joinable(run):
        raise MessagesWait(items)


def check_before_side_effect(run: Run) -> None:
    """A sub-agent stops instead, so that the message reaches the agent that the user talks to."""
    if run.caller.user_wrote_again():
        raise Stop("The user wrote again before this was done.")
    if holds_side_effects(run):
        check_inbox(run)


def holds_side_effects(run: Run) -> bool:
    """A yes that the user typed once more is no reason to hold one back."""
    return run.caller.user_wrote_again() or any(not item.data.get("is_yes") for item in _joinable(run))


def give_way(run: Run, waiting: MessagesWait) -> Update:
    """The update of a step that was given up. A reply that it had is dropped, and stays only in the trace."""
    run.draft.withdraw()
    run.caller.replaces = 0  # That is done.
    run.cache.journal = None  # `begin` needs the session's row as it is now.
    return run.update(reply=None, joining=waiting.ids)


def add_to_turn(run: Run, ids: Sequence[int]) -> Update:
    """Record those of the inbox's messages that still wait. Calls that have not begun are closed."""
    inbox = run.setup.store.inbox

    def waiting() -> list[Item]:
        return [item for item in inbox.messages(run.journal.session.n, MAX_JOINED) if item.id in ids]

    entries = {item.id: _as_joined(run, inbox.entry(item)) for item in waiting()}

    def write() -> list[Entry]:
        items = waiting()  # Again, because until the session's row is locked one may be withdrawn.
        added = close_open_calls(run, unanswered(run.open_turn), JOINED) if items else []
        for item in {item.key: item for item in items}.values():
            added.append(append_message(run, entries[item.id], [*run.window, *added]))
        return added

    added = run.journal.write(write)
    return run.update(added, asking=[]) if added else {}


def _as_joined(run: Run, said: Entry) -> Entry:
    zone = said.data.get("timezone") or run.timezone(run.window)
    recalled = run.setup.recall.for_message(said.text, run.journal, run.window)
    data = {"joined": True, "approves": None, "stamp": stamp(run.setup.now(zone)), "recalled": recalled}
    return replace(said, turn=run.turn, data=entry_data(said.data | data))


def _joinable(run: Run) -> list[Item]:
    """Those at the front of the inbox that asked to join, and that the turn has room for."""
    if run.token is None or run.journal.session.parent is not None or not awaits_reply(run.state):
        return []
    if not (waiting := run.setup.store.inbox.messages(run.journal.session.n, MAX_JOINED)):
        return []
    said = [entry for entry in run.window if entry.turn == run.turn and entry.kind == "user"]
    items: list[Item] = []
    for item in waiting[: max(MAX_JOINED + 1 - len(said), 0)]:
        said.append(Entry("user", 0, item.text or "", item.data.get("entry", {})))
        if not item.data.get("joins") or not _fit(run, said):
            break
        items.append(item)
    return [] if not items or awaits_approver(run) else items


def _fit(run: Run, said: Sequence[Entry]) -> bool:
    """A turn's own messages are never cut to make room, so together they must fit a prompt."""
    images = [image for entry in said for image in entry.data.get("images", ())]
    text = "\n".join(entry.data.get("preview", "") + shown_text(entry) for entry in said)
    room, is_too_long = room_beside(run, Entry("user", 0, text, {"images": images}), run.window)
    return room > 0 and not is_too_long and (not images or run.traits.takes_images)
