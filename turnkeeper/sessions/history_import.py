"""The plain form, `{"history": [{"role": ..., "content": ...}], "createdAt": ...}`, as a valid history."""

import json
import re
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from pydantic import AliasChoices, Field

from turnkeeper.common.image_blocks import is_image_block, read_block
from turnkeeper.common.images import ImageFile, check_count
from turnkeeper.common.text import one_line, to_json
from turnkeeper.errors import InvalidInput
from turnkeeper.exchange import ToolCall
from turnkeeper.memory.rendering import stamp
from turnkeeper.sessions.import_checks import Arguments, Moment, Place, Shape, check_limits, fault, shaped
from turnkeeper.settings import Settings
from turnkeeper.storage.copies import SessionCopy
from turnkeeper.storage.entries import Entry, Kind, call_data, drop_empty, result_key
from turnkeeper.storage.journal import TITLE_CHARS

OPENING = "(The conversation begins.)"
NO_RESULT = "The outcome is unknown: the loaded history has no result for this call, which may have taken effect."
_SYSTEM_HEADING = "A system message in the loaded history:\n"
_SYSTEM_CHARS = 2000
"""More would crowd the turns out of a small model's prompt."""
_PORTABLE_ID = re.compile(r"[A-Za-z0-9_-]{1,40}")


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
class _Asked:
    """A call of the open round, and its result once that has come."""

    call: ToolCall
    result: tuple[str, float] | None = None


@dataclass
class _History:
    at: float
    start: datetime | None
    entries: list[Entry] = field(default_factory=list)
    turn: int = 0
    title: str = ""
    system: dict[str, None] = field(default_factory=dict)
    _early_notes: list[str] = field(default_factory=list)
    _round: list[_Asked] = field(default_factory=list)
    _waiting: dict[tuple[str, str], deque[_Asked]] = field(default_factory=dict)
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
            self._speak(text, [(raw.get("id"), *_function(raw, here)) for raw, here in calls], message.name)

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

    def _speak(self, text: str, calls: list[tuple[object, str, dict[str, Any]]], speaker: str | None = None) -> None:
        self._close_round()
        if not self.turn:
            self._open_turn(OPENING)
        for given_id, name, args in calls:
            asked = _Asked(ToolCall(self._free_id(given_id), name, args))
            self._round.append(asked)
            for sign in (("id", str(given_id)), ("name", name), ("any", "")):
                self._waiting.setdefault(sign, deque()).append(asked)
        data = {"calls": call_data([asked.call for asked in self._round]), "name": speaker}
        self._add("assistant", text, data, f"m{len(self.entries)}")

    def _result(self, text: str, name: str | None, call_id: str | int | None) -> None:
        named = ("name", name) if name else ("any", "")
        signs = [named] if call_id is None else [("id", str(call_id)), ("id", "None")]
        for sign in signs:
            queue = self._waiting.get(sign, deque())
            while queue:
                if (asked := queue.popleft()).result is None:
                    asked.result = (text, self.at)
                    return
        self._speak("", [(call_id, name or "tool", {})])
        self._round[0].result = (text, self.at)

    def _close_round(self) -> None:
        """A call is never left open, or resuming would run what may already have run."""
        for asked in self._round:
            text, at = asked.result or (NO_RESULT, self.at)
            cap = Settings.max_result_chars
            data = {
                "name": asked.call.name,
                "status": "ok" if asked.result else "unknown",
                "cap": len(text) > cap and cap,
            }
            self._add("tool", text, data, result_key(asked.call.id), at)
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
        kept = data if kind == "summary" else drop_empty(data)
        self.entries.append(
            Entry(kind, self.turn, text, kept, key, len(self.entries) + 1, self.at if at is None else at)
        )


def read_plain(data: dict[str, Any], now: float) -> SessionCopy:
    plain = shaped(_Plain, data)
    messages = [shaped(_Message, raw, ("history", index)) for index, raw in enumerate(plain.history)]
    start = plain.created_at or next((message.at for message in messages if message.at), None)
    created_at = start.timestamp() if start else now
    history = _History(created_at, plain.created_at)
    for index, message in enumerate(messages):
        history.take(message, ("history", index))
    history.finish(plain.summary or "")
    return SessionCopy(history.title, created_at, history.entries)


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
