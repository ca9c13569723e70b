"""An MCP tool's result as text and images."""

from collections.abc import Callable

from mcp import types

from turnkeeper.common.text import to_json


def result_text(result: types.CallToolResult) -> str:
    if not result.content and result.structured_content is not None:
        return to_json(result.structured_content)
    return "\n".join(map(_block_text, result.content))


def result_content(result: types.CallToolResult, clean: Callable[[str], str]) -> str | list[str | dict[str, str]]:
    """Text alone, or texts and image blocks. Each text goes through `clean`."""
    if not any(map(_image, result.content)):
        return clean(result_text(result))
    return [_image(block) or clean(_block_text(block)) for block in result.content]


def _image(block: types.ContentBlock) -> dict[str, str] | None:
    if isinstance(block, types.ImageContent):
        return {"type": "image", "base64": block.data}
    held = block.resource if isinstance(block, types.EmbeddedResource) else None
    if isinstance(held, types.BlobResourceContents) and (held.mime_type or "").startswith("image/"):
        return {"type": "image", "base64": held.blob}
    return None


def _block_text(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"{block.name}: {block.uri}"
    if isinstance(block, types.EmbeddedResource) and isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    return f"[The result includes {block.type} data, which cannot be shown.]"
