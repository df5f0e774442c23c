"""The port of `sansmcp serve --http`, and uvicorn on it."""

from __future__ import annotations

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, NamedTuple

import anyio

from sansmcp_core import UsageError
from sansmcp_core.server.http.access import is_loopback
from sansmcp_core.server.http.settings import ServingOptions, split_authority

from .asgi import AsgiMessage, RunningEndpoint

if TYPE_CHECKING:
    from .bridge import Bridge

BACKLOG = 512
LAST_WORDS_SECONDS = 2  # for clients to take the errors that end their calls
# Longer than clients keep an idle connection, so that no call is sent on a connection just as we close it.
KEEP_ALIVE_SECONDS = 120


class Address(NamedTuple):
    host: str
    port: int

    @classmethod
    def parse(cls, text: str) -> Address:
        """PORT, or HOST:PORT."""
        host, port = split_authority(text if ":" in text else f"127.0.0.1:{text}") or ("", "")
        if not port or int(port) > 65535:
            raise UsageError("Write the address as PORT or HOST:PORT, such as 8000 or 0.0.0.0:8000")
        return cls("127.0.0.1" if host == "localhost" else host, int(port))

    def __str__(self) -> str:
        return f"[{self.host}]:{self.port}" if ":" in self.host else f"{self.host}:{self.port}"


def check_exposure(address: Address, options: ServingOptions) -> None:
    if options.token is None and not is_loopback(address.host):
        raise UsageError(f"A token is required, since other machines can reach {address}")


def listen(address: Address) -> socket.socket:
    try:
        family = socket.AF_INET6 if ":" in address.host else socket.AF_INET
        return socket.create_server(address, family=family, backlog=BACKLOG)
    except OSError as error:
        reason = error.strerror if isinstance(error, socket.gaierror) else os.strerror(error.errno or 0)
        raise UsageError(f"Cannot listen on {address}: {reason}") from None


async def serve_http(bridge: Bridge, listener: socket.socket, options: ServingOptions) -> None:
    """Serve a bridge that has been entered, until cancelled."""
    import uvicorn

    class Server(uvicorn.Server):
        @contextmanager
        def capture_signals(self) -> Iterator[None]:
            """Leave signals to the command. uvicorn would wait for open streams, which only the bridge can end."""
            yield

    async def run() -> None:
        with anyio.CancelScope(shield=True):
            await server.serve([listener])

    async def drop(scope: AsgiMessage) -> None:
        """Abort a request's connection.

        If we only left the response unfinished, uvicorn would log an error, and keep the connection until the client
        had read everything.
        """
        for connection in list[Any](server.server_state.connections):
            if connection.client == scope["client"]:
                connection.transport.abort()
        await anyio.sleep(0)  # lets uvicorn notice the lost connection

    endpoint = RunningEndpoint(bridge, options, drop)
    config = uvicorn.Config(
        endpoint,
        lifespan="off",
        ws="none",
        log_level="warning",
        access_log=False,
        backlog=BACKLOG,
        timeout_keep_alive=KEEP_ALIVE_SECONDS,
        timeout_graceful_shutdown=LAST_WORDS_SECONDS,
    )
    server = Server(config)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or each response's body waits 40 ms for its head
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(run)
        try:
            await anyio.sleep_forever()
        finally:
            endpoint.close()
            server.should_exit = True
