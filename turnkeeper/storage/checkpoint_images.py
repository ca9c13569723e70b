"""A checkpoint holds the graph's raw input. Its images are swapped for their ids, and stored with the session."""

from typing import Any

from langchain_core.messages import BaseMessage
from langchain_core.runnables import RunnableConfig

from turnkeeper.common.image_blocks import inline_data, read_block
from turnkeeper.common.images import ImageFile
from turnkeeper.errors import InvalidInput

OWN_GRAPH_KEY = "__turnkeeper_graph"
"""In the config of the agent's graph. Another graph's nodes could not read the ids."""


def without_image_data(config: RunnableConfig, values: Any) -> tuple[Any, list[ImageFile]]:
    """A copy of the channels' values, and the images that were taken out of it."""
    configurable = config["configurable"]
    files: list[ImageFile] = []
    ours = OWN_GRAPH_KEY in configurable and not configurable.get("checkpoint_ns")
    return _by_id(values, files) if ours else values, files


def _by_id(value: Any, files: list[ImageFile]) -> Any:
    """Messages may have any form that LangGraph takes."""
    if isinstance(value, BaseMessage):
        is_text = isinstance(value.content, str)
        return value if is_text else value.model_copy(update={"content": _by_id(value.content, files)})
    if type(value) in (list, tuple):
        return type(value)(_by_id(item, files) for item in value)
    if not isinstance(value, dict):
        return value
    if inline_data(value) is None:
        return value | {
            name: _by_id(value[name], files) for name in value.keys() & {"__start__", "messages", "content"}
        }
    try:
        files.append(read_block(value))
    except InvalidInput:
        return {"type": "image", "base64": ""}  # Still no image, so it is refused again if it turns up.
    return {"type": "image", "file_id": files[-1].image.id}
