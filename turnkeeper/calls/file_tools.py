"""The tools with which a model reads and edits a session's files. They are offered once the conversation needs them."""

from collections.abc import Sequence

from turnkeeper.calls.context import ToolContext, services
from turnkeeper.calls.tool import Tool, tool
from turnkeeper.files import tool_files
from turnkeeper.files.documents import EDIT_TOOL
from turnkeeper.files.edits import Edit, EditFailed
from turnkeeper.files.prompt_notes import needs_editing, needs_reading
from turnkeeper.files.reading import READ_TOOL, read_lines
from turnkeeper.files.showing import NOT_EDITED
from turnkeeper.storage.entries import Entry
from turnkeeper.storage.ledger import Outcome

_ROOM_FOR_REMARKS = 0.75


@tool(name=READ_TOOL, idempotent=True)
def read_file(name: str, ctx: ToolContext, search: str = "", start: int = 1) -> object:
    """Read more of a file of this conversation: the lines with the words in search, or those from line start on."""
    try:
        file = tool_files.named_document(ctx.files, name).file
    except EditFailed as error:
        return Outcome("error", str(error))
    return read_lines(file, start, search, int(services(ctx).result_chars(file.text) * _ROOM_FOR_REMARKS))


# Its change is stored with its result, so an attempt that gave none has changed nothing.
@tool(name=EDIT_TOOL, idempotent=True, side_effects=True)
def edit_file(edits: list[Edit], ctx: ToolContext, file: str = "") -> object:
    """Change a table, draft or file of this conversation. Use this instead of retyping it.

    The ops: set_cell(row, column, value), add_row(cells, after?), delete_row(row), move_row(row, after),
    sort_rows(column, value: ascending|descending), add_column(column, cells?), delete_column(column),
    rename_column(column, value), replace(old, value) and replace_all for text, and undo.
    Name a row by its cells, as in "Mon | 9:00". Leave out file to edit the latest.
    """
    try:
        return tool_files.edit(ctx.files, file, edits)
    except EditFailed as error:
        return Outcome("error", f"{NOT_EDITED} {error}")


def file_tools(window: Sequence[Entry], may_edit: bool) -> list[Tool]:
    """Going by the window alone, so that a restart offers the same, and the cached prompt stays valid."""
    called = {call["name"] for entry in window for call in entry.data.get("calls", ())}
    reads = READ_TOOL in called or needs_reading(window)
    edits = EDIT_TOOL in called or (may_edit and needs_editing(window))
    return [read_file] * reads + [edit_file] * edits
