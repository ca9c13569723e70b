"""One turn from start to end, under the session's lease. Sync, async and streaming calls all come here."""

import asyncio
import queue
import uuid
from collections.abc import AsyncGenerator, Callable, Generator, Sequence
from concurrent.futures import Future
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, TypeVar, cast

from langchain_core.callbacks import Callbacks
from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel
from langgraph.types import Command, Interrupt
from pydantic import BaseModel, ValidationError

from turnkeeper.caller import CALLER_KEY, Caller
from turnkeeper.calls.decisions import Decision, under_policy
from turnkeeper.calls.hooks import STOP_KEY
from turnkeeper.common.identity import LEASE_KEY
from turnkeeper.common.image_blocks import to_content
from turnkeeper.common.images import ImageSource, read_images
from turnkeeper.common.spans import model_attributes, span, usage_attributes
from turnkeeper.common.text import checked_id, storable, to_json
from turnkeeper.common.threads import spawn
from turnkeeper.errors import InvalidDecision, InvalidInput, MessageTooLong, SessionBusy, TurnkeeperError
from turnkeeper.files.incoming import FileSource, read_files
from turnkeeper.nodes.shared.admission import Admission, new_step_cache
from turnkeeper.nodes.shared.approvers import still_waiting
from turnkeeper.nodes.shared.reconcile import REPLACING, was_edited
from turnkeeper.nodes.shared.state import Context, State, progress_of
from turnkeeper.results import Event, Turn
from turnkeeper.sessions.views import turn_of
from turnkeeper.setup import Setup
from turnkeeper.storage.cards import Waiting
from turnkeeper.storage.catalog import SessionRow
from turnkeeper.storage.entries import Entry, new_key, request_key
from turnkeeper.storage.journal import Journal
from turnkeeper.storage.ledger import Ledger
from turnkeeper.storage.questions import note_answer
from turnkeeper.storage.replaced import keep_interrupted

MAX_MESSAGE_CHARS = 4_000_000
_CONTINUE: dict[str, Any] = {"messages": []}
Find = Callable[[str, str], SessionRow]
"""From the ids of a session and its user to its row."""


