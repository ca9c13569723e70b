"""The tools of the servers in an `mcpServers` file."""

import asyncio
import hashlib
import logging
import re
import threading
from collections import Counter
from collections.abc import Collection, Iterator
from typing import TYPE_CHECKING

from turnkeeper.common.threads import background_loop
from turnkeeper.errors import ConfigError, missing_extra
from turnkeeper.integrations.mcp_config import read_servers
from turnkeeper.integrations.mcp_schema import acceptable
from turnkeeper.settings import Settings
from turnkeeper.tooling.context import ToolContext
from turnkeeper.tooling.signature import Arguments, Signature
from turnkeeper.tooling.tool import Tool

if TYPE_CHECKING:
    from mcp import types

    from turnkeeper.integrations.mcp_server import Server

_Origin = tuple[str, str]
"""A server's name, and its own name for a tool."""
_MAX_NAME = 64
# A first `npx` or `uvx` downloads the server, so a short limit on calls must not limit the start.
_LEAST_START_SECONDS = 60


class McpTools:
    def __init__(self, file: str, settings: Settings) -> None:
        configs = read_servers(file, settings.environment)
        try:
            from turnkeeper.integrations.mcp_server import Server
        except ImportError:
            raise missing_extra("AGENT_MCP_CONFIG", "mcp") from None
        # Without a handler, the SDK's tracebacks go to the terminal, with whatever a server printed.
        if not (logger := logging.getLogger("mcp")).handlers:
            logger.addHandler(logging.NullHandler())
        self._servers = [Server(config, max(settings.tool_timeout, _LEAST_START_SECONDS)) for config in configs]
        self._taken: set[str] = set()
        self._names: dict[_Origin, str] = {}
        self._current: tuple[list[list[types.Tool]], tuple[Tool, ...]] = [], ()
        self._lock = threading.Lock()

    def start(self, taken: Collection[str]) -> tuple[Tool, ...]:
        """Start the servers side by side. No tool gets a name in `taken`."""
        for start in [asyncio.run_coroutine_threadsafe(each.connect(), background_loop()) for each in self._servers]:
            start.result()
        for server in self._servers:
            _check_entry(server)
        self._taken = set(taken)
        return self.current()

    def current(self) -> tuple[Tool, ...]:
        """The same object until a server changes its list. A name, once given, never passes to another tool."""
        if self._current[0] != [server.tools for server in self._servers]:
            with self._lock:
                lists = [server.tools for server in self._servers]
                self._current = lists, self._tools(lists)
        return self._current[1]

    def _tools(self, lists: list[list["types.Tool"]]) -> tuple[Tool, ...]:
        chosen = {
            (server.config.name, remote.name): (server, remote)
            for server, remotes in zip(self._servers, lists, strict=True)
            for remote in remotes
            if server.config.tools is None or remote.name in server.config.tools
        }
        new = [origin for origin in chosen if origin not in self._names]
        self._names.update(zip(new, _names(new, {*self._taken, *self._names.values()}), strict=True))
        return tuple(_tool(server, remote, self._names[origin]) for origin, (server, remote) in chosen.items())

    def close(self) -> None:
        for stop in [asyncio.run_coroutine_threadsafe(each.close(), background_loop()) for each in self._servers]:
            stop.result()


def _check_entry(server: "Server") -> None:
    config, known = server.config, [remote.name for remote in server.tools]
    for name in (*(config.tools or ()), *(config.approval if isinstance(config.approval, dict) else ())):
        if name not in known:
            raise ConfigError(
                f'The MCP server "{config.name}" has no tool "{name}". Its tools are: {", ".join(known) or "none"}.'
            )


def _names(tools: list[_Origin], taken: Collection[str]) -> Iterator[str]:
    """The plainest name that nothing else could have.

    Every rival for a name loses it, so that an approval under that name cannot pass to another server's tool.
    """
    options = [(_safe(name), _safe(f"{server}_{name}")) for server, name in tools]
    claims = Counter([*taken, *(option for pair in options for option in pair)])
    for origin, pair in zip(tools, options, strict=True):
        free = (name for name in pair if claims[name] == 1 and name.strip("_") and len(name) <= _MAX_NAME)
        yield next(free, f"{pair[1][: _MAX_NAME - 9]}_{hashlib.sha256(ascii(origin).encode()).hexdigest()[:8]}")


def _safe(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _tool(server: "Server", remote: "types.Tool", name: str) -> Tool:
    async def invoke(args: Arguments, context: ToolContext) -> object:
        call = asyncio.run_coroutine_threadsafe(server.call(remote.name, args), background_loop())
        return await asyncio.wrap_future(call)

    description = server.config.result(remote.description or remote.title or "").strip()
    rule = server.config.approval
    approval = rule.get(remote.name, True) if isinstance(rule, dict) else rule
    # The hint is the server's own claim, so it lifts no approval and allows no unasked repeat.
    read_only = bool(remote.annotations and remote.annotations.read_only_hint)
    signature = Signature(name, description, acceptable(remote.input_schema), invoke)
    return Tool(signature, {"approval": approval, "side_effects": not read_only})
