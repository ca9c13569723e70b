"""Putting a session from a file or a client to the hooks, before any of it is stored."""

from dataclasses import replace
from typing import TYPE_CHECKING

from turnkeeper.common.file import File
from turnkeeper.common.text import one_line
from turnkeeper.files.incoming import screened
from turnkeeper.storage.copies import SessionCopy, history
from turnkeeper.storage.entries import MESSAGE_KINDS, Entry
from turnkeeper.storage.files import Version, read_copies, rewritten
from turnkeeper.storage.journal import TITLE_CHARS
from turnkeeper.storage.ledger import Progress

if TYPE_CHECKING:
    from turnkeeper.tooling.hook_runner import HookRunner

_KEPT = (*MESSAGE_KINDS, "summary", "approval")
_OTHER_FORMS = ("original", "artifact", "cap", "reasoning", "echo", "repairs")


def screened_copy(copy: SessionCopy, hooks: "HookRunner") -> SessionCopy:
    """If the hooks change anything, the file's trace is left out: it quotes the messages as they were."""
    names = {call.id: call.name for entry in copy.entries if entry.kind == "assistant" for call in entry.calls}
    entries = [_entry(entry, hooks) for entry in copy.entries]
    ledger = {key: _progress(progress, names.get(key, ""), hooks) for key, progress in copy.ledger.items()}
    copy = replace(copy, children={call_id: screened_copy(child, hooks) for call_id, child in copy.children.items()})
    files_pass = all(file == _file(version, file, hooks) for version, file in read_copies(copy.files, copy.entries))
    if entries == copy.entries and ledger == copy.ledger and files_pass:
        return copy
    contents = ((version, _file(version, file, hooks)) for version, file in read_copies(copy.files, copy.entries))
    copy = replace(copy, files=rewritten(copy.files, contents))
    kept = [entry for entry in entries if entry.kind in _KEPT or entry.data.keys() & {"delegated", "kept"}]
    title = next((one_line(entry.text, TITLE_CHARS) for entry in history(entries) if entry.kind == "user"), "")
    return replace(copy, title=title, entries=kept, ledger=ledger)


def _file(version: Version, file: File | None, hooks: "HookRunner") -> File | None:
    kind = {"sent": "user", "message": "user", "reply": "assistant", "edit": "assistant"}.get(version.origin, "tool")
    return file and screened(file, lambda text: hooks.past(kind, text))


def _entry(entry: Entry, hooks: "HookRunner") -> Entry:
    if entry.kind == "approval":
        decision = entry.data["decision"]
        if not isinstance(decision.get("message"), str):
            return entry
        said = {"message": hooks.past("user", decision["message"])}
        return replace(entry, data=entry.data | {"decision": decision | said})
    if entry.kind == "note" and "kept" in entry.data:
        return replace(entry, text=hooks.past("user", entry.text))
    if entry.kind not in _KEPT:
        return entry
    if "news" in entry.data:  # It may quote the user.
        entry = replace(entry, data=entry.data | {"news": hooks.past("user", entry.data["news"])})
    shown = {name: hooks.past(entry.kind, entry.data[name]) for name in ("preview", "read_on") if name in entry.data}
    entry = replace(entry, data=entry.data | shown)
    tool, first = entry.data.get("name", ""), entry.as_first_written().text
    text = hooks.past(entry.kind, entry.text, tool)
    if text == entry.text and (first == text or hooks.past(entry.kind, first, tool) == first):
        return entry
    return replace(entry, text=text, data={name: v for name, v in entry.data.items() if name not in _OTHER_FORMS})


def _progress(progress: Progress, tool: str, hooks: "HookRunner") -> Progress:
    outcome = progress.outcome
    if outcome is None or (text := hooks.past("tool", outcome.text, tool)) == outcome.text:
        return progress
    return replace(progress, outcome=replace(outcome, text=text, artifact=None))
