"""Loading a session from a file or a client: read it, put it to the hooks, and make its open calls wait for a decision.

It is an export, or the plain form: `{"history": [{"role": ..., "content": ...}], "createdAt": ...}`.
Anyone can edit a file, so what it says of an open call is only a claim, and grants nothing.
"""

import json
import re
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import TYPE_CHECKING, Any, Literal, cast

from pydantic import AliasChoices, Field

from turnkeeper.common.file import File
from turnkeeper.common.image_blocks import is_image_block, read_block
from turnkeeper.common.images import ImageFile, check_count
from turnkeeper.common.text import one_line, to_json
from turnkeeper.errors import InvalidInput
from turnkeeper.exchange import ToolCall
from turnkeeper.files.incoming import screened
from turnkeeper.memory.rendering import stamp
from turnkeeper.sessions.export import read_export
from turnkeeper.sessions.shapes import Arguments, Moment, Place, Shape, check_limits, fault, shaped
from turnkeeper.settings import Settings
from turnkeeper.storage.copies import SessionCopy, history
from turnkeeper.storage.entries import (
    MESSAGE_KINDS,
    Data,
    Entry,
    Kind,
    call_data,
    entry_data,
    result_key,
    unanswered,
)
from turnkeeper.storage.files import Version, read_copies, rewritten
from turnkeeper.storage.journal import TITLE_CHARS, title_of
from turnkeeper.storage.ledger import Progress

if TYPE_CHECKING:
    from turnkeeper.calls.hooks import HookRunner
    from turnkeeper.calls.tool import Tool

_NOTES_KEPT = {"delegated", "kept", "asks", "answers", "replaces", "approves"}
_SCREENED_KINDS = (*MESSAGE_KINDS, "summary", "approval")
_COPIES_OF_THE_TEXT = ("original", "artifact", "cap", "reasoning", "echo", "repairs")
_NEVER_RAN = ("invalid", "rejected")
OPENING = "(The conversation begins.)"
NO_RESULT = "The outcome is unknown: the loaded history has no result for this call, which may have taken effect."
_SYSTEM_HEADING = "A system message in the loaded history:\n"
_SYSTEM_CHARS = 2000
"""More would crowd the turns out of a small model's prompt."""
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


def read_session(data: object, now: float) -> tuple[SessionCopy, str | None]:
    """The session, and its own id if it has one. Raises InvalidInput with the place of the first fault."""
    if not isinstance(data, Mapping) or not ("history" in data or "format" in data):
        raise InvalidInput(
            'Cannot load the session: it is neither an export (an object with "format") nor the plain form. '
            'Give {"history": [{"role": "user", "content": "..."}, ...]}.'
        )
    document = dict(data)
    check_limits(document)
    if "history" in document and "journal" not in document:
        return _read_plain(document, now), None
    return read_export(document)


def screened_copy(copy: SessionCopy, hooks: "HookRunner") -> SessionCopy:
    """If the hooks change anything, the file's trace is left out: it quotes the messages as they were."""
    names = {call.id: call.name for entry in copy.entries if entry.kind == "assistant" for call in entry.calls}
    entries = [_screened_entry(entry, hooks) for entry in copy.entries]
    ledger = {key: _screened_progress(progress, names.get(key, ""), hooks) for key, progress in copy.ledger.items()}
    copy = replace(copy, children={call_id: screened_copy(child, hooks) for call_id, child in copy.children.items()})
    copy = replace(copy, events=[replace(event, text=hooks.past("user", event.text)) for event in copy.events])
    files_pass = all(
        file == _screened_file(version, file, hooks) for version, file in read_copies(copy.files, copy.entries)
    )
    title = _screened_title(copy, entries, hooks)
    if entries == copy.entries and ledger == copy.ledger and files_pass:
        return replace(copy, title=title)
    contents = (
        (version, _screened_file(version, file, hooks)) for version, file in read_copies(copy.files, copy.entries)
    )
    copy = replace(copy, files=rewritten(copy.files, contents))
    kept = [entry for entry in entries if entry.kind in _SCREENED_KINDS or entry.data.keys() & _NOTES_KEPT]
    return replace(copy, title=title, entries=kept, ledger=ledger)


def _screened_title(copy: SessionCopy, entries: Sequence[Entry], hooks: "HookRunner") -> str:
    """A title that was cut from the first message may hold half a secret, so it is cut anew."""
    before, after = (
        next((title_of(e) for e in history(each) if e.kind == "user"), "") for each in (copy.entries, entries)
    )
    return after if copy.title == before else hooks.past("user", copy.title)