@dataclass
class Job:
    """A sub-agent's turns are taken by this class. `inbox.InboxJob` adds what the user's own need."""

    setup: Setup
    graph: Pregel[Any, Any, Any, Any]
    session_id: str
    context: Context
    caller: Caller
    callbacks: Callbacks = None
    replace_turn: int | None = None
    _token: str | None = None
    _lost: bool = False
    """Another writer has taken the session, or cancelled its turn."""
    _turned_away: bool = False
    _stop: str = ""
    _is_screened: bool = False

    def send(
        self,
        message: str,
        request_id: str | None,
        images: Sequence[ImageSource] | None = None,
        files: Sequence[FileSource] | None = None,
    ) -> Turn:
        return self._take(self._checked(message, request_id, images, files))

    def _checked(
        self,
        message: str,
        request_id: str | None,
        images: Sequence[ImageSource] | None = None,
        files: Sequence[FileSource] | None = None,
    ) -> Entry:
        pictures, sent = read_images(images), tuple(read_files(files))
        if not isinstance(message, str) or not (message.strip() or pictures or sent or self.replace_turn is not None):
            raise InvalidInput("The message is empty or not text. Send a string with something in it.")
        if len(message) > MAX_MESSAGE_CHARS:
            raise MessageTooLong(f"The message is over {MAX_MESSAGE_CHARS:,} characters long. Shorten it.")
        key = new_key() if request_id is None else request_key(checked_id(request_id, "request_id"))
        return Entry("user", 0, storable(message), key=key, sent=sent).with_images(pictures)

    def _take(self, said: Entry) -> Turn:
        return self._under_lease(self.setup.store.catalog.open, lambda: self._send(said))

    def resume(self, decisions: object, answer: Sequence[object]) -> Turn:
        """`answer` is empty, or holds the one value."""
        # Read before waiting for the lease: decisions belong to what was pending when they were made.
        seen = [each.id for each in Ledger(self._admission().journal).waiting(holding_lease=False)]
        return self._under_lease(self.setup.store.catalog.owned, lambda: self._resume(decisions, answer, seen))

    def cancel(self) -> None:
        """Free the session at once. The turn's thread stops at its next step, and can write nothing more."""
        self.caller.cancel()
        self._release()

    def _release(self) -> None:
        if not self._token:
            return
        store, shown = self.setup.store, self.caller.shown

        def keep_shown(journal: Journal) -> None:
            keep_interrupted(journal, shown, self.caller.replying_to)
            store.revoke_lease(self.session_id, self.context.user_id)  # At once, or the whole reply could still follow.

        # A cancel from another process has ended the lease. The text is then written with none, if the session is free.
        for token in (self._token, None) if (self.caller.cancelled.is_set() or self._lost) and shown.strip() else ():
            with suppress(TurnkeeperError):  # The session may be gone, or another's by now.
                journal = store.journal(self.session_id, self.context.user_id, token)
                journal.write(partial(keep_shown, journal))
                break
        store.leases.release(self._token)

    def _under_lease(self, find: Find, work: Callable[[], int]) -> Turn:
        settings = self.setup.settings
        wanted = self.caller.output
        if wanted is not None and not (isinstance(wanted, type) and issubclass(wanted, BaseModel)):
            raise InvalidInput(f"output is {wanted!r}. Give a Pydantic model class.")
        spec = self.context.model or self.setup.models[0]
        name = spec if isinstance(spec, str) else self.setup.model(spec).name
        attributes = model_attributes(name, self.session_id) | {"agent.name": "turnkeeper"}
        try:
            with span("invoke_agent", "turnkeeper", attributes, settings) as current:
                self._token = self._acquire(find, settings.wait_seconds)
                self.caller.check()
                turn = self._turn(work())
                current.set(usage_attributes(turn.usage.input_tokens, turn.usage.output_tokens))
        except TurnkeeperError as error:
            error.session_id, self._lost = self.session_id, isinstance(error, SessionBusy)
            raise
        finally:
            self._release()
        self.caller.complete(turn.reply)
        return turn

    def _acquire(self, find: Find, wait: float) -> str:
        return self.setup.store.leases.acquire(
            lambda: find(self.session_id, self.context.user_id).id,
            seconds=self.setup.settings.lease_seconds,
            wait=wait,
            check=self.caller.check,
        )

    def _screened(self, admission: Admission, said: Entry) -> Entry:
        if not self._is_screened:
            said = admission.screened(said)
            self._is_screened, self._stop = True, admission.screen.stop
        return said

    def _send(self, said: Entry) -> int:
        admission = self._admission()
        earlier = admission.sent_before(said)
        if self.replace_turn is not None:
            said = admission.in_place_of(self.replace_turn, said, is_new=earlier is None)
        if earlier is None and admission.awaits_approver() and not admission.waiting():
            self._invoke(_CONTINUE)  # An earlier release left an approved call with no card.
            admission = self._admission()
        if self.setup.hooks and (earlier is None or earlier.text != said.text or said.sent):
            said = self._screened(admission, said)
        last = admission.journal.session.turns
        if decisions := admission.typed_approvals(said, earlier):
            self._decide(admission, admission.waiting(), decisions)
            return last
        admission.expire_calls()
        if earlier:
            admission.check_repeated(said, earlier)
            return self._resume(None, [], []) if earlier.turn == last else earlier.turn
        if admission.awaits_approver():
            admission.keep_for_approver(said, is_stopped=bool(self._stop))
            self._turned_away = True
            return last
        admission.check_new(said)
        self.caller.files, self.caller.replaces = said.sent, self.replace_turn or 0
        self.caller.is_event = "event" in said.data
        mark = {REPLACING: True} if self.replace_turn else {}
        self._invoke(
            {"messages": [HumanMessage(to_content(said.text, said.files), id=said.key, response_metadata=mark)]}
        )
        return self._session().turns

    def _resume(self, decisions: object, answer: Sequence[object], seen: Sequence[str]) -> int:
        admission = self._admission()
        session, waiting = admission.journal.session, admission.waiting()
        if decisions is not None and (decisions := admission.after_withdrawals(decisions)) is None:
            return session.turns
        questioned = any(each.card.reason == "question" for each in waiting)
        if len(answer) == 1 and answer[0] is None and (decisions is not None or not questioned):
            answer = []  # Here None stands for "not given".
        if decisions is None and not answer:
            paused = questioned or (any(not each.cut_off for each in waiting) and admission.lacks_options())
            owes_output = self.caller.output and self._turn(session.turns).output is None
            if not paused and (session.status == "unfinished" or owes_output):
                self._invoke(_CONTINUE)
        elif [each.id for each in waiting] != seen:
            raise InvalidDecision("What was waiting has changed meanwhile. Read the session, then decide again.")
        elif answer or questioned:
            admission.check_answer(waiting)
            self._answer(answer[0] if answer else {"decisions": decisions})
        else:
            self._decide(admission, waiting, admission.checked_decisions(decisions, waiting))
        return session.turns

    def _decide(self, admission: Admission, waiting: list[Waiting], decisions: list[tuple[Waiting, Decision]]) -> None:
        if any(each.cut_off for each in waiting):
            admission.journal.write(Ledger(admission.journal).revoke_cut_off)
        # After a load or a crash the checkpoint is missing or stale, so the graph first has to get to its interrupt.
        interrupts = self._interrupts_for(waiting) or self._invoke(_CONTINUE)
        # On the way, a late result may have settled some calls, and others may have come up, which nobody has seen.
        now, seen = admission.waiting(), {each.id for each in waiting}
        unseen = {each.card.approver for each in now if each.id not in seen}
        given = [
            decision.model_dump(exclude_none=True) | {"call_id": each.id}
            for each, decision in decisions
            if each.card.approver not in unseen and any(each.id == still.id for still in now)
        ]
        if interrupts and given:
            self._respond(interrupts[0], {"decisions": given})

    def _interrupts_for(self, waiting: Sequence[Waiting]) -> tuple[Interrupt, ...]:
        """The checkpoint's, if it is paused for exactly these cards."""
        saved = self.graph.get_state(self._config())
        state = cast(State, saved.values)
        if saved.next != ("approve",) or saved.tasks[0].error:  # After an error, LangGraph would replay its decisions.
            return ()
        in_step = progress_of(state).asking == [each.id for each in waiting] and not was_edited(state, self.session_id)
        return saved.interrupts if in_step else ()

    def _answer(self, value: object) -> None:
        """Only the checkpoint holds a tool's earlier answers. A loaded session first has to get back there."""
        state = self.graph.get_state(self._config())
        interrupts = state.interrupts if state.next == ("tools",) and state.interrupts else self._invoke(_CONTINUE)
        # An answer must not reach an approval that came up on the way, where it could pass for a decision.
        waiting = self._admission().waiting()
        if interrupts and all(each.card.reason == "question" for each in waiting):
            own = (each.call_id for each in waiting if each.session_id == self.session_id)  # A sub-agent notes its own.
            self._respond(interrupts[0], value, answers=next(own, ""))

    def _respond(self, interrupt: Interrupt, value: object, answers: str = "") -> None:
        """`answers` is the id of the call whose question this is."""
        admission = self._admission()
        screen = admission.screen
        value = screen.resume(value) if "on_message" in screen.hooks else value
        self._stop = screen.stop
        if answers:
            note_answer(admission.journal, answers, value)
        self._invoke(Command(resume={interrupt.id: value}))

    def _invoke(self, given: Any) -> tuple[Interrupt, ...]:
        # Each step is in the journal as it happens, so one checkpoint at the end is enough.
        result = self.graph.invoke(given, self._config(), context=self.context, durability="exit", version="v2")
        return result.interrupts

    def _config(self) -> RunnableConfig:
        configurable: dict[str, Any] = {"thread_id": self.session_id, LEASE_KEY: self._token, CALLER_KEY: self.caller}
        configurable |= {STOP_KEY: self._stop, **new_step_cache()}
        return {"configurable": configurable, "callbacks": self.callbacks}

    def _admission(self) -> Admission:
        return Admission(self.setup, self._config()["configurable"], self.context)

    def _session(self) -> SessionRow:
        return self.setup.store.catalog.owned(self.session_id, self.context.user_id)

    def _turn(self, number: int) -> Turn:
        journal = self.setup.store.journal(self.session_id, self.context.user_id)
        entries = journal.turns(number, number)
        waiting = Ledger(journal).waiting() if journal.session.status == "unfinished" else []
        row = replace(journal.session, waiting=under_policy(waiting, self.setup.toolbox.tools))
        turn = turn_of(row, number, entries, journal.files.made_in(number) if row.parent is None else [])
        if self._turned_away:
            return replace(turn, reply=still_waiting(turn.pending))
        saved = [entry.text for entry in entries if entry.kind == "output"]
        if self.caller.output is None or not saved:
            return turn
        try:
            return replace(turn, output=self.caller.output.model_validate_json(saved[-1]))
        except ValidationError:  # It was made for another class.
            return turn


