"""A file on its way into a session: read from a path or a message's block, its text taken out, and screened."""

import os
from collections.abc import Callable, Mapping, Sequence
from pathlib import PurePath
from typing import Any

from turnkeeper.common.file import MAX_FILE_BYTES, File, own_text, read_path
from turnkeeper.common.images import decode_base64, to_base64
from turnkeeper.common.text import storable
from turnkeeper.errors import InvalidInput
from turnkeeper.files.formats import READERS, Unreadable, read_text
from turnkeeper.files.formats.text import decode_exactly
from turnkeeper.storage.files import MAX_TEXT_BYTES

FileSource = str | os.PathLike[str] | File
MAX_FILES = 10
"""In one message."""
_KEPT_AS_WRITTEN = {suffix for suffix, reader in READERS.items() if reader in ("text", "delimited")}
_CONVERTED = READERS.keys() - _KEPT_AS_WRITTEN


def read_files(sources: Sequence[FileSource] | None) -> list[File]:
    """What a user sends, each with its text. Raises InvalidInput for any that the model could not read."""
    if not isinstance(sources, list | tuple | None):
        raise InvalidInput('files is not a list. Write files=["report.pdf"], with paths or File objects.')
    if len(sources or ()) > MAX_FILES:
        raise InvalidInput(f"The message has {len(sources or ()):,} files, and the limit is {MAX_FILES}. Send fewer.")
    files = [source if isinstance(source, File) else _from_path(source) for source in sources or ()]
    names = [file.name for file in files]
    if repeated := next((name for name in names if names.count(name) > 1), None):
        raise InvalidInput(f"Two of the files are named {repeated}. Rename one.")
    try:
        return [_with_text(file) for file in files]
    except Unreadable as error:
        raise InvalidInput(str(error)) from None


def with_any_text(file: File) -> File:
    """For what a tool made, which the user can download even if the model cannot read it."""
    try:
        return _with_text(file)
    except Unreadable:
        return file


def screened(file: File, screen: Callable[[str], str]) -> File:
    """If a hook changes the text, the bytes that it was read from are not kept: they hold what the hook removed."""
    text = screen(file.text) if file.text.strip() else file.text
    return file if text == file.text else with_new_text(file, text)


def with_new_text(file: File, text: str) -> File:
    """A document's layout cannot be written back, so its text goes on as a Markdown file beside it."""
    if file.text != own_text(file.data) and PurePath(file.name).suffix.lower() in _CONVERTED:
        return File(f"{file.name[:190]}.md", text)
    # With this mark in front, Excel too reads UTF-8.
    return File(file.name, storable(text).encode("utf-8" if file.data == file.text.encode() else "utf-8-sig"))


def is_file_block(block: object) -> bool:
    return isinstance(block, Mapping) and block.get("type") in ("file", "input_file")


def from_block(block: Mapping[str, Any]) -> File:
    """A content block as LangChain, OpenAI and Agent Chat UI write them."""
    parts = (block, *(block.get(name) for name in ("file", "extras", "metadata")))
    values = {name: value for part in parts if isinstance(part, Mapping) for name, value in part.items()}
    name, data = values.get("filename"), values.get("base64") or values.get("data") or values.get("file_data")
    if not isinstance(name, str) or not isinstance(data, str):
        raise InvalidInput("A file lacks its filename or its data. Addresses and ids are never opened: send base64.")
    try:
        content = decode_base64(data)
    except ValueError:
        raise InvalidInput("A file's data is not base64. Send its bytes as base64, or as a data: URL.") from None
    return File(name, content)


def to_block(file: File) -> dict[str, Any]:
    return {"type": "file", "base64": to_base64(file.data), "mime_type": file.media_type, "filename": file.name}


def _with_text(file: File) -> File:
    suffix = PurePath(file.name).suffix.lower()
    if suffix in _KEPT_AS_WRITTEN:  # So that an edit leaves the rest of it as it is.
        try:
            text = file.text or decode_exactly(file.data)
        except Unreadable as error:
            raise Unreadable(f"{file.name} {error}") from None
    else:
        text = read_text(file.name, file.data) if suffix in _CONVERTED or not file.text else file.text
    if not text.strip():
        raise Unreadable(f"{file.name} holds no text. Check that it is the right file.")
    if len(text.encode("utf-8", "replace")) > MAX_TEXT_BYTES:
        raise Unreadable(f"{file.name} holds over {MAX_TEXT_BYTES // 10**6} MB of text. Split it.")
    return File(file.name, file.data, text=storable(text))


def _from_path(source: object) -> File:
    if not isinstance(source, str | os.PathLike):
        raise InvalidInput(f"A file is a {type(source).__name__}. Give a path, or File(name, data).")
    return File(PurePath(source).name, read_path(os.fspath(source), MAX_FILE_BYTES))
