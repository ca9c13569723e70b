"""`agent.sessions`: reading, copying and removing sessions. It loads neither LangGraph nor a model."""

import builtins
import math
import uuid
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime, timedelta
from typing import TYPE_CHECKING, Any

from turnkeeper.common.file import File, checked_name
from turnkeeper.common.identity import DEFAULT_USER
from turnkeeper.common.text import checked_id, one_line, storable
from turnkeeper.errors import InvalidInput
from turnkeeper.results import Session, SessionInfo, Turn, TurnTrace, Usage, VersionInfo
from turnkeeper.sessions.queue import (
    Decided,
    checked_edit,
    count_waiting,
    decision_on,
    waiting_for,
    with_current_policy,
)
from turnkeeper.sessions.traces import traces_of
from turnkeeper.sessions.views import messages_of, named_model, queued, session_info, turn_of, versions_of
from turnkeeper.storage.catalog import MAX_TITLE_CHARS, checked_metadata, checked_title
from turnkeeper.storage.copies import fork_session, read_copy, write_copy
from turnkeeper.storage.entries import request_key
from turnkeeper.storage.histories import Histories
from turnkeeper.storage.images import find_image
from turnkeeper.storage.keys import Keys
from turnkeeper.storage.origins import Origin, mark_loaded, origins
from turnkeeper.storage.store import Store
from turnkeeper.storage.usage import forget_usage, usage_between

if TYPE_CHECKING:
    from turnkeeper.calls.hooks import HookRunner
    from turnkeeper.calls.tool import Tool

_BATCH = 200
_NAMES_LISTED = 20
_INBOX_LISTED = 100
_DAY = 86_400


