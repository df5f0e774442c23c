"""MCP over a Unix socket, framed as on stdio: one message a line. It runs on asyncio and trio.

This shows two streams on anyio. For a Unix socket itself, `Stdio(Unix(path))` is enough.

python unix_transport.py /run/bookshop.sock
"""

import json
import os
import socket
import sys
from contextlib import asynccontextmanager

import anyio
from anyio.abc import SocketStream
from anyio.streams.buffered import BufferedByteReceiveStream

from sansmcp import Client, Limits


class Lines:
    """A byte stream as both streams."""

    def __init__(self, stream):
        self.stream = stream
        self._buffered = BufferedByteReceiveStream(stream)

    async def send(self, message):
        await self.stream.send(json.dumps(message).encode() + b"\n")

    def __aiter__(self):
        return self

    async def __anext__(self):
        try:
            line = await self._buffered.receive_until(b"\n", Limits().max_message_bytes)
        except anyio.IncompleteRead:  # the other side has closed
            raise StopAsyncIteration from None
        try:
            return json.loads(line)
        except (ValueError, RecursionError) as error:
            return error  # the client reports it, and the connection lives on


@asynccontextmanager
async def unix_transport(path):
    # On asyncio, the stream of `anyio.connect_unix` logs an error when data arrives just as a read is cancelled.
    with socket.socket(socket.AF_UNIX) as connection:
        await anyio.to_thread.run_sync(connection.connect, os.fspath(path), abandon_on_cancel=True)
        stream = await SocketStream.from_socket(connection.dup())
    async with stream:
        lines = Lines(stream)
        yield lines, lines


async def main(path):
    async with Client(unix_transport(path)) as client:
        async for tool in client.iter_tools():
            print(tool.name)


if __name__ == "__main__":
    anyio.run(main, sys.argv[1])
