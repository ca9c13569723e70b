"""One turn from start to end, under the session's lease. Sync, async and streaming calls all come here."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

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
from turnkeeper.results import Pending, Turn
from turnkeeper.runtime.approvers import is_held, still_waiting, turn_away
from turnkeeper.runtime.caller import CALLER_KEY, Caller
from turnkeeper.runtime.input_screening import STOP_KEY, InputScreen
from turnkeeper.runtime.prompting import check_fits
from turnkeeper.runtime.relay import sub_agent_tools
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.setup import Setup
from turnkeeper.runtime.state import Context
from turnkeeper.runtime.step_cache import CACHE_KEY, StepCache
from turnkeeper.runtime.vision import check_vision
from turnkeeper.sessions.queue import with_approvers
from turnkeeper.sessions.views import turn_of
from turnkeeper.storage.catalog import SessionRow
from turnkeeper.storage.entries import Entry, new_key, request_key
from turnkeeper.tooling.decisions import Decision, match_decisions, not_yours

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

    def send(self, message: str, request_id: str | None, images: Sequence[ImageSource] | None = None) -> Turn:
        files = read_images(images)
        if not isinstance(message, str) or not (message.strip() or files):
            raise InvalidInput("The message is empty or not text. Send a string with something in it.")
        if len(message) > MAX_MESSAGE_CHARS:
            raise MessageTooLong(f"The message is over {MAX_MESSAGE_CHARS:,} characters long. Shorten it.")
        key = new_key() if request_id is None else request_key(checked_id(request_id, "request_id"))
        said = Entry("user", 0, storable(message), key=key).with_images(files)
        return self._under_lease(self.setup.store.catalog.open, lambda: self._send(said))

    def resume(self, decisions: object, answer: object) -> Turn:
        # Read before waiting for the lease: decisions belong to what was pending when they were made.
        seen = self._session().waiting
        return self._under_lease(self.setup.store.catalog.owned, lambda: self._resume(seen, decisions, answer))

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
        if earlier is None and is_held(run):
            if not run.journal.session.pending:  # After a crash or a load, the call is still to be run or asked about.
                self._invoke(_CONTINUE)
            if is_held(run := self._run()):
                turn_away(run, "A new message")
                self._turned_away = True
                return run.journal.session.turns
        if run.setup.hooks and (earlier is None or earlier.text != said.text):
            screen = InputScreen(run.hooks)
            said = replace(said, text=screen.words(said.text))
            if screen.stop:
                said, self._stop = Entry("user", 0, said.text, key=said.key), screen.stop
        text = said.text
        if earlier is None:
            # Here and not only in `begin`, so that a refused message reaches no checkpoint either.
            last = run.journal.session.turns
            if said.images:
                check_vision(run)
            check_fits(run, said, () if text.isascii() else run.journal.turns(last - 1, last, messages_only=True))
            self._invoke({"messages": [HumanMessage(to_content(text, said.files), id=said.key)]})
            return self._session().turns
        if (earlier.text, earlier.images) != (text, said.images):
            raise InvalidInput("This request id was used for another message. Give each message an id of its own.")
        if earlier.turn == run.journal.session.turns:
            return self._resume(run.journal.session.waiting, None, None)
        if not any(entry.is_answer for entry in run.journal.turns(earlier.turn, earlier.turn)):
            raise InvalidInput("A later message closed this request's turn unanswered. Send it with a new id.")
        return earlier.turn

    def _resume(self, seen: list[Pending], decisions: object, answer: object) -> int:
        run = self._run()
        session = run.journal.session
        waiting, questioned = session.waiting, any(call.reason == "question" for call in session.waiting)
        if (decisions is not None or answer is not None) and waiting != seen:
            raise InvalidDecision("What was waiting has been decided meanwhile. Read the session, then decide again.")
        waiting = with_approvers(run.journal, waiting, self.setup.toolbox.tools)
        if answer is not None and (theirs := next((call for call in waiting if call.approver), None)):
            raise not_yours(theirs)
        if questioned:
            if answer is not None or decisions is not None:
                self._answer({"decisions": decisions} if answer is None else answer)
        elif answer is not None:
            raise InvalidDecision("No tool is waiting for an answer. For an approval, pass decisions.")
        elif decisions is not None:
            tools = sub_agent_tools(run.journal, waiting, run.toolset.decidable) or run.toolset.decidable
            self._decide(waiting, match_decisions(decisions, waiting, tools, run.user_id))
        elif session.status == "unfinished" or (self.caller.output and self._turn(session.turns).output is None):
            self._invoke(_CONTINUE)
        return session.turns

    def _decide(self, waiting: list[Pending], decisions: dict[str, Decision]) -> None:
        """The checkpoint may be missing or stale, so the graph first gets to its `interrupt` from the journal."""
        interrupts = self._invoke(_CONTINUE)
        asked = self._session().waiting
        shown = [replace(call, description="") for call in waiting]
        # A late result may have settled some.
        given = [decisions[c.id].model_dump(exclude_none=True) | {"call_id": c.id} for c in asked if c.id in decisions]
        if interrupts and given and all(replace(call, description="") in shown for call in asked):
            self._respond(interrupts[0], {"decisions": given})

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

    def _run(self) -> Run:
        return Run(self.setup, {"messages": []}, self._config()["configurable"], Runtime(context=self.context))

    def _session(self) -> SessionRow:
        return self.setup.store.catalog.owned(self.session_id, self.context.user_id)

    def _turn(self, number: int) -> Turn:
        journal = self.setup.store.journal(self.session_id, self.context.user_id)
        entries = journal.turns(number, number)
        turn = turn_of(journal.session, number, entries)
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
