"""Recording a message together with its files, and with what the model is to be shown of them."""

from collections.abc import Sequence
from dataclasses import replace

from turnkeeper.common.file import MAX_FILE_BYTES, File
from turnkeeper.files.documents import Documents, may_hold_document
from turnkeeper.files.prompt_notes import SENT_SHARE, Fit, with_cut, with_files_at_hand, with_previews
from turnkeeper.files.reading import READ_TOOL
from turnkeeper.nodes.shared.prompting import prompt_room, room_beside
from turnkeeper.nodes.shared.run import Run
from turnkeeper.storage.entries import Entry, entry_data
from turnkeeper.storage.files import Change, Origin

_LONGEST_CHARS = MAX_FILE_BYTES // 4


def append_message(run: Run, entry: Entry, earlier: Sequence[Entry], *, any_turn: bool = False) -> Entry:
    """Call inside `journal.write`. `earlier` is the window up to it."""
    documents, is_own = Documents(run.journal.files), run.journal.session.parent is None
    if (entry.sent or "cap" in entry.data or may_hold_document(entry)) and (known := run.journal.find(entry.key or "")):
        return known  # The step is being replayed.
    turn = entry.turn if is_own else documents.store.hold()
    if entry.kind == "user":
        entry = _for_user(run, entry, earlier, documents, turn)
    elif entry.kind == "tool" and entry.data["status"] == "ok":
        entry = _for_result(run, entry, documents, turn)
    stored = run.journal.append(replace(entry, sent=()), any_turn=any_turn)
    if "read_on" in entry.data:
        whole = File(entry.data["files"][-1][0], stored.text[:_LONGEST_CHARS])
        origin: Origin = "message" if entry.kind == "user" else "tool"
        documents.store.add(Change(whole.name, whole, origin, stored if is_own else None), turn, stored.key or "")
    elif is_own:
        documents.keep(stored, earlier)
    return stored


def keep_loaded_documents(run: Run, window: Sequence[Entry]) -> None:
    """A history that was loaded, or that an earlier release stored, has tables that are not files yet."""
    if run.journal.session.parent is not None or not any(map(may_hold_document, window)):
        return
    kept_through = max((version.turn for version in run.journal.files.newest(1)), default=0)

    def write() -> None:
        documents = Documents(run.journal.files)
        for place, entry in enumerate(window):
            if entry.turn > kept_through:
                documents.keep(entry, window[:place])

    run.journal.write(write)


def _for_user(run: Run, entry: Entry, earlier: Sequence[Entry], documents: Documents, turn: int) -> Entry:
    room, is_too_long = room_beside(run, entry, earlier) if run.node else (run.settings.max_result_chars, False)
    fit = _fitting(run, room)
    versions = [documents.store.add(Change(file.name, file, "sent"), turn, entry.key or "") for file in entry.sent]
    sent = zip(entry.sent, filter(None, versions), strict=True)
    entry = with_previews(entry, [File(f.name, f.data, version=v.version, text=f.text) for f, v in sent], fit)
    if is_too_long:
        entry = with_cut(entry, documents.free_name("message", turn, ".txt"), fit(entry.text, SENT_SHARE))
    if run.journal.session.parent is not None or entry.turn == 1:
        return entry
    # Recall would bring any version of a file, and perhaps only a part. The current one is shown in its place.
    kept, files, has_draft = [], set(), False
    for reference in entry.data.get("recalled", ()):
        message = run.journal.quoted(*reference[:2]) if reference[0] is None else None
        if message and (version := documents.file_shown_by(message)):
            files.add(version.name)
        else:
            kept.append(reference)
            has_draft |= message is not None and may_hold_document(message)
    entry = replace(entry, data=entry_data(entry.data | {"recalled": kept, "recalls_draft": has_draft}))
    return with_files_at_hand(entry, documents, earlier, files, fit)


def _for_result(run: Run, entry: Entry, documents: Documents, turn: int) -> Entry:
    made = [each for each in documents.store.of_turn(turn) if each.message == entry.key and each.origin == "tool"]
    entry = with_previews(entry, [documents.read(version) for version in made], _fitting(run, prompt_room(run)))
    if "cap" not in entry.data or entry.data["name"] == READ_TOOL:
        return entry
    return with_cut(entry, documents.free_name("result", turn, ".txt"), entry.data["cap"])


def _fitting(run: Run, room: int) -> Fit:
    return lambda text, share: run.chars_that_fit(text, int(room * share))
