"""Putting a graph's input to the hooks. LangGraph stores and reports it before any node runs, so this comes first."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from langchain_core.messages import BaseMessage, convert_to_messages
from langgraph.types import Command, Overwrite

from turnkeeper.common.file import File
from turnkeeper.errors import Stop
from turnkeeper.files.incoming import from_block, is_file_block, read_files, screened, to_block
from turnkeeper.storage.entries import Entry, shown_text
from turnkeeper.storage.journal import Journal
from turnkeeper.storage.messages import to_new_entry
from turnkeeper.tooling.hook_runner import WITHHELD, HookRunner

STOP_KEY = "__turnkeeper_stop"
"""In a run's config: the reply of a `Stop` that its input met."""


@dataclass
class InputScreen:
    hooks: HookRunner
    journal: Journal | None = None
    """What this holds already has passed."""
    stop: str = ""
    """The reply to end the turn with, once the input has been screened."""

    def input(self, given: Any) -> Any:
        """A state update or a `Command`."""
        if isinstance(given, Command):
            return replace(given, update=self.input(given.update), resume=self.resume(given.resume))
        if isinstance(given, list | tuple):
            return [(key, self._messages(value) if key == "messages" else value) for key, value in given]
        if isinstance(given, Mapping) and "messages" in given:
            return {**given, "messages": self._messages(given["messages"])}
        return given

    def resume(self, value: Any) -> Any:
        """The user's words in it: each decision's message, or each text in the answer to a tool's question."""
        if isinstance(value, Mapping) and isinstance(value.get("decisions"), list | tuple):
            return {**value, "decisions": [self._decision(decision) for decision in value["decisions"]]}
        if isinstance(value, Mapping):
            return {key: self.resume(item) for key, item in value.items()}
        if isinstance(value, list):
            return [self.resume(item) for item in value]
        return self.words(value) if isinstance(value, str) else value

    def words(self, text: str) -> str:
        """What the user says now."""
        try:
            return self.hooks.message(text)
        except Stop as stop:
            self.stop = self.stop or stop.reply
            return WITHHELD

    def file(self, file: File) -> File:
        """One that the user sends now."""
        return screened(file, self.words)

    def _block(self, block: Any) -> Any:
        return to_block(self.file(read_files([from_block(block)])[0])) if is_file_block(block) else block

    def _decision(self, decision: Any) -> Any:
        if isinstance(decision, Mapping) and isinstance(decision.get("message"), str):
            return {**decision, "message": self.words(decision["message"])}
        return decision

    def _messages(self, given: Any) -> Any:
        if isinstance(given, Overwrite):
            return Overwrite(self._messages(given.value))
        messages = convert_to_messages(given if isinstance(given, list) else [given])
        return [self._message(message, message is messages[-1]) for message in messages]

    def _message(self, message: BaseMessage, is_last: bool) -> BaseMessage:
        if message.type in ("system", "remove"):
            return message
        if isinstance(message.content, list) and any(map(is_file_block, message.content)):
            message = message.model_copy(update={"content": list(map(self._block, message.content))})
        entry = to_new_entry(message)
        stored = self.journal.find(entry.key) if self.journal and entry.key else None
        if stored and entry.text in (stored.text, shown_text(stored)):
            return message
        text = self._screened(entry, is_new=is_last and stored is None)
        if text == entry.text:
            return message
        # The hooks see the text whole, as the model would: a secret may span two blocks.
        blocks = [] if isinstance(message.content, str) or text == WITHHELD else message.content
        others = [block for block in blocks if isinstance(block, dict) and block.get("type") != "text"]
        content = [{"type": "text", "text": text}, *others] if others else text
        return message.model_copy(update={"content": content} | ({"artifact": None} if entry.kind == "tool" else {}))

    def _screened(self, entry: Entry, is_new: bool) -> str:
        if is_new and entry.kind == "user":
            return self.words(entry.text)
        return self.hooks.past(entry.kind, entry.text, entry.data.get("name", ""))
