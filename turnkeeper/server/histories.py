"""Choosing a session for a client that names none, and instead sends its whole history each time."""

import uuid
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from turnkeeper.agent import Agent
from turnkeeper.common.image_blocks import to_content
from turnkeeper.common.images import ImageFile
from turnkeeper.common.text import one_line, storable, to_json
from turnkeeper.errors import SessionNotFound
from turnkeeper.exchange import Image
from turnkeeper.results import Turn
from turnkeeper.runtime.approvers import NOT_TAKEN
from turnkeeper.runtime.turns import new_session_id
from turnkeeper.sessions.history_import import OPENING
from turnkeeper.storage.entries import Entry, by_turn, request_key
from turnkeeper.storage.journal import TITLE_CHARS

Message = tuple[str, str, tuple[ImageFile, ...]]
"""Its role, text and images."""
History = Sequence[Message]
BREAK = "\n\n"
"""Parts streamed text that was withdrawn from the reply that follows it."""
_WAITING = "This needs your decision before it can go on:"
_WITH_APPROVER = "This needs someone else's decision before it can go on:"
_SEARCHED = 1000
_COMPARED = 50


@dataclass(frozen=True)
class Place:
    """Where a client's new message goes."""

    session_id: str
    request_id: str | None
    after_turn: int | None = None
    """Set when the history was recognised: the turn at which it ends."""
    fork_of: str | None = None
    """The session is still to be made, as a fork of this one."""
    history: History = ()
    """The session is still to be made, from these messages."""


@dataclass
class _Said:
    """One turn as the client remembers it."""

    message: str
    images: tuple[Image, ...] = ()
    replies: list[str] = field(default_factory=list)


def shown_reply(turn: Turn) -> str:
    """A chat client has no approval card, so it is told in words."""
    if not turn.pending or NOT_TAKEN in turn.reply:
        return turn.reply
    # Indented, so that Markdown in an argument stays text.
    calls = "\n".join(
        f"    {call.name} {to_json(call.question if call.reason == 'question' else call.args)}"
        + (" (cut off earlier: it may have run)" if call.reason == "unknown_outcome" else "")
        for call in turn.pending
    )
    if roles := ", ".join(sorted({call.approver for call in turn.pending if call.approver})):
        own = "" if all(call.approver for call in turn.pending) else " The other calls wait for you."
        return (
            f"{_WITH_APPROVER}\n\n{calls}\n\nIt waits for someone with the role {roles}, in session "
            f"{turn.session_id}. A message sent here does not change that.{own}"
        )
    return (
        f"{_WAITING}\n\n{calls}\n\nDecide in the inspector, or through the resume route of session "
        f"{turn.session_id}. Any message sent here declines it, even a yes."
    )


def without_turned_away(history: History) -> History:
    """A client keeps a message that was turned away, and what it was told. The session has neither."""
    told = {index for index, (role, text, _) in enumerate(history) if role == "assistant" and NOT_TAKEN in text}
    return [message for index, message in enumerate(history) if not {index, index + 1} & told]


def named_place(agent: Agent, user_id: str, session_id: str, history: History, key: str | None) -> Place:
    """A session that exists already has its history. A new one starts from the client's."""
    row = agent.setup.store.catalog.find(session_id)
    if row and row.user_id != user_id:
        raise SessionNotFound(session_id)
    return Place(session_id, key, history=() if row else history)


def recognised_place(
    agent: Agent, user_id: str, deps: object, history: History, message: Message, key: str | None
) -> Place:
    """The session that holds exactly this history, else a fork of one that began with it, else a new one."""
    hooks = agent.setup.hooks_for(user_id, "", deps)

    def as_stored(role: str, text: str, files: tuple[ImageFile, ...]) -> Message:
        """The client remembers what its user typed, and the session what the hooks made of it."""
        return role, hooks.past(role, text) if role == "user" else text, files

    said, fresh = _turns_said([as_stored(*each) for each in history]), new_session_id(user_id, key)
    # Without the client's key, the turn's number makes a retry find its turn, and two rivals for it clash.
    request_id = key or f"chat-turn-{len(said) + 1}"
    if key and agent.setup.store.catalog.find(fresh):
        return Place(fresh, key)
    ended, longer = None, None
    for session_id in _candidates(agent, user_id, said):
        try:
            journal = agent.setup.store.journal(session_id, user_id)
        except SessionNotFound:
            continue
        turns = by_turn(journal.turns(1, len(said), messages_only=True))
        if len(turns) != len(said) or not all(map(_agrees, said, turns)):
            continue
        if earlier := journal.find(request_key(request_id)):
            cut_off = journal.session.status == "unfinished" and earlier.turn == journal.session.turns
            if key or (cut_off and _is_same(earlier, as_stored(*message))):
                return Place(session_id, request_id)
        if journal.session.turns == len(said):
            ended = ended or session_id
        longer = longer or session_id
        if (ended and not key) or any(session_id in reply for turn in said for reply in turn.replies):
            longer = session_id
            break
    if ended:
        return Place(ended, request_id, len(said))
    return Place(fresh, request_id, len(said), longer) if longer else Place(fresh, request_id, history=history)


def forked(place: Place) -> Place:
    """For a second message after the same history, while the first is still starting."""
    return replace(place, session_id=str(uuid.uuid4()), fork_of=place.session_id)


def make_session(agent: Agent, user_id: str, deps: object, place: Place) -> None:
    if place.fork_of:
        agent.sessions.fork(place.fork_of, user_id=user_id, turn=place.after_turn, new_id=place.session_id)
    else:
        data = {"history": [{"role": role, "content": to_content(text, files)} for role, text, files in place.history]}
        agent.sessions.load(data, user_id=user_id, session_id=place.session_id, deps=deps)


def _turns_said(history: History) -> list[_Said]:
    said: list[_Said] = []
    for role, text, files in history:
        if role == "user":
            said.append(_Said(storable(text).strip(), tuple(file.image for file in files)))
        elif not said:
            said.append(_Said(OPENING))
        if role == "assistant":
            said[-1].replies.append(storable(text).strip())
    return said


def _candidates(agent: Agent, user_id: str, said: list[_Said]) -> list[str]:
    messages = [turn.message for turn in said if turn.message != OPENING]
    if not messages:
        return []
    title = one_line(next(filter(None, messages), ""), TITLE_CHARS)  # A message may be an image alone.
    rows = agent.setup.store.catalog.recent(user_id, _SEARCHED, 0, False)
    ids = [row.id for row in rows if (row.title == title or not title) and row.turns >= len(said)]
    notices = "\n".join(reply for turn in said for reply in turn.replies if _is_notice(reply))
    return sorted(ids, key=lambda session_id: session_id not in notices)[:_COMPARED]


def _is_same(stored: Entry, message: Message) -> bool:
    _, text, files = message
    return stored.text == storable(text) and stored.images == tuple(file.image for file in files)


def _is_notice(reply: str) -> bool:
    return _WAITING in reply or _WITH_APPROVER in reply


def _agrees(said: _Said, entries: list[Entry]) -> bool:
    if (entries[0].text.strip(), entries[0].images) != (said.message, said.images):
        return False
    seen = said.replies[-1] if said.replies else ""
    if _is_notice(seen) and any(entry.calls for entry in entries):
        return True
    reply = next((entry.text.strip() for entry in reversed(entries) if entry.is_answer), "")
    return seen == reply or seen.endswith(BREAK + reply)
