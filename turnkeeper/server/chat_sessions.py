"""Choosing the session for a Chat Completions request, whose client sends its whole history each time."""

import uuid
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace

from turnkeeper.agent import Agent
from turnkeeper.common.image_blocks import to_content
from turnkeeper.common.text import storable
from turnkeeper.errors import InvalidInput, SessionNotFound, StorageError
from turnkeeper.files.incoming import read_files
from turnkeeper.results import Turn
from turnkeeper.server.messages import ClientMessage
from turnkeeper.sessions.loading import OPENING
from turnkeeper.storage.histories import Exchange, Match, attachment_ids
from turnkeeper.turns import new_session_id

_WAITING_COMPARED = 50


@dataclass(frozen=True)
class Place:
    """Where a client's new message goes."""

    session_id: str
    request_id: str | None
    after_turn: int | None = None
    """Set when the history was recognised: the turn at which it ends."""
    fork_of: str | None = None
    """The session is still to be made, as a fork of this one."""
    load: bool = False
    """The session is still to be made, from the client's history."""
    ended_at: int = 0
    """For a fork: the client goes on from a reply that has since been replaced."""
    replace_turn: int | None = None
    """The client wants another reply to its last message."""

    def forked(self) -> "Place":
        """For a second message after the same history, while the first is still starting."""
        return replace(self, session_id=str(uuid.uuid4()), fork_of=self.session_id, replace_turn=None)


