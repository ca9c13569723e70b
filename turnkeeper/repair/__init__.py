"""Pure functions that turn a model's raw reply into valid calls, feedback or an answer."""

from turnkeeper.repair.arguments import mend_arguments
from turnkeeper.repair.feedback import call_shape
from turnkeeper.repair.reading import ReadCall, Reading, Repair
from turnkeeper.repair.reply import EMPTY_REPLY, new_call_id, read_object, read_reply, wrapped_text
from turnkeeper.repair.stream import StreamFilter

__all__ = [
    "EMPTY_REPLY",
    "ReadCall",
    "Reading",
    "Repair",
    "StreamFilter",
    "call_shape",
    "mend_arguments",
    "new_call_id",
    "read_object",
    "read_reply",
    "wrapped_text",
]
