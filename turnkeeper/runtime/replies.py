"""A model's reply on its way from the node that got it into the history."""

from dataclasses import asdict
from typing import Any

from turnkeeper.exchange import RawCall, RawReply
from turnkeeper.files.documents import Documents
from turnkeeper.files.showing import edit_results, with_edits_shown
from turnkeeper.memory.prompt import system_message
from turnkeeper.memory.summary import turns_due
from turnkeeper.memory.tokens import known_rate, message_tokens
from turnkeeper.repair import Reading, read_reply
from turnkeeper.runtime.message_files import append_message
from turnkeeper.runtime.prompting import prompt_room, renderer
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.state import Update
from turnkeeper.storage.entries import Entry, by_turn, drop_empty

_HANDED_ON = ("text", "finish_reason", "reasoning", "parse_error", "refusal", "echo")
_REFUSED = "The model declined to answer, or its provider withheld the reply."


def hand_to_validate(run: Run, reply: RawReply, **progress: Any) -> Update:
    """End a round's request."""
    raw = {name: getattr(reply, name) for name in _HANDED_ON}
    raw["calls"] = [[call.name, call.arguments, call.id] for call in reply.calls]
    raw["after_feedback"] = bool(run.progress.feedback)
    return run.update(reply=raw | run.draft.saved(), round=run.progress.round + 1, feedback="", **progress)


def waiting_reply(run: Run) -> RawReply | None:
    raw = run.progress.reply
    if raw is None:
        return None
    calls = tuple(RawCall(*call) for call in raw["calls"])
    return RawReply(calls=calls, **{name: raw[name] for name in _HANDED_ON if name in raw})


def repairs_of(reading: Reading) -> list[dict[str, Any]]:
    return [asdict(repair) for repair in reading.repairs]


def refusal_text(run: Run, reply: RawReply) -> str:
    return reply.refusal or read_reply(reply, run.toolset.specs).text or _REFUSED


def passed(run: Run, text: str, data: dict[str, Any]) -> tuple[str, dict[str, Any]]:
    """The model's words as `on_reply` leaves them, and the message's data without what would quote the old ones."""
    shown = run.hooks.reply(text)
    stale = ("repairs",) if data.get("calls") else ("repairs", "reasoning", "echo")  # Calls need their signatures.
    return shown, data if shown == text else {name: value for name, value in data.items() if name not in stale}


def assistant_entry(run: Run, text: str, data: dict[str, Any]) -> Entry:
    tokens = any(run.draft.tokens) and run.draft.tokens
    return Entry("assistant", run.turn, text, drop_empty(data | {"tokens": tokens}), run.draft.key_for(text))


def answer(run: Run, text: str, finish_reason: str = "stop", **data: Any) -> Update:
    """Record the turn's final reply, and work out what is still to do after it."""
    data["finish_reason"] = finish_reason in ("length", "refusal") and finish_reason
    text, data = passed(run, text, data)
    if edit_results(run.open_turn):  # After the hooks, which have seen the files and should not see them twice.
        text, files = with_edits_shown(text, run.open_turn, Documents(run.journal.files))
        data |= {"files": [[file.name, file.version] for file in files], "echo": None}
    reply = assistant_entry(run, text, data)
    entry = run.journal.write(lambda: append_message(run, reply, run.window))
    run.draft.finish(entry)
    extracting = bool(run.caller.output) and finish_reason != "refusal"
    folding = _turns_to_fold(run, [*run.window, entry])
    return run.update([entry], reply=None, drafted=False, extracting=extracting, folding=folding)


def _turns_to_fold(run: Run, window: list[Entry]) -> int:
    render, rate = renderer(run), known_rate(window, run.model.name)
    turns = [[render(message) for message in turn] for turn in by_turn(window)]
    room = prompt_room(run) - message_tokens(system_message(run.instructions, run.summary), rate)
    return turns_due(turns, run.settings, room, rate)