def _screened_file(version: Version, file: File | None, hooks: "HookRunner") -> File | None:
    kind = {"sent": "user", "message": "user", "reply": "assistant", "edit": "assistant"}.get(version.origin, "tool")
    return file and screened(file, lambda text: hooks.past(kind, text))


def _screened_entry(entry: Entry, hooks: "HookRunner") -> Entry:
    if entry.kind == "approval":
        decision = entry.data["decision"]
        if not isinstance(decision.get("message"), str):
            return entry
        said = {"message": hooks.past("user", decision["message"])}
        return replace(entry, data=entry.data | {"decision": decision | said})
    if entry.kind == "note" and entry.data.keys() & {"kept", "answers", "approves"}:
        return replace(entry, text=hooks.past("user", entry.text))
    if entry.kind == "note" and "asks" in entry.data:
        return replace(entry, text=hooks.past("tool", entry.text, entry.data.get("name", "")))
    if entry.kind not in _SCREENED_KINDS:
        return entry
    if "news" in entry.data:  # It may quote the user.
        entry = replace(entry, data=entry.data | {"news": hooks.past("user", entry.data["news"])})
    shown = {name: hooks.past(entry.kind, str(entry.data.get(name, ""))) for name in ("preview", "read_on")}
    entry = replace(entry, data=entry.data | entry_data(shown))
    tool, first = entry.data.get("name", ""), entry.as_first_written().text
    text = hooks.past(entry.kind, entry.text, tool)
    if text == entry.text and (first == text or hooks.past(entry.kind, first, tool) == first):
        return entry
    kept = {name: value for name, value in entry.data.items() if name not in _COPIES_OF_THE_TEXT}
    return replace(entry, text=text, data=cast(Data, kept))


def _screened_progress(progress: Progress, tool: str, hooks: "HookRunner") -> Progress:
    outcome = progress.outcome
    if outcome is None or (text := hooks.past("tool", outcome.text, tool)) == outcome.text:
        return progress
    return replace(progress, outcome=replace(outcome, text=text, artifact=None))


def as_loaded(copy: SessionCopy, tools: Mapping[str, "Tool"]) -> SessionCopy:
    """Each open call waits for a decision, whatever the file says, unless its tool is known to be harmless."""
    closed = {entry.call_id for entry in copy.entries if entry.kind == "tool"}
    children = {call_id: as_loaded(child, {}) for call_id, child in copy.children.items() if call_id in closed}
    ledger = {}
    for position, (_, call) in enumerate(unanswered(history(copy.entries))):
        claimed, tool = copy.ledger.get(call.id, Progress()), tools.get(call.name)
        # An open call keeps its sub-agent's session only if that waits for a decision. Any other could fake its result.
        if (child := copy.children.get(call.id)) and _awaits_decision(child):
            child = as_loaded(child, tool.sub_agent.tools if tool and tool.sub_agent else {})
            if _awaits_decision(child):
                children[call.id] = child
        if call.id in children and tool and tool.sub_agent and not tool.approvals:
            ledger[call.id] = Progress(1, paused=True)  # It can do nothing until the sub-agent's calls are decided.
        elif tool is None or tool.side_effects or tool.approvals or claimed.asked:
            ledger[call.id] = _awaiting_decision(call, tool, claimed, position)
        elif claimed.paused and claimed.card and claimed.card.reason == "question":
            ledger[call.id] = claimed
        elif call.id in copy.ledger:
            ledger[call.id] = replace(claimed, card=None)
    return replace(copy, ledger=ledger, children=children)


def _awaits_decision(copy: SessionCopy) -> bool:
    open_calls = [call.id for _, call in unanswered(history(copy.entries))]
    rows = (copy.ledger.get(call_id, Progress()) for call_id in open_calls)
    below = (copy.children[call_id] for call_id in open_calls if call_id in copy.children)
    return any(row.card and row.card.reason != "question" for row in rows) or any(map(_awaits_decision, below))


def _awaiting_decision(call: ToolCall, tool: "Tool | None", claimed: Progress, position: int) -> Progress:
    """A claim that the call ran neither skips it nor repeats it: whoever decides is told that it may have."""
    from turnkeeper.calls.planning import card_for  # It loads LangChain.

    if claimed.outcome and claimed.outcome.status in _NEVER_RAN and not claimed.card:
        return Progress(outcome=claimed.outcome)
    attempts = claimed.attempts or int(claimed.outcome is not None)
    # Each attempt may have had a card, and a decision on one of those must not fit this one.
    progress = Progress(attempts, asked=True, cards=attempts)
    return replace(progress, card=card_for(call, tool, progress, position))