class ClientHistory:
    """The messages of one request. The methods block, so call them on a thread."""

    def __init__(self, agent: Agent, user_id: str, deps: object, messages: Sequence[ClientMessage]) -> None:
        self._agent = agent
        self._histories = agent.sessions.histories
        self._user_id = user_id
        self._deps = deps
        *self._earlier, self.new = messages
        self._exchanges: list[Exchange] = []
        self._asked = Exchange("")

    def last_reply(self) -> str | None:
        """As the client showed it. None if the client sends no history."""
        return self._earlier[-1].text if self._earlier else None

    def place(self, named: str | None, key: str | None, is_yes: bool = False) -> Place:
        """The named session; else the one with exactly this history, a fork of one that began so, or a new one.

        A request that repeats a session's last turn, history and message alike, replaces that turn.
        """
        if named:
            place = self._unless_stored(Place(named, key, load=bool(self._earlier)))
            return place if place.load else replace(place, replace_turn=self._repeated_in(named))
        self._exchanges, self._asked = self._as_exchanges(), self._opened(self.new)
        matches = self._histories.find(self._exchanges, user_id=self._user_id)
        fresh = new_session_id(self._user_id, key)
        if key and (earlier := self._sent_before(key, [fresh, *(match.session_id for match in matches)])):
            return Place(earlier, key)
        if key is None and not self._earlier and (waiting := self._first_turn_waiting()):
            return Place(waiting, "chat-turn-1")
        for match in (each for each in matches if not each.ended_at):
            # Without the client's key, a request id made of the turn's number lets a retry find its turn.
            # A yes may open no turn, and would then use up the next one's number.
            request_id = key or (f"chat-yes-{len(self._exchanges)}" if is_yes else f"chat-turn-{match.turn + 1}")
            if match.turn == match.turns:
                self._record(match.session_id, match.turn, self._exchanges)
                return Place(match.session_id, request_id, match.turn)
            if key is None and self._is_retry(match, request_id):
                return Place(match.session_id, request_id)
            if self._repeats(match):
                return Place(match.session_id, key, match.turn, replace_turn=match.turns)
        turn = matches[0].turn if matches else len(self._exchanges)
        request_id = key or f"chat-turn-{turn + 1}"
        if matches:
            place = Place(fresh, request_id, turn, fork_of=matches[0].session_id, ended_at=matches[0].ended_at)
        else:
            place = Place(fresh, request_id, load=bool(self._earlier))
        return self._unless_stored(place) if key else place

    def make_session(self, place: Place) -> None:
        sessions, user_id = self._agent.sessions, self._user_id
        if place.fork_of:
            turn = None if place.ended_at else place.after_turn
            made = sessions.fork(place.fork_of, user_id=user_id, turn=turn, new_id=place.session_id)
            if place.ended_at:
                self._histories.return_to(made.id, place.ended_at, user_id=user_id)
                made = sessions.get(made.id, user_id=user_id, last=0)
        else:
            history = [
                {"role": each.role, "content": to_content(_with_files(each), each.images)} for each in self._earlier
            ]
            made = sessions.load({"history": history}, user_id=user_id, session_id=place.session_id, deps=self._deps)
        if self._exchanges:
            self._record(made.id, made.turns, self._exchanges)

    def free_id(self, place: Place) -> str | None:
        """For a request id that was made of a turn's number: None if a turn that was since replaced has used it."""
        try:
            if place.request_id:
                self._sent_before(place.request_id, [place.session_id])
        except InvalidInput:
            return None
        return place.request_id

    def record_reply(self, turn: Turn, shown: str) -> None:
        """The client's next request will hold the reply exactly as it was `shown`."""
        self._record(turn.session_id, turn.number, [*self._exchanges, replace(self._asked, reply=shown)])

    def record_refusal(self, place: Place) -> None:
        """A client may keep a message that was refused. Its next request then still belongs to the session."""
        if place.after_turn is not None:
            self._record(place.session_id, place.after_turn, [*self._exchanges, self._asked])

    def _record(self, session_id: str, turn: int, exchanges: Sequence[Exchange]) -> None:
        with suppress(StorageError):  # The reply matters more, and most histories can be found from the journal.
            self._histories.record(session_id, turn, exchanges, user_id=self._user_id)

    def _unless_stored(self, place: Place) -> Place:
        """A session that exists already has its history."""
        owner = self._agent.sessions.owner(place.session_id)
        if owner not in (None, self._user_id):
            raise SessionNotFound(place.session_id)
        return Place(place.session_id, place.request_id) if owner else place

    def _sent_before(self, request_id: str, session_ids: Sequence[str]) -> str | None:
        holders = (
            each for each in session_ids if self._histories.turn_opened_by(request_id, each, user_id=self._user_id)
        )
        return next(holders, None)

    def _first_turn_waiting(self) -> str | None:
        """An empty history matches no session. Sent again, a first message must not ask for its call a second time."""
        waiting = self._agent.sessions.list(user_id=self._user_id, waiting=True, limit=_WAITING_COMPARED)
        retries = (each.id for each in waiting if self._is_retry(Match(each.id, 0, each.turns, True), "chat-turn-1"))
        return next(retries, None)

    def _is_retry(self, match: Match, request_id: str) -> bool:
        """The session's last turn has no reply yet, and began with this same history and message."""
        with suppress(InvalidInput):  # The id went with a turn that was replaced.
            return match.unfinished and self._repeats(match) and bool(self._sent_before(request_id, [match.session_id]))
        return False

    def _repeats(self, match: Match) -> bool:
        if match.ended_at or match.turns != match.turn + 1:
            return False
        last = self._histories.exchange(match.session_id, match.turns, user_id=self._user_id)
        return replace(last, reply="") == self._asked

    def _repeated_in(self, session_id: str) -> int | None:
        """The named session's last turn, if the request holds its message and exactly the turns before it."""
        earlier = sum(message.role == "user" for message in self._earlier)
        if not earlier or self._agent.sessions.get(session_id, user_id=self._user_id, last=0).turns != earlier + 1:
            return None
        self._asked = self._opened(self.new)
        matches = self._histories.find(self._as_exchanges(), user_id=self._user_id)
        return next((each.turns for each in matches if each.session_id == session_id and self._repeats(each)), None)

    def _as_exchanges(self) -> list[Exchange]:
        exchanges: list[Exchange] = []
        for message in self._earlier:
            if message.role == "user":
                exchanges.append(self._opened(message))
            elif not exchanges:
                exchanges.append(Exchange(OPENING))
            if message.role == "assistant":
                exchanges[-1] = replace(exchanges[-1], reply=message.text)
        return exchanges

    def _opened(self, message: ClientMessage) -> Exchange:
        return as_exchange(self._agent, message, self._user_id, self._deps)


def as_exchange(agent: Agent, message: ClientMessage, user_id: str, deps: object) -> Exchange:
    """With the text as the hooks leave it: the session holds that, and a secret's digest could be reversed."""
    text = agent.sessions.screened(storable(message.text), user_id=user_id, deps=deps)
    return Exchange(text, attachment_ids((each.image for each in message.images), message.files))


def _with_files(message: ClientMessage) -> str:
    """A history that is loaded holds each file as text in its message."""
    parts = [message.text]
    for file in message.files:
        try:
            parts.append(f"The file {file.name}:\n\n{read_files([file])[0].text}")
        except InvalidInput:  # It was refused when it was sent.
            parts.append(f"The file {file.name} could not be read.")
    return "\n\n".join(filter(None, parts))
