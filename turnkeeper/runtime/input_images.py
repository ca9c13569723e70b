"""The images and files of a message that comes as the graph's input, which is also how `Agent.send` brings images."""

from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage

from turnkeeper.common.image_blocks import is_image_block, read_block
from turnkeeper.common.images import ImageFile, check_count
from turnkeeper.errors import InvalidInput
from turnkeeper.files.incoming import from_block, is_file_block, read_files
from turnkeeper.runtime.run import Run
from turnkeeper.runtime.vision import check_vision
from turnkeeper.storage.entries import Entry
from turnkeeper.storage.images import find_image
from turnkeeper.storage.messages import to_new_entry

_LEFT_OUT = "\n[An attachment was left out: only text, images and documents can be read.]"


def read_message(run: Run, message: BaseMessage) -> tuple[Entry, InvalidInput | None]:
    """The message as a new entry, and the reason to refuse it if it is the one to be answered."""
    entry, fault = to_new_entry(message), None
    if isinstance(message.content, str) or entry.kind == "assistant":
        return entry, None
    others = [block for block in message.content if isinstance(block, dict) and block.get("type") != "text"]
    blocks = [block for block in others if is_image_block(block)]
    try:
        check_count(len(blocks))
        entry = entry.with_images([_read(run, block, f"Image {n}") for n, block in enumerate(blocks, 1)])
        if blocks and run.node:
            check_vision(run)
        if entry.kind == "user":
            entry = replace(entry, sent=tuple(read_files([from_block(b) for b in others if is_file_block(b)])))
    except InvalidInput as error:
        fault = error
    if entry.kind == "user" and len(others) > len(entry.images) + len(entry.sent):
        entry = replace(entry, text=entry.text + _LEFT_OUT)
    return entry, fault if entry.kind == "user" else None


def _read(run: Run, block: dict[str, Any], name: str) -> ImageFile:
    """A checkpoint holds the input's images by id."""
    stored = "file_id" in block and find_image(run.journal.db, run.journal.session.n, str(block["file_id"]))
    return stored or read_block(block, name)
