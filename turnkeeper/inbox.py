"""Turns that go through the session's inbox: messages that must wait, events, deadlines, and `Hooks.on_turn`.

A sender stores its message, and waits until that is at the front. It holds the item meanwhile, as it would a lease.
What nobody holds, such as an event or the message of a sender that has gone, is taken by `due_jobs` or the next sender.
"""

import asyncio
import logging
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any

from langgraph.pregel import Pregel

from turnkeeper.caller import Caller
from turnkeeper.calls.decisions import under_policy
from turnkeeper.calls.yes_words import approved_by_yes, is_yes
from turnkeeper.common.environment import redact
from turnkeeper.common.text import one_line, to_json
from turnkeeper.common.times import event_time
from turnkeeper.errors import Cancelled, HookError, InvalidInput, SessionBusy, SessionNotFound, StorageError
from turnkeeper.nodes.shared.state import Context
from turnkeeper.results import Turn
from turnkeeper.setup import Setup
from turnkeeper.storage.catalog import SessionRow
from turnkeeper.storage.entries import Entry, drop_empty, entry_data, user_zone
from turnkeeper.storage.inbox import Inbox, Item, Kind
from turnkeeper.storage.leases import pauses, still_busy
from turnkeeper.turns import Find, Job, awaited

MAX_BACKLOG = 500
"""The messages that may wait for one session, and the events that may be overdue in it."""
log = logging.getLogger("turnkeeper")