class Sessions:
    """A session belongs to the user who opened it. For any other user, each call raises SessionNotFound."""

    def __init__(
        self,
        store: Store,
        tools: Callable[[], Mapping[str, "Tool"]] = dict,
        hooks_for: Callable[[str, str, Any], "HookRunner"] | None = None,
    ) -> None:
        self._store = store
        self.histories = Histories(store.db, store.now)
        self._tools = tools
        self._hooks_for = hooks_for

    def list(
        self, *, user_id: str = DEFAULT_USER, waiting: bool = False, limit: int | None = None, offset: int = 0
    ) -> builtins.list[SessionInfo]:
        """Most recently used first. `waiting` keeps only those with a call that waits for the user."""
        _check_counts(limit=limit, offset=offset)
        rows = self._store.catalog.recent(user_id, limit, offset, waiting)
        return [session_info(with_current_policy(row, self._tools())) for row in rows]

    def waiting(
        self,
        *,
        approver: str | Collection[str] | None = None,
        limit: int | None = None,
        offset: int = 0,
        except_user: str | None = None,
    ) -> builtins.list[SessionInfo]:
        """Every user's sessions with a call that waits for one of these approvers, or for any. Longest waiting first.

        `pending` holds only those calls. `except_user` leaves out an approver's own sessions.
        """
        _check_counts(limit=limit, offset=offset)
        page = slice(offset, offset + (2**31 if limit is None else limit))
        return waiting_for(self._store, self._tools(), approver, page, except_user or "")

    def count_waiting(self, *, approver: str | Collection[str] | None = None, except_user: str | None = None) -> int:
        """How many sessions `waiting` would give with no limit."""
        return count_waiting(self._store, self._tools(), approver, except_user or "")

    def decision(self, session_id: str, call_id: str, *, user_id: str = DEFAULT_USER) -> Decided | None:
        """Who decided the call that was pending under this id, and what came of it. None if nobody has."""
        return decision_on(self._store, checked_id(session_id, "session_id"), user_id, storable(call_id))

    def check_edit(
        self, session_id: str, call_id: str, args: dict[str, Any], *, user_id: str = DEFAULT_USER
    ) -> dict[str, Any]:
        """These arguments for a pending call, as repair leaves them. Raises InvalidDecision, and decides nothing."""
        return checked_edit(self._store.catalog.owned(session_id, user_id), self._tools(), call_id, args)

    def get(
        self,
        session_id: str,
        *,
        user_id: str = DEFAULT_USER,
        turn: int | None = None,
        last: int | None = None,
    ) -> Session:
        """Every message, summarized or not. `turn` picks one turn, `last` the latest few; both, a few up to it."""
        journal = self._store.journal(session_id, user_id)
        inbox = self._store.inbox.listed(journal.session.n, _INBOX_LISTED)
        # Read again, because a message moves from the inbox to the journal, and must not be missed in both.
        journal = self._store.journal(session_id, user_id)
        span, summary = _span(journal.session.turns, turn, last), journal.summary()
        return Session(
            **vars(session_info(with_current_policy(journal.session, self._tools()))),
            summary=summary.text if summary else "",
            messages=messages_of(journal, *span),
            versions=versions_of(journal.files.of_turns(*span)),
            model=named_model(journal),
            inbox=list(map(queued, inbox)),
        )

    def turn(self, session_id: str, *, user_id: str = DEFAULT_USER, turn: int | None = None) -> Turn:
        """A turn as it stands now, by default the last. One that is running or was cut off has no reply yet."""
        journal = self._store.journal(session_id, user_id)
        number, _ = _span(journal.session.turns, journal.session.turns if turn is None else turn, None)
        row = with_current_policy(journal.session, self._tools())
        return turn_of(row, number, journal.turns(number, number), journal.files.made_in(number))

    def update(
        self,
        session_id: str,
        *,
        user_id: str = DEFAULT_USER,
        title: str | None = None,
        metadata: Mapping[str, Any] | None = None,
        deps: Any = None,
    ) -> SessionInfo:
        """Rename the session, or set these keys of its metadata. A value of None removes its key.

        The title passes the agent's `on_message` hooks, which get `deps`.
        """
        self._store.catalog.owned(session_id, user_id)
        changes = dict(metadata) if isinstance(metadata, Mapping) else {} if metadata is None else metadata
        checked_metadata(changes)
        if title is not None:
            title = one_line(self.screened(checked_title(title), user_id=user_id, deps=deps), MAX_TITLE_CHARS)
        self._store.catalog.update(session_id, user_id, title, changes)
        return session_info(with_current_policy(self._store.catalog.owned(session_id, user_id), self._tools()))

    def owner(self, session_id: str) -> str | None:
        """The id of the session's user. None if the session's id is free."""
        row = self._store.catalog.find(session_id)
        return row.user_id if row else None

    def standing(self, session_ids: Sequence[str]) -> dict[str, tuple[bool, Origin | None]]:
        """For each of these sessions, whoever's it is: whether a turn is running, and what it was forked from."""
        running, forks = self._store.catalog.running(session_ids), origins(self._store.db, session_ids)
        return {each: (each in running, forks.get(each)) for each in session_ids}

    def screened(self, message: str, *, user_id: str = DEFAULT_USER, deps: Any = None) -> str:
        """A user's message as a session would store it, once the agent's hooks have seen it."""
        return self._hooks_for(user_id, "", deps).past("user", message) if self._hooks_for else message

    def is_running(self, session_id: str, *, user_id: str = DEFAULT_USER) -> bool:
        """Whether any process is taking a turn in the session."""
        return bool(self._store.catalog.running([self._store.catalog.owned(session_id, user_id).id]))

    def cancel(self, session_id: str, *, user_id: str = DEFAULT_USER) -> None:
        """Free the session. A turn that any process is taking in it raises SessionBusy at its next write."""
        session = self._store.catalog.owned(session_id, user_id)
        self._store.inbox.drop_recorded(session.n, session.turns)
        self._store.revoke_lease(session_id, user_id)

    def withdraw(self, session_id: str, item_id: str, *, user_id: str = DEFAULT_USER) -> None:
        """Remove a message or an event from the session's inbox, by its `id` there."""
        session = self._store.catalog.owned(session_id, user_id)
        if not self._store.inbox.withdraw(session.n, [checked_id(item_id, "item_id"), request_key(item_id)]):
            raise InvalidInput("Nothing with this id is in the inbox. A turn may have taken it: read the session.")

    def trace(
        self,
        session_id: str,
        *,
        user_id: str = DEFAULT_USER,
        turn: int | None = None,
        last: int | None = None,
    ) -> builtins.list[TurnTrace]:
        """Every step, with exactly what the model was sent. Turns are picked as in `get`."""
        journal = self._store.journal(session_id, user_id)
        return traces_of(journal, journal.turns(*_span(journal.session.turns, turn, last)))

    def image(self, session_id: str, image_id: str, *, user_id: str = DEFAULT_USER) -> bytes:
        """One of the `images` of the session's messages, as it was given."""
        file = find_image(self._store.db, self._store.catalog.owned(session_id, user_id).n, image_id)
        if file is None:
            raise InvalidInput("The session has no image with this id. Each message lists its own under images.")
        return file.data

    def files(self, session_id: str, *, user_id: str = DEFAULT_USER) -> builtins.list[File]:
        """The newest version of each of the session's files, the last changed first."""
        files = self._store.journal(session_id, user_id).files
        return [files.read(version) for version in files.newest()]

    def file(self, session_id: str, name: str, *, user_id: str = DEFAULT_USER, version: int | None = None) -> File:
        """That version of the file, or else its newest."""
        _check_counts(version=version)
        files = self._store.journal(session_id, user_id).files
        if found := files.find(name := checked_name(name), version):
            return files.read(found)
        if newest := files.find(name):
            raise InvalidInput(f"{name} has no version {version}. Its newest is {newest.version}.")
        names = ", ".join(each.name for each in files.newest(_NAMES_LISTED)) or "none"
        raise InvalidInput(f"The session has no file {name}. Its files are: {names}.")

    def versions(self, session_id: str, name: str, *, user_id: str = DEFAULT_USER) -> builtins.list[VersionInfo]:
        """Each version of a file that can be read, oldest first. The numbers may have gaps."""
        return versions_of(self._store.journal(session_id, user_id).files.named(checked_name(name)))

    def usage(
        self,
        *,
        user_id: str = DEFAULT_USER,
        since: datetime | timedelta | None = None,
        until: datetime | timedelta | None = None,
    ) -> Usage:
        """What the user's requests took, those of deleted sessions too. A timedelta counts back from now."""
        now = self._store.now()
        period = _seconds("since", since, now, -math.inf), _seconds("until", until, now, math.inf)
        return usage_between(self._store.db, checked_id(user_id, "user_id"), *period)

    def export(self, session_id: str, *, user_id: str = DEFAULT_USER) -> dict[str, Any]:
        """The whole session as JSON values, which `load` takes back."""
        from turnkeeper.sessions.export import to_export

        return to_export(read_copy(self._store, session_id, user_id), session_id)

    def load(
        self, data: Mapping[str, Any], *, user_id: str = DEFAULT_USER, session_id: str | None = None, deps: Any = None
    ) -> SessionInfo:
        """Add a session from an export or the plain form. Its id is the one given, else the export's, else new.

        A file grants nothing: an open call that has side effects waits for a decision.
        Its messages pass the agent's hooks, which get `deps`.
        """
        from turnkeeper.sessions.loading import as_loaded, read_session, screened_copy

        copy, own_id = read_session(data, self._store.now())
        session_id = _or_new(own_id if session_id is None else session_id)
        if self._hooks_for:
            copy = screened_copy(copy, self._hooks_for(user_id, session_id, deps))
        copy = as_loaded(copy, self._tools())
        self._store.db.atomic(lambda: mark_loaded(self._store.db, write_copy(self._store, copy, session_id, user_id)))
        return session_info(self._store.catalog.owned(session_id, user_id))

    def fork(
        self,
        session_id: str,
        *,
        user_id: str = DEFAULT_USER,
        turn: int | None = None,
        new_id: str | None = None,
    ) -> SessionInfo:
        """A new session with the turns up to and including `turn`: all of them if left out, none if 0.

        An open call with side effects is closed in it, and stays the original's to make.
        """
        turns = self._store.catalog.owned(session_id, user_id).turns
        if turn != 0:
            _span(turns, turn, None)
        new_id = _or_new(new_id)
        harmless = {name for name, tool in self._tools().items() if not tool.side_effects}
        fork_session(self._store, session_id, new_id, user_id, turn, harmless.__contains__)
        return session_info(self._store.catalog.owned(new_id, user_id))

    def delete(self, session_id: str, *, user_id: str = DEFAULT_USER) -> None:
        """Remove every trace of the session. A turn that is running in it stops at its next write."""
        self._store.catalog.remove([self._store.catalog.owned(session_id, user_id)])
        self._store.catalog.scrub()

    def forget_user(self, user_id: str) -> int:
        """Delete all of a user's sessions, profile, usage and API keys. Returns the number of sessions."""
        rows = self._store.catalog.all_of(user_id)
        for start in range(0, len(rows), _BATCH):
            self._store.catalog.remove(rows[start : start + _BATCH])
        Keys(self._store.db, self._store.now).revoke_all(user_id)
        self._store.profiles.set([], user_id=user_id)
        forget_usage(self._store.db, user_id)
        self._store.catalog.scrub()
        return len(rows)

    def expire(self, days: float = 30, *, user_id: str | None = None, dry_run: bool = False) -> builtins.list[str]:
        """Delete sessions unused for `days`, everyone's unless a user is named, and return their ids.

        Sessions that wait for the user, or have an event ahead, are spared.
        """
        if isinstance(days, bool) or not isinstance(days, int | float) or not days >= 0:
            raise InvalidInput(f"days is {days!r}. Give a number from 0.")
        catalog, since = self._store.catalog, self._store.now() - days * _DAY
        if dry_run:
            return [row.id for row in catalog.idle(since, user_id)]

        def remove_some() -> builtins.list[str]:
            rows = catalog.idle(since, user_id, _BATCH)
            catalog.remove(rows)
            return [row.id for row in rows]

        expired = []
        while some := self._store.db.atomic(remove_some):
            expired += some
        if expired:
            self._store.catalog.scrub()
        return expired


def _or_new(session_id: str | None) -> str:
    return str(uuid.uuid4()) if session_id is None else session_id


def _seconds(name: str, moment: object, now: float, otherwise: float) -> float:
    if isinstance(moment, timedelta):
        return now - moment.total_seconds()
    if isinstance(moment, datetime):
        return moment.timestamp()
    if moment is not None:
        raise InvalidInput(f"{name} is {moment!r}. Give a datetime, or a timedelta for that long ago.")
    return otherwise


def _span(turns: int, turn: int | None, last: int | None) -> tuple[int, int]:
    _check_counts(turn=turn, last=last)
    if turn is not None and not 1 <= turn <= turns:
        raise InvalidInput(f"There is no turn {turn}. The session has turns 1 to {turns}.")
    end = turn or turns
    return (turn or 0, end) if last is None else (max(end - last + 1, 0), end)


def _check_counts(**counts: int | None) -> None:
    for name, count in counts.items():
        if count is not None and (not isinstance(count, int) or not 0 <= count < 2**31):
            raise InvalidInput(f"{name} is {count!r}. Give a whole number from 0.")
