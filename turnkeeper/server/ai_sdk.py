"""The Vercel AI SDK's UI message stream, which `useChat` speaks."""

from collections.abc import AsyncIterator, Mapping, Sequence
from typing import Any, Literal

from fastapi import Response
from pydantic import BaseModel, Field, StrictBool
from starlette.concurrency import run_in_threadpool

from turnkeeper.common.file import File
from turnkeeper.errors import InvalidInput, SessionNotFound
from turnkeeper.results import Call, Pending, Turn
from turnkeeper.server import bodies, front_ends
from turnkeeper.server.error_responses import Refusal
from turnkeeper.server.front_ends import Chunks, KeepRunning, PageState, UserAnswer
from turnkeeper.server.live_turns import EVENT_STREAM, Item, event_stream
from turnkeeper.server.messages import Attachment, ClientMessage, read_message
from turnkeeper.server.service import Visit, Visiting, guarded_router

_FINISHES = {"stop": "stop", "length": "length", "refusal": "content-filter"}

router = guarded_router("front ends")


class UIApproval(BaseModel):
    id: str
    approved: StrictBool | None = None
    reason: str | None = Field(None, description="Why the call is denied, or the answer to a tool's question.")


class UIPart(BaseModel):
    type: str
    text: str = ""
    url: str = Field("", description="A file's content, as a `data:` URL.")
    filename: str | None = None
    media_type: str = Field("", alias="mediaType")
    tool_call_id: str | None = Field(None, alias="toolCallId")
    state: str = ""
    approval: UIApproval | None = None


class UIMessage(BaseModel):
    id: str
    role: Literal["system", "user", "assistant"]
    parts: list[UIPart]

    def read(self) -> ClientMessage:
        if other := next((part.type for part in self.parts if part.type not in ("text", "file")), None):
            raise InvalidInput(f"The message has a part of the type {other[:60]!r}. Send only text and files.")
        text = "\n".join(part.text for part in self.parts if part.type == "text")
        files = [Attachment(part.url, part.filename, part.media_type) for part in self.parts if part.type == "file"]
        return read_message("user", text, files)

    def answers(self) -> list[UserAnswer]:
        given = (part.approval for part in self.parts if part.approval and part.state == "approval-responded")
        return [
            UserAnswer(each.id, each.approved, each.reason, value=(each.approved and each.reason) or each.approved)
            for each in given
        ]

    def page_state(self) -> PageState:
        states = {part.tool_call_id: part.state for part in self.parts if part.tool_call_id}
        return PageState(set(states), {call_id for call_id, state in states.items() if state.startswith("output-")})


class UIChatRequest(BaseModel):
    """Other fields are ignored."""

    id: str = Field(description="The session's id.")
    messages: list[UIMessage] = Field(min_length=1, description="Only the last is read.")
    trigger: str = "submit-message"
    message_id: str | None = Field(None, alias="messageId", description="A user's message, if it was edited.")


@router.post("/ai-sdk", response_class=Response, responses=EVENT_STREAM)
async def run_ai_sdk(body: UIChatRequest, visit: Visiting, keep_running: KeepRunning = False) -> Response:
    """Take a turn with the user's message, or go on with the assistant's, whose parts may answer approvals."""
    last, page = body.messages[-1], PageState()
    if last.role == "user":
        anew = body.trigger == "regenerate-message" or body.message_id == last.id
        running = await front_ends.send(visit, body.id, last.id, await run_in_threadpool(last.read), keep_running, anew)
    elif last.role == "assistant":
        page = last.page_state()
        running = await front_ends.resume(visit, body.id, last.answers(), page, keep_running)
    else:
        raise InvalidInput("The last message is a system message. Send the user's last.")
    return _stream(visit, running.follow(), page)


@router.get("/ai-sdk/{session_id:path}/stream", response_class=Response, responses=EVENT_STREAM | {204: {}})
async def rejoin_ai_sdk(session_id: str, visit: Visiting) -> Response:
    """The running turn from its start, as `useChat({resume: true})` asks for it. 204 if none is running."""
    user_id = visit.user(session_id)
    if here := visit.service.turns.of(session_id, user_id):
        return _stream(visit, here[0].follow(), PageState())
    try:
        elsewhere = await visit.is_running(session_id, user_id)
    except SessionNotFound:  # A page asks as soon as it loads, before its first message.
        elsewhere = False
    return _stream(visit, visit.stored_turn(session_id, user_id), PageState()) if elsewhere else Response(None, 204)


def _stream(visit: Visit, items: AsyncIterator[Item], page: PageState) -> Response:
    async def parts() -> AsyncIterator[str]:
        async for part in front_ends.translate(visit, items, _Writer(), page):
            yield part
        yield "data: [DONE]\n\n"

    return event_stream(parts(), {"X-Vercel-AI-UI-Message-Stream": "v1"})


class _Writer:
    """Calls are marked `providerExecuted`, or the page would take them for its own to run."""

    def __init__(self) -> None:
        self._in_step = False

    def start(self) -> Chunks:
        yield {"type": "start"}

    def next_step(self) -> Chunks:
        yield from self._end_step()
        self._in_step = True
        yield {"type": "start-step"}

    def start_text(self, text_id: str) -> Chunks:
        yield {"type": "text-start", "id": text_id}

    def add_text(self, text_id: str, text: str) -> Chunks:
        yield {"type": "text-delta", "id": text_id, "delta": text}

    def end_text(self, text_id: str, withdrawn: bool) -> Chunks:
        yield {"type": "text-end", "id": text_id}
        if withdrawn:
            yield {"type": "data-withdraw", "data": {}}

    def call(self, call: Call) -> Chunks:
        about = {"toolCallId": call.id, "toolName": call.name, "providerExecuted": True}
        yield {"type": "tool-input-available", "input": call.args, **about}

    def progress(self, report: Mapping[str, Any]) -> Chunks:
        yield {"type": "data-progress", "data": report, "transient": True}

    def result(self, call: Call) -> Chunks:
        if call.status == "rejected":
            yield {"type": "tool-output-denied", "toolCallId": call.id}
        elif call.status == "ok":
            yield {"type": "tool-output-available", "toolCallId": call.id, "output": call.result}
        else:
            yield {"type": "tool-output-error", "toolCallId": call.id, "errorText": call.result}

    def file(self, file: File, url: str) -> Chunks:
        about = {"turnkeeper": bodies.as_json(file)}  # The protocol has no field for the name.
        yield {"type": "file", "url": url, "mediaType": file.media_type, "providerMetadata": about}

    def finish(self, turn: Turn, asked: Sequence[Pending]) -> Chunks:
        for call in asked:
            about = {"toolCallId": call.tool_call_id, "approvalDescriptor": bodies.as_json(call)}
            yield {"type": "tool-approval-request", "approvalId": call.id, **about}
        yield from self._end_step()
        reason = "tool-calls" if turn.pending else _FINISHES[turn.finish_reason]
        yield {"type": "finish", "finishReason": reason, "messageMetadata": {"turnkeeper": bodies.as_json(turn)}}

    def fail(self, refusal: Refusal) -> Chunks:
        yield {"type": "error", "errorText": refusal.body()["error"]["message"]}

    def _end_step(self) -> Chunks:
        if self._in_step:
            yield {"type": "finish-step"}