@dataclass
class InboxJob(Job):
    joins: bool = False
    yes_words: Sequence[str] = ()
    item: Item | None = None
    """The one that this job holds."""
    _said: Entry | None = None
    """A message that has yet to get to the front."""
    _has_news: bool = field(default=False, init=False)

    @property
    def _inbox(self) -> Inbox:
        return self.setup.store.inbox

    def notify(self, text: str, at: object, request_id: str | None) -> Turn | None:
        """None unless the event's turn is taken now."""
        said = replace(self._checked(text, request_id), data={"event": True})
        due = None if at is None else event_time(at, self.setup.now(self._zone()))
        try:
            item = self._store("event", said, time.monotonic() + self.setup.settings.wait_seconds, due)
            if earlier := self._inbox.earlier_event(item):
                self._inbox.remove(item)
                if earlier.text != item.text:
                    raise InvalidInput("This request id was used for another event. Give each an id of its own.")
            elif at is None and self._inbox.claim(item.id, self.setup.settings.lease_seconds, is_held=True):
                with suppress(SessionBusy):
                    return self.take_stored()
            return None
        finally:
            self._let_go()

    def take_stored(self) -> Turn:
        """Do what the held item stands for. After a failure it is due again, unless another try would fail alike."""
        item = self.item
        assert item is not None
        self._hold(item)
        try:
            if item.kind == "report":
                return self._report(item, self._turn(item.data["turn"]))
            return self._under_lease(self.setup.store.catalog.owned, lambda: self._take_item(item))
        except (SessionBusy, SessionNotFound, Cancelled):
            raise
        except Exception as error:
            self._note_failure(item, error)
            raise
        finally:
            self._let_go()

    def take_due(self) -> Turn | None:
        """The turn, if the item led to one. A failure is in the log and on the item, and stops no other session."""
        try:
            turn = self.take_stored()
        except StorageError:
            raise
        except Exception:
            return None
        return turn if self._has_news else None

    def cancel(self) -> None:
        """The turn's thread may be stuck in a request, and must not keep the messages behind it waiting."""
        self.caller.cancelled.set()
        if self._token and self._said and (item := self.item):
            with suppress(StorageError):
                self._inbox.remove(item, recorded=True)
        super().cancel()
        if self._token:
            self._let_go()

    # A message, from its sender to the front of the inbox

    def _take(self, said: Entry) -> Turn:
        self._said = said
        try:
            return self._under_lease(self.setup.store.catalog.open, self._take_message)
        except BaseException as error:
            # A sender that gets an error decides what comes next. One that left has its waiting message answered.
            has_left = isinstance(error, Cancelled | KeyboardInterrupt) or self.caller.cancelled.is_set()
            if item := self.item:
                with suppress(StorageError):
                    self._inbox.remove(item, recorded=has_left)
                    self.setup.store.leases.remove_if_unused(self.session_id)
            raise
        finally:
            self._let_go()

    def _take_message(self) -> int:
        assert self._said is not None
        if self.item and not self._inbox.has(self.item):
            raise self._withdrawn()
        return self._send(self._said)

    def _acquire(self, find: Find, wait: float) -> str:
        if self._said is None:
            return super()._acquire(find, 0 if self.item else wait)
        deadline, session = time.monotonic() + wait, find(self.session_id, self.context.user_id)
        self._said = self._with_approvals(self._said, session)
        # A message that need not wait is stored only if its turn is to be finished and reported after a crash.
        if not (self.joins or "on_turn" in self.setup.hooks or self._inbox.first_message(session.n)):
            with suppress(SessionBusy):
                return super()._acquire(lambda *_: session, 0)
        item = self._store("message", self._said, deadline)
        for pause in pauses():
            self.caller.check()
            first = self._inbox.first_message(item.session)
            if first is None or (first[0] != item.id and not self._inbox.has(item)):
                raise self._withdrawn()
            if first[0] == item.id:
                with suppress(SessionBusy):
                    return super()._acquire(lambda *_: session, 0)
            elif first[1] and self._take_over(first[0]):
                continue
            # Once it has joined a turn, its sender waits for as long as that takes.
            if time.monotonic() >= deadline and self._inbox.take_back(item):
                break
            self.setup.store.leases.wait_for_release(pause)
        raise still_busy(self.session_id, wait)

    def _with_approvals(self, said: Entry, session: SessionRow) -> Entry:
        """Read before any wait, since a yes is only for the calls that the user could have seen by then."""
        if not session.waiting or not self._is_yes(said):
            return said
        ids = approved_by_yes(under_policy(session.waiting, self.setup.toolbox.tools))
        unseen = {each for report in self._inbox.undelivered(session.n) for each in report.data["pending"]}
        return replace(said, data=said.data | entry_data({"approves": unseen.isdisjoint(ids) and ids}))

    def _is_yes(self, said: Entry) -> bool:
        return not (said.images or said.sent or self.replace_turn) and is_yes(said.text, self.yes_words)

    def _store(self, kind: Kind, said: Entry, deadline: float, at: float | None = None) -> Item:
        """The item gets its place first, so that a slow hook does not change the order, and its text once screened."""
        store, context, inbox = self.setup.store, self.context, self._inbox

        def reserve() -> Item | None:
            session = store.catalog.open(self.session_id, context.user_id)
            if not store.catalog.lock(session):
                return None
            if at is None and inbox.backlog(session.n, kind) >= MAX_BACKLOG:
                raise SessionBusy(
                    f"Session {self.session_id!r} already has {MAX_BACKLOG} {kind}s waiting, so this one was not "
                    "stored. Let it catch up: decide any call that waits there, and see that run_due() is called."
                )
            return inbox.add(session.n, kind, said.key or "", at=at, hold=self.setup.settings.lease_seconds)

        for pause in pauses():
            if item := store.db.atomic(reserve):
                break
            if time.monotonic() >= deadline:
                raise still_busy(self.session_id, self.setup.settings.wait_seconds)
            time.sleep(pause)
        assert item is not None
        self._hold(item)
        data = {"is_yes": self._is_yes(said)}
        try:
            said = self._screened(self._admission(), said) if "on_message" in self.setup.hooks else said
        except BaseException:
            inbox.remove(item)
            store.leases.remove_if_unused(self.session_id)
            raise
        said = replace(said, data=said.data | entry_data({"timezone": context.timezone}))
        self._said = said if kind == "message" else None
        self.item = inbox.fill(item, said, drop_empty(data | self._options()))
        return self.item

    def _options(self) -> dict[str, Any]:
        """What another process needs to take the turn. True stands for an object."""
        context = self.context
        joins = self.joins and not (self._stop or self.caller.output or self.replace_turn is not None)
        kept = {name: getattr(context, name) for name in ("model", "system_prompt", "max_rounds")}
        kept = {name: value if isinstance(value, str | int) else True for name, value in kept.items()}
        others = {"joins": joins, "stop": self._stop, "replace_turn": self.replace_turn}
        return kept | others | {"deps": context.deps is not None}

    def _take_over(self, item_id: int) -> bool:
        """Take the turn of the message at the front, whose sender has gone. False if the session is busy."""
        if (item := self._inbox.claim(item_id, self.setup.settings.lease_seconds)) is None:
            return False
        deps = self.context.deps if item.data.get("deps") else None
        job = _job_for(self.setup, self.graph, item, self.session_id, self.context.user_id, deps)
        job.caller.loop = self.caller.loop
        job.take_due()
        # If it failed, it is left unanswered, like any failed turn that a new message follows.
        return not self._inbox.has(item) or self._inbox.remove(item, recorded=True)

    def _withdrawn(self) -> SessionBusy:
        return SessionBusy(
            f"This message was withdrawn while it waited, or session {self.session_id!r} was cancelled or deleted. "
            "Read the session, then send again or resume."
        )

    def _zone(self) -> str:
        if self.context.timezone or self.setup.store.catalog.find(self.session_id) is None:
            return self.context.timezone
        journal = self.setup.store.journal(self.session_id, self.context.user_id)
        return user_zone(journal.turns(journal.session.turns, journal.session.turns, messages_only=True))

    # An item whose sender is not waiting

    def _take_item(self, item: Item) -> int:
        admission = self._admission()
        journal, turns = admission.journal, admission.journal.session.turns
        if item.kind == "deadline":
            return self._meet_deadline(item)
        if item.text is None or not self._inbox.has(item):  # Its sender died before it was stored, or took it back.
            return turns
        said, earlier = self._inbox.entry(item), journal.find(item.key)
        self._is_screened, self._stop = True, item.data.get("stop", "")
        if earlier and earlier.replaced:
            self._inbox.remove(item)
            return turns
        if earlier and self._inbox.has_ended(item):
            return earlier.turn
        if item.kind == "event":
            its_turn = journal.turns(earlier.turn, earlier.turn, messages_only=True) if earlier else []
            if len(its_turn) == 1 and its_turn[0].turn < turns:
                # Its turn failed, and a message closed it before the model had acted. It gets a new one.
                said, earlier = replace(said, key=f"{item.key}+"), None
                self.item = self._inbox.fill(item, said, item.data)
            if earlier is None and (admission.waiting() or admission.awaits_approver()):
                raise SessionBusy("An event waits until the session's waiting calls are decided.")
        lacking = [name for name in ("deps", "model", "system_prompt") if item.data.get(name) is True]
        if earlier is None and (lacking := [name for name in lacking if getattr(self.context, name) in (None, "")]):
            raise InvalidInput(f"It was sent with its own {lacking[0]}, which is not stored. Send it again.")
        return self._send(said)

    def _meet_deadline(self, item: Item) -> int:
        """The item remembers the turn whose calls it declined, in case this process dies before that has ended."""
        admission = self._admission()
        turns = admission.journal.session.turns

        def expire() -> Item:
            return self._inbox.set_data(item, {"turn": turns}) if admission.expire_calls() else item

        if admission.journal.write(expire).data.get("turn") == turns:
            self._resume(None, [], [])
        return turns

    def _note_failure(self, item: Item, error: Exception) -> None:
        cause = one_line(redact(f"{type(error).__name__}: {error}", self.setup.settings.environment), 500)
        is_final = isinstance(error, InvalidInput)
        what = "is given up" if is_final else "will be tried again"
        log.warning("The %s of session %r failed, and %s. %s", item.kind, self.session_id, what, cause)
        with suppress(StorageError):
            (self._inbox.give_up if is_final else self._inbox.retry_later)(item, cause)

    # The end of any turn

    def _under_lease(self, find: Find, work: Callable[[], int]) -> Turn:
        """The hook runs once the session is free, so that it can itself send, resume or notify."""
        try:
            turn = super()._under_lease(find, lambda: self._and_end(work))
            return self._report(self.item, turn) if self.item else turn
        finally:
            if self.item and self.item.kind == "report":
                self._let_go()

    def _and_end(self, work: Callable[[], int]) -> int:
        """Do the work, then swap the held item for the report of its turn, if there is a hook to get one."""
        reports, item = "on_turn" in self.setup.hooks, self.item
        if not (reports or item):
            return work()
        before = self._session()
        number = work()
        journal = self._admission().journal
        after, inbox = journal.session, self._inbox
        pending = [each.id for each in after.waiting]
        changed = (before.message_seq, [each.id for each in before.waiting]) != (after.message_seq, pending)

        def swap() -> Item | None:
            is_open = after.status == "unfinished" and not pending and number == after.turns
            self._has_news = not is_open and (inbox.end_turn(after.n, number) or changed or self._turned_away)
            if item:
                inbox.remove(item)
            if not (reports and self._has_news):
                return None
            data = {"turn": number, "pending": pending if number == after.turns else []}
            return inbox.add(after.n, "report", data=data, hold=self.setup.settings.lease_seconds)

        report = journal.write(swap)
        self._let_go()
        self.item = None
        if report:
            self._hold(report)
        return number

    def _report(self, item: Item, turn: Turn) -> Turn:
        """The turn is stored, so a hook that fails does not fail it. It is called again later."""
        hooks = self.setup.hooks_for(self.context.user_id, self.session_id, self.context.deps)
        key = str(uuid.uuid5(uuid.NAMESPACE_OID, to_json([self.session_id, item.id, item.at])))
        hooks = replace(hooks, context=replace(hooks.context, idempotency_key=key), loop=self.caller.loop)
        # If its calls were decided since a first try, the turn has had a newer report.
        is_current = (turn.reply or turn.pending) and [call.id for call in turn.pending] == item.data["pending"]
        try:
            if self._has_news or is_current:
                hooks.turn(turn)
            self._inbox.remove(item)
        except HookError as error:
            self._note_failure(item, error)
        return turn

    def _hold(self, item: Item) -> None:
        self.item = item
        self.setup.store.leases.hold_item(item.id, self.setup.settings.lease_seconds)

    def _let_go(self) -> None:
        if item := self.item:
            self.setup.store.leases.release_item(item.id)


