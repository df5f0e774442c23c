"""Holds the two streams of unix_transport.py to the transport contract. Name some checks to run only those.

python check_unix_transport.py [CHECK...]
"""

import socket
import sys
from contextlib import asynccontextmanager
from tempfile import TemporaryDirectory

import anyio
from anyio.abc import SocketStream
from unix_transport import Lines, unix_transport

from sansmcp.testing import check_transport


class ServerEnd(Lines):
    async def send_raw(self, data):
        """Lets the checks send a line that is not JSON."""
        await self.stream.send(data + b"\n")


@asynccontextmanager
async def listen(serve):
    """Starts a server that hands each connection to `serve`, and yields a function that makes a transport to it."""

    async def handle(connection):
        async with await SocketStream.from_socket(connection) as stream:
            end = ServerEnd(stream)
            await serve(end, end)

    async def accept():
        while True:
            await anyio.wait_readable(listener)
            group.start_soon(handle, listener.accept()[0])

    with TemporaryDirectory() as folder, socket.create_server(f"{folder}/mcp", family=socket.AF_UNIX) as listener:
        async with anyio.create_task_group() as group:
            group.start_soon(accept)
            yield lambda: unix_transport(f"{folder}/mcp")
            group.cancel_scope.cancel()


if __name__ == "__main__":
    anyio.run(check_transport, listen, *sys.argv[1:])
    print("The transport keeps its contract.")
