"""The reply of a turn that edited files. Code puts the new version there, so it is exactly what is stored."""

import re
from collections import Counter
from collections.abc import Sequence

from turnkeeper.common.file import File
from turnkeeper.common.text import clip
from turnkeeper.files.documents import EDIT_TOOL, Documents, similarity
from turnkeeper.files.mentions import Mentions
from turnkeeper.files.tables import Delimited, Table, parse, tables_of
from turnkeeper.storage.entries import Entry

NOT_EDITED = "Nothing was changed."
"""The start of a failed edit's result."""
_SHOWN_WHOLE = 4000
_DIFFERENCE_CHARS = 1500
_RETYPED = 0.4
_QUESTION = re.compile(r"(?<![^.!。！?？\n])[^.!。！?？\n]++[?？؟]")


def edit_results(turn: Sequence[Entry]) -> list[Entry]:
    return [entry for entry in turn if entry.kind == "tool" and entry.data["name"] == EDIT_TOOL]


def with_edits_shown(reply: str, turn: Sequence[Entry], documents: Documents) -> tuple[str, list[File]]:
    """The reply, and the files that it now shows. After a failed edit, only the model's questions are left of it."""
    last, number = edit_results(turn)[-1], turn[0].turn
    edited = {each.name: each for each in documents.store.of_turn(number) if each.origin == "edit"}
    files = [documents.read(version) for version in edited.values()]
    if last.data["status"] != "ok":
        failure = "The last of the changes was not made." if files else NOT_EDITED
        reply = " ".join([failure, *(question.strip() for question in _QUESTION.findall(reply))])
    shown = []
    for file in files:
        reply = _without_copies(reply, file.text[: _SHOWN_WHOLE * 4])
        shown.append(_whole(file) if len(file.text) <= _SHOWN_WHOLE else _changed_lines(file, number, documents))
    return "\n\n".join(filter(None, [reply.strip(), *shown])), files


def with_true_tables(reply: str, message: Entry, documents: Documents) -> str:
    """A small model miscopies a table that it means to show. Changes that the message has no word for are undone."""
    blocks, mentions = parse(reply), Mentions(message.text)
    for place, block in enumerate(blocks):
        if isinstance(block, Table) and (version := documents.file_of(str(block), message.turn)):
            stored = tables_of(parse(documents.read(version).text))
            copied, true = ({cell for row in table.lines for cell in row.cells} for table in (block, stored[0]))
            differing = [cell for cell in copied ^ true if cell.strip(":-")]
            if len(stored) == 1 and differing and not mentions.within(" ".join(differing)):
                blocks[place] = str(stored[0]).rstrip("\r\n") + "\n" * str(block).endswith("\n")
    return "".join(map(str, blocks))


def _without_copies(reply: str, text: str) -> str:
    """A model retypes the work although it is told not to, and its copy may be wrong."""
    blocks = parse(reply)
    if tables_of(blocks):
        headers = [table.header.cells for table in tables_of(parse(text))]
        copies = [t for t in tables_of(blocks) if t.header.cells in headers or similarity(str(t), text) >= _RETYPED]
        reply = "".join(str(block) for block in blocks if not (isinstance(block, Table) and block in copies))
        reply = re.sub(r"^```\w*\s*^```$", "", reply, flags=re.M)
    return "" if similarity(reply, text) >= _RETYPED else re.sub(r"\n{3,}", "\n\n", reply)


def _whole(file: File) -> str:
    is_delimited = any(isinstance(table.header.syntax, Delimited) for table in tables_of(parse(file.text, file.name)))
    is_prose = file.media_type in ("text/markdown", "text/plain") and not is_delimited
    return file.text.strip("\r\n") if is_prose else _fenced(file.text.strip("\r\n"), "")


def _changed_lines(file: File, turn: int, documents: Documents) -> str:
    store = documents.store
    earlier = (each for each in store.of_turn(turn) if each.name == file.name)
    first = next((each for each in earlier if each.origin == "edit" and each.undo_to), None)
    before = store.find(file.name, first.version - 1 if first else file.version - 1)
    changed = _difference(documents.read(before).text if before else "", file.text)
    return f"`{file.name}` (v{file.version})\n\n{_fenced(changed, 'diff')}"


def _fenced(text: str, language: str) -> str:
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"


def _difference(old: str, new: str) -> str:
    """The lines that went and came, as in a diff. Counting lines takes linear time, which aligning them does not."""
    before, after = Counter(old.splitlines()), Counter(new.splitlines())
    lines = [*(f"- {line}" for line in before - after), *(f"+ {line}" for line in after - before)]
    return clip("\n".join(lines), _DIFFERENCE_CHARS) or "(The same lines, in another order.)"
