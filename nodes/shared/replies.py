"""A reply on its way into the history: the model's, or that of a `Stop`."""

from dataclasses import asdict
from typing import Any

from langchain_core.messages import RemoveMessage

from turnkeeper.calls.hooks import STOPPED
from turnkeeper.common.environment import redact
from turnkeeper.exchange import RawCall, RawReply
from turnkeeper.files.documents import Documents
from turnkeeper.files.showing import edit_results, with_edits_shown, with_true_tables
from turnkeeper.memory.prompt import system_message
from turnkeeper.memory.summary import turns_due
from turnkeeper.memory.tokens import known_rate, message_tokens
from turnkeeper.nodes.shared.message_files import append_message
from turnkeeper.nodes.shared.model_request import needs_help_to_edit
from turnkeeper.nodes.shared.open_calls import close_open_calls
from turnkeeper.nodes.shared.prompting import prompt_room, renderer
from turnkeeper.nodes.shared.run import Run
from turnkeeper.nodes.shared.state import Update
from turnkeeper.repair import Reading, read_reply
from turnkeeper.storage.edits import Editor
from turnkeeper.storage.entries import Entry, by_turn, entry_data, unanswered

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
    return Entry("assistant", run.turn, text, entry_data(data | {"tokens": tokens}), run.draft.key_for(text))


def answer(run: Run, text: str, finish_reason: str = "stop", **data: Any) -> Update:
    """Record the turn's final reply, and work out what is still to do after it."""
    data["finish_reason"] = finish_reason in ("length", "refusal") and finish_reason
    text, data = passed(run, text, data)
    if edit_results(run.open_turn):  # After the hooks, which have seen the files and should not see them twice.
        text, files = with_edits_shown(text, run.open_turn, Documents(run.journal.files))
        data |= {"files": [[file.name, file.version] for file in files], "echo": None}
    elif "|" in text and data.get("node") != "tools" and needs_help_to_edit(run):
        text = with_true_tables(text, run.open_turn[0], Documents(run.journal.files))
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


def stopped(run: Run, reply: str) -> Update:
    """Close the calls that are open, and record the reply. No request follows, so no output and no summary."""
    run.draft.withdraw()
    data = {"status": "stopped", "node": run.node}
    answer = assistant_entry(run, redact(reply, run.settings.environment), data)
    # Stopped while a structured output was being asked for, the turn has a reply already.
    replaced = [entry for entry in run.window[-1:] if entry.is_answer]

    def write() -> list[Entry]:
        for entry in replaced:
            Editor(run.journal).remove(entry)
        return [*close_open_calls(run, unanswered(run.open_turn), STOPPED), run.journal.append(answer)]

    entries = run.journal.write(write)
    run.draft.finish(entries[-1])
    update = run.update(entries, reply=None, asking=[], drafted=False, extracting=False, folding=0)
    for entry in replaced:
        update["messages"].append(RemoveMessage(entry.key or ""))
        update["recorded"].remove(entry.key)
    return update
