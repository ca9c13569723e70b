"""Running the service as a process of its own."""

import asyncio
import logging
import os
import signal
import socket
from contextlib import suppress

import uvicorn
from fastapi import FastAPI

from turnkeeper.errors import ConfigError
from turnkeeper.server.error_responses import log
from turnkeeper.server.service import Service

_BACKLOG = 2048
_LAST_WORDS_SECONDS = 3
# Longer than common proxies and clients keep an idle connection, so that they never reuse a closed one.
_KEEP_ALIVE_SECONDS = 75


def resolve(host: str, port: int) -> tuple[socket.AddressFamily, str]:
    if not 0 <= port <= 65_535:
        raise ConfigError(f"The port is {port}. Give a number from 0 to 65535.")
    try:
        found = socket.getaddrinfo(host.strip("[]"), port, type=socket.SOCK_STREAM)
    except (OSError, UnicodeError):
        raise ConfigError(f'The host "{host}" has no address. Give one such as 127.0.0.1 or 0.0.0.0.') from None
    family, *_, address = min(found, key=lambda each: each[0] != socket.AF_INET)
    return family, str(address[0])


def listen(family: socket.AddressFamily, address: str, port: int) -> socket.socket:
    try:
        listener = socket.create_server((address, port), family=family, backlog=_BACKLOG)
    except OSError as error:
        why = os.strerror(error.errno or 0)
        raise ConfigError(
            f"Cannot listen on {address}, port {port} ({why}). Choose another --port or --host."
        ) from None
    # asyncio sets this only on sockets that it made. Without it each answer waits 40 ms for an acknowledgement.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def serve(app: FastAPI, listener: socket.socket, access_log: bool) -> None:
    """Returns after SIGINT or SIGTERM, once running turns have finished or been stopped."""
    service: Service = app.state.service

    class Server(uvicorn.Server):
        async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
            # Stopping late turns before uvicorn drops their connections tells each client what to resume.
            draining = asyncio.create_task(service.turns.drain())
            await super().shutdown(sockets)
            draining.cancel()

    config = uvicorn.Config(
        app,
        access_log=access_log,
        server_header=False,
        ws="none",
        backlog=_BACKLOG,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=service.limits.shutdown_seconds + _LAST_WORDS_SECONDS,
    )
    logging.getLogger("uvicorn.error").setLevel(logging.WARNING)
    logging.getLogger("uvicorn.access").addFilter(_drop_query)
    log.handlers, log.propagate = logging.getLogger("uvicorn").handlers, False
    log.setLevel(logging.INFO)
    # uvicorn raises the signal again when it is done, and SIGTERM's default would skip closing the agent.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        Server(config).run([listener])


def _drop_query(record: logging.LogRecord) -> bool:
    """A query can hold what a user searched for, or a key sent by mistake."""
    if isinstance(record.args, tuple):
        record.args = tuple(each.partition("?")[0] if isinstance(each, str) else each for each in record.args)
    return True