def due_jobs(
    setup: Setup, graph: Pregel[Any, Any, Any, Any], deps: Callable[[str], Any] | None, session_id: str | None
) -> Iterator[InboxJob]:
    """A job for each item that is due, claimed when it is asked for. Each is to be run with `take_due`."""
    inbox, tried = setup.store.inbox, set[int]()
    while item := inbox.claim_next(setup.settings.lease_seconds, tried, session_id):
        if whose := inbox.session_of(item):
            job = _job_for(setup, graph, item, *whose, deps(whose[1]) if deps else None)
            yield job
            # What is left of it, or a report that failed, is for a later call.
            tried.update(each.id for each in (item, job.item) if each and inbox.has(each))


async def take_all(jobs: Iterator[InboxJob]) -> list[Turn]:
    """Cancelling stops the turn that is running, which stays in its inbox."""
    taken = []
    while job := await asyncio.to_thread(next, jobs, None):
        taken.append(await awaited(job, InboxJob.take_due))
    return [turn for turn in taken if turn]


def _job_for(
    setup: Setup, graph: Pregel[Any, Any, Any, Any], item: Item, session_id: str, user_id: str, deps: Any
) -> InboxJob:
    options = {name: item.data.get(name) for name in ("model", "system_prompt", "max_rounds")}
    kept: dict[str, Any] = {name: value for name, value in options.items() if value and value is not True}
    context = Context(user_id, deps=deps, timezone=item.data.get("entry", {}).get("timezone", ""), **kept)
    job = InboxJob(setup, graph, session_id, context, Caller(), replace_turn=item.data.get("replace_turn"))
    job.item = item
    return job
