"""A model's reply on its way from the node that got it into the history."""

import secrets
from dataclasses import asdict
from typing import Any

from turnkeeper.exchange import RawCall, RawReply
from turnkeeper.memory.prompt import system_message
from turnkeeper.memory.summary import turns_due
from turnkeeper.memory.tokens import message_tokens
from turnkeeper.repair import Reading
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.state import Update
from turnkeeper.storage.entries import Entry, by_turn, drop_empty
from turnkeeper.storage.messages import to_message


def new_key() -> str:
    return secrets.token_urlsafe(9)


def hand_to_validate(run: Run, reply: RawReply) -> Update:
    """End a round's request. The key is chosen now, so that validating twice records one message."""
    raw = {
        "key": new_key(),
        "text": reply.text,
        "calls": [[call.name, call.arguments, call.id] for call in reply.calls],
        "finish_reason": reply.finish_reason,
        "reasoning": reply.reasoning,
        "parse_error": reply.parse_error,
    }
    run.advance(reply=raw, round=run.progress.round + 1, feedback="")
    return {}


def take_reply(run: Run) -> tuple[RawReply, str]:
    """The waiting reply, and the key for its message."""
    raw = dict(run.progress.reply or {})
    run.advance(reply=None)
    key, calls = raw.pop("key"), tuple(RawCall(*call) for call in raw.pop("calls"))
    return RawReply(calls=calls, **raw), key


def repairs_of(reading: Reading) -> list[dict[str, Any]]:
    return [asdict(repair) for repair in reading.repairs]


def answer(run: Run, text: str, key: str, **data: Any) -> Update:
    """Record the turn's final reply, and work out what is still to do after it."""
    entry = run.journal.record(Entry("assistant", run.turn, text, drop_empty(data), key))
    run.caller.complete(entry.text)
    render = run.renderer()
    turns = [[render(message) for message in turn] for turn in by_turn([*run.window, entry])]
    room = run.room - message_tokens(system_message(run.instructions, run.summary))
    run.advance(drafted=False, extracting=bool(run.caller.output), folding=turns_due(turns, run.settings, room))
    return {"messages": [to_message(entry)]}
