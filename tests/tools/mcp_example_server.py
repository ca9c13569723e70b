"""A real MCP server: over stdio, or over the transport and port given as arguments."""

import asyncio
import os
import sys
from pathlib import Path

from mcp.server import MCPServer
from mcp.server.mcpserver import Context, Image
from mcp.server.mcpserver.exceptions import ToolError

server = MCPServer("example", log_level="ERROR")


@server.tool(annotations={"readOnlyHint": True})
def add(a: int, b: int) -> int:
    """Add two numbers."""
    return a + b


@server.tool(name="process.id")
def process_id() -> int:
    return os.getpid()


@server.tool(name="long" * 20)
def long_name() -> str:
    return "long"


@server.tool()
def die_once(marker: str) -> str:
    if not Path(marker).exists():
        Path(marker).touch()
        os._exit(1)
    return "survived"


@server.tool()
async def hang() -> None:
    await asyncio.Event().wait()


@server.tool()
def variable(name: str, fail: bool = False) -> str:
    if fail:
        raise ToolError(f"Refused {os.environ.get(name)}")
    return os.environ.get(name, "unset")


@server.tool()
def header(name: str, ctx: Context) -> str:
    return ctx.request_context.request.headers[name]


@server.tool()
def screenshot(path: str) -> Image:
    return Image(path)


@server.tool()
async def grow(ctx: Context) -> None:
    server.add_tool(lambda: "green", name="sprout")
    await ctx.notify_tools_changed()


if len(sys.argv) > 1:
    server.run(sys.argv[1], host="127.0.0.1", port=int(sys.argv[2]))
else:
    server.run()