def new_session_id(user_id: str, request_id: str | None) -> str:
    """A request sent twice must find its session again, so with a request id the session's id follows from it."""
    if request_id is None:
        return str(uuid.uuid4())
    named = [checked_id(user_id, "user_id"), checked_id(request_id, "request_id")]
    return str(uuid.uuid5(uuid.NAMESPACE_OID, to_json(named)))


Work = Callable[[Job], Turn]
AnyJob = TypeVar("AnyJob", bound=Job)
T = TypeVar("T")


def stream(job: Job, work: Work) -> Generator[Event | Turn, None, None]:
    items: queue.SimpleQueue[Event | Future[Turn]] = queue.SimpleQueue()
    job.caller.listener = items.put
    running = spawn(lambda: work(job))
    running.add_done_callback(items.put)
    try:
        while not isinstance(item := items.get(), Future):
            yield item
        yield item.result()
    finally:
        if not running.done():
            job.cancel()


async def astream(job: Job, work: Work) -> AsyncGenerator[Event | Turn, None]:
    # Not the loop's executor, whose few threads would make sessions wait for each other's models.
    items: asyncio.Queue[Event | Future[Turn]] = asyncio.Queue()
    loop = job.caller.loop = asyncio.get_running_loop()

    def put(item: Event | Future[Turn]) -> None:
        with suppress(RuntimeError):  # The loop has closed, so nobody is listening.
            loop.call_soon_threadsafe(items.put_nowait, item)

    job.caller.listener = put
    running = spawn(lambda: work(job))
    running.add_done_callback(put)
    try:
        while not isinstance(item := await items.get(), Future):
            yield item
        yield item.result()
    finally:
        await _cancel_unless_done(job, running)


async def awaited(job: AnyJob, work: Callable[[AnyJob], T]) -> T:
    job.caller.loop = asyncio.get_running_loop()
    running = spawn(lambda: work(job))
    try:
        return await asyncio.wrap_future(running)
    finally:
        await _cancel_unless_done(job, running)


async def _cancel_unless_done(job: Job, running: Future[Any]) -> None:
    if not running.done():
        job.caller.cancelled.set()
        await asyncio.wrap_future(spawn(job.cancel))
