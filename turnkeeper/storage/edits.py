"""Replacing, removing and inserting a session's messages. Each keeps its row, since past requests refer to it."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

from turnkeeper.common.caches import forget_messages
from turnkeeper.common.text import storable, to_json
from turnkeeper.exchange import ToolCall
from turnkeeper.storage.entries import MESSAGE_KINDS, Data, Entry, call_data, drop_empty
from turnkeeper.storage.journal import Journal
from turnkeeper.storage.search import SearchIndex

_OF_THE_OLD_WORDING = ("calls", "cap", "echo", "reasoning", "finish_reason", "removed")


class Editor:
    """Use inside `journal.write`."""

    def __init__(self, journal: Journal) -> None:
        self._journal = journal
        self._db = journal.db
        self._session = journal.session

    def replace(self, message: Entry, text: str, calls: Sequence[ToolCall]) -> Entry:
        data = {name: value for name, value in message.data.items() if name not in _OF_THE_OLD_WORDING}
        first = {name: value for name, value in message.data.items() if name == "cap"}
        original = message.data.get("original", first | {"text": message.text, "calls": call_data(message.calls)})
        data |= drop_empty({"calls": call_data(calls), "edited": True, "original": original})
        # The request that wrote the message leaves its own copy of the text out.
        sql = "UPDATE journal SET text = ? WHERE session = ? AND seq = ? AND text IS NULL"
        self._db.query(sql, [message.text, self._session.n, message.seq - 1])
        edited = self._rewrite(replace(message, text=storable(text)), data)
        SearchIndex(self._db).forget(self._session.n, message.seq)
        if message.kind != "user" or "files" not in message.data:  # What was sent with a message stays.
            self._journal.files.withdraw(message.turn, message.key or "")
        SearchIndex(self._db).add(self._session.user_id, self._session.n, [edited])
        self._journal.note_edit("replaced", edited, before=message.text)
        return edited

    def remove(self, message: Entry) -> None:
        """A result takes its call with it."""
        stored = self._journal.find(message.key or "")
        if stored is None or stored.data.get("removed"):
            return
        self._rewrite(stored, stored.data | {"removed": True})
        SearchIndex(self._db).forget(self._session.n, stored.seq)
        self._journal.files.withdraw(stored.turn, stored.key or "")
        self._journal.note_edit("removed", stored)
        for asker in self._messages(stored.turn) if stored.kind == "tool" else ():
            if any(call.id == stored.call_id for call in asker.calls):
                self._rewrite(asker, {name: v for name, v in asker.data.items() if name != "echo"} | {"edited": True})

    def insert(self, entry: Entry, beside: Entry, *, before: bool = False) -> Entry:
        """Put a message just before another, or after it and its results. It joins that one's turn."""
        messages = self._messages(beside.turn)
        index = next(index for index, message in enumerate(messages) if message.seq == beside.seq) + (not before)
        while index < len(messages) and messages[index].kind == "tool":
            index += 1
        low = messages[index - 1].order if index else 0
        high = messages[index].order if index < len(messages) else low + 1
        sql = "UPDATE sessions SET last_seq = last_seq + 1 WHERE n = ? RETURNING last_seq"
        ((seq,),) = self._db.query(sql, [self._session.n])
        data = entry.data | {"order": (low + high) / 2}
        inserted = replace(entry, turn=beside.turn, text=storable(entry.text), data=data, seq=seq, at=beside.at)
        self._journal.insert([inserted])
        self._journal.note_edit("added", inserted)
        return inserted

    def reopen(self) -> None:
        """Make the last message that is left the one that the session goes on from."""
        turns = (self._journal.turns(turn, turn, messages_only=True) for turn in range(self._session.turns, 0, -1))
        last = next(filter(None, turns), [Entry("assistant", self._session.turns)])[-1]
        status = last.data.get("status", "answered") if last.is_answer else "unfinished"
        sql = "UPDATE sessions SET open_turn = ?, status = ? WHERE n = ?"
        self._db.query(sql, [last.turn, status, self._session.n])

    def _messages(self, turn: int) -> list[Entry]:
        """Removed ones too."""
        messages = (entry for entry in self._journal.turns(turn, turn) if entry.kind in MESSAGE_KINDS)
        return sorted(messages, key=lambda entry: entry.order)

    def _rewrite(self, message: Entry, data: Mapping[str, Any]) -> Entry:
        sql = "UPDATE journal SET text = ?, data = ? WHERE session = ? AND seq = ?"
        self._db.query(sql, [message.text, storable(to_json(data)), self._session.n, message.seq])
        forget_messages()
        return replace(message, data=cast(Data, data))
