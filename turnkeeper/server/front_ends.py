"""What AG-UI and the AI SDK share: starting what a chat page asks for, and translating the turn's events.

The page's chat id is the session's id. The session holds the conversation, so only the page's last message is read.
"""

import uuid
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Protocol

from fastapi import Query
from starlette.concurrency import run_in_threadpool

from turnkeeper.calls.decisions import Action, Decision
from turnkeeper.common.file import File
from turnkeeper.errors import InvalidDecision
from turnkeeper.results import Call, CallFinished, CallProgress, CallStarted, Pending, TextDelta, TextWithdrawn, Turn
from turnkeeper.server.approvals import allowed_decisions
from turnkeeper.server.chat_sessions import as_exchange
from turnkeeper.server.downloads import download_path
from turnkeeper.server.error_responses import Refusal
from turnkeeper.server.live_turns import KEEP_ALIVE, Item, RunningTurn, data_event, held_back, progress_json
from turnkeeper.server.messages import ClientMessage
from turnkeeper.server.service import Visit

Chunks = Iterable[Mapping[str, Any]]
"""Events of a front end's protocol, as JSON values."""
KeepRunning = Annotated[bool, Query(alias="keepRunning", description="The turn goes on if the client hangs up.")]
_DECLINED = "The call was declined."
_WITH_SUB_AGENT = "The call was approved. Its result went to the sub-agent that made it."


class Writer(Protocol):
    """One protocol's words for each thing that happens in a turn."""

    def start(self) -> Chunks: ...

    def next_step(self) -> Chunks:
        """What follows belongs to a new message of the model's."""

    def start_text(self, text_id: str) -> Chunks: ...

    def add_text(self, text_id: str, text: str) -> Chunks: ...

    def end_text(self, text_id: str, withdrawn: bool) -> Chunks: ...

    def call(self, call: Call) -> Chunks: ...

    def progress(self, report: Mapping[str, Any]) -> Chunks: ...

    def result(self, call: Call) -> Chunks: ...

    def file(self, file: File, url: str) -> Chunks: ...

    def finish(self, turn: Turn, asked: Sequence[Pending]) -> Chunks:
        """`asked` has the calls that wait for the user."""

    def fail(self, refusal: Refusal) -> Chunks: ...


@dataclass(frozen=True)
class UserAnswer:
    """What the user said to one waiting call."""

    asking_id: str
    approved: bool | None
    """None: the answer says neither, which suits only a tool's question."""
    reason: str | None = None
    edited_args: dict[str, Any] | None = None
    value: Any = None
    """For a tool's question."""


@dataclass
class PageState:
    """Which calls the page already shows."""

    shown: set[str] = field(default_factory=set)
    ended: set[str] = field(default_factory=set)
    decided: list[Call] = field(default_factory=list)
    """Those that this request decides, each with the result to show if the turn reports none of its own."""


async def send(
    visit: Visit, session_id: str, message_id: str, message: ClientMessage, keep_running: bool, anew: bool
) -> RunningTurn:
    """The message's id is its request id, so a page that sends it again does not take a second turn.

    With `anew`, the page has edited the message or wants another reply, and its turn is replaced.
    """
    await visit.require("send")
    user_id = visit.user(session_id)
    options = {"user_id": user_id, "request_id": message_id, "deps": await visit.deps(user_id)}
    turn = await turn_opened_by(visit, session_id, message_id) if anew else None
    if turn and not await run_in_threadpool(_is_retry, visit, session_id, turn, message, options["deps"]):
        options |= {"request_id": None, "replace_turn": turn}
    return await visit.send(message, session_id, True, keep_running, **options).begun()


async def resume(
    visit: Visit, session_id: str, answers: Sequence[UserAnswer], page: PageState, keep_running: bool
) -> RunningTurn:
    """Answers that the turn has already had are passed over, so a page can safely repeat a request."""
    await visit.require("resume")
    user_id = visit.user(session_id)
    turn = await run_in_threadpool(visit.agent.sessions.turn, session_id, user_id=user_id)
    asked = {call.id: call for call in turn.pending if call.approver is None}
    options: dict[str, Any] = {"user_id": user_id, "deps": await visit.deps(user_id)}
    decisions = []
    for answer in answers:
        if (call := asked.get(answer.asking_id)) is None:
            _check_is_of_turn(answer, turn)
        elif call.reason == "question":
            if answer.value is None:
                raise InvalidDecision(f"{call.name} asked a question. Answer it, or send a new message instead.")
            options["answer"] = answer.value
        else:
            decisions.append(_decision(answer, call))
            made = Call(call.tool_call_id, call.name, call.args, "ok", _WITH_SUB_AGENT)
            page.decided.append(made if answer.approved else replace(made, status="rejected", result=_DECLINED))
    if decisions:
        options["decisions"] = await allowed_decisions(visit, decisions)
    return await visit.resume(session_id, True, keep_running, **options).begun()


