"""An MCP tool's result as text."""

from mcp import types

from turnkeeper.common.text import to_json


def result_text(result: types.CallToolResult) -> str:
    if not result.content and result.structured_content is not None:
        return to_json(result.structured_content)
    return "\n".join(map(_block_text, result.content))


def _block_text(block: types.ContentBlock) -> str:
    if isinstance(block, types.TextContent):
        return block.text
    if isinstance(block, types.ResourceLink):
        return f"{block.name}: {block.uri}"
    if isinstance(block, types.EmbeddedResource) and isinstance(block.resource, types.TextResourceContents):
        return block.resource.text
    return f"[The result includes {block.type} data, which cannot be shown.]"
