"""Servers on real sockets, for `check_transport`."""

import socket
import tempfile
from contextlib import asynccontextmanager

import anyio
from websockets.asyncio.server import serve as serve_websockets

from tests.transports.support import example

websocket, unix = example("websocket_transport"), example("unix_transport")


@asynccontextmanager
async def websocket_address(serve):
    async def handle(connection):
        frames = websocket.Frames(connection)
        frames.send_raw = connection.send
        await serve(frames, frames)

    async with serve_websockets(handle, "127.0.0.1", 0, subprotocols=["mcp"], max_size=None) as server:
        yield f"ws://127.0.0.1:{server.sockets[0].getsockname()[1]}"


@asynccontextmanager
async def unix_address(serve):
    async def handle(stream):
        async with stream:
            lines = unix.Lines(stream)
            lines.send_raw = lambda data: stream.send(data + b"\n")
            await serve(lines, lines)

    async def accept():
        while True:
            await anyio.wait_readable(listener)
            group.start_soon(handle, await anyio.abc.SocketStream.from_socket(listener.accept()[0]))

    # pytest's own folder can be too long for a socket's name.
    with (
        tempfile.TemporaryDirectory() as folder,
        socket.create_server(f"{folder}/s", family=socket.AF_UNIX) as listener,
    ):
        async with anyio.create_task_group() as group:
            group.start_soon(accept)
            yield f"{folder}/s"
            group.cancel_scope.cancel()


def listening(address, transport):
    @asynccontextmanager
    async def listen(serve):
        async with address(serve) as where:
            yield transport(where)

    return listen
