"""Pure functions that turn a model's raw reply into valid calls, feedback or an answer."""

from turnkeeper.calls.arguments import mend_arguments
from turnkeeper.calls.feedback import call_shape
from turnkeeper.calls.objects import read_object
from turnkeeper.calls.reading import ReadCall, Reading, Repair
from turnkeeper.calls.reply import read_reply
from turnkeeper.calls.stream import StreamFilter

__all__ = [
    "ReadCall",
    "Reading",
    "Repair",
    "StreamFilter",
    "call_shape",
    "mend_arguments",
    "read_object",
    "read_reply",
]