async def turn_opened_by(visit: Visit, session_id: str, message_id: str) -> int | None:
    """None if the session does not have the page's message yet."""
    find = visit.agent.sessions.histories.turn_opened_by
    return await run_in_threadpool(find, message_id, session_id, user_id=visit.user(session_id))


async def translate(visit: Visit, items: AsyncIterator[Item], writer: Writer, page: PageState) -> AsyncIterator[str]:
    """A turn as server-sent events in the writer's protocol."""
    translation = _Translation(visit, writer, page)
    yield "".join(map(data_event, writer.start()))
    async for item in held_back(items, bool(visit.agent.tools)):
        yield "".join(map(data_event, translation.of(item))) or KEEP_ALIVE


class _Translation:
    """Keeps the order that both protocols demand: text is opened and closed, and a call comes before its result."""

    def __init__(self, visit: Visit, writer: Writer, page: PageState) -> None:
        self._visit = visit
        self._writer = writer
        self._page = page
        self._text_id: str | None = None
        self._in_calls = False

    def of(self, item: Item) -> Iterator[Mapping[str, Any]]:
        if item is not None and not isinstance(item, TextDelta):
            yield from self._end_text(withdrawn=isinstance(item, TextWithdrawn) and not item.kept)
        match item:
            case TextDelta(text):
                yield from self._text(text)
            case CallStarted(call):
                yield from self._call(call)
            case CallProgress():
                yield from self._writer.progress(progress_json(item))
            case CallFinished(call):
                yield from self._result(call)
            case Turn():
                yield from self._finish(item)
            case Refusal():
                yield from self._writer.fail(item)

    def _text(self, text: str) -> Chunks:
        if self._text_id is None:
            self._text_id, self._in_calls = str(uuid.uuid4()), False
            yield from self._writer.next_step()
            yield from self._writer.start_text(self._text_id)
        yield from self._writer.add_text(self._text_id, text)

    def _end_text(self, withdrawn: bool = False) -> Chunks:
        if self._text_id is not None:
            yield from self._writer.end_text(self._text_id, withdrawn)
        self._text_id = None

    def _call(self, call: Call) -> Chunks:
        if call.id not in self._page.shown:
            if not self._in_calls:
                yield from self._writer.next_step()
            self._in_calls = True
            self._page.shown.add(call.id)
            yield from self._writer.call(call)

    def _result(self, call: Call) -> Chunks:
        if call.id not in self._page.ended:
            yield from self._call(call)
            self._in_calls = False
            self._page.ended.add(call.id)
            yield from self._writer.result(call)

    def _finish(self, turn: Turn) -> Chunks:
        # Calls that ended before this stream began, and a sub-agent's calls, have had no event.
        own = {call.id for call in turn.calls} | {call.tool_call_id for call in turn.pending}
        for call in (*turn.calls, *(each for each in self._page.decided if each.id not in own)):
            if call.status != "pending":
                yield from self._result(call)
        for file in () if turn.pending else turn.files:  # A turn that goes on would list them again.
            yield from self._writer.file(file, download_path(self._visit, turn.session_id, file))
        # The page must not offer buttons for an approver's call, so it is told of those in words.
        if not turn.reply and (theirs := [call.description for call in turn.pending if call.approver]):
            yield from self._text(" ".join(theirs))
            yield from self._end_text()
        # The AI SDK sends its answers once the last step has no open call, so the askings get a step of their own.
        asked, self._in_calls = [call for call in turn.pending if call.approver is None], False
        for pending in asked:
            yield from self._call(Call(pending.tool_call_id, pending.name, pending.args))
        yield from self._writer.finish(turn, asked)


def _is_retry(visit: Visit, session_id: str, turn: int, message: ClientMessage, deps: Any) -> bool:
    """Pages retry after an error as they regenerate. A turn that was cut off is finished, so no call runs twice."""
    sessions, user_id = visit.agent.sessions, visit.user(session_id)
    session = sessions.get(session_id, user_id=user_id, last=0)
    if session.turns != turn or session.status != "unfinished":
        return False
    asked = as_exchange(visit.agent, message, user_id, deps)
    return sessions.histories.exchange(session_id, turn, user_id=user_id) == asked


def _check_is_of_turn(answer: UserAnswer, turn: Turn) -> None:
    call_id = answer.asking_id.partition("~")[0]
    # A sub-agent's call has an id that starts with that of the call to the sub-agent.
    if not any(call_id == call.id or call_id.startswith(f"{call.id}.") for call in turn.calls):
        raise InvalidDecision("This answer is for a call that is not waiting. Load the conversation again.")


def _decision(answer: UserAnswer, call: Pending) -> Decision:
    if answer.approved is None:
        raise InvalidDecision(f'The answer for {call.name} must have "approved": true or false, and no unknown field.')
    about: dict[str, Any] = {"call_id": call.id, "args": call.args}
    if not answer.approved:
        return Decision(type="reject", message=answer.reason, **about)
    if answer.edited_args is None:
        return Decision(type="approve", **about)
    return Decision(type="edit", edited_action=Action(name=call.name, args=answer.edited_args), **about)