class _Function(Shape):
    name: str = Field(min_length=1)
    arguments: Any = Field(None, validation_alias=AliasChoices("arguments", "args"))


class _Message(Shape):
    role: Literal["user", "model", "assistant", "tool", "function", "system", "developer"]
    content: Any = None
    name: str | None = None
    tool_calls: list[dict[str, Any]] | None = None
    function_call: dict[str, Any] | None = None
    tool_call_id: str | int | None = None
    at: Moment | None = Field(None, validation_alias=AliasChoices("createdAt", "created_at", "timestamp", "time", "at"))


class _Plain(Shape):
    history: list[Any]
    created_at: Moment | None = Field(None, validation_alias=AliasChoices("createdAt", "created_at"))
    summary: str | None = None


@dataclass
class _OpenCall:
    """A call of the open round, and its result once that has come."""

    call: ToolCall
    result: tuple[str, float] | None = None


@dataclass
class _HistoryBuilder:
    at: float
    start: datetime | None
    entries: list[Entry] = field(default_factory=list)
    turn: int = 0
    title: str = ""
    system: dict[str, None] = field(default_factory=dict)
    _early_notes: list[str] = field(default_factory=list)
    _round: list[_OpenCall] = field(default_factory=list)
    _waiting: dict[tuple[str, str], deque[_OpenCall]] = field(default_factory=dict)
    _ids: set[str] = field(default_factory=set)

    def take(self, message: _Message, place: Place) -> None:
        is_result = message.role in ("tool", "function")
        calls = [(raw, (*place, "tool_calls", index)) for index, raw in enumerate(message.tool_calls or ())]
        calls += [(message.function_call, (*place, "function_call"))] if message.function_call else []
        if calls and message.role not in ("model", "assistant"):
            raise fault(place, "only the assistant can make calls")
        if not calls and "content" not in message.model_fields_set:
            raise fault((*place, "content"), "this is missing")
        content, files = _split_images(message.content, place) if message.role == "user" else (message.content, [])
        text = _text(content, is_result, (*place, "content"))
        self.at = message.at.timestamp() if message.at else self.at
        if is_result:
            self._result(text, message.name, message.tool_call_id)
        elif message.role == "user":
            self.title = self.title or one_line(text, TITLE_CHARS)
            self._open_turn(text, message.at, message.name, files)
        elif message.role in ("system", "developer"):
            self._note(text)
        else:
            self._add_assistant(text, [(raw.get("id"), *_function(raw, here)) for raw, here in calls], message.name)

    def finish(self, summary: str) -> None:
        self._close_round()
        if not self.turn and (summary or self.system):
            self._open_turn(OPENING)
        system = "\n\n".join(_SYSTEM_HEADING + text for text in self.system if text)
        if known := "\n\n".join(filter(None, (system if len(system) <= _SYSTEM_CHARS else "", summary))):
            self._add("summary", known, {"through": 0})

    def _open_turn(
        self, text: str, moment: datetime | None = None, name: str | None = None, files: Sequence[ImageFile] = ()
    ) -> None:
        self._close_round()
        moment = moment or (None if self.turn else self.start)
        self.turn += 1
        self._add("user", text, {"stamp": moment and stamp(moment), "name": name}, f"m{len(self.entries)}")
        self.entries[-1] = self.entries[-1].with_images(files)
        early, self._early_notes = self._early_notes, []
        for note in early:
            self._note(note)

    def _note(self, text: str) -> None:
        self.system[text] = None
        if self.turn:
            self._add("note", _SYSTEM_HEADING + text, {"node": "begin"})
        else:
            self._early_notes.append(text)

    def _add_assistant(
        self, text: str, calls: list[tuple[object, str, dict[str, Any]]], speaker: str | None = None
    ) -> None:
        self._close_round()
        if not self.turn:
            self._open_turn(OPENING)
        for given_id, name, args in calls:
            open_call = _OpenCall(ToolCall(self._free_id(given_id), name, args))
            self._round.append(open_call)
            for key in (("id", str(given_id)), ("name", name), ("any", "")):
                self._waiting.setdefault(key, deque()).append(open_call)
        data = {"calls": call_data([open_call.call for open_call in self._round]), "name": speaker}
        self._add("assistant", text, data, f"m{len(self.entries)}")

    def _result(self, text: str, name: str | None, call_id: str | int | None) -> None:
        named = ("name", name) if name else ("any", "")
        keys = [named] if call_id is None else [("id", str(call_id)), ("id", "None")]
        for key in keys:
            queue = self._waiting.get(key, deque())
            while queue:
                if (open_call := queue.popleft()).result is None:
                    open_call.result = (text, self.at)
                    return
        self._add_assistant("", [(call_id, name or "tool", {})])
        self._round[0].result = (text, self.at)

    def _close_round(self) -> None:
        """A call is never left open, or resuming would run what may already have run."""
        for open_call in self._round:
            text, at = open_call.result or (NO_RESULT, self.at)
            cap = Settings.max_result_chars
            data = {
                "name": open_call.call.name,
                "status": "ok" if open_call.result else "unknown",
                "cap": len(text) > cap and cap,
            }
            self._add("tool", text, data, result_key(open_call.call.id), at)
        self._round, self._waiting = [], {}

    def _free_id(self, given: object) -> str:
        call_id = given if isinstance(given, str) and _PORTABLE_ID.fullmatch(given) else ""
        number = len(self._ids)
        while not call_id or call_id in self._ids:
            number += 1
            call_id = f"loaded_{len(self.entries)}_{number}"
        self._ids.add(call_id)
        return call_id

    def _add(
        self, kind: Kind, text: str, data: dict[str, Any], key: str | None = None, at: float | None = None
    ) -> None:
        kept = cast(Data, data) if kind == "summary" else entry_data(data)
        self.entries.append(
            Entry(kind, self.turn, text, kept, key, len(self.entries) + 1, self.at if at is None else at)
        )


