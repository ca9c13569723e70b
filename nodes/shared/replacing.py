"""A turn that takes another's place, by `replace_turn` or by a replay, and what the model is told of that."""

from collections.abc import Sequence
from dataclasses import replace

from langgraph.runtime import Runtime

from turnkeeper.calls.selection import LOADER
from turnkeeper.common.text import one_line, to_json
from turnkeeper.files.documents import EDIT_TOOL
from turnkeeper.files.reading import READ_TOOL
from turnkeeper.nodes.shared.approvers import awaits_approver
from turnkeeper.nodes.shared.run import Run
from turnkeeper.settings import Settings
from turnkeeper.setup import Setup
from turnkeeper.storage.children import calls_run
from turnkeeper.storage.entries import Entry, entry_data, shown_text
from turnkeeper.storage.replaced import return_to, set_aside, with_replaced

_ALREADY_RAN = (
    "[An earlier try at this part of the conversation was taken back, and the session's files with it. These calls of "
    "it had already run, or may have, and their effects stand. Do not make them again unless the user asks you to:"
)
_WRITE_REPLIES = ("", "reply", "answer")
"""The purposes of requests whose text may be the reply."""
_TEMPERATURE_AGAIN = 0.7
_CALLS_TOLD = 20
_SHOWN_CHARS = 200


def follow_checkpoint(setup: Setup, thread_id: str, user_id: str | None, place: int) -> None:
    """A run or an edit starts from an earlier checkpoint, so the conversation goes back to that one's last message."""
    session = setup.store.catalog.find(thread_id)
    if session is None or session.parent is not None or user_id not in (None, session.user_id):
        return
    run = Run(setup, {"messages": []}, {"thread_id": session.id, "user_id": session.user_id}, Runtime())
    if not awaits_approver(run):
        run.journal.write(lambda: return_to(run.journal, place))


def without_interrupted(run: Run, window: list[Entry]) -> list[Entry]:
    """A turn that is resumed writes its reply anew."""
    if not window or not (last := window[-1]).interrupted:
        return window
    run.journal.write(lambda: set_aside(run.journal, last.turn, last.seq - 1))
    return window[:-1]


def with_earlier_tries(run: Run, message: Entry) -> Entry:
    """The message that opens a turn, with news of the side effects that the turn's earlier tries had."""
    tries = [note for note in run.journal.notes(message.turn, message.turn) if "replaces" in note.data]
    if not (ran := _side_effects(run, list(with_replaced(run.journal, tries)))):
        return message
    left_out = [f"- and {len(ran) - _CALLS_TOLD} earlier ones"] if len(ran) > _CALLS_TOLD else []
    news = "\n".join([_ALREADY_RAN, *ran[-_CALLS_TOLD:], *left_out]) + "]"
    return replace(message, data=message.data | entry_data({"news": news}))


def window_as_replayed(run: Run) -> list[Entry]:
    """A replay from inside a turn keeps that turn's message as it is stored, so the news is added for each request."""
    if run.token is not None:
        return run.window
    opening = next(entry for entry in run.window if entry.turn == run.turn)
    told = with_earlier_tries(run, opening)
    # With no seq, a request records the message as it was sent, and not as a reference to the stored one.
    return [replace(told, seq=0) if entry is opening and told != opening else entry for entry in run.window]


def settings_for(run: Run, purpose: str) -> Settings:
    """Ollama and `local` default to temperature 0, at which a second try would give the first one's very words."""
    may_repeat = run.caller.replaces or run.token is None
    if not may_repeat or purpose not in _WRITE_REPLIES or run.settings.temperature is not None:
        return run.settings
    for note in run.journal.notes(run.turn, run.turn):
        first = next((entry for entry in run.journal.replaced_by(note) if entry.kind in ("user", "assistant")), None)
        if first and (first.kind == "assistant" or shown_text(first) == run.open_turn[0].text):
            return replace(run.settings, temperature=_TEMPERATURE_AGAIN)
    return run.settings


def _side_effects(run: Run, entries: Sequence[Entry]) -> list[str]:
    """A line for each call that ran or may have. A tool that the agent no longer has counts too."""
    calls = {call.id: call for entry in entries if entry.kind == "assistant" for call in entry.calls}
    lines = []
    for result in (e for e in entries if e.kind == "tool" and e.data["status"] in ("ok", "error", "unknown")):
        call = calls[result.call_id]
        tool = run.setup.toolbox.tools.get(call.name)
        if tool.side_effects if tool else call.name not in (EDIT_TOOL, READ_TOOL, LOADER):
            outcome = f"{result.data['status']}, {one_line(result.text, _SHOWN_CHARS)}"
            lines.append(f"- {call.name} {one_line(to_json(call.args), _SHOWN_CHARS)}: {outcome}")
            lines += calls_run(run.journal, call.id)
    return lines
