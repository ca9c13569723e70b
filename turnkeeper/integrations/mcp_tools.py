"""The tools of MCP servers: the connection to each, and their schemas and results in our terms."""

import asyncio
import hashlib
import json
import logging
import os
import re
import tempfile
import threading
from collections import Counter
from collections.abc import Callable, Collection, Iterator
from contextlib import AsyncExitStack, suppress
from itertools import zip_longest
from typing import Any, TextIO

from turnkeeper.calls.context import ToolContext
from turnkeeper.calls.signature import Arguments, Signature
from turnkeeper.calls.tool import Tool
from turnkeeper.common.text import clip, one_line, to_json
from turnkeeper.common.threads import after_fork, background_loop
from turnkeeper.errors import ConfigError, OutcomeUnknown, TurnkeeperError, missing_extra
from turnkeeper.repair.schema import Node, Schema
from turnkeeper.settings import Settings

try:
    import anyio
    import httpx2
    from mcp import Client, MCPError, StdioServerParameters, types
    from mcp.client.sse import sse_client
    from mcp.client.stdio import stdio_client
    from mcp.client.streamable_http import streamable_http_client
    from mcp.shared.exceptions import ConnectionClosedError

    from turnkeeper.integrations.mcp_config import ServerConfig, read_servers
except ImportError:
    raise missing_extra("AGENT_MCP_CONFIG", "mcp") from None

_Origin = tuple[str, str]
"""A server's name, and its own name for a tool."""
_MAX_NAME = 64
# A first `npx` or `uvx` downloads the server, so a short limit on calls must not limit the start.
_LEAST_START_SECONDS = 60
_INSTRUCTION_CHARS = 2000
_CHECK_SECONDS = 10
_LOG_BYTES = 20_000
_MAX_PAGES = 100
_GATEWAY_FAILURES = (502, 504)
_REFUSED_AT_THE_TOP = ("$ref", "allOf", "anyOf", "oneOf", "not", "enum", "const")


class McpTools:
    """The tools of all the servers in a config file."""

    def __init__(self, file: str, settings: Settings) -> None:
        configs = read_servers(file, settings.environment)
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

    def _tools(self, lists: list[list[types.Tool]]) -> tuple[Tool, ...]:
        chosen = {
            (server.config.name, remote.name): (server, remote)
            for server, remotes in zip(self._servers, lists, strict=True)
            for remote in remotes
            if server.config.tools is None or remote.name in server.config.tools
        }
        new = [origin for origin in chosen if origin not in self._names]
        self._names.update(zip(new, _names(new, {*self._taken, *self._names.values()}), strict=True))
        notes = {server: self._instructions(server, chosen) for server in self._servers}
        return tuple(
            _tool(server, remote, self._names[origin], notes[server]) for origin, (server, remote) in chosen.items()
        )

    def _instructions(self, server: "Server", offered: Collection[_Origin]) -> str:
        if not server.instructions:
            return ""
        text = clip(server.config.redact_result(server.instructions), _INSTRUCTION_CHARS)
        # The server writes of its tools by its own names for them.
        names = {own: self._names[owner, own] for owner, own in offered if owner == server.config.name}
        renamed = "".join(
            f"\nIts {own} is named {name} here." for own, name in names.items() if own != name and own in text
        )
        return f'The MCP server "{server.config.name}" says this about using its tools:\n{text}{renamed}'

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
    """For each tool, its own name if that is unique, else `server_name`, else that with a hash.

    No tool gets a name that two could claim, so an approval rule for that name cannot pass to another server's tool.
    """
    options = [(_safe(name), _safe(f"{server}_{name}")) for server, name in tools]
    claims = Counter([*taken, *(option for pair in options for option in pair)])
    for origin, pair in zip(tools, options, strict=True):
        free = (name for name in pair if claims[name] == 1 and name.strip("_") and len(name) <= _MAX_NAME)
        yield next(free, f"{pair[1][: _MAX_NAME - 9]}_{hashlib.sha256(ascii(origin).encode()).hexdigest()[:8]}")


def _safe(name: str) -> str:
    return re.sub(r"[^A-Za-z0-9_-]", "_", name)


def _tool(server: "Server", remote: types.Tool, name: str, instructions: str) -> Tool:
    async def invoke(args: Arguments, context: ToolContext) -> object:
        call = asyncio.run_coroutine_threadsafe(server.call(remote.name, args), background_loop())
        return await asyncio.wrap_future(call)

    description = server.config.redact_result(remote.description or remote.title or "").strip()
    rule = server.config.approval
    approval = rule.get(remote.name, True) if isinstance(rule, dict) else rule
    # The hint is the server's own claim, so it lifts no approval and allows no unasked repeat.
    read_only = bool(remote.annotations and remote.annotations.read_only_hint)
    signature = Signature(name, description, portable_schema(remote.input_schema), invoke, instructions=instructions)
    return Tool(signature, {"approval": approval, "side_effects": not read_only})


class McpError(TurnkeeperError):
    """The server answered a call with a failure."""