def _read_plain(data: dict[str, Any], now: float) -> SessionCopy:
    plain = shaped(_Plain, data)
    messages = [shaped(_Message, raw, ("history", index)) for index, raw in enumerate(plain.history)]
    start = plain.created_at or next((message.at for message in messages if message.at), None)
    created_at = start.timestamp() if start else now
    builder = _HistoryBuilder(created_at, plain.created_at)
    for index, message in enumerate(messages):
        builder.take(message, ("history", index))
    builder.finish(plain.summary or "")
    return SessionCopy(builder.title, created_at, builder.entries)


def _split_images(content: object, place: Place) -> tuple[object, list[ImageFile]]:
    if not isinstance(content, list):
        return content, []
    files = []
    for index, part in enumerate(content):
        try:
            files += [read_block(part, "this image")] if is_image_block(part) else []
            check_count(len(files))
        except InvalidInput as error:
            raise fault((*place, "content", index), str(error).removesuffix(".")) from None
    return [part for part in content if not is_image_block(part)], files


def _text(content: object, is_result: bool, place: Place) -> str:
    if content is None or isinstance(content, str):
        return content or ""
    if is_result:
        # A list of strings, or of records with a "text" field, is the tool's data.
        parts = isinstance(content, list) and content and all(_is_text_part(part) for part in content)
        if not parts:
            return to_json(content)
    if not isinstance(content, list):
        raise fault(place, "this should be text, a list of text parts, or null")
    texts = [part.get("text") if isinstance(part, dict) else part for part in content]
    for index, text in enumerate(texts):
        if not isinstance(text, str):
            raise fault((*place, index), "this part is not text, nor an image in a user's message")
    return "\n".join(map(str, texts))


def _is_text_part(part: object) -> bool:
    return (
        isinstance(part, dict)
        and part.keys() == {"type", "text"}
        and part["type"] == "text"
        and isinstance(part["text"], str)
    )


def _function(raw: dict[str, Any], place: Place) -> tuple[str, dict[str, Any]]:
    """Arguments that are not a JSON object are kept as they were written."""
    if "function" in raw:
        raw, place = raw["function"], (*place, "function")
    function = shaped(_Function, raw, place)
    args = function.arguments or {}
    try:
        if isinstance(args, str):
            args = json.loads(args)
        # Measured where an export would hold them, so that the export of a loaded session loads too.
        check_limits({"journal": [{"data": {"calls": [{"args": args}]}}]})
        return function.name, shaped(list[Arguments], [args])[0]
    except (ValueError, RecursionError):
        written = function.arguments
        return function.name, {"arguments": written if isinstance(written, str) else to_json(written)}
