"""AG-UI, the protocol of CopilotKit and others. An approval or a tool's question is one of its interrupts."""

import uuid
from collections.abc import Mapping, Sequence
from typing import Annotated, Any

from ag_ui import core
from fastapi import Body, Response
from fastapi.exceptions import RequestValidationError
from pydantic import BaseModel, ConfigDict, Field, StrictBool, ValidationError
from starlette.concurrency import run_in_threadpool

from turnkeeper.common.file import File
from turnkeeper.common.text import to_json
from turnkeeper.errors import InvalidDecision, InvalidInput
from turnkeeper.results import Call, Pending, Turn
from turnkeeper.server import bodies, front_ends
from turnkeeper.server.error_responses import Refusal
from turnkeeper.server.front_ends import Chunks, KeepRunning, PageState, UserAnswer
from turnkeeper.server.live_turns import EVENT_STREAM, event_stream
from turnkeeper.server.messages import Attachment, ClientMessage, read_message
from turnkeeper.server.service import Visiting, guarded_router

router = guarded_router("front ends")


class _Approval(BaseModel):
    """Whether the call may run."""

    # With a misspelt editedArgs ignored, the call would run unedited.
    model_config = ConfigDict(extra="forbid", title="Approval")

    approved: StrictBool
    reason: str | None = None
    edited_args: dict[str, Any] | None = Field(None, alias="editedArgs")


@router.post("/ag-ui", response_class=Response, responses=EVENT_STREAM)
async def run_ag_ui(
    data: Annotated[dict[str, Any], Body(description="AG-UI's `RunAgentInput`. `threadId` is the session's id.")],
    visit: Visiting,
    keep_running: KeepRunning = False,
) -> Response:
    """Take a turn with the last message if it is the user's, or else go on with the turn and any `resume` entries."""
    try:
        run = core.RunAgentInput.model_validate(data)
    except ValidationError as error:
        raise RequestValidationError(error.errors()) from None
    session_id, entries, page = run.thread_id, run.resume or [], PageState()
    last = run.messages[-1] if run.messages else None
    if isinstance(last, core.UserMessage) and not (
        entries and await front_ends.turn_opened_by(visit, session_id, last.id)
    ):
        if any(entry.status == "resolved" for entry in entries):
            raise InvalidDecision("A new message declines the waiting calls. Send the answers first, then the message.")
        # The protocol has no word for regenerating: a client cuts its messages back, and starts another run.
        histories, user_id = visit.agent.sessions.histories, visit.user(session_id)
        anew = not await run_in_threadpool(histories.has_run, session_id, run.run_id, user_id=user_id)
        message = await run_in_threadpool(_read, last)
        running = await front_ends.send(visit, session_id, last.id, message, keep_running, anew)
        await run_in_threadpool(histories.record_run, session_id, run.run_id, user_id=user_id)
    else:
        page = _page_state(run.messages)
        running = await front_ends.resume(visit, session_id, list(map(_answer, entries)), page, keep_running)
    return event_stream(front_ends.translate(visit, running.follow(), _Writer(session_id, run.run_id), page))


def _read(message: core.UserMessage) -> ClientMessage:
    if isinstance(message.content, str):
        return read_message("user", message.content, [])
    texts, files = [], []
    for part in message.content:
        if isinstance(part, core.TextPart):
            texts.append(part.text)
        elif isinstance(part.source, core.DataSource):
            name = part.metadata.get("filename") if isinstance(part.metadata, dict) else None
            files.append(Attachment(part.source.value, name if isinstance(name, str) else None, part.source.mime_type))
        else:
            raise InvalidInput('Addresses and file ids are never opened. Send the content, in a source of type "data".')
    return read_message("user", "\n".join(texts), files)


def _answer(entry: core.ResumeEntry) -> UserAnswer:
    if entry.status == "cancelled":
        return UserAnswer(entry.interrupt_id, approved=False)
    try:
        given = _Approval.model_validate(entry.payload)
    except ValidationError:
        return UserAnswer(entry.interrupt_id, approved=None, value=entry.payload)
    return UserAnswer(entry.interrupt_id, given.approved, given.reason, given.edited_args, entry.payload)


def _page_state(messages: Sequence[core.Message]) -> PageState:
    calls = (call for each in messages if isinstance(each, core.AssistantMessage) for call in each.tool_calls or ())
    ended = {each.tool_call_id for each in messages if isinstance(each, core.ToolMessage)}
    return PageState({call.id for call in calls}, ended)


class _Writer:
    def __init__(self, thread_id: str, run_id: str) -> None:
        self._run: dict[str, Any] = {"thread_id": thread_id, "run_id": run_id}
        self._message_id = ""

    def start(self) -> Chunks:
        return _chunks(core.RunStartedEvent(**self._run, protocol_version=core.PROTOCOL_VERSION))

    def next_step(self) -> Chunks:
        self._message_id = str(uuid.uuid4())
        return ()

    def start_text(self, text_id: str) -> Chunks:
        return _chunks(core.TextMessageStartEvent(message_id=text_id, role="assistant"))

    def add_text(self, text_id: str, text: str) -> Chunks:
        return _chunks(core.TextMessageContentEvent(message_id=text_id, delta=text))

    def end_text(self, text_id: str, withdrawn: bool) -> Chunks:
        notices = [core.CustomEvent(name="withdraw", value={"messageId": text_id})] if withdrawn else []
        return _chunks(core.TextMessageEndEvent(message_id=text_id), *notices)

    def call(self, call: Call) -> Chunks:
        return _chunks(
            core.ToolCallStartEvent(tool_call_id=call.id, tool_call_name=call.name, parent_message_id=self._message_id),
            core.ToolCallArgsEvent(tool_call_id=call.id, delta=to_json(call.args)),
            core.ToolCallEndEvent(tool_call_id=call.id),
        )

    def progress(self, report: Mapping[str, Any]) -> Chunks:
        return _chunks(core.CustomEvent(name="progress", value=report))

    def result(self, call: Call) -> Chunks:
        about: dict[str, Any] = {"message_id": str(uuid.uuid4()), "metadata": {"status": call.status}}
        return _chunks(core.ToolCallResultEvent(tool_call_id=call.id, content=call.result, role="tool", **about))

    def file(self, file: File, url: str) -> Chunks:
        content = bodies.as_json(file) | {"url": url}
        return _chunks(core.ActivitySnapshotEvent(message_id=str(uuid.uuid4()), activity_type="file", content=content))

    def finish(self, turn: Turn, asked: Sequence[Pending]) -> Chunks:
        interrupts = [_interrupt(call) for call in asked]
        outcome = core.RunFinishedInterruptOutcome(interrupts=interrupts) if asked else core.RunFinishedSuccessOutcome()
        return _chunks(core.RunFinishedEvent(**self._run, result=bodies.as_json(turn), outcome=outcome))

    def fail(self, refusal: Refusal) -> Chunks:
        return _chunks(core.RunErrorEvent(message=refusal.body()["error"]["message"], code=refusal.code))


def _interrupt(call: Pending) -> core.Interrupt:
    is_question = call.reason == "question"
    return core.Interrupt(
        id=call.id,
        reason="input_required" if is_question else "tool_call",
        message=call.description,
        tool_call_id=call.tool_call_id,
        response_schema=None if is_question else _Approval.model_json_schema(),
        metadata={"turnkeeper": bodies.as_json(call)},
    )


def _chunks(*events: core.BaseEvent) -> Chunks:
    return [event.model_dump(mode="json", by_alias=True) for event in events]