class Server:
    """A connection to one server, kept open between calls. Its methods run on the background loop."""

    def __init__(self, config: ServerConfig, start_seconds: float) -> None:
        self.config = config
        self.tools: list[types.Tool] = []
        """Replaced whenever the server's list changes."""
        self.instructions = ""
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
        self._list_changed = asyncio.Event()
        self._calls = 0
        self._http_error = ""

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
            raise McpError(self.config.redact_error(str(error))) from None
        finally:
            self._calls -= 1
        if _list_may_change(client):  # The notice may trail the result, and the next round needs the new tools.
            await self._list_again(client)
        if result.is_error:
            raise McpError(self.config.redact_error("\n".join(_texts(result))))
        return _content(result, self.config.redact_result)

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
        cause, self._http_error = f"no answer in {self._start_seconds:g} seconds", ""
        # A server's own log would garble the terminal, and may hold its secrets.
        with tempfile.TemporaryFile("w+", encoding="utf-8", errors="replace") as log:
            try:
                with starting:
                    async with AsyncExitStack() as stack:
                        client = await self._open(stack, log)
                        self.instructions = (client.instructions or "").strip()
                        await self._list(client)
                        starting.deadline = float("inf")
                        self._client = client
                        ready.set_result(client)
                        async with anyio.create_task_group() as watchers:
                            watchers.start_soon(self._refresh_on_change, client)
                            watchers.start_soon(self._subscribe, client)
                            await self._release.wait()
                            watchers.cancel_scope.cancel()
            except Exception as error:
                cause = self._http_error or _cause(error)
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
            http = httpx2.AsyncClient(
                headers=config.headers, timeout=timeout, event_hooks={"response": [self._on_response]}
            )
            await stack.enter_async_context(http)
            transport = streamable_http_client(config.url, http_client=http, keep_open_on_network_error=True)
        client = Client(transport, cache=None, validate_tool_results=False, message_handler=self._on_message)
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

    async def _refresh_on_change(self, client: Client) -> None:
        while await self._list_changed.wait():
            self._list_changed.clear()
            await self._list_again(client)

    async def _on_message(self, message: object) -> None:
        if isinstance(message, types.ToolListChangedNotification):
            self._list_changed.set()

    async def _subscribe(self, client: Client) -> None:
        """Newer servers announce changes only to a subscriber. Older ones refuse this, and announce them unasked."""
        if _list_may_change(client):
            with suppress(Exception):
                async with client.listen(tools_list_changed=True) as changes:
                    self._list_changed.set()
                    async for _ in changes:
                        self._list_changed.set()

    async def _on_response(self, response: httpx2.Response) -> None:
        """The SDK reports every HTTP status alike, but a gateway's failure leaves open what the server did."""
        self._http_error = f"it answered {response.status_code} {response.reason_phrase}" if response.is_error else ""
        if response.status_code in _GATEWAY_FAILURES:
            raise httpx2.ReadError(self._http_error)

    def _not_started(self, cause: str, log: TextIO) -> ConfigError:
        log.seek(max(0, log.seek(0, os.SEEK_END) - _LOG_BYTES))
        ending = " ".join(self.config.redact_error(log.read()).split())[-300:]
        said = f" Its output ended: {ending}" if ending else ""
        keys = '"command", "args" and "env"' if self.config.command else '"url" and "headers"'
        return ConfigError(
            f'The MCP server "{self.config.name}" did not start ({one_line(self.config.redact_error(cause), 200)}). '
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


def portable_schema(source: Node) -> Node:
    """An input schema in a form that providers accept. It may allow more, since the server validates again."""
    schema = Schema(_as_one_object(Schema(source)))
    for node in schema.nodes.values():
        if "array" in node.get("type", ()):
            node.setdefault("items", {})
        if len(node.get("type", ())) == 1:
            node["type"] = node["type"][0]
        if "properties" in node:
            node["properties"] |= {name: {} for name in node.get("required", ()) if name not in node["properties"]}
        for key in [key for key, value in node.items() if value is None and key not in ("default", "const")]:
            del node[key]
    return schema.root


def _as_one_object(schema: Schema) -> Node:
    """Alternatives at the top become one object, which requires what all of them require."""
    branches = schema.branches(schema.root) or [{}]
    forms: dict[str, list[Node]] = {}
    for branch in branches:
        for name, form in branch.get("properties", {}).items():
            if form not in forms.setdefault(name, []):
                forms[name].append(form)
    root = {key: value for key, value in schema.root.items() if key not in (*_REFUSED_AT_THE_TOP, "required")}
    root["type"] = "object"
    root["properties"] = {name: each[0] if len(each) == 1 else {"anyOf": each} for name, each in forms.items()}
    named = dict.fromkeys(branches[0].get("required", ()))
    required = [name for name in named if all(name in branch.get("required", ()) for branch in branches)]
    return root | {"required": required} if required else root


def _content(result: types.CallToolResult, redact: Callable[[str], str]) -> str | list[str | dict[str, str]]:
    """Text alone, or texts and image blocks."""
    images, texts = list(map(_image, result.content)), list(map(redact, _texts(result)))
    return (
        [image or text for image, text in zip_longest(images, texts, fillvalue="")] if any(images) else "\n".join(texts)
    )


def _texts(result: types.CallToolResult) -> list[str]:
    """A text for each block, and then the structured content, unless the blocks already say the same."""
    texts, data = list(map(_block_text, result.content)), result.structured_content
    if data is None or _repeats(texts, data):
        return texts
    shown = to_json(data)
    for image in filter(None, map(_image, result.content)):
        shown = shown.replace(to_json(image["base64"]), '"[the image]"')
    return [*texts, shown]


def _repeats(texts: list[str], data: Any) -> bool:
    """SDKs wrap a value that is no object under one key, and give each item of a list its own block."""
    value = next(iter(data.values())) if isinstance(data, dict) and len(data) == 1 else data
    if texts and isinstance(value, list) and len(value) == len(texts) and all(map(_spells, texts, value)):
        return True
    return any(_spells(text, data) or _spells(text, value) for text in texts)


def _spells(text: str, value: Any) -> bool:
    """Whether the text is the value, as it stands or as JSON."""
    try:
        return bool(text == value or json.loads(text) == value)
    except (ValueError, RecursionError):
        return False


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
