"""A held connection to one MCP server. Everything here runs on the background loop."""

import asyncio
import os
import tempfile
from contextlib import AsyncExitStack, suppress
from typing import Any, TextIO

import anyio
import httpx2
from mcp import Client, MCPError, StdioServerParameters, types
from mcp.client.sse import sse_client
from mcp.client.stdio import stdio_client
from mcp.client.streamable_http import streamable_http_client
from mcp.shared.exceptions import ConnectionClosedError

from turnkeeper.common.forks import after_fork
from turnkeeper.common.text import one_line
from turnkeeper.errors import ConfigError, OutcomeUnknown, TurnkeeperError
from turnkeeper.integrations.mcp_config import ServerConfig
from turnkeeper.integrations.mcp_results import result_content, result_text

_CHECK_SECONDS = 10
_LOG_BYTES = 20_000
_MAX_PAGES = 100
_GATEWAY_FAILURES = (502, 504)


class McpError(TurnkeeperError):
    """The server answered a call with a failure."""


class Server:
    def __init__(self, config: ServerConfig, start_seconds: float) -> None:
        self.config = config
        self.tools: list[types.Tool] = []
        """Replaced whenever the server's list changes."""
        self._start_seconds = start_seconds
        self._closed = False
        self._inherited: list[object] = []
        self._reset()
        after_fork(self, Server._leave_to_parent)

    def _reset(self) -> None:
        self._client: Client | None = None
        self._holder: asyncio.Task[None] | None = None
        self._release = asyncio.Event()
        self._starting: anyio.CancelScope | None = None
        self._lock = asyncio.Lock()
        self._listing = asyncio.Lock()
        self._announced = asyncio.Event()
        self._calls = 0
        self._refusal = ""

    def _leave_to_parent(self) -> None:
        """A forked child connects anew. It holds on to the parent's connection, which collecting would end."""
        self._inherited.append(self._holder)
        self._reset()

    async def connect(self) -> Client:
        """A server that died while idle is replaced here, before it is sent a call whose outcome would be unknown."""
        async with self._lock:
            if self._client is not None and (self._calls or await self._list_again(self._client)):
                return self._client
            await self._disconnect()
            if self._closed:
                raise ConfigError(f'The MCP server "{self.config.name}" was closed with its agent. Make a new Agent.')
            ready: asyncio.Future[Client | ConfigError] = asyncio.get_running_loop().create_future()
            self._release = asyncio.Event()
            self._starting = anyio.move_on_after(self._start_seconds)
            self._holder = asyncio.create_task(self._hold(self._starting, ready))
            outcome = await asyncio.shield(ready)
            if isinstance(outcome, ConfigError):
                raise outcome
            return outcome

    async def call(self, name: str, args: dict[str, Any]) -> object:
        client = await self.connect()
        self._calls += 1
        try:
            result = await client.call_tool(name, args)
        except Exception as error:
            # Only an error that the server itself sent shows that the call is over.
            lost = isinstance(error, ConnectionClosedError)
            if lost or not isinstance(error, MCPError) or error.code == types.PARSE_ERROR:
                raise OutcomeUnknown(f'The MCP server "{self.config.name}" gave no result.') from None
            raise McpError(self.config.error(str(error))) from None
        finally:
            self._calls -= 1
        if _list_may_change(client):  # The notice may trail the result, and the next round needs the new tools.
            await self._list_again(client)
        if result.is_error:
            raise McpError(self.config.error(result_text(result)))
        return result_content(result, self.config.result)

    async def close(self) -> None:
        self._closed = True
        await self._disconnect()

    async def _disconnect(self) -> None:
        if self._client is None and self._starting is not None:
            self._starting.cancel()
        self._client = None
        self._release.set()
        if self._holder is not None:
            await asyncio.wait([self._holder])

    async def _hold(self, starting: anyio.CancelScope, ready: "asyncio.Future[Client | ConfigError]") -> None:
        """The SDK's contexts must be left by the task that entered them, so one task holds them from start to end."""
        cause, self._refusal = f"no answer in {self._start_seconds:g} seconds", ""
        # A server's own log would garble the terminal, and may hold its secrets.
        with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
            try:
                with starting:
                    async with AsyncExitStack() as stack:
                        client = await self._open(stack, log)
                        await self._list(client)
                        starting.deadline = float("inf")
                        self._client = client
                        ready.set_result(client)
                        async with anyio.create_task_group() as watchers:
                            watchers.start_soon(self._follow, client)
                            watchers.start_soon(self._subscribe, client)
                            await self._release.wait()
                            watchers.cancel_scope.cancel()
            except Exception as error:
                cause = self._refusal or _cause(error)
            finally:
                self._client = None
                if not ready.done():
                    ready.set_result(self._not_started(cause, log))

    async def _open(self, stack: AsyncExitStack, log: TextIO) -> Client:
        config = self.config
        if config.transport == "stdio":
            process = StdioServerParameters(command=config.command, args=config.args, env=config.env, cwd=config.cwd)
            transport = stdio_client(process, log)
        elif config.transport == "sse":
            transport = sse_client(config.url, config.headers)
        else:
            # The executor limits how long a call may take.
            timeout = httpx2.Timeout(self._start_seconds, read=None)
            http = httpx2.AsyncClient(headers=config.headers, timeout=timeout, event_hooks={"response": [self._saw]})
            await stack.enter_async_context(http)
            transport = streamable_http_client(config.url, http_client=http, keep_open_on_network_error=True)
        client = Client(transport, cache=None, validate_tool_results=False, message_handler=self._heard)
        return await stack.enter_async_context(client)

    async def _list(self, client: Client) -> None:
        async with self._listing:
            if (tools := await _listed(client)) != self.tools:
                self.tools = tools

    async def _list_again(self, client: Client) -> bool:
        """Whether the server answers. Newer versions of the protocol have no ping."""
        with suppress(Exception):
            await asyncio.wait_for(self._list(client), _CHECK_SECONDS)
            return True
        return False

    async def _follow(self, client: Client) -> None:
        while await self._announced.wait():
            self._announced.clear()
            await self._list_again(client)

    async def _heard(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._announced.set()

    async def _subscribe(self, client: Client) -> None:
        """Newer servers announce changes only to a subscriber. Older ones refuse this, and announce them unasked."""
        if _list_may_change(client):
            with suppress(Exception):
                async with client.listen(tools_list_changed=True) as changes:
                    self._announced.set()
                    async for _ in changes:
                        self._announced.set()

    async def _saw(self, response: httpx2.Response) -> None:
        """The SDK reports every HTTP status alike, but a gateway's failure leaves open what the server did."""
        self._refusal = f"it answered {response.status_code} {response.reason_phrase}" if response.is_error else ""
        if response.status_code in _GATEWAY_FAILURES:
            raise httpx2.ReadError(self._refusal)

    def _not_started(self, cause: str, log: TextIO) -> ConfigError:
        log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_BYTES))
        ending = " ".join(self.config.error(log.read()).split())[-300:]
        said = f" Its output ended: {ending}" if ending else ""
        keys = '"command", "args" and "env"' if self.config.command else '"url" and "headers"'
        return ConfigError(
            f'The MCP server "{self.config.name}" did not start ({one_line(self.config.error(cause), 200)}). '
            f'Check its {keys}, or give it "disabled": true.{said}'
        )


def _list_may_change(client: Client) -> bool:
    return bool(client.server_capabilities.tools and client.server_capabilities.tools.list_changed)


async def _listed(client: Client) -> list[types.Tool]:
    tools: dict[str, types.Tool] = {}
    cursor = None
    for _ in range(_MAX_PAGES if client.server_capabilities.tools is not None else 0):
        page = await client.list_tools(cursor=cursor)
        tools |= {tool.name: tool for tool in page.tools}
        if not (cursor := page.next_cursor):
            break
    return list(tools.values())


def _cause(error: BaseException) -> str:
    while isinstance(error, BaseExceptionGroup):
        error = error.exceptions[0]
    return str(error) or type(error).__name__
