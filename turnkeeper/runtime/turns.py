"""One turn from start to end, under the session's lease. Sync, async and streaming calls all come here."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, cast

from langchain_core.callbacks import Callbacks
from langchain_core.messages import HumanMessage
from langchain_core.runnables import RunnableConfig
from langgraph.pregel import Pregel
from langgraph.runtime import Runtime
from langgraph.types import Command, Interrupt
from pydantic import BaseModel, ValidationError

from turnkeeper.common.identity import LEASE_KEY
from turnkeeper.common.image_blocks import to_content
from turnkeeper.common.images import ImageSource, read_images
from turnkeeper.common.spans import model_attributes, span, usage_attributes
from turnkeeper.common.text import checked_id, storable, to_json
from turnkeeper.errors import InvalidDecision, InvalidInput, MessageTooLong, TurnkeeperError
from turnkeeper.files.incoming import FileSource, read_files
from turnkeeper.results import Turn
from turnkeeper.runtime.approvers import awaits_approver, decisions_on, still_waiting, turn_away, waiting_calls
from turnkeeper.runtime.caller import CALLER_KEY, Caller
from turnkeeper.runtime.history import was_edited
from turnkeeper.runtime.input_screening import STOP_KEY, InputScreen
from turnkeeper.runtime.options import check_options, missing_options
from turnkeeper.runtime.prompting import check_fits
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.setup import Setup
from turnkeeper.runtime.state import Context, State, progress_of
from turnkeeper.runtime.step_cache import CACHE_KEY, StepCache
from turnkeeper.runtime.vision import check_vision
from turnkeeper.sessions.views import turn_of
from turnkeeper.storage.cards import Waiting
from turnkeeper.storage.catalog import SessionRow
from turnkeeper.storage.entries import Entry, new_key, request_key
from turnkeeper.storage.ledger import Ledger
from turnkeeper.tooling.decisions import Decision, not_yours, under_policy

MAX_MESSAGE_CHARS = 4_000_000
_CONTINUE: dict[str, Any] = {"messages": []}


@dataclass
class Job:
    setup: Setup
    graph: Pregel[Any, Any, Any, Any]
    session_id: str
    context: Context
    caller: Caller
    callbacks: Callbacks = None
    _token: str | None = None
    _turned_away: bool = False
    _stop: str = ""

    def send(
        self,
        message: str,
        request_id: str | None,
        images: Sequence[ImageSource] | None = None,
        files: Sequence[FileSource] | None = None,
    ) -> Turn:
        pictures, sent = read_images(images), tuple(read_files(files))
        if not isinstance(message, str) or not (message.strip() or pictures or sent):
            raise InvalidInput("The message is empty or not text. Send a string with something in it.")
        if len(message) > MAX_MESSAGE_CHARS:
            raise MessageTooLong(f"The message is over {MAX_MESSAGE_CHARS:,} characters long. Shorten it.")
        key = new_key() if request_id is None else request_key(checked_id(request_id, "request_id"))
        said = Entry("user", 0, storable(message), key=key, sent=sent).with_images(pictures)
        return self._under_lease(self.setup.store.catalog.open, lambda: self._send(said))

    def resume(self, decisions: object, answer: Sequence[object]) -> Turn:
        """`answer` is empty, or holds the one value."""
        # Read before waiting for the lease: decisions belong to what was pending when they were made.
        seen = [each.id for each in Ledger(self._run().journal).waiting(holding_lease=False)]
        return self._under_lease(self.setup.store.catalog.owned, lambda: self._resume(decisions, answer, seen))

    def cancel(self) -> None:
        """Free the session at once. The turn's thread stops at its next step, and can write nothing more."""
        self.caller.cancel()
        if self._token:
            self.setup.store.leases.release(self._token)

    def _under_lease(self, find: Callable[[str, str], SessionRow], work: Callable[[], int]) -> Turn:
        settings, leases = self.setup.settings, self.setup.store.leases
        wanted = self.caller.output
        if wanted is not None and not (isinstance(wanted, type) and issubclass(wanted, BaseModel)):
            raise InvalidInput(f"output is {wanted!r}. Give a Pydantic model class.")
        spec = self.context.model or self.setup.models[0]
        name = spec if isinstance(spec, str) else self.setup.model(spec).name
        attributes = model_attributes(name, self.session_id) | {"agent.name": "turnkeeper"}
        try:
            with span("invoke_agent", "turnkeeper", attributes, settings) as current:
                self._token = leases.acquire(
                    lambda: find(self.session_id, self.context.user_id).id,
                    seconds=settings.lease_seconds,
                    wait=settings.wait_seconds,
                    check=self.caller.check,
                )
                self.caller.check()
                turn = self._turn(work())
                current.set(usage_attributes(turn.usage.input_tokens, turn.usage.output_tokens))
        except TurnkeeperError as error:
            error.session_id = self.session_id
            raise
        finally:
            if self._token:
                leases.release(self._token)
        self.caller.complete(turn.reply)
        return turn

    def _send(self, said: Entry) -> int:
        run = self._run()
        earlier = run.journal.find(said.key or "")
        if earlier is None and awaits_approver(run) and not run.ledger.waiting():
            self._invoke(_CONTINUE)  # An earlier release left an approved call with no card.
            run = self._run()
        if run.setup.hooks and (earlier is None or earlier.text != said.text or said.sent):
            screen = InputScreen(run.hooks)
            said = replace(said, text=screen.words(said.text), sent=tuple(map(screen.file, said.sent)))
            if screen.stop:
                said, self._stop = Entry("user", 0, said.text, key=said.key), screen.stop
        if earlier is None and awaits_approver(run):
            turn_away(run, "A new message", [] if self._stop else [said])
            self._turned_away = True
            return run.journal.session.turns
        text = said.text
        if earlier is None:
            # Here and not only in `begin`, so that a refused message reaches no checkpoint either.
            last = run.journal.session.turns
            if said.images:
                check_vision(run)
            check_fits(run, said, () if text.isascii() else run.journal.turns(last - 1, last, messages_only=True))
            self.caller.files = said.sent
            self._invoke({"messages": [HumanMessage(to_content(text, said.files), id=said.key)]})
            return self._session().turns
        came_with = (run.journal.files.find(name, version) for name, version in earlier.data.get("files", ()))
        kept = [run.journal.files.read(each) for each in came_with if each and not each.source]
        same_files = [(file.name, file.data) for file in kept] == [(file.name, file.data) for file in said.sent]
        if (earlier.text, earlier.images) != (text, said.images) or not same_files:
            raise InvalidInput("This request id was used for another message. Give each message an id of its own.")
        if earlier.turn == run.journal.session.turns:
            return self._resume(None, [], [])
        if not any(entry.is_answer for entry in run.journal.turns(earlier.turn, earlier.turn)):
            raise InvalidInput("A later message closed this request's turn unanswered. Send it with a new id.")
        return earlier.turn

    def _resume(self, decisions: object, answer: Sequence[object], seen: Sequence[str]) -> int:
        run = self._run(in_last_turn=True)
        session, waiting = run.journal.session, waiting_calls(run)
        questioned = any(each.card.reason == "question" for each in waiting)
        if list(answer) == [None] and (decisions is not None or not questioned):
            answer = []  # It stands for "none given".
        if decisions is None and not answer:
            paused = questioned or (any(not each.cut_off for each in waiting) and missing_options(run))
            owes_output = self.caller.output and self._turn(session.turns).output is None
            if not paused and (session.status == "unfinished" or owes_output):
                self._invoke(_CONTINUE)
            return session.turns
        if [each.id for each in waiting] != seen:
            raise InvalidDecision("What was waiting has changed meanwhile. Read the session, then decide again.")
        if answer and (theirs := next((each.card for each in waiting if each.card.approver), None)):
            raise not_yours(theirs)
        if answer and not questioned:
            raise InvalidDecision("No tool is waiting for an answer. For an approval, pass decisions.")
        check_options(run)
        if questioned:
            self._answer(answer[0] if answer else {"decisions": decisions})
        else:
            self._decide(run, waiting, decisions_on(run, decisions, waiting))
        return session.turns

    def _decide(self, run: Run, waiting: list[Waiting], decisions: list[tuple[Waiting, Decision]]) -> None:
        if any(each.cut_off for each in waiting):
            run.journal.write(run.ledger.revoke_cut_off)
        # After a load or a crash the checkpoint is missing or stale, so the graph first has to get to its interrupt.
        interrupts = self._interrupts_for(waiting) or self._invoke(_CONTINUE)
        # On the way, a late result may have settled some calls, and others may have come up, which nobody has seen.
        now, seen = waiting_calls(run), {each.id for each in waiting}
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
        if interrupts:
            self._respond(interrupts[0], value)

    def _respond(self, interrupt: Interrupt, value: object) -> None:
        screen = InputScreen(self._run().hooks)
        value = screen.resume(value) if "on_message" in screen.hooks else value
        self._stop = screen.stop
        self._invoke(Command(resume={interrupt.id: value}))

    def _invoke(self, given: Any) -> tuple[Interrupt, ...]:
        # Each step is in the journal as it happens, so one checkpoint at the end is enough.
        result = self.graph.invoke(given, self._config(), context=self.context, durability="exit", version="v2")
        return result.interrupts

    def _config(self) -> RunnableConfig:
        configurable: dict[str, Any] = {"thread_id": self.session_id, LEASE_KEY: self._token, CALLER_KEY: self.caller}
        configurable |= {CACHE_KEY: StepCache(), STOP_KEY: self._stop}
        return {"configurable": configurable, "callbacks": self.callbacks}

    def _run(self, in_last_turn: bool = False) -> Run:
        run = Run(self.setup, {"messages": []}, self._config()["configurable"], Runtime(context=self.context))
        if not in_last_turn:
            return run
        last = run.journal.session.turns
        return run.after(run.update(run.journal.turns(last, last, messages_only=True)))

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
